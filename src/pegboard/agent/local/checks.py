"""Checking a step that a local model proposes, and wording the reason when it is rejected."""

import json
import re
from collections.abc import Sequence

from pegboard._text import shorten
from pegboard.agent.local.conversation import Exchange
from pegboard.agent.local.grammar import WrittenStep, is_id
from pegboard.agent.local.grounding import PATH_ARGUMENT, Sources, is_setting, is_size
from pegboard.agent.local.kinds import Kinds
from pegboard.agent.local.tool_selection import ToolSelection
from pegboard.search.words import spell_out
from pegboard.tools.tool import Json


class Checks:
    """The checks of one step, over all of its tries."""

    def __init__(self, history: Sequence[Exchange], instructions: str, selection: ToolSelection) -> None:
        self._selection, self._question, self._results = selection, history[-1].question, history[-1].results
        self._known_texts = [instructions]
        for exchange in history:
            self._known_texts += [exchange.question, *(result.text for result in exchange.results)]
            self._known_texts += [step.words for step in exchange.steps if not step.results]
        self._kinds = Kinds(selection, self._question, self._results)
        self._is_retry = False
        self.reason = ""
        """Why the last try was refused."""
        self.missing = ""
        """The argument for which the model last had no value."""
        self.barred: set[str] = set()
        """The tools that the next try may not call. With the choice, the model makes the same mistake again."""
        self.suggested: list[str] = []
        """The tools that `reason` names, which the model must be shown."""
        self.dropped: list[str] = []
        """The invented filters that were left out of the valid calls."""

    def valid_calls(self, calls: Sequence[tuple[str, Json]], thought: str) -> list[tuple[str, Json]]:
        """Return the calls that are new and have no invented argument. Sets `reason` for any that is left out."""
        sources = Sources("\n".join(self._known_texts))
        made = [(result.tool, result.arguments) for result in self._results]
        valid: list[tuple[str, Json]] = []
        for name, proposed in calls:
            tool = self._selection.tools[name]
            schema = tool.input_schema
            invented = sources.invented(schema, proposed)
            # Without its filter a read gives more than was asked, but a write might change more.
            settings = {key for key in invented if tool.read_only and is_setting(schema, key)}
            filters = {key for key in settings if not is_size(key)}
            settings |= self._unasked(schema, proposed) if tool.read_only else set()
            arguments = {key: value for key, value in proposed.items() if key not in settings}
            if invented := {key: value for key, value in invented.items() if key not in settings}:
                self._report_missing(name, invented)
                if self._is_retry or not any(map(PATH_ARGUMENT.search, invented)):
                    self.barred.add(name)
                else:
                    self.reason += ' Or use "." for the working folder.'
            elif (name, arguments) in [*made, *valid]:
                self.reason = "You made that call already. Answer from its result, or try another way."
                self._suggest(self._untried(f"{self._question} {thought}"), "Not tried yet")
                self.barred |= {name} if self._is_retry else set()
            elif not self._is_retry and (doubtful := sources.unfamiliar(schema, arguments)):
                self._report_missing(name, doubtful)
                self.reason += "\nBut if it translates a word of the question, make the same call again."
            elif not self._is_retry and self._results and (figure := sources.doubled(arguments)):
                self.reason = f"{figure} is given only once. If it is for each of several, multiply it by how many."
            elif not self._is_retry and self._is_other_kind(name, arguments):
                continue
            else:
                valid.append((name, arguments))
                self.dropped += [key for key in proposed if key in filters]
        self._is_retry = True
        return valid

    def accepts_ending(self, reply: WrittenStep, *, may_call: bool) -> bool:
        """Return whether an answer, or an "Unable", may stand. Sets `reason` if not."""
        if reply.unable and may_call and not self._may_give_up(reply.thought):
            return False
        return self._is_grounded(reply.words)

    def _is_grounded(self, answer: str) -> bool:
        """Return whether every figure, id and quotation in an answer has a source. Sets `reason` if not."""
        arguments = [json.dumps(result.arguments, ensure_ascii=False) for result in self._results]
        counts = [str(result.count) for result in self._results if result.count]
        sources = Sources("\n".join([*self._known_texts, *arguments, *counts]))
        new = sources.new_in(answer, quotations=bool(self._results))
        if new:
            self.reason = f"No result says {shorten(new[0], 60)}. Get it with a tool, or leave it out."
        return not new

    def _may_give_up(self, thought: str) -> bool:
        """Return whether to accept "Unable". Unless a call has just failed, it is first reminded of untried tools."""
        if self.reason or (self._results and self._results[-1].failed):
            return True
        if untried := self._untried(f"{self._question} {thought}"):
            self.reason = "Do not give up yet."
            self._suggest(untried, "One of these may give what is missing")
        return not untried

    def _untried(self, need: str) -> list[str]:
        tried = {result.tool for result in self._results}
        return [name for name in self._selection.best_for(need, len(tried) + 3) if name not in tried][:3]

    def _suggest(self, names: list[str], lead: str) -> None:
        self.suggested = names
        if names:
            self.reason += "\n".join([f" {lead}:", *map(self._selection.describe, names)])

    def _unasked(self, schema: Json, arguments: Json) -> set[str]:
        """Return the settings that would hide most of a result unasked: a limit of 1 for "the first", or a bare "*"."""
        asks_for_one = re.search(r"\b(?:1|one)\b", self._question)
        return {
            key
            for key, value in arguments.items()
            if is_setting(schema, key)
            if (value == 1 and is_size(key) and not asks_for_one) or not re.search(r"[^\s\[\]'*]", str(value))
        }

    def _is_other_kind(self, name: str, arguments: Json) -> bool:
        """Return whether a value seems to be of the wrong kind, such as an employee's id given as a department's.

        Small numbers are ids in every table, so the tool might well find a record and report no error.
        """
        for argument, value in arguments.items():
            if better := self._kinds.better_tools(name, argument, value):
                self.reason = f"{value} is not a {argument} for {self._selection.label(name)}."
                self._suggest(better, f"First give {value} to the tool that takes it")
                return True
            if is_id(argument) and isinstance(value, str) and " " in value.strip():
                self._report_missing(name, {argument: value})
                return True
        return False

    def _report_missing(self, tool: str, arguments: Json) -> None:
        name, value = next(iter(arguments.items()))
        self.missing = spell_out(name)
        guess = shorten(json.dumps(value, ensure_ascii=False), 60)
        self.reason = f"{name}={guess} is a guess. First call a tool that gives what it needs."
        if not PATH_ARGUMENT.search(name):
            self._suggest(self._kinds.sources(tool, name), "It may be one of these")

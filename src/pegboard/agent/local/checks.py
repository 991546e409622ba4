"""Checking a step that a local model proposes, and wording the reason when it is rejected."""

import json
import re
from collections.abc import Sequence

from pegboard._text import shorten
from pegboard.agent.local.conversation import Exchange, Result
from pegboard.agent.local.grounding import PATH_ARGUMENT, Sources, ids_among, is_setting
from pegboard.agent.local.tool_selection import ToolSelection
from pegboard.search.words import spell_out, terms
from pegboard.tools.tool import Json


class Checks:
    """The checks of one step, over all of its tries."""

    def __init__(self, history: Sequence[Exchange], instructions: str, selection: ToolSelection) -> None:
        self._selection, self._question, self._results = selection, history[-1].question, history[-1].results
        self._known_texts = [instructions]
        for exchange in history:
            self._known_texts += [exchange.question, *(result.text for result in exchange.results)]
            self._known_texts += [step.words for step in exchange.steps if not step.results]
        self._is_retry = False
        self.reason = ""
        """Why the last try was refused."""
        self.missing = ""
        """The argument for which the model last had no value."""
        self.barred: set[str] = set()
        """The tools that the next try may not call. With the choice, the model makes the same mistake again."""

    def valid_calls(self, calls: Sequence[tuple[str, Json]]) -> list[tuple[str, Json]]:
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
            arguments = {key: value for key, value in proposed.items() if key not in settings}
            if invented := {key: value for key, value in invented.items() if key not in settings}:
                self._report_missing(invented)
                if self._is_retry or not any(map(PATH_ARGUMENT.search, invented)):
                    self.barred.add(name)
                else:
                    self.reason += ' Or use "." for the working folder.'
            elif (name, arguments) in [*made, *valid]:
                self.reason = "You made that call already. Use its result, or try another way."
                self.barred |= {name} if self._is_retry else set()
            elif not self._is_retry and (doubtful := sources.unfamiliar(schema, arguments)):
                self._report_missing(doubtful)
            elif not self._is_retry and (mixed_up := self._other_kind_of_id(arguments)):
                self.reason = mixed_up
            else:
                valid.append((name, arguments))
        self._is_retry = True
        return valid

    def is_grounded_answer(self, answer: str) -> bool:
        """Return whether every figure, id and quotation in an answer has a source. Sets `reason` if not."""
        arguments = [json.dumps(result.arguments, ensure_ascii=False) for result in self._results]
        sources = Sources("\n".join([*self._known_texts, *arguments]))
        new = sources.new_in(answer, quotations=bool(self._results))
        if new:
            self.reason = f"No result says {shorten(new[0], 60)}. Get it with a tool, or leave it out."
        return not new

    def may_give_up(self, tools: Sequence[str]) -> bool:
        """Return whether to accept "Unable". In a chain of calls, the model is first reminded of untried tools."""
        tried = {result.tool for result in self._results}
        untried = [self._selection.label(name) for name in tools if name not in tried]
        in_a_chain = any(not result.failed or ids_among(result.arguments) for result in self._results)
        if self.reason or not untried or not in_a_chain:
            return True
        self.reason = f"Do not give up yet. One of these may give what is missing: {', '.join(untried)}."
        return False

    def _other_kind_of_id(self, arguments: Json) -> str:
        """Return a reason if an id seems to be of the wrong kind, such as an employee's given as a department's.

        Small numbers are ids in every table, so the tool might well find a record and report no error.
        """
        for name, value in arguments.items():
            kind, pattern = _kind_of_id(name), rf"\b{re.escape(str(value))}\b"
            if not kind:
                continue
            if named := re.search(rf"(\w+) #?{pattern}", self._question):
                schemas = (tool.input_schema for tool in self._selection.tools.values())
                kinds = {_kind_of_id(argument) for schema in schemas for argument in schema.get("properties", {})}
                if (word := named[1].lower()) != kind and word in kinds:
                    return f"{value} is the {word}'s id, not a {name}. First call a tool that takes the {word}'s id."
                continue
            holders = [r for r in self._results if not r.failed and re.search(pattern, r.text)]
            if holders and all(
                re.search(f'"id": ?"?{pattern}', r.text) and not self._mentions(r, kind) for r in holders
            ):
                giver = self._selection.label(holders[0].tool)
                return f"{value} is an id from {giver}, not a {name}. First call a tool that gives the {name}."
        return ""

    def _mentions(self, result: Result, word: str) -> bool:
        about = tool.description if (tool := self._selection.tools.get(result.tool)) else ""
        return set(terms(word)) <= set(terms(f"{result.tool} {about} {result.text}"))

    def _report_missing(self, arguments: Json) -> None:
        name, value = next(iter(arguments.items()))
        self.missing = spell_out(name)
        guess = shorten(json.dumps(value, ensure_ascii=False), 60)
        self.reason = f"{name}={guess} is a guess. First call a tool that gives what it needs."


def _kind_of_id(argument: str) -> str:
    """Return `order` for `order_id` or `orderId`, and an empty string for an argument that is no id."""
    words = spell_out(argument).lower().split()
    return words[-2] if len(words) > 1 and words[-1] == "id" else ""

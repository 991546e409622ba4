"""Checking a step that a local model proposes, and wording the reason when it is rejected."""

import json
import re
from collections.abc import Collection, Sequence

from pegboard._text import shorten
from pegboard.agent.local.conversation import Exchange
from pegboard.agent.local.grammar import WrittenStep, is_id
from pegboard.agent.local.grounding import (
    PATH_ARGUMENT,
    Sources,
    figures,
    file_names,
    is_setting,
    is_size,
    without_new_currency,
)
from pegboard.agent.local.kinds import Kinds
from pegboard.agent.local.tool_selection import ToolSelection
from pegboard.search.words import spell_out
from pegboard.tools.tool import Json, Tool

_FILE_ARGUMENTS = {"path", "paths", "file", "file_path", "filename"}
_LACKS_THE_ANSWER = re.compile(
    r"\bnot (?:\w+ly )?(?:say|list|specif|mention|provide|state|includ|contain)|\bI (?:cannot|can't|do not|don't)\b"
)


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
        self.required: list[str] = []
        """If any, the next try must call one of these tools."""
        self.must_end = False
        """Whether the next try may call nothing."""
        self.suggested: list[str] = []
        """The tools that `reason` names, which the model must be shown."""
        self.dropped: list[str] = []
        """The invented filters that were left out of the valid calls."""

    def valid_calls(self, calls: Sequence[tuple[str, Json]], thought: str) -> list[tuple[str, Json]]:
        """Return the calls that are new and have no invented argument. Sets `reason` for any that is left out."""
        sources = Sources("\n".join(self._known_texts))
        self.required = []
        made = [(result.tool, result.arguments) for result in self._results]
        valid: list[tuple[str, Json]] = []
        for name, written in calls:
            tool = self._selection.tools[name]
            schema = tool.input_schema
            proposed = written | self._same_place(tool, sources.invented(schema, written))
            invented = sources.invented(schema, proposed)
            # Without its filter a read gives more than was asked, but a write might change more.
            settings = {key for key in invented if tool.read_only and is_setting(schema, key)}
            filters = {key for key in settings if not is_size(key) and proposed[key]}  # A 0 only fills the place.
            settings |= self._unasked(schema, proposed) if tool.read_only else set()
            arguments = {key: value for key, value in proposed.items() if key not in settings}
            if invented := {key: value for key, value in invented.items() if key not in settings}:
                self._report_missing(name, invented)
                if self._is_retry or not any(map(PATH_ARGUMENT.search, invented)):
                    self.barred.add(name)
                else:
                    self.reason += ' Or use "." for the working folder.'
            elif (name, arguments) in [*made, *valid]:
                self._report_repeat(name, arguments, thought)
            elif not self._is_retry and (doubtful := sources.unfamiliar(schema, arguments)):
                self._report_missing(name, doubtful)
                self.reason += "\nBut if it translates a word of the question, make the same call again."
            elif not self._is_retry and self._results and (figure := sources.doubled(arguments)):
                self.reason = f"{figure} is given only once. If it is for each of several, multiply it by how many."
            elif not self._is_retry and (
                self._meant_another(name, thought)
                or self._skips_the_file(name, calls)
                or self._is_other_kind(name, arguments)
            ):
                continue
            else:
                valid.append((name, arguments))
                self.dropped += [key for key in proposed if key in filters]
        self._is_retry = True
        return valid

    def accepts_ending(self, reply: WrittenStep, callable_tools: Collection[str]) -> bool:
        """Return whether an answer, or an "Unable", may stand. Sets `reason` if not."""
        self.required = []
        if callable_tools and not self.reason and self._skips_a_call(reply, callable_tools):
            return False
        gives_up = reply.unable or (self._results and _LACKS_THE_ANSWER.search(reply.words))
        if gives_up and callable_tools and not self._may_give_up(reply.thought):
            return False
        return self._is_grounded(reply)

    def cleaned(self, answer: str) -> str:
        """Return an answer without any currency that the model added to a tool's figure."""
        # A tool's description or schema may say what its figures are in.
        tools = (self._selection.tools.get(result.tool) for result in self._results)
        about = [f"{tool.description} {tool.definition}" for tool in tools if tool]
        return without_new_currency(answer, "\n".join([*self._known_texts, *about])) if self._results else answer

    def _skips_a_call(self, reply: WrittenStep, callable_tools: Collection[str]) -> bool:
        """Return whether the model ends where it should call a tool. Sets `reason` if so."""
        tried = {result.tool for result in self._results}
        said = re.findall(r"\buse (?:the )?([\w-]+)", f"{reply.thought} {reply.words}")
        reads = [name for name in callable_tools if name not in tried and self._selection.tools[name].read_only]
        if named := [name for name in reads if self._selection.label(name) in said]:
            self.reason, self.required = f"You have not called {self._selection.label(named[0])}. Call it now.", named
        elif not self._results and len(figures(self._question)) > 1 and (reply.unable or figures(reply.words)):
            # What it works out by itself passes as grounded whenever the question has that figure too.
            self.reason = "Do not work it out yourself. Give the figures to a tool, and let the tool say."
            self._suggest(self._untried(f"{self._question} {reply.thought}"), "Use one of these")
        elif not self._results and (files := file_names(self._question)) and (readers := self._readers(files[0])):
            self.reason = f"The question names {files[0]}. If that is a file, read it now. If not, answer as before."
            self._suggest(readers, "One of these may read it")
        elif reply.unable or all(result.failed for result in self._results):
            return False
        elif unused := Sources(str([(r.arguments, r.text) for r in self._results])).lacking(self._question):
            self.reason = f"No call has used the question's {unused[0]}. If the answer depends on it, use it now."
        elif code := self._kinds.unexplained(reply.words):
            self.reason = f"{code[0]} is only an id. Find out what it stands for."
            self._suggest(code[1], "One of these takes it")
        elif file := self._unread_file(reply.words):
            self.reason = (
                f"You have not read {file}. If what was asked is in it, read it now. If not, answer as before."
            )
        return bool(self.reason)

    def _unread_file(self, answer: str) -> str | None:
        """Return the one file that an answer names, if the file that was just read only points to it."""
        last, given = self._results[-1], str([result.arguments for result in self._results])
        was_read = file_names(str([last.arguments.get(key) for key in _FILE_ARGUMENTS]))
        files = {file for file in file_names(last.text) if file.rpartition("/")[2] in answer}
        unread = [file for file in files if file not in given and file not in self._question]
        return unread[0] if was_read and len(unread) == 1 else None

    def _is_grounded(self, reply: WrittenStep) -> bool:
        """Return whether every figure, id, name and quotation in an answer has a source. Sets `reason` if not."""
        arguments = [json.dumps(result.arguments, ensure_ascii=False) for result in self._results]
        counts = [str(result.count) for result in self._results if result.count]
        sources = Sources("\n".join([*self._known_texts, *arguments, *counts]))
        new = sources.new_in(reply.words, quotations=bool(self._results))
        if self._results and reply.language == "English":  # In another language, a name may be translated.
            new += sources.new_names(reply.words)
        if new:
            meant = sources.miscopied(new[0])
            advice = f"Copy exactly: {meant}" if meant else "Get it with a tool, or leave it out."
            self.reason = f"No result says {shorten(new[0], 60)}. {advice}"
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

    def _same_place(self, tool: Tool, invented: Json) -> Json:
        """Return, for a read's invented path such as `repo_path`, the one that all the calls before it were given."""
        if not tool.read_only or len(tool.input_schema.get("required", ())) < 2:
            return {}  # The path is what is to be read, not where to look for it.
        worked = [result.arguments for result in self._results if not result.failed]
        places = {key: {str(given.get(key, "")) for given in worked} for key in invented if PATH_ARGUMENT.search(key)}
        return {
            key: min(used)
            for key, used in places.items()
            if len(used) == 1 and key not in _FILE_ARGUMENTS and all(used)
        }

    def _unasked(self, schema: Json, arguments: Json) -> set[str]:
        """Return the settings that would hide most of a result unasked: a limit of 1 for "the first", or a bare "*"."""
        asks_for_one = re.search(r"\b(?:1|one)\b", self._question)
        return {
            key
            for key, value in arguments.items()
            if is_setting(schema, key)
            if (value == 1 and is_size(key) and not asks_for_one) or not re.search(r"[^\s\[\]'*]", str(value))
        }

    def _meant_another(self, name: str, thought: str) -> bool:
        """Return whether the thought wants a tool's twin, as in "I need to multiply them, so I use add"."""
        tool = self._selection.tools[name]
        need, _, _ = thought.lower().rpartition(" use ")
        verbs = set(re.findall(r"\bto (\w+)", need))
        twins = [
            self._selection.label(other.name)
            for other in self._selection.reads_of(tool.server)
            if other.input_schema.get("required") == tool.input_schema.get("required")
        ]
        meant = [label for label in twins if label in verbs]
        if not meant or self._selection.label(name) in verbs:
            return False
        self.reason = f"You need to {meant[0]}, and {self._selection.label(name)} does not do that."
        self._suggest([other for other in self._selection.tools if self._selection.label(other) == meant[0]], "Use")
        return True

    def _skips_the_file(self, name: str, calls: Sequence[tuple[str, Json]]) -> bool:
        """Return whether the first step looks elsewhere than in a file that the question names.

        Once it has seen the folder, the model reads whichever file has a likely name.
        """
        files = file_names(self._question)
        required = self._selection.tools[name].input_schema.get("required", [])
        given = str([arguments.get(key) for _, arguments in calls for key in required])
        if self._results or not files or not _FILE_ARGUMENTS.intersection(required):
            return False
        if any(file.rpartition("/")[2] in given for file in files):
            return False
        self.reason = f"The question names {files[0]}. Start with that file."
        self._suggest(self._readers(files[0]), "One of these may read it")
        return True

    def _readers(self, file: str) -> list[str]:
        tools = (self._selection.tools[name] for name in self._untried(f"read the contents of the file {file}"))
        return [tool.name for tool in tools if _FILE_ARGUMENTS.intersection(tool.input_schema.get("required", []))][:2]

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

    def _report_repeat(self, name: str, arguments: Json, thought: str) -> None:
        passed = [r for r in self._results[:-1] if (r.tool, r.arguments) == (name, arguments) and not r.failed]
        if passed and not passed[0].is_empty:
            # It had what it wanted and went on, so more tools would only lead it further off.
            self.reason = f"You made that call already. It gave: {shorten(' '.join(passed[0].text.split()), 300)}"
            self.reason += f"\nIf that answers the question, answer now: {shorten(self._question, 300)}"
            self.must_end = self._is_retry
        else:
            self.reason = "You made that call already. Answer from its result, or try another way."
            self._suggest(self._untried(f"{self._question} {thought}"), "Not tried yet")
            self.barred |= {name} if self._is_retry else set()

    def _report_missing(self, tool: str, arguments: Json) -> None:
        name, value = next(iter(arguments.items()))
        self.missing = spell_out(name)
        guess = shorten(json.dumps(value, ensure_ascii=False), 60)
        self.reason = f"{name}={guess} is a guess. First call a tool that gives what it needs."
        if not PATH_ARGUMENT.search(name):
            self._suggest(self._kinds.sources(tool, name), "It may be one of these")

"""The loop of a local model: think, call, read, and go on until it can answer.

Each step is checked before it counts. One that invents a value or repeats a call is sent back with the reason. The
agent runs the calls, by the board's rules, as it does for any model.
"""

import asyncio
import re
from collections.abc import Generator
from typing import Any
from uuid import uuid4

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages
from langchain_core.messages.ai import add_usage
from langchain_core.utils.function_calling import convert_to_openai_tool

from pegboard._text import shorten
from pegboard.agent.events import Reasoning
from pegboard.agent.local import prompts
from pegboard.agent.local.checks import Checks
from pegboard.agent.local.conversation import DROPPED, LANGUAGE, OFFERED, Result, Step, exchanges
from pegboard.agent.local.engine import PREPARING
from pegboard.agent.local.grammar import WrittenStep, as_call, as_typed, grammar, parse
from pegboard.agent.local.kinds import Kinds, without_kind
from pegboard.agent.local.model import LocalModel
from pegboard.agent.local.tool_selection import ToolSelection
from pegboard.agent.models.failures import TooLongError
from pegboard.agent.models.handlers import AsyncHandler, Handler
from pegboard.agent.models.traits import context_window
from pegboard.agent.replies import was_cut_off
from pegboard.agent.run_config import step_board
from pegboard.board import Board
from pegboard.errors import ConfigError
from pegboard.tools.names import new_call_id
from pegboard.tools.tool import Json

_TRIES = 3
_MAX_STEPS = 8
_MAX_FRUITLESS_STEPS = 3
_REPLY_TOKENS = 500
_LAST_TRY = "I try another way."
"""The thought of a step's last try. By then the model's own would only repeat the one before."""
_ASKS_FOR_ACTION = re.compile(r"\b(?:(?:can|could|will|would) you|please)\b", re.IGNORECASE)
_NO_SOURCE = (
    "I have no tool that gives this, and I am too small a model to be trusted with figures from memory. "
    "Add a tool that has it, or ask a larger model."
)
_UNFINISHED = "I could not finish."
_UNFILTERED = "I had no value for {filters}, so {tool} ran without it. This may cover more than you asked."
_NOT_ALLOWED = (
    "That needs {tool}, which may change things, so it was not run. A small model may call such a tool only when "
    'it is allowed by name: pass --allow {tool}, or add it to "allow" in its server\'s entry.'
)

ModelDialogue = Generator[ModelRequest[Any], ModelResponse[Any], Any]
"""Yields requests for the model and is sent its replies, so that sync and async runs share the logic."""


class LocalModelLoop(AgentMiddleware[Any, Any, Any]):
    """Middleware that turns one model step into the several short, checked requests that a local model needs."""

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        """Ask the model until it gives valid calls or a grounded answer, or runs out of tries."""
        step = self._step(request)
        outcome = _advance(step, None)
        while isinstance(outcome, ModelRequest):
            outcome = _advance(step, handler(outcome))
        return ModelResponse([outcome])

    async def awrap_model_call(self, request: ModelRequest[Any], handler: AsyncHandler) -> ModelResponse[Any]:
        """The async form of `wrap_model_call`."""
        step = self._step(request)
        # On a thread, since a step searches the board and reads the saved prompt.
        outcome = await asyncio.to_thread(_advance, step, None)
        while isinstance(outcome, ModelRequest):
            outcome = await asyncio.to_thread(_advance, step, await handler(outcome))
        return ModelResponse([outcome])

    def _step(self, request: ModelRequest[Any]) -> ModelDialogue:
        if request.response_format is not None:
            raise ConfigError(
                "A local model cannot give structured output. Drop response_format, or name another model."
            )
        return (yield from _Step(request, step_board.get()).run())


def _advance(step: ModelDialogue, reply: Any) -> ModelRequest[Any] | AIMessage:
    try:
        return step.send(reply)
    except StopIteration as end:
        message: AIMessage = end.value
        return message


def _found_nothing(step: Step) -> bool:
    return any(result.failed or result.is_empty for result in step.results)


class _Step:
    """One step of the agent: the next calls, or the answer."""

    def __init__(self, request: ModelRequest[Any], board: Board) -> None:
        self._request, self._board = request, board
        *earlier, self._current = exchanges(request.messages)
        self._history = [*prompts.remembered(earlier), self._current]
        self._selection = ToolSelection(board, [convert_to_openai_tool(tool)["function"] for tool in request.tools])
        system = [request.system_message, *(message for message in request.messages if message.type == "system")]
        self._prompt = prompts.Prompt(self._selection, "\n".join(message.text for message in system if message))
        self._offered: list[str] = []
        self._thought = ""
        self._notes: Json = {}
        self._usage: Any = None

    def run(self) -> ModelDialogue:
        if reads := self._searches_of_large_results():
            return self._message(calls=reads)
        if retries := self._retries_by_bare_name():
            self._think("The name may be without the word for its kind, so I try that.")
            return self._message(calls=retries)
        latest = self._current.steps[-_MAX_FRUITLESS_STEPS:]
        if sum(all(r.failed or r.is_empty for r in step.results) for step in latest) == _MAX_FRUITLESS_STEPS:
            return self._unfinished("My last calls found nothing.")
        other_ways = self._other_ways()
        self._offer([*other_ways, *self._likely_tools()])
        # After its first error or empty result the model would give up, so it must try one more read.
        is_first_miss = sum(map(_found_nothing, self._current.steps)) == 1
        checks = Checks(self._history, self._prompt.instructions, self._selection)
        checks.required = [name for name in other_ways if is_first_miss and self._selection.tools[name].read_only]
        rejected: list[Json] = []
        for attempt in range(_TRIES):
            if not (messages := self._fitted(rejected)):
                return self._unfinished("The results are more than I can read at once.")
            must_call = bool(checks.required)
            tools = {} if checks.must_end else self._callable(checks.required or self._shown(), checks.barred)
            schemas = {label: self._selection.tools[name].input_schema for label, name in tools.items()}
            thought = _LAST_TRY if attempt == _TRIES - 1 and checks.barred and tools else ""
            yield from self._prepare()
            written = yield from self._ask(messages, grammar=grammar(schemas, thought=thought, must_call=must_call))
            reply = parse(written.text)
            self._think(reply.thought)

            if calls := [(tools[name], as_typed(schemas[name], given)) for name, given in reply.calls if name in tools]:
                if not self._selection.allows(calls[0][0]):
                    return self._with_results(_NOT_ALLOWED.format(tool=calls[0][0]))
                if valid := checks.valid_calls(calls, reply.thought):
                    self._notes[DROPPED] = list(dict.fromkeys(checks.dropped))
                    return self._message(calls=valid)
                self._offer(self._selection.for_need(f"find {checks.missing}", 2) if checks.missing else [])
            elif not reply.words:
                return self._unfinished("My next step was too long to write.")
            elif not rejected and self._offer(self._tools_before_ending(reply)):
                continue
            elif checks.accepts_ending(reply, tools.values()):
                return self._answer(reply, checks.cleaned(reply.words), cut_off=was_cut_off(written))
            self._offer(checks.suggested)
            # With its first choice gone, the model may take any tool that is left.
            checks.barred |= {name for name in tools.values() if not self._selection.allows(name)}
            rejected += [prompts.message("assistant", str(reply)), prompts.message("user", f"Error: {checks.reason}")]
        if not self._current.results and (errors := self._servers_down()):
            return self._message(errors)
        if not self._current.results and not checks.missing:
            return self._message(_NO_SOURCE)
        return self._unfinished(f"I found no {checks.missing}." if checks.missing else "No result gives the answer.")

    def _searches_of_large_results(self) -> list[tuple[str, Json]]:
        """Return a search for each result that came as a preview. The model would never think to make one."""
        last = self._request.messages[-1]
        if not self._current.steps or not isinstance(last, ToolMessage) or last.name == "read_result":
            return []
        ids = [result.stored_id for result in self._current.steps[-1].results]
        return [("read_result", {"id": id, "query": self._current.question[:300]}) for id in ids if id]

    def _retries_by_bare_name(self) -> list[tuple[str, Json]]:
        """Return the reads that just failed on a name such as "billing service", with only "billing"."""
        made = [(result.tool, result.arguments) for result in self._current.results]
        return [
            (result.tool, arguments)
            for step in self._current.steps[-1:]
            for result in step.results
            if result.failed and (tool := self._selection.tools.get(result.tool)) and tool.read_only
            if (arguments := without_kind(result)) and (result.tool, arguments) not in made
        ]

    def _other_ways(self) -> list[str]:
        results = self._current.results
        if not results or not (results[-1].failed or results[-1].is_empty):
            return []
        return Kinds(self._selection, self._current.question, results).other_ways(results[-1])

    def _likely_tools(self) -> list[str]:
        """Return the tools that this step may need, beside those that are shown already."""
        question = self._current.question
        if not self._current.steps:
            # Shown for a question that only reads, such a write is often picked for a word in its name.
            only_reads = "?" in question and not _ASKS_FOR_ACTION.search(question)
            writes = [] if only_reads else self._selection.refused_writes(question)
            return [*self._selection.for_question(question), *writes]
        last = self._current.steps[-1]
        names = self._selection.for_need(" ".join([last.thought, *(r.text[:200] for r in last.results)]), 2)
        for result in last.results[-1:]:
            names += self._selection.taking(result.tool, set(re.findall(r'"(\w+)":', result.text)))
        return names

    def _tools_before_ending(self, reply: WrittenStep) -> list[str]:
        """Return the tools that the model should have seen before it ends with this reply."""
        names = self._selection.for_need(reply.thought, 3) if reply.unable else []
        if not self._current.results:
            names += self._selection.refused_writes(self._current.question)
        return names

    def _callable(self, names: list[str], barred: set[str]) -> dict[str, str]:
        """Return the names of the tools that the next reply may call, by their labels."""
        if len(self._current.steps) >= _MAX_STEPS:
            return {}
        return {self._selection.label(name): name for name in names if name not in barred}

    def _think(self, thought: str) -> None:
        self._thought = thought
        self._request.runtime.stream_writer(Reasoning(thought))

    def _shown(self) -> list[str]:
        before = (name for exchange in self._history for step in exchange.steps for name in step.offered)
        return [name for name in (*self._selection.fixed, *before, *self._offered) if name in self._selection.tools]

    def _offer(self, names: list[str]) -> bool:
        """Show these tools too, and return whether any is new."""
        new = [name for name in dict.fromkeys(names) if name not in self._shown()]
        self._offered += new
        return bool(new)

    def _fitted(self, rejected: list[Json]) -> list[Json] | None:
        """Return the request's messages, with as many earlier exchanges as fit. None if the results alone do not."""
        window = context_window(self._request.model)
        while True:
            messages = [*self._prompt.messages(self._history, self._offered), *rejected]
            if prompts.size(messages) + _REPLY_TOKENS <= window:
                return messages
            if len(self._history) == 1:
                break
            del self._history[0]
        if self._current.results:
            return None
        raise TooLongError(
            f"The question is too long for this model, which reads {window:,} tokens, its examples and tools "
            "among them. Raise PEGBOARD_CONTEXT_TOKENS, or name a larger model."
        )

    def _prepare(self) -> ModelDialogue:
        """Bring the fixed start of the prompt into the engine's cache, from disk if it has been read before."""
        if not isinstance(model := self._request.model, LocalModel):
            return
        parts = self._prompt.fixed_parts()
        if model.engine.use(parts[-1]):
            return
        for part, what in zip(parts, ["my worked examples", "this board's tools"], strict=False):
            if not model.engine.resume_preparing(part):
                self._request.runtime.stream_writer(Reasoning(f"Reading {what}. This is slow, and happens once."))
                # As a request like any other, so that cancelling the run stops it.
                read = yield from self._ask(part, id_slot=PREPARING, max_tokens=1, grammar='root ::= "T"')
                model.engine.save(part, read.usage_metadata["input_tokens"])
        model.engine.finish_preparing(parts[-1])

    def _ask(self, messages: list[Json], **settings: Any) -> ModelDialogue:
        system, *rest = convert_to_messages(messages)
        changes: Any = {"system_message": system, "messages": rest, "tools": [], "model_settings": settings}
        reply = (yield self._request.override(**changes)).result[0]
        self._usage = add_usage(self._usage, getattr(reply, "usage_metadata", None))
        return reply

    def _answer(self, reply: WrittenStep, words: str, *, cut_off: bool) -> AIMessage:
        results = self._current.results
        if not results and (errors := self._servers_down()):
            return self._message(errors)
        failures = [result for result in self._current.steps[-1].results if result.failed] if results else []
        if len(self._current.steps) > 1 and (reply.unable or all(result.failed for result in results)):
            # Its account would be that the thing does not exist, when it may have looked in the wrong place.
            return self._unfinished("No result gives the answer.")
        words = f"{_UNFINISHED} {words}" if reply.unable and results else words
        # The model's account of a failure may be wrong, so the tool's own words follow it.
        text = "\n\n".join([words, *map(self._verbatim, failures), *self._dropped_filters()])
        self._notes[LANGUAGE] = reply.language
        return self._message(text, cut_off=cut_off)

    def _dropped_filters(self) -> list[str]:
        return [
            _UNFILTERED.format(tool=self._selection.label(step.results[0].tool), filters=" or ".join(step.dropped))
            for step in self._current.steps
            if step.dropped and step.results
        ]

    def _servers_down(self) -> str:
        """Return a message that names the servers that are down, if any. One of them may have had the right tool."""
        errors = [status.error for status in self._board.status().values() if status.error]
        return "\n\n".join(["No tool that is working can answer this.", *errors]) if errors else ""

    def _unfinished(self, why: str) -> AIMessage:
        return self._with_results(f"{_UNFINISHED} {why}")

    def _with_results(self, text: str) -> AIMessage:
        found = ["This is what I found:", *map(self._verbatim, self._current.results)] if self._current.results else []
        return self._message("\n\n".join([text, *found]))

    def _verbatim(self, result: Result) -> str:
        call = shorten(as_call(self._selection.label(result.tool), result.arguments), 200)
        text = result.text.strip().removeprefix(f"{result.tool} failed: ") or "(nothing)"
        gap = "\n" if "\n" in text else " "
        return f"{call} {'failed' if result.failed else 'gave'}:{gap}{text}"

    def _message(
        self, text: str = "", calls: list[tuple[str, Json]] | None = None, *, cut_off: bool = False
    ) -> AIMessage:
        return AIMessage(
            text,
            id=str(uuid4()),
            tool_calls=[{"name": name, "args": arguments, "id": new_call_id()} for name, arguments in calls or ()],
            additional_kwargs={"reasoning_content": self._thought} if self._thought else {},
            response_metadata={OFFERED: self._offered, "finish_reason": "length" if cut_off else "stop"} | self._notes,
            usage_metadata=self._usage,
        )

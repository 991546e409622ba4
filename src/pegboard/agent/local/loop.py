"""The agent's loop, cut down to what a model of two billion parameters can do.

Left to itself such a model repeats its calls for ever, loses the second half of a question, and invents what a failed
tool did not say. So it is only ever asked one of two narrow things: which call answers this part of the question, or
how this result reads as a sentence. Both replies are checked. The agent still runs the calls, by the board's rules.
"""

import asyncio
from collections.abc import Generator, Sequence
from typing import Any
from uuid import uuid4

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.messages.ai import add_usage
from langchain_core.utils.function_calling import convert_to_openai_tool

from pegboard.agent.local import calls, grounding, menu, paths, prompts
from pegboard.agent.local.conversation import (
    PART,
    Outcome,
    Part,
    as_call,
    exchanges,
    in_context,
    refers_back,
    spelled_out,
)
from pegboard.agent.local.engine import PLANNING
from pegboard.agent.local.model import LocalModel
from pegboard.agent.models.failures import AsyncHandler, Handler, TooLongError
from pegboard.agent.models.traits import context_window
from pegboard.agent.places import board_for
from pegboard.agent.replies import was_cut_off
from pegboard.board import Board
from pegboard.board.results import RESULT_ID
from pegboard.errors import ConfigError
from pegboard.tools.formats import count_tokens
from pegboard.tools.names import new_call_id
from pegboard.tools.tool import Json

_TRIES = 3
_NO_SOURCE = (
    "I have no tool that gives this, and I am too small a model to be trusted with figures from memory. "
    "Add a tool that has it, or ask a larger model."
)
_NOT_ALLOWED = (
    "That needs {tool}, which may change things, so nothing was done. A small model is given such a tool only when "
    'it is allowed by name: pass --allow {tool}, or add it to "allow" in its server\'s entry.'
)

Asking = Generator[ModelRequest[Any], ModelResponse[Any], Any]
"""Yields requests for the model and is sent its replies, so that sync and async runs share the logic."""
Calls = list[tuple[str, Json]]


class LocalModelLoop(AgentMiddleware[Any, Any, Any]):
    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board = board

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        step = _Step(request, board_for(request.runtime.context, self._board)).take()
        reached = _advance(step, None)
        while isinstance(reached, ModelRequest):
            reached = _advance(step, handler(reached))
        return ModelResponse([reached])

    async def awrap_model_call(self, request: ModelRequest[Any], handler: AsyncHandler) -> ModelResponse[Any]:
        step = _Step(request, board_for(request.runtime.context, self._board)).take()
        # On a thread, since a step searches the board and reads the saved prompt.
        reached = await asyncio.to_thread(_advance, step, None)
        while isinstance(reached, ModelRequest):
            reached = await asyncio.to_thread(_advance, step, await handler(reached))
        return ModelResponse([reached])


def _advance(step: Asking, reply: Any) -> ModelRequest[Any] | AIMessage:
    try:
        return step.send(reply)
    except StopIteration as end:
        message: AIMessage = end.value
        return message


class _Step:
    """One step of the agent: the calls for the question's next part, or when there are none left, the answer."""

    def __init__(self, request: ModelRequest[Any], board: Board) -> None:
        if request.response_format is not None:
            raise ConfigError(
                "A local model cannot give structured output. Drop response_format, or name another model."
            )
        self._request, self._board = request, board
        *self._earlier, self._now = exchanges(request.messages)
        if count_tokens(self._now.question) > (window := context_window(request.model)):
            raise TooLongError(
                f"The question is too long for this model, which reads {window:,} tokens. Name a larger one."
            )
        self._instructions = request.system_message.text if request.system_message else ""
        self._usage: Any = None
        self._ending: Json = {}

    def take(self) -> Asking:
        parts, planned = self._now.parts, self._now.planned
        if planned and (reads := _reads(parts[planned - 1])):
            return self._calling(reads, planned - 1)
        for number in range(planned, len(parts)):
            if number and refers_back(parts[number].text) and any(o.failed for o in parts[number - 1].outcomes):
                del parts[number:]  # What they would work on does not exist.
                break
            if chosen := (yield from self._plan(number)):
                return self._calling(chosen, number)
        answers = []
        for number, part in enumerate(parts):
            if part.outcomes:
                answers.append((yield from self._report(number)))
            # With no call of its own, it may be about what the failed call would have given.
            elif not any(outcome.failed for earlier in parts[:number] for outcome in earlier.outcomes):
                answers.append((yield from self._chat(number)))
        are_sentences = all("\n" not in answer and answer.endswith(".") for answer in answers)
        text = (" " if are_sentences else "\n\n").join(dict.fromkeys(answers))
        return AIMessage(text, id=str(uuid4()), response_metadata=self._ending, usage_metadata=self._usage)

    def _before(self, number: int) -> tuple[list[Part], list[Outcome]]:
        """The parts that led up to this one, and the last calls that were made for any of them."""
        before = [*(part for exchange in self._earlier[-2:] for part in exchange.parts), *self._now.parts[:number]]
        return before, _without_previews(next((part.outcomes for part in reversed(before) if part.outcomes), []))

    def _plan(self, number: int) -> Asking:
        before, recent = self._before(number)
        asked = self._now.parts[number].text
        if menu.withheld(self._board, asked):
            return []
        request = spelled_out(asked, recent)
        earlier = prompts.recall(recent) if request == asked else ""
        past = [self._instructions, *(part.text for part in before), *(o.text for o in recent if not o.failed)]
        said = "\n".join([*past, request])

        own = [convert_to_openai_tool(tool)["function"] for tool in self._request.tools]
        named, numbers = paths.named(request, "\n".join(past)), len(grounding.numbers_given(said))
        offered = {
            name: paths.limited_to(function, named)
            for name, function in menu.choose(self._board, request, recent=[o.tool for o in recent], own=own).items()
            if _numbers_needed(function) <= numbers
        }
        for _ in range(_TRIES):
            if not offered:
                break
            yield from self._prime()
            shown = menu.likeliest(offered, request)
            messages = prompts.planning(shown, earlier, request)
            grammar = calls.grammar(shown, must_call=menu.is_about_a_file(shown, request))
            reply = yield from self._ask(messages, id_slot=PLANNING, grammar=grammar, temperature=0, max_tokens=500)
            if was_cut_off(reply):
                raise TooLongError(
                    "The call for this request is too long for a small model to write. Name a larger one."
                )
            proposed = [
                (name, grounding.with_formula_as_typed(given, request)) for name, given in calls.parse(reply.text)
            ]
            if len(offered) > 1 and grounding.misuses_numbers([arguments for _, arguments in proposed], request):
                offered.pop(proposed[0][0], None)
            elif (chosen := _sound_calls(proposed, offered, said)) or not proposed:
                return chosen
        return []

    def _prime(self) -> Asking:
        model = self._request.model
        if isinstance(model, LocalModel) and not model.engine.restore(prompts.OPENING):
            # As a request like any other, so that cancelling the run stops it.
            yield from self._ask([*prompts.OPENING, {"role": "user", "content": ""}], id_slot=PLANNING, max_tokens=1)
            model.engine.save(prompts.OPENING)

    def _report(self, number: int) -> Asking:
        part, (before, _) = self._now.parts[number], self._before(number)
        first, *others = outcomes = _without_previews(part.outcomes)
        if not (others or first.failed) and "\n" in first.text and grounding.asks_for_all(part.text, first.arguments):
            return first.text.strip()
        return (yield from self._sentence(in_context(part, before), outcomes)) or "\n\n".join(map(_verbatim, outcomes))

    def _sentence(self, request: str, outcomes: Sequence[Outcome]) -> Asking:
        """The model's answer from a result, if it is faithful to it."""
        # Given two results it may misjudge which is the larger, and no check would notice.
        if len(outcomes) != 1 or (outcome := outcomes[0]).failed or not outcome.text.strip():
            return None
        # Past the limit it is copying the result out, which is slow and no better than the result itself.
        reply = yield from self._ask(prompts.answering(self._instructions, request, outcome), max_tokens=120)
        asked = f"{request}\n{as_call(outcome.tool, outcome.arguments)}"
        faithful = not was_cut_off(reply) and grounding.is_faithful(reply.text, outcome.text, asked)
        return reply.text.strip() if faithful else None

    def _chat(self, number: int) -> Asking:
        part, (_, recent) = self._now.parts[number], self._before(number)
        if tool := menu.withheld(self._board, part.text):
            return _NOT_ALLOWED.format(tool=tool.name)
        recent = [outcome for outcome in recent if grounding.bears_on(outcome.text, part.text)]
        if sentence := (yield from self._sentence(part.text, recent)):
            return sentence
        # The tool for this may be on a server that is down, and a guess would pass for its answer.
        if errors := [status.error for status in self._board.status().values() if status.error]:
            return "\n\n".join(["No tool that is working can answer this.", *errors])
        reply = yield from self._ask(prompts.chatting(self._instructions, self._earlier, part.text))
        said = [self._instructions, self._now.question, *(f"{e.question}\n{e.answer}" for e in self._earlier)]
        answer = grounding.without_new_figures(reply.text.strip(), "\n".join(said))
        if was_cut_off(reply) and answer == reply.text.strip():
            self._ending = {"finish_reason": "length"}
        return answer or _NO_SOURCE

    def _ask(self, messages: list[Json], **settings: Any) -> Asking:
        system, *rest = convert_to_messages(messages)
        changes: Any = {"system_message": system, "messages": rest, "tools": [], "model_settings": settings}
        reply = (yield self._request.override(**changes)).result[0]
        self._usage = add_usage(self._usage, getattr(reply, "usage_metadata", None))
        return reply

    def _calling(self, chosen: Calls, part: int) -> AIMessage:
        made = [{"name": name, "args": arguments, "id": new_call_id()} for name, arguments in chosen]
        return AIMessage(
            "", id=str(uuid4()), tool_calls=made, response_metadata={PART: part}, usage_metadata=self._usage
        )


def _sound_calls(proposed: Calls, offered: dict[str, Json], said: str) -> Calls:
    """The calls that need no invented argument. What led to the others is taken out of `offered`, for the next try."""
    sound: Calls = []
    functions = dict(offered)
    for name, arguments in proposed:
        if (function := functions.get(name)) is None:
            continue
        schema = function.get("parameters", {})
        invented = grounding.invented(function, arguments, said)
        call = function["name"], {key: value for key, value in arguments.items() if key not in invented}
        if missing := invented & set(schema.get("required", ())):
            # Invented words mean that the request is not for a tool. Invented numbers mean that it is for another.
            if any(isinstance(arguments[key], str) for key in missing):
                offered.clear()
            offered.pop(name, None)
        elif invented and not call[1]:
            rest = {key: child for key, child in schema["properties"].items() if key not in invented}
            offered[name] = function | {"parameters": schema | {"properties": rest}}
        elif call not in sound:
            sound.append(call)
    return sound


def _numbers_needed(function: Json) -> int:
    schema = function.get("parameters", {})
    kinds = [schema.get("properties", {}).get(name, {}).get("type") for name in schema.get("required", ())]
    return sum(kind in ("number", "integer") for kind in kinds)


def _stored_id(outcome: Outcome) -> str | None:
    """The id of a result that came as a preview."""
    match = RESULT_ID.search(outcome.text[:100])
    return match[0] if match and not outcome.failed and outcome.tool != "read_result" else None


def _reads(part: Part) -> Calls:
    """Search each result that was too large to show for the request's words. The model would never think to."""
    if any(outcome.tool == "read_result" for outcome in part.outcomes):
        return []
    return [("read_result", {"id": id, "query": part.text[:300]}) for o in part.outcomes if (id := _stored_id(o))]


def _without_previews(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The outcomes, each preview replaced by what the search of its result found."""
    reads = [o for o in outcomes if o.tool == "read_result" and "[offset " in o.text]
    found = {read.arguments.get("id"): read.text for read in reads}
    return [
        Outcome(o.tool, o.arguments, found.get(_stored_id(o), o.text), o.failed)
        for o in outcomes
        if o.tool != "read_result"
    ]


def _verbatim(outcome: Outcome) -> str:
    call, text = as_call(outcome.tool, outcome.arguments), outcome.text.strip() or "(nothing)"
    gap = "\n" if "\n" in text else " "
    return f"{call} failed:{gap}{text}" if outcome.failed else f"{call} gave:{gap}{text}"

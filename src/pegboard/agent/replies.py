"""Putting a model's reply in order before anything else sees it."""

from collections.abc import Container, Sequence
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call

from pegboard.agent.limits import LIMIT
from pegboard.board import Board, builtins
from pegboard.tools.names import new_call_id

CALL_TOOL = builtins.CALL_TOOL.name

_BROKEN = "Not run: the arguments were not one valid JSON object. Call {name} again. You sent: {sent}"
_CUT_OFF = "Not run: the reply reached its token limit before this call was complete. Send a shorter call."
_NO_TARGET = 'Not run: call_tool takes {"name": "the tool\'s name", "arguments": {an object}}.'


def tidy(reply: AIMessage, board: Board, own: Container[str]) -> tuple[AIMessage, list[ToolMessage]]:
    """Give each call its own id and its real tool's name, and answer those that cannot be run.

    `own` names the agent's tools that are not the board's.
    """
    if not reply.tool_calls and not reply.invalid_tool_calls:
        return _explain_ending(reply), []

    def is_generic(call: ToolCall) -> bool:
        return call["name"] in builtins.GENERIC and call["name"] not in own

    calls: list[tuple[ToolCall, str | None]] = []
    for call in reply.tool_calls:
        if is_generic(call) and (target := builtins.target_of(call["args"])):
            call = {**call, "name": target[0], "args": target[1]}
        # A bare name would slip past middleware that watches for the full one.
        tool = None if call["name"] in own else board.find_tool(call["name"])
        calls.append(({**call, "name": tool.name if tool else call["name"]}, _NO_TARGET if is_generic(call) else None))
    # LangChain closes the brackets of streamed arguments, so half a file would pass for a whole one.
    if calls and not reply.invalid_tool_calls and was_cut_off(reply):
        calls[-1] = (calls[-1][0], _CUT_OFF)
    # As calls with a result, these send the run back to the model. Left invalid, they would end it with no answer.
    for broken in reply.invalid_tool_calls:
        name = broken["name"] or "unknown"
        problem = _CUT_OFF if was_cut_off(reply) else _BROKEN.format(name=name, sent=(broken["args"] or "")[:300])
        calls.append((tool_call(name=name, args={}, id=broken["id"]), problem))

    ids: set[str | None] = {None, ""}
    for call, _ in calls:
        if call["id"] in ids:
            call["id"] = new_call_id()
        ids.add(call["id"])
    update = {"tool_calls": [call for call, _ in calls], "invalid_tool_calls": [], "id": reply.id or str(uuid4())}
    return reply.model_copy(update=update), [failure(call, problem) for call, problem in calls if problem]


def failure(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def unanswered(reply: AIMessage, after: Sequence[BaseMessage]) -> list[ToolCall]:
    answered = {message.tool_call_id for message in after if isinstance(message, ToolMessage)}
    return [call for call in reply.tool_calls if call["id"] not in answered]


def _stop_reason(reply: AIMessage) -> str:
    about = reply.response_metadata
    if incomplete := about.get("incomplete_details"):  # The Responses API.
        return str(incomplete.get("reason"))
    return str(about.get("finish_reason") or about.get("stop_reason") or about.get("done_reason") or "").lower()


def was_cut_off(reply: AIMessage) -> bool:
    return _stop_reason(reply) in {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}


def _explain_ending(reply: AIMessage) -> AIMessage:
    """Say so if a reply is unfinished or empty. Some providers also refuse a history with an empty turn in it."""
    said = bool(reply.text.strip())
    if was_cut_off(reply):
        what = "in the middle of this answer" if said else "before it answered"
        text, limit = f"The model reached its token limit {what}. Raise max_tokens.", {LIMIT: "max_tokens"}
    elif _stop_reason(reply) in {"content_filter", "refusal"}:
        text, limit = "The provider's filter stopped this answer. Ask in other words.", {LIMIT: "content_filter"}
    elif said or any(block["type"] not in {"text", "reasoning"} for block in reply.content_blocks):
        return reply
    elif refusal := reply.additional_kwargs.get("refusal"):
        text, limit = refusal, {}
    else:
        text, limit = "The model gave no answer. Ask again, or in other words.", {LIMIT: "no_answer"}
    text = f"\n\n{text}" if said else text
    before = reply.content
    content = [*before, {"type": "text", "text": text}] if isinstance(before, list) else before + text
    return reply.model_copy(update={"content": content, "response_metadata": reply.response_metadata | limit})

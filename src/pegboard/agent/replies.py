"""Normalising a model's reply before other middleware or the tool node sees it."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call
from pydantic_core import to_jsonable_python

from pegboard.agent import garbled_calls
from pegboard.agent.limits import LIMIT
from pegboard.agent.messages import error_result
from pegboard.agent.models.error_reports import BROKEN_PREFIX
from pegboard.board import Offer, ToolsetCore, meta_tools
from pegboard.tools.coercion import decoded_arguments
from pegboard.tools.names import new_call_id

_SENT = "pegboard_sent"
_BROKEN = "Not run: the arguments were not one valid JSON object. Call {name} again. You sent: {sent}"
_CUT_OFF = "Not run: the reply reached its token limit before this call was complete. Send a shorter call."
_NO_TARGET = 'Not run: call_tool takes {"name": "the tool\'s name", "arguments": {an object}}.'
_AS_TEXT = "Not run: you wrote this call in your answer's text. Make it as a real tool call, with its arguments."
_STILL_AS_TEXT = (
    "The model wrote a tool call as text, so it was not run. Turn on tool calling in its server, or use another model."
)

_OUT_OF_TOKENS = {"length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_FILTERED = {
    *("content_filter", "refusal"),
    *("content_filtered", "guardrail_intervened"),  # Bedrock
    *("safety", "recitation", "prohibited_content", "blocklist", "spii"),  # Gemini
}


@dataclass(frozen=True)
class ToolNames:
    """The tools that a reply may call."""

    toolset: ToolsetCore
    own: Collection[str]
    """The agent's tools that are not the board's."""
    offer: Offer | None
    """None for the embedded model, whose calls are held to a grammar."""

    def resolve(self, written: str) -> str | None:
        """Return the real name of the tool that the model meant, or None."""
        return garbled_calls.real_name(written, self._find, self._all)

    def is_generic(self, name: str) -> bool:
        """Return whether this is `call_tool` or its like, whose arguments name the real tool."""
        return name in meta_tools.GENERIC and name not in self.own

    def _find(self, name: str) -> str | None:
        if name in self.own or name in meta_tools.RESERVED:
            return name
        # Use the name with its server's prefix: a bare one would slip past middleware that watches for that tool.
        if tool := self.toolset.find_tool(name):
            return tool.name
        return name if self.offer and any(tool.name == name for tool in self.offer.tools) else None

    def _all(self) -> list[str]:
        tools = [*self.offer.tools, *self.offer.all_tools] if self.offer else []
        return [*filter(None, self.own), *(tool.name for tool in tools)]


def normalize_reply(
    reply: AIMessage, names: ToolNames, history: Sequence[BaseMessage]
) -> tuple[AIMessage, list[ToolMessage]]:
    """Give each of a reply's calls a unique id and its tool's real name.

    Returns the new reply, and an error result for each call that cannot be run.
    """
    calls = [_resolved(call, names) for bundle in reply.tool_calls for call in garbled_calls.unbundled(bundle)]
    if not calls and not reply.invalid_tool_calls:
        question = next((each.text for each in reversed(history) if isinstance(each, HumanMessage)), "")
        name = garbled_calls.tool_called_in_text(reply.text, question, names.resolve) if names.offer else None
        if name is None or was_cut_off(reply):
            return _explain_ending(reply), []
        if history and history[-1].content == _AS_TEXT:
            return _ending_with(reply, _STILL_AS_TEXT, "call_as_text"), []
        # Text is never run, since it may be quoted from a result. The model is sent back to make the call.
        calls = [(tool_call(name=name, args={}, id=None), _AS_TEXT)]
    # LangChain closes the brackets of streamed arguments, so a call that was cut off can look complete.
    if calls and not reply.invalid_tool_calls and was_cut_off(reply):
        calls[-1] = (calls[-1][0], _CUT_OFF)
    # Turn invalid calls into ordinary ones, so that the model gets a result. Otherwise the run would end unanswered.
    unreadable: dict[int, str] = {}
    for broken in reply.invalid_tool_calls:
        if not was_cut_off(reply) and isinstance(meant := decoded_arguments(broken["args"]), dict):
            calls.append(_resolved(tool_call(name=broken["name"] or "", args=meant, id=broken["id"]), names))
            continue
        name = names.resolve(broken["name"] or "") or broken["name"] or "unknown"
        sent = unreadable[len(calls)] = (broken["args"] or "").removeprefix(BROKEN_PREFIX)
        problem = _CUT_OFF if was_cut_off(reply) else _BROKEN.format(name=name, sent=sent[:300])
        calls.append((tool_call(name=name, args={}, id=broken["id"]), problem))

    ids: set[str | None] = {None, ""}
    for call, _ in calls:
        if call["id"] in ids:
            call["id"] = new_call_id()
        ids.add(call["id"])
    update = {"tool_calls": [call for call, _ in calls], "invalid_tool_calls": [], "id": reply.id or str(uuid4())}
    mistakes = {index: error_result(call, problem) for index, (call, problem) in enumerate(calls) if problem}
    for index, sent in unreadable.items():
        mistakes[index].response_metadata[_SENT] = sent
    return reply.model_copy(update=update), list(mistakes.values())


def sent_for(result: ToolMessage) -> str | None:
    """Return what the model sent as the arguments of this result's call, if they could not be read."""
    return result.response_metadata.get(_SENT)


def answer_of(last: BaseMessage, structured: object) -> str:
    """Return a run's answer from its last message. A structured value that came as a call is given as JSON."""
    if structured is not None and isinstance(last, ToolMessage):
        return json.dumps(to_jsonable_python(structured, fallback=str), ensure_ascii=False)
    return str(last.text)


def _resolved(call: ToolCall, names: ToolNames) -> tuple[ToolCall, str | None]:
    """Return the call under its real name, and the reason that it cannot run, if there is one."""
    # Kimi's servers may leave the name in the id alone.
    name, arguments = names.resolve(call["name"] or call["id"] or "") or call["name"] or "unknown", call["args"]
    if names.is_generic(name) and (target := meta_tools.target_of(arguments)):
        name, arguments = names.resolve(target[0]) or target[0], target[1]
    return {**call, "name": name, "args": arguments}, _NO_TARGET if names.is_generic(name) else None


def _stop_reason(reply: AIMessage) -> str:
    about = reply.response_metadata
    if incomplete := about.get("incomplete_details"):  # The Responses API.
        return str(incomplete.get("reason"))
    keys = ("finish_reason", "stop_reason", "stopReason", "done_reason")
    return str(next(filter(None, map(about.get, keys)), "")).lower()


def was_cut_off(reply: AIMessage) -> bool:
    """Return whether a reply ended at its token limit."""
    return _stop_reason(reply) in _OUT_OF_TOKENS


def is_whole(reply: AIMessage) -> bool:
    """Return whether a reply was stopped neither by its token limit nor by a content filter."""
    return _stop_reason(reply) not in _OUT_OF_TOKENS | _FILTERED


def _explain_ending(reply: AIMessage) -> AIMessage:
    """Add a paragraph that says why, if a reply is unfinished or empty."""
    said = bool(reply.text.strip())
    if was_cut_off(reply):
        what = "in the middle of this answer" if said else "before it answered"
        return _ending_with(reply, f"The model reached its token limit {what}. Raise max_tokens.", "max_tokens")
    if _stop_reason(reply) in _FILTERED:
        return _ending_with(reply, "The provider's filter stopped this answer. Ask in other words.", "content_filter")
    if said or any(block["type"] not in {"text", "reasoning"} for block in reply.content_blocks):
        return reply
    if refusal := reply.additional_kwargs.get("refusal"):
        return _ending_with(reply, refusal, None)
    return _ending_with(reply, "The model gave no answer. Ask again, or in other words.", "no_answer")


def _ending_with(reply: AIMessage, text: str, limit: str | None) -> AIMessage:
    text, before = f"\n\n{text}" if reply.text.strip() else text, reply.content
    content = [*before, {"type": "text", "text": text}] if isinstance(before, list) else before + text
    about = reply.response_metadata | ({LIMIT: limit} if limit else {})
    return reply.model_copy(update={"content": content, "response_metadata": about})

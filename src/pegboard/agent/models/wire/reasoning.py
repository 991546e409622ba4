"""Reasoning and signatures go back only to the model that wrote them, and only while they are valid.

Each reply is stamped with its model. Claude's thinking is also bound to the tools, prompt and messages before it, so
its stamp holds a digest of those.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.tools import BaseTool

from pegboard.agent.models.wire.content import REASONING_BLOCKS, blocks_of, changed
from pegboard.agent.models.wire.target import Target
from pegboard.tools import Json
from pegboard.tools.langchain import definition_of

Tools = Sequence[BaseTool | Json]

_STAMP = "pegboard_origin"
_REPLAY = "replay"
"""Where Pegboard's own clients keep what a model wants back, by origin."""
_GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"
# Google documents this value for calls that Gemini did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def stamp_origin(reply: AIMessage, target: Target, tools: Tools, sent: Iterable[AnyMessage]) -> AIMessage:
    """Return the reply to store, with a stamp in its metadata that names the model that wrote it.

    `sent` is the request that the reply answers, including the system message.
    """
    if target.format is None or not (reply.tool_calls or _has_native_parts(reply)):
        return reply
    stamp = {"model": target.origin}
    if target.is_claude and (thinking := _thinking(reply, target)):
        prefix = _PrefixDigest(tools)
        for message in sent:
            prefix.add(message, target)
        stamp["prefix"] = prefix.digest_with(thinking)
    return changed(reply, response_metadata={**reply.response_metadata, _STAMP: stamp})


def is_own(reply: AIMessage, target: Target) -> bool:
    """Return whether the reply is stamped as written by the target's model."""
    return bool(reply.response_metadata.get(_STAMP, {}).get("model") == target.origin)


def portable(messages: list[AnyMessage], target: Target) -> list[AnyMessage]:
    """Reduce to plain text and tool calls each reply that another model wrote, or whose reasoning was refused."""
    last_refused = next(
        (index for index, each in enumerate(messages) if each.id and each.id == target.reasoning_after), -1
    )
    result: list[AnyMessage] = []
    for index, message in enumerate(messages):
        if isinstance(message, AIMessage) and _has_native_parts(message):
            if index <= last_refused or target.refuses_reasoning:
                message = _text_and_calls(message, {})
            elif not is_own(message, target):
                replay = message.additional_kwargs.get(_REPLAY, {})
                message = _text_and_calls(message, {_REPLAY: replay} if target.origin in replay else {})
            if not (message.content or message.tool_calls):
                continue
        result.append(message)
    return result


def without_stale_thinking(messages: list[AnyMessage], target: Target, tools: Tools) -> list[AnyMessage]:
    """Leave out Claude's thinking wherever the tools or messages before it have changed since it was written."""
    if not (target.is_claude and any(_thinking(message, target) for message in messages)):
        return messages
    prefix, result = _PrefixDigest(tools), []
    for message in messages:
        thinking = _thinking(message, target)
        if thinking and message.response_metadata.get(_STAMP, {}).get("prefix") != prefix.digest_with(thinking):
            blocks = [block for block in blocks_of(message) if block.get("type") not in REASONING_BLOCKS]
            content = message.content if isinstance(message.content, str) else blocks or ""
            message = changed(message, content=content, additional_kwargs={})
        prefix.add(message, target)
        result.append(message)
    return result


def with_required_fields(messages: list[AnyMessage], target: Target) -> list[AnyMessage]:
    """Add placeholders to the replies that lack the reasoning or the signature that this service requires on each."""
    if not (target.needs_reasoning or target.needs_signatures):
        return messages
    return [_with_placeholders(each, target) if isinstance(each, AIMessage) else each for each in messages]


def with_new_ids(reply: AIMessage, ids: Mapping[Any, Any]) -> AIMessage:
    """Re-key a reply's signatures after its calls' ids have changed. `ids` maps each old id to the new one."""

    def renamed(by_id: Json) -> Json:
        return {ids.get(id, id): value for id, value in by_id.items()}

    extras = dict(reply.additional_kwargs)
    if signatures := extras.get(_GEMINI_SIGNATURES):
        extras[_GEMINI_SIGNATURES] = renamed(signatures)
    if replays := extras.get(_REPLAY):
        extras[_REPLAY] = {name: {**each, "calls": renamed(each.get("calls", {}))} for name, each in replays.items()}
    extras.pop("tool_calls", None)  # An older copy of the calls, which some clients prefer.
    return changed(reply, additional_kwargs=extras)


def _has_native_parts(reply: AIMessage) -> bool:
    """Return whether the reply may hold something that only its own provider understands."""
    return bool(reply.additional_kwargs) or not isinstance(reply.content, str)


def _text_and_calls(reply: AIMessage, extras: Json) -> AIMessage:
    return changed(reply, content=str(reply.text), additional_kwargs=extras, response_metadata={})


def _replay(message: AnyMessage, target: Target) -> Json:
    replay: Json = message.additional_kwargs.get(_REPLAY, {}).get(target.origin, {})
    return replay


def _with_placeholders(reply: AIMessage, target: Target) -> AIMessage:
    replay = _replay(reply, target)
    fields, calls = replay.get("message", {}), replay.get("calls", {})
    if target.needs_reasoning and not (fields.get("reasoning_content") or fields.get("reasoning")):
        # LangChain's classes keep reasoning in `additional_kwargs`. Kimi refuses an empty value, hence the space.
        fields = {**fields, "reasoning_content": reply.additional_kwargs.get("reasoning_content") or " "}
    if target.needs_signatures and reply.tool_calls and not calls:
        calls = {reply.tool_calls[0]["id"]: _UNSIGNED}
    replays = {target.origin: {**replay, "message": fields, "calls": calls}}
    return changed(reply, additional_kwargs={**reply.additional_kwargs, _REPLAY: replays})


def _thinking(message: AnyMessage, target: Target) -> list[Json]:
    if not isinstance(message, AIMessage):
        return []
    blocks = [] if isinstance(message.content, str) else blocks_of(message)
    from_openrouter = _replay(message, target).get("message", {}).get("reasoning_details", [])
    return [*(block for block in blocks if block.get("type") in REASONING_BLOCKS), *from_openrouter]


class _PrefixDigest:
    """A running digest of a request's tools and of its messages so far."""

    def __init__(self, tools: Tools) -> None:
        shown = [definition_of(tool) for tool in tools]
        self._hash = hashlib.sha256(_encoded(shown))

    def add(self, message: AnyMessage, target: Target) -> None:
        calls = [(call["id"], call["name"], call["args"]) for call in getattr(message, "tool_calls", ())]
        status = getattr(message, "status", None)
        self._hash.update(_encoded([message.type, message.content, calls, status, _thinking(message, target)]))

    def digest_with(self, thinking: list[Json]) -> str:
        # The thinking counts too: removing a secret from a stored block breaks its signature.
        whole = self._hash.copy()
        whole.update(_encoded(thinking))
        return whole.hexdigest()[:32]


def _encoded(value: object) -> bytes:
    return json.dumps(value, default=str).encode()

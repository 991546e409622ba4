"""A write's identity, and whether its result has reached the thread."""

import hashlib
import json
from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ToolCall

from pegboard.config.secrets import redact_json

_PREFIX = "write-"


def key_of(call: ToolCall, reply: AIMessage, conversation: str, user: str | None) -> str:
    """The same on every replay of a call, and for no other call. It is also the id of the result's message.

    A provider may use a call's id again and LangGraph's task ids change, but the id of the model's message holds.
    Secrets are left out, as they are from a checkpoint.
    """
    identity = [conversation, user, reply.id, call["id"], call["name"], redact_json(call["args"])]
    return _PREFIX + hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:32]


def delivered_in(messages: Sequence[BaseMessage]) -> list[str]:
    return [message.id for message in messages if message.id and message.id.startswith(_PREFIX)]

"""A model's call among LangChain's messages, as the board needs to know it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from pegboard.board.call import Call
from pegboard.board.core import ToolsetCore
from pegboard.board.journal import DELIVERS
from pegboard.board.langchain.langgraph_internals import Checkpointing, saves_any_value
from pegboard.board.langchain.sent_marks import CheckpointMarks
from pegboard.board.meta_tools import RESERVED
from pegboard.board.transcript import SCRIPT, Exchange, History
from pegboard.redaction.secrets import redact_json
from pegboard.store.msgpack_limits import as_text
from pegboard.tools import ToolResult

_PREFIX = "write-"
_SCRIPT = "pegboard_script"


@dataclass
class Conversation:
    """The messages that a node sees, and what the agent has noted beside them."""

    core: ToolsetCore
    configurable: Mapping[str, Any]
    messages: Sequence[BaseMessage]
    first: str
    """The id of the first message, which stands for the conversation where no checkpointer gives it a thread."""
    delivered: Iterable[str] = ()
    """The keys of writes whose results may have been dropped from the messages since."""
    prompt: Iterable[str] = ()
    """What the system prompt said, or the hosts in it."""

    @cached_property
    def checkpointing(self) -> Checkpointing:
        """The thread that the node runs in, and the checkpointer that saves it."""
        return Checkpointing.of(self.configurable)

    def key_of(self, call: ToolCall, reply: AIMessage) -> str | None:
        """A write's identity in the journal, which also becomes the id of its real result's message. None for a read.

        A provider may use a call's id again and LangGraph's task ids change, but the id of the model's message holds.
        Secrets are left out, as they are from a checkpoint.
        """
        tool, user = self.core.find_tool(call["name"]), self.core.user
        is_read = tool.read_only if tool else call["name"] in RESERVED
        if is_read:
            return None
        thread = self.checkpointing.conversation(self.first)
        identity = [thread, user, reply.id, call["id"], call["name"], redact_json(call["args"], user)]
        return _PREFIX + hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:32]

    def call_for(self, call: ToolCall, reply: AIMessage, *, earlier: bool = False) -> Call:
        """The board's form of one of a reply's calls. `earlier` says that a past run left the call open."""
        board_call = Call(
            call["name"],
            call["args"],
            id=call["id"],
            thread=self.checkpointing.conversation(self.first),
            thread_id=self.checkpointing.thread,
            key=self.key_of(call, reply),
            recovery="durable"
            if self.checkpointing.durable
            else "none"
            if self.checkpointing.saver is None
            else "memory",
            history=partial(self.history_before, reply),
        )
        if board_call.key:
            board_call.delivered = {*self.delivered, *delivered_in(self.messages)}
            board_call.siblings = {key for each in reply.tool_calls if (key := self.key_of(each, reply))}
            if (saver := self.checkpointing.saver) and self.checkpointing.thread and not self._keeps_journal(saver):
                board_call.sent_marks = CheckpointMarks.of(saver, self.configurable, earlier=earlier)
        return board_call

    def answered(self, name: str) -> Iterator[str]:
        """The keys of this tool's writes that have real results, judged by their text.

        This is for a graph that builds its own tool messages, whose ids are not the keys.
        """
        for reply, call, exchange in _exchanges(self.messages):
            if exchange.name == name and exchange.is_real and reply and call and (key := self.key_of(call, reply)):
                yield key

    def history_before(self, reply: AIMessage) -> History:
        """The conversation as it was when the model wrote this reply."""
        before = list(takewhile(lambda message: message is not reply, self.messages))
        given = [str(each.text) for each in before if each.type == "human" and not _is_summary(each)]
        prompt = [*self.prompt, *(str(each.text) for each in before if each.type == "system")]
        return History(given, [exchange for *_, exchange in _exchanges(before)], prompt)

    def _keeps_journal(self, saver: object) -> bool:
        """Whether this checkpointer saves to the same store as the board's journal."""
        store = getattr(saver, "store", None)
        return self.checkpointing.durable and store is self.core.store(durable=True)


def delivered_in(messages: Sequence[BaseMessage]) -> list[str]:
    """The keys of the writes whose real results are among these messages."""
    return [message.id for message in messages if message.id and message.id.startswith(_PREFIX)]


def labelled(message: ToolMessage, result: ToolResult, configurable: Mapping[str, Any]) -> ToolMessage:
    """Make a result's message fit to be saved, and add what later checks need. No provider is sent those additions."""
    if message.artifact and not saves_any_value(configurable):
        message.artifact = as_text(message.artifact)
    meta = result.meta or {}
    message.id = meta.get(DELIVERS)  # A write's key, by which `delivered_in` knows its real result. Otherwise None.
    if SCRIPT in meta:
        message.response_metadata[_SCRIPT] = meta[SCRIPT]
    return message


def _exchanges(messages: Sequence[BaseMessage]) -> Iterator[tuple[AIMessage | None, ToolCall | None, Exchange]]:
    reply, calls = None, {}
    for message in messages:
        if isinstance(message, AIMessage):
            reply, calls = message, {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            call = calls.get(message.tool_call_id)
            name, arguments = (call["name"], call["args"]) if call else (message.name or "", {})
            script = message.response_metadata.get(_SCRIPT)
            yield reply, call, Exchange(name, arguments, str(message.text), message.status == "error", script)
        elif _is_summary(message):  # It may hold any result that it replaced, and a model wrote its addresses.
            yield None, None, Exchange("a summary", {}, "")


def _is_summary(message: BaseMessage) -> bool:
    return message.additional_kwargs.get("lc_source") == "summarization"

"""Finding the model's unanswered calls in a list of provider messages, and what the call path needs to know of them."""

import hashlib
import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from pegboard.board.call import Call
from pegboard.board.meta_tools import unwrap
from pegboard.board.provider_messages import Part, Text, ToolCall, ToolOutput, read
from pegboard.board.transcript import Exchange, History
from pegboard.tools import Tool

FindTool = Callable[[str], Tool | None]

_ENCODER = json.JSONEncoder(sort_keys=True, default=str)  # `json.dumps` would make one for every message.


@dataclass
class TurnCall:
    """One call of a model's turn."""

    written: ToolCall
    label: str
    """The id that a decision goes by: the provider's, with a number if the turn has used that id already."""
    key: str
    """The call's identity in the journal."""
    output: ToolOutput | None = None
    question: str = ""
    """The user's latest message before this call."""

    def as_call(self, find_tool: FindTool) -> Call:
        """The call for the call path, taken out of `call_tool` and under its tool's full name."""
        call = unwrap(Call(self.written.name, self.written.arguments, id=self.label, key=self.key))
        if tool := find_tool(call.name):
            call.name = tool.name
        return call

    def as_exchange(self, find_tool: FindTool) -> Exchange | None:
        """The call with its result, if it has one."""
        if self.output is None:
            return None
        call = self.as_call(find_tool)
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        return Exchange(call.name, arguments, self.output.text, self.output.is_error)


@dataclass
class OpenTurn:
    """A conversation, divided at the model's last turn."""

    calls: list[TurnCall] = field(default_factory=list)
    """All calls of the last turn. There are none if the user has spoken since."""
    reply: object = None
    """The message object that holds the last of those calls."""
    earlier: list[TurnCall] = field(default_factory=list)
    said: list[Text] = field(default_factory=list)
    question: str = ""
    """The user's latest message."""

    @property
    def unanswered(self) -> list[TurnCall]:
        """The calls of the last turn that have no result yet."""
        return [call for call in self.calls if call.output is None]

    def history(self, find_tool: FindTool) -> History:
        """The conversation as it was when the model made its last turn."""
        return History(
            given=[each.text for each in self.said if each.role == "user"],
            exchanges=[exchange for call in self.earlier if (exchange := call.as_exchange(find_tool))],
            prompt=[each.text for each in self.said if each.role == "system"],
        )

    def delivered(self, find_tool: FindTool) -> set[str]:
        """The keys of the calls whose real results are among the messages."""
        exchanges = ((call.key, call.as_exchange(find_tool)) for call in (*self.earlier, *self.calls))
        return {key for key, exchange in exchanges if exchange and exchange.is_real}


def read_turn(messages: Iterable[Any], scope: object) -> OpenTurn:
    """Read a conversation. `scope` goes into every call's key, and says whose conversation it is.

    A provider may use a call's id again, and these messages have no ids of their own. So a call's key is a digest of
    the conversation up to that call. The system prompt is left out, since programs build it anew after a restart.
    """
    turn, digest = OpenTurn(), hashlib.sha256(_encoded(scope))
    waiting: defaultdict[str, deque[TurnCall]] = defaultdict(deque)
    uses_of_id: Counter[str] = Counter()
    model_is_speaking = False

    for message, part in ((each, part) for each in messages for part in read(each)):
        if isinstance(part, Text):
            turn.said.append(part)
            if part.role == "user":
                turn.question = part.text
            elif part.role == "system":
                continue
        digest.update(_encoded(part))
        if isinstance(part, ToolOutput):
            if calls := waiting[part.id]:
                calls.popleft().output = part
            else:  # Its call has been trimmed away, but the model still reads this, and it may be private.
                turn.earlier.append(TurnCall(ToolCall(part.id, "an earlier call", {}, "openai"), part.id, "", part))
        elif not (model_is_speaking and _is_from_model(part)):  # In the Responses API, one turn is several items.
            turn.earlier += turn.calls
            turn.calls = []
            waiting.clear()
            uses_of_id.clear()
        if isinstance(part, ToolCall):
            uses_of_id[part.id] += 1
            label = part.id if uses_of_id[part.id] == 1 else f"{part.id}#{uses_of_id[part.id]}"
            turn.calls.append(TurnCall(part, label, f"write-{digest.hexdigest()[:32]}", question=turn.question))
            turn.reply = message
            waiting[part.id].append(turn.calls[-1])
        model_is_speaking = _is_from_model(part)
    return turn


def lone_call(name: str, arguments: object, id: str, scope: object) -> TurnCall:
    """A call that comes with no conversation, so that its id has to tell it from others like it."""
    key = hashlib.sha256(_encoded([scope, id, name, arguments])).hexdigest()
    return TurnCall(ToolCall(id, name, arguments, "openai"), id, f"write-{key[:32]}")


def _is_from_model(part: Part) -> bool:
    return isinstance(part, ToolCall) or (isinstance(part, Text) and part.role == "model")


def _encoded(value: object) -> bytes:
    return _ENCODER.encode(value).encode()

"""JSON-RPC messages as servers really write them, and which request each reply answers."""

import json
import re
from dataclasses import dataclass
from typing import Any

from mcp_types import (
    INTERNAL_ERROR,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    jsonrpc_message_adapter,
)

from pegboard.servers.request import Attempt, current_attempt
from pegboard.servers.result_repair import BARE_RESULT, repair_result
from pegboard.tools.result import as_json
from pegboard.tools.tool import Json

_NEVER_ANSWERED = "subscriptions/listen"
# A log that quotes a message sets it off with a space or a mark. Output that only lacks its line end does not.
_AFTER_STRAY_OUTPUT = re.compile(rb"""[^{]*+(?<![ \t:=>,('"`\[])""")


def parse_message(text: bytes) -> JSONRPCMessage:
    """Raises `ValueError` for text that is no message."""
    try:
        return jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValueError:
        return _parse_loosely(text)


def parse_line(line: bytes) -> JSONRPCMessage:
    """The same for a line of stdout, where a reply may follow output that had no line end, such as a progress bar."""
    try:
        return parse_message(line)
    except ValueError:
        if (stray := _AFTER_STRAY_OUTPUT.match(line)) and stray.end():
            message = jsonrpc_message_adapter.validate_json(line[stray.end() :], by_name=False)
            if isinstance(message, JSONRPCResponse | JSONRPCError):
                return message
        raise


def well_formed(text: bytes) -> bytes:
    """A message in a form that the SDK's own transports can parse. Any other text comes back as it is."""
    try:
        jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValueError:
        try:
            return serialize(_parse_loosely(text))
        except ValueError:
            pass
    return text


def serialize(message: JSONRPCMessage) -> bytes:
    return jsonrpc_message_adapter.dump_json(message, by_alias=True, exclude_unset=True)


def _parse_loosely(text: bytes) -> JSONRPCMessage:
    # Pydantic's parser refuses stray bytes, deep nesting, and the half emoji that JavaScript's `slice` leaves.
    try:
        loose = json.loads(text.decode("utf-8-sig", errors="replace"), strict=False)
        message = json.loads(as_json(loose).encode(errors="replace"))
    except RecursionError:
        raise ValueError("The JSON is nested too deeply.") from None
    return jsonrpc_message_adapter.validate_python(_with_envelope(message), by_name=False)


def _with_envelope(message: Any) -> Any:
    match message:
        case [dict(only)]:
            return _with_envelope(only)
        case {"id": float(id)} if id.is_integer():  # A server may keep every number as a double.
            return _with_envelope(message | {"id": int(id)})
        # A line of a JSON log may have an `error` too, but it has no `jsonrpc`, and no `id` that is a request's.
        case {"error": error, "jsonrpc": _} | {"error": error, "id": int()} if error:
            return {"jsonrpc": "2.0", "id": message.get("id"), "error": _error(error)}
        case {"id": id, "result": result}:
            return {"jsonrpc": "2.0", "id": id, "result": result if isinstance(result, dict) else {BARE_RESULT: result}}
        case {"id": id, "jsonrpc": _} if "method" not in message:  # JavaScript leaves out a result that is undefined.
            return {"jsonrpc": "2.0", "id": id, "result": {}}
    return message


def _error(error: Any) -> Json:
    fields = error if isinstance(error, dict) else {"message": error}
    code, words = fields.get("code"), fields.get("message")
    if type(code) is not int or not isinstance(words, str):
        words = error if isinstance(error, str) else as_json(error)
    return {"code": code if type(code) is int else INTERNAL_ERROR, "message": words, "data": fields.get("data")}


@dataclass(frozen=True, slots=True)
class _Open:
    request: JSONRPCRequest
    attempt: Attempt | None
    notifications_before: int
    """How many notifications had been sent before it."""


class OpenRequests:
    """The requests of one connection that have no reply yet."""

    def __init__(self) -> None:
        self._by_id: dict[str, _Open] = {}
        self._notifications_sent = self._notifications_settled = 0

    def note_sent(self, message: JSONRPCMessage) -> None:
        if isinstance(message, JSONRPCNotification):
            self._notifications_sent += 1
            if message.method == "notifications/cancelled":
                self._by_id.pop(str((message.params or {}).get("requestId")), None)
        elif isinstance(message, JSONRPCRequest) and message.method != _NEVER_ANSWERED:
            self._by_id[str(message.id)] = _Open(message, current_attempt.get(), self._notifications_sent)

    def forget(self, attempt: Attempt) -> None:
        """Drop what is left of an attempt that has ended."""
        self._by_id = {id: each for id, each in self._by_id.items() if each.attempt is not attempt}

    def repair(self, reply: JSONRPCResponse | JSONRPCError) -> None:
        """Make a reply fit its request, in place."""
        if isinstance(reply, JSONRPCError) and reply.id is None:
            self._find_request(reply)
        if answered := self._by_id.pop(str(reply.id), None):
            self._notifications_settled = max(self._notifications_settled, answered.notifications_before)
            if isinstance(reply, JSONRPCResponse):
                reply.result = repair_result(answered.request.method, answered.request.params or {}, reply.result)

    def _find_request(self, reply: JSONRPCError) -> None:
        """Give an error with no id to the request that it must be for, if there is just one."""
        # Many servers answer each notification with such an error, and they do so before they answer a later request.
        may_be_for_notification = self._notifications_settled < self._notifications_sent
        self._notifications_settled += may_be_for_notification
        for each in self._by_id.values():
            if each.attempt:
                each.attempt.stray_error = reply.error.message
            if len(self._by_id) == 1 and not may_be_for_notification:
                reply.id = each.request.id

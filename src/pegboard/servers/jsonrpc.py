"""Parsing JSON-RPC messages that bend the specification, and matching each reply to its request."""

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
_HANDSHAKES = ("server/discover", "initialize")
# Matches stray output in front of a message. It must not end in a space or punctuation, which would suggest a log
# line that quotes a message, and not output that merely lacks its newline.
_AFTER_STRAY_OUTPUT = re.compile(rb"""[^{]*+(?<![ \t:=>,('"`\[])""")


def parse_message(text: bytes) -> JSONRPCMessage:
    """Parse one JSON-RPC message, repairing it if need be. Raises `ValueError` for text that is not a message."""
    try:
        return jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValueError:
        return _parse_leniently(text)


def parse_line(line: bytes) -> JSONRPCMessage:
    """Like `parse_message`, for a line of a server's stdout.

    There a reply may follow other output that had no newline, such as a progress bar.
    """
    try:
        return parse_message(line)
    except ValueError:
        if (stray := _AFTER_STRAY_OUTPUT.match(line)) and stray.end():
            message = jsonrpc_message_adapter.validate_json(line[stray.end() :], by_name=False)
            if isinstance(message, JSONRPCResponse | JSONRPCError):
                return message
        raise


def well_formed(text: bytes) -> bytes:
    """Return a message in a form that the SDK's own transports can parse. Any other text is returned unchanged."""
    try:
        jsonrpc_message_adapter.validate_json(text, by_name=False)
    except ValueError:
        try:
            return serialize(_parse_leniently(text))
        except ValueError:
            pass
    return text


def serialize(message: JSONRPCMessage) -> bytes:
    """Return a message as JSON, without a newline."""
    return jsonrpc_message_adapter.dump_json(message, by_alias=True, exclude_unset=True)


def _parse_leniently(text: bytes) -> JSONRPCMessage:
    # Pydantic's parser refuses stray bytes, deep nesting, and the half emoji that JavaScript's `slice` leaves.
    try:
        lenient = json.loads(text.decode("utf-8-sig", errors="replace"), strict=False)
        message = json.loads(as_json(lenient).encode(errors="replace"))
    except RecursionError:
        raise ValueError("The JSON is nested too deeply.") from None
    return jsonrpc_message_adapter.validate_python(_with_valid_envelope(message), by_name=False)


def _with_valid_envelope(message: Any) -> Any:
    match message:
        case [dict(only)]:
            return _with_valid_envelope(only)
        case {"id": float(id)} if id.is_integer():  # A server may keep every number as a double.
            return _with_valid_envelope(message | {"id": int(id)})
        # A line of a JSON log may have an `error` too, so require `jsonrpc`, or an integer `id` like our requests'.
        case {"error": error, "jsonrpc": _} | {"error": error, "id": int()} if error:
            return {"jsonrpc": "2.0", "id": message.get("id"), "error": _valid_error(error)}
        case {"id": id, "result": result}:
            return {"jsonrpc": "2.0", "id": id, "result": result if isinstance(result, dict) else {BARE_RESULT: result}}
        case {"id": id, "jsonrpc": _} if "method" not in message:  # JavaScript leaves out a result that is undefined.
            return {"jsonrpc": "2.0", "id": id, "result": {}}
    return message


def _valid_error(error: Any) -> Json:
    fields = error if isinstance(error, dict) else {"message": error}
    code, message = fields.get("code"), fields.get("message")
    if type(code) is not int or not isinstance(message, str):
        message = error if isinstance(error, str) else as_json(error)
    return {"code": code if type(code) is int else INTERNAL_ERROR, "message": message, "data": fields.get("data")}


@dataclass(frozen=True, slots=True)
class _OpenRequest:
    request: JSONRPCRequest
    attempt: Attempt | None
    notifications_before: int
    """How many notifications had been sent before it."""


class OpenRequests:
    """The requests of one connection that have no reply yet, kept so that their replies can be repaired."""

    def __init__(self) -> None:
        self._by_id: dict[str, _OpenRequest] = {}
        self._notifications_sent = self._notifications_settled = 0

    def note_sent(self, message: JSONRPCMessage) -> None:
        """Record a message that is being sent to the server."""
        if isinstance(message, JSONRPCNotification):
            self._notifications_sent += 1
            if message.method == "notifications/cancelled":
                self._by_id.pop(str((message.params or {}).get("requestId")), None)
        elif isinstance(message, JSONRPCRequest) and message.method != _NEVER_ANSWERED:
            if message.method in _HANDSHAKES:
                # A probe that is still open has timed out, and must not be matched to an error that has no id.
                self._by_id = {id: each for id, each in self._by_id.items() if each.request.method != "server/discover"}
            self._by_id[str(message.id)] = _OpenRequest(message, current_attempt.get(), self._notifications_sent)

    def forget(self, attempt: Attempt) -> None:
        """Drop the unanswered requests of an attempt that has ended."""
        self._by_id = {id: each for id, each in self._by_id.items() if each.attempt is not attempt}

    def repair(self, reply: JSONRPCResponse | JSONRPCError) -> None:
        """Match a reply to its request, and repair its id and its result in place."""
        if isinstance(reply, JSONRPCError) and reply.id is None:
            self._find_request(reply)
        if answered := self._by_id.pop(str(reply.id), None):
            self._notifications_settled = max(self._notifications_settled, answered.notifications_before)
            if isinstance(reply, JSONRPCResponse):
                reply.result = repair_result(answered.request.method, answered.request.params or {}, reply.result)

    def _find_request(self, reply: JSONRPCError) -> None:
        """Give an error that has no id the id of its request, if there is only one that it can be for."""
        # Many servers wrongly answer a notification with such an error, before they answer any later request.
        # So while a notification could still be answered, take the error to be for that.
        may_be_for_notification = self._notifications_settled < self._notifications_sent
        if may_be_for_notification:
            self._notifications_settled += 1
        for each in self._by_id.values():
            if each.attempt:
                each.attempt.stray_error = reply.error.message
            if len(self._by_id) == 1 and not may_be_for_notification:
                reply.id = each.request.id

"""A LangGraph `Command` that a function returns. The call's result is taken out of it, and put back once it is safe."""

from base64 import b64decode, b64encode
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from pegboard.store.msgpack_redaction import redact_packed
from pegboard.tools import ToolResult
from pegboard.tools.langchain import result_of_message

_NO_MESSAGE = "Done."


def result_in(command: Command[Any], call_id: str | None) -> ToolResult:
    """The result that a command gives its call."""
    answer = answer_in(command, call_id)
    return result_of_message(answer) if answer else ToolResult.of(_NO_MESSAGE)


def answer_in(output: Any, call_id: str | None) -> ToolMessage | None:
    """The message that answers a call in a tool's output, which is a message, a command or a list of them."""
    if isinstance(output, ToolMessage):
        return output
    parts = output if isinstance(output, list) else [output]
    updates = (each.update if isinstance(each, Command) else each for each in parts)
    return next((found[1] for update in updates if (found := _find_answer(update, call_id))), None)


def with_message(command: Command[Any], message: ToolMessage) -> Any:
    """The command with `message` in place of its own answer to the call, or added if it has none."""
    update = command.update
    if found := _find_answer(update, message.tool_call_id):
        written, answer = found
        safe = message.model_copy(update={"artifact": answer.artifact})

        def swapped(value: Any) -> Any:
            return list(map(swapped, value)) if isinstance(value, list) else safe if value is written else value

        parts = {key: swapped(value) for key, value in update.items()} if isinstance(update, dict) else swapped(update)
        return replace(command, update=parts)
    if command.graph is not None:  # The outer graph has not seen the call, so it has no use for an answer.
        return command
    if update is None or isinstance(update, dict):
        given = (update or {}).get("messages", [])
        messages = [message, *(given if isinstance(given, list) else [given])]
        return replace(command, update={**(update or {}), "messages": messages})
    return replace(command, update=[message, *update]) if isinstance(update, list) else [message, command]


def pack(command: Command[Any], user: str | None) -> list[str] | None:
    """A command as the journal can keep it, without secrets. None if LangGraph could not save its values either."""
    fields = {"graph": command.graph, "update": command.update, "goto": command.goto, "resume": command.resume}
    try:
        kind, data = JsonPlusSerializer().dumps_typed(fields)
    except TypeError:
        return None
    return [kind, b64encode(redact_packed(kind, data, user)).decode()]


def unpack(packed: list[str]) -> Command[Any]:
    """The inverse of `pack`."""
    return Command(**JsonPlusSerializer().loads_typed((packed[0], b64decode(packed[1]))))


def _find_answer(update: Any, call_id: str | None) -> tuple[object, ToolMessage] | None:
    """The update's answer to the call, as it was written and as a message."""
    for value in update.values() if isinstance(update, dict) else [update]:
        # From the end, since a hand-over may carry a whole history in which a provider has used the id before.
        for written in reversed(value) if isinstance(value, list) else [value]:
            is_dict_form = isinstance(written, dict) and written.get("role") == "tool" and "tool_call_id" in written
            message = convert_to_messages([written])[0] if is_dict_form else written
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                return written, message
    return None

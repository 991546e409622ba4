"""Reading a thread's messages, and adapting them for a request."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolCall,
    ToolMessage,
    convert_to_messages,
)
from langgraph.types import Command

from pegboard.board.meta_tools import CALL_TOOL

Message = TypeVar("Message", bound=BaseMessage)


def last_turn(messages: Sequence[BaseMessage]) -> tuple[AIMessage | None, Sequence[BaseMessage]]:
    """Return the model's last reply, or None, and the messages after it."""
    for index in range(len(messages) - 1, -1, -1):
        if isinstance(reply := messages[index], AIMessage):
            return reply, messages[index + 1 :]
    return None, messages


def since_question(messages: Sequence[BaseMessage]) -> tuple[HumanMessage | None, Sequence[BaseMessage]]:
    """Return the user's last message, or None, and the messages after it."""
    for index in range(len(messages) - 1, -1, -1):
        if isinstance(question := messages[index], HumanMessage):
            return question, messages[index + 1 :]
    return None, messages


def open_calls(messages: Sequence[AnyMessage]) -> list[tuple[int, AIMessage, ToolCall]]:
    """Return each call that has no result, as the index where its result belongs, its reply, and the call."""
    found, answered, place = [], set[str | None](), len(messages)
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        answered.update(_calls_answered(message))
        if isinstance(message, AIMessage):
            calls = [call for call in message.tool_calls if call["id"] and call["id"] not in answered]
            found += [(place, message, call) for call in reversed(calls)]
            # Some servers use one id many times, and a result belongs to the latest turn that has it.
            answered -= {call["id"] for call in message.tool_calls}
        if not isinstance(message, ToolMessage):
            place = index
    return found[::-1]


def _calls_answered(message: AnyMessage) -> list[str | None]:
    if isinstance(message, ToolMessage):
        return [message.tool_call_id]
    # In Anthropic's form, results are blocks of a user's message.
    blocks = message.content if isinstance(message, HumanMessage) and isinstance(message.content, list) else []
    return [block.get("tool_use_id") for block in blocks if isinstance(block, dict)]


def with_text(message: Message, text: str) -> Message:
    """Return a copy of a message with a paragraph added."""
    if isinstance(message.content, str):
        return message.model_copy(update={"content": f"{message.content}\n\n{text}"})
    return message.model_copy(update={"content": [*message.content, {"type": "text", "text": text}]})


def with_notes(messages: list[AnyMessage], notes: Mapping[str, str]) -> list[AnyMessage]:
    """Return the messages with their notes appended. `notes` is keyed by message id."""
    if not notes:
        return messages
    return [with_text(each, text) if (text := notes.get(each.id or "")) else each for each in messages]


def through_call_tool(messages: list[AnyMessage], listed: Container[str]) -> list[AnyMessage]:
    """Put calls to tools that the request does not list back behind `call_tool`.

    A model copies what it sees in the history, and some providers refuse a call to a tool that is not listed.
    """
    sent: list[AnyMessage] = []
    for message in messages:
        if isinstance(message, AIMessage) and message.tool_calls:
            calls = [call if call["name"] in listed else _wrap(call) for call in message.tool_calls]
            message = message.model_copy(update={"tool_calls": calls})
        elif isinstance(message, ToolMessage) and message.name and message.name not in listed:
            message = message.model_copy(update={"name": CALL_TOOL.name})
        sent.append(message)
    return sent


def _wrap(call: ToolCall) -> ToolCall:
    return {**call, "name": CALL_TOOL.name, "args": {"name": call["name"], "arguments": call["args"]}}


def unanswered_calls(reply: AIMessage, after: Sequence[BaseMessage]) -> list[ToolCall]:
    """Return the reply's calls that have no result among the messages `after` it."""
    answered = {message.tool_call_id for message in after if isinstance(message, ToolMessage)}
    return [call for call in reply.tool_calls if call["id"] not in answered]


def error_result(call: ToolCall, text: str) -> ToolMessage:
    """Return an error result for a call."""
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def question_of(input: Any) -> str | None:
    """Return the text of the question in a graph's input, or None if the input resumes a run."""
    if input is None or isinstance(input, Command):
        return None
    messages = input.get("messages", []) if isinstance(input, dict) else getattr(input, "messages", [])
    try:
        question, _ = since_question(convert_to_messages(messages[-1:] if isinstance(messages, list) else [messages]))
    except (ValueError, NotImplementedError):  # The graph will report it, or its `messages` are another kind.
        return ""
    return str(question.text) if question else ""

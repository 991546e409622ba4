"""Secrets out of what a tool in `tools=` returns. The board's own tools lose theirs on the call path."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langgraph.types import Command

from pegboard.redaction.secrets import redact_json, redact_keeping_names

T = TypeVar("T")


def redact_answer(answer: T, user: str | None) -> T:
    """A tool's message, or its commands, with no secret in what a model will read.

    A message's artifact and the rest of a command's update are for the program, and stay as they are.
    """
    clean: Any = answer
    match answer:
        case BaseMessage(content=content) if (redacted := redact_json(content, user)) is not content:
            clean = answer.model_copy(update={"content": redacted})
        case Command(update=dict(update)) if "messages" in update:
            clean = replace(answer, update={**update, "messages": redact_answer(update["messages"], user)})
        case Command(update=list(messages)):  # The state of this graph is a list of messages.
            clean = replace(answer, update=redact_answer(messages, user))
        case list():
            clean = [redact_answer(each, user) for each in answer]
        case dict() | tuple() | str():  # LangGraph takes these for messages too.
            clean = redact_keeping_names(answer, user)
    result: T = clean
    return result


@contextmanager
def redacting_errors(user: str | None) -> Iterator[None]:
    """Middleware further out may show a tool's exception to the model. It keeps its type, for whoever catches it."""
    try:
        yield
    except Exception as error:
        if (clean := redact_json(error.args, user)) is not error.args:
            error.args = clean
        raise

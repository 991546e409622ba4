"""Removing secrets from what a tool gives a graph beside the call path: messages, commands and exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langgraph.types import Command

from pegboard.redaction.secrets import redact_json, redact_keeping_names

T = TypeVar("T")


def redact_output(output: T, user: str | None) -> T:
    """Return a tool's message or commands with no secret in what a model will read.

    A message's artifact and the rest of a command's update are for the program, and stay as they are.
    """
    clean: Any = output
    match output:
        case BaseMessage(content=content) if (redacted := redact_json(content, user)) is not content:
            clean = output.model_copy(update={"content": redacted})
        case Command(update=dict(update)) if "messages" in update:
            clean = replace(output, update={**update, "messages": redact_output(update["messages"], user)})
        case Command(update=list(messages)):  # The state of this graph is a list of messages.
            clean = replace(output, update=redact_output(messages, user))
        case list():
            clean = [redact_output(each, user) for each in output]
        case dict() | tuple() | str():  # LangGraph takes these for messages too.
            clean = redact_keeping_names(output, user)
    result: T = clean
    return result


@contextmanager
def redacting_errors(user: str | None) -> Iterator[None]:
    """Remove secrets from a tool's exception, which other middleware may show to the model. Its type is kept."""
    try:
        yield
    except Exception as error:
        if (clean := redact_json(error.args, user)) is not error.args:
            error.args = clean
        raise

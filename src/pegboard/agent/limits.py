"""The limits on one run: its steps, its tool calls and its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage

from pegboard.agent.repeated_writes import STOP_AFTER
from pegboard.agent.state import RunState
from pegboard.agent.token_counts import size_of
from pegboard.config.settings import check_limits

LIMIT = "pegboard_limit"
"""The key, in the last message's `response_metadata`, for the name of the limit that ended the run."""


@dataclass(frozen=True)
class Limits:
    """A run's limits. None means no limit."""

    max_steps: int | None
    max_tool_calls: int | None
    max_run_tokens: int | None

    def __post_init__(self) -> None:
        check_limits(1, **{name: value for name, value in vars(self).items() if value is not None})

    def before_request(self, run: RunState, repeats: int) -> AIMessage | None:
        """Return the message that ends the run if it may not ask the model again, or else None.

        `repeats` is the number of consecutive steps that made the same write.
        """
        if repeats >= STOP_AFTER:
            text = f"Stopped: the model made the same write {repeats} steps running, with the same result each time."
            return AIMessage(f"{text} Send a message to go on.", response_metadata={LIMIT: "repeated_write"})
        if self.max_steps and run["steps"] >= self.max_steps:
            return _stop("max_steps", self.max_steps, "steps")
        if self.max_run_tokens and run["tokens"] >= self.max_run_tokens:
            return _stop("max_run_tokens", self.max_run_tokens, "tokens")
        return None

    def before_calls(self, run: RunState) -> AIMessage | None:
        """Return the message that ends the run if the calls just counted pass the limit, or else None."""
        if self.max_tool_calls and run["tool_calls"] > self.max_tool_calls:
            return _stop("max_tool_calls", self.max_tool_calls, "tool calls")
        return None


def tokens_used(sent: Sequence[BaseMessage], reply: AIMessage) -> int:
    """Return the tokens of a request and its reply, estimated if the model reported none."""
    return reply.usage_metadata["total_tokens"] if reply.usage_metadata else size_of([*sent, reply])


def _stop(name: str, limit: int, unit: str) -> AIMessage:
    text = f"Stopped at this run's limit of {limit:,} {unit} ({name}). Raise the limit, or send a message to go on."
    return AIMessage(text, response_metadata={LIMIT: name})

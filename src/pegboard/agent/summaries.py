"""Keeping a long conversation inside the model's window.

LangChain's middleware writes the summary. It takes the place of the old messages in requests only: the thread keeps
them all, and a step that needs no summary pays for no graph node.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain.agents.middleware.summarization import SummarizationMiddleware
from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from pegboard.agent.notes import Summary
from pegboard.board.callers import Caller
from pegboard.config.secrets import get_logger
from pegboard.tools.formats import count_tokens

_MESSAGE_TOKENS = 4
_MEDIA_TOKENS = 1500

log = get_logger(__name__)


def size_of(messages: Iterable[Any]) -> int:
    return sum(_size(message, count_tokens) for message in messages)


def size_at_most(messages: Iterable[Any]) -> int:
    """Far quicker than `size_of`: no token is shorter than a byte."""
    return sum(_size(message, lambda text: len(text.encode(errors="replace"))) for message in messages)


def room_for_history(window: int, fixed: int) -> int:
    """The tokens that messages may take beside `fixed` for tools and prompt. A quarter is left for the reply."""
    return max(window * 3 // 4 - fixed, window // 4)


def shortened(messages: list[AnyMessage], summary: Summary | None) -> list[AnyMessage]:
    if summary:
        for index in range(len(messages) - 1, -1, -1):
            if messages[index].id == summary["until"]:
                return [HumanMessage(summary["text"], id=f"before-{summary['until']}"), *messages[index:]]
    return messages


async def write_summary(
    caller: Caller, request: ModelRequest[Any], messages: Sequence[AnyMessage], room: int
) -> Summary | None:
    """A summary of all but the newest messages, or None if they fit or cannot be cut."""
    writer: SummarizationMiddleware[Any, Any] = SummarizationMiddleware(
        request.model,
        trigger=("messages", 2),
        keep=("tokens", room // 3),
        token_counter=size_of,
        trim_tokens_to_summarize=room * 5 // 4,
    )
    try:
        write = writer.abefore_model if caller.is_async else writer.before_model
        update = await caller.invoke(write, {"messages": messages}, request.runtime)
    except Exception as error:
        # The request may fit all the same. If the provider is at fault, that request will say how.
        log.warning("Could not summarise the conversation: %s", error)
        return None
    if not update:
        return None
    _, summary, first_kept, *_ = update["messages"]
    return {"text": summary.text, "until": first_kept.id}


def _size(message: BaseMessage, count: Callable[[str], int]) -> int:
    size = _MESSAGE_TOKENS + count(message.content if isinstance(message.content, str) else message.text)
    if isinstance(message.content, list):
        size += _MEDIA_TOKENS * sum(
            isinstance(each, dict) and "image" in each.get("type", "") for each in message.content
        )
    if isinstance(message, AIMessage) and message.tool_calls:
        size += count(str(message.tool_calls))
    return size

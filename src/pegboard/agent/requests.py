"""Building a model's request. Within a thread each one begins with the bytes of the one before, so caches hold."""

from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AnyMessage, SystemMessage
from langchain_core.tools import BaseTool

from pegboard.agent.history import last_turn, through_call_tool, with_suggestions, with_text
from pegboard.agent.notes import RunNotes, ThreadNotes
from pegboard.agent.summaries import room_for_history, shortened, size_at_most, size_of, write_summary
from pegboard.board import Offer
from pegboard.board.callers import Caller
from pegboard.tools import Json
from pegboard.tools.formats import count_tokens, export, tool_tokens


class Shown:
    """An offer in the form that a request takes, made once."""

    def __init__(self, offer: Offer) -> None:
        self.offer = offer
        self.tools = {tool.name: export(tool, "openai") for tool in offer.tools}
        self.tokens = sum(map(tool_tokens, offer.tools)) + count_tokens(offer.instructions or "")


def names_of(tools: list[BaseTool | Json]) -> set[str]:
    return {tool.get("function", tool).get("name") if isinstance(tool, dict) else tool.name for tool in tools}


def build(request: ModelRequest[Any], shown: Shown, thread: ThreadNotes) -> ModelRequest[Any]:
    """Add the board's tools, its instructions and its suggestions. The agent's own tool wins a clash of names."""
    own = names_of(request.tools)
    tools = [*request.tools, *(tool for name, tool in shown.tools.items() if name not in own)]
    messages = _history(request, thread)
    if shown.offer.searching:
        messages = through_call_tool(messages, own | shown.tools.keys())
    system = request.system_message
    if instructions := shown.offer.instructions:
        system = with_text(system, instructions) if system else SystemMessage(instructions)
    return request.override(tools=tools, messages=messages, system_message=system)


async def fit(
    request: ModelRequest[Any], shown: Shown, window: int, thread: ThreadNotes, run: RunNotes, caller: Caller
) -> tuple[ThreadNotes, int]:
    """The notes, with a new summary if the history has outgrown the window, and the history's size."""
    reply, after = last_turn(request.messages)
    # Only what is new is counted, so that a step's cost does not grow with the thread.
    size = run["size"] + size_at_most([reply, *after] if run["size"] and reply else _history(request, thread))
    system = [request.system_message] if request.system_message else []
    if size <= room_for_history(window, shown.tokens + size_at_most(system)):
        return thread, size
    size, room = size_of(_history(request, thread)), room_for_history(window, shown.tokens + size_of(system))
    if size <= room:
        return thread, size
    if summary := await write_summary(caller, request, _history(request, thread), room):
        kept = {message.id for message in shortened(request.messages, summary)}
        suggestions = {id: text for id, text in thread["suggestions"].items() if id in kept}
        thread = {**thread, "summary": summary, "suggestions": suggestions}
    return thread, size_of(_history(request, thread))


def _history(request: ModelRequest[Any], thread: ThreadNotes) -> list[AnyMessage]:
    return with_suggestions(shortened(request.messages, thread["summary"]), thread["suggestions"])

"""Letting other middleware filter a board's tools, through stand-ins for them in `request.tools`.

The stand-ins go in outside that middleware and come out inside it. Those that are missing by then are missing from the
board for the rest of the step: from the request, from searches and suggestions, and for the reply's calls.
"""

from collections.abc import Collection, Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from pegboard.agent.requests import tool_names
from pegboard.agent.state import FilterState
from pegboard.board import Offer, ToolsetCore
from pegboard.board.meta_tools import READ_RESOURCE, READ_RESULT
from pegboard.errors import ConfigError
from pegboard.tools import Tool
from pegboard.tools.derived import per_tool

_SHOWN = "pegboard_stand_ins"
"""The key, in a request's copy of the state, of the names that were put into its tools."""


class _NoArguments(BaseModel):
    pass


class StandIn(BaseTool):
    """A board's tool as other middleware sees it. Its `metadata` has `server` and `read_only`."""

    def get_input_schema(self, config: Any = None) -> type[BaseModel]:
        """Return an empty schema. LangGraph reads it for each tool, and the default builds a class each time."""
        return _NoArguments

    def _run(self, /, **arguments: Any) -> Any:
        raise ConfigError(f'This only describes {self.name}. For a tool that runs, use board.list_tools("langchain").')


@per_tool
def _stand_in(tool: Tool) -> StandIn:
    about = {"server": tool.server, "read_only": tool.read_only}
    return StandIn(name=tool.name, description=tool.description, args_schema=tool.input_schema, metadata=about)


def _filterable(offer: Offer) -> list[Tool]:
    """The board's own tools only lead to these. `read_resource` is the exception, so it can be filtered too."""
    reads_resources = any(tool is READ_RESOURCE for tool in offer.tools)
    return [*offer.all_tools, *([READ_RESOURCE] if reads_resources else [])]


def with_stand_ins(request: ModelRequest[Any], offer: Offer) -> ModelRequest[Any]:
    """Return the request with a stand-in for each of the board's tools, however many there are."""
    own = tool_names(request.tools)
    added = [_stand_in(tool) for tool in _filterable(offer) if tool.name not in own]
    state: Any = {**request.state, _SHOWN: {tool.name for tool in added}}
    return request.override(tools=[*request.tools, *added], state=state)


def stand_ins_ahead(toolset: ToolsetCore) -> list[BaseTool]:
    """Return stand-ins for a graph that is being built, in which nothing of ours will be outside the other middleware.

    No server is started. If some tools have to be left out, `read_result` goes in to show whether a filter is at work.
    """
    offer = toolset.known_offer()
    # Some middleware counts the tokens of a request's tools, so a large board must not seem to be in every request.
    tools = [tool for tool in offer.all_tools if tool.server is None] if offer.searching else _filterable(offer)
    is_whole = not (offer.searching or toolset.has_unlisted_servers)
    return [_stand_in(tool) for tool in (*tools, *([] if is_whole else [READ_RESULT]))]


def without_stand_ins(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Return the request with only the agent's own tools."""
    own = [tool for tool in request.tools if not isinstance(tool, StandIn)]
    return request if len(own) == len(request.tools) else request.override(tools=own)


def dropped_from(request: ModelRequest[Any], ahead: Sequence[BaseTool]) -> set[str]:
    """Return the names of the stand-ins that other middleware has taken out. `ahead` came from `stand_ins_ahead`."""
    shown = _shown(request, ahead)
    return set(shown) - tool_names(request.tools) if shown else set()


def filter_for(request: ModelRequest[Any], ahead: Sequence[BaseTool], offer: Offer) -> FilterState:
    """Return what a filter has left of the board. Raises `ConfigError` if it could not see all of the tools."""
    shown, present = _shown(request, ahead), tool_names(request.tools)
    names = [tool.name for tool in _filterable(offer)]
    if ahead and (unseen := [name for name in names if name not in shown and name not in present]):
        raise ConfigError(
            f"A middleware filters request.tools, and could not be shown all of the board's, such as {unseen[0]}. "
            "Give LangChain's agent middleware=BoardMiddleware(board).around(your_middleware)."
        )
    kept, dropped = [name for name in names if name in present], [name for name in names if name not in present]
    # This is saved with every step, so it is the shorter list.
    return {"only": kept} if len(kept) <= len(dropped) else {"deny": dropped}


def _shown(request: ModelRequest[Any], ahead: Sequence[BaseTool]) -> Collection[str]:
    state: Any = request.state
    shown: Collection[str] = state.get(_SHOWN) or {tool.name for tool in ahead}
    return shown

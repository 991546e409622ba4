"""Reading what LangGraph gives a node: its context, its state and its checkpointer."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config

from pegboard.board import Board, acting_as
from pegboard.errors import ConfigError
from pegboard.store import Store

BOARD = "__pegboard_board"

step_board: ContextVar[Board] = ContextVar("pegboard_step_board")
"""For middleware inside `BoardMiddleware`, the run's board with just the tools that this request may use."""


def store_of(saver: object) -> Store | None:
    """Return the store in which a checkpointer keeps its threads, or None if it is not Pegboard's."""
    store = getattr(saver, "store", None)
    return store if isinstance(store, Store) else None


def board_for(context: Any, default: Board, config: RunnableConfig | None = None, *, in_node: bool = True) -> Board:
    """Return `default` as the user whose view a run's context has as its `board` key or attribute, if it has one.

    A view that `stream_turn` was given beside a context is in the config: this one, or that of the running node.
    `in_node` says that the running node is the run's own, and not that of a graph which is about to start the run.
    """
    inherited = (var_child_runnable_config.get() or {}).get("configurable") or {}
    view = context.get("board") if isinstance(context, Mapping) else getattr(context, "board", None)
    if view is None:
        view = ((config or {}).get("configurable") or {}).get(BOARD, inherited.get(BOARD))
    if view is not None and not isinstance(view, Board):
        raise ConfigError(f'The context\'s "board" is a {type(view).__name__}. Give it board.for_user(id).')
    nodes = inherited.get("checkpoint_ns", "")
    return acting_as(default, view, is_inner="|" in nodes if in_node else bool(nodes))


def as_mapping(state: Any) -> Mapping[str, Any]:
    """Return a graph's state as a mapping. In a user's own graph it may be a list of messages, or an object."""
    return state if isinstance(state, Mapping) else {"messages": state} if isinstance(state, list) else vars(state)


def is_nested(configurable: Mapping[str, Any]) -> bool:
    """Return whether a graph is running inside a node of another, whose checkpointer then saves it."""
    return "__pregel_checkpointer" in configurable

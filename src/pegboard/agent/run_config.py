"""Where a node is running: for which user, in which thread, and whether anything saves it."""

from collections.abc import Mapping
from typing import Any

from pegboard.board import Board
from pegboard.board.langchain.langgraph_internals import Checkpointing
from pegboard.errors import ConfigError
from pegboard.store import Store

__all__ = ["Checkpointing", "as_mapping", "board_for", "is_nested", "store_of"]


def store_of(saver: object) -> Store | None:
    """The store in which a checkpointer keeps its threads, if it is Pegboard's."""
    store = getattr(saver, "store", None)
    return store if isinstance(store, Store) else None


def board_for(context: Any, default: Board) -> Board:
    """The user's view that a run was given as `context={"board": view}`, or as an attribute of its context."""
    view = context.get("board") if isinstance(context, Mapping) else getattr(context, "board", None)
    if view is not None and not isinstance(view, Board):
        raise ConfigError(f'The context\'s "board" is a {type(view).__name__}. Give it board.for_user(id).')
    return default if view is None else view


def as_mapping(state: Any) -> Mapping[str, Any]:
    """A graph of the user's own may have a list of messages, or an object, for its state."""
    return state if isinstance(state, Mapping) else {"messages": state} if isinstance(state, list) else vars(state)


def is_nested(configurable: Mapping[str, Any]) -> bool:
    """Whether a graph is being run from a node of another, which then decides how it is saved."""
    return "__pregel_checkpointer" in configurable

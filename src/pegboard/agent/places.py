"""Where a node is running: for which user, in which thread, and whether anything saves it."""

import secrets
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from pegboard.agent.fenced_saver import FencedSaver
from pegboard.board import Board
from pegboard.errors import ConfigError
from pegboard.store import Store

_marks: WeakKeyDictionary[InMemorySaver, str] = WeakKeyDictionary()


class Place(NamedTuple):
    thread: str | None
    saver: BaseCheckpointSaver[Any] | None

    @classmethod
    def of(cls, configurable: Mapping[str, Any]) -> "Place":
        thread = configurable.get("thread_id")
        # LangGraph has no public way to tell a node of the checkpointer, which may be a parent graph's.
        saver = configurable.get("__pregel_checkpointer")
        saver = saver.saver if isinstance(saver, FencedSaver) else saver
        saver = saver if isinstance(saver, BaseCheckpointSaver) else None
        return cls(None if thread is None else str(thread), saver)

    @property
    def durable(self) -> bool:
        return self.saver is not None and not isinstance(self.saver, InMemorySaver)

    def conversation(self, otherwise: str) -> str:
        """The name under which the journal keeps this conversation's writes."""
        if self.saver is None or self.thread is None:
            return otherwise
        if isinstance(self.saver, InMemorySaver):
            # Thread "1" of a new saver is a new conversation, as when a notebook's cell is run again.
            return f"{_marks.setdefault(self.saver, secrets.token_hex(4))}:{self.thread}"
        return self.thread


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

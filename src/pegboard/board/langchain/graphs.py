"""What a node can learn of the graph around it. LangGraph has no public names for these; tests pin the private ones."""

import secrets
import sys
import threading
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from pegboard.board.running import is_interrupt
from pegboard.board.stopping import STOP, Stop

_marks: WeakKeyDictionary[InMemorySaver, str] = WeakKeyDictionary()
_stops: WeakKeyDictionary[Any, Stop] = WeakKeyDictionary()
_lock = threading.Lock()


class Place(NamedTuple):
    """Which thread a node is running in, and what saves it. The checkpointer may be a parent graph's."""

    thread: str | None
    saver: BaseCheckpointSaver[Any] | None

    @classmethod
    def of(cls, configurable: Mapping[str, Any]) -> "Place":
        thread, saver = configurable.get("thread_id"), configurable.get("__pregel_checkpointer")
        if isinstance(inner := getattr(saver, "saver", None), BaseCheckpointSaver):  # Wrapped by the thread's hold.
            saver = inner
        return cls(None if thread is None else str(thread), saver if isinstance(saver, BaseCheckpointSaver) else None)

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


def state_of(configurable: Mapping[str, Any]) -> Mapping[str, Any]:
    """The graph's state, read as `ToolNode` reads it. Empty outside a graph."""
    read = configurable.get("__pregel_read")
    return read(list(read.args[1])) if read else {}


def saves_meanwhile(configurable: Mapping[str, Any]) -> bool:
    """Whether this graph runs a step while it saves the one before, as LangGraph does by default."""
    loop = _loop_of(configurable)
    return loop is not None and loop.checkpointer is not None and loop.durability == "async"


def stops_of(configurable: Mapping[str, Any]) -> list[Stop]:
    """The run's own stop, and one for each graph around this node, which is set when that graph's caller leaves.

    LangGraph tells its tasks nothing then. After Ctrl-C it waits for them all, and after a second cancel, which an
    anyio scope always gives, it leaves them running.
    """
    stops = [configurable[STOP]] if configurable.get(STOP) else []
    while loop := _loop_of(configurable):
        with _lock:
            if loop not in _stops:
                _stops[loop] = _GraphStop(loop)
            stops.append(_stops[loop])
        configurable = loop.config.get("configurable", {})
    return stops


def _loop_of(configurable: Mapping[str, Any]) -> Any:
    schedule = getattr(configurable.get("__pregel_call"), "keywords", {}).get("schedule_task")
    return getattr(schedule, "__self__", None)


class _GraphStop(Stop, BaseCallbackHandler):
    """Set when one run of a graph ends with a cancel or an error."""

    run_inline = True

    def __init__(self, loop: Any) -> None:
        super().__init__()
        self._loop = ref(loop)
        # A sync graph unwinds its stack before it waits for its tasks. An async one may only get to its callbacks.
        loop.stack.push(lambda _kind, error, _traceback: self.on_chain_error(error))
        if loop.manager:
            loop.manager.handlers = [*loop.manager.handlers, self]

    def on_chain_error(self, error: BaseException | None, **_: Any) -> None:
        if error is not None and not is_interrupt(error):
            self.set(error)

    def poll(self) -> None:
        """See Ctrl-C while `ToolNode` holds it back from the graph, waiting for its own threads."""
        handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
        error = handled[1] if isinstance(handled, tuple) else handled  # A tuple before Python 3.12.
        if isinstance(error, KeyboardInterrupt | SystemExit) and error.__traceback__ and (loop := self._loop()):
            around = traceback.walk_stack(error.__traceback__.tb_frame)
            if any(frame.f_locals.get("loop") is loop for frame, _ in around):
                self.set(error)

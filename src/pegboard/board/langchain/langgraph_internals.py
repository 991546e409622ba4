"""What a node can learn of the graph around it. LangGraph has no public names for these; tests pin the private ones."""

import gc
import inspect
import secrets
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from pegboard.board.cancellation import STOP, Stop
from pegboard.board.execution import is_interrupt
from pegboard.errors import ConfigError
from pegboard.store import Store

HOLD = "__pegboard_hold"
"""The key in `configurable` of what a guard has established about the turn, such as the thread's `user`."""

_marks: WeakKeyDictionary[InMemorySaver, str] = WeakKeyDictionary()
_stops: WeakKeyDictionary[Any, Stop] = WeakKeyDictionary()
_kept: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()
_lock = threading.Lock()
_collector_lock = threading.RLock()


class Checkpointing(NamedTuple):
    """Which thread a node is running in, and what saves it. The checkpointer may be a parent graph's."""

    thread: str | None
    saver: BaseCheckpointSaver[Any] | None

    @classmethod
    def of(cls, configurable: Mapping[str, Any]) -> "Checkpointing":
        """Read the thread and the checkpointer from a node's `configurable`."""
        thread, saver = configurable.get("thread_id"), configurable.get("__pregel_checkpointer")
        if isinstance(inner := getattr(saver, "saver", None), BaseCheckpointSaver):  # Wrapped by the thread's hold.
            saver = inner
        return cls(None if thread is None else str(thread), saver if isinstance(saver, BaseCheckpointSaver) else None)

    @property
    def durable(self) -> bool:
        """Whether there is a checkpointer, and it outlives the process."""
        return self.saver is not None and not isinstance(self.saver, InMemorySaver)

    def conversation(self, otherwise: str) -> str:
        """The name under which the journal keeps this conversation's writes."""
        if self.saver is None or self.thread is None:
            return otherwise
        if isinstance(self.saver, InMemorySaver):
            # Thread "1" of a new saver is a new conversation, as when a notebook's cell is run again.
            return f"{_marks.setdefault(self.saver, secrets.token_hex(4))}:{self.thread}"
        return self.thread


def require_guard(configurable: Mapping[str, Any], user: str | None) -> None:
    """Raise `ConfigError` if a graph that saves threads runs as a user without `guard` around it.

    LangGraph loads a thread, and can show it, before any node may object. Only the outermost graph can refuse.
    """
    owner = getattr(configurable.get(HOLD), "user", None)
    is_sub_agent = "|" in configurable.get("checkpoint_ns", "")  # It may act as another user than its caller.
    if owner == user or (owner is not None and is_sub_agent) or Checkpointing.of(configurable).saver is None:
        return
    if owner is not None:
        raise ConfigError(
            "This graph was guarded for one user, and has a board for another or for none. Give guard() the board that "
            'the graph was built on, and run it with context={"board": view}.'
        )
    raise ConfigError(
        "This graph saves threads and runs as a user, but nothing checks whose thread it loads. Wrap the outermost "
        'graph, as in graph = pegboard.guard(graph, board), and run that with context={"board": view}.'
    )


def saves_any_value(configurable: Mapping[str, Any]) -> bool:
    """Whether any value can be saved. LangGraph's own serialiser fails on some, such as the integer 2**100."""
    saver = Checkpointing.of(configurable).saver
    is_ours = isinstance(getattr(saver, "store", None), Store)
    return saver is None or is_ours or saver is not configurable["__pregel_checkpointer"]  # The hold has wrapped it.


def state_of(configurable: Mapping[str, Any]) -> Mapping[str, Any]:
    """The graph's state, read as `ToolNode` reads it. Empty outside a graph."""
    read = configurable.get("__pregel_read")
    return read(list(read.args[1])) if read else {}


def runtime_of(configurable: Mapping[str, Any]) -> Any:
    """The graph's `Runtime`, or None outside a graph."""
    return configurable.get("__pregel_runtime")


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


def kept_for_run(configurable: Mapping[str, Any]) -> dict[Any, Any]:
    """A dict that lasts for one run of the graph around this node, until it ends or pauses."""
    if (loop := _loop_of(configurable)) is None:
        return {}
    with _lock:
        if loop not in _kept:
            _kept[loop] = {}
            loop.stack.callback(_kept[loop].clear)  # Its values may refer to the loop, which would then never be freed.
        return _kept[loop]


def tool_middleware_of(configurable: Mapping[str, Any]) -> list[object]:
    """The middleware that wraps tool calls in the LangChain agent around this node. A middleware is not told."""
    node = loop.nodes.get("tools") if (loop := _loop_of(configurable)) else None
    return list(_owners(getattr(getattr(node, "bound", None), "_wrap_tool_call", None)))


def _owners(hook: Any) -> Iterator[object]:
    """LangChain chains the hooks, which are bound methods, in closures."""
    if inspect.ismethod(hook := inspect.unwrap(hook)):
        yield hook.__self__
    elif inspect.isfunction(hook) and hook.__module__.startswith("langchain."):
        for cell in hook.__closure__ or ():
            yield from _owners(cell.cell_contents)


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
        """See Ctrl-C while `ToolNode` or `batch` holds it back from the graph, waiting for its own threads."""
        error = _handled_by_main_thread()
        if isinstance(error, KeyboardInterrupt | SystemExit) and error.__traceback__ and (loop := self._loop()):
            around = traceback.walk_stack(error.__traceback__.tb_frame)
            if any(_waits_for(loop, frame) for frame, _ in around):
                self.set(error)


def _handled_by_main_thread() -> BaseException | None:
    """The exception that the main thread is in the middle of handling, if any."""
    # Python 3.11 deadlocks if a collection begins inside `_current_exceptions` and frees a `threading.local`.
    with _collector_lock:
        was_collecting = gc.isenabled()
        try:
            gc.disable()
            handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
        finally:
            if was_collecting:
                gc.enable()
    error: BaseException | None = handled[1] if isinstance(handled, tuple) else handled  # A tuple before Python 3.12.
    return error


def _waits_for(loop: Any, frame: FrameType) -> bool:
    """Whether this is the frame of the `stream` that runs the loop, or of a `batch` that has it as one of its runs."""
    names = frame.f_locals
    if frame.f_code.co_name in ("batch", "batch_as_completed"):
        is_same_graph = getattr(names.get("self"), "nodes", None) is loop.nodes
        return is_same_graph and any(each is loop.input for each in names.get("inputs", ()))
    return names.get("loop") is loop

"""The journal, which keeps a write from running twice without a person knowing."""

import threading
import uuid
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from pegboard import tracing
from pegboard.board import cancellation
from pegboard.board.call import Call
from pegboard.board.execution import is_interrupt
from pegboard.board.large_results import without_secrets
from pegboard.board.store_choice import StoreChoice
from pegboard.board.sync_async import Caller
from pegboard.board.transcript import INTERRUPTED
from pegboard.errors import StoreError
from pegboard.redaction.secrets import get_logger
from pegboard.servers import Reply
from pegboard.tools import Json, Tool, ToolResult

DELIVERS = "pegboard/delivers"
"""In a result's `meta`, the key of the write whose real result it is. "Not run" and "outcome unknown" have none."""

_MOST_REMEMBERED = 10_000

log = get_logger(__name__)


@dataclass
class _Write:
    """One write's row in the journal. Its methods block."""

    stores: StoreChoice
    key: str
    user: str | None
    thread: str
    tool: str
    arguments: Json
    durable: bool
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _begun: bool = False
    _withdrawn: bool = False

    def begin(self, knows: Callable[[str], bool] | None = None) -> bool:
        """Record the write before it is sent. False means that it must not be sent; see the store's `begin`."""
        with self._lock:
            if not self._withdrawn:
                self._begun = self.stores.store(durable=self.durable).journal.begin(
                    self.key, user=self.user, thread=self.thread, tool=self.tool, arguments=self.arguments, knows=knows
                )
            return self._begun

    def finish(self, reply: Reply) -> None:
        """Record the write's result."""
        result = without_secrets(reply.result, self.user)
        self.stores.store().journal.finish(self.key, result, known=reply.outcome == "answered")

    def withdraw(self) -> None:
        """Remove the record of a write that was never sent. After a cancel, this may run before `begin` has."""
        with self._lock:
            self._withdrawn = True
            if self._begun:
                self.stores.store().journal.forget(self.key)

    def record_afterwards(self, reply: Reply | None) -> None:
        """Record a write that has been sent already, with its reply if there is one."""
        self.begin()
        if reply:
            self.finish(reply)


class Journal:
    """Records a model's writes, so that a replay gets the first result and a repeat can be recognised.

    A call that can be replayed is recorded before it is sent, and again when it returns. Any other call dies with its
    process, so it is recorded only if its outcome is unknown or its run is stopped.
    """

    def __init__(self, stores: StoreChoice) -> None:
        self._stores = stores
        self._in_flight: set[str] = set()
        self._unsent: OrderedDict[str, None] = OrderedDict()
        # Code that is being cancelled cannot wait for a store. It leaves its records here, for the next look-up.
        self._deferred: deque[Callable[[], None]] = deque(maxlen=_MOST_REMEMBERED)
        self._deferred_lock = threading.Lock()
        self.default_thread = f"board-{uuid.uuid4().hex}"
        """The thread under which calls are recorded if they belong to no conversation."""

    def expect(self, key: str) -> None:
        """Announce a write of a run that nothing saves, so that `recall` can tell later that it was never sent."""
        self._unsent[key] = None
        if len(self._unsent) > _MOST_REMEMBERED:
            self._unsent.popitem(last=False)

    async def replay(self, call: Call, caller: Caller) -> Reply | None:
        """The outcome of this same call, by its key, or None if it has not been sent before."""
        if call.key is None:
            return None
        await self._write_deferred(caller)
        store = self._stores.existing(durable=call.durable)
        if entry := await caller.block(store.journal.get, call.key) if store else None:
            tracing.note("journal.replay", known=entry.known)
            return Reply(entry.result, "answered" if entry.known else "unknown") if entry.result else _unknown(call)
        # Another process may have recorded it in a journal of its own.
        if call.sent_marks and await call.sent_marks.was_sent(call.key, caller):
            tracing.note("journal.replay", known=False)
            return _unknown(call)
        return None

    async def recall(self, call: Call, caller: Caller) -> Reply | None:
        """As `replay`, for a call that an earlier run left open.

        If nothing saved that run, it may have been in another process, so a call with no record is "outcome unknown".
        """
        reply = await self.replay(call, caller)
        return reply or (None if call.recovery != "none" or call.key in self._unsent else _unknown(call))

    async def forget(self, call: Call, caller: Caller) -> None:
        """Remove a write's record, so that the same call runs again instead of being replayed."""
        if call.key and call.sent_marks:
            await call.sent_marks.note(call.key, caller, sent=False)
        if call.key and (store := self._stores.existing(durable=call.durable)):
            await _best_effort(caller, store.journal.forget, call.key)

    async def unconfirmed_writes(
        self, call: Call, user: str | None, tool: Tool, arguments: Json, caller: Caller
    ) -> list[str]:
        """The keys of the thread's earlier writes with this tool and arguments, whose result the model has not seen."""
        await self._write_deferred(caller)
        store = self._stores.existing(durable=call.durable)
        if store is None:
            return []
        thread, running = call.thread or self.default_thread, self._in_flight.copy()
        same = await caller.block(store.journal.same, user=user, thread=thread, tool=tool.name, arguments=arguments)
        running |= self._in_flight.copy()  # A write may have begun or ended during the query.

        def is_accounted_for(key: str, known: bool) -> bool:
            if key in call.siblings:  # A model that asks for one write twice in the same turn wants it twice.
                return known or key in running
            return known and key in call.delivered

        return [key for key, known in same.items() if not is_accounted_for(key, known)]

    async def record(
        self,
        call: Call,
        user: str | None,
        tool: Tool,
        arguments: Json,
        unconfirmed: list[str],
        send: Callable[[], Awaitable[Reply]],
        caller: Caller,
    ) -> Reply:
        """Send a write by calling `send`, and record it as the call's `recovery` requires.

        `unconfirmed` holds the keys of the earlier, equal writes that a person has been warned about.

        Raises `StoreError`, with nothing sent, if the write had to be recorded first and could not be.
        """
        key, thread = call.key or uuid.uuid4().hex, call.thread or self.default_thread
        write = _Write(self._stores, key, user, thread, tool.name, arguments, call.durable)
        self._in_flight.add(key)
        try:
            if call.recovery != "none":
                reply = await self._send_recorded(
                    call, write, unconfirmed, send, caller, is_function=tool.server is None
                )
            else:
                reply = await self._send_unrecorded(write, send, caller)
        finally:
            self._in_flight.discard(key)
        if unconfirmed and reply.outcome in ("answered", "unknown"):
            await _best_effort(caller, self._stores.store().journal.settle, unconfirmed)
        return reply

    async def _send_recorded(
        self,
        call: Call,
        write: _Write,
        unconfirmed: list[str],
        send: Callable[[], Awaitable[Reply]],
        caller: Caller,
        *,
        is_function: bool,
    ) -> Reply:
        async def withdraw() -> None:
            if call.sent_marks:
                await call.sent_marks.note(write.key, caller, sent=False)
            await _best_effort(caller, write.withdraw)

        def is_expected(key: str) -> bool:
            return key in unconfirmed or key in call.delivered or key in call.siblings

        try:
            if not await caller.block(write.begin, is_expected):
                return await self.replay(call, caller) or _overtaken(call)  # Another run has just sent the same write.
            await caller.may_write()
            if call.sent_marks:
                await call.sent_marks.note(write.key, caller, sent=True)
            cancellation.check()
        except BaseException:
            caller.in_background(partial(_log_store_error, write.withdraw))
            raise
        try:
            reply = await send()
        except Exception as error:
            if is_function and is_interrupt(error):  # LangGraph will call it again after the pause.
                await withdraw()
            raise
        await (withdraw() if reply.outcome in ("unsent", "changed") else _best_effort(caller, write.finish, reply))
        return reply

    async def _send_unrecorded(self, write: _Write, send: Callable[[], Awaitable[Reply]], caller: Caller) -> Reply:
        await caller.may_write()
        self._unsent.pop(write.key, None)
        try:
            reply = await send()
        except BaseException as error:
            if not is_interrupt(error):
                self._deferred.append(partial(write.record_afterwards, None))
            raise
        if reply.outcome == "unknown":
            await _best_effort(caller, write.record_afterwards, reply)
        elif reply.outcome == "answered":  # Record it if the run is stopped later, as the result may be lost then.
            for stop in cancellation.current():
                stop.listen(lambda _: self._deferred.append(partial(write.record_afterwards, reply)))
        return reply

    async def _write_deferred(self, caller: Caller) -> None:
        """Write the records that cancelled calls have left behind."""

        def write_all() -> None:
            with self._deferred_lock:
                while self._deferred:
                    self._deferred[0]()
                    self._deferred.popleft()

        if self._deferred:
            await caller.block(write_all)


async def _best_effort(caller: Caller, function: Callable[..., object], *arguments: object) -> None:
    """Run a blocking store operation. If it fails, log that and carry on."""
    await caller.block(_log_store_error, function, *arguments)


def _log_store_error(function: Callable[..., object], *arguments: object) -> None:
    try:
        function(*arguments)
    except StoreError as error:  # The caller must still get the write's result.
        log.warning("A write's outcome could not be recorded: %s", error)


def _unknown(call: Call) -> Reply:
    text = (
        f"{INTERRUPTED} after {call.name} was sent and before its result was recorded. It may or may "
        "not have taken effect, and was not sent again. Check before you repeat it, and tell the user."
    )
    return Reply(ToolResult.error(text), "unknown")


def _overtaken(call: Call) -> Reply:
    text = f"{call.name} was not run: the same call was just sent, and may have taken effect. Check, and tell the user."
    return Reply(ToolResult.error(text), "unsent")

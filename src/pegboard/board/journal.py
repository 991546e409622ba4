"""The promise that a write is never run twice without a person knowing."""

import uuid
from collections.abc import Awaitable, Callable

from pegboard import tracing
from pegboard.board.call import Call
from pegboard.board.callers import Caller
from pegboard.board.records import Records
from pegboard.board.running import is_interrupt
from pegboard.config.secrets import get_logger
from pegboard.errors import StoreError
from pegboard.servers import Reply
from pegboard.tools import Json, Tool, ToolResult

log = get_logger(__name__)


class Journal:
    """A call that can be replayed is recorded before it leaves and when it returns.

    Any other call dies with its process, so it is recorded only if its outcome is unknown.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._in_flight: set[str] = set()
        self._own_thread = f"board-{uuid.uuid4().hex}"  # For the calls that belong to no conversation.

    async def replay(self, call: Call, caller: Caller) -> ToolResult | None:
        """The result of this very call, if it has left before."""
        store = self._records.existing(durable=call.durable)
        entry = await caller.block(store.journal.get, call.key) if store and call.key else None
        if entry is None:
            return None
        tracing.note("journal.replay", known=entry.known)
        return entry.result or _unknown(call.name)

    async def doubts(self, call: Call, user: str | None, tool: Tool, arguments: Json, caller: Caller) -> list[str]:
        """The keys of earlier writes like this one, whose outcome the conversation has not seen."""
        store = self._records.existing(durable=call.durable)
        if store is None:
            return []
        thread = call.thread or self._own_thread
        same = await caller.block(store.journal.same, user=user, thread=thread, tool=tool.name, arguments=arguments)
        return [
            key for key, known in same.items() if key not in call.delivered or not (known or key in self._in_flight)
        ]

    async def settle(self, keys: list[str], caller: Caller) -> None:
        """A person knows of these writes now."""
        await self._try(caller, self._records.store().journal.settle, keys)

    async def record(
        self,
        call: Call,
        user: str | None,
        tool: Tool,
        arguments: Json,
        doubts: list[str],
        send: Callable[[], Awaitable[Reply]],
        caller: Caller,
    ) -> Reply:
        """Send a write. Raises `StoreError`, with nothing sent, if it had to be recorded first and could not be."""
        key, thread = call.key or uuid.uuid4().hex, call.thread or self._own_thread
        ahead = call.replayable or call.durable

        def begin() -> bool:
            journal = self._records.store(durable=call.durable).journal
            knows = (lambda other: other in doubts or other in call.delivered) if ahead else None
            return journal.begin(key, user=user, thread=thread, tool=tool.name, arguments=arguments, knows=knows)

        if ahead and not await caller.block(begin):  # Another process is running the same turn.
            return Reply(await self.replay(call, caller) or _unknown(tool.name), "answered")
        self._in_flight.add(key)
        try:
            reply = await send()
            if ahead:
                await self._try(caller, self._finish, key, reply)
            elif reply.outcome == "unknown":
                await self._try(caller, begin)
            return reply
        except Exception as error:
            # A function that pauses the graph expects to be run again with the person's answer.
            if ahead and tool.server is None and is_interrupt(error):
                await self._try(caller, self._records.store().journal.forget, key)
            raise
        finally:
            self._in_flight.discard(key)

    def _finish(self, key: str, reply: Reply) -> None:
        journal = self._records.store().journal
        if reply.outcome in ("unsent", "changed"):
            journal.forget(key)
        else:
            journal.finish(key, reply.result, known=reply.outcome == "answered")

    @staticmethod
    async def _try(caller: Caller, function: Callable[..., object], *arguments: object) -> None:
        try:
            await caller.block(function, *arguments)
        except StoreError as error:  # The write has happened, and its result matters more than its record.
            log.warning("A write's result could not be recorded: %s", error)


def _unknown(name: str) -> ToolResult:
    return ToolResult.error(
        f"Outcome unknown: the run stopped after {name} was sent and before its result was recorded. It may or may "
        "not have taken effect, and was not sent again. Check before you repeat it, and tell the user."
    )

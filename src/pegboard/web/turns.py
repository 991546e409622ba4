"""Turns run in the background, so that closing or reloading a page stops none."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cachetools import LRUCache

from pegboard.board import Board, Decision
from pegboard.errors import PegboardError, ThreadBusyError
from pegboard.redaction.secrets import get_logger
from pegboard.store import Thread
from pegboard.web import transcript
from pegboard.web.resume import resume
from pegboard.web.transcript import Item, Words

if TYPE_CHECKING:
    from pegboard.agent import Agent

log = get_logger(__name__)


@dataclass
class Turn:
    question: str | None
    items: list[Item]
    """The whole thread, up to the last event."""
    events: int = 0
    error: str | None = None
    was_refused: bool = False
    """Whether another turn had the thread."""
    started: float = field(default_factory=time.time)
    used_before: float | None = None
    used_after: float | None = None
    """When the thread had last been used, by the store's clock, as the turn began and as it failed."""
    task: asyncio.Task[None] = field(init=False)


class Turns:
    """At most one turn of each thread at a time. The model is loaded by the first."""

    def __init__(self, board: Board, make_agent: Callable[[], "Agent"]) -> None:
        self._board, self._make_agent = board, make_agent
        self._agent: Future[Agent] | None = None
        self.running: dict[str, Turn] = {}
        self.failed = LRUCache[str, Turn](maxsize=100)

    @property
    def has_model(self) -> bool:
        return self._agent is not None and self._agent.done() and not self._agent.exception()

    async def ask(self, thread: str, question: str | None) -> None:
        """With no question, go on from where the thread stopped."""
        await self._start(thread, question, self._asked(thread, question))

    async def decide(self, thread: Thread, decisions: Sequence[Decision]) -> None:
        await self._start(thread.id, None, resume(thread, decisions, self._board, self._load_agent))

    async def stop(self, *threads: str) -> None:
        tasks = [turn.task for thread in threads if (turn := self.running.get(thread))]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=5)

    async def _start(self, thread: str, question: str | None, events: AsyncIterator[object]) -> None:
        store = self._board.store
        saved = await asyncio.to_thread(store.threads.get, thread)
        items = await asyncio.to_thread(transcript.of_thread, store, thread) if saved else []
        if thread in self.running:
            raise ThreadBusyError("This thread is still working. Wait for it, or stop it.")
        self.failed.pop(thread, None)
        turn = Turn(question, [*items, Words("question", question)] if question else items)
        turn.used_before = turn.used_after = saved.updated if saved else None
        turn.task = asyncio.create_task(self._follow(thread, turn, events))
        self.running[thread] = turn

    async def _follow(self, thread: str, turn: Turn, events: AsyncIterator[object]) -> None:
        try:
            async for event in events:
                transcript.follow(turn.items, event, turn.events + 1)
                turn.events += 1
        except asyncio.CancelledError:
            turn.error = "Stopped."
        except ThreadBusyError as error:
            turn.error, turn.was_refused = str(error), True
        except PegboardError as error:
            turn.error = str(error)
        except Exception as error:
            log.exception("A turn of thread %s failed.", thread)
            turn.error = f"{type(error).__name__}: {error}"
        finally:
            try:
                if turn.error:
                    transcript.interrupt(turn.items)
                    self.failed[thread] = turn
                    saved = await asyncio.to_thread(self._board.store.threads.get, thread)
                    turn.used_after = saved.updated if saved else None
                await asyncio.to_thread(self._board.tracer.flush)  # So that the page finds the run ended.
            finally:
                del self.running[thread]

    async def _asked(self, thread: str, question: str | None) -> AsyncIterator[object]:
        agent = await self._load_agent()
        from pegboard.agent.turns import stream_turn

        async with aclosing(stream_turn(agent, question, thread=thread)) as events:
            async for event in events:
                yield event

    async def _load_agent(self) -> "Agent":
        def load(future: "Future[Agent]") -> None:
            try:
                future.set_result(self._make_agent())
            except Exception as error:
                future.set_exception(error)

        if self._agent is None or (self._agent.done() and self._agent.exception()):
            self._agent = Future()
            self._agent.set_running_or_notify_cancel()  # Stopping one turn must not cancel it for the others.
            # A daemon, so that Ctrl-C does not wait for a model's download.
            threading.Thread(target=load, args=[self._agent], daemon=True).start()
        return await asyncio.wrap_future(self._agent)

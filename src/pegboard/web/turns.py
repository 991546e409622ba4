"""The chat's turns, which run in the background so that closing or reloading a page does not stop them."""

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
from pegboard.web.transcript import Item, Message

if TYPE_CHECKING:
    from pegboard.agent import Agent

log = get_logger(__name__)


@dataclass
class Turn:
    """One run of the agent on a thread, as the chat page shows it."""

    question: str | None
    items: list[Item]
    """The whole thread's transcript, up to the turn's latest event."""
    event_count: int = 0
    error: str | None = None
    was_refused: bool = False
    """Whether the turn never began, because another turn was running on the thread."""
    started: float = field(default_factory=time.time)
    updated_before: float | None = None
    """The stored thread's `updated` time when the turn began, or None for a new thread."""
    updated_after: float | None = None
    """The stored thread's `updated` time when the turn failed."""
    task: asyncio.Task[None] = field(init=False)

    @property
    def reached_thread(self) -> bool:
        """Whether this failed turn saved anything. It did not if, for example, the model could not be loaded."""
        return not self.was_refused and self.updated_before != self.updated_after


class Turns:
    """Starts and stops the chat's turns, at most one at a time on each thread.

    `running` and `failed` map a thread's id to its turn. The model is loaded when the first turn needs it.
    """

    def __init__(self, board: Board, make_agent: Callable[[], "Agent"]) -> None:
        self._board, self._make_agent = board, make_agent
        self._agent: Future[Agent] | None = None
        self.running: dict[str, Turn] = {}
        self.failed = LRUCache[str, Turn](maxsize=100)

    @property
    def has_model(self) -> bool:
        """Whether the model has finished loading."""
        return self._agent is not None and self._agent.done() and not self._agent.exception()

    async def ask(self, thread: str, question: str | None) -> None:
        """Start a turn, and return without waiting for it. With no question, continue from where the thread stopped."""
        await self._start(thread, question, self._stream_answer(thread, question))

    async def decide(self, thread: Thread, decisions: Sequence[Decision]) -> None:
        """Answer a paused thread's approval requests, and run the rest of its turn in the background."""
        await self._start(thread.id, None, resume(thread, decisions, self._board, self._load_agent))

    async def stop(self, *threads: str) -> None:
        """Cancel the running turns of these threads, and wait up to five seconds for them to end."""
        tasks = [turn.task for thread in threads if (turn := self.running.get(thread))]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=5)

    async def _start(self, thread: str, question: str | None, events: AsyncIterator[object]) -> None:
        store = self._board.store
        saved = await asyncio.to_thread(store.threads.get, thread)
        items = await asyncio.to_thread(transcript.from_thread, store, thread) if saved else []
        if thread in self.running:
            raise ThreadBusyError("This thread is still working. Wait for it, or stop it.")
        self.failed.pop(thread, None)
        turn = Turn(question, [*items, Message("question", question)] if question else items)
        turn.updated_before = turn.updated_after = saved.updated if saved else None
        turn.task = asyncio.create_task(self._run(thread, turn, events))
        self.running[thread] = turn

    async def _run(self, thread: str, turn: Turn, events: AsyncIterator[object]) -> None:
        try:
            async for event in events:
                transcript.add_event(turn.items, event, turn.event_count + 1)
                turn.event_count += 1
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
                    transcript.cancel_running(turn.items)
                    self.failed[thread] = turn
                    saved = await asyncio.to_thread(self._board.store.threads.get, thread)
                    turn.updated_after = saved.updated if saved else None
                # Store the trace first, or the page would show the turn as still running in another process.
                await asyncio.to_thread(self._board.tracer.flush)
            finally:
                del self.running[thread]

    async def _stream_answer(self, thread: str, question: str | None) -> AsyncIterator[object]:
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

        load_failed = self._agent is not None and self._agent.done() and self._agent.exception() is not None
        if self._agent is None or load_failed:
            self._agent = Future()
            # A running future cannot be cancelled, so stopping one turn does not fail the others that wait for it.
            self._agent.set_running_or_notify_cancel()
            # The thread is a daemon, so that Ctrl-C does not wait for a model's download.
            threading.Thread(target=load, args=[self._agent], daemon=True).start()
        return await asyncio.wrap_future(self._agent)

"""The chat's turns, which run in the background so that closing or reloading a page does not stop them."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cachetools import LRUCache

from pegboard.agent.events import ModelSilent
from pegboard.board import Board, Decision, ServerDirectory
from pegboard.errors import PegboardError, ThreadBusyError, ThreadError
from pegboard.redaction.secrets import get_logger
from pegboard.store import Thread
from pegboard.store.records import new_run_id
from pegboard.web import history, transcript
from pegboard.web.formatting import duration
from pegboard.web.questions import Origin, current_origin
from pegboard.web.resume import resume
from pegboard.web.transcript import Item, Message, Step

if TYPE_CHECKING:
    from pegboard.agent import Agent

STOPPED = "Stopped."

log = get_logger(__name__)


@dataclass
class Turn:
    """One run of the agent on a thread, as the chat page shows it."""

    question: str | None
    items: list[Item]
    """The whole thread's transcript, up to the turn's latest event."""
    run_id: str | None = None
    """The id for the run of `question`."""
    event_count: int = 0
    is_stopping: bool = False
    silence: str = ""
    """Says how long the model has been silent, while that is the latest event."""
    error: str | None = None
    was_refused: bool = False
    """Whether the turn never began, because another turn was running on the thread."""
    started: float = field(default_factory=time.time)
    updated_after: float | None = None
    """The stored thread's `updated` time when the turn failed."""
    task: asyncio.Task[None] = field(init=False)


class Turns:
    """Starts and stops the chat's turns, at most one at a time on each thread.

    `running` and `failed` map a thread's id to its turn. The model is loaded when the first turn needs it.
    """

    def __init__(self, board: Board, make_agent: Callable[[], "Agent"]) -> None:
        self._board, self._make_agent = board, make_agent
        self._agent: Future[Agent] | None = None
        self._environment: dict[str, str] = {}
        self.running: dict[str, Turn] = {}
        self.failed = LRUCache[str, Turn](maxsize=100)

    @property
    def has_model(self) -> bool:
        """Whether the model has finished loading."""
        return self._agent is not None and self._agent.done() and not self._agent.exception()

    async def ask(self, thread: str, question: str | None, run_id: str | None = None) -> None:
        """Start a turn, and return without waiting for it. With no question, continue from where the thread stopped.

        `run_id` names an earlier run of the same question, which never reached the thread.
        """
        run_id = (run_id or new_run_id()) if question else None
        await self._start(thread, Turn(question, [], run_id), self._stream_answer(thread, question, run_id))

    async def decide(self, thread: Thread, decisions: Sequence[Decision]) -> None:
        """Answer a paused thread's approval requests, and run the rest of its turn in the background."""
        await self._start(thread.id, Turn(None, []), resume(thread, decisions, self._board, self._load_agent))

    async def stop(self, *threads: str) -> None:
        """Cancel the running turns of these threads, and wait up to five seconds for them to end."""
        turns = {thread: turn for thread in threads if (turn := self.running.get(thread))}
        for turn in turns.values():
            if not (turn.is_stopping or turn.error):  # Another cancel would break into the recording of its end.
                turn.is_stopping = True
                turn.task.cancel()
        for thread, turn in turns.items():
            await self._show_writes_in_flight(thread, turn)
        if turns:
            await asyncio.wait([turn.task for turn in turns.values()], timeout=5)

    async def _show_writes_in_flight(self, thread: str, turn: Turn) -> None:
        """Mark the writes that a stopped turn has sent. A tool that cannot be interrupted may keep it from ending."""
        await asyncio.to_thread(self._board.tracer.flush)
        sent = await asyncio.to_thread(history.unanswered_writes, self._board.store, thread)
        turn.event_count += 1
        for item in turn.items:
            if isinstance(item, Step) and item.status == "running" and item.id in sent:
                item.status, item.revision = "unknown", turn.event_count

    async def _start(self, thread: str, turn: Turn, events: AsyncIterator[object]) -> None:
        store = self._board.store
        saved = await asyncio.to_thread(store.threads.get, thread)
        past = await asyncio.to_thread(history.load, store, saved) if saved else history.History([])
        if past.is_external:
            raise ThreadError("An application keeps this thread's messages, so it cannot go on here. Start a new chat.")
        if thread in self.running:
            raise ThreadBusyError("This thread is still working. Wait for it, or stop it.")
        self.failed.pop(thread, None)
        turn.items = past.before_turn(turn.question, turn.run_id)
        turn.task = asyncio.create_task(self._run(thread, turn, events))
        self.running[thread] = turn

    async def _run(self, thread: str, turn: Turn, events: AsyncIterator[object]) -> None:
        current_origin.set(Origin(thread=thread))
        try:
            async for event in events:
                transcript.add_event(turn.items, event, turn.event_count + 1)
                turn.silence = _describe(event) if isinstance(event, ModelSilent) else ""
                turn.event_count += 1
        except asyncio.CancelledError:
            turn.error = STOPPED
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
                    self.failed[thread] = turn
                    await asyncio.to_thread(self._record_failure, thread, turn)
                # Store the trace first, or the page would show the turn as still running in another process.
                await asyncio.to_thread(self._board.tracer.flush)
            finally:
                del self.running[thread]

    def _record_failure(self, thread: str, turn: Turn) -> None:
        """Keep a question that never reached its thread as a run, so that it outlives this process."""
        store = self._board.store
        if turn.question and not turn.was_refused and not _has_question(transcript.from_thread(store, thread), turn):
            with suppress(ThreadError):  # The thread is a user's.
                store.threads.claim(thread, user=None, title=turn.question)
                run = self._board.tracer.start_run(turn.question, thread=thread, run_id=turn.run_id)
                run.set(**{history.UNSENT: True})
                run.finish(error=asyncio.CancelledError() if turn.error == STOPPED else turn.error)
        saved = store.threads.get(thread)
        turn.updated_after = saved.updated if saved else None

    async def _stream_answer(self, thread: str, question: str | None, run_id: str | None) -> AsyncIterator[object]:
        agent = await self._load_agent()
        from pegboard.agent.turns import stream_turn

        async with aclosing(stream_turn(agent, question, thread=thread, run_id=run_id)) as events:
            async for event in events:
                yield event

    async def _load_agent(self) -> "Agent":
        def load(future: "Future[Agent]") -> None:
            try:
                agent = self._make_agent()
                self._environment = dict(os.environ)
                future.set_result(agent)
            except Exception as error:
                future.set_exception(error)

        await ServerDirectory(self._board).areload()
        # A model reads its key and address once, and an edit to `.env` may have changed them.
        if self._agent is None or (self._agent.done() and (not self.has_model or self._environment != os.environ)):
            self._agent = Future()
            # A running future cannot be cancelled, so stopping one turn does not fail the others that wait for it.
            self._agent.set_running_or_notify_cancel()
            # The thread is a daemon, so that Ctrl-C does not wait for a model's download.
            threading.Thread(target=load, args=[self._agent], daemon=True).start()
        return await asyncio.wrap_future(self._agent)


def _describe(silent: ModelSilent) -> str:
    waited, limit = duration(silent.seconds), duration(silent.limit_seconds)
    return f"{silent.model} has sent nothing for {waited}. Waiting for up to {limit}"


def _has_question(saved: list[Item], turn: Turn) -> bool:
    """Whether a thread's saved messages have as many questions as the turn shows, its own included."""

    def count(items: list[Item]) -> int:
        return sum(isinstance(item, Message) and item.kind == "question" and not item.note for item in items)

    return count(saved) >= count(turn.items)

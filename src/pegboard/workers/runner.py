"""Run jobs so that a retry is safe: the thread's checkpoint says how far an earlier attempt got."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from langchain_core.messages import RemoveMessage

from pegboard.agent.approvals import waiting_requests
from pegboard.agent.graph import Agent
from pegboard.agent.limits import LIMIT
from pegboard.agent.messages import since_question
from pegboard.agent.middleware import BoardMiddleware
from pegboard.agent.run_config import store_of
from pegboard.agent.saved_threads import SavedThread
from pegboard.agent.turns import Outcome, finished_calls, run_turn
from pegboard.board import Board
from pegboard.errors import RateLimitError, ThreadError
from pegboard.redaction.secrets import get_logger, redact
from pegboard.store.thread_pool import in_pool
from pegboard.workers.jobs import Job, stops_every_job

log = get_logger(__name__)

BACKOFF_SECONDS = (1, 2, 4, 8, 16, 32, 60, 60)
BUSY_SECONDS = 120
_MODEL = "pegboard_model"
"""The key of a checkpoint's metadata that names the model of the attempt that saved it."""


class Runner:
    """Runs jobs on one agent. When the model's provider rate-limits one job, all of them back off."""

    def __init__(self, agent: Agent, for_user: Callable[[str], Board] | None = None) -> None:
        self.agent = agent
        self._for_user = for_user or agent.board.for_user
        self._limited_until = 0.0

    def board_for(self, job: Job) -> Board:
        """Return the board as the job's user sees it."""
        return self.agent.board if job.user is None else self._for_user(job.user)

    async def run(self, job: Job, *, is_retry: bool = False) -> Outcome:
        """Run a job until it ends or pauses, waiting and trying again when it is rate-limited.

        Pass `is_retry` if this same job was started before, so that its decisions may have been applied already.
        """
        for tries in count():
            while (wait := self._limited_until - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            try:
                return await self._attempt(job, is_retry or tries > 0)
            except RateLimitError as error:
                retry_after = error.retry_after or BACKOFF_SECONDS[0]
                if tries == len(BACKOFF_SECONDS) or stops_every_job(error):
                    raise
                if self._limited_until < time.monotonic():
                    log.warning("The model's provider is limiting requests (429). Slowing down.")
                self._limited_until = max(self._limited_until, time.monotonic() + retry_after)
                await asyncio.sleep(max(retry_after, BACKOFF_SECONDS[tries]) * random.uniform(1, 1.5))
        raise AssertionError

    async def progress(self, job: Job) -> Outcome:
        """Return what a job that failed had called and spent. It has no answer."""
        outcome = Outcome("", job.run_id or "", job.thread, model=self.agent.model_name)
        saved = await self.agent.asaved(job.thread, self.board_for(job))
        if not saved or saved.run_id != job.run_id:
            return outcome
        return replace(outcome, tool_calls=finished_calls(since_question(saved.messages)[1]), usage=saved.spent.usage)

    async def _attempt(self, job: Job, is_retry: bool) -> Outcome:
        board = self.board_for(job)
        await self._wait_for_thread(job.thread)
        saved = await self.agent.asaved(job.thread, board)
        question, decisions = job.question, job.decisions
        if saved and question is not None and await self._already_asked(job, saved):
            question = None
            if job.opens_thread:
                await self._remove_limit_message(job, saved)
        if saved and is_retry:
            open_pauses = {request["pause"] for request in waiting_requests(saved.interrupts)}
            if job.pause not in open_pauses:  # An earlier attempt has applied the decisions.
                decisions = None
        outcome = await run_turn(
            self.agent,
            question,
            thread=job.thread,
            decisions=decisions,
            pause=job.pause,
            board=board,
            run_id=job.run_id,
            config={"metadata": {_MODEL: self.agent.model_name}},
        )
        if question is not None:
            return outcome
        # An earlier attempt, with another model, may have left the whole answer in the thread.
        state = await self.agent.aget_state({"configurable": {"thread_id": job.thread}})
        model = dict(state.metadata or {}).get(_MODEL)
        return replace(outcome, model=model if isinstance(model, str) else None)

    async def _wait_for_thread(self, thread: str) -> None:
        """Wait for a dead or stalled worker's lease to expire. If the thread stays busy, the turn itself raises."""
        store, deadline = store_of(self.agent.checkpointer), time.monotonic() + BUSY_SECONDS
        while store and time.monotonic() < deadline and await in_pool(store.leases.is_held, thread):
            await asyncio.sleep(0.5)

    async def _remove_limit_message(self, job: Job, saved: SavedThread) -> None:
        """Remove a final message that only reports a run limit, so that a rerun continues under its new limits."""
        if saved.messages and LIMIT in (last := saved.messages[-1]).response_metadata:
            await self.agent.aupdate_state(
                {"configurable": {"thread_id": job.thread}},
                {"messages": [RemoveMessage(str(last.id))]},
                as_node=f"{BoardMiddleware.__name__}.before_agent",
            )

    async def _already_asked(self, job: Job, saved: SavedThread) -> bool:
        """Return whether an earlier attempt has saved this job's question in the thread."""
        if saved.run_id == job.run_id:
            return True
        if saved.run_id and job.opens_thread:
            raise ThreadError(f"Thread {job.thread} has gone on to another question, so this one was not asked again.")
        if not saved.messages or saved.messages[-1].text != redact(job.question or "", job.user):
            return False
        # The question is saved one step before the run's id is.
        state = await self.agent.aget_state({"configurable": {"thread_id": job.thread}})
        return any(task.name.endswith(".before_agent") for task in state.tasks)

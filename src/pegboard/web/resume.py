"""Resuming a paused thread, whichever process paused it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

from pegboard.board import Board, Decision, ServerDirectory
from pegboard.errors import ServerError, ThreadError, UnknownToolError
from pegboard.store import Thread
from pegboard.workers.jobs import QUEUED

if TYPE_CHECKING:
    from pegboard.agent import Agent

LoadAgent = Callable[[], Awaitable["Agent"]]


async def resume(
    thread: Thread, decisions: Sequence[Decision], board: Board, load_agent: LoadAgent
) -> AsyncIterator[object]:
    """Answer `thread.waiting` with one decision for each request, and yield the events of the rest of the turn.

    If a worker paused the thread, the decisions are sent to the queue, and there are no events.
    """
    assert thread.waiting
    if thread.waiting[0].get(QUEUED):
        await _send_to_worker(thread, decisions, board)
        return
    user_board = board if thread.user is None else board.for_user(thread.user)
    for request, decision in zip(thread.waiting, decisions, strict=True):
        if decision.approved and not request.get("interrupt"):
            await _check_available(user_board, request["name"])
    agent = await load_agent()
    from pegboard.agent.turns import stream_turn

    events = stream_turn(
        agent, thread=thread.id, decisions=decisions, pause=thread.waiting[0]["pause"], board=user_board
    )
    async with aclosing(events):
        async for event in events:
            yield event


async def _send_to_worker(thread: Thread, decisions: Sequence[Decision], board: Board) -> None:
    from pegboard.workers import Queue

    assert thread.waiting
    queue = await Queue.connect()
    # Clear the pause before deciding. Once the worker has the decisions, it may store the run's next pause.
    await asyncio.to_thread(board.store.threads.set_waiting, thread.id, None)
    try:
        await queue.decide(thread.id, decisions, pause=thread.waiting[0]["pause"], user=thread.user)
    except BaseException:
        await asyncio.to_thread(board.store.threads.set_waiting, thread.id, thread.waiting)
        raise


async def _check_available(board: Board, name: str) -> None:
    """Raise `ThreadError` if this board cannot run the tool. Approving it would use up the pause and run nothing."""
    try:
        await ServerDirectory(board).aresolve(name, exact=True)
    except (UnknownToolError, ServerError) as error:
        raise ThreadError(
            f"{name} cannot be run from here, so the thread is still paused. Start `pegboard ui` with the servers "
            f"that the run had. {error}"
        ) from error

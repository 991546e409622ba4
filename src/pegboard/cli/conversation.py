"""What `ask` and `chat` share: an agent on a thread, whose turns are shown as they happen."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import typer

from pegboard.board import Board, Decision
from pegboard.cli import prompts
from pegboard.cli.options import allow_patterns
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import can_prompt, print_note
from pegboard.errors import ArgumentError, ThreadError
from pegboard.store.records import new_thread_id
from pegboard.workers.jobs import QUEUED

if TYPE_CHECKING:
    from pegboard.agent.graph import Agent
    from pegboard.agent.turns import Outcome


def board_options(allow: list[str] | None, yes: bool) -> dict[str, Any]:
    """Return the `Board` options for a conversation: tracing, the allowed writes, and answering servers' questions."""
    on_question = prompts.answer_question if can_prompt() else None
    return {"trace": True, "allow": allow_patterns(allow, yes), "on_question": on_question}


def choose_thread(board: Board, thread: str | None, latest: bool) -> str:
    """Return the id of the thread to use: the one from `--thread`, the latest for `-c`, or else a new one."""
    if latest and thread:
        raise typer.BadParameter("Give -c or --thread, not both.")
    if not (latest or thread):
        return new_thread_id()
    found = board.store.threads.get(thread) if thread else board.store.threads.latest(resumable=True)
    if found and found.waiting and found.waiting[0].get(QUEUED):
        raise ThreadError(f"This thread paused on a worker. Run: pegboard ask --queue --thread {found.id}")
    if chosen := found.id if found else thread:
        return chosen
    raise ThreadError("There is no thread to continue yet. Ask a question without -c.")


def decide(request: dict[str, Any], command: str) -> Decision:
    """Ask the user about a pending write. With no terminal, raise an error that tells them to run `command` on one."""
    if can_prompt():
        with suppress(EOFError):
            return prompts.decide(request)
    raise ThreadError(f"{request['name']} waits for a yes. On a terminal, run: {command}")


class Conversation:
    """Runs an agent's turns on one thread, shows their steps, and asks for approvals on the terminal."""

    def __init__(self, agent: "Agent", board: Board, thread: str, runner: asyncio.Runner, *, quiet: bool) -> None:
        self.thread = thread
        self._agent, self._board, self._runner, self._quiet = agent, board, runner, quiet

    def turn(self, question: str | None) -> "Outcome":
        """Run a turn to its end, asking about its writes. With no question, go on from where the thread stopped."""
        outcome = self._runner.run(self._run(question))
        while outcome.pending:
            command = f"pegboard ask --thread {self.thread}"
            try:
                decisions = [decide(request, command) for request in outcome.pending]
            except KeyboardInterrupt:
                print_note(f"The thread stays paused. To come back to it, with the same options: {command}")
                raise
            try:
                outcome = self._runner.run(self._run(None, decisions=decisions, pause=outcome.pending[0]["pause"]))
            # The edited arguments were invalid. Resuming reaches the same pause, and asks again.
            except ArgumentError as error:
                print_note(str(error), fg="red")
                outcome = self._runner.run(self._run(None))
        return outcome

    async def _run(self, question: str | None, **resume: Any) -> "Outcome":
        from pegboard.agent.turns import Outcome, stream_turn
        from pegboard.cli.turn_display import show_turn

        with watch_servers(self._board), show_turn(quiet=self._quiet) as show:
            async for event in stream_turn(self._agent, question, thread=self.thread, stream=not self._quiet, **resume):
                show(event)
        assert isinstance(event, Outcome)
        return event

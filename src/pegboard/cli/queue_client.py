"""The client's side of `--queue`: send questions to workers, with no board or model in this process."""

from typing import TYPE_CHECKING, Annotated

import typer

from pegboard.cli import options
from pegboard.cli.terminal import one_line, print_note, print_result

if TYPE_CHECKING:
    import asyncio

    from pegboard.agent.events import Outcome
    from pegboard.workers import Queue

Queued = Annotated[bool, typer.Option("--queue", help="Have workers answer, with their board and model.")]

_WORKER_OPTIONS = (
    *("model", "system", "temperature", "max_tokens", "option", "max_steps", "max_cost"),
    *("allow", "yes", "session", "config", "client", "server", "toolkit"),
)


def refuse_local_options(context: typer.Context) -> None:
    """Raise a usage error for an option that cannot be combined with `--queue`."""
    if context.params.get("latest"):
        raise typer.BadParameter("The workers' latest thread may be anyone's. Use --thread ID.", param_hint="-c")
    options.reject_options(
        context, _WORKER_OPTIONS, "With --queue, the workers decide this. Give it to `pegboard worker`."
    )


def connect(runner: "asyncio.Runner") -> "Queue":
    """Connect to the queue, and warn if no worker is running."""
    from pegboard import workers

    queue = runner.run(workers.Queue.connect())
    if not runner.run(queue.has_workers()):
        print_note("No worker is running yet, so this waits. Start one with: pegboard worker", fg="yellow")
    return queue


def ask_workers(question: str | None, thread: str | None, *, quiet: bool) -> "Outcome":
    """Run a turn to its end on a worker, asking for its approvals on this terminal."""
    import asyncio

    from pegboard.cli.conversation import decide
    from pegboard.store.records import new_thread_id

    thread = thread or new_thread_id()
    command = f"pegboard ask --queue --thread {thread}"
    with asyncio.Runner() as runner:
        queue = connect(runner)
        ticket = runner.run(queue.submit(question, thread=thread))
        try:
            while (outcome := runner.run(ticket.result())).pending:
                decisions = [decide(request, command) for request in outcome.pending]
                ticket = runner.run(queue.decide(thread, decisions, pause=outcome.pending[0]["pause"]))
        except KeyboardInterrupt:
            print_note(f"The run stays with the workers. To come back to it: {command}")
            raise
    for call in outcome.tool_calls:
        print_note(one_line(f"{'✗' if call['is_error'] else '←'} {call['name']}"))
    if not quiet:
        print_result(outcome.answer)
    return outcome

"""`pegboard worker`: run questions from the Temporal queue."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from pegboard.cli import options
from pegboard.cli.factories import make_agent, open_board
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import print_note

if TYPE_CHECKING:
    from temporalio.worker import Worker


def worker(
    concurrency: Annotated[
        int, typer.Option("-j", "--concurrency", min=1, max=10_000, metavar="N", help="Runs at once.")
    ] = 8,
    grace_seconds: Annotated[int, typer.Option(min=0, metavar="N", help="How long runs may go on after SIGTERM.")] = 30,
    model: options.Model = "local",
    system: options.System = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    option: options.ModelOptions = None,
    max_steps: options.MaxSteps = 100,
    max_cost: options.MaxCost = None,
    allow: options.Allow = None,
    yes: options.Yes = False,
    config: options.Configs = None,
    client: options.Clients = None,
    server: options.Servers = None,
    toolkit: options.Toolkits = None,
) -> None:
    """Take questions from the queue, with a board and a model of its own."""
    import asyncio
    import gc

    from pegboard import workers

    settings = options.model_options(option)
    allowed = options.allow_patterns(allow, yes)
    with open_board(config, client, server, toolkit, trace=True, allow=allowed) as board, asyncio.Runner() as runner:
        queue = runner.run(workers.Queue.connect())
        # Try the namespace and the store now, so that a wrong one fails the command and not each job.
        runner.run(queue.has_workers())
        board.store.threads.latest()
        if board.store.path:
            print_note(
                "The store is a file on this machine. For workers on several, set PEGBOARD_DATABASE_URL.", fg="yellow"
            )

        agent = make_agent(
            board, model, system, temperature, max_tokens, max_steps, max_cost, model_options=settings, pause=True
        )
        with watch_servers(board):
            board.list_tools()

        async def work() -> None:
            temporal_worker = workers.make_worker(queue, agent, concurrency=concurrency, grace_seconds=grace_seconds)
            await _run_until_signal(temporal_worker, f"Taking questions, {concurrency} at a time, with {model}.")

        gc.freeze()  # Spare the garbage collector from scanning the imported modules during runs.
        runner.run(work())


async def _run_until_signal(worker: "Worker", greeting: str) -> None:
    import asyncio

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    async with worker:
        print_note(greeting)
        await stop.wait()
        print_note("Stopping, once the runs in hand have ended.")

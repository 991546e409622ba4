"""`pegboard batch`: answer a file of questions, here or on workers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from pegboard.cli import options, queue_client
from pegboard.cli.factories import make_agent, open_board
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import one_line, plural, print_note

if TYPE_CHECKING:
    from collections import Counter

    from pegboard.agent.events import Outcome
    from pegboard.workers.jobs import Job

ERRORS_SHOWN = 5

Encoding = Annotated[str | None, Option("--encoding", metavar="NAME", help="FILE's, if not UTF-8, such as cp1252.")]


def batch(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One question a line, JSON Lines or CSV.")],
    output: Annotated[Path, Option("-o", "--output", metavar="OUT", help="The JSON Lines file for the answers.")],
    concurrency: Annotated[
        int | None,
        Option("-j", "--concurrency", min=1, max=10_000, metavar="N", help="Runs at once: 8, or 100 with --queue."),
    ] = None,
    encoding: Encoding = None,
    queue: queue_client.Queued = False,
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
    """Answer a file of questions, side by side.

    Run it again to finish what is missing or failed.
    """
    import asyncio

    from pegboard.workers.answers import Answers
    from pegboard.workers.batch import run_batch
    from pegboard.workers.questions import Questions

    settings = options.model_options(option)
    if queue:
        queue_client.refuse_local_options(context)
    with ExitStack() as stack:
        questions = stack.enter_context(closing(Questions(file, encoding)))
        answers = stack.enter_context(Answers(output, questions))
        if answers.unmatched_lines:
            print_note(
                f"Kept {plural(answers.unmatched_lines, 'line')} of {output} whose question is not in {file}.",
                fg="yellow",
            )
        _note_kept_answers(answers.answered_by, None if queue else model, output)
        if answers.answered == len(questions):
            return print_note(f"Every question has its answer in {output} already.")
        progress = None
        if queue:
            runner = stack.enter_context(asyncio.Runner())
            workers = queue_client.connect(runner)
            answers.bind_store("the workers' store (--queue)")

            async def run(job: "Job") -> "Outcome":
                return await (await workers.start(job)).result()
        else:
            allowed = options.allow_patterns(allow, yes)
            board = stack.enter_context(open_board(config, client, server, toolkit, trace=True, allow=allowed))
            # Open the store now, so that a broken one fails once and not for each question.
            board.store.threads.latest()
            answers.bind_store(f"the store at {board.store}")

            from pegboard.workers.runner import Runner  # Imported here, since --queue needs no LangChain.

            agent = make_agent(
                board, model, system, temperature, max_tokens, max_steps, max_cost, model_options=settings, pause=False
            )
            here = Runner(agent)
            run, progress = here.run, here.progress
            with watch_servers(board):
                board.list_tools()
            runner = stack.enter_context(asyncio.Runner())
        with _progress(len(questions), answers.answered, output) as (tally, on_line):
            concurrency = concurrency or (100 if queue else 8)
            runner.run(run_batch(questions, answers, run, concurrency=concurrency, on_line=on_line, progress=progress))
        if not tally["failed"]:
            answers.unbind_store()
    raise typer.Exit(1 if tally["failed"] else 0)


def _note_kept_answers(answered_by: "Counter[str | None]", model: str | None, output: Path) -> None:
    """Say so if the output has answers that may not be from `model`, which is None if workers choose it."""
    kept = [
        f"{plural(count, 'answer')} from {name or 'a model that was not recorded'}"
        for name, count in answered_by.items()
        if name is None or name != model
    ]
    if kept:
        asked = model or "the workers' model"
        print_note(
            f"Kept the old answers in {output}: {', '.join(kept)}. To ask {asked} every question, name another file.",
            fg="yellow",
        )


@contextmanager
def _progress(
    total: int, answered: int, output: Path
) -> "Iterator[tuple[Counter[str], Callable[[dict[str, Any]], None]]]":
    """Show a progress bar and the first few errors, and print a summary however the batch ends.

    Yields the counts of answered and failed questions, and a function to call with each output record.
    """
    from collections import Counter

    from tqdm import tqdm

    tally = Counter(answered=answered)

    def on_line(record: dict[str, Any]) -> None:
        tally["failed" if "error" in record else "answered"] += 1
        if "error" in record:
            bar.set_postfix(failed=tally["failed"], refresh=False)
            if tally["failed"] <= ERRORS_SHOWN:
                with bar.external_write_mode(sys.stderr):
                    print_note(one_line(f"✗ {record['id']}: {record['error']}", 500), fg="red")
        bar.update()

    try:
        with tqdm(total=total, initial=answered, unit=" questions", disable=None, leave=False) as bar:
            yield tally, on_line
    finally:
        failed = f", {tally['failed']:,} failed" if tally["failed"] else ""
        rest = " Run it again for the rest." if tally["answered"] < total else ""
        print_note(f"Answered {tally['answered']:,} of {plural(total, 'question')}{failed}, in {output}.{rest}")

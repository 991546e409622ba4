"""`pegboard runs`: list the recorded runs, or show one."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pegboard._text import closest
from pegboard.cli.options import AsJson
from pegboard.cli.terminal import one_line, print_json, print_note, print_table
from pegboard.errors import ConfigError, PegboardError
from pegboard.web import formatting

if TYPE_CHECKING:
    from pegboard.store import RunRecord


def runs(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A run's id, its start, or 'last'.")] = None,
    search: Annotated[str | None, Option(metavar="TEXT", help="Words of a question, answer, error or tool.")] = None,
    status: Annotated[str | None, Option("--status", metavar="STATUS", help="ok, error, waiting, ...")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="An age such as 2h or 7d, or a date.")] = None,
    thread: Annotated[str | None, Option(metavar="ID", help="Runs of this thread.")] = None,
    tool: Annotated[str | None, Option(metavar="NAME", help="Runs that called this tool.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Runs with this model.")] = None,
    user: Annotated[str | None, Option(metavar="ID", help="Runs of this user.")] = None,
    limit: Annotated[int, Option(min=1, max=10**9, metavar="N", help="How many to list.")] = 20,
    full: Annotated[bool, Option("--full", help="Show a run's arguments and results whole.")] = False,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first, or show one as a tree."""
    from pegboard.cli.run_tree import tree_lines
    from pegboard.store import ANYONE, Store
    from pegboard.store.traces import STATUSES
    from pegboard.web import outline

    if status is not None and status not in STATUSES:
        hint = f"Did you mean {near}?" if (near := closest(status, STATUSES)) else f"Use one of: {', '.join(STATUSES)}."
        raise typer.BadParameter(f"There is no status {status!r}. {hint}", param_hint="--status")
    try:
        start = None if since is None else formatting.parse_since(since)
    except ConfigError as error:
        raise typer.BadParameter(str(error), param_hint="--since") from error

    with Store() as store:
        found = []
        if id in (None, "last"):
            found = store.traces.list(
                search=search,
                status=status,
                since=start,
                thread=thread,
                tool=tool,
                model=model,
                user=ANYONE if user is None else user,
                limit=1 if id else limit + 1,
            )
        run = None if id is None else store.traces.get(found[0].id if found else id)
    if run and as_json:
        print_json(outline.as_json(run))
    elif run:
        print("\n".join(tree_lines(run, full)), flush=True)
    elif id is not None:
        missing = "such run" if id == "last" else f"run {id!r}"
        raise PegboardError(f"There is no {missing}. `pegboard runs` lists them.")
    elif as_json:
        print_json([outline.as_json(each) for each in found[:limit]])
    elif found:
        header = ("RUN", "STARTED", "STATUS", "TIME", "CALLS", "TOKENS", "COST", "QUESTION")
        print_table(header, [_cells(each) for each in found[:limit]])
        if len(found) > limit:
            print_note("There are older runs. --limit shows more.")
    elif any([search, status, since, thread, tool, model, user]):
        print_note("No run matches.")
    else:
        print_note("There are no runs yet. Try: pegboard ask 'What is 17 * 23?'")


def _cells(run: "RunRecord") -> list[str]:
    calls = f"{len(run.tools)}{f' ({run.failed_calls} failed)' if run.failed_calls else ''}"
    tokens = formatting.number(run.input_tokens + run.output_tokens)
    figures = [formatting.duration(run.duration), calls, tokens, formatting.money(run.cost)]
    return [run.id, formatting.minute(run.started), run.status, *figures, one_line(run.question, 200)]

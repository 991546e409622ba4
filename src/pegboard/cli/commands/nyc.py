"""`pegboard nyc update`."""

from pathlib import Path
from typing import Annotated

import typer

from pegboard.cli.terminal import print_result

app = typer.Typer(help="Manage New York City's data.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def update(
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", exists=True, file_okay=False, help="Read the files from this folder."),
    ] = None,
) -> None:
    """Load the precincts, restrooms and tax lots."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    from pegboard.toolkits import nyc

    console, tasks = Console(stderr=True), dict[str, TaskID]()
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(step: str, done: int, total: int | None) -> None:
            if step not in tasks:
                tasks[step] = bars.add_task(step, total=total)
            bars.update(tasks[step], completed=done, total=total)

        summary = nyc.update(source, show)
    print_result(summary)

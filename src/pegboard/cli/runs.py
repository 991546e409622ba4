"""`pegboard runs`."""

import os
import shutil
import sys
from collections.abc import Iterator
from textwrap import wrap
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pegboard._text import closest, visible
from pegboard.cli.options import AsJson
from pegboard.cli.terminal import count, note, one_line, say_json, table
from pegboard.errors import ConfigError, PegboardError
from pegboard.web import formatting

if TYPE_CHECKING:
    from pegboard.store import RunRecord
    from pegboard.web.outline import Row

BAR = 16
_COLORS = {"error": "red", "interrupted": "red", "waiting": "yellow", "running": "yellow", "tool": "cyan"}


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
    if run:
        return say_json(outline.as_json(run)) if as_json else print("\n".join(_tree(run, full)), flush=True)
    if id is not None:
        raise PegboardError(f"There is no {'such run' if id == 'last' else f'run {id!r}'}. `pegboard runs` lists them.")
    if as_json:
        return say_json([outline.as_json(each) for each in found[:limit]])
    if not found:
        filtered = any([search, status, since, thread, tool, model, user])
        return note("No run matches." if filtered else "There are no runs yet. Try: pegboard ask 'What is 17 * 23?'")
    table(("RUN", "STARTED", "STATUS", "TIME", "CALLS", "TOKENS", "COST", "QUESTION"), list(map(_cells, found[:limit])))
    return note("There are older runs. --limit shows more.") if len(found) > limit else None


def _cells(run: "RunRecord") -> list[str]:
    calls = f"{len(run.tools)}{f' ({run.failed_calls} failed)' if run.failed_calls else ''}"
    tokens = formatting.number(run.input_tokens + run.output_tokens)
    figures = [formatting.duration(run.duration), calls, tokens, formatting.money(run.cost)]
    return [run.id, formatting.minute(run.started), run.status, *figures, one_line(run.question, 200)]


def _tree(run: "RunRecord", full: bool) -> Iterator[str]:
    from pegboard.web.outline import extent, outline

    tokens = run.input_tokens + run.output_tokens
    facts = [
        f"Run {run.id}",
        run.status,
        formatting.moment(run.started),
        run.ended and formatting.duration(run.duration),
    ]
    facts += [tokens and count(tokens, "token"), run.cost and formatting.money(run.cost)]
    facts += [run.thread and f"thread {run.thread}", run.user and f"user {run.user}"]
    yield _styled(one_line(" · ".join(map(str, filter(None, facts))), 500), dim=True)
    rows = outline(run)
    asked = any(row.span.kind == "run" for row in rows)
    if asked:
        yield f"\n{_styled('Question', bold=True)}  {_hanging(run.question, 10)}"
    yield ""
    names = [_branch(row.lineage) + one_line(row.label, 64) for row in rows]
    width, total = max(map(len, names), default=0), extent(rows)
    for index, (row, name) in enumerate(zip(rows, names, strict=True)):
        span = row.span
        start = min(int(row.start / total * BAR), BAR - 1)
        bar = (" " * start + "━" * max(round(row.seconds / total * BAR), 1))[:BAR].ljust(BAR)
        line = f"{name:<{width}}  {formatting.duration(span.duration):>8}  {bar}  "
        line += "  ".join(filter(None, ["" if span.status == "ok" else span.status, row.tokens]))
        yield _styled(line.rstrip(), fg=_COLORS.get(span.status) or _COLORS.get(span.kind))
        has_children = index + 1 < len(rows) and len(rows[index + 1].lineage) > len(row.lineage)
        yield from _details(row, _rails(row.lineage) + ("│ " if has_children else "  "), full)
    if asked and run.answer:
        yield f"\n{_styled('Answer', bold=True)}    {_hanging(run.answer, 10)}"
    if asked and run.error:
        yield f"\n{_styled('Error', fg='red', bold=True)}     {_hanging(run.error, 10)}"
    if run.status == "waiting":
        yield "\nIt waits for a yes. Answer in `pegboard ui`, or with `pegboard ask --thread`."


def _details(row: "Row", margin: str, full: bool) -> Iterator[str]:
    span = row.span
    details = [("→", formatting.call_arguments(row.arguments))]
    for event in span.events:
        facts = {key.removeprefix("pegboard."): value for key, value in event["attributes"].items()}
        details.append(("·", f"{event['name']} {formatting.call_arguments(facts)}"))
    details += [("…", part["content"]) for part in row.parts("reasoning") if full]
    details.append(("✗", span.error) if span.error and span.kind != "run" else ("←", row.result or ""))
    room = max(shutil.get_terminal_size((120, 24)).columns - len(margin) - 3, 20)
    for mark, text in details:
        lines = visible(text).split("\n") if full else wrap(one_line(text, room * 3 if mark == "✗" else room), room)
        for number, line in enumerate(lines if text else ()):
            shown = f"{' ' if number else mark} {line}"
            yield margin + (_styled(shown, fg="red") if mark == "✗" else _styled(shown, dim=True))


def _rails(lineage: tuple[bool, ...]) -> str:
    return "".join("   " if last else "│  " for last in lineage)


def _branch(lineage: tuple[bool, ...]) -> str:
    return _rails(lineage[:-1]) + ("└─ " if lineage[-1] else "├─ ") if lineage else ""


def _hanging(text: str, margin: int) -> str:
    return visible(text).strip().replace("\n", "\n" + " " * margin)


def _styled(text: str, *, fg: str | None = None, bold: bool | None = None, dim: bool | None = None) -> str:
    plain = os.environ.get("NO_COLOR") or not sys.stdout.isatty()
    return text if plain else typer.style(text, fg=fg, bold=bold, dim=dim)

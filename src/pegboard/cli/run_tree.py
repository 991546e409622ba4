"""Draw one run as a tree of its spans, with a timeline."""

import os
import shutil
import sys
from collections.abc import Iterator
from textwrap import wrap

import typer

from pegboard._text import visible
from pegboard.cli.terminal import one_line, plural
from pegboard.store import RunRecord
from pegboard.web import formatting
from pegboard.web.outline import Row, extent, outline

_BAR_WIDTH = 16
_COLORS = {"error": "red", "interrupted": "red", "waiting": "yellow", "running": "yellow", "tool": "cyan"}


def tree_lines(run: RunRecord, full: bool) -> Iterator[str]:
    """Yield the lines that show a run. With `full`, arguments and results are not shortened."""
    tokens = run.input_tokens + run.output_tokens
    facts = [
        f"Run {run.id}",
        run.status,
        formatting.moment(run.started),
        run.ended and formatting.duration(run.duration),
    ]
    facts += [tokens and plural(tokens, "token"), run.cost and formatting.money(run.cost)]
    facts += [run.thread and f"thread {run.thread}", run.user and f"user {run.user}"]
    yield _styled(one_line(" · ".join(map(str, filter(None, facts))), 500), dim=True)
    rows = outline(run)
    has_question = any(row.span.kind == "run" for row in rows)
    if has_question:
        yield f"\n{_styled('Question', bold=True)}  {_hanging_indent(run.question, 10)}"
    yield ""
    names = [_branch(row.lineage) + one_line(row.label, 64) for row in rows]
    width, total = max(map(len, names), default=0), extent(rows)
    for index, (row, name) in enumerate(zip(rows, names, strict=True)):
        span = row.span
        start = min(int(row.start / total * _BAR_WIDTH), _BAR_WIDTH - 1)
        bar = (" " * start + "━" * max(round(row.seconds / total * _BAR_WIDTH), 1))[:_BAR_WIDTH].ljust(_BAR_WIDTH)
        line = f"{name:<{width}}  {formatting.duration(span.duration):>8}  {bar}  "
        line += "  ".join(filter(None, ["" if span.status == "ok" else span.status, row.tokens]))
        yield _styled(line.rstrip(), fg=_COLORS.get(span.status) or _COLORS.get(span.kind))
        has_children = index + 1 < len(rows) and len(rows[index + 1].lineage) > len(row.lineage)
        yield from _details(row, _guide_lines(row.lineage) + ("│ " if has_children else "  "), full)
    if has_question and run.answer:
        yield f"\n{_styled('Answer', bold=True)}    {_hanging_indent(run.answer, 10)}"
    if has_question and run.error:
        yield f"\n{_styled('Error', fg='red', bold=True)}     {_hanging_indent(run.error, 10)}"
    if run.status == "waiting":
        yield "\nIt waits for a yes. Answer in `pegboard ui`, or with `pegboard ask --thread`."


def _details(row: Row, margin: str, full: bool) -> Iterator[str]:
    """Yield the lines under a span: its arguments, its events, and its result or error."""
    span = row.span
    details = [("→", formatting.call_arguments(row.arguments))]
    for event in span.events:
        facts = {key.removeprefix("pegboard."): value for key, value in event["attributes"].items()}
        details.append(("·", f"{event['name']} {formatting.call_arguments(facts)}"))
    details += [("…", part["content"]) for part in row.parts("reasoning") if full]
    details.append(("✗", span.error) if span.error and span.kind != "run" else ("←", row.result or ""))
    width_left = max(shutil.get_terminal_size((120, 24)).columns - len(margin) - 3, 20)
    for mark, text in details:
        lines = (
            visible(text).split("\n")
            if full
            else wrap(one_line(text, width_left * 3 if mark == "✗" else width_left), width_left)
        )
        for number, line in enumerate(lines if text else ()):
            shown = f"{' ' if number else mark} {line}"
            yield margin + (_styled(shown, fg="red") if mark == "✗" else _styled(shown, dim=True))


def _guide_lines(lineage: tuple[bool, ...]) -> str:
    """Draw a vertical line for each level whose span is not the last of its siblings."""
    return "".join("   " if last else "│  " for last in lineage)


def _branch(lineage: tuple[bool, ...]) -> str:
    return _guide_lines(lineage[:-1]) + ("└─ " if lineage[-1] else "├─ ") if lineage else ""


def _hanging_indent(text: str, margin: int) -> str:
    return visible(text).strip().replace("\n", "\n" + " " * margin)


def _styled(text: str, *, fg: str | None = None, bold: bool | None = None, dim: bool | None = None) -> str:
    plain = os.environ.get("NO_COLOR") or not sys.stdout.isatty()
    return text if plain else typer.style(text, fg=fg, bold=bold, dim=dim)

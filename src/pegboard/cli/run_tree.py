"""Draw one run as a tree of its spans, with a timeline."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from textwrap import wrap

import typer

from pegboard._text import visible
from pegboard.cli.terminal import one_line
from pegboard.store import RunRecord
from pegboard.store.records import Attachment
from pegboard.web import formatting, run_summary
from pegboard.web.outline import Row, breaks, extent, outline, waiting_calls

_BAR_WIDTH = 16
_COLORS = {
    **dict.fromkeys(["error", "interrupted"], "red"),
    **dict.fromkeys(["waiting", "running", "stopped", "cancelled", "unknown"], "yellow"),
    "tool": "cyan",
}


def tree_lines(run: RunRecord, attachments: Sequence[Attachment], full: bool) -> Iterator[str]:
    """Yield the lines that show a run. With `full`, arguments and results are not shortened."""
    rows = outline(run)
    yield _styled(one_line(" · ".join(_facts(run, rows)), 500), dim=True)
    has_question = bool(rows) and rows[0].span.kind == "run"
    if has_question:
        yield f"\n{_styled('Question', bold=True)}  {_hanging_indent(run.question, 10)}"
    yield ""
    names = [_branch(row.lineage) + one_line(row.label, 64) for row in rows]
    width, total = max(map(len, names), default=0), extent(rows)
    for index, (row, name) in enumerate(zip(rows, names, strict=True)):
        span = row.span
        start = min(int(row.start / total * _BAR_WIDTH), _BAR_WIDTH - 1)
        bar = (" " * start + "━" * max(round(row.seconds / total * _BAR_WIDTH), 1))[:_BAR_WIDTH].ljust(_BAR_WIDTH)
        line = f"{name:<{width}}  {formatting.duration(row.seconds):>8}  {bar}  "
        line += "  ".join(
            filter(None, [{"ok": "", "unknown": "outcome unknown"}.get(row.status, row.status), row.tokens])
        )
        yield _styled(line.rstrip(), fg=_COLORS.get(row.status) or _COLORS.get(span.kind))
        has_children = index + 1 < len(rows) and len(rows[index + 1].lineage) > len(row.lineage)
        files = [each for each in attachments if each.span_id == span.id]
        yield from _details(row, files, _guide_lines(row.lineage) + ("│ " if has_children else "  "), full)
    if has_question and run.answer:
        yield f"\n{_styled('Answer', bold=True)}    {_hanging_indent(run.answer, 10)}"
    if has_question and run.error:
        yield f"\n{_styled('Error', fg='red', bold=True)}     {_hanging_indent(run.error, 10)}"
    if ending := run_summary.what_happened(run):
        hint = " Answer in `pegboard ui`, or with `pegboard ask --thread`." if run.status == "waiting" else ""
        yield f"\n{visible(ending)}{hint}"
    for call in waiting_calls(run):
        text = f"{call.get('name')} {formatting.call_arguments(call.get('arguments'))}"
        yield f"  {_hanging_indent(text, 2) if full else one_line(text)}"


def _facts(run: RunRecord, rows: list[Row]) -> Iterator[str]:
    yield from [f"Run {run.id}", run.status, formatting.moment(run.started)]
    gaps = [f" ({formatting.duration(seconds)} {reason})" for reason, seconds in breaks(run).items()]
    yield formatting.duration(run_summary.elapsed(run)) + "".join(gaps)
    yield from run_summary.usage(run)
    client = rows[0].span.attributes.get("pegboard.client") if rows else None
    yield from (
        f"{name} {value}" for name, value in [("thread", run.thread), ("user", run.user), ("client", client)] if value
    )


def _details(row: Row, files: Sequence[Attachment], margin: str, full: bool) -> Iterator[str]:
    """Yield the lines under a span: its arguments, its events, its result or error, and what `--save` would write."""
    span = row.span
    details = [("→", formatting.call_arguments(row.arguments))]
    for event in span.events:
        facts = {key.removeprefix("pegboard."): value for key, value in event["attributes"].items()}
        details.append(("·", f"{event['name']} {formatting.call_arguments(facts)}"))
    details += [("…", part["content"]) for part in row.parts("reasoning") if full]
    details.append(("✗", span.error) if span.error and span.kind != "run" else ("←", row.result or ""))
    if span.kind == "model" and row.status != "ok":
        details.append(("←", row.text))
    if row.status == "unknown" and not span.error:
        details.append(("✗", run_summary.OUTCOME_UNKNOWN))
    details += [("+", f"{each.media_type}, {formatting.size(each.size)}: --save DIR writes it") for each in files]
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

"""Writing to the terminal. Results go to stdout, all else to stderr, and no one's text can drive the screen."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from typing import Any

import typer

from pegboard._text import shorten, visible


def print_result(text: str) -> None:
    """Print a result. A pipe gets it unchanged."""
    print(visible(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n", flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=str), flush=True)


def print_note(text: str, **style: Any) -> None:
    color = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    print(
        typer.style(visible(text), **(style or {"dim": True})) if color else visible(text), file=sys.stderr, flush=True
    )


def print_error(text: str) -> None:
    from pegboard.redaction.secrets import redact

    print_note(f"Error: {redact(text)}", fg="red")


def one_line(text: str, width: int | None = None) -> str:
    width = width or shutil.get_terminal_size().columns - 1
    return shorten(" ".join(visible(text[: width * 10]).split()), width)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Aligned columns, one line a row. On a terminal the last column is cut to fit."""
    cells = [list(header), *([one_line(str(cell), 2000) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    room = max(shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths), 20)
    lines = []
    for *first, last in cells:
        last = shorten(last, room) if sys.stdout.isatty() else last
        lines.append("  ".join([*map(str.ljust, first, widths), last]).rstrip())
    print("\n".join(lines), flush=True)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def can_prompt() -> bool:
    """Whether a person is there. With piped input, POSIX can still read keys from the terminal behind stderr."""
    return sys.stderr.isatty() and (sys.stdin.isatty() or os.name == "posix")

"""Write to the terminal. Results go to stdout, and everything else to stderr.

Control characters are made visible, so that text from a model or a server cannot manipulate the screen.
"""

import io
import json
import os
import shutil
import sys
from collections.abc import Sequence
from typing import Any

from pegboard._text import shorten, visible


def use_utf8() -> None:
    """Make the standard streams UTF-8 where they are no terminal, and able to print any text."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A pipe on Windows would get the locale's code page, which lacks most characters.
            encoding = None if stream.isatty() or "PYTHONIOENCODING" in os.environ else "utf-8"
            stream.reconfigure(encoding=encoding, errors=stream.errors if stream is sys.stdin else "backslashreplace")


def print_result(text: str) -> None:
    """Print a result on stdout. If stdout is not a terminal, control characters are left as they are."""
    print(visible(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n", flush=True)


def print_json(value: Any) -> None:
    """Print JSON on stdout: indented on a terminal, and otherwise on one line."""
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None, default=str), flush=True)


def print_note(text: str, **style: Any) -> None:
    """Print a message on stderr. On a terminal it is dim, unless `style` has other arguments for `typer.style`."""
    text = visible(text)
    if sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        import typer  # Not at the top: it takes longer to load than a call to a kept server takes in all.

        text = typer.style(text, **(style or {"dim": True}))
    print(text, file=sys.stderr, flush=True)


def print_error(text: str) -> None:
    """Print an error on stderr, with secrets removed."""
    from pegboard.redaction.secrets import redact

    print_note(f"Error: {redact(text)}", fg="red")


def one_line(text: str, width: int | None = None) -> str:
    """Collapse text to one line, and shorten it to `width` or the terminal's width."""
    width = width or shutil.get_terminal_size().columns - 1
    return shorten(" ".join(visible(text[: width * 10]).split()), width)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns on stdout, one line for each row. On a terminal, the last column is cut to fit."""
    cells = [list(header), *([one_line(str(cell), 2000) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    last_width = max(shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths), 20)
    lines = []
    for *first, last in cells:
        last = shorten(last, last_width) if sys.stdout.isatty() else last
        lines.append("  ".join([*map(str.ljust, first, widths), last]).rstrip())
    print("\n".join(lines), flush=True)


def plural(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 line" or "2,000 lines"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def can_prompt() -> bool:
    """Return whether we can ask the user something. On POSIX we can even if stdin is piped, via stderr's terminal."""
    return sys.stderr.isatty() and (sys.stdin.isatty() or os.name == "posix")

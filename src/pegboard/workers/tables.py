"""Read the rows of a CSV or TSV file, as spreadsheets save it."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from pegboard._text import shorten
from pegboard.errors import ConfigError

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
"""For a file of one column, in which a comma is part of the question."""
_HEADER_LINES = 50
"""How far down the header may be, under a title and notes."""


class Row(NamedTuple):
    """One row under the header."""

    line: int
    """The line of the file on which it begins."""
    cells: dict[str, str]
    """By column. A column with no name is called `column N`, and its empty cells are left out."""
    is_too_long: bool
    """Whether it has text to the right of the header's last column."""


def read_rows(lines: Iterable[str], path: Path, column: str, max_cell: int) -> Iterator[Row]:
    """Yield the rows that are not empty. The header is the first row that names `column`, which shows the delimiter."""
    csv.field_size_limit(max_cell)
    lines = iter(lines)
    head = list(islice(lines, _HEADER_LINES))
    skipped, delimiter = _find_header(head, path, column)
    reader = csv.reader(chain(head[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        header = [name.strip() for name in next(reader)]
        _check_names(header, path)
        line = skipped + reader.line_num + 1
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and cells != header:  # Joined files have the header again.
                yield Row(line, _named(header, cells), any(cells[len(header) :]))
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        # Nothing after a stray quote can be trusted to be in its own row or column.
        raise ConfigError(
            f"The row at line {line} of {path} cannot be read ({error}). "
            'Put a cell that has quotes inside quotes, and double its own: "Say ""hi"" to Ann".'
        ) from None


def _find_header(head: list[str], path: Path, column: str) -> tuple[int, str]:
    """Return the number of lines above the header, and the delimiter."""
    for skipped in range(len(head)):
        found = []
        for delimiter in (_NO_DELIMITER, *_DELIMITERS):
            with suppress(csv.Error):
                names = next(csv.reader(head[skipped:], delimiter=delimiter, skipinitialspace=True))
                if column in (name.strip().lower() for name in names):
                    found.append((len(names), delimiter))
        if found:
            return skipped, max(found, key=lambda each: each[0])[1]
    first = shorten(next((line.strip() for line in head if line.strip()), ""), 80)
    raise ConfigError(f'{path} has no column named "{column}". It begins {first!r}. Name one so, in a header row.')


def _check_names(header: list[str], path: Path) -> None:
    [(name, times)] = Counter(name.lower() for name in header if name).most_common(1)
    if times > 1:
        raise ConfigError(f"{path} has {times} columns named {name!r}. Give each a name of its own.")


def _named(header: list[str], cells: list[str]) -> dict[str, str]:
    pairs = enumerate(zip_longest(header, cells, fillvalue=""), 1)
    return {name or f"column {number}": cell for number, (name, cell) in pairs if name or cell}

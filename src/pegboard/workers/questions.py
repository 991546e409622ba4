"""A batch's input: one question a line, JSON Lines, or a table."""

import hashlib
import io
import json
import math
import re
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple, TextIO

from pegboard.errors import ConfigError
from pegboard.tools import Json
from pegboard.workers.tables import read_rows

MAX_LINE = 1_000_000
Id = str | int | float

_OBJECT = re.compile(r"""\{\s*["'“]\w""")
_WHOLE_JSON = re.compile(r"""[\[{]$|\[\s*(\{|".*",|".*"\s*\]$)""")
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_FORMAT_HINT = 'Write each line as {"id": 1, "question": "..."}.'
_TOO_LONG = f"is over {MAX_LINE:,} characters. Shorten it."
_NOT_UTF8 = (
    "is not UTF-8, or has a NUL. Save the file as UTF-8, or name its encoding: "
    "--encoding cp1252 for a spreadsheet's plain CSV on a Western European or American Windows."
)


class Question(NamedTuple):
    """One line of a batch's input."""

    id: Id
    text: str
    problem: str | None = None
    """Why the line cannot be asked."""
    key: str = ""
    """Identifies the question even after other lines are added, removed or moved."""
    fields: Json | None = None
    """The line's other fields or columns."""
    is_row: bool = False
    """Whether it is from a table, in which every value is text."""


_Entry = tuple[int, Question, bool]
"""A line's number, its question, and whether that has an id of its own."""


class Questions:
    """A batch's questions, and which of them are answered.

    The file is copied into a temporary database, so that memory stays flat and editing the file cannot disturb the
    batch. With no `encoding` it is read as UTF-8, or as UTF-16 if it begins so.
    """

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self._db = sqlite3.connect("")
        self._db.executescript("""
            PRAGMA journal_mode = OFF;
            CREATE TABLE lines (number INTEGER PRIMARY KEY, key UNIQUE, label, value, answered DEFAULT 0);
            CREATE INDEX by_label ON lines (label);
            CREATE TABLE seen (name PRIMARY KEY, first, times) WITHOUT ROWID;
        """)
        try:
            with path.open("rb") as raw:
                encoding = encoding or json.detect_encoding(raw.peek(4))
                file = io.TextIOWrapper(raw, encoding, errors="surrogateescape")
                for number, question, has_id in _read(file, path):
                    self._add(number, question, has_id)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        except (LookupError, UnicodeError):
            raise ConfigError(f"Cannot read {path} as {encoding}. Save it as UTF-8, or correct --encoding.") from None
        if not len(self):
            raise ConfigError(f"There are no questions in {path}. Write one on each line.")

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM lines").fetchone()[0])

    def find(self, key: str | None, id: object, text: object) -> Question | None:
        """Return the question that a line of output belongs to: by its key, or with no key by its id and text."""
        column, value = ("key", key) if key else ("label", _digest(str(id), text))
        row = self._db.execute(f"SELECT value FROM lines WHERE {column} = ?", [value]).fetchone()
        return Question(*json.loads(row[0])) if row else None

    def mark_answered(self, question: Question) -> bool:
        """Mark a question as answered. Return False if it was marked already."""
        return bool(
            self._db.execute("UPDATE lines SET answered = 1 WHERE key = ? AND NOT answered", [question.key]).rowcount
        )

    def unanswered(self) -> Iterator[Question]:
        """Yield the questions that are not marked as answered, in the file's order."""
        for (value,) in self._db.execute("SELECT value FROM lines WHERE NOT answered ORDER BY number"):
            yield Question(*json.loads(value))

    def close(self) -> None:
        """Discard the temporary database."""
        self._db.close()

    def _add(self, number: int, question: Question, has_id: bool) -> None:
        id, text, problem = question.id, question.text, question.problem
        first, times = self._db.execute(
            "INSERT INTO seen VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING first, times",
            [_digest("id", str(id)) if has_id else _digest("text", text), number],
        ).fetchone()
        if has_id and times > 1:
            problem = problem or f"has the id {id!r}, as line {first} does. Give each question its own."
        # A question with no id is keyed by its text, since its line number changes with any edit above it.
        key = _digest(str(id) if has_id else None, text, times)
        problem = problem and f"Line {number} of {self.path.name} {problem}"
        value = json.dumps(question._replace(problem=problem, key=key))
        self._db.execute("INSERT INTO lines VALUES (?, ?, ?, ?, 0)", [number, key, _digest(str(id), text), value])


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def _lines(file: TextIO) -> Iterator[str]:
    """Yield each line. One that is over the limit is cut to one character more than it."""
    for line in iter(lambda: file.readline(MAX_LINE + 1), ""):
        if _is_too_long(line):
            while (rest := file.readline(MAX_LINE)) and not rest.endswith("\n"):
                pass
            yield line
        else:
            yield line.lstrip("\ufeff")  # Joined files may have a byte-order mark in the middle.


def _is_too_long(line: str) -> bool:
    return len(line) > MAX_LINE and not line.endswith("\n")


def _read(file: TextIO, path: Path) -> Iterator[_Entry]:
    """Yield the file's questions, in whichever format its name and its first line show."""
    lines = _lines(file)
    blanks, first = next(((count, line) for count, line in enumerate(lines) if line.strip()), (0, ""))
    suffix, start = path.suffix.lower(), first.strip()
    if "\0" in first or first.startswith("PK\x03\x04"):
        raise ConfigError(f"{path} is not UTF-8 text. Save it as that, or if it is a workbook, as CSV UTF-8.")
    lines = chain(repeat("\n", blanks), [first], lines)
    # A spreadsheet saves a table with tabs as .txt.
    if start and (suffix in (".csv", ".tsv") or ("\t" in start and "question" in start.lower().split("\t"))):
        return _read_table(lines, path)
    if _WHOLE_JSON.match(start[:10_000]):
        raise ConfigError(f"{path} is one JSON value, and not JSON Lines. {_FORMAT_HINT}")
    return _read_lines(lines, is_json_lines=suffix in (".jsonl", ".ndjson") or bool(_OBJECT.match(start)))


def _read_lines(lines: Iterable[str], *, is_json_lines: bool) -> Iterator[_Entry]:
    for number, whole in enumerate(lines, 1):
        line = whole.strip()
        if _is_too_long(whole):
            yield number, Question(number, line[:200], _TOO_LONG), False
        elif _NOT_TEXT.search(line):
            yield number, Question(number, _NOT_TEXT.sub("\ufffd", line), _NOT_UTF8), False
        elif line and (is_json_lines or _OBJECT.match(line)):
            yield number, *_parse(number, line)
        elif line:
            yield number, Question(number, line), False


def _read_table(lines: Iterable[str], path: Path) -> Iterator[_Entry]:
    def checked() -> Iterator[str]:
        # A bad line may be part of the header, or of a cell of several lines, so it spoils more than one question.
        for number, line in enumerate(lines, 1):
            if _is_too_long(line) or _NOT_TEXT.search(line):
                raise ConfigError(f"Line {number} of {path} {_TOO_LONG if _is_too_long(line) else _NOT_UTF8}")
            yield line

    for row in read_rows(checked(), path, "question", MAX_LINE):
        question, has_id = _from_fields(row.line, row.cells, "", "Fill it in, or delete the row.")
        if row.is_too_long:
            problem = "has more cells than the header. Put quotes around a cell that has the separator in it."
            question = question._replace(problem=problem)
        yield row.line, question._replace(is_row=True), has_id


def _parse(number: int, line: str) -> tuple[Question, bool]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        return Question(number, line, f"is not JSON ({getattr(error, 'msg', 'too large')}). {_FORMAT_HINT}"), False
    if not isinstance(value, dict):
        return Question(number, line, f"is not a JSON object. {_FORMAT_HINT}"), False
    return _from_fields(number, value, line, _FORMAT_HINT)


def _from_fields(number: int, given: Json, line: str, hint: str) -> tuple[Question, bool]:
    """Return the question in a row or an object, and whether it has an id. `line` stands in for a missing text."""
    fields = {name.strip().lower(): item for name, item in given.items()}
    others = {name: item for name, item in given.items() if name.strip().lower() not in ("id", "question")}
    id, text = fields.get("id"), fields.get("question")
    has_id = id not in (None, "")
    if has_id and not (type(id) in (str, int) or (type(id) is float and math.isfinite(id))):
        return Question(number, line, 'has an "id" that is neither text nor a number.', fields=others), False
    id = id if has_id and id is not None else number
    if not isinstance(text, str) or not text.strip():
        return Question(id, line, f'has no "question" with text in it. {hint}', fields=others), has_id
    return Question(id, text, fields=others), has_id

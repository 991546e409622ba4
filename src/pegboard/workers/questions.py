"""A batch's input: one question a line, or JSON Lines."""

import hashlib
import json
import math
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from pegboard.errors import ConfigError

MAX_LINE = 1_000_000
Id = str | int | float

_OBJECT = re.compile(r"""\{\s*["'“]\w""")
_WHOLE_JSON = re.compile(r"""[\[{]$|\[\s*(\{|".*",|".*"\s*\]$)""")
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_FORMAT_HINT = 'Write each line as {"id": 1, "question": "..."}.'


class Question(NamedTuple):
    """One line of a batch's input."""

    id: Id
    text: str
    problem: str | None = None
    """Why the line cannot be asked."""
    key: str = ""
    """Identifies the question even after other lines are added, removed or moved."""


class Questions:
    """A batch's questions, and which of them are answered.

    The file is copied into a temporary database, so that memory stays flat and editing the file cannot disturb the
    batch.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = sqlite3.connect("")
        self._db.executescript("""
            PRAGMA journal_mode = OFF;
            CREATE TABLE lines (number INTEGER PRIMARY KEY, key UNIQUE, label, value, answered DEFAULT 0);
            CREATE INDEX by_label ON lines (label);
            CREATE TABLE seen (name PRIMARY KEY, first, times) WITHOUT ROWID;
        """)
        try:
            with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
                for number, question, has_id in _read(file, path):
                    self._add(number, question, has_id)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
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
        id, text, problem, _ = question
        first, times = self._db.execute(
            "INSERT INTO seen VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING first, times",
            [_digest("id", str(id)) if has_id else _digest("text", text), number],
        ).fetchone()
        if has_id and times > 1:
            problem = problem or f"has the id {id!r}, as line {first} does. Give each question its own."
        # A question with no id is keyed by its text, since its line number changes with any edit above it.
        key = _digest(str(id) if has_id else None, text, times)
        value = json.dumps(Question(id, text, problem and f"Line {number} of {self.path.name} {problem}", key))
        self._db.execute("INSERT INTO lines VALUES (?, ?, ?, ?, 0)", [number, key, _digest(str(id), text), value])


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def _read(file: TextIO, path: Path) -> Iterator[tuple[int, Question, bool]]:
    """For each line that is not blank, yield its number, its question, and whether it has an id of its own."""
    is_json_lines = None
    for number, whole in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        # Concatenated files may have a byte-order mark in the middle.
        line = whole.strip().lstrip("\ufeff")
        if is_json_lines is None and line:
            if "\0" in line:
                raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8, with one question on each line.")
            if _WHOLE_JSON.match(line[:10_000]):
                raise ConfigError(f"{path} is one JSON value, and not JSON Lines. {_FORMAT_HINT}")
            if path.suffix.lower() in (".csv", ".tsv"):
                raise ConfigError(f"{path} is a table. Save its questions as a .txt file, one on each line.")
            is_json_lines = path.suffix.lower() in (".jsonl", ".ndjson") or bool(_OBJECT.match(line))
        if len(whole) > MAX_LINE and not whole.endswith("\n"):
            while (rest := file.readline(MAX_LINE)) and not rest.endswith("\n"):
                pass
            yield number, Question(number, line[:200], f"is over {MAX_LINE:,} characters. Shorten it."), False
        elif _NOT_TEXT.search(line):
            problem = "is not UTF-8, or has a NUL. Save the file as UTF-8 text."
            yield number, Question(number, _NOT_TEXT.sub("\ufffd", line), problem), False
        elif line and (is_json_lines or _OBJECT.match(line)):
            yield number, *_parse(number, line)
        elif line:
            yield number, Question(number, line), False


def _parse(number: int, line: str) -> tuple[Question, bool]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        return Question(number, line, f"is not JSON ({getattr(error, 'msg', 'too large')}). {_FORMAT_HINT}"), False
    if not isinstance(value, dict):
        return Question(number, line, f"is not a JSON object. {_FORMAT_HINT}"), False
    fields = {name.strip().lower(): item for name, item in value.items()}
    id, text = fields.get("id"), fields.get("question")
    has_id = id not in (None, "")
    if has_id and not (type(id) in (str, int) or (type(id) is float and math.isfinite(id))):
        return Question(number, line, 'has an "id" that is neither text nor a number.'), False
    id = id if has_id and id is not None else number
    if not isinstance(text, str) or not text.strip():
        return Question(id, line, f'has no "question" with text in it. {_FORMAT_HINT}'), has_id
    return Question(id, text), has_id

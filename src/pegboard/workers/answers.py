"""A batch's output, which is also its record of what is done."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from pegboard.errors import ConfigError
from pegboard.tools import Json
from pegboard.workers.questions import Question, Questions

_THREAD = re.compile(r"batch-(?P<batch>[0-9a-f]{12})-(?P<key>[0-9a-f]{20})")
_LINE_START = b'{"id": '


class Answers:
    """One JSON line for each question. Entering takes the file's lock, and tidies what an earlier batch left.

    A question's thread is named after the batch, so that a rerun finds it and a new output file does not. The batch's
    id is read back from the lines; until there is one, it is in a file beside them.
    """

    def __init__(self, path: Path, questions: Questions) -> None:
        self._shown, self._path, self._questions = path, path.resolve(), questions
        self._batch: str | None = None
        self._id_in_lines = False
        self.answered = 0
        """How many of the questions had an answer at the start."""
        self.others = 0
        """How many lines are about questions that the input no longer has."""

    def __enter__(self) -> Self:
        if str(self._shown) == "-" or (self._shown.exists() and not self._shown.is_file()):
            raise ConfigError(f"{self._shown} is not a file. Name one for the answers, such as answers.jsonl.")
        with self._writing(), ExitStack() as stack:
            if self._path.exists() and self._path.samefile(self._questions.path):
                raise ConfigError(f"{self._shown} is the file of questions. Name another for the answers.")
            try:
                stack.enter_context(FileLock(self._beside("lock"), timeout=0))
            except Timeout:
                raise ConfigError(f"Another batch is writing to {self._shown}. Wait for it, or stop it.") from None
            if self._path.exists():
                self._tidy()
            else:
                self._keep_id()
            self._file = stack.enter_context(self._path.open("ab"))
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._writing():
            self._held.close()

    def bind_store(self, store: str) -> None:
        """Keep an unfinished batch to the store that it began on. No other has a record of its writes."""
        aside = self._beside("store")
        with self._writing():
            batch, _, began_on = (aside.read_text("utf-8") if aside.exists() else "").partition(" ")
            if batch != self._batch:
                aside.write_text(f"{self._batch} {store}", "utf-8")
            elif began_on != store:
                raise ConfigError(
                    f"This batch began on {began_on}, so on {store} it could repeat its writes. Finish it there. "
                    f"If that store has only moved, or the batch makes no writes, delete {aside} and run again."
                )

    def unbind_store(self) -> None:
        """For a batch in which every question has its answer."""
        with self._writing():
            self._beside("store").unlink(missing_ok=True)

    def thread_of(self, question: Question) -> str:
        return f"batch-{self._batch}-{question.key}"

    def add(self, record: Json) -> None:
        # Not synced to disk: a line that a power cut loses is read from its thread again.
        with self._writing():
            self._file.write(_line(record))
            self._file.flush()
            if record["thread_id"] and not self._id_in_lines:
                os.fsync(self._file.fileno())
                self._id_in_lines = True
                self._keep_id()

    def _tidy(self) -> None:
        """Drop a torn last line and the errors that will be tried again, and renumber lines that have moved."""
        copy, changed = self._beside("new"), False
        try:
            with self._path.open("rb") as old, copy.open("wb") as new:
                shutil.copymode(self._path, copy)
                for number, line in enumerate(old, 1):
                    kept = self._keep(number, line)
                    new.write(kept)
                    changed |= kept != line
                new.flush()
                os.fsync(new.fileno())
            self._keep_id()  # The lines that have it may all be going.
            if changed:
                copy.replace(self._path)
        finally:
            copy.unlink(missing_ok=True)

    def _keep(self, number: int, line: bytes) -> bytes:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            torn = not line.endswith(b"\n") and _LINE_START.startswith(line.rstrip(b"\0")[: len(_LINE_START)])
            if torn or not line.strip():
                return b""
            record = None
        if not (isinstance(record, dict) and "id" in record and record.keys() & {"answer", "error"}):
            raise ConfigError(
                f"Line {number} of {self._shown} is not from a batch, so the file was left as it is. "
                "Name another file, or remove that line."
            )
        if thread := _THREAD.fullmatch(str(record.get("thread_id"))):
            self._batch = self._batch or thread["batch"]
        question = self._questions.find(thread and thread["key"], record["id"], record.get("question"))
        if "answer" not in record and (question or not thread):
            return b""
        self._id_in_lines |= bool(thread)
        if question is None:
            self.others += 1
        elif self._questions.mark_answered(question):
            self.answered += 1
            if record["id"] != question.id:
                return _line({**record, "id": question.id})
        return line if line.endswith(b"\n") else line + b"\n"

    def _keep_id(self) -> None:
        aside = self._beside("id")
        if self._id_in_lines:
            aside.unlink(missing_ok=True)
            return
        found = aside.read_text() if aside.exists() and self._path.exists() else None
        self._batch = self._batch or found or secrets.token_hex(6)
        if found != self._batch:
            with aside.open("w") as file:
                file.write(self._batch)
                file.flush()
                os.fsync(file.fileno())

    def _beside(self, suffix: str) -> Path:
        return self._path.with_name(f".{self._path.name}.{suffix}")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"Cannot write {self._shown}: {error.strerror}. Put that right, and run again.") from None


def _line(record: Json) -> bytes:
    text = json.dumps(record, ensure_ascii=False)
    # Some readers end a line at these too. A lone surrogate's backslash form is its JSON escape.
    text = re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode(errors="backslashreplace") + b"\n"

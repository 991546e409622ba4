"""A batch's output, which is also its record of what is done."""

import json
import os
import re
import secrets
import shutil
from collections import Counter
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
    """A batch's output file, with one JSON line for each question.

    Entering the context locks the file, and cleans up what an earlier run of the batch left in it.

    Each question's thread is named after the batch's id, so a rerun finds the same threads and a new output file starts
    new ones. The id is read back from the lines' thread ids. Until there is such a line, a hidden file beside the
    output holds it.
    """

    def __init__(self, path: Path, questions: Questions) -> None:
        self._given_path, self._path, self._questions = path, path.resolve(), questions
        self._batch_id: str | None = None
        self._id_in_lines = False
        self.answered = 0
        """How many of the questions had an answer at the start."""
        self.answered_by: Counter[str | None] = Counter()
        """How many of those answers each model gave. Release 0.1.0 did not record the model."""
        self.unmatched_lines = 0
        """How many lines are about questions that the input no longer has."""

    def __enter__(self) -> Self:
        if str(self._given_path) == "-" or (self._given_path.exists() and not self._given_path.is_file()):
            raise ConfigError(f"{self._given_path} is not a file. Name one for the answers, such as answers.jsonl.")
        with self._translate_os_errors(), ExitStack() as stack:
            if self._path.exists() and self._path.samefile(self._questions.path):
                raise ConfigError(f"{self._given_path} is the file of questions. Name another for the answers.")
            try:
                stack.enter_context(FileLock(self._sidecar("lock"), timeout=0))
            except Timeout:
                raise ConfigError(f"Another batch is writing to {self._given_path}. Wait for it, or stop it.") from None
            if self._path.exists():
                self._clean_up()
            else:
                self._save_batch_id()
            self._file = stack.enter_context(self._path.open("ab"))
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._translate_os_errors():
            self._resources.close()

    def bind_store(self, store: str) -> None:
        """Record which store the batch runs on, or raise `ConfigError` if it began on another.

        Only that store's journal knows which writes the batch has made.
        """
        sidecar = self._sidecar("store")
        with self._translate_os_errors():
            batch, _, began_on = (sidecar.read_text("utf-8") if sidecar.exists() else "").partition(" ")
            if batch != self._batch_id:
                sidecar.write_text(f"{self._batch_id} {store}", "utf-8")
            elif began_on != store:
                raise ConfigError(
                    f"This batch began on {began_on}, so on {store} it could repeat its writes. Finish it there. "
                    f"If that store has only moved, or the batch makes no writes, delete {sidecar} and run again."
                )

    def unbind_store(self) -> None:
        """Forget which store the batch ran on. Call it once every question has its answer."""
        with self._translate_os_errors():
            self._sidecar("store").unlink(missing_ok=True)

    def thread_of(self, question: Question) -> str:
        """Return the id of a question's thread, which is the same in every run of this batch."""
        return f"batch-{self._batch_id}-{question.key}"

    def add(self, record: Json) -> None:
        """Append one record to the file."""
        # There is no need to sync each line: if a power cut loses one, a rerun reads the answer from its thread.
        with self._translate_os_errors():
            self._file.write(_line(record))
            self._file.flush()
            if record["thread_id"] and not self._id_in_lines:
                os.fsync(self._file.fileno())
                self._id_in_lines = True
                self._save_batch_id()

    def _clean_up(self) -> None:
        """Drop a truncated last line and the errors that will be retried, and update the ids of moved questions."""
        copy, changed = self._sidecar("new"), False
        try:
            with self._path.open("rb") as old, copy.open("wb") as new:
                shutil.copymode(self._path, copy)
                for number, line in enumerate(old, 1):
                    kept = self._clean_line(number, line)
                    new.write(kept)
                    changed |= kept != line
                new.flush()
                os.fsync(new.fileno())
            self._save_batch_id()  # Before replacing the file, since every line that has the id may have been dropped.
            if changed:
                copy.replace(self._path)
        finally:
            copy.unlink(missing_ok=True)

    def _clean_line(self, number: int, line: bytes) -> bytes:
        """Count one existing line, and return what to write in its place: itself, a corrected line, or nothing."""
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            is_truncated = not line.endswith(b"\n") and _LINE_START.startswith(line.rstrip(b"\0")[: len(_LINE_START)])
            if is_truncated or not line.strip():
                return b""
            record = None
        if not (isinstance(record, dict) and "id" in record and record.keys() & {"answer", "error"}):
            raise ConfigError(
                f"Line {number} of {self._given_path} is not from a batch, so the file was left as it is. "
                "Name another file, or remove that line."
            )
        if thread := _THREAD.fullmatch(str(record.get("thread_id"))):
            self._batch_id = self._batch_id or thread["batch"]
        question = self._questions.find(thread and thread["key"], record["id"], record.get("question"))
        if "answer" not in record and (question or not thread):
            return b""
        self._id_in_lines |= bool(thread)
        if question is None:
            self.unmatched_lines += 1
        elif self._questions.mark_answered(question):
            self.answered += 1
            self.answered_by[model if isinstance(model := record.get("model"), str) else None] += 1
            if record["id"] != question.id:
                return _line({**record, "id": question.id})
        return line if line.endswith(b"\n") else line + b"\n"

    def _save_batch_id(self) -> None:
        """Settle the batch's id, and keep it in a hidden file for as long as no line of the output has it."""
        sidecar = self._sidecar("id")
        if self._id_in_lines:
            sidecar.unlink(missing_ok=True)
            return
        found = sidecar.read_text() if sidecar.exists() and self._path.exists() else None
        self._batch_id = self._batch_id or found or secrets.token_hex(6)
        if found != self._batch_id:
            with sidecar.open("w") as file:
                file.write(self._batch_id)
                file.flush()
                os.fsync(file.fileno())

    def _sidecar(self, suffix: str) -> Path:
        return self._path.with_name(f".{self._path.name}.{suffix}")

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(
                f"Cannot write {self._given_path}: {error.strerror}. Put that right, and run again."
            ) from None


def _line(record: Json) -> bytes:
    text = json.dumps(record, ensure_ascii=False)
    # Escape the characters that some readers take for line ends. `backslashreplace` gives a lone surrogate its JSON
    # escape.
    text = re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode(errors="backslashreplace") + b"\n"

"""Searching the Markdown and text files in a folder."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pegboard.errors import ConfigError
from pegboard.search.index import HybridIndex
from pegboard.search.passages import TextPassage, split
from pegboard.search.words import spell_out

MARKDOWN = (".md", ".markdown", ".mdx")
SUFFIXES = (*MARKDOWN, ".txt", ".rst")
MAX_FILE_BYTES = 5 * 2**20
MAX_FOLDER_BYTES = 100 * 2**20
MAX_FILES = 20_000
WAIT_SECONDS = 10
"""For how long after a change a search waits for embeddings. Later searches use keywords until they are ready."""

_NOT_DOCUMENTS = ("node_modules", "__pycache__", "site-packages")
_MIN_SIMILARITY = 0.2
# This is about as much text as the embedding model reads at once.
_MEANING_CHARS = 500
# The coarsest resolution of modification times on a file system in common use (FAT).
_TICK_SECONDS = 2


@dataclass(frozen=True)
class _File:
    version: object = field(compare=False)
    passages: list[TextPassage]
    problem: str | None = None


@dataclass(frozen=True)
class SearchResult:
    """The passages that match a query, and the files that could not be searched."""

    passages: list[tuple[str, TextPassage]]
    """Best first, each with its file's path inside the folder."""
    unread: dict[str, str]
    """The reason that each file was left out, by its path. A folder with no files to search is listed too."""


class FolderIndex:
    """An index of the documents under a folder. Each search first picks up the files that have changed."""

    def __init__(self, folder: Path) -> None:
        self._root = folder.resolve()
        self._check_root()
        self._lock = threading.Lock()
        self._files: dict[str, _File] = {}
        self._passages: list[tuple[str, TextPassage]] = []
        self._index: HybridIndex | None = None
        self._wait_until = 0.0

    def search(self, query: str, limit: int) -> SearchResult:
        """Return up to `limit` passages that match the query."""
        with self._lock:
            self._refresh()
            files, passages, index = self._files, self._passages, self._index
        wait = self._wait_until - time.monotonic()
        ranked = index.rank(query, limit, wait_seconds=wait, min_similarity=_MIN_SIMILARITY) if index else []
        unread = {name: file.problem for name, file in files.items() if file.problem}
        # Say so, or a folder of PDFs would seem to have been searched without a match.
        if not files:
            unread[f"{self._root.name}/"] = f"it has no files that end in {', '.join(SUFFIXES)}"
        return SearchResult([passages[at] for at in ranked], unread)

    def _check_root(self) -> None:
        if not self._root.is_dir():
            raise ConfigError(f"{self._root} is not a folder. Name a folder of Markdown or text files.")

    def _refresh(self) -> None:
        self._check_root()
        files = {name: self._read(name, info) for name, info in self._list().items()}
        if files != self._files:
            self._passages = passages = [(name, passage) for name, file in files.items() for passage in file.passages]
            semantic_fields = [_semantic_fields(*each) for each in passages]
            names = [name for name, _ in passages]
            self._index = (
                HybridIndex(lambda: [_keyword_fields(*each) for each in passages], semantic_fields, names)
                if passages
                else None
            )
            self._wait_until = time.monotonic() + WAIT_SECONDS
        self._files = files

    def _list(self) -> dict[str, os.stat_result]:
        found, size = {}, 0
        for path in self._walk():
            try:
                info = path.lstat()
            # The file was deleted after it was listed.
            except OSError:
                continue
            # Links are never followed. What one points to inside the folder is found under its own name.
            if stat.S_ISREG(info.st_mode):
                found[path.relative_to(self._root).as_posix()] = info
                size += info.st_size if info.st_size <= MAX_FILE_BYTES else 0
            if len(found) > MAX_FILES or size > MAX_FOLDER_BYTES:
                raise ConfigError(
                    f"{self._root} has more than {MAX_FILES:,} documents or {MAX_FOLDER_BYTES >> 20} MiB of them. "
                    "Name a smaller folder."
                )
        return found

    def _walk(self) -> Iterator[Path]:
        for folder, folders, names in os.walk(self._root):
            inner = (Path(folder, name) for name in sorted(folders) if name[0] != "." and name not in _NOT_DOCUMENTS)
            # os.walk would follow a Windows junction.
            folders[:] = [path.name for path in inner if Path(os.path.realpath(path)) == path]
            yield from (
                Path(folder, name) for name in sorted(names) if name[0] != "." and name.lower().endswith(SUFFIXES)
            )

    def _read(self, name: str, info: os.stat_result) -> _File:
        # A file that changed within the last tick may change again and look the same, so it is read afresh.
        settled = abs(time.time() - info.st_mtime) > _TICK_SECONDS
        version = (info.st_mtime_ns, info.st_ctime_ns, info.st_size, info.st_ino) if settled else object()
        if name in self._files and self._files[name].version == version:
            return self._files[name]
        if info.st_size > MAX_FILE_BYTES:
            return _File(version, [], f"it is over {MAX_FILE_BYTES >> 20} MiB")
        try:
            with (self._root / name).open(encoding="utf-8-sig") as file:
                if not os.path.samestat(info, os.fstat(file.fileno())):
                    return _File(object(), [], "it was being replaced")
                text = file.read(MAX_FILE_BYTES)
        except UnicodeDecodeError:
            text = "\0"
        except OSError as error:
            return _File(object(), [], error.strerror or "it cannot be read")
        if "\0" in text:
            return _File(version, [], "it is not UTF-8 text; save it as UTF-8")
        return _File(version, list(split(text, markdown=name.lower().endswith(MARKDOWN))))


def _keyword_fields(name: str, passage: TextPassage) -> list[tuple[str, float]]:
    return [(passage.text, 1), (passage.heading, 1.5), (name.rpartition(".")[0], 1)]


def _semantic_fields(name: str, passage: TextPassage) -> list[tuple[str, float]]:
    text = " ".join(passage.text.split())
    parts = [text[start : start + _MEANING_CHARS] for start in range(0, len(text), _MEANING_CHARS)]
    title = passage.heading or spell_out(name.rpartition(".")[0])
    return [(title, 0.3), *((part, len(part) / len(text)) for part in parts)]

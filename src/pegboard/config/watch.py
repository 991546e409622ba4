"""Following a file that a person edits while the program runs.

The path is polled with `stat`. That sees every way of saving (in place, by a rename, through a link that is swapped),
and works on network drives and in containers, where file events do not arrive.
"""

import codecs
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from pegboard.errors import ConfigError
from pegboard.redaction.secrets import get_logger

T = TypeVar("T")

log = get_logger(__name__)

POLL_SECONDS = 0.5
QUIET_SECONDS = 0.25
"""How long a file must stay the same before it is read. Half of a TOML or `.env` file can be valid."""
MAX_WAIT_SECONDS = 1
"""How long to wait for a file that keeps changing, or that an editor has emptied or moved away to save it."""
MAX_BLANK_BYTES = 64


class _Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int


class WatchedFile(Generic[T]):
    """The last good value of a file. Any thread may use it.

    `read` turns the file into a value, or raises `ConfigError`. The first time, that error goes to the caller.
    """

    def __init__(self, path: Path, read: Callable[[Path], T]) -> None:
        self.path, self._read = path, read
        self._lock = threading.Lock()
        self._stamp = _stamp(path)
        self._had_text = self._has_text(self._stamp)
        self.value = read(path)
        self.problem: str | None = None
        """Why the file as it is now is not in use. Each problem is logged once."""

    @property
    def stale(self) -> bool:
        """Whether the file has changed since it was last read."""
        return _stamp(self.path) != self._stamp

    def refresh(self) -> bool:
        """Read the file if it has changed, waiting for the save to end. Return whether its value was taken."""
        with self._lock:
            deadline = time.monotonic() + MAX_WAIT_SECONDS
            while (stamp := _stamp(self.path)) != self._stamp and time.monotonic() < deadline:
                time.sleep(QUIET_SECONDS)
                may_come_back = not self._has_text(stamp) and time.monotonic() < deadline
                if may_come_back or stamp != _stamp(self.path):
                    continue
                try:
                    value = self._read_whole(stamp)
                except ConfigError as error:
                    self._stamp = stamp
                    self._report(f"{error} Until it is fixed, the last good version stays in use.")
                    return False
                if stamp == _stamp(self.path):  # Or else another save began during the reading.
                    self.value, self.problem = value, None
                    self._stamp, self._had_text = stamp, self._has_text(stamp)
                    return True
            return False

    def _read_whole(self, stamp: _Stamp | None) -> T:
        # An empty file is valid, but it is also what a save that failed or is not over leaves behind.
        if self._had_text and not self._has_text(stamp):
            raise ConfigError(f"{self.path} is {'empty' if stamp else 'gone'}.")
        return self._read(self.path)

    def _has_text(self, stamp: _Stamp | None) -> bool:
        if stamp is None or stamp.size > MAX_BLANK_BYTES:
            return stamp is not None
        try:
            return bool(self.path.read_bytes().removeprefix(codecs.BOM_UTF8).strip())
        except OSError:
            return True  # Reading it in earnest will say why it cannot be.

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            log.warning("%s", problem)


@contextmanager
def polling(check: Callable[[], object]) -> Iterator[None]:
    """Call `check` every `POLL_SECONDS`, on a thread of its own, while the block runs."""
    done = threading.Event()

    def poll() -> None:
        while not done.wait(POLL_SECONDS):
            try:
                check()
            except Exception:
                log.exception("A changed file could not be applied")

    thread = threading.Thread(target=poll, name=__name__, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _stamp(path: Path) -> _Stamp | None:
    try:
        found = path.stat()
    except OSError:
        return None
    if not stat.S_ISREG(found.st_mode):  # A pipe, as from a shell's `<(...)`, can be read only once.
        return None
    # The time of the last change counts too, since a copy or a restore may keep the size and the modified time.
    return _Stamp(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

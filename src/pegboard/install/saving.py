"""Save files atomically, with a backup, and never over another program's change."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from pegboard.config.folders import config_folder, make_private
from pegboard.errors import ConfigError
from pegboard.install.documents import read_bytes
from pegboard.install.errors import ChangedError


@dataclass(frozen=True)
class Change:
    """One file's content before and after a change. None means that the file does not exist."""

    path: Path
    before: bytes | None
    after: bytes | None
    private: bool = True
    """Whether a new file is readable by its owner alone. An existing file keeps its mode."""


def save(changes: Sequence[Change]) -> dict[Path, Path]:
    """Make all of the changes in order, or none of them. Return the backup's path for each file that existed."""
    done: list[Change] = []
    backups: dict[Path, Path] = {}
    try:
        for change in changes:
            try:
                backups[change.path] = _back_up(change)
                _write(change)
            except OSError as error:
                raise ConfigError(f"Cannot write {change.path}: {error.strerror}. Nothing was changed.") from None
            done.append(change)
    except BaseException:
        for change in reversed(done):
            _write(replace(change, before=change.after, after=change.before))
        for backup in backups.values():
            backup.unlink()
        raise
    return {change.path: backups[change.path] for change in changes if change.before is not None}


def earlier_versions(path: Path, content: bytes | None) -> Iterator[bytes | None]:
    """Yield a file's earlier contents from its backups, newest first, with None if it did not exist.

    This stops at the most recent change that was not Pegboard's.
    """
    for backup in sorted(_backups_of(path).glob("[0-9]*"), reverse=True):
        if not backup.stem.endswith(_digest(content or b"")):
            return
        content = backup.read_bytes() if backup.suffix == ".bak" else None
        yield content


def is_read_only(path: Path) -> bool:
    """Return whether a file exists and is not to be written, even by root."""
    return path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222)


def _back_up(change: Change) -> Path:
    # The name has the digest of the new content, by which `earlier_versions` detects other programs' edits. Backups are
    # not kept beside the file, where a copy with API keys in it could be committed.
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{_digest(change.after or b'')}"
    backup = _backups_of(change.path) / f"{name}.{'absent' if change.before is None else 'bak'}"
    _write(Change(backup, None, change.before or b""))
    return backup


def _backups_of(path: Path) -> Path:
    return config_folder() / "backups" / f"{path.name.lstrip('.')}-{_digest(os.fsencode(path))}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _write(change: Change) -> None:
    target = change.path.resolve()  # Write through a symbolic link, and do not replace it.
    if change.after is None:
        _check_unchanged(change)
        target.unlink()
        if target.parent.name == ".pegboard":
            with suppress(OSError):  # The folder is not empty.
                target.parent.rmdir()
        return
    if is_read_only(target):
        raise ConfigError(f"{change.path} is read-only. Make it writable, or copy the entry in where it comes from.")
    if change.private:
        make_private(target.parent)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(change.after)
            file.flush()
            os.fsync(descriptor)
        if target.exists():
            _copy_access(target.stat(), temporary)
        elif not change.private:
            temporary.chmod(target.parent.stat().st_mode & 0o666)
        _check_unchanged(change)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, temporary: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(temporary, old.st_uid, old.st_gid)
    temporary.chmod(stat.S_IMODE(old.st_mode))


def _check_unchanged(change: Change) -> None:
    if read_bytes(change.path) != change.before:
        raise ChangedError(f"{change.path} was changed meanwhile, so nothing was written. Run the command again.")

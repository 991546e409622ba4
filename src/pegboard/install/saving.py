"""Write files whole or not at all, never over someone else's change, and keep what was there."""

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


class ChangedError(ConfigError):
    """A file is no longer as it was read."""


@dataclass(frozen=True)
class Change:
    """None stands for no file."""

    path: Path
    before: bytes | None
    after: bytes | None
    private: bool = True
    """Whether a new file is for its owner alone. One that exists keeps its mode."""


def save(changes: Sequence[Change]) -> dict[Path, Path]:
    """Make all the changes, in order, or none. Gives the backup of each file that existed."""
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
    """What the file held before, newest first, as far back as no one but Pegboard has changed it."""
    for backup in sorted(_backups_of(path).glob("[0-9]*"), reverse=True):
        if not backup.stem.endswith(_digest(content or b"")):
            return
        content = backup.read_bytes() if backup.suffix == ".bak" else None
        yield content


def _back_up(change: Change) -> Path:
    # Not beside the file, where a copy with its keys could be committed.
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{_digest(change.after or b'')}"
    backup = _backups_of(change.path) / f"{name}.{'absent' if change.before is None else 'bak'}"
    _write(Change(backup, None, change.before or b""))
    return backup


def _backups_of(path: Path) -> Path:
    return config_folder() / "backups" / f"{path.name.lstrip('.')}-{_digest(os.fsencode(path))}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _write(change: Change) -> None:
    target = change.path.resolve()  # A link stays a link.
    if change.after is None:
        _check(change)
        target.unlink()
        if target.parent.name == ".pegboard":
            with suppress(OSError):  # It holds something else too.
                target.parent.rmdir()
        return
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise ConfigError(f"{change.path} is read-only. Make it writable, or copy the entry in where it comes from.")
    if change.private:
        make_private(target.parent)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(change.after)
            file.flush()
            os.fsync(descriptor)
        if target.exists():
            _copy_access(target.stat(), draft)
        elif not change.private:
            draft.chmod(target.parent.stat().st_mode & 0o666)
        _check(change)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(old: os.stat_result, draft: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(draft, old.st_uid, old.st_gid)
    draft.chmod(stat.S_IMODE(old.st_mode))


def _check(change: Change) -> None:
    if read_bytes(change.path) != change.before:
        raise ChangedError(f"{change.path} was changed meanwhile, so nothing was written. Run the command again.")

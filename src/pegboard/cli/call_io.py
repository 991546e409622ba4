"""What `pegboard call` reads and writes, whichever process runs the call. It imports nothing that is slow to load."""

import itertools
import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

from pegboard.cli.terminal import print_error, print_json, print_note, print_result
from pegboard.errors import ConfigError

STDIN = "-"
MAX_STDIN_BYTES = 64 * 2**20


@cache
def read_stdin() -> str:
    """Return all of stdin as text. It is read once, and kept for a call that has to start over."""
    if sys.stdin is None:
        return ""
    if sys.stdin.isatty():
        print_note("Type the arguments as a JSON object, then Ctrl-D.")
    data = sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        raise ConfigError(f"The arguments on stdin are over {MAX_STDIN_BYTES >> 20} MiB.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeError:
        raise ConfigError("The arguments on stdin are not UTF-8 text. Convert them first.") from None


def make_folder(save: str | None) -> None:
    """Create the folder for `--save`. Do it before the call, so that a mistake in it loses no result."""
    if save is None:
        return
    import tempfile

    try:
        _folder(save).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=_folder(save)).close()
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise ConfigError(f"Cannot save in {save}: {cause}. The tool was not called.") from None


def show(report: dict[str, Any], as_json: bool, save: str | None) -> int:
    """Print the report of a call, save its binary blocks if asked to, and return the exit status."""
    content, saved, failures = list(report["content"]), [], []  # A copy, since the trace may not be written yet.
    for index, name in report["files"] if save is not None else ():
        try:
            content[index] = _save(content[index], _folder(save or "") / name)
            saved.append(content[index]["path"])
        except (OSError, ValueError) as error:
            failures.append(f"Could not save {name}: {getattr(error, 'strerror', 'its content is not base64')}.")
    for note in report["notes"]:
        print_note(note, fg="yellow")
    if as_json:
        print_json({key: report[key] for key in ("text", "data", "is_error")} | {"content": content})
    else:
        (print_error if report["is_error"] else print_result)(report["text"])
        for path in saved:
            print_result(f"Saved {path}")
        if report["files"] and save is None:
            print_note("To keep the binary content as files, add --save DIR.")
    for failure in failures:
        print_error(failure)
    return int(report["is_error"] or bool(failures))


def _folder(save: str) -> Path:
    return Path(os.path.expanduser(save))  # noqa: PTH111 (Path raises for `~name` of no user; shells leave `--save=~`)


def _save(block: dict[str, Any], wanted: Path) -> dict[str, Any]:
    """Write a block's bytes to a new file. Return a copy of the block with that file's `path` in their place."""
    from base64 import b64decode

    holder, key = (block["resource"], "blob") if block.get("resource") else (block, "data")
    # Some servers send a data URL, wrap the lines, use the URL-safe alphabet, or leave out the padding.
    text = "".join(re.sub(r"\Adata:[^,]*,", "", holder[key]).split()).rstrip("=")
    data = b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    for number in itertools.count(1):
        path = wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}")
        try:
            with path.open("xb") as file:
                file.write(data)
        except FileExistsError:
            continue
        break
    rest = {name: value for name, value in holder.items() if name != key}
    return (rest if holder is block else block | {"resource": rest}) | {"path": str(path)}

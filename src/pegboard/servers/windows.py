"""Starting a batch file such as `npx.cmd`, whose arguments `cmd.exe` reads before the program does."""

import re
from collections.abc import Sequence


def is_batch_file(command: str) -> bool:
    """Whether a command is a `.cmd` or `.bat` file, which Windows runs through `cmd.exe`."""
    return command.lower().endswith((".cmd", ".bat"))


def batch_command_line(words: Sequence[str]) -> str:
    """Return a command line for `cmd.exe /c`, quoted so that the program receives these words unchanged."""
    if any("\n" in word or "\r" in word for word in words):
        raise ValueError("a batch file cannot take an argument with a line break")
    return " ".join(word if re.fullmatch(r"[\w@./:\\+-]+", word) else _quoted(word) for word in words)


def _quoted(word: str) -> str:
    # Inside quotes `&`, `^` and `|` are plain, however often the line is read again. A doubled quote stays inside.
    word = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word)
    # Quotes do not stop the expansion of `%NAME%`. So each `%` is followed by `%cd:~,%`, which expands to nothing.
    return '"' + word.replace("%", "%%cd:~,%") + '"'

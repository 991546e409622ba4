"""Placeholders for the folders that differ from one run or machine to the next."""

import os
import re
import tempfile
from pathlib import Path

from pegboard._text import each_string
from pegboard.tools import Json

_PLACEHOLDER = re.compile(r"<(!*(?:cwd|home|tmp\d+))>")
"""Text that only looks like a placeholder gets a `!`, which a replay takes out again."""
_START, _END = r"(?<![\w.-])", r"(?![\w-]|\.\w)"
# The names that pytest's `tmp_path` and the `tempfile` module give.
_MADE_UP = r"pytest-of-[^/\\\s]+[/\\]pytest-\d+[/\\](?:popen-gw\d+[/\\])?[\w-]+|(?:tmp|[\w.-]+[_-])[a-z0-9_]{8}"


class Folders:
    """Maps the working folder to `<cwd>`, the home to `<home>`, and temporary folders to `<tmp1>`, `<tmp2>`...

    The numbers follow the order in which the folders are first seen. `recorded` is the text of the file to replay.
    """

    def __init__(self, recorded: str | None) -> None:
        roots = {tempfile.gettempdir(), os.path.realpath(tempfile.gettempdir()), "/tmp"}
        temporary = rf"(?:{'|'.join(map(re.escape, sorted(roots)))})[/\\](?:{_MADE_UP})"
        # A folder as short as /app is more likely to be named for its own sake.
        self._paths = {
            name: str(path)
            for name, path in (("<cwd>", Path.cwd()), ("<home>", Path.home()))
            if (len(path.parts) > 2 if recorded is None else name in recorded)
        }
        self._names = {path: name for name, path in reversed(self._paths.items())}
        self._count = 0
        known = sorted(self._names, key=len, reverse=True)
        inside = [re.escape(path) for path in known if re.match(temporary, path)]
        self._pattern = re.compile(f"{_START}(?:{'|'.join([*inside, temporary, *map(re.escape, known)])}){_END}")
        self._hints = (*roots, *known)

    def masked(self, value: Json) -> Json:
        """Return plain data with placeholders for its folders."""

        def mask(text: str) -> str:
            text = _PLACEHOLDER.sub(r"<!\1>", text)
            # Looking for the fixed parts first is far quicker than the pattern, on a long history or an image.
            return self._pattern.sub(self._name, text) if any(hint in text for hint in self._hints) else text

        return dict(each_string(value, mask))

    def restored(self, value: Json) -> Json:
        """Return plain data with this run's folders for its placeholders."""
        return dict(each_string(value, lambda text: _PLACEHOLDER.sub(self._path, text)))

    def _name(self, found: re.Match[str]) -> str:
        if found[0] not in self._names:
            self._count += 1
            while f"<tmp{self._count}>" in self._paths:
                self._count += 1
            self._add(f"<tmp{self._count}>", found[0])
        return self._names[found[0]]

    def _path(self, found: re.Match[str]) -> str:
        if found[1].startswith("!"):
            return f"<{found[1][1:]}>"
        if found[0] not in self._paths:  # A folder that a server made for itself, and so is nowhere in this run.
            self._add(found[0], str(Path(tempfile.gettempdir(), f"replayed-{found[0][4:-1]:0>8}")))
        return self._paths[found[0]]

    def _add(self, name: str, path: str) -> None:
        self._names[path], self._paths[name] = name, path

"""Names that every provider accepts. They are only ever looked up, never split."""

import hashlib
import re
import secrets
import unicodedata
from collections.abc import Sequence

_SAFE = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]*")


def tool_name(server: str | None, remote_name: str, limit: int = 64) -> str:
    """`server__tool`, or where that is unsafe or ambiguous, a variant that depends on nothing but the two names."""
    name = remote_name if server is None or remote_name.startswith(f"{server}__") else f"{server}__{remote_name}"
    # Server `a__b` with tool `c` would read the same as server `a` with tool `b__c`.
    ambiguous = server is not None and "__" in f"{server}_"
    if len(name) <= limit and _SAFE.fullmatch(name) and not ambiguous:
        return name
    return _variant(server, remote_name, limit)


def assign_names(pairs: Sequence[tuple[str | None, str]], limit: int = 64) -> list[str]:
    """A distinct name for each (server, remote name). Their order decides nothing, unless a pair is repeated."""
    names = [tool_name(server, remote_name, limit) for server, remote_name in pairs]
    taken = set(names)
    if len(taken) == len(names):
        return names

    def claim(index: int) -> tuple[int, str, str]:
        # A function keeps its name; then the tool that is exactly `server__tool`.
        server, remote_name = pairs[index]
        exact = remote_name if server is None else f"{server}__{remote_name}"
        return (2 if exact != names[index] else server is not None), server or "", remote_name

    kept: set[str] = set()
    for index in sorted(range(len(pairs)), key=claim):
        if names[index] in kept:
            attempt = 0
            while (name := _variant(*pairs[index], limit, attempt)) in taken:
                attempt += 1
            names[index] = name
            taken.add(name)
        kept.add(names[index])
    return names


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def plain_letters(text: str, keep: str = "") -> str:
    """Text in ASCII letters, digits and `keep`, with accents dropped and `_` for all else."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.sub(rf"[^a-zA-Z0-9{keep}]+", "_", letters).strip("_")


def _variant(server: str | None, remote_name: str, limit: int, attempt: int = 0) -> str:
    mark = hashlib.sha256(ascii((server, remote_name, attempt)).encode()).hexdigest()[:6]
    room = limit - len(mark) - 1
    tool = plain_letters(remote_name.removeprefix(f"{server}__"), "-") or "tool"
    if server is None:
        stem = _lead(tool)
    else:
        # The tool's own name tells a model more, so the server's gives way first.
        prefix = _lead(plain_letters(server, "-") or "server")
        stem = f"{prefix[: max(room - len(tool) - 2, room // 4)].rstrip('_') or '_'}__{tool}"
    return f"{stem[:room]}_{mark}"


def _lead(name: str) -> str:
    return name if name[0].isalpha() else f"_{name}"

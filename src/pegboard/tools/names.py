"""Tool names that every provider accepts. A name is only ever looked up, never parsed to find its server."""

import hashlib
import re
import secrets
import unicodedata
from collections.abc import Sequence

HOST_NAME_LIMIT = 48
"""The longest name that the gateway shows. Providers allow 64, and a host adds a prefix such as `mcp__pegboard__`."""

_SAFE = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]*")


def tool_name(server: str | None, remote_name: str, limit: int = 64) -> str:
    """Return `server__tool`. If that is unsafe, too long or ambiguous, return a variant with a hash of both names."""
    name = remote_name if server is None or remote_name.startswith(f"{server}__") else f"{server}__{remote_name}"
    # Server `a__b` with tool `c` would read the same as server `a` with tool `b__c`.
    ambiguous = server is not None and "__" in f"{server}_"
    if len(name) <= limit and _SAFE.fullmatch(name) and not ambiguous:
        return name
    return _variant(server, remote_name, limit)


def name_prefix(server: str) -> str:
    """Return how the names of this server's tools begin on a board."""
    return tool_name(server, "x").rpartition("__")[0] + "__"


def assign_names(pairs: Sequence[tuple[str | None, str]], limit: int = 64) -> list[str]:
    """Return a distinct name for each (server, remote name) pair.

    The names do not depend on the order of the pairs, unless a pair is repeated.
    """
    names = [tool_name(server, remote_name, limit) for server, remote_name in pairs]
    taken = set(names)
    if len(taken) == len(names):
        return names

    def priority(index: int) -> tuple[int, str, str]:
        # In a clash, a function keeps the name. Failing that, the tool whose name is exactly `server__tool` does.
        server, remote_name = pairs[index]
        exact = remote_name if server is None else f"{server}__{remote_name}"
        return (2 if exact != names[index] else server is not None), server or "", remote_name

    kept: set[str] = set()
    for index in sorted(range(len(pairs)), key=priority):
        if names[index] in kept:
            attempt = 0
            while (name := _variant(*pairs[index], limit, attempt)) in taken:
                attempt += 1
            names[index] = name
            taken.add(name)
        kept.add(names[index])
    return names


def new_call_id() -> str:
    """Return a random id for a tool call, in a form that every provider accepts."""
    return f"call_{secrets.token_hex(12)}"


def plain_letters(text: str, keep: str = "") -> str:
    """Reduce text to ASCII letters, digits and `keep`. Accents are dropped, and anything else becomes `_`."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.sub(rf"[^a-zA-Z0-9{keep}]+", "_", letters).strip("_")


def _variant(server: str | None, remote_name: str, limit: int, attempt: int = 0) -> str:
    digest = hashlib.sha256(ascii((server, remote_name, attempt)).encode()).hexdigest()[:6]
    room = limit - len(digest) - 1
    tool = plain_letters(remote_name.removeprefix(f"{server}__"), "-") or "tool"
    if server is None:
        stem = _with_valid_start(tool)
    else:
        # The tool's own name tells a model more, so the server's is cut first.
        prefix = _with_valid_start(plain_letters(server, "-") or "server")
        stem = f"{prefix[: max(room - len(tool) - 2, room // 4)].rstrip('_') or '_'}__{tool}"
    return f"{stem[:room]}_{digest}"


def _with_valid_start(name: str) -> str:
    return name if name[0].isalpha() else f"_{name}"

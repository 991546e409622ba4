"""Deciding whether a model needs a result's structured content as well as its text."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pegboard.tools.tool import Json

BINARY = "[binary]"

_DATA_URI = re.compile(r"data:[^,\s]{0,200};base64,")
_BASE64 = re.compile(r"(?:[\w+/-]{60,}+(?:\r?\n)?)++[\w+/-]*+={0,2}\s*", re.ASCII)
_SHORTEST_BINARY = 512  # Cursors, keys and ids are written in base64 too, and a model needs them.
_CURSOR_NAME = re.compile(r"cursor|token|marker|bookmark|continu|scroll|^(next|prev|after|before)", re.IGNORECASE)
_LONGEST_CURSOR = 8192
_WORD = re.compile(r"-?\w+(?:[.:-]\w+)*")


def without_binary(data: Any, name: str = "") -> Any:
    """Return a copy of data with "[binary]" in place of base64.

    `name` is the field that holds the data. A long pagination cursor is recognized by that name, and kept.
    """
    match data:
        case dict():
            return {key: without_binary(value, str(key)) for key, value in data.items()}
        case list() | tuple():
            return [without_binary(item, name) for item in data]
        case str() if _is_binary(data) and not (len(data) <= _LONGEST_CURSOR and _CURSOR_NAME.search(name)):
            return BINARY
    return data


def repeats(data: Any, texts: list[str]) -> bool:
    """Whether the text is just the data as JSON. That is the usual case, and is quick to check."""
    return len(texts) == 1 and data in ((parsed := _parsed(texts[0])), {"result": parsed})


def adds_to(data: Any, texts: list[str], blocks: list[Json]) -> bool:
    """Whether the data holds a value that is in none of a result's blocks. Words are compared, in linear time."""
    in_text = set(_values([blocks, texts, list(map(_parsed, texts))])) | {BINARY}
    if not (missing := set(_values(data)) - in_text):
        return False
    words = {word for text in in_text for word in _words(text)}
    return not all(words.issuperset(_words(value) or [value]) for value in missing)


def _is_binary(text: str) -> bool:
    if _DATA_URI.match(text):
        return True
    # Text in one letter case, such as hexadecimal or DNA, is not base64.
    return len(text) >= _SHORTEST_BINARY and bool(_BASE64.fullmatch(text)) and text.lower() != text != text.upper()


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _values(data: Any) -> Iterator[str]:
    """Each string, number and boolean, as text."""
    pending = [data]
    while pending:
        match value := pending.pop():
            case dict():
                pending += value.values()
            case list() | tuple():
                pending += value
            case float():
                yield str(value).removesuffix(".0")
            case _ if value is not None and value != "":
                yield str(value)


def _words(text: str) -> list[str]:
    return [word.removesuffix(".0") for word in _WORD.findall(text.lower())]

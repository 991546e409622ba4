"""Paths in a small model's calls. Left free it invents them, so it may only pick among those that were named."""

import os
import re

from pegboard.agent.local.conversation import QUOTED
from pegboard.search.words import terms
from pegboard.tools.tool import Json

FILE_NAME = re.compile(r"(?<![^\s(\[\"'“‘`])[\w~.:/\\-]*\.[A-Za-z][A-Za-z0-9]{1,9}\b(?! files)")
_ARGUMENT = re.compile(r"(?:^|_)(?:file|path|dir|directory|folder|filename)s?$|[a-z](?:Path|File|Dir)s?$")
_FOLDER = re.compile(r"(\S+) (?:folder|directory)\b|\b(?:folder|directory) (\S+)")
_WORD = re.compile(r"[\w~.:/\\-]*[\w/]")
_HERE = {"this", "that", "the", "my", "current", "working", "here", "folder", "directory", "files", "file"}
_MOST = 100


def takes_paths(function: Json) -> bool:
    return any(map(_ARGUMENT.search, function.get("parameters", {}).get("properties", {})))


def named(request: str, earlier: str) -> list[str]:
    """Every path that the request may mean. One that names no file may mean a folder, or a file from earlier."""
    paths = [text[1:-1] for text in QUOTED.findall(request)]
    folders = [(before or after).strip("'\"`?,").rstrip("/") for before, after in _FOLDER.findall(request)]
    for match in FILE_NAME.finditer(request):
        # A name with spaces in it, and no quotes around it.
        words = request[: match.end()].split(" ")
        paths += [name for count in (2, 3, 4) if os.path.exists(name := " ".join(words[-count:]))]  # noqa: PTH110
        paths += [match[0], *(f"{folder}/{match[0]}" for folder in folders if folder.lower() not in _HERE)]
    if not FILE_NAME.search(request):
        words = [word for word in _WORD.findall(request) if terms(word) and word.lower() not in _HERE]
        paths += [*FILE_NAME.findall(earlier), *words, "."]
    return list(dict.fromkeys(paths))[-_MOST:]


def limited_to(function: Json, paths: list[str]) -> Json:
    """The tool, with a choice of `paths` for each argument that is one."""
    if not takes_paths(function):
        return function
    choice = {"type": "string", "enum": paths}
    properties = dict(function["parameters"]["properties"])
    for name in filter(_ARGUMENT.search, list(properties)):
        if properties[name].get("type") == "array" and properties[name].get("items", {}).get("type") == "string":
            properties[name] = {"type": "array", "items": choice}
        elif properties[name].get("type") == "string" and "enum" not in properties[name]:
            properties[name] = choice
    return function | {"parameters": function["parameters"] | {"properties": properties}}

"""The steps of `pegboard call` that are the same in the command and in the background process."""

import mimetypes
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from pegboard.tools import Json, ToolResult
from pegboard.tools.result import binary_blocks

_OF_ONE_CALL = ("tool", "arguments", "as_json", "save", "show_help")
_SUFFIXES = {"image/webp": ".webp", "audio/wav": ".wav", "audio/mp3": ".mp3", "audio/ogg": ".ogg"}
"""Common types that Python's own table lacks."""


def context_of(params: Mapping[str, Any], folder: str, environment: Mapping[str, str]) -> Json:
    """Return all that decides a command's board, apart from what is in files. `params` are its parsed options."""
    options = {name: repr(value) for name, value in params.items() if name not in _OF_ONE_CALL}
    return {"options": options, "folder": folder, "environment": environment}


def report_of(tool: str, result: ToolResult) -> Json:
    """Return a result as the plain data that `call_io.show` takes, with a file's name for each binary block."""
    binary = set(map(id, binary_blocks(result)))
    return {
        "text": replace(result, notes=()).text,
        "data": result.data,
        "is_error": result.is_error,
        "content": result.content,
        "notes": result.notes,
        "files": [
            (index, _file_name(tool, block)) for index, block in enumerate(result.content) if id(block) in binary
        ],
    }


def _file_name(tool: str, block: Json) -> str:
    """Name a file for its resource, or else for its tool. The server chose both, so only plain characters are kept."""
    holder = block.get("resource") or block
    uri = str(holder.get("uri") or "")
    own = PurePosixPath("" if uri.startswith("data:") else unquote(re.split(r"[?#]", uri)[0]).partition(":")[2])
    kind = str(holder.get("mimeType") or "").partition(";")[0].strip().lower()
    suffix = own.suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,10}", own.suffix) else None
    stem = _plain(own.stem) or _plain(tool.rpartition("__")[2]) or "file"
    return stem + (suffix or _SUFFIXES.get(kind) or mimetypes.guess_extension(kind) or ".bin")


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:50].strip("._-")

"""The socket of the background process, and plain blocking requests over it.

A message is one line of JSON. A request has `id`, `method` and `params`, and a notification has no `id`. A reply has
the request's `id` and a `result` or an `error`. Either side may send any of them.
"""

import json
import os
import socket
import stat
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pegboard.config.folders import data_folder
from pegboard.errors import ServerError

SUPPORTED = os.name == "posix"


def socket_path() -> Path:
    """Return the address of this user's background process. Each data folder has its own.

    It is not in that folder, since a socket's path must be short and on a local disk. Nor does it depend on `TMPDIR` or
    `XDG_RUNTIME_DIR`, which many hosts do not pass on to a gateway.
    """
    home = os.fsencode(data_folder().resolve())
    return Path(f"/tmp/pegboard-{os.getuid()}", f"{zlib.crc32(home):08x}{zlib.adler32(home):08x}.sock")


def check_private(folder: Path) -> None:
    """Raise `PermissionError` unless only this user can enter the folder. Keys are sent to the socket in it."""
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder that only you can use. Remove it")


def connect() -> socket.socket | None:
    """Connect to the background process, or return None if there is none. Raises `OSError` if it is out of reach."""
    if not SUPPORTED:
        return None
    path, connection = socket_path(), socket.socket(socket.AF_UNIX)
    try:
        check_private(path.parent)
        connection.connect(str(path))
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return None
        raise
    return connection


def encode(**message: Any) -> bytes:
    """Return a message as it is sent."""
    return json.dumps(message).encode() + b"\n"


def request(
    connection: socket.socket, method: str, params: Mapping[str, Any], **handlers: Callable[..., object]
) -> Any:
    """Send one request and wait for its result, while `handlers` take what the other side sends meanwhile.

    Raises `ServerError` for an error in reply, and `OSError` if the connection ends first.
    """
    connection.sendall(encode(id=0, method=method, params=params))
    with connection.makefile("rb") as lines:
        while (line := lines.readline()).endswith(b"\n"):
            message = json.loads(line)
            if "result" in message:
                return message["result"]
            if "error" in message:
                raise ServerError(message["error"]["message"])
            if handler := handlers.get(message["method"]):
                result = handler(**message["params"])
                if "id" in message:
                    connection.sendall(encode(id=message["id"], result=result))
    raise ConnectionResetError("it closed the connection")

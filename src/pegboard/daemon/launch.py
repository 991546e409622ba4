"""Starting the background process when there is none."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from pegboard.config.environment import inherited
from pegboard.config.folders import data_folder, make_private
from pegboard.daemon import channel

MODULE = "pegboard.cli.background"


def connect_or_start() -> socket.socket:
    """Connect to the background process, starting it if need be. Raises `OSError` if that cannot be done.

    The command opens the socket and hands it to the new process. So other commands can connect at once, and their
    requests wait in the socket until the process is ready.
    """
    import fcntl

    if connection := channel.connect():
        return connection
    path = channel.socket_path()
    path.parent.mkdir(mode=0o700, exist_ok=True)
    channel.check_private(path.parent)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if connection := channel.connect():  # Another command started it while this one waited for the lock.
            return connection
        path.unlink(missing_ok=True)  # A process that was killed leaves its socket behind.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            path.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
            _spawn(listener)
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(str(path))
            return connection
    finally:
        os.close(folder)


def log_path() -> Path:
    """Return the file that has the background process's own errors."""
    return data_folder() / "daemon.log"


def _spawn(listener: socket.socket) -> None:
    make_private(data_folder())
    with open(log_path(), "wb", opener=lambda path, flags: os.open(path, flags | os.O_APPEND, 0o600)) as log:
        # This returns at once: the process forks, so that it is no child of the command.
        subprocess.run(
            [sys.executable, "-P", "-m", MODULE, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=_environment(),
            start_new_session=True,
        )


def _environment() -> dict[str, str]:
    """Return what the process needs to run and to reach the network. It outlives the command, so it gets no more."""
    variables = inherited(("PYTHON*", "LD_LIBRARY_PATH", "PEGBOARD_REDIS_URL"))
    # It runs in another folder, so relative paths are made absolute.
    if paths := variables.get("PYTHONPATH"):
        variables["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths.split(os.pathsep))
    if os.environ.get("PEGBOARD_HOME"):
        variables["PEGBOARD_HOME"] = str(data_folder())
    # Each kept server has the idle time that its own command asked for, so the pools must close none themselves.
    return variables | {"PEGBOARD_IDLE_SECONDS": "1e9"}

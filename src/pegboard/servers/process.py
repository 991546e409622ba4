"""The child process of a stdio server.

Nothing here imports the MCP SDK, so the process can start while the SDK is being imported.
"""

import asyncio
import errno
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self, cast

from pegboard.config.entry import ServerEntry
from pegboard.redaction.secrets import get_logger, redact
from pegboard.servers.loop import detach
from pegboard.servers.process_group import SPAWN_OPTIONS, ProcessGroup
from pegboard.servers.request import MAX_MESSAGE_BYTES, RequestFailed
from pegboard.servers.windows import batch_command_line, is_batch_file

log = get_logger(__name__)

GRACE_SECONDS = 2
STDERR_KEPT = 32_000
STDERR_SHOWN = 4_000
# The usual launchers come in a package of another name.
_PACKAGES = {"uvx": "uv (`pip install uv`)", "npx": "Node.js"}


class Process(asyncio.SubprocessProtocol):
    """A stdio server's process, with its three pipes and its exit status."""

    _process: asyncio.SubprocessTransport
    _stdin: asyncio.WriteTransport
    _group: ProcessGroup

    def __init__(self, name: str) -> None:
        self.name = name
        self.stdout = asyncio.StreamReader(limit=MAX_MESSAGE_BYTES)
        self.bytes_written = 0
        self._bytes_read: int | None = None
        self._stdin_read_end: int | None = None
        self._stderr = bytearray()
        self._exited, self._drained = asyncio.Event(), asyncio.Event()
        self._stopping: asyncio.Task[None] | None = None

    @classmethod
    async def spawn(cls, entry: ServerEntry) -> Self:
        """Start the command of a resolved entry. Raises `RequestFailed` with advice if it cannot be run."""
        process = cls(entry.name)
        try:
            await process._spawn(entry)
        except (OSError, ValueError) as error:
            if entry.cwd and not Path(entry.cwd).is_dir():
                problem = f"the folder {str(entry.cwd)!r} does not exist. Check the entry's `cwd`."
            elif isinstance(error, FileNotFoundError):
                package = _PACKAGES.get(str(entry.command), "it")
                problem = f"the command {entry.command!r} was not found. Install {package}, or give its full path."
            else:
                problem = f"running {entry.command!r} failed: {getattr(error, 'strerror', error)}."
                if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.ENOEXEC):
                    problem += " For a script, make its interpreter the command, as in `python server.py`."
            raise RequestFailed(entry.name, f"could not start: {problem}") from None
        return process

    async def _spawn(self, entry: ServerEntry) -> None:
        loop, environment, command = asyncio.get_running_loop(), entry.environment(), str(entry.command)
        options = {"env": environment, "cwd": entry.cwd, **SPAWN_OPTIONS}
        if sys.platform == "win32":
            command = shutil.which(command, path=environment.get("PATH")) or command  # `npx` is `npx.cmd`.
            if is_batch_file(command):
                line = batch_command_line([command, *entry.args])
                self._process, _ = await loop.subprocess_shell(lambda: self, line, **options)
            else:
                self._process, _ = await loop.subprocess_exec(lambda: self, command, *entry.args, **options)
            self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
        else:
            # Keep the child's end of the pipe open too. What is left in it shows which requests were never read.
            read_end, write_end = os.pipe()
            self._stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(write_end, "wb", 0))
            try:
                self._process, _ = await loop.subprocess_exec(
                    lambda: self, command, *entry.args, stdin=read_end, stderr=subprocess.PIPE, **options
                )
            except BaseException:
                self._stdin.abort()
                os.close(read_end)
                raise
            self._stdin_read_end = read_end
        self._group = ProcessGroup(self._process.get_pid())
        detach(self._stop_on_exit())

    @property
    def running(self) -> bool:
        """Whether the process is alive and has not been asked to stop."""
        return self._stopping is None and not self._exited.is_set()

    @property
    def stderr(self) -> str:
        """The end of what the process wrote to stderr, with secrets redacted."""
        return self.log[-STDERR_SHOWN:].strip()

    @property
    def log(self) -> str:
        """Like `stderr`, but as much as is kept."""
        text = redact(self._stderr.decode(errors="replace"))
        # A full buffer may begin in the middle of a secret, which redaction would miss, so its start is not shown.
        return (text[STDERR_SHOWN:] if len(self._stderr) == STDERR_KEPT else text).strip()

    @property
    def stderr_note(self) -> str:
        """A sentence for an error message that quotes the last lines of stderr. Empty if there are none."""
        tail = "\n".join(self.stderr[-1500:].splitlines()[-12:])
        return f" Its stderr ended with:\n{tail}" if tail else ""

    @property
    def exit_description(self) -> str:
        """How the process ended, as a phrase such as "exited with code 1"."""
        code = self._process.get_returncode()
        if code is not None and code < 0:
            return f"was ended by signal {-code} ({signal.strsignal(-code)})"
        return f"exited with code {code}"

    def write(self, line: bytes) -> None:
        """Queue a line for the process's stdin, without waiting for it to be read."""
        self._stdin.write(line)
        self.bytes_written += len(line)

    def may_have_read(self, offset: int) -> bool:
        """Whether the process may have read `offset` bytes of its stdin. Always true until it has been stopped."""
        return self._bytes_read is None or self._bytes_read >= offset

    async def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Close stdin, allow `grace` seconds for the process to exit, then kill it and whatever it started."""
        self._stopping = self._stopping or detach(self._stop(grace))
        await asyncio.shield(self._stopping)

    async def _stop_on_exit(self) -> None:
        await self._exited.wait()
        await self.stop()

    async def _stop(self, grace: float) -> None:
        piped = self.bytes_written - self._stdin.get_write_buffer_size()
        if not self._stdin.is_closing():
            self._stdin.abort()
        await _wait_at_most(grace, self._exited)
        await self._group.end(0.5 if self._exited.is_set() else GRACE_SECONDS)
        await _wait_at_most(1, self._drained)
        self._process.close()
        if sys.platform != "win32" and self._stdin_read_end is not None:
            os.set_blocking(self._stdin_read_end, False)
            with os.fdopen(self._stdin_read_end, "rb", 0) as unread:
                self._bytes_read = piped - len(unread.read() or b"")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self.stdout.feed_data(data)
        else:
            self._stderr += data
            del self._stderr[:-STDERR_KEPT]
            log.debug("%s wrote to stderr: %s", self.name, data.decode(errors="replace").rstrip())

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.stdout.feed_eof()

    def process_exited(self) -> None:
        self._exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drained.set()


async def _wait_at_most(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

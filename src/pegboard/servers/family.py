"""A server's process and all that it starts, tied to this process's life."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    SPAWN_OPTIONS: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}

    class Family:
        """A job object. Windows ends its members when the last handle closes, however this process ends."""

        def __init__(self, pid: int) -> None:
            self._job = win32job.CreateJobObject(None, "")
            limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
            limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)
            with suppress(win32api.error):  # It has ended already.
                process = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, pid)
                win32job.AssignProcessToJobObject(self._job, process)

        async def end(self, grace: float) -> None:
            self._job.Close()

else:
    SPAWN_OPTIONS: dict[str, Any] = {"start_new_session": True}

    WATCH = 'read _; kill -s TERM -- "-$1" && sleep 1 && kill -s KILL -- "-$1"'
    _lifelines: set[int] = set()

    class Family:
        """A process group, and a shell that ends the group when a pipe from this process closes.

        The kernel closes that pipe however this process ends, SIGKILL included, so no signal handler is needed.
        """

        def __init__(self, pid: int) -> None:
            self._group = pid
            theirs, self._lifeline = os.pipe()
            _lifelines.add(self._lifeline)
            self._watcher: subprocess.Popen[bytes] | None = None
            with suppress(OSError):  # A container may have no shell; there, all processes end with the first.
                self._watcher = subprocess.Popen(
                    ["/bin/sh", "-c", WATCH, "pegboard-watcher", str(pid)],
                    stdin=theirs,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={"PATH": os.defpath},
                    cwd="/",
                    start_new_session=True,
                )
            os.close(theirs)

        async def end(self, grace: float) -> None:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a signal to a group of zombies.
                os.killpg(self._group, signal.SIGTERM)
                for _ in range(int(grace * 100)):
                    await asyncio.sleep(0.01)
                    os.killpg(self._group, 0)
                os.killpg(self._group, signal.SIGKILL)
                await asyncio.sleep(0.02)
            if self._watcher:
                self._watcher.kill()
                self._watcher.wait()
            _lifelines.discard(self._lifeline)
            os.close(self._lifeline)

    def _after_fork() -> None:
        while _lifelines:
            os.close(_lifelines.pop())

    os.register_at_fork(after_in_child=_after_fork)

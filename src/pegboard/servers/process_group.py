"""A server's process and all that it starts, tied to this process's life."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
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

    # After its name in brackets, a process's `stat` has its state, parent, group and session.
    WATCH = """read _
        family=-$1
        for pid in $(cd /proc && echo [0-9]*); do
            read -r line < "/proc/$pid/stat" && set -- "$1" ${line##*) } && [ "$5" = "$1" ] && family="$family $pid"
        done
        kill -s TERM -- $family; sleep 1; kill -s KILL -- $family"""
    _lifelines: set[int] = set()

    class Family:
        """A session, and a shell that ends it when a pipe from this process closes.

        The kernel closes that pipe however this process ends, SIGKILL included, so no signal handler is needed.
        Wrappers such as `timeout` make a process group of their own. Where there is no /proc, only the first is found.
        """

        def __init__(self, pid: int) -> None:
            self._leader = pid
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
            groups = _signal(self._groups(), signal.SIGTERM)
            for _ in range(int(grace * 100) if groups else 0):
                await asyncio.sleep(0.01)
                if not (groups := _signal(groups, 0)):
                    break
            if _signal(groups, signal.SIGKILL):
                await asyncio.sleep(0.02)
            if self._watcher:
                self._watcher.kill()
                self._watcher.wait()
            _lifelines.discard(self._lifeline)
            os.close(self._lifeline)

        def _groups(self) -> set[int]:
            groups = {self._leader}
            for process in Path("/proc").glob("[0-9]*"):
                with suppress(OSError):
                    if os.getsid(int(process.name)) == self._leader:
                        groups.add(os.getpgid(int(process.name)))
            return groups

    def _signal(groups: set[int], number: int) -> set[int]:
        """The groups that were there to take it."""
        reached = set()
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a signal to a group of zombies.
                os.killpg(group, number)
                reached.add(group)
        return reached

    def _after_fork() -> None:
        while _lifelines:
            os.close(_lifelines.pop())

    os.register_at_fork(after_in_child=_after_fork)

"""Ending a server's process and all its descendants, even if this process is killed first."""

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

    class ProcessGroup:
        """A Windows job object. Its members are killed when its last handle closes, however this process ends."""

        def __init__(self, pid: int) -> None:
            self._job = win32job.CreateJobObject(None, "")
            limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
            limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)
            with suppress(win32api.error):  # It has ended already.
                process = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, pid)
                win32job.AssignProcessToJobObject(self._job, process)

        async def end(self, grace: float) -> None:
            """Kill every process in the job at once. Windows has no signal that would make `grace` useful."""
            self._job.Close()

else:
    SPAWN_OPTIONS: dict[str, Any] = {"start_new_session": True}

    # After its name in brackets, a process's `stat` has its state, parent, group and session.
    WATCHER_SCRIPT = """cd /; read _
        family=-$1
        for pid in $(cd /proc && echo [0-9]*); do
            read -r line < "/proc/$pid/stat" && set -- "$1" ${line##*) } && [ "$5" = "$1" ] && family="$family $pid"
        done
        kill -s TERM -- $family; sleep 1; kill -s KILL -- $family"""
    _watcher_pipes: set[int] = set()

    class ProcessGroup:
        """A POSIX session, with a watcher shell that kills its members when a pipe from this process closes.

        The kernel closes that pipe however this process ends, SIGKILL included, so no signal handler is needed. The
        whole session is searched because wrappers such as `timeout` make process groups of their own. Without /proc,
        only the leader's group is found.
        """

        def __init__(self, pid: int) -> None:
            self._leader = pid
            read_end, self._watcher_pipe = os.pipe()
            _watcher_pipes.add(self._watcher_pipe)
            self._watcher: int | None = None
            command = ["/bin/sh", "-c", WATCHER_SCRIPT, "pegboard-watcher", str(pid)]
            no_output = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
            streams: list[Any] = [(os.POSIX_SPAWN_DUP2, read_end, 0), *no_output]
            with suppress(OSError):  # A container may have no shell, but its processes all end when PID 1 does.
                # Not `Popen`, which blocks on a pipe: `langgraph dev` refuses that on any event loop.
                self._watcher = os.posix_spawn(
                    command[0], command, {"PATH": os.defpath}, file_actions=streams, setsid=True
                )
            os.close(read_end)

        async def end(self, grace: float) -> None:
            """Send SIGTERM to every process, and SIGKILL to those that are left after `grace` seconds."""
            groups = _signal(self._groups(), signal.SIGTERM)
            for _ in range(int(grace * 100) if groups else 0):
                await asyncio.sleep(0.01)
                if not (groups := _signal(groups, 0)):
                    break
            if _signal(groups, signal.SIGKILL):
                await asyncio.sleep(0.02)
            if self._watcher:
                with suppress(ChildProcessError):  # The program has reaped it, so its id may be another's by now.
                    if os.waitpid(self._watcher, os.WNOHANG) == (0, 0):
                        os.kill(self._watcher, signal.SIGKILL)
                        os.waitpid(self._watcher, 0)
            _watcher_pipes.discard(self._watcher_pipe)
            os.close(self._watcher_pipe)

        def _groups(self) -> set[int]:
            groups = {self._leader}
            # Not `Path.glob`, which `langgraph dev` refuses on any event loop.
            names = os.listdir("/proc") if sys.platform == "linux" else []  # noqa: PTH208
            for pid in map(int, filter(str.isdigit, names)):
                with suppress(OSError):
                    if os.getsid(pid) == self._leader:
                        groups.add(os.getpgid(pid))
            return groups

    def _signal(groups: set[int], number: int) -> set[int]:
        """Send a signal to each process group, and return the groups that still exist."""
        reached = set()
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a signal to a group of zombies.
                os.killpg(group, number)
                reached.add(group)
        return reached

    def _after_fork() -> None:
        while _watcher_pipes:
            os.close(_watcher_pipes.pop())

    os.register_at_fork(after_in_child=_after_fork)

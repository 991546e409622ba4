"""A real Postgres on loopback.

with Postgres() as server:
    url = server.new_database()
    server.restart()
"""

import itertools
import os
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from support.outside import free_port, wait_until

PASSWORD = "peg-pg-4f9a1c77"
NOBODY = 65534


def _is_root():
    return hasattr(os, "geteuid") and os.geteuid() == 0


def _programs():
    """The folder of Postgres's programs: on PATH, or where Debian puts them. For root, one that anyone may enter."""
    found = [Path(path).resolve() for path in [shutil.which("initdb")] if path]
    for initdb in [*found, *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]:
        if not _is_root() or all(folder.stat().st_mode & stat.S_IXOTH for folder in initdb.parents):
            return initdb.parent
    pytest.skip("needs Postgres 15 or later (as root, in a folder that other users can read)")


class Postgres:
    """Skips the test if Postgres is not installed. Data survives `stop` and `start`, and goes with `close`."""

    def __init__(self):
        # Postgres refuses to run as root, so root runs it as nobody.
        self._account = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if _is_root() else {}
        self._initdb, self._postgres = (_programs() / name for name in ("initdb", "postgres"))
        self.port = free_port()
        self._names = itertools.count()
        self._process = None
        self._folder = Path(tempfile.mkdtemp(prefix="pegboard-postgres-"))

    def url(self, database="postgres"):
        return f"postgresql://pegboard:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._names)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} STRATEGY file_copy")
        return self.url(name)

    def start(self):
        # Without fsync it still loses nothing when its own processes die.
        settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", "fsync=off"]
        settings += ["shared_buffers=32MB", "max_connections=200"]
        self._process = self._spawn(self._postgres, "-D", "data", *(f"--{setting}" for setting in settings))
        wait_until(self._answers)

    def stop(self, *, crash=False):
        """End every connection and stop. With `crash`, the next start has to recover from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(60)
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def __enter__(self):
        try:
            (self._folder / "password").write_text(PASSWORD)
            if self._account:
                for path in (self._folder, self._folder / "password"):
                    os.chown(path, NOBODY, NOBODY)
            options = ["-U", "pegboard", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale", "-N"]
            assert self._spawn(self._initdb, "-D", "data", *options).wait() == 0, self._log()
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def _spawn(self, *command):
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._account)

    def _answers(self):
        assert self._process.poll() is None, self._log()
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def _log(self):
        return (self._folder / "log").read_text()

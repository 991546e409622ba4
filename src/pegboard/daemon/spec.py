"""What a command tells the background process about a server, and when two commands mean the same one."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from pegboard.config import settings
from pegboard.config.entry import OAuth, ServerEntry
from pegboard.config.environment import matches
from pegboard.redaction.secrets import hold, hold_named
from pegboard.servers.catalog import stamp_of
from pegboard.tools import Json

IDLE_SECONDS = 15 * 60

_INCIDENTAL = (
    *("_", "OLDPWD", "SHLVL"),
    *("TERM", "TERM_*", "LC_TERMINAL*", "COLUMNS", "LINES", "WINDOWID", "TMUX_PANE", "GPG_TTY", "SSH_TTY"),
    *("PEGBOARD_MODEL*", "GOMP_SPINCOUNT", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"),
)
"""Variables that differ between one user's commands and mean nothing to a server: the shell's bookkeeping, the
terminal's, and those for Pegboard's own models. A server keeps its state when they change, unless its entry names them.
"""


@dataclass(frozen=True)
class Spec:
    """A server as one command would start it."""

    entry: ServerEntry
    """The entry, with the command's variables filled in."""
    environment: dict[str, str]
    """All that the server's process is given. It is empty for a remote server."""
    stamp: str
    """Changes when its script is edited, or its folder is deleted and made again."""
    session: str | None
    from_host: bool
    """Whether the command is a gateway that a host started."""
    idle_seconds: float

    @classmethod
    def of(cls, entry: ServerEntry, session: str | None, *, from_host: bool = False) -> Self:
        """Describe a resolved entry as this process would start it."""
        environment = entry.environment() if entry.command else {}
        idle_seconds = settings.amount("PEGBOARD_IDLE_SECONDS", IDLE_SECONDS)
        return cls(entry, environment, disk_stamp(entry), session, from_host, idle_seconds)

    @classmethod
    def from_wire(cls, wire: Json) -> Self:
        """The inverse of `to_wire`. Its secrets are redacted in this process from here on."""
        entry = _with_tuples(wire["entry"])
        entry["oauth"] = entry["oauth"] and OAuth(**_with_tuples(entry["oauth"]))
        entry["held"] = (hold(entry["held"], None), hold_named(wire["environment"], None))
        return replace(cls(**wire), entry=ServerEntry(**entry))

    def to_wire(self) -> Json:
        """Return the spec as plain data."""
        entry = {field.name: getattr(self.entry, field.name) for field in fields(self.entry)}
        entry["oauth"] = self.entry.oauth and asdict(self.entry.oauth)
        entry["held"] = [secret.value for held in self.entry.held for secret in held]
        return vars(self) | {"entry": entry}

    @property
    def slot(self) -> tuple[str | None, str | None, str]:
        """The session, folder and name under which the server is kept.

        With `"keep_alive": true` the folder is the server's own, so an entry with a `cwd` or a URL is one everywhere.
        """
        return self.session, self.entry.cwd if self.entry.keep_alive else self.entry.workspace, self.entry.name

    def is_served_by(self, running: "Spec") -> bool:
        """Whether a server that was started from `running` is the one that this spec would start."""
        if (self.slot, self.stamp, identity(self.entry)) != (running.slot, running.stamp, identity(running.entry)):
            return False
        # Each host passes on a different part of the user's environment, and they would never share a server.
        named_only = self.from_host or running.from_host
        return self._variables(named_only) == running._variables(named_only)

    def entry_to_start(self) -> ServerEntry:
        """Return an entry whose process gets exactly the command's variables, and none of this process's."""
        if not self.entry.command:
            return self.entry
        ours = tuple(os.environ.keys() - self.environment.keys())
        return replace(self.entry, env=self.environment, inherit_env=(), unset_env=ours)

    def _variables(self, named_only: bool) -> dict[str, str]:
        """Return the variables that have to agree. Those in the entry's `env` are part of its identity."""
        named = [pattern for pattern in self.entry.inherit_env if pattern != "*"]
        all_count = "*" in self.entry.inherit_env or not named_only
        return {
            name: value
            for name, value in self.environment.items()
            if matches(name, named) or (all_count and not matches(name, _INCIDENTAL))
        }


def process_settings(entry: ServerEntry) -> list[str | None]:
    """Return the settings that a connection to this server takes from the process that makes it, not from the entry."""
    found = [os.environ.get("PEGBOARD_REDIS_URL") if entry.rate_limit else None]
    if entry.url:
        from pegboard.config.proxies import proxy_for

        found.append(proxy_for(entry.url))
        if entry.url.lower().startswith("https:"):
            found += map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    return found


def disk_stamp(entry: ServerEntry) -> str:
    """Return the `Spec.stamp` that an entry has now."""
    with suppress(OSError):  # Starting the server reports a folder that is missing.
        return f"{stamp_of(entry)} {Path(entry.cwd or '/').stat().st_ino}"
    return ""


def identity(entry: ServerEntry) -> object:
    """Return a value that changes when an edit to the entry calls for a new server. Its policy and limits do not."""
    return entry.fingerprint, entry.oauth, entry.shared


def limits_of(entry: ServerEntry) -> Json:
    """Return the settings that a running server takes from each command that uses it."""
    return {
        key: getattr(entry, key) for key in ("timeout_seconds", "startup_timeout_seconds", "parallel", "rate_limit")
    }


def _with_tuples(values: Json) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

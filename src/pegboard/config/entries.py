"""Turn what people write about servers into checked `ServerEntry` values."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from pegboard.config import dialects
from pegboard.config.dialects import Dialect, plain
from pegboard.config.entry import OAuth, ServerEntry, absolute, url_problem
from pegboard.config.naming import server_name
from pegboard.config.secrets import get_logger, redact, remember
from pegboard.config.text import closest
from pegboard.errors import ConfigError

__all__ = ["EntryError", "OAuth", "ServerEntry", "parse_entries", "parse_server_option"]

log = get_logger(__name__)

_RATE = re.compile(r"([1-9]\d*) *(?:/|per) *([1-9]\d*)? *(s|sec|second|m|min|minute|h|hr|hour|d|day)s?", re.IGNORECASE)
_PERIODS = {"s": "second", "m": "minute", "h": "hour", "d": "day"}
_LISTS = ("read_only", "allow", "deny", "only", "inherit_env")


class EntryError(ConfigError):
    """A mistake in one entry. `server` and `key` let a file's reader add the line."""

    server: str
    key: str | None
    cause: str


def parse_entries(
    mapping: Mapping[str, Any],
    *,
    base: Path | None = None,
    source: str | None = None,
    beside: Path | None = None,
    dialect: Dialect | None = None,
) -> dict[str, ServerEntry]:
    """Check entries, as under `mcpServers`, and fix their relative paths. Disabled ones are left out.

    `base` is the folder that servers work in, the current one by default; `beside` is the folder of their file.
    """
    if not isinstance(mapping, Mapping):
        raise ConfigError(
            f"Servers are a mapping from a name to an entry, not {_kind(mapping)}. For a file, use Board.from_file."
        )
    if len(mapping) == 1 and isinstance(inner := mapping.get("mcpServers"), Mapping):
        mapping = inner
    workspace = (base or Path.cwd()).absolute()
    entries = {}
    for name, raw in mapping.items():
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"A server{f' in {source}' if source else ''} is named {name!r}. Give it a name in text.")
        if isinstance(raw, ServerEntry):
            entry: ServerEntry | None = raw
        else:
            entry = _Reader(name, raw, source, dialect).entry(workspace, beside or workspace)
        if entry and not entry.disabled:
            entries[name] = entry
            for secret in entry.secrets():
                remember(secret)
    return entries


def parse_server_option(text: str) -> ServerEntry:
    """Read `[NAME=]COMMAND or URL`."""
    named = re.fullmatch(r"\s*([\w.-]+)=(.*)", text, re.DOTALL)
    target = (named[2] if named else text).strip()
    raw: dict[str, Any]
    if re.match(r"[a-z]+://", target, re.IGNORECASE):
        raw = {"url": target}
    else:
        lexer = shlex.shlex(target, posix=True)
        lexer.whitespace_split, lexer.commenters = True, ""
        lexer.escape = "" if os.name == "nt" else "\\"
        try:
            command, *args = list(lexer) or [""]
        except ValueError as error:
            raise ConfigError(f"--server cannot be split into a command and arguments: {str(error).lower()}.") from None
        if not command:
            raise ConfigError("--server needs a command or a URL, such as --server 'uvx mcp-server-git'.")
        raw = {"command": command, "args": args}
    name = named[1] if named else server_name(raw.get("url"), [raw.get("command", ""), *raw.get("args", [])])
    return _Reader(name, raw, None, None).entry(Path.cwd(), Path.cwd()) or ServerEntry(name=name, disabled=True)


class _Reader:
    """Reads one entry. No message repeats a value that could be a secret."""

    def __init__(self, name: str, raw: Any, source: str | None, dialect: Dialect | None) -> None:
        self.name, self.source = name, source
        if not isinstance(raw, Mapping):
            raise self.error(None, f'is {_kind(raw)}; it should be like {{"command": ...}} or {{"url": ...}}.')
        self.raw = {str(key): value for key, value in raw.items() if value is not None}
        self.dialect = dialect or dialects.dialect_of(self.raw)
        self.unusable: str | None = None

    def error(self, key: str | None, cause: str) -> EntryError:
        error = EntryError(redact(f"Server {self.name!r}{f' in {self.source}' if self.source else ''} {cause}"))
        error.server, error.key, error.cause = self.name, key, redact(cause)
        return error

    def wrong(self, key: str, wanted: str, value: Any) -> EntryError:
        return self.error(key, f"has {_kind(value)} in {key!r}, which takes {wanted}.")

    def entry(self, workspace: Path, home: Path) -> ServerEntry | None:
        if self.flag("disabled") or not (self.flag("enabled", True) and self.flag("isActive", True)):
            return None
        self.check_keys()
        reach = self.remote() if self.is_remote() else self.local(workspace, home)
        roots = [self.text("roots", root) for root in self.items("roots")]
        return ServerEntry(
            name=self.name,
            **reach,
            **self.policy(),
            **self.timeouts(),
            parallel=any(self.flag(key) for key in self.keys("parallel")),
            shared=self.flag("shared"),
            rate_limit=self.rate_limit(),
            roots=tuple(_fixed(root, workspace) for root in roots),
            workspace=str(workspace),
            home=str(home),
            source=self.source,
            unusable=self.unusable,
        )

    def check_keys(self) -> None:
        for key, value in self.raw.items():
            if key in dialects.UNSUPPORTED and value not in (False, "dynamic_discovery"):
                self.unusable = f"uses {key!r}, which Pegboard does not support. {dialects.UNSUPPORTED[key]}"
            elif key not in dialects.KNOWN_KEYS and not key.startswith(("_", "$", "//", "#", "x-")):
                near = closest(key, dialects.KNOWN_KEYS)
                if near and near not in dialects.IGNORED:
                    raise self.error(key, f"has an unknown key, {key!r}. Did you mean {near!r}?")
                log.warning("%s", self.error(key, f"has a key that Pegboard does not know, and ignores: {key!r}."))

    def keys(self, ours: str) -> list[str]:
        """The keys present that mean `ours`, with our own spelling first."""
        keys = [key for key in self.raw if dialects.SYNONYMS.get(key, key) == ours]
        return sorted(keys, key=lambda key: key != ours)

    def transport(self) -> str | None:
        for key in self.keys("type"):
            value = self.raw[key]
            if not isinstance(value, str) or plain(value) not in dialects.TRANSPORTS:
                raise self.error(key, f"has the unknown {key} {value!r}. Use 'stdio', 'http' or 'sse'.")
            return dialects.TRANSPORTS[plain(value)]
        return None

    def is_remote(self) -> bool:
        transport, has_url = self.transport(), any(self.raw[key] for key in self.keys("url"))
        has_command = bool(self.raw.get("command"))
        if transport is None and has_url == has_command:
            cause = "both a 'command' and a 'url'. Keep one" if has_url else "no 'command' and no 'url'. Add one"
            raise self.error(None, f"has {cause}.")
        remote = has_url if transport is None else transport != "stdio"
        if not (has_url if remote else has_command):
            raise self.error("type", f"is of type {transport!r}, which needs a {'url' if remote else 'command'!r}.")
        for key in self.keys("headers") if not remote else ():
            if self.raw[key]:
                raise self.error(key, f"has {key!r}, which a command cannot be sent. Put its keys under 'env'.")
        return remote

    def local(self, workspace: Path, home: Path) -> dict[str, Any]:
        command = self.text("command", self.raw["command"]).strip()
        if isinstance(self.raw.get("args"), str):
            raise self.wrong("args", 'a list, such as ["-y", "package"]', self.raw["args"])
        args = [self.text("args", arg) for arg in self.items("args")]
        if not args and re.fullmatch(r"[\w.-]+ .+", command) and not (workspace / command).exists():
            # Cursor takes a whole command line here.
            line = parse_server_option(f"{server_name(None, [command])}={command}")
            command, args = line.command or "", list(line.args)
        if cwd := self.text("cwd", self.raw.get("cwd", "")):
            cwd = _fixed(cwd, home)
        else:
            # A program or script that lies beside the file runs there, wherever Pegboard was started.
            beside = home != workspace and any(_is_file(home, word) for word in (command, *args))
            cwd = str(home if beside else workspace)
        env = self.table("env")
        for name in env:
            if not name or "=" in name or "\0" in name:
                raise self.error("env", "has a name in 'env' that is empty or holds '='.")
        files = [_fixed(self.text(key, self.raw[key]), home) for key in self.keys("env_file")]
        return {
            "transport": "stdio",
            "command": command,
            "args": tuple(args),
            "cwd": cwd,
            "env": {name: self.text("env", value) for name, value in env.items() if value is not None},
            "unset_env": tuple(name for name, value in env.items() if value is None),
            "env_file": files[0] if files else None,
        }

    def remote(self) -> dict[str, Any]:
        key = "httpUrl" if self.raw.get("httpUrl") else next(key for key in self.keys("url") if self.raw[key])
        url = self.text(key, self.raw[key]).strip()
        transport = "http" if key == "httpUrl" or self.dialect == "codex" else self.transport() or "auto"
        if transport == "ws" or url.startswith(("ws://", "wss://", "unix://", "pipe://")):
            transport, self.unusable = "auto", "uses a socket. Pegboard speaks stdio, streamable HTTP and SSE."
        elif "${" not in url and (problem := url_problem(url)):
            raise self.error(key, f"has a URL that {problem}.")
        headers = {
            name: self.text(key, value)
            for key in self.keys("headers")
            for name, value in self.table(key).items()
            if value is not None
        }
        headers |= {name: f"${{env:{variable}:-}}" for name, variable in self.table("env_http_headers").items()}
        if variable := self.raw.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in headers):
            raise self.error("headers", 'has a malformed header name. Write {"Authorization": "Bearer ..."}.')
        return {"transport": transport, "url": url, "headers": headers, "oauth": self.oauth()}

    def oauth(self) -> OAuth | None:
        found: dict[str, Any] = {"scopes": self.raw["scopes"]} if "scopes" in self.raw else {}
        for key in self.keys("oauth"):
            if isinstance(self.raw[key], bool) or self.raw[key] == "oauth":
                continue
            if not isinstance(self.raw[key], Mapping):
                raise self.wrong(key, "OAuth settings such as 'client_id' (a token goes in 'headers')", self.raw[key])
            for name, value in self.table(key).items():
                if plain(name) in dialects.OAUTH_KEYS:
                    found[dialects.OAUTH_KEYS[plain(name)]] = value
                elif plain(name) not in dialects.OAUTH_IGNORED:
                    choices = ", ".join(dict.fromkeys(dialects.OAUTH_KEYS.values()))
                    raise self.error(name, f"has an unknown key in {key!r}, {name!r}. It takes {choices}.")
        if not (found := {name: value for name, value in found.items() if value is not None}):
            return None
        scopes, port = found.pop("scopes", []), found.pop("callback_port", None)
        if port is not None and not (type(port) is int and 0 < port < 65536):
            raise self.wrong("callback_port", "a port number", port)
        scopes = scopes if isinstance(scopes, list | tuple) else [scopes]
        return OAuth(
            scopes=tuple(word for scope in scopes for word in self.text("scopes", scope).split()),
            callback_port=port,
            **{name: self.text(name, value) for name, value in found.items()},
        )

    def policy(self) -> dict[str, Any]:
        lists = {ours: [self.patterns(key) for key in self.keys(ours)] for ours in _LISTS}
        if self.flag("trust") or self.raw.get("default_tools_approval_mode") == "approve":
            lists["allow"].append(["*"])
        # Codex keeps a table for each tool here, and Copilot a list of those to offer.
        if isinstance(tools := self.raw.get("tools"), Mapping):
            settings = {name: value for name, value in tools.items() if isinstance(value, Mapping)}
            modes = {name: value.get("approval_mode") for name, value in settings.items()}
            if "prompt" in modes.values():
                lists["allow"] = [self.patterns(key) for key in self.keys("allow")]
            lists["allow"].append([name for name, mode in modes.items() if mode == "approve"])
            lists["deny"].append([name for name, value in settings.items() if value.get("enabled") is False])
        elif tools is not None:
            lists["only"].append(self.patterns("tools"))
        names = [item.get("name") if isinstance(item, Mapping) else item for item in self.items("env_vars")]
        lists["inherit_env"].append([self.text("env_vars", name) for name in names])
        if len(lists["only"]) > 1:
            raise self.error("only", "has two lists of the only tools to offer. Keep one.")
        return {ours: tuple(item for part in parts for item in part) for ours, parts in lists.items() if parts}

    def patterns(self, key: str) -> list[str]:
        if isinstance(self.raw[key], bool):
            return ["*"] if self.raw[key] else []
        for item in (items := self.items(key)):
            if not isinstance(item, str):
                raise self.wrong(key, 'names or patterns, such as ["delete_*"]', item)
        # No tool's name holds a comma, so "a, b" is two. Gemini CLI also takes "name(arguments)".
        return [part.strip() for item in items for part in re.sub(r"\(.*\)$", "", item).split(",") if part.strip()]

    def timeouts(self) -> dict[str, float]:
        return dict(self._timeouts())

    def _timeouts(self) -> Iterator[tuple[str, float]]:
        # Later ones win, so that our own keys have the last word.
        if "timeout" in self.raw:
            yield "timeout_seconds", self.number("timeout") * dialects.timeout_unit(self.raw, self.dialect)
        if "sse_read_timeout" in self.raw:
            yield "timeout_seconds", self.number("sse_read_timeout")
        if "startup_timeout_ms" in self.raw:
            yield "startup_timeout_seconds", self.number("startup_timeout_ms") / 1000
        for ours in ("timeout_seconds", "startup_timeout_seconds"):
            for key in reversed(self.keys(ours)):
                yield ours, self.number(key)

    def rate_limit(self) -> str | None:
        if (value := self.raw.get("rate_limit")) is None:
            return None
        if not (rate := _RATE.fullmatch(str(value).strip())):
            raise self.error("rate_limit", f"has the 'rate_limit' {value!r}. Write it like \"10/minute\".")
        return f"{rate[1]}/{f'{rate[2]} ' if rate[2] else ''}{_PERIODS[rate[3][0].lower()]}"

    def text(self, key: str, value: Any) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, str | int | float | os.PathLike):
            raise self.wrong(key, "text", value)
        return dialects.in_our_variables(str(value), self.dialect, windows_env=key == "env" and os.name == "nt")

    def number(self, key: str) -> float:
        value = self.raw[key]
        try:
            number = value.total_seconds() if isinstance(value, timedelta) else float(value)
        except (TypeError, ValueError, OverflowError):
            raise self.wrong(key, "a number", value) from None
        if isinstance(value, bool) or not 0 < number < math.inf:
            raise self.error(key, f"has {value!r} in {key!r}, which takes a number above 0.")
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        if not isinstance(value := self.raw.get(key, default), bool):
            raise self.wrong(key, "true or false, without quotes", value)
        return value

    def items(self, key: str) -> list[Any]:
        value = self.raw.get(key, [])
        if isinstance(value, str | os.PathLike):
            return [value]
        if not isinstance(value, list | tuple | set | frozenset):
            raise self.wrong(key, "a list", value)
        return list(value)

    def table(self, key: str) -> dict[str, Any]:
        if not isinstance(value := self.raw.get(key, {}), Mapping):
            raise self.wrong(key, 'names with values, such as {"NAME": "value"}', value)
        return {str(name): item for name, item in value.items()}


def _fixed(path: str, base: Path) -> str:
    """An absolute path. One that begins with a variable has to wait for its value."""
    return (
        path
        if path.startswith("${")
        else str(base / path)
        if "${" in path and path[0] != "~"
        else absolute(path, str(base))
    )


def _is_file(folder: Path, word: str) -> bool:
    return not os.path.isabs(word) and os.path.isfile(folder / word)  # noqa: PTH113, PTH117 (Path raises on long words)


def _kind(value: Any) -> str:
    kinds = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}
    return "null" if value is None else kinds.get(type(value), f"a {type(value).__name__}")

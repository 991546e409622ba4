"""Read one entry, in any client's words."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pegboard._text import closest, unstyled
from pegboard.config import dialects
from pegboard.config.command_lines import split_command
from pegboard.config.entry import OAuth, ServerEntry, absolute, url_problem
from pegboard.config.fields import Fields
from pegboard.redaction.secrets import get_logger

log = get_logger(__name__)

_RATE = re.compile(r"([1-9]\d*) *(?:/|per) *([1-9]\d*)? *(s|sec|second|m|min|minute|h|hr|hour|d|day)s?", re.IGNORECASE)
_PERIODS = {"s": "second", "m": "minute", "h": "hour", "d": "day"}
_LISTS = ("read_only", "allow", "deny", "only", "inherit_env")


class EntryReader(Fields):
    unusable: str | None = None

    def entry(self, workspace: Path, home: Path) -> ServerEntry:
        if self.flag("disabled") or not (self.flag("enabled", True) and self.flag("isActive", True)):
            return ServerEntry(name=self.name, disabled=True)
        self.check_keys()
        if self.dialect and self.source and self.is_run_by_its_client():
            cause = "has no command or URL that Pegboard can use; only the client that the file is for can run it."
            return ServerEntry(name=self.name, source=self.source, unusable=cause)
        reach = self.remote() if self.is_remote() else self.local(workspace, home)
        roots = [self.text("roots", root) for root in self.items("roots")]
        return ServerEntry(
            name=self.name,
            **reach,
            **self.policy(),
            **self.timeouts(),
            parallel=any(self.flag(key) for key in self.keys("parallel")),
            shared=self.flag("shared"),
            host_roots=self.flag("host_roots"),
            rate_limit=self.rate_limit(),
            roots=tuple(_fixed(root, workspace) for root in roots),
            workspace=str(workspace),
            home=str(home),
            source=self.source,
            unusable=self.unusable,
        )

    def is_run_by_its_client(self) -> bool:
        """Such as a Zed extension's server, or one that opencode only switches on."""
        return not any(self.raw[key] for key in (*self.keys("command"), *self.keys("url")))

    def check_keys(self) -> None:
        for key, value in self.raw.items():
            if key in dialects.UNSUPPORTED and value not in (False, "dynamic_discovery"):
                self.unusable = f"uses {key!r}, which Pegboard does not support. {dialects.UNSUPPORTED[key]}"
            elif key not in dialects.KNOWN_KEYS and not key.startswith(("_", "$", "//", "#", "x-")):
                near = closest(key, (*dialects.LOOKALIKES, *dialects.KNOWN_KEYS)) or ""
                near = dialects.LOOKALIKES.get(near, near)
                if near and near not in dialects.IGNORED and near not in dialects.UNSUPPORTED:
                    raise self.error(key, f"has an unknown key, {key!r}. Did you mean {near!r}?")
                log.warning("%s", self.error(key, f"has a key that Pegboard does not know, and ignores: {key!r}."))

    def transport(self) -> str | None:
        for key in self.keys("type"):
            value = self.raw[key]
            if not isinstance(value, str) or unstyled(value) not in dialects.TRANSPORTS:
                raise self.error(key, f"has the unknown {key} {value!r}. Use 'stdio', 'http' or 'sse'.")
            return dialects.TRANSPORTS[unstyled(value)]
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
        for key in self.keys("headers"):
            if self.raw[key] and not remote:
                raise self.error(key, f"has {key!r}, which a command cannot be sent. Put its keys under 'env'.")
        return remote

    def local(self, workspace: Path, home: Path) -> dict[str, Any]:
        command = self.text("command", self.raw["command"]).strip()
        if isinstance(self.raw.get("args"), str):
            raise self.wrong("args", 'a list, such as ["-y", "package"]', self.raw["args"])
        args = [self.text("args", arg) for arg in self.items("args")]
        if not args and re.fullmatch(r"[\w.-]+ .+", command) and not _is_file(home, command):
            # Cursor takes a whole command line here.
            command, *args = split_command(command)
        if cwd := self.text("cwd", self.raw.get("cwd", "")):
            cwd = _fixed(cwd, home)
        else:
            # A program or script that lies beside the file runs there, wherever Pegboard was started.
            beside = home != workspace and any(_is_file(home, word) for word in (command, *args))
            cwd = str(home if beside else workspace)
        env = {name: value for key in reversed(self.keys("env")) for name, value in self.table(key).items()}
        for name in env:
            if not name or "=" in name or "\0" in name:
                raise self.error("env", "has a name in 'env' that is empty or holds '='.")
            # A rule that slipped inside `env`, by one brace, would be dropped in silence.
            if name in ("deny", "read_only"):
                raise self.error(name, f"has {name!r} inside 'env'. Move it up, beside 'command'.")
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
                if unstyled(name) in dialects.OAUTH_KEYS:
                    found[dialects.OAUTH_KEYS[unstyled(name)]] = value
                elif unstyled(name) not in dialects.OAUTH_IGNORED:
                    choices = ", ".join(dict.fromkeys(dialects.OAUTH_KEYS.values()))
                    raise self.error(name, f"has an unknown key in {key!r}, {name!r}. It takes {choices}.")
        if not (found := {name: value for name, value in found.items() if value is not None}):
            return None
        scopes, port = found.pop("scopes", []), found.pop("callback_port", None)
        if port is not None and not (type(port) is int and 0 < port < 65536):
            raise self.wrong("callback_port", "a port number", port)
        if found.get("grant") not in (None, "authorization_code", "client_credentials"):
            raise self.error("grant", "has an unknown OAuth 'grant'. Use 'authorization_code' or 'client_credentials'.")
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

    def timeouts(self) -> dict[str, Any]:
        # Later ones win, so that our own keys have the last word.
        found = {}
        if "timeout" in self.raw:
            found["timeout_seconds"] = self.number("timeout") * dialects.timeout_unit(self.raw, self.dialect)
        if "sse_read_timeout" in self.raw:
            found["timeout_seconds"] = self.number("sse_read_timeout")
        if "startup_timeout_ms" in self.raw:
            found["startup_timeout_seconds"] = self.number("startup_timeout_ms") / 1000
        for ours in ("timeout_seconds", "startup_timeout_seconds"):
            for key in reversed(self.keys(ours)):
                found[ours] = self.number(key)
        return found

    def rate_limit(self) -> str | None:
        if (value := self.raw.get("rate_limit")) is None:
            return None
        if not (rate := _RATE.fullmatch(str(value).strip())):
            raise self.error("rate_limit", f"has the 'rate_limit' {value!r}. Write it like \"10/minute\".")
        return f"{rate[1]}/{f'{rate[2]} ' if rate[2] else ''}{_PERIODS[rate[3][0].lower()]}"


def _fixed(path: str, base: Path) -> str:
    """An absolute path. One with a variable has to wait for its value."""
    return path if "${" in path else absolute(path, str(base))


def _is_file(folder: Path, word: str) -> bool:
    return not os.path.isabs(word) and os.path.isfile(folder / word)  # noqa: PTH113, PTH117 (Path raises on long words)

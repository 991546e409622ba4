"""Reading one server entry, in the keys of any supported client."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pegboard._text import closest, unstyled
from pegboard.config import dialects
from pegboard.config.command_lines import split_command
from pegboard.config.dialects import Dialect
from pegboard.config.entry import OAuth, ServerEntry, absolute, url_problem
from pegboard.config.fields import Fields
from pegboard.redaction.secrets import get_logger

log = get_logger(__name__)

_RATE = re.compile(r"([1-9]\d*) *(?:/|per) *([1-9]\d*)? *(s|sec|second|m|min|minute|h|hr|hour|d|day)s?", re.IGNORECASE)
_PERIODS = {"s": "second", "m": "minute", "h": "hour", "d": "day"}
_LISTS = ("read_only", "allow", "deny", "only", "pin", "inherit_env")


class EntryReader:
    """Turns one entry, as any client writes it, into a `ServerEntry`."""

    def __init__(self, name: str, raw: Any, source: str | None, dialect: Dialect | None) -> None:
        self._fields = Fields(name, raw, source, dialect)
        self._unusable: str | None = None

    def read(self, workspace: Path, config_dir: Path) -> ServerEntry:
        """Check the entry and return it. Raises `EntryError` for a mistake in it.

        `workspace` is the folder that servers work in, and `config_dir` is where the entry's relative paths start.
        """
        fields = self._fields
        if fields.flag("disabled") or not (fields.flag("enabled", True) and fields.flag("isActive", True)):
            return ServerEntry(name=fields.name, disabled=True)
        self._check_keys()
        if fields.dialect and fields.source and self._needs_its_own_client():
            cause = "has no command or URL that Pegboard can use; only the client that the file is for can run it."
            return ServerEntry(name=fields.name, source=fields.source, unusable=cause)
        connection = self._http_settings() if self._is_remote() else self._stdio_settings(workspace, config_dir)
        roots = [fields.text("roots", root) for root in fields.items("roots")]
        return ServerEntry(
            name=fields.name,
            **connection,
            **self._policy(),
            **self._timeouts(),
            parallel=any(fields.flag(key) for key in fields.keys_for("parallel")),
            required=fields.raw.get("required") is True,
            shared=fields.flag("shared"),
            host_roots=fields.flag("host_roots"),
            keep_alive=None if fields.raw.get("keep_alive") is None else fields.flag("keep_alive"),
            rate_limit=self._rate_limit(),
            roots=tuple(_absolute_if_known(root, workspace) for root in roots),
            workspace=str(workspace),
            config_dir=str(config_dir),
            source=fields.source,
            unusable=self._unusable,
        )

    def _needs_its_own_client(self) -> bool:
        """Whether the entry has no command or URL, like a Zed extension's server or one that opencode only enables."""
        fields = self._fields
        return not any(fields.raw[key] for key in (*fields.keys_for("command"), *fields.keys_for("url")))

    def _check_keys(self) -> None:
        """Refuse a key that looks like a misspelling, and warn about any other unknown key."""
        fields = self._fields
        for key, value in fields.raw.items():
            if key in dialects.UNSUPPORTED and value not in (False, "dynamic_discovery"):
                self._unusable = f"uses {key!r}, which Pegboard does not support. {dialects.UNSUPPORTED[key]}"
            elif key not in dialects.KNOWN_KEYS and not key.startswith(("_", "$", "//", "#", "x-")):
                near = closest(key, (*dialects.LOOKALIKES, *dialects.KNOWN_KEYS)) or ""
                near = dialects.LOOKALIKES.get(near, near)
                if near and near not in dialects.IGNORED and near not in dialects.UNSUPPORTED:
                    raise fields.error(key, f"has an unknown key, {key!r}. Did you mean {near!r}?")
                log.warning("%s", fields.error(key, f"has a key that Pegboard does not know, and ignores: {key!r}."))

    def _transport(self) -> str | None:
        fields = self._fields
        for key in fields.keys_for("type"):
            value = fields.raw[key]
            if not isinstance(value, str) or unstyled(value) not in dialects.TRANSPORTS:
                raise fields.error(key, f"has the unknown {key} {value!r}. Use 'stdio', 'http' or 'sse'.")
            return dialects.TRANSPORTS[unstyled(value)]
        return None

    def _is_remote(self) -> bool:
        fields = self._fields
        transport, has_url = self._transport(), any(fields.raw[key] for key in fields.keys_for("url"))
        has_command = bool(fields.raw.get("command"))
        if transport is None and has_url == has_command:
            cause = "both a 'command' and a 'url'. Keep one" if has_url else "no 'command' and no 'url'. Add one"
            raise fields.error(None, f"has {cause}.")
        remote = has_url if transport is None else transport != "stdio"
        if not (has_url if remote else has_command):
            raise fields.error("type", f"is of type {transport!r}, which needs a {'url' if remote else 'command'!r}.")
        for key in fields.keys_for("headers"):
            if fields.raw[key] and not remote:
                raise fields.error(key, f"has {key!r}, which a command cannot be sent. Put its keys under 'env'.")
        return remote

    def _stdio_settings(self, workspace: Path, config_dir: Path) -> dict[str, Any]:
        fields = self._fields
        command = fields.text("command", fields.raw["command"]).strip()
        if isinstance(fields.raw.get("args"), str):
            raise fields.wrong_type("args", 'a list, such as ["-y", "package"]', fields.raw["args"])
        args = [fields.text("args", arg) for arg in fields.items("args")]
        if not args and re.fullmatch(r"[\w.-]+ .+", command) and not _is_file(config_dir, command):
            # Cursor takes a whole command line here.
            command, *args = split_command(command)
        if cwd := fields.text("cwd", fields.raw.get("cwd", "")):
            cwd = _absolute_if_known(cwd, config_dir)
        else:
            # A program or script that lies beside the file runs there, wherever Pegboard was started.
            is_beside_file = config_dir != workspace and any(_is_file(config_dir, word) for word in (command, *args))
            cwd = str(config_dir if is_beside_file else workspace)
        env = {name: value for key in reversed(fields.keys_for("env")) for name, value in fields.table(key).items()}
        for name in env:
            if not name or "=" in name or "\0" in name:
                raise fields.error("env", "has a name in 'env' that is empty or holds '='.")
            # A misplaced brace can put a rule inside `env`, where it would silently do nothing.
            if name in ("deny", "read_only"):
                raise fields.error(name, f"has {name!r} inside 'env'. Move it up, beside 'command'.")
        files = [
            _absolute_if_known(fields.text(key, fields.raw[key]), config_dir) for key in fields.keys_for("env_file")
        ]
        return {
            "transport": "stdio",
            "command": command,
            "args": tuple(args),
            "cwd": cwd,
            "env": {name: fields.text("env", value) for name, value in env.items() if value is not None},
            "unset_env": tuple(name for name, value in env.items() if value is None),
            "env_file": files[0] if files else None,
        }

    def _http_settings(self) -> dict[str, Any]:
        fields = self._fields
        key = "httpUrl" if fields.raw.get("httpUrl") else next(key for key in fields.keys_for("url") if fields.raw[key])
        url = fields.text(key, fields.raw[key]).strip()
        transport = "http" if key == "httpUrl" or fields.dialect == "codex" else self._transport() or "auto"
        if transport == "ws" or url.startswith(("ws://", "wss://", "unix://", "pipe://")):
            transport, self._unusable = "auto", "uses a socket. Pegboard speaks stdio, streamable HTTP and SSE."
        elif "${" not in url and (problem := url_problem(url)):
            raise fields.error(key, f"has a URL that {problem}.")
        headers = {
            name: fields.text(key, value)
            for key in fields.keys_for("headers")
            for name, value in fields.table(key).items()
            if value is not None
        }
        headers |= {name: f"${{env:{variable}:-}}" for name, variable in fields.table("env_http_headers").items()}
        if variable := fields.raw.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer ${{{variable}}}"
        if not all(re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) for name in headers):
            raise fields.error("headers", 'has a malformed header name. Write {"Authorization": "Bearer ..."}.')
        return {"transport": transport, "url": url, "headers": headers, "oauth": self._oauth()}

    def _oauth(self) -> OAuth | None:
        fields = self._fields
        found: dict[str, Any] = {"scopes": fields.raw["scopes"]} if "scopes" in fields.raw else {}
        for key in fields.keys_for("oauth"):
            if isinstance(fields.raw[key], bool) or fields.raw[key] == "oauth":
                continue
            if not isinstance(fields.raw[key], Mapping):
                raise fields.wrong_type(
                    key, "OAuth settings such as 'client_id' (a token goes in 'headers')", fields.raw[key]
                )
            for name, value in fields.table(key).items():
                if unstyled(name) in dialects.OAUTH_KEYS:
                    found[dialects.OAUTH_KEYS[unstyled(name)]] = value
                elif unstyled(name) not in dialects.OAUTH_IGNORED:
                    choices = ", ".join(dict.fromkeys(dialects.OAUTH_KEYS.values()))
                    raise fields.error(name, f"has an unknown key in {key!r}, {name!r}. It takes {choices}.")
        if not (found := {name: value for name, value in found.items() if value is not None}):
            return None
        scopes, port = found.pop("scopes", []), found.pop("callback_port", None)
        if port is not None and not (type(port) is int and 0 < port < 65536):
            raise fields.wrong_type("callback_port", "a port number", port)
        if found.get("grant") not in (None, "authorization_code", "client_credentials"):
            raise fields.error(
                "grant", "has an unknown OAuth 'grant'. Use 'authorization_code' or 'client_credentials'."
            )
        scopes = scopes if isinstance(scopes, list | tuple) else [scopes]
        return OAuth(
            scopes=tuple(word for scope in scopes for word in fields.text("scopes", scope).split()),
            callback_port=port,
            **{name: fields.text(name, value) for name, value in found.items()},
        )

    def _policy(self) -> dict[str, Any]:
        """Gather the lists of tools and variables from every key that a client may use for them."""
        fields = self._fields
        lists = {own_key: [self._patterns(key) for key in fields.keys_for(own_key)] for own_key in _LISTS}
        if fields.flag("trust") or fields.raw.get("default_tools_approval_mode") == "approve":
            lists["allow"].append(["*"])
        # Codex keeps a table for each tool here, and Copilot a list of those to offer.
        if isinstance(tools := fields.raw.get("tools"), Mapping):
            settings = {name: value for name, value in tools.items() if isinstance(value, Mapping)}
            modes = {name: value.get("approval_mode") for name, value in settings.items()}
            if "prompt" in modes.values():
                lists["allow"] = [self._patterns(key) for key in fields.keys_for("allow")]
            lists["allow"].append([name for name, mode in modes.items() if mode == "approve"])
            lists["deny"].append([name for name, value in settings.items() if value.get("enabled") is False])
        elif tools is not None:
            lists["only"].append(self._patterns("tools"))
        names = [item.get("name") if isinstance(item, Mapping) else item for item in fields.items("env_vars")]
        lists["inherit_env"].append([fields.text("env_vars", name) for name in names])
        if len(lists["only"]) > 1:
            raise fields.error("only", "has two lists of the only tools to offer. Keep one.")
        return {own_key: tuple(item for part in parts for item in part) for own_key, parts in lists.items() if parts}

    def _patterns(self, key: str) -> list[str]:
        fields = self._fields
        if isinstance(fields.raw[key], bool):
            return ["*"] if fields.raw[key] else []
        for item in (items := fields.items(key)):
            if not isinstance(item, str):
                raise fields.wrong_type(key, 'names or patterns, such as ["delete_*"]', item)
        # No tool's name holds a comma, so "a, b" is two. Gemini CLI also takes "name(arguments)".
        return [part.strip() for item in items for part in re.sub(r"\(.*\)$", "", item).split(",") if part.strip()]

    def _timeouts(self) -> dict[str, Any]:
        fields = self._fields
        # Each assignment overrides those before it, so that Pegboard's own keys win.
        found = {}
        if "timeout" in fields.raw:
            found["timeout_seconds"] = fields.number("timeout") * dialects.timeout_unit(fields.raw, fields.dialect)
        if "sse_read_timeout" in fields.raw:
            found["timeout_seconds"] = fields.number("sse_read_timeout")
        if "startup_timeout_ms" in fields.raw:
            found["startup_timeout_seconds"] = fields.number("startup_timeout_ms") / 1000
        for own_key in ("timeout_seconds", "startup_timeout_seconds"):
            for key in reversed(fields.keys_for(own_key)):
                found[own_key] = fields.number(key)
        return found

    def _rate_limit(self) -> str | None:
        fields = self._fields
        if (value := fields.raw.get("rate_limit")) is None:
            return None
        if not (rate := _RATE.fullmatch(str(value).strip())):
            raise fields.error("rate_limit", f"has the 'rate_limit' {value!r}. Write it like \"10/minute\".")
        return f"{rate[1]}/{f'{rate[2]} ' if rate[2] else ''}{_PERIODS[rate[3][0].lower()]}"


def _absolute_if_known(path: str, base: Path) -> str:
    """Make a path absolute, unless it has a variable, which is not filled in until the entry is resolved."""
    return path if "${" in path else absolute(path, str(base))


def _is_file(folder: Path, word: str) -> bool:
    return not os.path.isabs(word) and os.path.isfile(folder / word)  # noqa: PTH113, PTH117 (Path raises on long words)

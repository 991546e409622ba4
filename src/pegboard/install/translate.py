"""Translate a client's entry into Pegboard's format with the same meaning, and later edits to it back again."""

import json
import os
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pegboard.config import dialects, opencode
from pegboard.config.entries import parse_entries
from pegboard.config.entry import ServerEntry
from pegboard.config.fields import EntryError
from pegboard.config.variables import literal
from pegboard.install.clients import Client, Entry, in_common_form
from pegboard.install.errors import CannotMove
from pegboard.install.scopes import ServerTable
from pegboard.redaction.credentials import names_a_secret, secrets_in

WORKSPACE = "PEGBOARD_WORKSPACE"
"""The variable by which the gateway learns Cursor's open folder, since Cursor starts a user's servers elsewhere."""

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}")
_PATHS = ("cwd", "envFile", "env_file")
_LOGIN = ("oauth", "auth", "scopes", "oauth_resource")
_TIMEOUTS = ("timeout", "tool_timeout_sec", "timeout_seconds")
# These say how Pegboard shows or keeps a server, so nothing is lost with them when it goes back to the client.
_WITHOUT_EFFECT = ("pin", "keep_alive")
_EDITOR_VARIABLES = ("userHome", "workspaceFolder", "workspaceRoot", "workspaceFolderBasename", "pathSeparator", "/")


def translate(table: ServerTable, name: str, raw: Any, *, allow_new_login: bool) -> Entry:
    """Convert a client's entry to Pegboard's format, or raise `CannotMove` if only the client can run it.

    A remote server whose login the client may hold is converted only with `allow_new_login`.
    """
    client = table.client
    if client.name == "opencode" and isinstance(raw, dict):
        raw = opencode.translate_entry(name, raw, {}, table.file.parent)
    entry = _parse_entry(table, name, raw)
    if table.shared and (any(entry.secrets()) or credentials_in(json.dumps(raw))):
        raise CannotMove(
            "it holds a key, which would be copied to another of the project's files; use a variable for it"
        )
    if entry.url and not allow_new_login and _may_need_login(entry, raw):
        raise CannotMove(f"{client.title} may hold its login; if it needs none, or to log in again, add --also {name}")

    def text(value: str, optional: bool = False) -> str:
        return _in_our_variables(table, value, optional)

    if entry.url:
        ours: Entry = {"type": entry.transport} if entry.transport != "auto" else {}
        ours |= {"url": text(entry.url), "headers": {key: text(value, True) for key, value in entry.headers.items()}}
        if entry.oauth:
            settings = {key: value for key, value in asdict(entry.oauth).items() if value}
            ours["oauth"] = settings | {k: text(settings[k]) for k in ("client_id", "client_secret") if k in settings}
    else:
        env = {key: text(value, True) for key, value in entry.env.items()} | dict.fromkeys(entry.unset_env)
        ours = {"command": text(entry.command or ""), "args": [text(arg) for arg in entry.args], "env": env}
        for key in filter(raw.get, _PATHS):
            path = _absolute_path(table, dialects.in_our_variables(str(raw[key]), client.dialect), text)
            ours["cwd" if key == "cwd" else "env_file"] = path
        ours["inherit_env"] = ["*"] if client.passes_environment else list(entry.inherit_env)
    ours |= {key: list(getattr(entry, key)) for key in ("deny", "allow", "read_only", "pin", "roots")}
    ours |= {key: getattr(entry, key) for key in ("required", "parallel", "shared", "rate_limit")}
    ours = {key: value for key, value in ours.items() if value}
    if entry.only is not None:
        ours["only"] = list(entry.only)
    timeout = entry.timeout_seconds if any(map(raw.get, _TIMEOUTS)) else client.call_seconds
    for key, seconds in (("timeout_seconds", timeout), ("startup_timeout_seconds", entry.startup_timeout_seconds)):
        if seconds != 60:
            ours[key] = int(seconds) if seconds == int(seconds) else seconds
    return ours


def variables_of(entry: Any) -> list[str]:
    """Return the names of the environment variables that entries in Pegboard's format take from the gateway."""
    if isinstance(entry, str):
        references = (re.fullmatch(r"(?:env:)?(\w+)(?::-.*)?", found or "") for found in _REFERENCE.findall(entry))
        return [found[1] for found in references if found and found[1] not in _EDITOR_VARIABLES]
    if isinstance(entry, dict):
        return [*filter(str.isidentifier, entry.get("inherit_env", ())), *variables_of(list(entry.values()))]
    return [name for item in entry for name in variables_of(item)] if isinstance(entry, list) else []


def with_edits(client: Client, original: Entry, written: Entry, current: Any) -> Entry:
    """Return the client's original entry, updated with the user's edits to the moved one.

    The edits are the differences between `written`, as it was moved, and `current`. Raises `CannotMove` if the client's
    format cannot express one of them.
    """
    if not isinstance(current, dict):
        raise CannotMove("it is not an entry")
    plain = in_common_form(original)
    entry = _with_edits(client, plain, written, current)
    return original if entry == plain else client.in_own_form(entry)


def _with_edits(client: Client, original: Entry, written: Entry, current: Entry) -> Entry:
    entry = deepcopy(original)
    value: Any
    for key in dict.fromkeys([*current, *written]):
        old, new = written.get(key), current.get(key)
        # Drop the nulls that were added to withhold variables: the client does that itself.
        if key == "env" and isinstance(new, dict):
            new = {name: value for name, value in new.items() if value is not None or name in (old or ())} or None
        if old == new or key in _WITHOUT_EFFECT or key.startswith(("_", "//", "x-")):
            continue
        if key == "disabled" and (client.off or not new):
            entry |= client.off if new else {}
            continue
        synonyms = (client_key for client_key in original if dialects.SYNONYMS.get(client_key, client_key) == key)
        client_key = next(synonyms, client.key_names.get(key, key))
        if key in ("env", "headers") and isinstance(new, dict | None):
            old, new = old or {}, new or {}
            changed = {name: value for name, value in new.items() if value is not None and old.get(name) != value}
            kept = {name: value for name, value in entry.get(client_key, {}).items() if name in new or name not in old}
            value, expressible = (kept | changed) or None, "$" not in str(changed)
        elif key == "args" and isinstance(new, list):
            as_typed = dict(zip(old or [], original.get("args", []), strict=False))
            value = [as_typed.get(str(arg), arg) for arg in new]
            expressible = not any("$" in str(arg) for arg in new if str(arg) not in as_typed)
            entry["command"] = entry.get("command") if "args" in original else current.get("command")
        else:
            # The clients' lists of tools take names, not patterns.
            known = key in client.key_names or key == "command" or (key == "url" and key in written)
            value, expressible = new, known and not re.search(r"[$*]", str(new))
        if not expressible:
            raise CannotMove(f"its {key!r} is new or changed, and cannot be put into {client.title}'s words")
        entry[client_key] = value
        if value is None:
            del entry[client_key]
    return entry


def credentials_in(text: str) -> set[str]:
    """Return the credentials in a piece of a file, including those in comments and in variables' defaults."""
    text = re.sub(r"\$\{(?:env:)?(\w+):-([^}]+)\}", r" \1=\2 ", text)
    words = [text, *re.split(r"""[\s"',]+""", text)]
    return {
        key for word in words for key in secrets_in("", word) if not re.search(r"\$\{|\{(env|file):|^\$[A-Z_]", key)
    }


def _parse_entry(table: ServerTable, name: str, raw: Any) -> ServerEntry:
    if not isinstance(raw, dict):
        raise CannotMove("it is not an entry")
    unknown = (key for key in raw if key not in dialects.KNOWN_KEYS and not key.startswith(("_", "$", "/", "#", "x-")))
    if key := next(unknown, None):
        raise CannotMove(f"Pegboard does not know its {key!r}")
    if raw.keys() & {"environment_id", "experimental_environment"} or "'source': 'remote'" in str(raw.get("env_vars")):
        raise CannotMove(f"{table.client.title} runs it elsewhere")
    if raw.get("remote") is True:
        raise CannotMove(f"{table.client.title} may run it on another machine")
    tools = raw["tools"].values() if isinstance(raw.get("tools"), dict) else ()
    modes = [raw.get("default_tools_approval_mode"), *(t.get("approval_mode") for t in tools if isinstance(t, dict))]
    if any(mode not in (None, "auto", "approve") for mode in modes):
        raise CannotMove(f"it has {table.client.title} ask before its tools")
    try:
        entry = parse_entries({"server": raw}, dialect=table.client.dialect).get("server")
    except EntryError as error:
        raise CannotMove(f"it {error.cause.removesuffix('.')}") from None
    if entry is None:
        raise CannotMove("it is turned off")
    if entry.unusable:
        raise CannotMove(f"it {entry.unusable.partition('. ')[0]}")
    return entry


def _may_need_login(entry: ServerEntry, raw: Entry) -> bool:
    if any(map(raw.get, _LOGIN)):
        return True
    if raw.get("oauth") is False:
        return False
    parts = re.sub(r"\$\{.*?\}", "variable", entry.url or "")
    is_local = re.match(r"\w+://(localhost|127\.0\.0\.1|\[::1\])(:\w+)?(/|$)", parts)
    brings_key = any(entry.secrets()) or any(map(names_a_secret, entry.headers))
    return not (brings_key or is_local)


def _absolute_path(table: ServerTable, path: str, text: Callable[[str], str]) -> str:
    """Anchor a relative path to the client's folder, so that it does not come to depend on the file it moves to."""
    if os.path.isabs(path) or path.startswith(("~", "${")):  # noqa: PTH117
        return text(path)
    return f"{_workspace(table)}/{text(path)}"


def _workspace(table: ServerTable) -> str:
    if table.project and not table.shared:
        return literal(str(table.project))
    return f"${{{WORKSPACE}}}" if table.client.name == "cursor" and not table.project else "${workspaceFolder}"


def _opencode_variable(table: ServerTable, inside: str) -> str:
    kind, _, name = inside.partition(":")
    if kind == "env":
        return f"${{env:{name}:-}}"  # In opencode an unset variable is empty.
    path = Path(name)
    for folder, prefix in ((table.project, ""), (Path.home(), "~/")):
        if table.shared and folder and path.is_relative_to(folder):
            return f"${{file:{prefix}{path.relative_to(folder).as_posix()}}}"
    return f"${{{inside}}}"


def _in_our_variables(table: ServerTable, text: str, optional: bool) -> str:
    """Rewrite the client's references to variables in Pegboard's syntax.

    With `optional`, an unset variable is empty and not an error, as every client has it in `env` and `headers`.
    """
    client = table.client
    if client.name in ("codex", "zed"):
        return text  # These have no variables, and parsing has escaped the text.
    if client.name == "opencode":
        return _REFERENCE.sub(lambda found: _opencode_variable(table, found[1]) if found[1] else found[0], text)
    if client.name == "claude-desktop":
        return literal(text)

    def shell_style(inside: str) -> str:
        if not (found := re.fullmatch(r"([A-Za-z_]\w*)(:-.*)?", inside)):
            return f"$${{{inside}}}"
        if found[1] == "CLAUDE_PROJECT_DIR":
            return f"${{{inside}}}"
        return f"${{{'env:' * (found[1] in _EDITOR_VARIABLES)}{found[1]}{found[2] or ':-' * optional}}}"

    def editor_style(inside: str) -> str:
        if re.fullmatch(r"env:\w+", inside):
            return f"${{{inside}:-}}"
        if client.name == "windsurf":
            return f"${{{inside}}}" if inside.startswith("file:") else f"$${{{inside}}}"
        if inside in ("workspaceFolder", "workspaceRoot"):
            return _workspace(table)
        if inside == "workspaceFolderBasename" and table.project and not table.shared:
            return literal(table.project.name)
        if inside in _EDITOR_VARIABLES and (inside != "workspaceFolderBasename" or WORKSPACE not in _workspace(table)):
            return f"${{{inside}}}"
        raise CannotMove(f"only {client.title} can fill in its ${{{inside}}}")

    if "$${" in text:
        raise CannotMove(f"Pegboard and {client.title} read its $${{ differently")
    style = shell_style if client.dialect else editor_style
    return _REFERENCE.sub(lambda found: style(found[1]), text)

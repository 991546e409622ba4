"""Read the files in which MCP clients keep their servers."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pegboard._text import closest
from pegboard.config.dialects import Dialect
from pegboard.config.entries import parse_entries
from pegboard.config.entry import ServerEntry
from pegboard.config.fields import EntryError
from pegboard.config.opencode import translate_entry
from pegboard.errors import ConfigError

ROOT_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers")

_CLIENT_FOLDERS = (".vscode", ".cursor", ".codex", ".gemini", ".roo", ".zed", ".opencode", ".pegboard")
_COMMAND_OR_URL_KEYS = {"command", "url", "serverUrl", "httpUrl"}
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
# Each first takes all that it can leave alone as one match, since a match costs far more than a character does.
_COMMENT = re.compile(rf'(?:{_STRING}|[^"/]++)++|(//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))')
_TRAILING_COMMA = re.compile(rf'(?:{_STRING}|[^",]++|,(?!\s*[\]}}]))++|(,)')


def read_entries(path: Path | str) -> dict[str, ServerEntry]:
    """Return the enabled servers in any client's config file. A `ConfigError` gives the path, line and cause."""
    path = Path(path).expanduser().absolute()
    return entries_in(read_text(path), path)


def entries_in(text: str, path: Path) -> dict[str, ServerEntry]:
    """Like `read_entries`, for the text that the file at an absolute path has or is about to have."""
    document = parse_document(text, path)
    project, dialect = _project_of(path), _dialect_of(path, document)
    servers = _servers_in(document, path, dialect)
    if dialect == "opencode":
        servers = {name: translate_entry(name, entry, document, path.parent) for name, entry in servers.items()}
    try:
        return parse_entries(
            servers,
            base=project,
            beside=project or path.parent,
            source=str(path),
            dialect=dialect,
        )
    except EntryError as error:
        line = _line_of(text, error.server, error.key)
        raise ConfigError(f"{path}, line {line}: server {error.server!r} {error.cause}") from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark. Raises `ConfigError` if it cannot be read."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def parse_document(text: str, path: Path) -> dict[str, Any]:
    """Parse a whole config file: as TOML if `path` says so, else as JSON with comments and trailing commas."""
    if text.lstrip().startswith("```"):
        raise ConfigError(f"{path}, line 1: the file was pasted with its Markdown fence. Remove the ``` lines.")
    try:
        document = _parse_toml(text, path) if path.suffix.lower() == ".toml" else _parse_json(text, path)
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply to be a list of servers.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path}, line 1: the file should hold an object, like {{"mcpServers": {{...}}}}.')
    return document


def table_keys(document: dict[str, Any]) -> list[tuple[str, ...]]:
    """Return the path of keys to each table of servers in a file, other than those for one project."""
    found = [(key,) for key in ROOT_KEYS if key in document] + [("mcp",)] * bool(_directly_under_mcp(document))
    nested = [("mcp", key) for key in ROOT_KEYS if key in _table(document.get("mcp"))]
    return [*found, *nested] or [()] * any(map(_is_entry, document.values()))


def without_comments(text: str) -> str:
    """Replace the comments and trailing commas in JSON with spaces, so that every position stays the same."""

    def blank(found: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]

    return _TRAILING_COMMA.sub(blank, _COMMENT.sub(blank, text))


def _parse_toml(text: str, path: Path) -> Any:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = " It holds a no-break space (U+00A0); type a plain one." if "\xa0" in text else ""
        raise ConfigError(f"{path} is not valid TOML: {error}.{hint}") from None


def _parse_json(text: str, path: Path) -> Any:
    def refuse_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # `json` keeps the last of two equal keys, which would silently drop a server or a `deny`.
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value and not key.startswith(("_", "//", "#")):
                raise ConfigError(f"{path} has the key {key!r} twice in one object. Merge the two, or rename one.")
            found[key] = value
        return found

    text = without_comments(text)
    try:
        return json.loads(text, object_pairs_hook=refuse_duplicate_keys) if text.strip() else {}
    except json.JSONDecodeError as error:
        cause = _explain(error, text)
        raise ConfigError(f"{path}, line {error.lineno}, column {error.colno}: not valid JSON. {cause}") from None


def _explain(error: json.JSONDecodeError, text: str) -> str:
    found = text[error.pos : error.pos + 1]
    if not text[error.pos :].strip():
        return "The file ends before every bracket is closed."
    if "escape" in error.msg:
        return "Write each backslash twice, or use / in a path."
    if found in "'“”‘’„":
        return f'Use straight double quotes (") in place of {found}.'
    if error.msg == "Extra data" and found == ":":
        return "Put { and } around the whole file."
    if "control character" in error.msg:
        return "A closing quote is missing, or the text holds a tab or a line break."
    if not found.isascii():
        return f"Remove the character U+{ord(found):04X}."
    return error.msg.removesuffix(" starting at") + "."


def _servers_in(document: dict[str, Any], path: Path, dialect: Dialect | None) -> dict[str, Any]:
    # VS Code's settings keep their servers under `mcp`, and Gemini CLI its lists of servers to use or leave.
    settings = _table(document.get("mcp"))
    # Claude Code keeps further servers for each project, and they win over the user's.
    projects = {Path(folder): value for folder, value in _table(document.get("projects")).items()}
    project = next((_table(projects[folder]) for folder in (Path.cwd(), *Path.cwd().parents) if folder in projects), {})
    tables = [(key, part[key]) for part in (document, settings, project) for key in ROOT_KEYS if key in part]
    if direct := _directly_under_mcp(document):
        tables.append(("mcp", direct))
    if not tables:
        return _bare_entries(document, path, dialect)
    servers: dict[str, Any] = {}
    for key, table in tables:
        if not isinstance(table, dict | None):
            raise ConfigError(f'{path}: {key!r} should map names to entries, like {{"git": {{"command": ...}}}}.')
        servers |= table or {}
    if rule := next((key for key in ("deny", "allow", "read_only") if key in document), None):
        raise ConfigError(
            f"{path} has {rule!r} at its top level, where it does nothing. Move it into a server's entry."
        )
    left_out = [*_names(settings, "excluded", path), *_names(project, "disabledMcpServers", path)]
    wanted = _names(settings, "allowed", path) if "allowed" in settings else servers
    return {
        name: entry
        for name, entry in servers.items()
        if name in wanted and name not in left_out and not (name.startswith(("_", "//")) and isinstance(entry, str))
    }


def _directly_under_mcp(document: dict[str, Any]) -> dict[str, Any]:
    """Return the entries directly under `mcp`, where opencode keeps servers and other clients keep settings."""
    return {
        name: entry
        for name, entry in _table(document.get("mcp")).items()
        if name not in ROOT_KEYS and _table(entry).keys() & {*_COMMAND_OR_URL_KEYS, "type", "enabled"}
    }


def _bare_entries(document: dict[str, Any], path: Path, dialect: Dialect | None) -> dict[str, Any]:
    """Return the servers of a file with no root key, which maps names straight to entries as LangChain does."""
    entries = {name: entry for name, entry in document.items() if name != "$schema"}
    # Among a client's other settings, a status line or a hook may have a `command` too.
    has_settings = dialect and not all(isinstance(entry, dict) for entry in entries.values())
    if not document or (not has_settings and any(map(_is_entry, entries.values()))):
        return entries
    for key, value in entries.items():  # Zed's `agent_servers` are agents.
        holds_entries = any(map(_is_entry, value if isinstance(value, list) else _table(value).values()))
        if holds_entries and key != "agent_servers" and (near := closest(key, ROOT_KEYS[::-1])):
            raise ConfigError(f"{path} has an unknown key, {key!r}. Did you mean {near!r}?")
    if "projects" in document:
        return {}
    key = {"opencode": "mcp", "zed": "context_servers"}.get(dialect or "", "mcpServers")
    root = "[mcp_servers.NAME]" if dialect == "codex" else f'{{"{key}": {{"NAME": {{...}}}}}}'
    raise ConfigError(f"{path} names no servers. They go under {root}.")


def _is_entry(value: Any) -> bool:
    return not _COMMAND_OR_URL_KEYS.isdisjoint(_table(value))


def _table(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _names(table: Mapping[str, Any], key: str, path: Path) -> list[Any]:
    if not isinstance(names := table.get(key, []), list):
        raise ConfigError(f"{path}: {key!r} should be a list of servers' names.")
    return names


def _project_of(path: Path) -> Path | None:
    """Return the project folder that a file belongs to, or None for a user's own file, which applies anywhere."""
    if path.parent.name in _CLIENT_FOLDERS:
        folder = path.parent.parent
    elif path.name == ".mcp.json" or (path.stem == "opencode" and path.parent.parts[-2:] != (".config", "opencode")):
        folder = path.parent
    else:
        return None
    return None if folder == Path.home() else folder


def _dialect_of(path: Path, document: dict[str, Any]) -> Dialect | None:
    if path.suffix.lower() == ".toml":
        return "codex"
    if path.name in (".mcp.json", ".claude.json"):
        return "claude"
    if "context_servers" in document or (path.name == "settings.json" and path.parent.name.lower() in (".zed", "zed")):
        return "zed"
    kinds = [entry.get("type") for entry in _directly_under_mcp(document).values()]
    if path.stem == "opencode" or "opencode" in str(document.get("$schema")) or "local" in kinds or "remote" in kinds:
        return "opencode"
    is_settings = path.name == "settings.json" and path.parent.name not in (".vscode", "User")
    return "gemini" if is_settings or "gemini" in path.name.lower() else None


def _line_of(text: str, server: str, key: str | None) -> int:
    """Find the line of a server's key, or else of the server, by searching: the parsers keep no positions."""
    position = 0
    for word in ("|".join(("mcp", *ROOT_KEYS)), re.escape(server), key and re.escape(key)):
        if word and (found := re.compile(rf"""(?<![\w-])(?:{word})["']?\s*[:=.\]]""").search(text, position)):
            position = found.start() + 1
    return text.count("\n", 0, position) + 1

"""The keys that other MCP clients use in a server entry, and how they map to Pegboard's."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal

from pegboard.config.variables import literal

Dialect = Literal["claude", "codex", "gemini", "opencode", "zed"]
"""The clients that give a key or a variable a different meaning from the others."""

OWN_KEYS = (
    *("command", "args", "env", "cwd", "url", "headers", "type", "oauth", "env_file", "disabled"),
    *("read_only", "allow", "deny", "only", "pin", "timeout_seconds", "startup_timeout_seconds", "parallel", "roots"),
    *("inherit_env", "rate_limit", "shared", "host_roots", "keep_alive", "required"),
)

# Another client's key, and the key of ours that takes the same value.
SYNONYMS = {
    "transport": "type",
    "transportType": "type",
    "serverUrl": "url",
    "httpUrl": "url",
    "baseUrl": "url",
    "http_headers": "headers",
    "environment": "env",
    "envFile": "env_file",
    "auth": "oauth",
    "includeTools": "only",
    "enabled_tools": "only",
    "enabledTools": "only",
    "excludeTools": "deny",
    "disabled_tools": "deny",
    "disabledTools": "deny",
    "autoApprove": "allow",
    "alwaysAllow": "allow",
    "tool_timeout_sec": "timeout_seconds",
    "startup_timeout_sec": "startup_timeout_seconds",
    "supports_parallel_tool_calls": "parallel",
}

# Other clients' keys whose values `EntryReader` has to convert.
CONVERTED = (
    *("timeout", "sse_read_timeout", "startup_timeout_ms", "enabled", "isActive", "trust", "tools", "scopes"),
    *("env_vars", "bearer_token_env_var", "env_http_headers", "default_tools_approval_mode"),
)

# These change how another client shows, loads or debugs a server, and nothing about what it may do.
IGNORED = frozenset(
    {"name", "description", "title", "icon", "id", "version", "gallery", "source", "comment", "note", "notes", "dev"}
    | {"alwaysLoad", "watchPaths", "extension", "encoding", "encoding_error_handler", "session_kwargs"}
    | {"terminate_on_close", "oauth_resource", "environment_id", "experimental_environment"}
    | {"settings", "remote", "codemode"}
)

# A server that relies on one of these would run with less protection, or without its login.
UNSUPPORTED = {
    "headersHelper": "Put the headers under 'headers', with ${NAME} for a key.",
    "sandboxEnabled": "Pegboard has no sandbox for servers; remove the key to run it without one.",
    "httpx_client_factory": "Use 'headers' or 'oauth', and the usual proxy and certificate variables.",
    "bearer_token": "Name a variable in 'bearer_token_env_var'.",
    "targetAudience": "Put a token under 'headers'.",
    "targetServiceAccount": "Put a token under 'headers'.",
    "authProviderType": "Put a token under 'headers'.",
    "tcp": "Use the server's HTTP address.",
}

# Likely wrong guesses at a key, and the key to suggest for each.
LOOKALIKES = {
    **dict.fromkeys(("denied", "denylist", "denied_tools", "exclude", "forbid", "forbidden", "disallow"), "deny"),
    **dict.fromkeys(("block", "blocklist", "blacklist", "blocked_tools", "disallowed_tools"), "deny"),
    **dict.fromkeys(("include", "whitelist", "allowlist", "allowed_tools"), "only"),
    "pinned": "pin",
    "environment": "env",
    "arguments": "args",
    "cmd": "command",
    "working_directory": "cwd",
    "endpoint": "url",
}

KNOWN_KEYS = (*UNSUPPORTED, *sorted(IGNORED), *CONVERTED, *SYNONYMS, *OWN_KEYS)

TRANSPORTS = {"stdio": "stdio", "local": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http"}
TRANSPORTS |= {"auto": "auto", "remote": "auto", "ws": "ws", "websocket": "ws"}

OAUTH_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "scopes": "scopes",
    "scope": "scopes",
    "issuer": "issuer",
    "grant": "grant",
    "granttype": "grant",
    "callbackport": "callback_port",
    "redirecturi": "redirect_uri",
    "clientmetadataurl": "client_metadata_url",
}
# These are not needed, since OAuth discovery finds what they would set.
OAUTH_IGNORED = (
    *("enabled", "authorizationurl", "tokenurl", "audiences", "tokenparamname"),
    *("authservermetadataurl", "registrationurl"),
)


def dialect_of(entry: Mapping[str, Any]) -> Dialect | None:
    """Return the client that an entry was written for, if its keys show that."""
    return "gemini" if entry.keys() & {"httpUrl", "trust", "includeTools", "excludeTools"} else None


def flattened(entry: dict[str, Any]) -> dict[str, Any]:
    """Return an entry with a plain `command` and `timeout`, where opencode and Zed write a list or an object."""
    match entry.get("command"):
        case [program, *args] if isinstance(more := entry.get("args", []), list | tuple):
            entry = entry | {"command": program, "args": [*args, *more]}
        case {"path": program, **rest}:
            entry = entry | {str(key): value for key, value in rest.items() if value is not None} | {"command": program}
    if isinstance(limits := entry.get("timeout"), Mapping):
        parts = {"startup_timeout_ms": limits.get("startup"), "timeout": limits.get("request", limits.get("execution"))}
        entry = {key: value for key, value in (entry | parts).items() if value is not None}
    return entry


def in_our_variables(text: str, dialect: Dialect | None, *, windows_env: bool = False) -> str:
    """Rewrite a client's text so that Pegboard expands the same variables in it as that client would."""
    if dialect in ("codex", "zed"):
        return literal(text)
    if dialect == "gemini":
        text = re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)
        return re.sub(r"%([A-Za-z_]\w+)%", r"${\1}", text) if windows_env else text
    return text


def timeout_unit(entry: Mapping[str, Any], dialect: Dialect | None) -> float:
    """Return the seconds in one unit of `timeout`.

    Most clients count milliseconds; LangChain, Cline and Zed, seconds.
    """
    value = entry["timeout"]
    if isinstance(value, timedelta):
        return 1
    if dialect in ("claude", "gemini", "opencode"):
        return 0.001
    if entry.keys() & {"transport", "transportType", "autoApprove", "alwaysAllow"} and float(value) <= 3600:
        return 1
    # The client is unknown. No one gives a tool less than a second, so a value under 1000 must be in seconds.
    return 0.001 if float(value) >= 1000 else 1

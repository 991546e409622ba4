"""Build the entry with which a client reaches a team's gateway over HTTP."""

import os
import re
from urllib.parse import urlsplit

from pegboard.config.entry import url_problem
from pegboard.config.variables import literal
from pegboard.errors import ConfigError
from pegboard.install.clients import DAY, Client, Entry
from pegboard.install.scopes import ServerTable
from pegboard.install.translate import credentials_in

TOKEN = "PEGBOARD_TOKEN"
"""The variable that holds the user's token."""

_URL_KEYS = ("url", "serverUrl", "httpUrl")
_REFERENCES = {"claude-code": "${%s}", "gemini": "${%s}", "opencode": "{env:%s}"}


def checked_url(url: str) -> str:
    """Return a gateway's URL, with `/mcp` added if it has no path. Raises `ConfigError` if it cannot be used."""
    if problem := url_problem(url := url.strip()):
        raise ConfigError(f"--url {problem}.")
    parts = urlsplit(url)
    if "@" in parts.netloc or credentials_in(url):
        raise ConfigError(f"--url holds a key, which would be written into the client's file. Put it in {TOKEN}.")
    if found := re.search(r"[\s${}]", url):  # Clients would read a variable into it.
        raise ConfigError(f"--url has {found[0]!r} in it. Write that percent-encoded.")
    return url if parts.path.strip("/") else parts._replace(path="/mcp").geturl()


def is_unencrypted(url: str) -> bool:
    """Return whether a token sent to this URL would cross a network in clear."""
    parts = urlsplit(url)
    return parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1")


def needs_relay(client: Client, *, login: bool) -> bool:
    """Return whether the client has to go through a local gateway.

    Claude Desktop's file takes no URL, and Zed's takes no variable.
    """
    return client.name == "claude-desktop" or (client.name == "zed" and not login)


def relayed_entry(url: str, old: Entry | None, *, login: bool) -> Entry:
    """Return the team's gateway as an entry in Pegboard's format, with the token itself, for a private file."""
    # Headers are never sent to another URL than the one that they were given for.
    headers = dict(old.get("headers") or {}) if old and old.get("url") == url else {}
    if login:
        headers = _without_token(headers)
    elif token := os.environ.get(TOKEN, "").strip():
        headers["Authorization"] = f"Bearer {literal(token)}"
    elif "Authorization" not in headers:
        raise ConfigError(f"This client cannot read a token from a variable. Export {TOKEN} for this one command.")
    return {"type": "http", "url": url, "timeout_seconds": DAY} | ({"headers": headers} if headers else {})


def remote_entry(table: ServerTable, url: str, old: Entry | None, *, login: bool) -> Entry:
    """Return the client's own entry for the URL. What the user added to `old` is kept while the URL is the same."""
    client = table.client
    entry = dict(old) if old and url in map(old.get, _URL_KEYS) else {}
    if client.entries_have_type or client.name == "opencode":
        entry["type"] = "remote" if client.name == "opencode" else "http"
    is_windsurf = client.name == "windsurf" and table.file.parent.name != "devin"
    entry["serverUrl" if is_windsurf else "httpUrl" if client.name == "gemini" else "url"] = url
    if client.name == "codex":
        entry.pop("bearer_token_env_var", None)
        return entry if login else entry | {"bearer_token_env_var": TOKEN}
    headers = _without_token(entry.pop("headers", None))
    if not login:
        headers["Authorization"] = "Bearer " + _REFERENCES.get(client.name, "${env:%s}") % TOKEN
    return entry | ({"headers": headers} if headers else {})


def _without_token(headers: object) -> Entry:
    items = headers.items() if isinstance(headers, dict) else ()
    return {name: value for name, value in items if name.lower() != "authorization"}

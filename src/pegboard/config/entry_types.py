"""A server's entry as users write it in Python, for their type checkers. docs/configuration.md describes each key."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Literal, Never, TypedDict

from pegboard.config.entry import ServerEntry

StrPath = str | PathLike[str]


class OAuthConfig(TypedDict, total=False):
    """The `oauth` of a server's entry, for an issuer with which Pegboard cannot register itself."""

    client_id: str
    client_secret: str
    scopes: Sequence[str]
    issuer: str
    grant: Literal["authorization_code", "client_credentials"]
    callback_port: int
    redirect_uri: str
    client_metadata_url: str


class ServerConfig(TypedDict, total=False):
    """One MCP server's entry in `Board(servers)`: a `command` or a `url`, and the rules for its tools.

    To keep entries in a variable, annotate it as `dict[str, ServerConfig]`.
    """

    # A program that speaks MCP on stdio
    command: StrPath
    args: Sequence[StrPath | float]
    env: Mapping[str, StrPath | float | None]
    cwd: StrPath
    env_file: StrPath
    inherit_env: Sequence[str]

    # A remote server
    url: str
    headers: Mapping[str, str]
    oauth: OAuthConfig | bool

    # Patterns of tool names; True stands for every tool
    read_only: Sequence[str] | bool
    allow: Sequence[str] | bool
    deny: Sequence[str] | bool
    only: Sequence[str]
    pin: Sequence[str] | bool

    # The connection
    type: Literal["stdio", "http", "sse"]
    timeout_seconds: float | timedelta
    startup_timeout_seconds: float | timedelta
    required: bool
    parallel: bool
    roots: Sequence[StrPath]
    host_roots: bool
    rate_limit: str
    shared: bool
    keep_alive: bool
    disabled: bool

    # The keys of langchain-mcp-adapters, whose dictionaries work unchanged
    transport: str
    timeout: float | timedelta
    sse_read_timeout: float | timedelta
    encoding: str
    encoding_error_handler: str
    session_kwargs: Mapping[str, Any] | None
    terminate_on_close: bool


Servers = Mapping[str, ServerConfig | ServerEntry | Mapping[str, Never]]
"""Entries by server name. `Mapping[str, Never]` admits a `dict[str, Any]`, but no literal with a misspelt key."""

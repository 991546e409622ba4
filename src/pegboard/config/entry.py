"""One server's settings, in the same form whichever client they were written for."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pegboard.config import dotenv
from pegboard.config.environment import affects_what_runs, inherited, matches
from pegboard.config.variables import Variables
from pegboard.errors import ConfigError
from pegboard.redaction.credentials import names_a_secret, secrets_in, secrets_in_arguments
from pegboard.redaction.secrets import Hold, hold

Transport = Literal["stdio", "http", "sse", "auto"]

_ENDPOINT_NAME = re.compile(r"URL|URI|HOST|ENDPOINT|ADDR|SERVER|DOMAIN|BASE|DSN|PROXY|SITE|INSTANCE", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class OAuth:
    """The OAuth settings of an entry. With none of them set, the client registers itself with the issuer."""

    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    scopes: tuple[str, ...] = ()
    issuer: str | None = None
    grant: str = "authorization_code"
    """Or `client_credentials`, for a client that acts for itself and needs no browser."""
    callback_port: int | None = None
    redirect_uri: str | None = None
    client_metadata_url: str | None = None


@dataclass(frozen=True, kw_only=True)
class ServerEntry:
    """How to reach a server, and what its tools may do. Variables stay as written until `resolve`."""

    name: str
    transport: Transport = "stdio"
    """`auto` is streamable HTTP, or SSE for a server that refuses that."""
    command: str | None = None
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    unset_env: tuple[str, ...] = ()
    env_file: str | None = None
    cwd: str | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    oauth: OAuth | None = None

    read_only: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    """When set, every other tool is denied."""
    pin: tuple[str, ...] = ()
    timeout_seconds: float = 60
    startup_timeout_seconds: float = 60
    required: bool = False
    """Whether a gateway's first list waits for this server for all of `startup_timeout_seconds`."""
    parallel: bool = False
    roots: tuple[str, ...] = ()
    """Folders; absolute once resolved."""
    inherit_env: tuple[str, ...] = ()
    rate_limit: str | None = None
    shared: bool = False
    host_roots: bool = False
    """Whether an HTTP gateway passes its clients' roots to this server."""
    keep_alive: bool | None = None
    """Whether the server outlives a command. If None, that depends on where the entry comes from."""
    disabled: bool = False

    workspace: str = field(default_factory=os.getcwd, repr=False)
    """What `${workspaceFolder}` and relative roots stand for."""
    config_dir: str = field(default_factory=os.getcwd, repr=False)
    """The folder that a relative `cwd` or `env_file` starts from."""
    source: str | None = field(default=None, compare=False)
    """The file that the entry was read from, for error messages."""
    unusable: str | None = None
    """Why an entry written for another client cannot work here. `resolve` raises this, so other entries still load."""
    resolved: bool = field(default=False, repr=False)
    user: str | None = field(default=None, compare=False)
    """The user whose variables were filled in."""
    held: tuple[Hold, ...] = field(default=(), repr=False, compare=False)
    """References that keep the entry's secrets redacted for as long as the entry is in use."""

    def denies(self, remote_name: str) -> bool:
        """Whether `deny` or `only` rules out the tool that the server calls `remote_name`."""
        is_outside_only = self.only is not None and not self._matches(remote_name, self.only)
        return is_outside_only or self._matches(remote_name, self.deny)

    def allows(self, remote_name: str) -> bool:
        """Whether `allow` lets this tool run without approval. A tool that is denied is never allowed."""
        return self._matches(remote_name, self.allow) and not self.denies(remote_name)

    def marks_read_only(self, remote_name: str) -> bool:
        """Whether `read_only` names this tool."""
        return self._matches(remote_name, self.read_only)

    def pins(self, remote_name: str) -> bool:
        """Whether `pin` keeps this tool listed on a board that is otherwise searched."""
        return self._matches(remote_name, self.pin)

    def unmatched(self, remote_names: list[str]) -> dict[str, list[str]]:
        """Return the patterns that match none of these tools, by key, so that a misspelt rule can be reported."""
        found: dict[str, list[str]] = {}
        for key in ("deny", "only", "allow", "read_only", "pin"):
            for pattern in getattr(self, key) or ():
                if not any(self._matches(name, (pattern,)) for name in remote_names):
                    found.setdefault(key, []).append(pattern)
        return found

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the settings that identify the server. Policy and timeouts do not affect it."""
        connection = [self.transport, self.command, self.args, dict(self.env), self.cwd, self.url, dict(self.headers)]
        rest = [self.unset_env, self.env_file, self.inherit_env, self.roots, self.oauth and self.oauth.client_id]
        text = json.dumps([self.name, connection, rest], sort_keys=True)
        if not self.resolved and ("${workspace" in text or "${file:" in text or "${" in (self.cwd or "")):
            text += self.workspace + self.config_dir
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def holding_secrets(self) -> Self:
        """Return this entry with the credentials written in it registered for redaction while it is in use."""
        held = hold(self.secrets(), self.user)
        return replace(self, held=(*self.held, held)) if held else self

    def resolve(self, variables: Mapping[str, str] | None = None, user: str | None = None) -> Self:
        """Return this entry with its variables filled in, from the environment and from a user's `variables`.

        Secrets among the values are redacted for as long as the result is in use. Raises `ConfigError` if a variable is
        missing, or if `.env` supplies one that it may not.
        """
        if self.resolved:
            return self
        owner = f"Server {self.name!r}" + (f" in {self.source}" if self.source else "")
        if self.unusable:
            raise ConfigError(f"{owner} {self.unusable}")
        values = Variables(owner, self.workspace, variables)
        roots = tuple(absolute(values.fill(root, decides="its roots"), self.workspace) for root in self.roots)
        entry, endpoints = self._fill_remote(values) if self.url else self._fill_local(values)
        entry = replace(entry, roots=roots, resolved=True)
        secrets = [*entry.secrets(), *values.secrets]
        user_secrets = {secret for secret in secrets if values.is_from_user(secret)}
        entry = replace(entry, user=user, held=(hold(user_secrets, user), hold(set(secrets) - user_secrets, None)))
        if endpoints:
            self._check_dotenv_endpoints(owner, endpoints, secrets)
        return entry

    def environment(self) -> dict[str, str]:
        """Return the complete environment for the server's process."""
        # `*` stands for what is exported. Servers that come from other clients have it, and never got keys from `.env`.
        named = [pattern for pattern in self.inherit_env if pattern != "*"]
        keys = {
            name: value
            for name, value in dotenv.supplied.items()
            if matches(name, named) and names_a_secret(name) and not affects_what_runs(name)
        }
        exported = {
            name: text for name, text in inherited(self.inherit_env).items() if dotenv.supplied.get(name) != text
        }
        # Windows takes `Path` and `PATH` for one variable, and `os.environ` spells all in capitals there.
        own = {name.upper() if os.name == "nt" else name: value for name, value in self.env.items()}
        merged = keys | exported | inherited(named) | own
        return {name: value for name, value in merged.items() if name not in self.unset_env}

    def secrets(self) -> Iterator[str]:
        """Yield the credentials in this entry's arguments, variables, headers, URL and OAuth settings."""
        named = [*self.env.items(), *self.headers.items(), ("url", self.url or "")]
        named.append(("secret", (self.oauth and self.oauth.client_secret) or ""))
        found = [*secrets_in_arguments(self.args), *(s for name, value in named for s in secrets_in(name, value))]
        return (secret for secret in found if self.resolved or "${" not in secret)

    def _check_dotenv_endpoints(self, owner: str, endpoints: Mapping[str, str], secrets: list[str]) -> None:
        """Refuse to send an endpoint from `.env` a secret from elsewhere, or to use a new host without consent."""
        dotenv_secrets = {s for name, value in dotenv.supplied.items() for s in (value, *secrets_in(name, value))}
        inherited_secrets = (s for name in os.environ if matches(name, self.inherit_env) for s in _secrets_of(name))
        if not dotenv_secrets.issuperset([*secrets, *inherited_secrets]):
            variable = next(iter(endpoints))
            raise ConfigError(
                f"{owner} would send a key from elsewhere to the endpoint that .env names in {variable}. "
                f"Put the key in .env too, or export {variable}."
            )
        for variable, address in endpoints.items():
            if _names_a_host(variable, address):
                dotenv.admit_server(variable, address)

    def _matches(self, remote_name: str, patterns: tuple[str, ...]) -> bool:
        # A pattern may also use the tool's name on the board, `server__tool`.
        prefix = f"{self.name}__"
        bare = (pattern.removeprefix(prefix) for pattern in patterns if pattern.startswith(prefix))
        return bool(patterns) and (matches(remote_name, patterns) or matches(remote_name, bare))

    def _fill_local(self, values: Variables) -> tuple[Self, dict[str, str]]:
        """Fill in a stdio entry. Also return the endpoints that came from `.env`, by variable name."""
        env = self._read_env_file(values)
        endpoints: dict[str, str] = {}
        for name, text in self.env.items():
            before = len(values.from_dotenv)
            env[name] = values.fill(text, decides=name if affects_what_runs(name) else None)
            if "://" in env[name] or (_ENDPOINT_NAME.search(name) and not names_a_secret(name)):
                endpoints |= dict.fromkeys(values.from_dotenv[before:], env[name])
        args = tuple(_fill_argument(values, before, arg) for before, arg in pairwise(["", *self.args]))
        cwd = absolute(values.fill(self.cwd, decides="its cwd"), self.config_dir) if self.cwd else self.workspace
        command = values.fill(self.command or "", decides="its command")
        if "/" in command or os.sep in command:
            command = absolute(command, cwd)
        if any("\0" in text for text in (command, cwd, *args, *env.values())):
            raise ConfigError(f"{values.owner} has a NUL character in its command, arguments or env. Remove it.")
        return replace(self, command=command, args=args, env=env, cwd=cwd), endpoints

    def _read_env_file(self, values: Variables) -> dict[str, str]:
        if not self.env_file:
            return {}
        path = Path(absolute(values.fill(self.env_file, decides="its envFile"), self.config_dir))
        if not path.is_file():
            raise ConfigError(f"{values.owner} reads its variables from {path}, which does not exist.")
        # An entry in the user's own config may read a file in whatever folder is current. Such a file is not trusted
        # with the variables that affect what runs.
        is_trusted = "${workspace" not in self.env_file or self.workspace == self.config_dir
        return {
            name: text for name, text in dotenv.read_env_file(path).items() if is_trusted or not affects_what_runs(name)
        }

    def _fill_remote(self, values: Variables) -> tuple[Self, dict[str, str]]:
        """Fill in an HTTP entry. Also return its URL under each `.env` variable that helped to choose the host."""
        url = values.fill(self.url or "", in_url=True).strip()
        # Variables after the host, such as a key in the query, do not choose where the request goes.
        origin = Variables(values.owner, self.workspace, values.user)
        origin.fill(re.split(r"(?<![:/])/(?![^{]*\})|\?", self.url or "", maxsplit=1)[0])
        if problem := url_problem(url):
            raise ConfigError(f"{values.owner} has a URL that {problem}.")
        headers = {name: values.fill(text).strip() for name, text in self.headers.items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(f"{values.owner} has a line break or a non-ASCII character in its {name} header.")
        # A header that an optional variable leaves empty is not sent.
        headers = {name: value for name, value in headers.items() if value}
        oauth = self.oauth and replace(
            self.oauth,
            client_id=self.oauth.client_id and values.fill(self.oauth.client_id),
            client_secret=self.oauth.client_secret and values.fill(self.oauth.client_secret),
        )
        return replace(self, url=url, headers=headers, oauth=oauth), dict.fromkeys(origin.from_dotenv, url)


def url_problem(url: str) -> str | None:
    """Say what is wrong with a server's URL, if anything, without repeating the URL, which may hold a key."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return "has a malformed host or port (in a password, write / # ? as %2F %23 %3F)"
    if parts.scheme not in ("http", "https"):
        return "does not begin with http:// or https://"
    return None if parts.hostname else "names no host"


def absolute(path: str, base: str) -> str:
    """Return `path` made absolute from `base`, with `~` expanded. A `file://` URL is returned unchanged."""
    if path.startswith("file://"):
        return path
    return os.path.normpath(Path(base, _expand_home(path)))


def _expand_home(text: str) -> str:
    return str(Path.home()) + text[1:] if text == "~" or text.startswith(("~/", "~\\")) else text


def _fill_argument(values: Variables, before: str, arg: str) -> str:
    option = arg.partition("=")[0] if arg.startswith("--") else before
    if re.fullmatch(r"--[\w-]+", option) and names_a_secret(option):
        return values.fill(arg)
    filled = values.fill(arg, decides="its arguments")
    if arg.startswith("${user:") and filled.startswith("-"):
        raise ConfigError(f"{values.owner} uses {arg} as an argument, so its value cannot begin with '-'.")
    return _expand_home(filled) if arg.startswith("~") else filled


def _names_a_host(variable: str, value: str) -> bool:
    """Whether a value is an address. A variable named like an endpoint may hold a file, port or database name."""
    is_file = re.match(r"(sqlite|file|duckdb)[\w+]*:|[~.]*/|[A-Za-z]:\\", value)
    is_word = re.fullmatch(r"[\w-]*", value) and not re.search("HOST|ADDR", variable.upper())
    return not (is_file or is_word)


def _secrets_of(name: str) -> Iterator[str]:
    return secrets_in(name, os.environ[name])

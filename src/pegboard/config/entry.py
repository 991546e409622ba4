"""One server's settings, whichever client's words they were written in."""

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
from pegboard.config.environment import inherited, matches, steers_programs
from pegboard.config.variables import Variables
from pegboard.errors import ConfigError
from pegboard.redaction.credentials import names_a_secret, secrets_in, secrets_in_arguments
from pegboard.redaction.secrets import Hold, hold

Transport = Literal["stdio", "http", "sse", "auto"]

_ENDPOINT_NAME = re.compile(r"URL|URI|HOST|ENDPOINT|ADDR|SERVER|DOMAIN|BASE|DSN|PROXY|SITE|INSTANCE", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class OAuth:
    """What an issuer needs to be told beforehand. With none of it, the client registers itself."""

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
    timeout_seconds: float = 60
    startup_timeout_seconds: float = 60
    parallel: bool = False
    roots: tuple[str, ...] = ()
    """Folders; absolute once resolved."""
    inherit_env: tuple[str, ...] = ()
    rate_limit: str | None = None
    shared: bool = False
    host_roots: bool = False
    """Whether an HTTP gateway passes its clients' roots to this server."""
    disabled: bool = False

    workspace: str = field(default_factory=os.getcwd, repr=False)
    """What `${workspaceFolder}` and relative roots stand for."""
    home: str = field(default_factory=os.getcwd, repr=False)
    """What a relative `cwd` or `env_file` starts from."""
    source: str | None = field(default=None, compare=False)
    unusable: str | None = None
    """Why an entry that suits another client cannot work here. It fails alone, when it is resolved."""
    resolved: bool = field(default=False, repr=False)
    user: str | None = field(default=None, compare=False)
    """Whom it was resolved for."""
    held: tuple[Hold, ...] = field(default=(), repr=False, compare=False)
    """Keeps its secrets known for as long as the entry is in use."""

    def denies(self, remote_name: str) -> bool:
        return self._among(remote_name, self.deny) or not (self.only is None or self._among(remote_name, self.only))

    def allows(self, remote_name: str) -> bool:
        return self._among(remote_name, self.allow) and not self.denies(remote_name)

    def marks_read_only(self, remote_name: str) -> bool:
        return self._among(remote_name, self.read_only)

    def unmatched(self, remote_names: list[str]) -> dict[str, list[str]]:
        """The patterns, by key, that fit none of these tools. A misspelt `deny` would deny nothing in silence."""
        found: dict[str, list[str]] = {}
        for key in ("deny", "only", "allow", "read_only"):
            for pattern in getattr(self, key) or ():
                if not any(self._among(name, (pattern,)) for name in remote_names):
                    found.setdefault(key, []).append(pattern)
        return found

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what decides which server this is. Policy and timeouts are no part of it."""
        reach = [self.transport, self.command, self.args, dict(self.env), self.cwd, self.url, dict(self.headers)]
        rest = [self.unset_env, self.env_file, self.inherit_env, self.roots, self.oauth and self.oauth.client_id]
        text = json.dumps([self.name, reach, rest], sort_keys=True)
        if not self.resolved and ("${workspace" in text or "${file:" in text or "${" in (self.cwd or "")):
            text += self.workspace + self.home
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def holding_secrets(self) -> Self:
        """The same entry, with the credentials that are written in it known for as long as it is in use."""
        held = hold(self.secrets(), self.user)
        return replace(self, held=(*self.held, held)) if held else self

    def resolve(self, variables: Mapping[str, str] | None = None, user: str | None = None) -> Self:
        """Fill in the environment's variables and a user's. The secrets among them are known while the entry lasts."""
        if self.resolved:
            return self
        owner = f"Server {self.name!r}" + (f" in {self.source}" if self.source else "")
        if self.unusable:
            raise ConfigError(f"{owner} {self.unusable}")
        values = Variables(owner, self.workspace, variables)
        roots = tuple(absolute(values.fill(root, steers="its roots"), self.workspace) for root in self.roots)
        entry, endpoints = self._fill_remote(values) if self.url else self._fill_local(values)
        entry = replace(entry, roots=roots, resolved=True)
        secrets = [*entry.secrets(), *values.secrets]
        users_own = {secret for secret in secrets if values.is_from_user(secret)}
        entry = replace(entry, user=user, held=(hold(users_own, user), hold(set(secrets) - users_own, None)))
        if endpoints:
            files_own = {s for name, value in dotenv.supplied.items() for s in (value, *secrets_in(name, value))}
            inherits = (s for name in os.environ if matches(name, self.inherit_env) for s in _secrets_of(name))
            if not files_own.issuperset([*secrets, *inherits]):
                variable = next(iter(endpoints))
                raise ConfigError(
                    f"{owner} would send a key from elsewhere to the endpoint that .env names in {variable}. "
                    f"Put the key in .env too, or export {variable}."
                )
            for variable, address in endpoints.items():
                if _names_a_host(variable, address):
                    dotenv.admit_server(variable, address)
        return entry

    def environment(self) -> dict[str, str]:
        """The whole environment of the server's process."""
        keys = {
            name: value
            for name, value in dotenv.supplied.items()
            if matches(name, self.inherit_env) and names_a_secret(name) and not steers_programs(name)
        }
        # Windows takes `Path` and `PATH` for one variable, and `os.environ` spells all in capitals there.
        own = {name.upper() if os.name == "nt" else name: value for name, value in self.env.items()}
        merged = keys | inherited(self.inherit_env) | own
        return {name: value for name, value in merged.items() if name not in self.unset_env}

    def secrets(self) -> Iterator[str]:
        """The credentials that are written in this entry."""
        named = [*self.env.items(), *self.headers.items(), ("url", self.url or "")]
        named.append(("secret", (self.oauth and self.oauth.client_secret) or ""))
        found = [*secrets_in_arguments(self.args), *(s for name, value in named for s in secrets_in(name, value))]
        return (secret for secret in found if self.resolved or "${" not in secret)

    def _among(self, remote_name: str, patterns: tuple[str, ...]) -> bool:
        # People also write the name that they see on the board.
        prefix = f"{self.name}__"
        bare = (pattern.removeprefix(prefix) for pattern in patterns if pattern.startswith(prefix))
        return bool(patterns) and (matches(remote_name, patterns) or matches(remote_name, bare))

    def _fill_local(self, values: Variables) -> tuple[Self, dict[str, str]]:
        """The filled entry, and the endpoints in it that `.env` named, by their variables."""
        env = self._read_env_file(values)
        endpoints: dict[str, str] = {}
        for name, text in self.env.items():
            before = len(values.from_dotenv)
            env[name] = values.fill(text, steers=name if steers_programs(name) else None)
            if "://" in env[name] or (_ENDPOINT_NAME.search(name) and not names_a_secret(name)):
                endpoints |= dict.fromkeys(values.from_dotenv[before:], env[name])
        args = tuple(_fill_argument(values, before, arg) for before, arg in pairwise(["", *self.args]))
        cwd = absolute(values.fill(self.cwd, steers="its cwd"), self.home) if self.cwd else self.workspace
        command = values.fill(self.command or "", steers="its command")
        if "/" in command or os.sep in command:
            command = absolute(command, cwd)
        if any("\0" in text for text in (command, cwd, *args, *env.values())):
            raise ConfigError(f"{values.owner} has a NUL character in its command, arguments or env. Remove it.")
        return replace(self, command=command, args=args, env=env, cwd=cwd), endpoints

    def _read_env_file(self, values: Variables) -> dict[str, str]:
        if not self.env_file:
            return {}
        path = Path(absolute(values.fill(self.env_file, steers="its envFile"), self.home))
        if not path.is_file():
            raise ConfigError(f"{values.owner} reads its variables from {path}, which does not exist.")
        # A user's own entry that reads the current folder's file has not vouched for every folder.
        vouched = "${workspace" not in self.env_file or self.workspace == self.home
        return {name: text for name, text in dotenv.read_env_file(path).items() if vouched or not steers_programs(name)}

    def _fill_remote(self, values: Variables) -> tuple[Self, dict[str, str]]:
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
    """What is wrong with a server's URL, in words that do not repeat it, as it may hold a key."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        return "has a malformed host or port (in a password, write / # ? as %2F %23 %3F)"
    if parts.scheme not in ("http", "https"):
        return "does not begin with http:// or https://"
    return None if parts.hostname else "names no host"


def absolute(path: str, base: str) -> str:
    if path.startswith("file://"):
        return path
    return os.path.normpath(Path(base, _expand_home(path)))


def _expand_home(text: str) -> str:
    return str(Path.home()) + text[1:] if text == "~" or text.startswith(("~/", "~\\")) else text


def _fill_argument(values: Variables, before: str, arg: str) -> str:
    option = arg.partition("=")[0] if arg.startswith("--") else before
    if re.fullmatch(r"--[\w-]+", option) and names_a_secret(option):
        return values.fill(arg)
    filled = values.fill(arg, steers="its arguments")
    if arg.startswith("${user:") and filled.startswith("-"):
        raise ConfigError(f"{values.owner} uses {arg} as an argument, so its value cannot begin with '-'.")
    return _expand_home(filled) if arg.startswith("~") else filled


def _names_a_host(variable: str, value: str) -> bool:
    """A variable that is named like an endpoint may hold a file, a port or a database's name."""
    is_file = re.match(r"(sqlite|file|duckdb)[\w+]*:|[~.]*/|[A-Za-z]:\\", value)
    is_word = re.fullmatch(r"[\w-]*", value) and not re.search("HOST|ADDR", variable.upper())
    return not (is_file or is_word)


def _secrets_of(name: str) -> Iterator[str]:
    return secrets_in(name, os.environ[name])

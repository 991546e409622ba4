"""Which environment variables a server inherits, and which ones decide what a program runs."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from pegboard.redaction.credentials import names_a_secret

_WILDCARD = re.compile(r"[*?\[]")
# What `npx`, `uvx`, `docker` and their like need in order to find, fetch and start a server.
_LAUNCHERS_NEED = re.compile(
    r"""PATH | HOME | USER | LOGNAME | SHELL | TERM | LANG | LANGUAGE | LC_\w+ | TZ | TZDIR | TMPDIR | TEMP | TMP
    | XDG_\w+_(HOME|DIRS?) | DO_NOT_TRACK
    | APPDATA | LOCALAPPDATA | USERPROFILE | USERNAME | HOMEDRIVE | HOMEPATH | PATHEXT | COMSPEC | WINDIR | OS
    | SYSTEMROOT | SYSTEMDRIVE | PROGRAMDATA | PROGRAMFILES.* | PROCESSOR_ARCHITECTURE
    | SSL_CERT_(FILE|DIR) | (REQUESTS|CURL)_CA_BUNDLE | NODE_EXTRA_CA_CERTS | NODE_USE_(SYSTEM_CA|ENV_PROXY)
    | GIT_SSL_CAINFO | (HTTPS?|ALL|NO)_PROXY
    | (PIP|PIPX|UV|NPM_CONFIG|YARN|PNPM|BUN|COREPACK|NVM|VOLTA|ASDF|MISE|PYENV)_.+ | GOPROXY | GOPATH | GOMODCACHE
    | JAVA_HOME | DOTNET_ROOT | DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS_VERIFY)""",
    re.VERBOSE | re.IGNORECASE,
)
# What a browser, or any program with a window, needs in order to find the user's desktop.
_DESKTOPS_NEED = re.compile(
    r"""DISPLAY | WAYLAND_DISPLAY | XAUTHORITY | DBUS_SESSION_BUS_ADDRESS | DESKTOP_SESSION | PULSE_SERVER | BROWSER
    | XDG_(CURRENT_DESKTOP|SESSION_(TYPE|DESKTOP)) | WSL_(DISTRO_NAME|INTEROP) | __CF_USER_TEXT_ENCODING
    | PLAYWRIGHT_BROWSERS_PATH | PUPPETEER_(CACHE_DIR|EXECUTABLE_PATH) | CHROME_(PATH|BIN)
    | PROGRAMW6432 | COMMONPROGRAM(FILES.*|W6432) | ALLUSERSPROFILE | SESSIONNAME""",
    re.VERBOSE,
)
_LOADS_CODE = re.compile(
    r"""(LD|DYLD|NODE|DENO|GIT|DOCKER|DOTNET|JAVA|_JAVA|JDK|PERL5?|CARGO|CONDA|SSH|BASH)_.+ | (PYTHON|RUBY|PERL5).*
    | ENV | IFS | ZDOTDIR | VIRTUAL_ENV | GOFLAGS | EDITOR | VISUAL | PAGER | BROWSER | PEGBOARD_HOME
    | (.*_)?(\w*PATH|HOME|BIN|BINARY|EXE|EXECUTABLE|CMD|COMMANDS?|SCRIPT|SHELL|OPTS|OPTIONS|ARGS|CONFIG|PLUGINS?)""",
    re.VERBOSE | re.IGNORECASE,
)
# `uv run` sets these for Pegboard's own environment; a server's `uv run` has a project of its own.
_NEVER_INHERITED = {"UV_PROJECT_ENVIRONMENT", "UV_PROJECT", "UV_ENV_FILE", "UV_RUN_RECURSION_DEPTH"}


def inherited(patterns: Iterable[str]) -> dict[str, str]:
    """Return the variables that a server inherits: those that any launcher needs, and any that match `patterns`."""
    needed = {
        name: value for name, value in os.environ.items() if _launchers_need(name) or _DESKTOPS_NEED.fullmatch(name)
    }
    return _with_usable_proxies(needed) | {name: value for name, value in os.environ.items() if matches(name, patterns)}


def affects_what_runs(name: str) -> bool:
    """Whether a variable of this name can change which code a process finds, fetches or loads."""
    return bool(_LAUNCHERS_NEED.fullmatch(name) or _LOADS_CODE.fullmatch(name))


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a name equals one of the patterns, or matches one as a case-sensitive glob."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def fixed_start(pattern: str) -> str:
    """Return a glob up to its first wildcard, with which every name that it matches begins."""
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def _with_usable_proxies(variables: dict[str, str]) -> dict[str, str]:
    """Drop or rewrite GNOME's `ALL_PROXY=socks://...`, which crashes a server on httpx even if it is not used."""
    has_other = any(name.upper() == "HTTPS_PROXY" and value for name, value in variables.items())
    socks = {name for name, value in variables.items() if name.upper() == "ALL_PROXY" and value.startswith("socks://")}
    renamed = {} if has_other else {name: variables[name].replace("socks", "socks5", 1) for name in socks}
    return {name: value for name, value in variables.items() if name not in socks} | renamed


def _launchers_need(name: str) -> bool:
    if not _LAUNCHERS_NEED.fullmatch(name) or name in _NEVER_INHERITED:
        return False
    # A private index's login is needed to fetch a server. A token for publishing is not.
    return name.startswith("UV_INDEX_") or not names_a_secret(name)

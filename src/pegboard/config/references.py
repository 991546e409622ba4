"""What an entry refers to: a user's variables, and files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pegboard.config.entry import ServerEntry, absolute
from pegboard.config.variables import Variables
from pegboard.errors import ConfigError


def uses_user_variables(entry: ServerEntry) -> bool:
    """Whether any of an entry's settings has a `${user:...}`."""
    return any("${user:" in text for text in _texts(entry))


def files_read_by(entry: ServerEntry) -> Iterator[Path]:
    """Yield the files that an entry takes values from: its `envFile`, and each `${file:...}`."""
    if entry.env_file:
        with suppress(ConfigError):  # Starting the server reports it.
            yield Path(absolute(Variables(entry.name, entry.workspace, None).fill(entry.env_file), entry.config_dir))
    for text in _texts(entry):
        for name in re.findall(r"\$\{file:([^{}\0]+?)(?::-[^{}]*)?\}", text):
            yield Path(absolute(name, entry.workspace))


def _texts(entry: ServerEntry) -> Iterator[str]:
    """Yield every setting in which variables are filled in."""
    oauth = (entry.oauth.client_id, entry.oauth.client_secret) if entry.oauth else ()
    local = (entry.command, *entry.args, *entry.env.values(), entry.env_file, entry.cwd)
    return filter(None, (*local, entry.url, *entry.headers.values(), *entry.roots, *oauth))

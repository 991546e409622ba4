"""Find the files of the servers that `install --move` took from clients."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pegboard.config.folders import own_servers_file
from pegboard.errors import ConfigError
from pegboard.install.clients import CLIENTS, find_client
from pegboard.install.documents import Document, read_bytes
from pegboard.install.listing import moved_files, tables_in_use
from pegboard.install.scopes import SERVERS, current_project, user_table
from pegboard.install.translate import WORKSPACE


def files_of(clients: Iterable[str]) -> list[Path]:
    """Return the files that `--client` stands for in this folder. Raises `ConfigError` for a client that has none."""
    files = []
    for client in map(find_client, clients):
        if not (found := moved_files(client)):
            raise ConfigError(
                f"No servers have been moved from {client.title}, for you or for this folder. Move them with "
                f"`pegboard install {client.name} --move`, or read its own file with --config."
            )
        files += found
    return list(dict.fromkeys(files))


def lists_for(client: str | None) -> list[Path]:
    """Return the files that an edit is for: a client's, or with no client the user's own list."""
    return [own_servers_file()] if client is None else files_of([client])


def places_of(clients: Iterable[str]) -> list[Path]:
    """Return every file that a later move could add to `files_of`, whether or not it exists."""
    return [table.servers_file for client in map(find_client, clients) for table in tables_in_use(client)]


def set_workspace(clients: Iterable[str]) -> None:
    """Set the variable in which Cursor would have given its gateway the open folder."""
    for client in map(find_client, clients):
        if client.name == "cursor":
            os.environ.setdefault(WORKSPACE, str(current_project(client)))


def served_beside_own() -> dict[str, str]:
    """Return the moved servers whose gateway also serves the user's own list, each with its client's name.

    Such a gateway would not start if both of its files had a server of one name.
    """
    own, found = json.dumps(str(own_servers_file()), ensure_ascii=False).encode(), dict[str, str]()
    for table in map(user_table, CLIENTS.values()):
        with suppress(ConfigError):  # Another program's broken file is no reason to refuse an edit.
            if table.servers_file.exists() and own in (read_bytes(table.file) or b""):
                found |= dict.fromkeys(Document(table.servers_file).table(SERVERS), table.client.name)
    return found

"""Read a client's servers, and those that a move took from it. Nothing here writes a file."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pegboard.install.clients import Client, Entry
from pegboard.install.documents import Documents
from pegboard.install.errors import CannotMove
from pegboard.install.gateway_entry import is_gateway
from pegboard.install.permissions import PermissionRules
from pegboard.install.scopes import SERVERS, ServerTable, current_project, local_tables, project_table, user_table
from pegboard.install.translate import translate


class ClientServers(NamedTuple):
    """The servers in one of a client's tables, by name."""

    entries: dict[str, Entry]
    """In Pegboard's format, with the client's deny rules. Those that a move took are among them."""
    left: dict[str, str]
    """For each server that only the client can run, the reason."""


def tables_in_use(client: Client) -> list[ServerTable]:
    """Return the tables that the client reads in the working folder: the user's, then the project's, then the local."""
    user, project = user_table(client), current_project(client)
    locals_here = [table for table in local_tables(user, Documents()) if table.project == project]
    return [user, *filter(None, [project_table(client, project)]), *locals_here]


def moved_files(client: Client) -> list[Path]:
    """Return the files, for `--config`, of the servers that a move took from the tables in use."""
    return [table.servers_file for table in tables_in_use(client) if table.servers_file.exists()]


def read_servers(table: ServerTable) -> ClientServers:
    """Return a table's servers, without Pegboard's own gateways. A remote one may need `pegboard login`."""
    documents = Documents()
    rules = PermissionRules(user_table(table.client), documents)
    found = ClientServers(dict(documents[table.servers_file].table(SERVERS)), {})
    table = replace(table, for_own_list=True)
    for name, raw in documents[table.file].table(table.keys).items():
        if is_gateway(raw):
            continue
        try:
            entry = translate(table, name, raw, allow_new_login=True)
            found.entries[name] = rules.with_denials(table, name, entry)
        except CannotMove as reason:
            found.left[name] = str(reason)
    return found

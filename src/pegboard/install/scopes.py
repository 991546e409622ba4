"""Find the tables in which a client keeps servers. Each gets its own gateway, so that no server changes scope."""

import hashlib
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pegboard.config.folders import config_folder
from pegboard.errors import ConfigError
from pegboard.install.clients import Client, file_in_use
from pegboard.install.documents import Documents, read_bytes

SERVERS = ("mcpServers",)
"""The path of keys to the servers in a file of Pegboard's own."""


@dataclass(frozen=True)
class ServerTable:
    """One table of servers in a client's file: the user's, a project's, or the user's for one project (`local`)."""

    client: Client
    scope: str
    file: Path
    project: Path | None = None
    parent_keys: tuple[str, ...] = ()
    for_own_list: bool = False
    """Whether its servers are being copied to the user's own list, which no one else receives."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The path of keys from the top of the file to the table."""
        return (*self.parent_keys, self.client.root)

    @property
    def gateway(self) -> str:
        """The name of the gateway's entry. It differs by scope, or the narrower scope's would hide the wider one's."""
        return "pegboard" if self.scope == "user" else f"pegboard-{self.scope}"

    @property
    def team_gateway(self) -> str:
        """The name of the entry for a team's gateway."""
        return "pegboard-team"

    @property
    def other_files(self) -> list[Path]:
        """The other places in which the client may keep this scope's servers."""
        client, project = self.client, self.project
        places = [project / name for name in client.project_files] if project else client.user_files()
        return [file for file in places if file != self.file] if self.file in places else []

    @property
    def title(self) -> str:
        """The table's name in messages."""
        return f"{self.file} (for {self.project})" if self.parent_keys else str(self.file)

    @cached_property
    def shared(self) -> bool:
        """Whether other people may receive the file, as they do a project's file that git does not ignore.

        Servers from a file that is not shared must never move to one that is.
        """
        if self.for_own_list or self.scope != "project" or self._private_file.exists():
            return False
        return self._shared_file.exists() or not _ignored_by_git(self.file)

    @property
    def servers_file(self) -> Path:
        """The file that this table's servers move to, which the gateway reads."""
        return self._shared_file if self.shared else self._private_file

    @property
    def undo_file(self) -> Path:
        """The file that records the moved servers' original entries, for `--undo`."""
        return self.servers_file.with_suffix(".undo.json")

    @property
    def team_file(self) -> Path:
        """The private file with the URL and the token of a team's gateway, for a client that cannot hold them."""
        return self._private_file.with_suffix(".team.json")

    @property
    def _shared_file(self) -> Path:
        return Path(self.project or "", ".pegboard", f"{self.client.name}-servers.json")

    @cached_property
    def _private_file(self) -> Path:
        # The client's file may have been renamed since a move, as Windsurf's was when it became Devin Desktop.
        earlier = [file for file in map(self._private_file_for, self.other_files) if file.exists()]
        named = (file for file in earlier if file.name.encode() in (read_bytes(self.file) or b""))
        return next(named, self._private_file_for(self.file))

    def _private_file_for(self, file: Path) -> Path:
        digest = hashlib.sha256(ascii((str(file), self.parent_keys)).encode()).hexdigest()[:8]
        return config_folder() / "clients" / self.client.name / f"{self.scope}-{digest}.json"


def user_table(client: Client, file: Path | None = None) -> ServerTable:
    """Return the user's table, in `file` or in the client's usual file."""
    return ServerTable(client, "user", file or client.user_file())


def project_table(client: Client, project: Path) -> ServerTable | None:
    """Return a project's table, or None if the client has no project scope.

    It is also None in the home folder, where the project's file would be the user's own.
    """
    if not client.project_files:
        return None
    file = file_in_use([project / name for name in client.project_files])
    return None if file.resolve() == client.user_file().resolve() else ServerTable(client, "project", file, project)


def local_tables(user: ServerTable, documents: Documents) -> list[ServerTable]:
    """Return the per-project tables that Claude Code keeps in the user's file. Other clients have none."""
    folders = documents[user.file].table(("projects",)) if user.client.name == "claude-code" else {}
    return [ServerTable(user.client, "local", user.file, Path(folder), ("projects", folder)) for folder in folders]


def current_project(client: Client) -> Path:
    """Return the nearest folder below home that has `.git` or the client's file, or else the working folder."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if folder == Path.home():
            break
        if any((folder / name).exists() for name in (".git", *client.project_files)):
            return folder
    return here


def table_for(client: Client, scope: str, file: Path | None, documents: Documents) -> ServerTable:
    """Return the table that `--scope` selects, or raise `ConfigError` if the client has no such scope here."""
    user, project = user_table(client, file), current_project(client)
    if scope == "user":
        return user
    if scope == "local":
        if client.name != "claude-code":
            raise ConfigError(f"{client.title} has no local scope; only Claude Code has. Leave out --scope.")
        known = (table for table in local_tables(user, documents) if table.project == project)
        return next(known, ServerTable(client, scope, user.file, project, ("projects", project.as_posix())))
    if not client.project_files:
        raise ConfigError(f"{client.title} has no project scope. Leave out --scope.")
    if not (table := project_table(client, project)):
        raise ConfigError(f"{project} is your home folder. Run this in a project, or leave out --scope.")
    return table


def _ignored_by_git(file: Path) -> bool:
    command = ["git", "-c", "core.fsmonitor=false", "check-ignore", "--quiet", str(file)]
    folder = next(folder for folder in file.parents if folder.is_dir())
    try:
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False

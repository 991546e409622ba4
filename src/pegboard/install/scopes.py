"""The tables in which a client keeps servers. Each gets a gateway of its own, so that no server changes scope."""

import hashlib
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pegboard.config.folders import config_folder
from pegboard.errors import ConfigError
from pegboard.install.clients import Client
from pegboard.install.documents import Documents


@dataclass(frozen=True)
class ServerTable:
    client: Client
    scope: str
    file: Path
    project: Path | None = None
    under: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.under, self.client.root)

    @property
    def gateway(self) -> str:
        """The entry's name. A client would let one name in a narrow scope hide the same name in a wide one."""
        return "pegboard" if self.scope == "user" else f"pegboard-{self.scope}"

    @property
    def title(self) -> str:
        return f"{self.file} (for {self.project})" if self.under else str(self.file)

    @cached_property
    def shared(self) -> bool:
        """Whether other people may get the file. What git ignores must not move to a file that it does not."""
        if self.scope != "project" or self._private_file.exists():
            return False
        return self._shared_file.exists() or not _ignored_by_git(self.file)

    @property
    def servers_file(self) -> Path:
        return self._shared_file if self.shared else self._private_file

    @property
    def undo_file(self) -> Path:
        return self.servers_file.with_suffix(".undo.json")

    @property
    def _shared_file(self) -> Path:
        return Path(self.project or "", ".pegboard", f"{self.client.name}-servers.json")

    @property
    def _private_file(self) -> Path:
        mark = hashlib.sha256(ascii((str(self.file), self.under)).encode()).hexdigest()[:8]
        return config_folder() / "clients" / self.client.name / f"{self.scope}-{mark}.json"


def user_place(client: Client, file: Path | None = None) -> ServerTable:
    return ServerTable(client, "user", file or client.user_file())


def project_place(client: Client, project: Path) -> ServerTable | None:
    """None also in the home folder, where the project's file would be the user's."""
    if not client.project_file or (file := project / client.project_file).resolve() == client.user_file().resolve():
        return None
    return ServerTable(client, "project", file, project)


def local_places(user: ServerTable, documents: Documents) -> list[ServerTable]:
    """Claude Code keeps, in the user's file, servers for each project that it has been run in."""
    folders = documents[user.file].table(("projects",)) if user.client.name == "claude-code" else {}
    return [ServerTable(user.client, "local", user.file, Path(folder), ("projects", folder)) for folder in folders]


def current_project(client: Client) -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if folder == Path.home():
            break
        if (folder / ".git").exists() or (client.project_file and (folder / client.project_file).exists()):
            return folder
    return here


def place_for(client: Client, scope: str, file: Path | None, documents: Documents) -> ServerTable:
    user, project = user_place(client, file), current_project(client)
    if scope == "user":
        return user
    if scope == "local":
        if client.name != "claude-code":
            raise ConfigError(f"{client.title} has no local scope; only Claude Code has. Leave out --scope.")
        known = (place for place in local_places(user, documents) if place.project == project)
        return next(known, ServerTable(client, scope, user.file, project, ("projects", project.as_posix())))
    if not client.project_file:
        raise ConfigError(f"{client.title} has no project scope. Leave out --scope.")
    if not (place := project_place(client, project)):
        raise ConfigError(f"{project} is your home folder. Run this in a project, or leave out --scope.")
    return place


def _ignored_by_git(file: Path) -> bool:
    command = ["git", "-c", "core.fsmonitor=false", "check-ignore", "--quiet", str(file)]
    folder = next(folder for folder in file.parents if folder.is_dir())
    try:
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False

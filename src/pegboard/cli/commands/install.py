"""`pegboard install`: add the gateway to an MCP client's settings."""

import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pegboard._text import visible
from pegboard.cli.options import Clients, Configs, Servers, Toolkits
from pegboard.cli.terminal import print_note, print_result
from pegboard.errors import ConfigError

if TYPE_CHECKING:
    from pegboard.install.plan import Plan

_CLIENT_NAMES = "claude-code, claude-desktop, cursor, vscode, codex, gemini, opencode, zed or devin"


class Scope(StrEnum):
    """The values of `--scope`."""

    user = "user"
    project = "project"
    local = "local"


def install(
    client: Annotated[str, Argument(metavar="CLIENT", help=f"{_CLIENT_NAMES}.")],
    move: Annotated[bool, Option("--move", help="Move the client's servers behind the gateway.")] = False,
    also: Annotated[
        list[str] | None,
        Option("--also", metavar="NAME", help="Move this one too, at the cost of a login or approval."),
    ] = None,
    url: Annotated[str | None, Option("--url", metavar="URL", help="Add an entry for a team's gateway.")] = None,
    login: Annotated[
        bool, Option("--login", help="With --url: log in from the client, in place of sending PEGBOARD_TOKEN.")
    ] = False,
    undo: Annotated[bool, Option("--undo", help="Put the moved servers back, and remove the gateway.")] = False,
    scope: Annotated[Scope | None, Option("--scope", help="Whose servers: yours by default.")] = None,
    file: Annotated[
        Path | None, Option("--file", metavar="FILE", help="The client's file, if it is not in the usual place.")
    ] = None,
    command: Annotated[
        str | None, Option("--command", metavar="PROGRAM", help="What starts Pegboard, in place of its full path.")
    ] = None,
    config: Configs = None,
    other_client: Clients = None,
    server: Servers = None,
    toolkit: Toolkits = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the change.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Make the change without asking.")] = False,
) -> None:
    """Add the gateway to a coding agent or desktop client."""
    from pegboard.install.clients import find_client
    from pegboard.install.gateway_entry import board_options, is_gateway
    from pegboard.install.plan import Plan, Request
    from pegboard.install.team_entry import checked_url
    from pegboard.manage import moved
    from pegboard.redaction.secrets import redact

    if undo and (move or also or command or config or other_client or server or toolkit or login):
        raise typer.BadParameter("It goes only with --url, --scope, --file, --dry-run and --yes.", param_hint="--undo")
    if url is not None and (move or config or other_client or server or toolkit):
        raise typer.BadParameter("A team's gateway has a board of its own. Install yours apart.", param_hint="--url")
    if login and not url:
        raise typer.BadParameter("It needs --url.", param_hint="--login")
    if also and not move:
        raise typer.BadParameter("It needs --move.", param_hint="--also")
    if file and scope == "project":
        raise typer.BadParameter("It names the user's file. Leave out --scope project.", param_hint="--file")
    if command and not is_gateway({"command": command, "args": ["serve"]}):
        raise typer.BadParameter("It is `pegboard`, or a path that ends so.", param_hint="--command")
    try:
        found = find_client(client)
    except ConfigError as error:
        raise typer.BadParameter(str(error), param_hint="CLIENT") from None
    if found in map(find_client, other_client or []):
        raise typer.BadParameter(f"{found.title}'s gateway has its own moved servers already.", param_hint="--client")
    request = Request(
        client=found,
        scope=scope and scope.value,
        file=file and file.expanduser().absolute(),
        board=board_options([*(config or []), *moved.files_of(other_client or [])], server or [], toolkit or []),
        command=command,
        move=move,
        also=also or [],
        undo=undo,
        url=None if url is None else checked_url(url),
        login=login,
    )
    plan = Plan(request)
    nothing = [] if plan.changes else [f"Nothing to change in {plan.table.title}."]
    print_result(visible(redact("\n".join([*plan.lines, *nothing, *plan.notes]))))
    if dry_run or not plan.changes:
        return
    if not yes:
        if not sys.stdin.isatty():
            raise typer.BadParameter("With no terminal to ask on, nothing is written without it.", param_hint="--yes")
        typer.confirm("Make this change?", abort=True, err=True)
    if backup := _apply(plan).get(plan.table.file):
        print_note(f"Backup: {backup}")
    print_note(f"Done. Restart {request.client.title} to use it.")


def _apply(shown: "Plan") -> dict[Path, Path]:
    """Make the planned change, and return the backup of each changed file.

    A running client rewrites its file often. So the plan is made again from the current file, and is saved only if it
    still reads as the one that the user was shown.
    """
    from pegboard.install.errors import ChangedError
    from pegboard.install.plan import Plan
    from pegboard.install.saving import save

    for _ in range(3):
        if (plan := Plan(shown.request)).lines != shown.lines:
            break
        with suppress(ChangedError):
            return save(plan.changes)
    raise ChangedError(f"{shown.table.file} was changed meanwhile, so nothing was written. Run the command again.")

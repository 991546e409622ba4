"""`pegboard servers add`, `remove`, `enable`, `disable` and `import`, which edit the user's list of servers."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from pegboard._text import closest, visible
from pegboard.cli.commands.install import Scope
from pegboard.cli.completion import complete_listed_server
from pegboard.cli.factories import exit_on_sigterm
from pegboard.cli.server_reports import report_on, start_all, tools_that_ask, warnings_in
from pegboard.cli.terminal import plural, print_error, print_note, print_result
from pegboard.errors import ConfigError

if TYPE_CHECKING:
    from pegboard.config.entry import ServerEntry
    from pegboard.manage.importing import Imported
    from pegboard.manage.server_file import ServerFile

Listed = Annotated[str, Argument(metavar="NAME", help="The server's name.", autocompletion=complete_listed_server)]
OneClient = Annotated[
    str | None, Option("--client", metavar="CLIENT", help="Look among the servers that were moved from this client.")
]


class AddCommand(TyperCommand):
    """Refuses a line whose `--` is missing or misplaced, where the server's own `--env` would be taken for ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Check where the server's command begins, then parse as usual."""
        from pegboard.config.entries import is_url

        words, name = iter(args), None
        for word in words:
            if word in ("--env", "-e", "--header", "-H", "--cwd"):
                next(words, None)
            elif word == "--":
                if name is None:
                    ctx.fail("The server's name comes first: pegboard servers add NAME -- COMMAND...")
                break
            elif word.startswith("-"):
                continue
            elif name is None:
                name = word
            elif not is_url(word) and any(later.startswith("-") for later in words):
                ctx.fail("Put -- before the server's command, and --env before that, once for each variable.")
        return super().parse_args(ctx, args)


def add(
    context: typer.Context,
    name: Annotated[str, Argument(metavar="NAME", help="What to call it. Its tools become NAME__tool.")],
    words: Annotated[list[str] | None, Argument(metavar="URL | -- COMMAND...", help="How to reach it.")] = None,
    env: Annotated[
        list[str] | None,
        Option("-e", "--env", metavar="NAME=VALUE", help="A variable for the command. NAME alone passes yours on."),
    ] = None,
    header: Annotated[
        list[str] | None, Option("-H", "--header", metavar="'NAME: VALUE'", help="A header for the URL.")
    ] = None,
    cwd: Annotated[Path | None, Option(metavar="DIR", help="The folder that the command always runs in.")] = None,
) -> None:
    """Add a server to your own list, start it once, and say how it is."""
    from pegboard.config.folders import own_servers_file
    from pegboard.manage.new_entry import new_entry
    from pegboard.manage.server_file import edit

    try:
        entry = new_entry(name, words or [], env or [], header or [], cwd)
    except ConfigError as error:
        context.fail(str(error))

    def put(file: "ServerFile") -> tuple["ServerEntry", bool]:
        if is_new := file.written.get(name) != entry:
            _check_name_is_free(file, name)
            file.add(name, entry)
        return _checked(file, [name])[name], is_new

    path = own_servers_file()
    added, is_new = edit(path, put).result
    _say(f"Added {name} to {path}." if is_new else f"{path} has {name} already.")
    if "cwd" in entry and not cwd:
        _say(f"It will always run in {Path.cwd()}, since its command names a path here.")
    if not _try_out(added):
        print_note(f"The entry stays in your list. To take it out: pegboard servers remove {name}")
        raise typer.Exit(1)


def remove(name: Listed, client: OneClient = None) -> None:
    """Remove a server from your own list."""
    from pegboard.manage.server_file import edit

    path = _file_with(name, client)
    backup = edit(path, lambda file: file.remove(name)).backup
    _say(f"Removed {name} from {path}.")
    if backup:
        print_note(f"Backup: {backup}")


def enable(name: Listed, client: OneClient = None) -> None:
    """Turn a disabled server on again."""
    from pegboard.manage.server_file import edit

    def turn_on(file: "ServerFile") -> bool:
        changed = file.set_enabled(name, True)
        _checked(file, [name])
        return changed

    path = _file_with(name, client)
    _say(f"Enabled {name} in {path}." if edit(path, turn_on).result else f"{name} is enabled already.")


def disable(name: Listed, client: OneClient = None) -> None:
    """Turn a server off, and keep its entry."""
    from pegboard.manage.server_file import edit

    path = _file_with(name, client)
    changed = edit(path, lambda file: file.set_enabled(name, False)).result
    _say(f"Disabled {name} in {path}." if changed else f"{name} is disabled already.")


def import_(
    client: Annotated[str, Argument(metavar="CLIENT", help="A client that `pegboard install` knows, such as codex.")],
    scope: Annotated[Scope, Option(help="Whose servers: yours, or this project's.")] = Scope.user,
) -> None:
    """Copy a client's servers into your own list."""
    from pegboard.config.folders import own_servers_file
    from pegboard.install.clients import find_client
    from pegboard.install.documents import Documents
    from pegboard.install.listing import read_servers, tables_in_use
    from pegboard.install.scopes import table_for
    from pegboard.manage.importing import copy_into, servers_of
    from pegboard.manage.server_file import edit

    try:
        table = table_for(find_client(client), scope.value, None, Documents())
    except ConfigError as error:
        raise typer.BadParameter(str(error)) from None
    servers, path = servers_of(table), own_servers_file()
    hints = [
        f"{other.title} has servers too. For those, add --scope {other.scope}."
        for other in tables_in_use(table.client)
        if scope == "user" and other.project and read_servers(other).entries
    ]
    if not any(servers):
        raise ConfigError(" ".join([f"{table.client.title} has no servers in {table.title}.", *hints]))

    def copy(file: "ServerFile") -> "Imported":
        report = copy_into(file, servers)
        _checked(file, report.added)
        return report

    report = edit(path, copy).result
    _say(f"Copied {plural(len(report.added), 'server')} from {table.title} to {path}.")
    for name, entry in report.added.items():
        rules = [f"{key}: {', '.join(entry[key])}" for key in ("allow", "deny", "only") if entry.get(key)]
        _say(f"  + {name}" + (f" ({'; '.join(rules)})" if rules else ""))
    if report.present:
        _say(f"Already there: {', '.join(report.present)}.")
    for line in [*(f"Left {name}: {reason}." for name, reason in report.left.items()), *hints]:
        _say(line)
    if report.added:
        print_note("None was started. `pegboard servers` tries each, and says if one needs a login.")
    raise typer.Exit(0 if report.added or report.present else 1)


def _check_name_is_free(file: "ServerFile", name: str) -> None:
    from pegboard.manage.moved import served_beside_own

    if name in file.written:
        raise ConfigError(
            f"{file.path} has another entry named {name!r}. Choose another name, or first run "
            f"`pegboard servers remove {name}`."
        )
    if client := served_beside_own().get(name):
        raise ConfigError(
            f"A server named {name!r} was moved from {client}, whose gateway serves your list too. Choose another name."
        )


def _checked(file: "ServerFile", names: Iterable[str]) -> "dict[str, ServerEntry]":
    """Return the edited file's servers, or raise unless a board would get those named. Keep their keys private."""
    from pegboard.manage.server_file import hide_from_others

    try:
        entries = file.entries()
    except ConfigError as error:
        raise ConfigError(f"{error} Nothing was changed.") from None
    for name in names:
        if name not in entries:
            raise ConfigError(f"A list of servers to allow or exclude in {file.path} leaves {name!r} out. Edit that.")
        if any(entries[name].secrets()) and hide_from_others(file.path):
            print_note(f"{file.path} holds a key, so it is now readable by you alone.")
    return entries


def _try_out(entry: "ServerEntry") -> bool:
    """Start a server by itself, and say what it offers or why it fails. Return whether it started."""
    from pegboard import toolkits
    from pegboard.board import Board

    name = entry.name
    exit_on_sigterm()
    with Board({name: entry}) as board:
        start_all(board)
        report, asking = report_on(board, name), tools_that_ask(board, name)
    if report["error"]:
        print_error(report["error"])
        return False
    offers = f"It started, with {plural(report['tools'], 'tool')} ({plural(report['tokens'], 'token')})."
    if asking:
        _say(f"{offers} An agent will ask before it calls {'this' if len(asking) == 1 else f'these {len(asking)}'}:")
        _say(
            *textwrap.wrap(", ".join(asking), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        )
    else:
        _say(f"{offers} None will ask first.")
    for warning in warnings_in(report):
        _say(warning)
    if name in toolkits.DEFAULT:
        _say(f"It takes the place of the built-in {name} toolkit.")
    return True


def _file_with(name: str, client: str | None) -> Path:
    """Return the list that has this server: the user's own, or one of a client's."""
    from pegboard import toolkits
    from pegboard.manage.moved import lists_for
    from pegboard.manage.server_file import ServerFile

    paths = lists_for(client)
    listed = {each: path for path in paths for each in ServerFile(path).written}
    if name in listed:
        return listed[name]
    if name in toolkits.DEFAULT and not client:
        hint = "It is a built-in toolkit. For a board without it, name what you want with --toolkit and --config."
    elif near := closest(name, listed):
        hint = f"Did you mean {near!r}?"
    else:
        hint = f"It has: {', '.join(listed) or 'none'}." + " For one that was moved, add --client." * (not client)
    raise ConfigError(f"There is no server named {name!r} in {' or '.join(map(str, paths))}. {hint}")


def _say(*lines: str) -> None:
    from pegboard.redaction.secrets import redact

    print_result(visible(redact("\n".join(lines))))

"""`pegboard servers`, `login` and `logout`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from pegboard.cli.commands import kept, server_list
from pegboard.cli.factories import open_board
from pegboard.cli.options import AsJson, Clients, Configs, Servers, Toolkits
from pegboard.cli.server_reports import report_on, start_all, warnings_in
from pegboard.cli.terminal import print_json, print_note, print_result, print_table
from pegboard.errors import ConfigError, ServerError

if TYPE_CHECKING:
    from pegboard.config.entry import ServerEntry

Name = Annotated[str, typer.Argument(metavar="SERVER", help="The server's name on the board, or its URL.")]
User = Annotated[str | None, typer.Option(metavar="ID", help="Act for this user of `board.for_user`.")]


app = typer.Typer(subcommand_metavar="[COMMAND]")
app.command(cls=server_list.AddCommand)(server_list.add)
app.command("import")(server_list.import_)
for command in (server_list.remove, server_list.enable, server_list.disable, kept.stop, kept.restart, kept.logs):
    app.command()(command)


@app.callback(invoke_without_command=True)
def servers(
    context: typer.Context,
    as_json: AsJson = False,
    config: Configs = None,
    client: Clients = None,
    server: Servers = None,
    toolkit: Toolkits = None,
) -> None:
    """Start each server afresh, and say how it is or why it fails."""
    if subcommand := context.invoked_subcommand:
        if as_json or config or client or server or toolkit:
            raise typer.BadParameter(f"Options go after `servers {subcommand}`. See its --help.")
        return

    with open_board(config, client, server, toolkit) as board:
        start_all(board)
        reports = [report_on(board, name) for name in board.status()]
    if as_json:
        print_json(reports)
    elif not reports:
        print_note("There are no servers: the file names none, or they are disabled.")
    else:
        columns = ("name", "state", "protocol", "tools", "ask_first", "tokens")
        rows = [["-" if report[column] is None else report[column] for column in columns] for report in reports]
        print_table(("SERVER", "STATE", "PROTOCOL", "TOOLS", "ASK FIRST", "TOKENS"), rows)
        for report in reports:
            for warning in warnings_in(report):
                print_result(f"\n{warning}")
    raise typer.Exit(int(any(report["error"] for report in reports)))


def login(
    name: Name, user: User = None, config: Configs = None, client: Clients = None, server: Servers = None
) -> None:
    """Log in to a server with OAuth."""
    import webbrowser

    from pegboard import servers

    def open_url(url: str) -> bool:
        print_note(f"Log in with your browser. If it does not open, go to:\n{url}", bold=False)
        return webbrowser.open(url)

    entry = _find_entry(name, config, client, server)
    servers.login(entry, user, open_url=open_url)
    _drop_connections(entry, user)
    print_result(f"Logged in to {entry.name}.")


def logout(
    name: Name, user: User = None, config: Configs = None, client: Clients = None, server: Servers = None
) -> None:
    """Forget a server's OAuth tokens."""
    from pegboard import servers

    entry = _find_entry(name, config, client, server)
    was_logged_in = servers.logout(entry, user)
    _drop_connections(entry, user)
    print_result(f"Logged out of {entry.name}." if was_logged_in else f"You were not logged in to {entry.name}.")


def _drop_connections(entry: "ServerEntry", user: str | None) -> None:
    """End the kept connections to a server, which would go on under the earlier login."""
    from pegboard.daemon import control

    if user is None:
        with suppress(ServerError):  # What is out of reach for this is out of reach for calls too.
            control.stop_url(entry.resolve().url or "")


def _find_entry(name: str, config: Configs, client: Clients, server: Servers) -> "ServerEntry":
    if "://" in name:
        from pegboard.config.entries import parse_server_option

        return parse_server_option(name)

    from pegboard.board import ServerDirectory

    with open_board(config, client, server, None) as board:
        entries = ServerDirectory(board).entries
    if name not in entries:
        others = f" The board has: {', '.join(entries)}." if entries else ""
        raise ConfigError(
            f"There is no server named {name!r}.{others} "
            "Add the --config, --client or --server that names it, or give its URL."
        )
    return entries[name]

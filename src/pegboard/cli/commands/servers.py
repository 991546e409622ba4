"""`pegboard servers`, `login` and `logout`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pegboard.cli.factories import open_board
from pegboard.cli.options import AsJson, Configs, Servers, Toolkits
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import print_json, print_note, print_result, print_table
from pegboard.errors import ConfigError, ServerError

if TYPE_CHECKING:
    from pegboard.board import Board
    from pegboard.config.entry import ServerEntry

Name = Annotated[str, typer.Argument(metavar="SERVER", help="The server's name on the board, or its URL.")]
User = Annotated[str | None, typer.Option(metavar="ID", help="Act for this user of `board.for_user`.")]


def servers(as_json: AsJson = False, config: Configs = None, server: Servers = None, toolkit: Toolkits = None) -> None:
    """Start each server, and say how it is or why it fails."""
    from pegboard.servers import submit

    with open_board(config, server, toolkit) as board:
        with watch_servers(board, failures=False):
            for start in [submit(each.start()) for each in board.calls.catalog.servers().values()]:
                with suppress(ServerError):
                    start.result()
        reports = [_report(board, name) for name in board.status()]
    if as_json:
        print_json(reports)
    elif not reports:
        print_note("There are no servers: the file names none, or they are disabled.")
    else:
        columns = ("name", "state", "protocol", "tools", "ask_first", "tokens")
        rows = [["-" if report[column] is None else report[column] for column in columns] for report in reports]
        print_table(("SERVER", "STATE", "PROTOCOL", "TOOLS", "ASK FIRST", "TOKENS"), rows)
        for report in reports:
            for remark in _remarks(report):
                print_result(f"\n{remark}")
    raise typer.Exit(int(any(report["error"] for report in reports)))


def login(name: Name, user: User = None, config: Configs = None, server: Servers = None) -> None:
    """Log in to a server with OAuth."""
    import webbrowser

    from pegboard import servers

    def open_url(url: str) -> bool:
        print_note(f"Log in with your browser. If it does not open, go to:\n{url}", bold=False)
        return webbrowser.open(url)

    entry = _entry(name, config, server)
    servers.login(entry, user, open_url=open_url)
    print_result(f"Logged in to {entry.name}.")


def logout(name: Name, user: User = None, config: Configs = None, server: Servers = None) -> None:
    """Forget a server's OAuth tokens."""
    from pegboard import servers

    entry = _entry(name, config, server)
    print_result(
        f"Logged out of {entry.name}." if servers.logout(entry, user) else f"You were not logged in to {entry.name}."
    )


def _entry(name: str, config: Configs, server: Servers) -> "ServerEntry":
    if "://" in name:
        from pegboard.config.entries import parse_server_option

        return parse_server_option(name)
    with open_board(config, server, None) as board:
        entries = board.calls.catalog.sources.entries
    if name not in entries:
        others = f" The board has: {', '.join(entries)}." if entries else ""
        raise ConfigError(
            f"There is no server named {name!r}.{others} Add the --config or --server that names it, or give its URL."
        )
    return entries[name]


def _report(board: "Board", name: str) -> dict[str, Any]:
    from pegboard.board import Call
    from pegboard.board.sync_async import Caller, run_sync
    from pegboard.tools.formats import tool_tokens

    server = board.calls.catalog.server(name)
    pegs = [peg for peg in board.calls.catalog.known.pegs.values() if peg.tool.server == name]
    live = None if server.error else server.catalog
    entry = board.calls.catalog.sources.entries.get(name)

    async def asking(caller: Caller) -> int:
        # Durable, as the command line's runs are: an "always" in the store counts.
        return sum(
            [await board.calls.policy.needs_yes(Call("", recovery="durable"), peg, None, caller) for peg in pegs]
        )

    return {
        "name": name,
        "state": server.state,
        "error": server.error,
        "protocol": live and live.protocol,
        "tools": live and len(pegs),
        "ask_first": live and run_sync(asking),
        "tokens": live and sum(tool_tokens(peg.tool) for peg in pegs),
        "left_out": live.left_out if live else {},
        "unmatched": entry.unmatched([*live.left_out, *(t["name"] for t in live.tools)]) if live and entry else {},
    }


def _remarks(report: dict[str, Any]) -> list[str]:
    name = report["name"]
    remarks = [report["error"]] if report["error"] else []
    remarks += [f"{name}: left out {tool}: {reason}" for tool, reason in report["left_out"].items()]
    for key, patterns in report["unmatched"].items():
        remarks.append(f'{name}: no tool matches {", ".join(map(repr, patterns))} under "{key}". Check the spelling.')
    if report["tools"] and report["ask_first"] == report["tools"]:
        remarks.append(f'{name} marks no tool as read-only. List those that only read under "read_only" in its entry.')
    return remarks

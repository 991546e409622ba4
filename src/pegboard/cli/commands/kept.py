"""`pegboard servers stop`, `restart` and `logs`, for the servers that outlive a command."""

from typing import Annotated

import typer
from typer import Argument, Option

from pegboard.cli.completion import complete_server
from pegboard.cli.factories import open_board
from pegboard.cli.options import Clients, Configs, Servers
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import plural, print_note, print_result
from pegboard.errors import ConfigError

_NAME = Argument(metavar="NAME", help="The server's name.", autocompletion=complete_server)
OneSession = Annotated[str | None, Option("--session", metavar="NAME", help="The session that keeps it.")]


def stop(name: Annotated[str | None, _NAME] = None, session: OneSession = None) -> None:
    """End all kept servers, or those of one name or session."""
    from pegboard.daemon import control

    stopped, others = control.stop(name, session)
    if stopped:
        print_result(f"Stopped {', '.join(stopped)}.")
    else:
        which = (f" named {name!r}" if name else "") + (f" in session {session!r}" if session else "")
        print_note(f"No kept server{which} is running." + (f" These are: {', '.join(others)}." if others else ""))


def restart(
    name: Annotated[str, _NAME],
    session: OneSession = None,
    config: Configs = None,
    client: Clients = None,
    server: Servers = None,
) -> None:
    """Start a kept server afresh, for this folder."""
    from pegboard.board import ServerDirectory
    from pegboard.daemon import control
    from pegboard.daemon.client import KeptServer
    from pegboard.servers import submit

    with open_board(config, client, server, None, keep="command", session=session) as board:
        directory = ServerDirectory(board)
        if name not in directory.entries:
            raise ConfigError(
                f"There is no server named {name!r}. The board has: {', '.join(directory.entries) or 'none'}. "
                "Give the --config, --client, --server and --session that the server was started with."
            )
        kept = directory.server(name)
        if kept.error:
            raise ConfigError(kept.error)
        if not isinstance(kept, KeptServer):
            raise ConfigError(
                f"Server {name!r} is not kept between commands, so each one starts it afresh. "
                'To keep it, use --session, or put "keep_alive": true in its entry.'
            )
        stopped, _ = control.stop(name, session, slot=kept.spec.slot)
        with watch_servers(board, failures=False):
            submit(kept.start()).result()
        tools = plural(len(directory.tools_of(name)), "tool")
    print_result(f"{'Restarted' if stopped else 'Started'} {name}, with {tools}.")


def logs(name: Annotated[str, _NAME], session: OneSession = None) -> None:
    """Print what a kept server has lately written to stderr."""
    from pegboard.daemon import control

    if not (found := control.read_logs(name, session)):
        print_note(f"No server named {name!r} has been kept. `pegboard servers` says why one fails to start.")
        raise typer.Exit(1)
    for each in found:
        if "folder" not in each:
            print_note(f"Server {name} is not running. This is from its last runs.")
        elif len(found) > 1:
            print_result(f"==> {each['folder']}" + (f", session {each['session']}" if each["session"] else "") + " <==")
        if each["log"]:
            print_result(each["log"])
        else:
            print_note(f"Server {name} has written nothing to stderr.")

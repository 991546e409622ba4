"""Start a board's servers afresh, and describe how each one is."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pegboard.cli.server_progress import watch_servers
from pegboard.errors import ServerError

if TYPE_CHECKING:
    from pegboard.board import Board


def start_all(board: "Board") -> None:
    """Start every server side by side, and wait until each is up or has failed."""
    from pegboard.board import ServerDirectory
    from pegboard.servers import submit

    with watch_servers(board, failures=False):
        for start in [submit(each.start()) for each in ServerDirectory(board).servers().values()]:
            with suppress(ServerError):
                start.result()


def tools_that_ask(board: "Board", name: str) -> list[str]:
    """Return a server's tools that a model may call only with a yes, by the server's own names for them."""
    from pegboard.board import ServerDirectory, toolset_core
    from pegboard.board.sync_async import Caller, run_sync

    tools = ServerDirectory(board).tools_of(name)

    async def find(caller: Caller) -> list[str]:
        return [tool.remote_name for tool in tools if await toolset_core(board).needs_yes(tool.name, caller)]

    return run_sync(find)


def report_on(board: "Board", name: str) -> dict[str, Any]:
    """Describe one server, with the keys that `--json` prints. The figures are None for a server that failed."""
    from pegboard.board import ServerDirectory
    from pegboard.tools.formats import tool_tokens

    directory = ServerDirectory(board)
    server, entry, tools = directory.server(name), directory.entries.get(name), directory.tools_of(name)
    catalog = None if server.error else server.catalog

    remote_names = [*catalog.left_out, *(tool["name"] for tool in catalog.tools)] if catalog else []
    return {
        "name": name,
        "state": server.state,
        "error": server.error,
        "protocol": catalog and catalog.protocol,
        "tools": catalog and len(tools),
        "ask_first": catalog and len(tools_that_ask(board, name)),
        "tokens": catalog and sum(map(tool_tokens, tools)),
        "left_out": catalog.left_out if catalog else {},
        "unmatched": entry.unmatched(remote_names) if catalog and entry else {},
    }


def warnings_in(report: dict[str, Any]) -> list[str]:
    """Return what the user should know about a server, beyond its figures."""
    name = report["name"]
    warnings = [report["error"]] if report["error"] else []
    warnings += [f"{name}: left out {tool}: {reason}" for tool, reason in report["left_out"].items()]
    for key, patterns in report["unmatched"].items():
        warnings.append(f'{name}: no tool matches {", ".join(map(repr, patterns))} under "{key}". Check the spelling.')
    if report["tools"] and report["ask_first"] == report["tools"]:
        warnings.append(f'{name} marks no tool as read-only. List those that only read under "read_only" in its entry.')
    return warnings

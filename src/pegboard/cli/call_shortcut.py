"""Both ends of a shortcut (see `daemon.shortcuts`): a command that leaves one, and a call that is run by one."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from pegboard import __version__
from pegboard.board import Board, ServerDirectory
from pegboard.cli import handover
from pegboard.cli.arguments import parse_arguments
from pegboard.cli.call_io import STDIN
from pegboard.cli.call_job import context_of, report_of
from pegboard.config import dotenv
from pegboard.config.folders import own_servers_file
from pegboard.config.references import files_read_by
from pegboard.daemon.client import KeptServer
from pegboard.daemon.peer import Peer
from pegboard.daemon.shortcuts import Shortcuts, file_stamp
from pegboard.errors import UnknownToolError
from pegboard.redaction.credentials import secrets_in
from pegboard.servers import submit
from pegboard.store.location import Location
from pegboard.tools import Json, Tool
from pegboard.tools.derived import portable_form
from pegboard.web import formatting

_OWN_PROCESS_ONLY = ("OTEL_EXPORTER_OTLP_", "PEGBOARD_TRACE_", "LOG_LEVEL")
"""With one of these set, a call is traced or logged in a way that only the command's own process can do."""


def leave_shortcut(board: Board, tool: Tool, params: Mapping[str, Any]) -> None:
    """If the tool's server is kept, let the background process run the next such command by itself."""
    directory = ServerDirectory(board)
    server, store = directory.server(tool.server) if tool.server else None, Location.parse(None).path
    if not (isinstance(server, KeptServer) and store) or any(name.startswith(_OWN_PROCESS_ONLY) for name in os.environ):
        return
    entries = directory.entries.values()
    paths = [".env", *(params["config"] or [own_servers_file()]), *(e.source for e in entries if e.source)]
    if params["client"]:
        from pegboard.manage import moved

        paths += moved.places_of(params["client"])
    paths += files_read_by(directory.entries[server.name])
    files = {str(path): file_stamp(path) for path in (Path(each).expanduser().absolute() for each in paths)}
    # A file may have changed since it was read. And a pipe, or `/dev/stdin`, is something else for each command.
    if any(stamp and (stamp[-1] >= handover.STARTED_AT or path.startswith("/dev/")) for path, stamp in files.items()):
        return
    variables = [*os.environ.items(), *dotenv.supplied.items()]
    shortcut = {
        "context": context_of(params, str(Path.cwd()), handover.ENVIRONMENT),
        "names": {
            name: each.remote_name
            for each in directory.tools_of(server.name)
            for name in (each.name, each.remote_name)
            if directory.find_tool(name) is each
        },
        "files": files,
        "store": str(store),
        "secrets": [
            *(secret for name, value in variables for secret in secrets_in(name, value)),
            *(secret for entry in entries for secret in entry.secrets()),
        ],
    }
    submit(server.leave_shortcut(shortcut)).result()


async def run_call(parser: Any, shortcuts: Shortcuts, command: Peer, version: str, **job: Any) -> Json | None:
    """Run a command's call in the background process, and return its report. `parser` is the `call` command.

    Returns None, with no tool called, for all but a well-formed call that has a shortcut. The command then does the
    work itself, and reports any mistake in its own words.
    """
    if version != __version__:
        return None
    try:
        params = parser.make_context("call", job["words"]).params
    except Exception:
        return None
    shortcut = shortcuts.find(context_of(params, job["folder"], job["environment"]), params["tool"])
    if shortcut is None or params["show_help"]:
        return None
    with shortcut.used_by(command):
        if not (tool := shortcut.find_tool(params["tool"])) or shortcut.kept.server.state == "failed":
            return None
        words, options = params["arguments"] or [], {key: params[key] for key in ("as_json", "save")}
        stdin = await command.request(
            "accept", tool=tool.name, read_only=tool.read_only, reads_stdin=STDIN in words, **options
        )
        try:
            arguments = parse_arguments(words, portable_form(tool).schema, stdin)
            result = await shortcut.board.acall_tool(
                tool.name, arguments, on_progress=lambda *at: command.notify("progress", text=formatting.progress(*at))
            )
        except (typer.BadParameter, UnknownToolError):
            return None
        await asyncio.to_thread(shortcut.board.tracer.flush)
        return report_of(tool.name, result)

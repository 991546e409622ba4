"""The board's servers and tools, and a form to try each tool."""

import asyncio
import secrets
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

from cachetools import TTLCache
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.board import Board
from pegboard.board.sync_async import run_async, run_sync
from pegboard.errors import ServerError
from pegboard.servers import submit
from pegboard.store import ToolUse
from pegboard.tools import Json, Tool
from pegboard.tools.arguments import check_arguments
from pegboard.tools.formats import tool_tokens
from pegboard.web.forms import arguments_of, fields_of
from pegboard.web.questions import Questions
from pegboard.web.render import View, fragment, nothing_new, read_form

MOST_LISTED = 100
"""Tools of one server, on the page of all servers."""


class ToolPages:
    def __init__(self, board: Board, questions: Questions) -> None:
        self._board, self._catalog, self._questions = board, board.calls.catalog, questions
        self._unconfirmed = TTLCache[str, tuple[Tool, Json]](maxsize=32, ttl=3600)
        self._figures: dict[str, ToolUse] = {}
        self._figures_until = 0.0

    def listing(self, request: Request) -> Response:
        servers = self._catalog.servers()
        for server in servers.values():
            if server.catalog is None and server.state == "idle" and not server.starting:
                submit(server.start())  # The page waits for none of them: each fills in when it is up.
        known = self._catalog.known
        state = [id(known), [(each.state, each.starting, each.error, each.stderr) for each in servers.values()]]
        use = self._use()
        view = View(request, self._board.store, [state, use])
        if view.is_current:
            return nothing_new()
        search, only = request.query_params.get("search", ""), request.query_params.get("server")
        wanted = search.casefold().split()
        tools = defaultdict(list)
        for tool in known.tools:
            if all(word in f"{tool.name} {tool.description}".casefold() for word in wanted):
                tools[tool.server].append(tool)
        names = dict.fromkeys([*self._catalog.sources.entries, *servers, *tools])  # The user's own servers first.
        groups = [(name, servers.get(name or ""), tools[name]) for name in names]
        return view.render(
            "tools.html",
            groups=[each for each in groups if only in (None, each[0]) and (each[2] or not wanted)],
            most=None if only else MOST_LISTED,
            failed=[name for name, server in servers.items() if server.error],
            search=search,
            only=only,
            count=len(known.tools),
            tokens={tool.name: tool_tokens(tool) for tool in known.tools},
            use=use,
        )

    def tool(self, request: Request) -> Response:
        questions = self._questions.open.copy()
        name, traces = request.path_params["name"], self._board.store.traces
        use = self._use().get(name)
        view = View(request, self._board.store, [list(questions), use])
        if view.is_current:
            return nothing_new()
        tool = self._board.find_tool(name) or run_sync(partial(self._catalog.resolve, name)).tool
        return view.render(
            "tool.html",
            tool=tool,
            fields=fields_of(tool),
            tokens=tool_tokens(tool),
            use=use,
            questions=questions,
            runs=traces.list(tool=tool.name, limit=5) if use else [],
        )

    async def check_server(self, request: Request) -> Response:
        server = self._catalog.server(request.query_params.get("name", ""))
        with suppress(ServerError):  # The page shows it.
            await asyncio.wrap_future(submit(server.refresh()))
        return nothing_new()

    async def try_tool(self, request: Request) -> Response:
        """Run a read at once. For a write, show what would be sent, with a ticket that is good for one call."""
        form = await read_form(request)
        tool = (await run_async(partial(self._catalog.resolve, request.path_params["name"]))).tool
        if "ticket" in form:
            shown, arguments = self._unconfirmed.pop(form["ticket"], (None, {}))
            if shown is None:
                raise HTTPException(409, "This call was confirmed already, or too long ago. Nothing more was sent.")
            if shown != tool:
                raise HTTPException(409, f"{tool.name} has changed, so nothing was sent. Load the page again.")
        else:
            arguments = arguments_of(tool, form)
            if not tool.read_only:
                check_arguments(tool, arguments)
                self._unconfirmed[ticket := secrets.token_hex(16)] = tool, arguments
                return fragment("confirm.html", tool=tool, arguments=arguments, ticket=ticket)
        start = time.perf_counter()
        result = await self._board.acall_tool(tool.name, arguments)
        return fragment("result.html", result=result, seconds=time.perf_counter() - start)

    def _use(self) -> dict[str, ToolUse]:
        """This reads every stored call, so an open page on a large, busy store may give it a twentieth of its time."""
        if (start := time.monotonic()) >= self._figures_until:
            self._figures = self._board.store.traces.tool_use()
            self._figures_until = start + 20 * (time.monotonic() - start)
        return self._figures

"""The pages of the board's servers and tools, with a form to try each tool."""

import asyncio
import secrets
import time
from collections import defaultdict
from contextlib import suppress

from cachetools import TTLCache
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.board import Board, ServerDirectory
from pegboard.errors import ServerError
from pegboard.servers import submit
from pegboard.store import ToolUse
from pegboard.tools import Json, Tool
from pegboard.tools.arguments import check_arguments
from pegboard.tools.formats import tool_tokens
from pegboard.web.forms import arguments_of, fields_of, read_form
from pegboard.web.live import LivePage
from pegboard.web.questions import Questions
from pegboard.web.render import no_content, render_template

MAX_LISTED = 100
"""The most tools that are listed for each server, unless the page is filtered to one server."""


class ToolPages:
    """The list of servers and tools, the page of one tool, and the forms on them."""

    def __init__(self, board: Board, questions: Questions) -> None:
        self._board, self._questions = board, questions
        self._directory = ServerDirectory(board)
        self._unconfirmed = TTLCache[str, tuple[Tool, Json]](maxsize=32, ttl=3600)
        self._cached_usage: dict[str, ToolUse] = {}
        self._usage_expires = 0.0

    def index(self, request: Request) -> Response:
        """List the tools by server, and start in the background any server whose tools are not known yet."""
        servers = self._directory.servers()
        for server in servers.values():
            if server.catalog is None and server.state == "idle" and not server.starting:
                submit(server.start())  # Do not wait. The page shows the server's tools at a later poll.
        known = self._directory.tools
        states = [(server.state, server.starting, server.error, server.stderr) for server in servers.values()]
        usage = self._usage()
        page = LivePage(request, self._board.store, [id(self._directory.version), states, usage])
        if page.is_current:
            return no_content()
        search, only = request.query_params.get("search", ""), request.query_params.get("server")
        terms = search.casefold().split()
        tools = defaultdict(list)
        for tool in known:
            if all(term in f"{tool.name} {tool.description}".casefold() for term in terms):
                tools[tool.server].append(tool)
        # Configured servers come first, then toolkits, then the functions, whose server is None.
        names = dict.fromkeys([*self._directory.entries, *servers, *tools])
        shown = [name for name in names if only in (None, name) and (tools[name] or not terms)]
        return page.render(
            "tools.html",
            groups=[(name, servers.get(name or ""), tools[name]) for name in shown],
            limit=None if only else MAX_LISTED,
            failed=[name for name, server in servers.items() if server.error],
            search=search,
            only=only,
            count=len(known),
            tokens={tool.name: tool_tokens(tool) for tool in known},
            usage_by_tool=usage,
        )

    def tool(self, request: Request) -> Response:
        """Show one tool: its definition, its usage, and a form to call it."""
        questions = self._questions.open.copy()
        name, traces = request.path_params["name"], self._board.store.traces
        usage = self._usage().get(name)
        page = LivePage(request, self._board.store, [list(questions), usage])
        if page.is_current:
            return no_content()
        tool = self._directory.find_tool(name) or self._directory.resolve(name)
        return page.render(
            "tool.html",
            tool=tool,
            fields=fields_of(tool),
            tokens=tool_tokens(tool),
            use=usage,
            questions=questions,
            runs=traces.list(tool=tool.name, limit=5) if usage else [],
        )

    async def check_server(self, request: Request) -> Response:
        """Start the server named by `?name=` if need be, and list its tools again."""
        server = self._directory.server(request.query_params.get("name", ""))
        with suppress(ServerError):  # The server keeps its error, and the page shows it from there.
            await asyncio.wrap_future(submit(server.refresh()))
        return no_content()

    async def try_tool(self, request: Request) -> Response:
        """Call a tool with the form's arguments.

        A read runs at once. A write first returns a preview of what would be sent, with a ticket. Submitting that
        ticket makes the call, once.
        """
        form = await read_form(request)
        tool = await self._directory.aresolve(request.path_params["name"])
        if "ticket" in form:
            previewed, arguments = self._unconfirmed.pop(form["ticket"], (None, {}))
            if previewed is None:
                raise HTTPException(409, "This call was confirmed already, or too long ago. Nothing more was sent.")
            if previewed != tool:
                raise HTTPException(409, f"{tool.name} has changed, so nothing was sent. Load the page again.")
        else:
            arguments = arguments_of(tool, form)
            if not tool.read_only:
                check_arguments(tool, arguments)
                self._unconfirmed[ticket := secrets.token_hex(16)] = tool, arguments
                return render_template("confirm.html", tool=tool, arguments=arguments, ticket=ticket)
        start = time.perf_counter()
        result = await self._board.acall_tool(tool.name, arguments)
        return render_template("result.html", result=result, seconds=time.perf_counter() - start)

    def _usage(self) -> dict[str, ToolUse]:
        """Return each tool's usage, cached for twenty times as long as it took to compute.

        The query reads every stored call, and an open page asks each second, which would keep a large store busy.
        """
        if (start := time.monotonic()) >= self._usage_expires:
            self._cached_usage = self._board.store.traces.tool_use()
            self._usage_expires = start + 20 * (time.monotonic() - start)
        return self._cached_usage

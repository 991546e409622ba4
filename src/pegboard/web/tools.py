"""The pages of the board's servers and tools, with a form to try each tool."""

import asyncio
import hashlib
import time
from collections import defaultdict
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.board import Board, ServerDirectory
from pegboard.errors import ServerError
from pegboard.servers import submit
from pegboard.store import ToolUse
from pegboard.tools.arguments import check_arguments
from pegboard.tools.formats import tool_tokens
from pegboard.web.fields import fields_of
from pegboard.web.files import File, file_response
from pegboard.web.forms import arguments_of, read_form
from pegboard.web.live import LivePage
from pegboard.web.questions import Origin, Questions
from pegboard.web.render import no_content, url
from pegboard.web.trials import Trial, Trials

MAX_LISTED = 100
"""The most tools that are listed for each server, unless the page is filtered to one server."""


class ToolPages:
    """The list of servers and tools, the page of one tool, and the forms on them."""

    def __init__(self, board: Board, questions: Questions) -> None:
        self._board, self._questions = board, questions
        self._directory = ServerDirectory(board)
        self._trials = Trials(board)
        self._cached_usage: dict[str, ToolUse] = {}
        self._usage_expires = 0.0

    def index(self, request: Request) -> Response:
        """List the tools by server, and start in the background any server whose tools are not known yet."""
        self._directory.reload()
        servers, problems = self._directory.servers(), self._directory.config_problems
        for server in servers.values():
            if server.catalog is None and server.state == "idle" and not server.starting:
                submit(server.start())  # Do not wait. The page shows the server's tools at a later poll.
        known = self._directory.tools
        states = [(name, each.state, each.starting, each.error, each.stderr) for name, each in servers.items()]
        usage, approvals = self._usage(), self._board.store.approvals.list()
        page = LivePage(request, self._board.store, [id(self._directory.version), states, problems, usage, approvals])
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
            problems=problems,
            search=search,
            only=only,
            count=len(known),
            tokens={tool.name: tool_tokens(tool) for tool in known},
            usage_by_tool=usage,
            approvals=approvals,
        )

    def tool(self, request: Request) -> Response:
        """Show one tool: its definition, its usage, and a form to call it."""
        name, store = request.path_params["name"], self._board.store
        usage = self._usage().get(name)
        approvals = [each for each in store.approvals.list() if each.tool == name]
        chosen = self._trials.get(request.query_params.get("call", ""))
        running = self._trials.running(name)
        trials = [*([chosen] if chosen and chosen.state != "running" else []), *running]
        states = [(each.id, each.state) for each in trials]
        page = LivePage(request, store, [id(self._directory.version), usage, approvals, states])
        if page.is_current:
            return no_content()
        tool = self._directory.find_tool(name) or self._directory.resolve(name)
        return page.render(
            "tool.html",
            ticking=bool(running),
            tool=tool,
            fields=fields_of(tool),
            schema_digest=hashlib.sha256(ascii(tool.input_schema).encode()).hexdigest()[:8],
            tokens=tool_tokens(tool),
            use=usage,
            questions=self._questions.on_page(Origin(tool=tool.name)),
            runs=store.traces.list(tool=tool.name, limit=5),
            approvals=approvals,
            trials=[(trial, _files(trial)) for trial in trials],
            running=bool(running),
            is_forgotten="call" in request.query_params and not chosen,
        )

    def file(self, request: Request) -> Response:
        """Serve an image, a file or a long text that a call from a tool's page returned."""
        trial, position = self._trials.get(request.path_params["id"]), request.path_params["position"]
        if trial is None or position >= len(trial.files):
            raise HTTPException(404, "This result is no longer kept here. Look for its call among the runs.")
        return file_response(*trial.files[position])

    async def revoke(self, request: Request) -> Response:
        """Revoke the "always" that `?fingerprint=` and `?user=` name."""
        query = request.query_params
        remove = self._board.store.approvals.remove
        await asyncio.to_thread(remove, query.get("fingerprint", ""), user=query.get("user"))
        return no_content()

    async def check_server(self, request: Request) -> Response:
        """Read the config files again, start the server named by `?name=` if need be, and list its tools again."""
        await self._directory.areload()
        # The server keeps its error, and the page shows it from there.
        if server := self._directory.servers().get(name := request.query_params.get("name", "")):
            with suppress(ServerError):
                await asyncio.wrap_future(submit(server.retry()))
        else:
            raise HTTPException(400, f"There is no server named {name!r}. It may have left its config file.")
        return no_content()

    async def try_tool(self, request: Request) -> Response:
        """Make a call of the form's arguments. A read is sent at once, and a write waits for `decide`."""
        form = await read_form(request)
        tool = await self._directory.aresolve(request.path_params["name"])
        arguments = arguments_of(tool, form)
        if not tool.read_only:
            check_arguments(tool, arguments)
        trial = self._trials.add(tool, arguments)
        if tool.read_only:
            await self._trials.send(trial)
        return no_content(url("/tools/", tool.name, call=trial.id))

    async def decide(self, request: Request) -> Response:
        """Send, withdraw or stop a call, as the form's `action` says. A call is sent at most once."""
        action = (await read_form(request)).get("action")
        if (trial := self._trials.get(request.path_params["id"])) is None:
            raise HTTPException(409, "This call is no longer known, so this did nothing. The runs show if it was sent.")
        live = await self._directory.aresolve(trial.tool.name) if action == "send" else None
        if action == "stop":
            self._trials.stop(trial)
        elif trial.state == "withdrawn":
            pass  # The page will say that it was not sent.
        elif trial.state != "unconfirmed":
            raise HTTPException(
                409, f"This call has been sent, so it cannot be {'sent again' if live else 'cancelled'}."
            )
        elif live is None:
            trial.withdraw("Cancelled. This call was not sent.")
        elif live != trial.tool:
            trial.withdraw(f"{live.name} has changed, so nothing was sent. Run it again.")
        else:
            await self._trials.send(trial)
        return no_content()

    def _usage(self) -> dict[str, ToolUse]:
        """Return each tool's usage, cached for twenty times as long as it took to compute.

        The query reads every stored call, and an open page asks each second, which would keep a large store busy.
        """
        if (start := time.monotonic()) >= self._usage_expires:
            self._cached_usage = self._board.store.traces.tool_use()
            self._usage_expires = start + 20 * (time.monotonic() - start)
        return self._cached_usage


def _files(trial: Trial) -> list[File]:
    return [
        File(url(f"/calls/{trial.id}/{position}"), media_type, len(content))
        for position, (media_type, content) in enumerate(trial.files)
    ]

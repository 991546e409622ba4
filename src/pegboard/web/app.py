"""The pages as one application, and the server for it."""

import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from pegboard.board import Board
from pegboard.errors import ConfigError, PegboardError, ServerError, StoreError, ThreadError, UnknownToolError
from pegboard.web.chat import ChatPages
from pegboard.web.guard import Guard
from pegboard.web.questions import Questions
from pegboard.web.render import problem
from pegboard.web.runs import RunPages
from pegboard.web.tools import ToolPages
from pegboard.web.turns import Turns

if TYPE_CHECKING:
    from pegboard.agent import Agent

USUAL_PORT = 7342
_STATUSES = {UnknownToolError: 404, ThreadError: 409, ServerError: 502, StoreError: 503}


def make_app(board: Board, questions: Questions, token: str, model: str, make_agent: Callable[[], "Agent"]) -> ASGIApp:
    """`questions.ask` is the board's `on_question`.

    `make_agent` is called on another thread, when the chat first needs the model, and again if that failed.
    """
    turns = Turns(board, make_agent)
    runs, tools = RunPages(board.durable_store()), ToolPages(board, questions)
    chat = ChatPages(board, turns, questions, model)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await turns.stop(*turns.running)

    routes = [
        Route("/", runs.listing),
        Route("/runs/{id:path}", runs.run),
        Route("/tools", tools.listing),
        Route("/tools/{name}", tools.tool),
        Route("/tools/{name}", tools.try_tool, methods=["POST"]),
        Route("/servers/check", tools.check_server, methods=["POST"]),
        Route("/chat", chat.page),
        Route("/chat/ask", chat.ask, methods=["POST"]),
        Route("/chat/decide", chat.decide, methods=["POST"]),
        Route("/chat/go-on", chat.go_on, methods=["POST"]),
        Route("/chat/stop", chat.stop, methods=["POST"]),
        Route("/questions/{id}", questions.answer, methods=["POST"]),
        Mount("/static", StaticFiles(packages=[("pegboard.web", "static")])),
    ]
    handlers = dict.fromkeys([HTTPException, PegboardError], _explain)
    return Guard(Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan), token)


def listen(port: int | None) -> socket.socket:
    """A socket on loopback. With no port, the usual one, or any if that is taken."""
    try:
        listener = socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        reason = os.strerror(error.errno or 0)
        raise ConfigError(f"Port {port} cannot be used: {reason}. Choose another with --port.") from error
    # asyncio sets this only on sockets that it made. Without it a page's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(app: ASGIApp) -> uvicorn.Server:
    # No access log, which would have the token in it.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, proxy_headers=False, ws="none", timeout_graceful_shutdown=2
    )
    return uvicorn.Server(config)


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400), str(error)
    phrase = HTTPStatus(status).phrase
    return problem(request, status, phrase.capitalize(), "There is no such page." if message == phrase else message)

"""The ASGI application that routes to the pages, and the server that runs it."""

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
from pegboard.web.auth import AuthMiddleware
from pegboard.web.chat import ChatPages
from pegboard.web.evaluations import EvaluationPages
from pegboard.web.questions import Questions
from pegboard.web.render import error_response
from pegboard.web.runs import RunPages
from pegboard.web.tools import ToolPages
from pegboard.web.turns import Turns

if TYPE_CHECKING:
    from pegboard.agent import Agent

DEFAULT_PORT = 7342
_HTTP_STATUSES = {UnknownToolError: 404, ThreadError: 409, ServerError: 502, StoreError: 503}


def make_app(board: Board, questions: Questions, token: str, model: str, make_agent: Callable[[], "Agent"]) -> ASGIApp:
    """Build the application, which admits only requests that have `token`.

    The board must have been given `questions.ask` as its `on_question`. `make_agent` is called on another thread when
    the chat first needs the model, and again later if that failed. `model` is the name that the chat shows.
    """
    turns = Turns(board, make_agent)
    runs, tools = RunPages(board.durable_store()), ToolPages(board, questions)
    evaluations = EvaluationPages(board.durable_store())
    chat = ChatPages(board, turns, questions, model)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await turns.stop(*turns.running)

    routes = [
        Route("/", runs.index),
        Route("/runs/{id:path}", runs.run),
        Route("/files/{position:int}", runs.file),
        Route("/spend", runs.spend),
        Route("/evals", evaluations.index),
        Route("/evals/{id}", evaluations.grid),
        Route("/tools", tools.index),
        Route("/tools/{name}", tools.tool),
        Route("/tools/{name}", tools.try_tool, methods=["POST"]),
        Route("/calls/{id}", tools.decide, methods=["POST"]),
        Route("/calls/{id}/{position:int}", tools.file),
        Route("/approvals/revoke", tools.revoke, methods=["POST"]),
        Route("/servers/check", tools.check_server, methods=["POST"]),
        Route("/chat", chat.page),
        Route("/chat/ask", chat.ask, methods=["POST"]),
        Route("/chat/decide", chat.decide, methods=["POST"]),
        Route("/chat/go-on", chat.retry, methods=["POST"]),
        Route("/chat/stop", chat.stop, methods=["POST"]),
        Route("/questions/{id}", questions.answer, methods=["POST"]),
        Mount("/static", StaticFiles(packages=[("pegboard.web", "static")])),
    ]
    handlers = dict.fromkeys([HTTPException, PegboardError], _handle_error)
    app = Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan)
    app.state.questions = questions
    return AuthMiddleware(app, token)


def listen(port: int | None) -> socket.socket:
    """Open a listening socket on loopback. With no `port`, use the default one, or any free port if that is taken."""
    try:
        listener = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        reason = os.strerror(error.errno or 0)
        raise ConfigError(f"Port {port} cannot be used: {reason}. Choose another with --port.") from error
    # asyncio sets this only on sockets that it made. Without it, a page's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_server(app: ASGIApp) -> uvicorn.Server:
    """Build the Uvicorn server for the application. Run it on the socket from `listen`."""
    # The access log is off, because the first address that a browser opens holds the token.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, proxy_headers=False, ws="none", timeout_graceful_shutdown=2
    )
    return uvicorn.Server(config)


def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status = next((code for kind, code in _HTTP_STATUSES.items() if isinstance(error, kind)), 400)
        message = str(error)
    phrase = HTTPStatus(status).phrase
    return error_response(
        request, status, phrase.capitalize(), "There is no such page." if message == phrase else message
    )

"""Running a server's tool on the private loop. `function_calls` runs a function."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from pegboard.board.call import Call, Question
from pegboard.board.sync_async import Caller
from pegboard.errors import ConfigError
from pegboard.servers import Listener, Reply, Server
from pegboard.tools import Json, Tool

Answer = Mapping[str, Any] | bool | None
OnQuestion = Callable[[Question], Answer | Awaitable[Answer]]


async def run_remote(
    server: Server,
    tool: Tool,
    arguments: Json,
    call: Call,
    user: str | None,
    ask: OnQuestion | None,
    before_send: Callable[[], None],
    caller: Caller,
) -> Reply:
    """Send a call to its server, and meanwhile pass the server's progress, logs and questions to the caller."""

    async def put_to_user(params: Json) -> Json:
        assert ask is not None
        question = Question(server.name, params["message"], params.get("requestedSchema"), params.get("url"), user)
        return _elicit_result(await caller.ask(ask, question))

    # A server's listener is called on the private loop, so each callback is handed back to the caller to run.
    given = call.listener
    listener = Listener(
        progress=given.progress and partial(caller.tell, given.progress),
        log=given.log and partial(caller.tell, given.log),
        # The call's own callback comes first, then the board's `on_question`. With neither, this is None.
        question=partial(caller.ask, given.question) if given.question else (ask and put_to_user),
        roots=given.roots,
        host=(given.host, user),
        relay=given.relay,
    )
    return await caller.on_board_loop(
        server.call(tool.definition, arguments, read_only=tool.read_only, listener=listener, before_send=before_send)
    )


def is_interrupt(error: BaseException) -> bool:
    """Whether this exception is LangGraph pausing or steering a graph. LangGraph is not imported to find out."""
    errors = sys.modules.get("langgraph.errors")
    return errors is not None and isinstance(error, errors.GraphBubbleUp)


def _elicit_result(answer: object) -> Json:
    match answer:
        case Mapping():
            return {"action": "accept", "content": dict(answer)}
        case True:
            return {"action": "accept"}
        case False | None:
            return {"action": "decline"}
    raise ConfigError(f"on_question returned {answer!r}. Return the form's values as a dict, True, or None to decline.")

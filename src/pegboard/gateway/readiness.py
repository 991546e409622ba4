"""`/ready`: how each of a user's servers is."""

import asyncio

from starlette.responses import JSONResponse

from pegboard.board import ServerDirectory
from pegboard.redaction.secrets import redact
from pegboard.servers import Server
from pegboard.servers.loop import detach
from pegboard.servers.parallel_start import failure_of
from pegboard.tools import Json

WAIT_SECONDS = 5


async def readiness(
    directory: ServerDirectory, user: str | None, problems: list[str], *, closing: bool
) -> JSONResponse:
    """Ask each server for its tools, starting it if need be, and report which of them answered.

    The status is 200 while any server works. Otherwise one broken server would take every replica out of service.
    """
    if closing:
        return JSONResponse({"status": "stopping", "servers": {}}, 503)
    states = await asyncio.gather(*(_state(server, user) for server in directory.servers().values()))
    servers = dict(states)
    judged = [each["state"] == "ready" for each in servers.values() if each["state"] != "per-user"]
    status = "down" if judged and not any(judged) else "ok" if all(judged) and not problems else "degraded"
    report = {"status": status, "servers": servers, "problems": [redact(problem) for problem in problems]}
    return JSONResponse(report, 503 if status == "down" else 200, {"Cache-Control": "no-store"})


async def _state(server: Server, user: str | None) -> tuple[str, Json]:
    if user is None and server.source.lacks_user_value:
        return server.name, {"state": "per-user", "error": None}
    asking = detach(failure_of(server.refresh()))  # A slow start goes on after the answer has been sent.
    await asyncio.wait([asking], timeout=WAIT_SECONDS)
    if not asking.done():
        return server.name, {"state": "starting" if server.starting else "slow", "error": None}
    if error := asking.result() or server.error:
        return server.name, {"state": "failed", "error": redact(str(error), user)}
    return server.name, {"state": "ready", "error": None}

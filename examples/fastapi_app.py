"""One agent for many users: it streams, pauses before a write, and resumes, even after a restart.

pip install fastapi
python examples/fastapi_app.py openai:gpt-6-luna

curl -N localhost:8000/threads/1 -H 'Authorization: Bearer ann-token' --json '{"text": "Note: buy milk"}'
curl -N localhost:8000/threads/1/decisions -H 'Authorization: Bearer ann-token' \
    --json '{"pause": "THE ID IN THE Waiting EVENT", "decisions": [{"approved": true}]}'

A second message while a turn runs, or a second answer to a pause, gets one "Busy" event and changes nothing.
"""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import Response, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from pegboard import Board, Decision, PegboardError, create_agent
from pegboard.agent.turns import stream_turn
from pegboard.errors import ThreadBusyError

USERS = {"ann-token": "ann", "bob-token": "bob"}  # Your own sign-in goes here.
NOTES = {
    "command": sys.executable,
    "args": [str(Path(__file__).parent / "servers" / "notes.py")],
    "env": {"NOTES": "${user:NOTES}"},
}


class Message(BaseModel):
    text: str


class Verdict(BaseModel):
    approved: bool
    reason: str | None = None


class Verdicts(BaseModel):
    pause: str
    decisions: list[Verdict]


async def after_response() -> AsyncIterator[AsyncExitStack]:
    """Starlette leaves a stream open when its client goes away. Closing it stops the turn, and frees the thread."""
    async with AsyncExitStack() as stack:
        yield stack


Cleanup = Annotated[AsyncExitStack, Depends(after_response)]


def create_app(model: Any, board: Board) -> FastAPI:
    app = FastAPI()
    agent = create_agent(model, board, checkpointer=True)

    def signed_in(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Board:
        if not (user := USERS.get(credentials.credentials)):
            raise HTTPException(401, "Unknown token.")
        return board.for_user(user, {"NOTES": f"notes-{user}.txt"})

    def stream(view: Board, thread: str, stack: AsyncExitStack, **turn: Any) -> StreamingResponse:
        """One line of JSON for each event."""
        events = stream_turn(agent, thread=thread, board=view, **turn)
        stack.push_async_callback(events.aclose)

        async def lines() -> AsyncIterator[str]:
            try:
                async for event in events:
                    yield json.dumps({"event": type(event).__name__, **asdict(event)}) + "\n"
            except PegboardError as error:
                kind = "Busy" if isinstance(error, ThreadBusyError) else "Error"
                yield json.dumps({"event": kind, "message": str(error)}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    @app.post("/threads/{thread}")
    def ask(thread: str, message: Message, view: Annotated[Board, Depends(signed_in)], stack: Cleanup) -> Response:
        return stream(view, thread, stack, question=message.text)

    @app.post("/threads/{thread}/decisions")
    def decide(thread: str, body: Verdicts, view: Annotated[Board, Depends(signed_in)], stack: Cleanup) -> Response:
        decisions = [Decision(each.approved, reason=each.reason) for each in body.decisions]
        return stream(view, thread, stack, decisions=decisions, pause=body.pause)

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(sys.argv[1] if sys.argv[1:] else "openai:gpt-6-luna", Board({"notes": NOTES})))

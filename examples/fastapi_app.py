"""A shop's support desk: one agent for many users. It streams, pauses, and resumes, even after a restart.

Its functions get the request's user and database connection, a supervisor approves each refund, and a run stops when
it has cost ten cents.

pip install fastapi
python examples/fastapi_app.py openai:gpt-6-luna

curl -N localhost:8000/threads/1 -H 'Authorization: Bearer ann-token' --json '{"text": "Refund my kettle"}'
curl localhost:8000/waiting -H 'Authorization: Bearer sam-token'
curl -N localhost:8000/threads/1/decisions -H 'Authorization: Bearer sam-token' \
    --json '{"pause": "THE ID OF THE PAUSE", "decisions": [{"approved": true}]}'

A customer approves their own notes in the same way. A second message while a turn runs, or a second answer to a pause,
gets one "Busy" event and changes nothing.
"""

import json
import sqlite3
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from pegboard import Board, Decision, PegboardError, ToolContext, create_agent
from pegboard.agent.turns import stream_turn
from pegboard.errors import ThreadBusyError, ThreadError

USERS = {"ann-token": "ann", "bob-token": "bob", "sam-token": "sam"}  # Your own sign-in goes here.
SUPERVISORS = {"sam"}
MAX_COST = 0.10  # US dollars for a run. A model with no known price is refused; give that one max_run_tokens.
SHOP = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, cents INTEGER, refunded INTEGER);
INSERT OR IGNORE INTO orders VALUES (1, 'ann', 'Kettle', 4500, 0), (2, 'bob', 'Toaster', 3000, 0);
"""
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


def my_orders(request: ToolContext[sqlite3.Connection]) -> list[dict[str, Any]]:
    """List the customer's orders."""
    rows = request.context.execute("SELECT id, item, cents, refunded FROM orders WHERE customer = ?", [request.user])
    return [dict(row) for row in rows]


def refund(order_id: int, request: ToolContext[sqlite3.Connection]) -> str:
    """Refund one of the customer's orders in full."""
    # The customer comes from the sign-in and not from the model, so no message can reach another's order.
    update = "UPDATE orders SET refunded = 1 WHERE id = ? AND customer = ? AND NOT refunded"
    changed = request.context.execute(update, [order_id, request.user]).rowcount
    return "Refunded." if changed else "The customer has no such order, or it has been refunded already."


def connection(request: Request) -> Iterator[sqlite3.Connection]:
    path = request.app.state.shop
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as database:
        database.row_factory = sqlite3.Row
        yield database


def signed_in(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if not (user := USERS.get(credentials.credentials)):
        raise HTTPException(401, "Unknown token.")
    return user


Database = Annotated[sqlite3.Connection, Depends(connection)]
User = Annotated[str, Depends(signed_in)]


def create_app(model: Any, board: Board, max_cost: float | None = None) -> FastAPI:
    app = FastAPI()
    app.state.shop = Path("shop.db").absolute()
    with closing(sqlite3.connect(app.state.shop)) as database:
        database.executescript(SHOP)
    board.add_tool(my_orders, read_only=True, timeout_seconds=10)
    board.add_tool(refund, ask=True)
    agent = create_agent(model, board, checkpointer=True, max_cost=max_cost)

    def view_of(user: str) -> Board:
        return board.for_user(user, {"NOTES": f"notes-{user}.txt"})

    def stream(user: str, thread: str, stack: AsyncExitStack, **turn: Any) -> StreamingResponse:
        """One line of JSON for each event."""
        events = stream_turn(agent, thread=thread, board=view_of(user), **turn)
        stack.push_async_callback(events.aclose)

        async def lines() -> AsyncIterator[str]:
            try:
                async for event in events:
                    yield json.dumps({"event": type(event).__name__, **asdict(event)}) + "\n"
            except PegboardError as error:
                kind = "Busy" if isinstance(error, ThreadBusyError) else "Error"
                yield json.dumps({"event": kind, "message": str(error)}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    async def waits_for_a_refund(thread: str, user: str) -> bool:
        try:
            saved = await agent.asaved(thread, view_of(user))
        except ThreadError:
            return False  # It is another user's, which the turn will say.
        pauses = saved.interrupts if saved else []
        return any(call["name"] == "refund" for pause in pauses for call in pause.value["action_requests"])

    @app.post("/threads/{thread}")
    def ask(thread: str, message: Message, user: User, database: Database, stack: Cleanup) -> Response:
        return stream(user, thread, stack, question=message.text, context=database)

    @app.get("/waiting")
    def waiting(user: User) -> list[dict[str, Any]]:
        threads = board.store.threads.waiting() if user in SUPERVISORS else board.store.threads.waiting(user)
        return [{"thread": each.id, "customer": each.user, "requests": each.waiting} for each in threads]

    @app.post("/threads/{thread}/decisions")
    async def decide(thread: str, body: Verdicts, user: User, database: Database, stack: Cleanup) -> Response:
        customer = user
        if user in SUPERVISORS and (found := await run_in_threadpool(board.store.threads.get, thread)):
            customer = found.user or user  # The run goes on as the customer, and its trace says who answered.
        if customer == user and await waits_for_a_refund(thread, user):
            raise HTTPException(403, "A refund needs the answer of a supervisor who is not its customer.")
        decisions = [Decision(each.approved, reason=each.reason, by=user) for each in body.decisions]
        return stream(customer, thread, stack, decisions=decisions, pause=body.pause, context=database)

    return app


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else "openai:gpt-6-luna"
    uvicorn.run(create_app(name, Board({"notes": NOTES}, trace=True), MAX_COST))

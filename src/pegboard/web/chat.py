"""Conversations, and the writes in them that wait for a yes."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard._text import visible
from pegboard.board import Board, Decision
from pegboard.errors import ArgumentError, ThreadBusyError
from pegboard.redaction.secrets import REDACTED
from pegboard.store import RunRecord, Thread
from pegboard.store.records import new_thread_id
from pegboard.tools import Json
from pegboard.web import transcript
from pegboard.web.forms import parse_object
from pegboard.web.questions import Questions
from pegboard.web.render import View, nothing_new, read_form, url
from pegboard.web.turns import Turn, Turns

MOST_THREADS = 40
MOST_ITEMS = 100


@dataclass(frozen=True)
class ChatPages:
    board: Board
    turns: Turns
    questions: Questions
    model: str

    def page(self, request: Request) -> Response:
        store, id = self.board.store, request.query_params.get("thread", "")
        live = self.turns.running.get(id)
        waiting, recent = store.threads.waiting(), store.threads.list(limit=MOST_THREADS)
        progress, questions = f"{live.started}/{live.events}" if live else "", self.questions.open.copy()
        state = [progress, id in self.turns.failed, self.turns.has_model, list(questions), waiting, recent]
        view = View(request, store, state)
        if view.is_current:
            return nothing_new()
        thread = store.threads.get(id) if id else None
        turn = live or self._failed_turn(id, thread)
        if id and not (thread or turn):
            raise HTTPException(404, f"There is no thread {id!r}. It may have been deleted.")
        items = list(turn.items) if turn else transcript.of_thread(store, id) if thread else []
        hidden = 0 if "all" in request.query_params else max(len(items) - MOST_ITEMS, 0)
        requests = thread.waiting if thread and thread.waiting and not live else []
        return view.render(
            "chat.html",
            id=id,
            thread=thread,
            items=items[hidden:],
            hidden=hidden,
            progress=progress,
            seen=_events_seen(request, live),
            questions=questions,
            working=live is not None,
            loading=not self.turns.has_model,
            error=turn.error if turn and not live else None,
            run=self._last_run(id),
            requests=[{**each, "editable": _editable(each["arguments"])} for each in requests],
            pegs=self.board.calls.catalog.known.pegs,
            waiting=waiting[:MOST_THREADS],
            waiting_count=len(waiting),
            recent=[each for each in recent if not each.waiting],
            model=self.model,
        )

    async def ask(self, request: Request) -> Response:
        question = (await read_form(request)).get("question", "").strip()
        if not question:
            raise HTTPException(400, "Type a question first.")
        id = request.query_params.get("thread") or new_thread_id()
        await self._check_free(id)
        await self.turns.ask(id, question)
        return nothing_new(url("/chat", thread=id))

    async def go_on(self, request: Request) -> Response:
        id = request.query_params.get("thread", "")
        await self._check_free(id)
        thread = await asyncio.to_thread(self.board.store.threads.get, id)
        turn = self._failed_turn(id, thread)
        # A question that failed before the thread was touched, as when the model does not load, is asked again.
        await self.turns.ask(
            id, turn.question if turn and (turn.was_refused or turn.used_before == turn.used_after) else None
        )
        return nothing_new()

    async def stop(self, request: Request) -> Response:
        await self.turns.stop(request.query_params.get("thread", ""))
        return nothing_new()

    async def decide(self, request: Request) -> Response:
        form, query = await read_form(request), request.query_params
        thread = await asyncio.to_thread(self.board.store.threads.get, query.get("thread", ""))
        if not (thread and thread.waiting and thread.waiting[0]["pause"] == query.get("pause")):
            raise ThreadBusyError("This thread is not waiting for this decision. It may have been answered already.")
        await self.turns.decide(thread, [_decision(form, *each) for each in enumerate(thread.waiting)])
        return nothing_new()

    def _failed_turn(self, id: str, thread: Thread | None) -> Turn | None:
        """This process's last turn of a thread, if it failed and nothing has happened there since."""
        turn = self.turns.failed.get(id)
        return turn if turn and turn.used_after == (thread and thread.updated) else None

    def _last_run(self, id: str) -> RunRecord | None:
        return next(iter(self.board.store.traces.list(thread=id, limit=1)), None) if id else None

    async def _check_free(self, id: str) -> None:
        if id not in self.turns.running and await asyncio.to_thread(self.board.store.leases.is_held, id):
            raise ThreadBusyError("This thread is working in another process. Wait for it, or start a new chat.")


def _events_seen(request: Request, live: Turn | None) -> int:
    """How far the asking page has followed this turn, so that a long thread is not sent again for each word."""
    started, _, events = request.headers.get("pegboard-progress", "").partition("/")
    return int(events[:20]) if live and started == str(live.started) and events.isdecimal() else -1


def _editable(arguments: Json) -> str:
    """JSON that comes back from the page as it went. The page would spell out a hidden character in its own way."""
    text = json.dumps(arguments, indent=2, ensure_ascii=False)
    return text if visible(text) == text else json.dumps(arguments, indent=2)


def _decision(form: Mapping[str, str], place: int, request: Json) -> Decision:
    action = form.get("action")
    if action not in ("approve", "always", "refuse"):
        raise HTTPException(400, "Choose to approve or to refuse.")
    if action == "refuse" or f"run-{place}" not in form:
        return Decision(False, reason=form.get("reason", "").strip() or None)
    text = form.get(f"arguments-{place}")
    edited = None if text is None else parse_object(text)
    # Compared as JSON, in which true is not 1.
    if edited is None or json.dumps(edited) == json.dumps(request["arguments"]):
        return Decision(always=action == "always")
    if REDACTED in json.dumps(edited):
        raise ArgumentError(f"The edited arguments have {REDACTED} where a secret was. Replace it, or refuse the call.")
    return Decision(arguments=edited, always=action == "always")

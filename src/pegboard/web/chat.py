"""The chat page: conversations, and the calls in them that wait for approval."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard._text import visible
from pegboard.board import Board, Decision, ServerDirectory
from pegboard.errors import ArgumentError, ThreadBusyError
from pegboard.redaction.secrets import REDACTED
from pegboard.store import RunRecord, Thread
from pegboard.store.records import new_thread_id
from pegboard.tools import Json
from pegboard.web import transcript
from pegboard.web.forms import parse_object, read_form
from pegboard.web.live import LivePage
from pegboard.web.questions import Questions
from pegboard.web.render import no_content, url
from pegboard.web.turns import Turn, Turns

MAX_THREADS = 40
MAX_ITEMS = 100


@dataclass(frozen=True)
class ChatPages:
    """The chat page and the forms on it. Each handler takes its thread's id from `?thread=`."""

    board: Board
    turns: Turns
    questions: Questions
    model: str

    def page(self, request: Request) -> Response:
        """Show a thread, or an empty chat, beside the list of threads."""
        store = self.board.store
        id = request.query_params.get("thread", "")
        running = self.turns.running.get(id)
        waiting, recent = store.threads.waiting(), store.threads.list(limit=MAX_THREADS)
        progress = f"{running.started}/{running.event_count}" if running else ""
        questions = self.questions.open.copy()
        state = [progress, id in self.turns.failed, self.turns.has_model, list(questions), waiting, recent]
        page = LivePage(request, store, state)
        if page.is_current:
            return no_content()
        thread = store.threads.get(id) if id else None
        turn = running or self._failed_turn(id, thread)
        if id and not (thread or turn):
            raise HTTPException(404, f"There is no thread {id!r}. It may have been deleted.")
        if turn:
            items = list(turn.items)
        elif thread:
            items = transcript.from_thread(store, id)
        else:
            items = []
        hidden = 0 if "all" in request.query_params else max(len(items) - MAX_ITEMS, 0)
        approvals = thread.waiting if thread and thread.waiting and not running else []
        return page.render(
            "chat.html",
            id=id,
            thread=thread,
            items=items[hidden:],
            hidden=hidden,
            progress=progress,
            seen=_events_seen(request, running),
            questions=questions,
            working=running is not None,
            loading=not self.turns.has_model,
            error=turn.error if turn and not running else None,
            run=self._last_run(id),
            requests=[{**approval, "editable": _editable(approval["arguments"])} for approval in approvals],
            entry_of=ServerDirectory(self.board).entry_of,
            waiting=waiting[:MAX_THREADS],
            waiting_count=len(waiting),
            recent=[each for each in recent if not each.waiting],
            model=self.model,
        )

    async def ask(self, request: Request) -> Response:
        """Start a turn with the form's question, in a new thread if none is named."""
        question = (await read_form(request)).get("question", "").strip()
        if not question:
            raise HTTPException(400, "Type a question first.")
        id = request.query_params.get("thread") or new_thread_id()
        await self._check_not_busy(id)
        await self.turns.ask(id, question)
        return no_content(url("/chat", thread=id))

    async def retry(self, request: Request) -> Response:
        """Continue a thread whose last turn failed or was stopped. A question that was never saved is asked again."""
        id = request.query_params.get("thread", "")
        await self._check_not_busy(id)
        thread = await asyncio.to_thread(self.board.store.threads.get, id)
        turn = self._failed_turn(id, thread)
        await self.turns.ask(id, turn.question if turn and not turn.reached_thread else None)
        return no_content()

    async def stop(self, request: Request) -> Response:
        """Cancel the thread's running turn."""
        await self.turns.stop(request.query_params.get("thread", ""))
        return no_content()

    async def decide(self, request: Request) -> Response:
        """Answer the pause named by `?pause=` with the approval form's decisions, and continue the turn."""
        form, query = await read_form(request), request.query_params
        thread = await asyncio.to_thread(self.board.store.threads.get, query.get("thread", ""))
        if not thread or not thread.waiting or thread.waiting[0]["pause"] != query.get("pause"):
            raise ThreadBusyError("This thread is not waiting for this decision. It may have been answered already.")
        decisions = [_decision(form, index, approval) for index, approval in enumerate(thread.waiting)]
        await self.turns.decide(thread, decisions)
        return no_content()

    def _failed_turn(self, id: str, thread: Thread | None) -> Turn | None:
        """Return this process's last turn of a thread, if it failed and the thread has not changed since."""
        turn = self.turns.failed.get(id)
        updated = thread.updated if thread else None
        return turn if turn and turn.updated_after == updated else None

    def _last_run(self, id: str) -> RunRecord | None:
        return next(iter(self.board.store.traces.list(thread=id, limit=1)), None) if id else None

    async def _check_not_busy(self, id: str) -> None:
        if id not in self.turns.running and await asyncio.to_thread(self.board.store.leases.is_held, id):
            raise ThreadBusyError("This thread is working in another process. Wait for it, or start a new chat.")


def _events_seen(request: Request, running: Turn | None) -> int:
    """Return how many of the turn's events the page already shows, or -1 if it shows another turn.

    Items that have not changed since then are not sent again, which keeps polling a long thread cheap.
    """
    started, _, events = request.headers.get("pegboard-progress", "").partition("/")
    is_same_turn = running is not None and started == str(running.started)
    return int(events[:20]) if is_same_turn and events.isdecimal() else -1


def _editable(arguments: Json) -> str:
    """Return arguments as JSON for a text area, in a form that comes back unchanged unless the user edits it.

    Rendering would replace a hidden character with a visible spelling, so JSON that has one is escaped to ASCII.
    """
    text = json.dumps(arguments, indent=2, ensure_ascii=False)
    return text if visible(text) == text else json.dumps(arguments, indent=2)


def _decision(form: Mapping[str, str], index: int, approval: Json) -> Decision:
    """Read the decision on one approval request from the form. A call whose box is not ticked is refused."""
    action = form.get("action")
    if action not in ("approve", "always", "refuse"):
        raise HTTPException(400, "Choose to approve or to refuse.")
    if action == "refuse" or f"run-{index}" not in form:
        return Decision(False, reason=form.get("reason", "").strip() or None)
    text = form.get(f"arguments-{index}")
    edited = None if text is None else parse_object(text)
    # Compare the JSON texts, because in Python True == 1.
    if edited is None or json.dumps(edited) == json.dumps(approval["arguments"]):
        return Decision(always=action == "always")
    if REDACTED in json.dumps(edited):
        raise ArgumentError(f"The edited arguments have {REDACTED} where a secret was. Replace it, or refuse the call.")
    return Decision(arguments=edited, always=action == "always")

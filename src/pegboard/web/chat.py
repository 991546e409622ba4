"""The chat page: conversations, and the calls in them that wait for approval."""

import asyncio
from dataclasses import dataclass
from itertools import takewhile

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pegboard.board import Board, ServerDirectory
from pegboard.errors import ThreadBusyError
from pegboard.store import Thread
from pegboard.store.records import new_thread_id
from pegboard.tracing.content import MAX_CHARACTERS
from pegboard.web import history
from pegboard.web.decisions import decisions_of, editable, pause_digest
from pegboard.web.forms import read_form
from pegboard.web.history import CUT_SHORT, History
from pegboard.web.live import LivePage
from pegboard.web.questions import Origin, Questions
from pegboard.web.render import no_content, url
from pegboard.web.run_summary import what_happened
from pegboard.web.transcript import Item, Message, Step
from pegboard.web.turns import STOPPED, Turn, Turns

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
        state = [progress, id in self.turns.failed, self.turns.has_model, waiting, recent]
        page = LivePage(request, store, state)
        if page.is_current:
            return no_content()
        thread = store.threads.get(id) if id else None
        failed = None if running else self._failed_turn(id, thread)
        if id and not (thread or running or failed):
            raise HTTPException(404, f"There is no thread {id!r}. It may have been deleted.")
        past = history.load(store, thread) if thread and not running else History([])
        items = list(running.items if running else past.items)
        if failed and failed.was_refused and failed.question:
            items.append(Message("question", failed.question, note="Not sent"))
        hidden = 0 if "all" in request.query_params else max(len(items) - MAX_ITEMS, 0)
        approvals = thread.waiting if thread and thread.waiting and not running else []
        asking = {origin.thread for origin in self.questions.origins if origin.thread}
        needs_you = [*filter(None, map(store.threads.get, asking)), *waiting]
        return page.render(
            "chat.html",
            id=id,
            thread=thread,
            items=items[hidden:],
            hidden=hidden,
            progress=progress,
            seen=_events_seen(request, running),
            questions=self.questions.on_page(Origin(thread=id)),
            turn=running,
            loading=not self.turns.has_model,
            error=failed.error if failed else None if approvals else _why_it_ended(past),
            unknown=_unknown_writes(items),
            run=past.last_run,
            is_external=past.is_external,
            totals=store.traces.totals(thread=id) if thread and not running else None,
            requests=[{**approval, "editable": editable(approval["arguments"])} for approval in approvals],
            pause=pause_digest(approvals),
            entry_of=ServerDirectory(self.board).entry_of,
            waiting=needs_you[:MAX_THREADS],
            waiting_count=len(needs_you),
            recent=[each for each in recent if not each.waiting and each.id not in asking],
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
        failed = self._failed_turn(id, thread)
        unsent = (await asyncio.to_thread(history.load, self.board.store, thread)).unsent_run if thread else None
        if failed and failed.question and (unsent or failed.was_refused):
            await self.turns.ask(id, failed.question, failed.run_id)
        elif unsent and len(unsent.question) > MAX_CHARACTERS:
            raise HTTPException(409, "Only part of this long question was kept. Ask it again.")
        elif unsent:
            await self.turns.ask(id, unsent.question, unsent.id)
        else:
            await self.turns.ask(id, None)
        return no_content()

    async def stop(self, request: Request) -> Response:
        """Cancel the thread's running turn."""
        await self.turns.stop(request.query_params.get("thread", ""))
        return no_content()

    async def decide(self, request: Request) -> Response:
        """Answer the pause named by `?pause=` with the approval form's decisions, and continue the turn."""
        form, query = await read_form(request), request.query_params
        thread = await asyncio.to_thread(self.board.store.threads.get, query.get("thread", ""))
        if not thread or not thread.waiting or pause_digest(thread.waiting) != query.get("pause"):
            raise ThreadBusyError("This thread is not waiting for this decision. It may have been answered already.")
        await self.turns.decide(thread, decisions_of(form, thread.waiting))
        return no_content()

    def _failed_turn(self, id: str, thread: Thread | None) -> Turn | None:
        """Return this process's last turn of a thread, if it failed and the thread has not changed since."""
        turn = self.turns.failed.get(id)
        updated = thread.updated if thread else None
        return turn if turn and turn.updated_after == updated else None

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


def _why_it_ended(past: History) -> str | None:
    """Say why the thread's last run has no answer, if it was cut short."""
    run = past.last_run
    if run is None or run.status not in CUT_SHORT:
        return None
    return STOPPED if run.status == "cancelled" else run.error or what_happened(run)


def _unknown_writes(items: list[Item]) -> list[str]:
    """Return the names of the writes that end a transcript, and whose outcome is unknown."""
    last_steps = takewhile(lambda item: item.kind == "step", reversed(items))
    return [item.name for item in last_steps if isinstance(item, Step) and item.status == "unknown"]

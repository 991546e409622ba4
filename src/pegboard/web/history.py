"""A thread as the chat shows it: its saved messages, and what only its traces know."""

from collections import Counter
from dataclasses import dataclass

from pegboard.store import RunRecord, Store, Thread
from pegboard.web import transcript
from pegboard.web.files import files_by_span
from pegboard.web.outline import Row, outline
from pegboard.web.transcript import Item, Message, Step

UNSENT = "pegboard.unsent"
"""The attribute that marks a run whose question never reached its thread, as when the model could not be loaded."""
CUT_SHORT = ("error", "cancelled", "interrupted")
_MAX_RUNS = 50
_COMPARED_CHARACTERS = 1000


@dataclass(frozen=True)
class History:
    """What the store has of a thread."""

    items: list[Item]
    last_run: RunRecord | None = None
    is_external: bool = False
    """Whether the store has no messages for the thread, as for a `Toolset`'s. `items` are then from its runs."""

    @property
    def unsent_run(self) -> RunRecord | None:
        """The last run, if its question never reached the thread."""
        return self.last_run if self.last_run and _is_unsent(self.last_run) else None

    def before_turn(self, question: str | None, run_id: str | None) -> list[Item]:
        """Return the items that a new turn begins with. It takes the place of whatever it tries again."""
        items = list(self.items)
        is_retry = question is None or (self.unsent_run is not None and self.unsent_run.id == run_id)
        if is_retry and items and isinstance(items[-1], Message) and items[-1].note:
            items.pop()
        return [*items, Message("question", question)] if question else items


def load(store: Store, thread: Thread) -> History:
    """Read a thread, without loading an agent or a model."""
    runs = store.traces.list(thread=thread.id, limit=_MAX_RUNS)
    # The last run, and any that was cut short, may know more than the thread does.
    needs_spans = [run for run in runs if run is runs[0] or run.status in CUT_SHORT or not thread.has_messages]
    whole = {run.id: store.traces.get(run.id) or run for run in needs_spans}
    runs = [whole.get(run.id, run) for run in runs]
    attachments = store.attachments.list([run.id for run in runs])
    files = files_by_span(attachments)
    if not (thread.has_messages or thread.waiting or any(map(_is_unsent, runs))):
        calls = [item for run in reversed(runs) for item in transcript.from_run(run, outline(run), files)]
        return History([item for item in calls if isinstance(item, Step)], is_external=True)

    items = transcript.from_thread(store, thread.id)
    turns = [run for run in runs if not run.spans or run.spans[0].kind == "run"]
    steps = [item for item in items if isinstance(item, Step)]
    uses, span_of = Counter(step.id for step in steps), {each.call_id: each.span_id for each in attachments}
    for step in steps:
        if step.id in span_of and uses[step.id] == 1:  # Some providers use a call's id again.
            step.files = files[span_of[step.id]]
    last_sent = next((run for run in turns if not _is_unsent(run)), None)
    if last_sent and not last_sent.spans:
        last_sent = store.traces.get(last_sent.id)
    _settle_open_steps(items, last_sent, is_paused=bool(thread.waiting))
    _add_unsaved(items, turns)
    return History(items, turns[0] if turns else None)


def unanswered_writes(store: Store, thread: str) -> set[str | None]:
    """Return the ids of the calls that the thread's last run has sent to a tool that writes, with no answer so far."""
    runs = [store.traces.get(run.id) for run in store.traces.list(thread=thread, limit=1)]
    calls = [each for run in runs for each in _last_calls(run).items()]
    return {id for id, row in calls if row and row.span.attributes.get("pegboard.write_outcome") == "unknown"}


def _last_calls(run: RunRecord | None) -> dict[str | None, Row | None]:
    """Map the id of each call of a run's last reply to its row, or to None if it has none.

    Earlier calls are left out, since some providers use a call's id again.
    """
    calls: dict[str | None, Row | None] = {}
    for row in outline(run) if run else ():
        if row.is_reply:
            calls = {part.get("id"): None for part in row.parts("tool_call")}
        elif row.span.kind == "tool" and row.depth == 1:
            calls[row.span.attributes.get("gen_ai.tool.call.id")] = row
    return calls


def _settle_open_steps(items: list[Item], run: RunRecord | None, *, is_paused: bool) -> None:
    """Give each call that has no result in the thread the status that the run's trace has for it."""
    rows = _last_calls(run)
    # A killed process loses its last spans, so only the trace of a run that ended itself shows what was never sent.
    is_whole = run is not None and run.status not in ("running", "interrupted")
    for step in items:
        if not isinstance(step, Step) or step.result is not None:
            continue
        if step.id and (row := rows.get(step.id)):
            traced = transcript.step_of(row)
            step.status, step.result = traced.status, traced.result
        elif is_paused:
            step.status = "waiting"
        elif is_whole and step.id in rows:
            step.status = "unsent"


def _add_unsaved(items: list[Item], runs: list[RunRecord]) -> None:
    """Insert the questions that never reached the thread, and the answers that broke off. `runs` are newest first."""
    end = len(items)
    for run in runs:
        if _is_unsent(run):
            items.insert(end, Message("question", run.question, note="Not sent"))
            continue
        start = next((index for index in reversed(range(end)) if items[index].kind == "question"), None)
        asked = None if start is None else items[start]
        if start is None or not isinstance(asked, Message) or not _is_same(asked.text, run.question):
            continue
        if run.status in CUT_SHORT and (text := _unfinished_answer(run)):
            items.insert(end, Message("answer", text, note=transcript.BROKE_OFF))
        end = start


def _is_same(question: str, traced: str) -> bool:
    return question[:_COMPARED_CHARACTERS] == traced[:_COMPARED_CHARACTERS]  # A trace shortens a long text.


def _unfinished_answer(run: RunRecord) -> str:
    requests = [row for row in outline(run) if row.is_reply]
    return requests[-1].text if requests and requests[-1].status != "ok" else ""


def _is_unsent(run: RunRecord) -> bool:
    return bool(run.spans and run.spans[-1].attributes.get(UNSENT))

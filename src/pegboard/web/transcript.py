"""What was said and done, from a trace, a saved thread, or the events of a turn."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pegboard.agent.events import CallFinished, CallStarted, Progress, Reasoning, Text
from pegboard.store import RunRecord, Store
from pegboard.web.formatting import progress
from pegboard.web.outline import Row


@dataclass
class Words:
    kind: Literal["question", "answer", "reasoning"]
    text: str
    revision: int = 0
    """The number of the turn's event that last changed it."""


@dataclass
class Step:
    kind: ClassVar[str] = "step"
    id: str | None
    name: str
    arguments: Any
    status: str = "open"
    """A span's status, or `open` for a call that was asked for and has not begun."""
    result: str | None = None
    progress: str = ""
    revision: int = 0


Item = Words | Step


def of_run(run: RunRecord, rows: list[Row]) -> list[Item]:
    asked = any(row.span.kind == "run" for row in rows)  # Or else it is one call, with no agent.
    items: list[Item] = [Words("question", run.question)] if asked else []
    for row in rows:
        span = row.span
        if span.kind == "tool" and len(row.lineage) <= 1:
            items.append(Step(span.id, row.label, row.arguments, span.status, row.result or span.error))
        elif span.kind == "model":
            items += [Words("reasoning", part["content"]) for part in row.parts("reasoning")]
            if row.parts("tool_call"):
                items += [Words("answer", part["content"]) for part in row.parts("text")]
    return [*items, Words("answer", run.answer)] if asked and run.answer else items


def of_thread(store: Store, thread: str) -> list[Item]:
    """Read from the checkpoint itself, which needs no model."""
    from pegboard.store.checkpoints import checkpointer

    saved = checkpointer(store).get_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": ""}})
    items: list[Item] = []
    calls: dict[str | None, Step] = {}
    for message in saved.checkpoint["channel_values"].get("messages", []) if saved else []:
        if message.type == "human":
            items.append(Words("question", str(message.text)))
        elif message.type == "ai":
            calls = {call["id"]: Step(call["id"], call["name"], call["args"]) for call in message.tool_calls}
            items += [Words("answer", str(message.text))] if message.text.strip() else []
            items += calls.values()
        elif message.type == "tool" and (step := calls.get(message.tool_call_id)):
            step.status, step.result = "error" if message.status == "error" else "ok", str(message.text)
    return items


def follow(items: list[Item], event: object, revision: int) -> None:
    """Add an event of a turn to the transcript."""
    if isinstance(event, Text):
        if not (items and isinstance(words := items[-1], Words) and words.kind == "answer"):
            items.append(words := Words("answer", "", revision))
        words.text, words.revision = words.text + event.text, revision
    elif isinstance(event, Reasoning):
        items.append(Words("reasoning", event.text, revision))
    elif isinstance(event, CallStarted | Progress | CallFinished):
        step = _unfinished(items, event.id, event.name, revision)
        match event:
            case CallStarted():
                step.arguments, step.status = event.arguments, "running"
            case Progress(_, _, done, total, message):
                step.progress = progress(done, total, message)
            case CallFinished():
                step.arguments, step.result, step.progress = event.arguments, event.text, ""
                step.status = "error" if event.is_error else "ok"
        step.revision = revision


def interrupt(items: list[Item]) -> None:
    """The turn is over, so nothing in it is running."""
    for item in items:
        if isinstance(item, Step) and item.status == "running":
            item.status = "cancelled"


def _unfinished(items: list[Item], id: str, name: str, revision: int) -> Step:
    for item in reversed(items):
        if not isinstance(item, Step):
            break
        if item.id == id and item.result is None:
            return item
    items.append(step := Step(id, name, {}, revision=revision))
    return step

"""A conversation as a flat list of messages and tool calls, built from a trace, a saved thread, or live events."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pegboard.agent.events import CallFinished, CallStarted, Progress, Reasoning, Text
from pegboard.store import RunRecord, Store
from pegboard.web.formatting import progress
from pegboard.web.outline import Row


@dataclass
class Message:
    """The user's question, or the model's answer or reasoning."""

    kind: Literal["question", "answer", "reasoning"]
    text: str
    revision: int = 0
    """The number, within the running turn, of the event that last changed this item."""


@dataclass
class Step:
    """One tool call, with its result once it has one."""

    kind: ClassVar[str] = "step"
    id: str | None
    name: str
    arguments: Any
    status: str = "open"
    """A span's status, or `open` for a call that was asked for and has not begun."""
    result: str | None = None
    progress: str = ""
    revision: int = 0


Item = Message | Step


def from_run(run: RunRecord, rows: list[Row]) -> list[Item]:
    """Build the transcript of a traced run from its outline. Calls made inside other calls are left out."""
    # A run without an agent is a single tool call, which has no question or answer.
    has_agent = any(row.span.kind == "run" for row in rows)
    items: list[Item] = [Message("question", run.question)] if has_agent else []
    for row in rows:
        span = row.span
        if span.kind == "tool" and row.depth <= 1:
            items.append(Step(span.id, row.label, row.arguments, span.status, row.result or span.error))
        elif span.kind == "model":
            items += [Message("reasoning", part["content"]) for part in row.parts("reasoning")]
            if row.parts("tool_call"):  # The text of the last reply, which makes no call, is `run.answer`.
                items += [Message("answer", part["content"]) for part in row.parts("text")]
    return [*items, Message("answer", run.answer)] if has_agent and run.answer else items


def from_thread(store: Store, thread: str) -> list[Item]:
    """Build the transcript of a thread from its latest checkpoint, without loading an agent or a model."""
    from pegboard.store.checkpoints import checkpointer

    saved = checkpointer(store).get_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": ""}})
    items: list[Item] = []
    calls: dict[str | None, Step] = {}
    for message in saved.checkpoint["channel_values"].get("messages", []) if saved else []:
        if message.type == "human":
            items.append(Message("question", str(message.text)))
        elif message.type == "ai":
            calls = {call["id"]: Step(call["id"], call["name"], call["args"]) for call in message.tool_calls}
            items += [Message("answer", str(message.text))] if message.text.strip() else []
            items += calls.values()
        elif message.type == "tool" and (step := calls.get(message.tool_call_id)):
            step.status = "error" if message.status == "error" else "ok"
            step.result = str(message.text)
    return items


def add_event(items: list[Item], event: object, revision: int) -> None:
    """Update a transcript in place with one event of `stream_turn`, and mark what changed with `revision`."""
    if isinstance(event, Text):
        last = items[-1] if items else None
        if isinstance(last, Message) and last.kind == "answer":
            last.text += event.text
            last.revision = revision
        else:
            items.append(Message("answer", event.text, revision))
    elif isinstance(event, Reasoning):
        items.append(Message("reasoning", event.text, revision))
    elif isinstance(event, CallStarted | Progress | CallFinished):
        step = _find_or_add_step(items, event.id, event.name, revision)
        match event:
            case CallStarted():
                step.arguments, step.status = event.arguments, "running"
            case Progress(_, _, done, total, message):
                step.progress = progress(done, total, message)
            case CallFinished():
                step.arguments, step.result, step.progress = event.arguments, event.text, ""
                step.status = "error" if event.is_error else "ok"
        step.revision = revision


def cancel_running(items: list[Item]) -> None:
    """Mark the calls that are still running as cancelled, once their turn has ended."""
    for item in items:
        if isinstance(item, Step) and item.status == "running":
            item.status = "cancelled"


def _find_or_add_step(items: list[Item], id: str, name: str, revision: int) -> Step:
    """Return the unfinished step with this id among the steps that end the transcript, adding one if there is none."""
    for item in reversed(items):
        if not isinstance(item, Step):
            break
        if item.id == id and item.result is None:
            return item
    items.append(step := Step(id, name, {}, revision=revision))
    return step

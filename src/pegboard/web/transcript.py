"""A conversation as a flat list of messages and tool calls, built from a trace, a saved thread, or live events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pegboard.agent.events import CallFinished, CallStarted, Progress, Reasoning, Text
from pegboard.board.transcript import Exchange
from pegboard.store import RunRecord, Store
from pegboard.web.files import File
from pegboard.web.formatting import progress
from pegboard.web.outline import Row, waiting_calls

BROKE_OFF = "The answer broke off here"


@dataclass
class Message:
    """The user's question, or the model's answer or reasoning."""

    kind: Literal["question", "answer", "reasoning"]
    text: str
    revision: int = 0
    """The number, within the running turn, of the event that last changed this item."""
    note: str = ""
    """What became of a message that is not part of the conversation."""


@dataclass
class Step:
    """One tool call, with its result once it has one."""

    kind: ClassVar[str] = "step"
    id: str | None
    name: str
    arguments: Any
    status: str = "open"
    """A `Row.status`; `open` for a call that was asked for and has not begun; `unsent` for one that never will."""
    result: str | None = None
    progress: str = ""
    revision: int = 0
    files: list[File] = field(default_factory=list)


Item = Message | Step


def status_of(name: str, result: str, is_error: bool) -> str:
    """Return the status of a call that has a result. A write that may have taken effect has not simply failed."""
    if not is_error:
        return "ok"
    return "unknown" if Exchange(name, {}, result).is_unknown else "error"


def step_of(row: Row) -> Step:
    """Return the step that a tool's span stands for."""
    return Step(row.span.id, row.label, row.arguments, row.status, row.span.error if row.result is None else row.result)


def from_run(run: RunRecord, rows: list[Row], files: Mapping[str, list[File]]) -> list[Item]:
    """Build the transcript of a traced run from its outline. What happens inside a call is left out."""
    # A run without an agent is a single tool call, which has no question or answer.
    has_agent = bool(rows) and rows[0].span.kind == "run"
    # `Toolset.call` knows no question, and names its run after the tool.
    items: list[Item] = [Message("question", run.question)] if has_agent and run.question not in run.tools[:1] else []
    for row in rows:
        if row.span.kind == "tool" and row.depth <= int(has_agent):
            items.append(step := step_of(row))
            step.files = files.get(row.span.id, [])
        elif row.is_reply and has_agent:
            items += [Message("reasoning", part["content"]) for part in row.parts("reasoning")]
            # The text of the last reply, which makes no call, is `run.answer`.
            if row.text and (row.parts("tool_call") or row.status != "ok"):
                items.append(Message("answer", row.text, note="" if row.status == "ok" else BROKE_OFF))
    status = "waiting" if run.status == "waiting" else "unsent" if run.status == "abandoned" else "open"
    items += [Step(None, str(call.get("name")), call.get("arguments"), status) for call in waiting_calls(run)]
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
            step.result = str(message.text)
            step.status = status_of(step.name, step.result, message.status == "error")
            step.arguments = message.response_metadata.get("pegboard_sent", step.arguments)
    return items


def add_event(items: list[Item], event: object, revision: int) -> None:
    """Update a transcript in place with one event of `stream_turn`, and mark what changed with `revision`."""
    if isinstance(event, Text | Reasoning):
        kind: Literal["answer", "reasoning"] = "answer" if isinstance(event, Text) else "reasoning"
        last = items[-1] if items else None
        if isinstance(last, Message) and last.kind == kind and (isinstance(event, Text) or event.is_piece):
            last.text += event.text
            last.revision = revision
        else:
            items.append(Message(kind, event.text, revision))
    elif isinstance(event, CallStarted | Progress | CallFinished) and event.parent:
        # The saved thread has only the call that runs a sub-agent, so the sub-agent's own calls are its progress.
        if outer := _find_step(items, event.parent):
            outer.progress, outer.revision = f"Calling {event.name}", revision
    elif isinstance(event, CallStarted | Progress | CallFinished):
        if (step := _find_step(items, event.id)) is None:
            items.append(step := Step(event.id, event.name, {}, revision=revision))
        match event:
            case CallStarted():
                step.arguments, step.status, step.result = event.arguments, "running", None
            case Progress(_, _, done, total, message):
                step.progress = progress(done, total, message)
            case CallFinished():
                step.arguments, step.result, step.progress = event.arguments, event.text, ""
                step.status = status_of(step.name, event.text, event.is_error)
        step.revision = revision


def _find_step(items: list[Item], id: str) -> Step | None:
    """Return the step with this id among those that end the transcript, unless this turn has finished it."""
    for item in reversed(items):
        if not isinstance(item, Step):
            break
        if item.id == id and (item.result is None or item.revision == 0):
            return item
    return None

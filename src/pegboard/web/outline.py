"""A run's spans laid out as a tree on a timeline, for the waterfall in the pages and in the terminal."""

import time
from collections import defaultdict
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

from pegboard.store import RunRecord, SpanRecord
from pegboard.tools import Json


@dataclass(frozen=True)
class Row:
    """One span, with its place in the tree and on the timeline."""

    span: SpanRecord
    label: str
    lineage: tuple[bool, ...]
    """For each ancestor below the root, and then the span itself: whether it is its parent's last child."""
    start: float
    """Seconds from the start of the run to the start of the span, not counting time that the run spent paused."""
    seconds: float

    @property
    def depth(self) -> int:
        """The number of spans that this one is inside."""
        return len(self.lineage)

    @property
    def status(self) -> str:
        """The span's status, or `unknown` for a write that was sent and has no answer, and will get none."""
        span = self.span
        has_no_answer = span.attributes.get("pegboard.write_outcome") == "unknown"
        return "unknown" if has_no_answer and span.status in ("error", "cancelled", "interrupted") else span.status

    @property
    def is_reply(self) -> bool:
        """Whether this is a request for the agent's own next message, and not for a summary or by a sub-agent."""
        return self.span.kind == "model" and self.depth <= 1 and "pegboard.purpose" not in self.span.attributes

    @property
    def text(self) -> str:
        """The words of a model's reply."""
        return "\n\n".join(part["content"] for part in self.parts("text"))

    @property
    def arguments(self) -> Any:
        """A tool call's arguments, or None for any other span."""
        return self.span.attributes.get("gen_ai.tool.call.arguments")

    @property
    def result(self) -> str | None:
        """A tool call's result, or None if none was recorded."""
        return self.span.attributes.get("gen_ai.tool.call.result")

    @property
    def tokens(self) -> str:
        """A model call's token counts as text, or an empty string for any other span."""
        sent, received, cached = (
            self.span.attributes.get(f"gen_ai.usage.{name}_tokens") for name in ("input", "output", "cache_read.input")
        )
        if sent is None:
            return "not reported" if self.span.kind == "model" and self.status != "running" else ""
        cache_note = f" ({cached:,} cached)" if cached else ""
        return f"{sent:,} in{cache_note}, {received or 0:,} out"

    def parts(self, kind: str) -> list[Json]:
        """Return the parts of a model's reply that are of one kind: `text`, `reasoning` or `tool_call`."""
        messages = self.span.attributes.get("gen_ai.output.messages")
        # A reply that was too large to keep is stored as shortened text.
        parts = messages[0].get("parts", ()) if messages and isinstance(messages, list) else ()
        return [part for part in parts if isinstance(part, dict) and part.get("type") == kind]


def outline(run: RunRecord) -> list[Row]:
    """Return a row for each span, depth first.

    A run that was resumed after a pause or a crash has one root span for each part. The parts are laid end to end.
    """
    ids = {span.id for span in run.spans}
    children = defaultdict(list)
    for span in run.spans:
        children[span.parent_id if span.parent_id in ids else None].append(span)
    rows: list[Row] = []
    elapsed = 0.0
    for root in children[None]:
        subtree: list[tuple[SpanRecord, tuple[bool, ...]]] = []
        stack: list[tuple[SpanRecord, tuple[bool, ...]]] = [(root, ())]
        while stack:
            subtree.append(stack.pop())
            span, lineage = subtree[-1]
            # Children are pushed in reverse so that they are popped in order. Index 0 is therefore the last child.
            stack += [(child, (*lineage, index == 0)) for index, child in enumerate(reversed(children[span.id]))]
        # A span that has not ended is drawn up to now, or else to the latest time that is known under its root.
        end = max(span.ended or span.started for span, _ in subtree)
        if root.status == "running":
            end = max(end, time.time())
        for span, lineage in subtree:
            label = _label(span, resumed=bool(rows))
            start = elapsed + span.started - root.started
            rows.append(Row(span, label, lineage, start, seconds=(span.ended or end) - span.started))
        elapsed += end - root.started
    return rows


def extent(rows: list[Row]) -> float:
    """Return the length of the timeline in seconds. It is never zero, so it is safe to divide by."""
    return max([1e-6, *(row.start + row.seconds for row in rows)])


def breaks(run: RunRecord) -> dict[str, float]:
    """Return the seconds between a run's parts: `paused` for a yes, and `not running` after any other end."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for part, following in pairwise(row for row in outline(run) if not row.depth):
        gap = following.span.started - part.span.started - part.seconds
        seconds["paused" if part.status == "waiting" else "not running"] += gap
    return {reason: each for reason, each in seconds.items() if each >= 1}


def waiting_calls(run: RunRecord) -> list[Json]:
    """Return the `name` and `arguments` of each call that a run's last part paused on."""
    roots = [span for span in run.spans if span.kind == "run" and span.parent_id is None]
    calls = roots[-1].attributes.get("pegboard.waiting_for") if roots else None
    return [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []


def as_json(run: RunRecord) -> Json:
    """Return a run as `--json` and the export button give it. The key `spans` is left out if none were loaded."""
    plain = {**asdict(run), "duration": run.duration}
    spans = [{**fields, "duration": span.duration} for fields, span in zip(plain.pop("spans"), run.spans, strict=True)]
    return {**plain, "spans": spans} if spans else plain


def _label(span: SpanRecord, *, resumed: bool) -> str:
    if span.kind == "run" and span.parent_id:
        name = span.attributes.get("gen_ai.agent.name", "pegboard")
        return "sub-agent" if name == "pegboard" else f"sub-agent {name}"
    if span.kind == "run":
        return "agent, resumed" if resumed else "agent"
    key = {"tool": "gen_ai.tool.name", "model": "gen_ai.request.model"}.get(span.kind)
    name = str(span.attributes.get(key or "") or span.name)
    return f"{name}, {purpose}" if (purpose := span.attributes.get("pegboard.purpose")) else name

"""A run's spans laid out as a tree on a timeline, for the waterfall in the pages and in the terminal."""

from collections import defaultdict
from dataclasses import asdict, dataclass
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
    def arguments(self) -> Any:
        """A tool call's arguments, or None for any other span."""
        return self.span.attributes.get("gen_ai.tool.call.arguments")

    @property
    def result(self) -> str | None:
        """A tool call's result, or None if none was recorded."""
        return self.span.attributes.get("gen_ai.tool.call.result")

    @property
    def tokens(self) -> str:
        """A model call's token counts as text, or an empty string if none were recorded."""
        sent, received, cached = (
            self.span.attributes.get(f"gen_ai.usage.{name}_tokens") for name in ("input", "output", "cache_read.input")
        )
        if sent is None:
            return ""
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
        # A span that has not ended is drawn up to the latest time that is known under its root.
        end = max(span.ended or span.started for span, _ in subtree)
        if root.status == "running":
            end = max(end, run.changed)
        for span, lineage in subtree:
            label = _label(span, resumed=bool(rows))
            start = elapsed + span.started - root.started
            rows.append(Row(span, label, lineage, start, seconds=(span.ended or end) - span.started))
        elapsed += end - root.started
    return rows


def extent(rows: list[Row]) -> float:
    """Return the length of the timeline in seconds. It is never zero, so it is safe to divide by."""
    return max([1e-6, *(row.start + row.seconds for row in rows)])


def as_json(run: RunRecord) -> Json:
    """Return a run as `--json` and the export button give it. The key `spans` is left out if none were loaded."""
    plain = {**asdict(run), "duration": run.duration}
    spans = [{**fields, "duration": span.duration} for fields, span in zip(plain.pop("spans"), run.spans, strict=True)]
    return {**plain, "spans": spans} if spans else plain


def _label(span: SpanRecord, *, resumed: bool) -> str:
    if span.kind == "run":
        return "agent, resumed" if resumed else "agent"
    key = {"tool": "gen_ai.tool.name", "model": "gen_ai.request.model"}.get(span.kind)
    return str(span.attributes.get(key or "") or span.name)

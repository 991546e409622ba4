"""A run's spans as a tree on a time line."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from pegboard.store import RunRecord, SpanRecord
from pegboard.tools import Json


@dataclass(frozen=True)
class Row:
    span: SpanRecord
    label: str
    lineage: tuple[bool, ...]
    """For each ancestor below the root, and then the span itself: whether it is the last of its parent's."""
    start: float
    """Seconds of work since the run began. The time that it spent paused is left out."""
    seconds: float

    @property
    def arguments(self) -> Any:
        return self.span.attributes.get("gen_ai.tool.call.arguments")

    @property
    def result(self) -> str | None:
        return self.span.attributes.get("gen_ai.tool.call.result")

    @property
    def tokens(self) -> str:
        sent, received, cached = (
            self.span.attributes.get(f"gen_ai.usage.{name}_tokens") for name in ("input", "output", "cache_read.input")
        )
        if sent is None:
            return ""
        return f"{sent:,} in{f' ({cached:,} cached)' if cached else ''}, {received or 0:,} out"

    def parts(self, kind: str) -> list[Json]:
        """What the model gave of one kind: `text`, `reasoning` or `tool_call`."""
        messages = self.span.attributes.get("gen_ai.output.messages")
        # A reply that was too large to keep is stored as shortened text.
        parts = messages[0].get("parts", ()) if messages and isinstance(messages, list) else ()
        return [part for part in parts if isinstance(part, dict) and part.get("type") == kind]


def outline(run: RunRecord) -> list[Row]:
    """Each span, followed by those inside it. A run that went on after a pause or a crash has a root for each part."""
    ids = {span.id for span in run.spans}
    children = defaultdict(list)
    for span in run.spans:
        children[span.parent_id if span.parent_id in ids else None].append(span)
    rows: list[Row] = []
    worked = 0.0
    for root in children[None]:
        family: list[tuple[SpanRecord, tuple[bool, ...]]] = []
        stack: list[tuple[SpanRecord, tuple[bool, ...]]] = [(root, ())]
        while stack:
            family.append(stack.pop())
            span, lineage = family[-1]
            stack += [(child, (*lineage, not place)) for place, child in enumerate(reversed(children[span.id]))]
        # A span with no end is drawn as far as its part of the run is known to have got.
        end = max(span.ended or span.started for span, _ in family)
        if root.status == "running":
            end = max(end, run.changed)
        for span, lineage in family:
            label = _label(span, resumed=bool(rows))
            rows.append(
                Row(span, label, lineage, worked + span.started - root.started, (span.ended or end) - span.started)
            )
        worked += end - root.started
    return rows


def extent(rows: list[Row]) -> float:
    """The length of the time line, which is never zero."""
    return max([1e-6, *(row.start + row.seconds for row in rows)])


def as_json(run: RunRecord) -> Json:
    """A run as `--json` and the page's export give it. One from a listing has no `spans`."""
    plain = {**asdict(run), "duration": run.duration}
    spans = [{**each, "duration": span.duration} for each, span in zip(plain.pop("spans"), run.spans, strict=True)]
    return {**plain, "spans": spans} if spans else plain


def _label(span: SpanRecord, *, resumed: bool) -> str:
    if span.kind == "run":
        return "agent, resumed" if resumed else "agent"
    key = {"tool": "gen_ai.tool.name", "model": "gen_ai.request.model"}.get(span.kind)
    return str(span.attributes.get(key or "") or span.name)

"""How a run ended and what it used, in the words that the pages and the terminal share."""

import time

from pegboard.store import RunRecord
from pegboard.store.records import Totals
from pegboard.web import formatting

_LABELS = {"ok": "Done", "error": "Failed", "unknown": "Outcome unknown", "unsent": "Not run", "open": "Asked for"}
_LIMITS = {"no_answer": "The model gave no answer.", "content_filter": "The provider's filter stopped the answer."}
OUTCOME_UNKNOWN = "It was sent, and may have taken effect. Check before you repeat it."


def status_label(status: str) -> str:
    """Return the words for the status of a run, a span, a call or a server."""
    return _LABELS.get(status, status.capitalize())


def what_happened(run: RunRecord) -> str | None:
    """Say why a run has no answer, unless it is running or has an error that says so."""
    calls = ", ".join(dict.fromkeys(run.waiting_for)) or "a call"
    return {
        "stopped": _LIMITS.get(run.limit or "", f"Stopped by the limit {run.limit}."),
        "waiting": f"It waits for a yes or a no to {calls}.",
        "abandoned": f"It waited for a yes to {calls}, and a new question was asked instead.",
        "resumed": f"It waited for a yes to {calls}. A later run took its thread further.",
        "cancelled": "It was cancelled before it had finished.",
        "interrupted": "Its process ended before it had finished.",
    }.get(run.status)


def elapsed(run: RunRecord) -> float:
    """Return how long a run took, or has taken so far."""
    return max((run.ended or time.time()) - run.started, 0)


def tokens(used: RunRecord | Totals) -> str:
    """Format the tokens sent and received, as a lower bound if some request was not counted."""
    total = used.input_tokens + used.output_tokens
    return f"≥ {total:,}" if total and _is_partial(used) else formatting.number(total)


def cost(used: RunRecord | Totals) -> str:
    """Format the cost, as a lower bound if some request was not counted or has no price."""
    is_bound = _is_partial(used) or (isinstance(used, Totals) and used.unpriced > 0)
    if not is_bound:
        return formatting.money(used.cost)
    return f"≥ {formatting.money(used.cost)}" if used.cost and used.cost >= 0.0001 else formatting.UNKNOWN


def usage(used: RunRecord | Totals) -> list[str]:
    """Return the tokens and the cost as phrases, leaving out whichever is unknown."""
    figures = [(tokens(used), " tokens"), (cost(used), "")]
    return [figure + unit for figure, unit in figures if figure != formatting.UNKNOWN]


def what_is_missing(totals: Totals) -> str:
    """Say which requests the totals leave out. It is empty if there are none."""
    reasons = {
        "with no usage reported, left out of tokens and cost": totals.uncounted,
        "with no known price, left out of cost": totals.unpriced,
    }
    return " ".join(f"Requests {reason}: {count:,}." for reason, count in reasons.items() if count)


def _is_partial(used: RunRecord | Totals) -> bool:
    return used.uncounted > 0 if isinstance(used, Totals) else used.partial

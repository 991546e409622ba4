"""The approval form: what it shows of a pause, and the decisions that a submitted one stands for."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from starlette.exceptions import HTTPException

from pegboard._text import visible
from pegboard.board import Decision
from pegboard.errors import ArgumentError
from pegboard.redaction.secrets import REDACTED
from pegboard.tools import Json
from pegboard.web.forms import parse_object


def pause_digest(requests: Sequence[Json]) -> str:
    """Identify all that a form shows, so that its answer cannot be taken for that of another."""
    return hashlib.sha256(ascii(requests).encode()).hexdigest()[:16]


def editable(arguments: Json) -> str:
    """Return arguments as JSON for a text area, in a form that comes back unchanged unless the user edits it.

    Rendering would replace a hidden character with a visible spelling, so JSON that has one is escaped to ASCII.
    """
    text = json.dumps(arguments, indent=2, ensure_ascii=False)
    return text if visible(text) == text else json.dumps(arguments, indent=2)


def decisions_of(form: Mapping[str, str], requests: Sequence[Json]) -> list[Decision]:
    """Read a decision on each request. The form sends its hidden inputs too, and those are ignored."""
    action = form.get("action")
    if action not in ("approve", "always", "refuse") or (action == "always" and len(requests) > 1):
        raise HTTPException(400, "Choose to approve or to refuse.")
    decisions = []
    for index, request in enumerate(requests):
        is_ticked = f"run-{index}" in form
        if action == "refuse" or not is_ticked:
            has_reason = len(requests) == 1 or not is_ticked
            reason = form.get(f"reason-{index}", "").strip() if has_reason else ""
            decisions.append(Decision(False, reason=reason or None))
        else:
            edited = _edit(form.get(f"arguments-{index}", ""), request) if f"edit-{index}" in form else None
            decisions.append(Decision(arguments=edited, always=action == "always" or f"always-{index}" in form))
    return decisions


def _edit(text: str, request: Json) -> Json | None:
    """Return the edited arguments, or None if they are those of the request."""
    edited = parse_object(text)
    # Compare the JSON texts, because in Python True == 1.
    if json.dumps(edited) == json.dumps(request["arguments"]):
        return None
    if REDACTED in json.dumps(edited):
        raise ArgumentError(f"The edited arguments have {REDACTED} where a secret was. Replace it, or refuse the call.")
    return edited

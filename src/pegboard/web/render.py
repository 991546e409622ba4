"""Templates, and how an open page learns that it is out of date."""

import hashlib
import json
import time
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from pegboard._text import shorten, visible
from pegboard.redaction.secrets import redact
from pegboard.store import Store
from pegboard.web import formatting
from pegboard.web.markdown import markdown

MAX_FORM_BYTES = 10_000_000
MAX_SHOWN = 200_000
"""Characters of one value."""
_SLACK_SECONDS = 2
"""A change is timed just before it is committed, and perhaps by another machine's clock."""
_OLDEST_SECONDS = 30

root = ContextVar("root", default="")
"""What links start with. It is a secret, so it is empty for a request that has not been let in."""


def _shown(value: Any) -> Any:
    """Every value in a template comes through here before it is escaped."""
    return visible(redact(value)) if isinstance(value, str) and not isinstance(value, Markup) else value


def _brief(text: str, limit: int = 200) -> str:
    return shorten(" ".join(redact(text)[: limit * 10].split()), limit)


def _pretty(value: Any, limit: int | None = MAX_SHOWN) -> str:
    small = limit is None or not isinstance(value, str) or len(value) <= limit
    text = redact(formatting.indented(value) if small else value)
    if limit is None or len(text) <= limit:
        return text
    return f"{text[:limit]}\n… [{len(text) - limit:,} more characters]"


def url(path: str, name: str = "", /, **query: Any) -> str:
    given = urlencode({key: value for key, value in query.items() if value}, errors="replace")
    return root.get() + path + quote(name, safe="", errors="replace") + (f"?{given}" if given else "")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pegboard.web"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["url"] = url
_TEMPLATES.filters |= {"brief": _brief, "pretty": _pretty, "markdown": markdown}
_TEMPLATES.filters |= {
    each.__name__: each
    for each in (
        formatting.ago,
        formatting.call_arguments,
        formatting.duration,
        formatting.moment,
        formatting.money,
        formatting.number,
    )
}


def fragment(template: str, status: int = 200, /, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def problem(request: Request, status: int, title: str, message: str) -> Response:
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        return fragment("problem.html", status, title=title, message=message, inside=status not in (401, 403))
    return PlainTextResponse(_shown(message), status)


class View:
    """A page that keeps itself up to date by asking again, and saying which version it has.

    It is out of date once any run has changed, or `state` has: whatever else the page shows.
    """

    def __init__(self, request: Request, store: Store, state: object = None) -> None:
        self._request, self._store = request, store
        self._time, self._state = time.time(), hashlib.sha256(ascii(state).encode()).hexdigest()[:16]

    @property
    def is_current(self) -> bool:
        state, _, made = self._request.headers.get("pegboard-version", "").partition("@")
        if state != self._state or not made.isdecimal() or int(made[:20]) < self._time - _OLDEST_SECONDS:
            return False
        return not self._store.traces.list(changed_after=int(made[:20]) - _SLACK_SECONDS, limit=1)

    def render(self, template: str, /, **values: Any) -> Response:
        paused = len(self._store.traces.list(status="waiting", limit=10))
        return fragment(template, version=f"{self._state}@{self._time:.0f}", paused=paused, **values)


def nothing_new(location: str | None = None) -> Response:
    """No content. After a form, the page fetches itself again, from `location` if there is one."""
    return Response(status_code=204, headers={"Location": location} if location else None)


async def read_form(request: Request) -> dict[str, str]:
    """The page sends a form as one JSON object of texts."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise HTTPException(413, f"The form is over {MAX_FORM_BYTES:,} bytes. Send less.")
    try:
        form = json.loads(body)
    except (ValueError, RecursionError):
        form = None
    if not isinstance(form, dict) or not all(isinstance(value, str) for value in form.values()):
        raise HTTPException(400, "A form must be a JSON object whose values are text.")
    return form

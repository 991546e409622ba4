"""The Jinja environment, links, and the responses that every page uses."""

import json
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from pegboard._text import shorten, visible
from pegboard.redaction.secrets import redact
from pegboard.web import formatting, run_summary
from pegboard.web.markdown import markdown

MAX_VALUE_CHARACTERS = 200_000
"""The most characters of one value that a page shows."""

url_prefix = ContextVar("url_prefix", default="")
"""The secret path that every link starts with. It is empty while a request that was not authorised is answered."""


def _sanitize(value: Any) -> Any:
    """Redact secrets and spell out hidden characters. Jinja calls this on every value, before escaping it."""
    return visible(redact(value)) if isinstance(value, str) and not isinstance(value, Markup) else value


def _brief(text: str, limit: int = 200) -> str:
    """Return the start of a text on one line, without secrets."""
    return shorten(" ".join(redact(text)[: limit * 10].split()), limit)


def _pretty(value: Any) -> str:
    """Return a value as indented JSON or as text, without secrets, and cut if it is very long."""
    is_long_text = isinstance(value, str) and len(value) > MAX_VALUE_CHARACTERS
    return _cut(redact(value if is_long_text else formatting.indented(value)))


def _verbatim(value: Any, whole: bool) -> str:
    """Return an argument: a text of several lines as it is, and any other value as JSON."""
    is_lines = isinstance(value, str) and "\n" in value
    text = redact(value if is_lines else json.dumps(value, indent=2, ensure_ascii=False, default=str))
    return text if whole else _cut(text)


def _cut(text: str) -> str:
    excess = len(text) - MAX_VALUE_CHARACTERS
    return text if excess <= 0 else f"{text[:MAX_VALUE_CHARACTERS]}\n… [{excess:,} more characters]"


def url(path: str, name: str = "", /, **query: Any) -> str:
    """Build a link to one of the pages. `name` is quoted and appended to `path`; empty query values are left out."""
    encoded = urlencode({key: value for key, value in query.items() if value}, errors="replace")
    return url_prefix.get() + path + quote(name, safe="", errors="replace") + (f"?{encoded}" if encoded else "")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pegboard.web"),
    autoescape=True,
    finalize=_sanitize,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"url": url, "OUTCOME_UNKNOWN": run_summary.OUTCOME_UNKNOWN}
_TEMPLATES.filters |= {"brief": _brief, "pretty": _pretty, "verbatim": _verbatim, "markdown": markdown}
_TEMPLATES.filters |= {
    each.__name__: each
    for each in (
        formatting.ago,
        formatting.call_arguments,
        formatting.duration,
        formatting.labelled_parts,
        formatting.moment,
        formatting.money,
        formatting.number,
        formatting.size,
        run_summary.cost,
        run_summary.elapsed,
        run_summary.status_label,
        run_summary.tokens,
        run_summary.usage,
        run_summary.what_happened,
        run_summary.what_is_missing,
    )
}


def render_template(template: str, status: int = 200, /, **values: Any) -> Response:
    """Render a whole page, or a piece of one, as an HTML response."""
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def error_response(request: Request, status: int, title: str, message: str) -> Response:
    """Return an error as a page if the browser is navigating, and as plain text for the page's script."""
    wants_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    if wants_page:
        return render_template("problem.html", status, title=title, message=message, inside=status not in (401, 403))
    return PlainTextResponse(_sanitize(message), status)


def no_content(location: str | None = None) -> Response:
    """Return a 204. After a form is submitted, the page then fetches itself again, from `location` if given."""
    return Response(status_code=204, headers={"Location": location} if location else None)

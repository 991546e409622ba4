"""The server's half of keeping an open page up to date. `static/live.js` is the browser's half."""

import hashlib
import time
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from pegboard.store import Store
from pegboard.web.questions import Questions
from pegboard.web.render import render_template

# A change gets its time just before it is committed, and perhaps from another machine's clock.
_SLACK_SECONDS = 2
# An older page is rendered again even if nothing has changed, which keeps times such as "5 min ago" true.
_MAX_AGE_SECONDS = 30


class LivePage:
    """A page that polls its own address, and sends the version that it has in the `Pegboard-Version` header.

    A version is a hash of `state` and the time of rendering. The page is out of date once any run or server's
    question has changed, or `state` has. So `state` should hold whatever else the page shows.
    """

    def __init__(self, request: Request, store: Store, state: object = None) -> None:
        self._request, self._store = request, store
        self._now = time.time()
        questions: Questions = request.app.state.questions
        self._asking = questions.origins
        self._state_hash = hashlib.sha256(ascii([state, list(questions.open)]).encode()).hexdigest()[:16]

    @property
    def is_current(self) -> bool:
        """Whether the browser already has what `render` would send."""
        state_hash, _, timestamp = self._request.headers.get("pegboard-version", "").partition("@")
        if state_hash != self._state_hash or not timestamp.isdecimal():
            return False
        rendered_at = int(timestamp[:20])
        if rendered_at < self._now - _MAX_AGE_SECONDS:
            return False
        return not self._store.traces.list(changed_after=rendered_at - _SLACK_SECONDS, limit=1)

    def render(self, template: str, /, *, ticking: bool = False, **values: Any) -> Response:
        """Render the page, with its version and what the header's badges count.

        A `ticking` page shows a time that grows, so it gets no version and is sent again at each poll.
        """
        paused = len(self._store.traces.list(status="waiting", limit=10))
        in_chat = sum(origin.thread is not None for origin in self._asking)
        badges = {"Chat": paused + in_chat, "Tools": len(self._asking) - in_chat}
        version = "" if ticking else f"{self._state_hash}@{self._now:.0f}"
        return render_template(template, version=version, badges=badges, asking=self._asking, **values)

"""The server's half of keeping an open page up to date. `static/live.js` is the browser's half."""

import hashlib
import time
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from pegboard.store import Store
from pegboard.web.render import render_template

# A change gets its time just before it is committed, and perhaps from another machine's clock.
_SLACK_SECONDS = 2
# An older page is rendered again even if nothing has changed, which keeps times such as "5 min ago" true.
_MAX_AGE_SECONDS = 30


class LivePage:
    """A page that polls its own address, and sends the version that it has in the `Pegboard-Version` header.

    A version is a hash of `state` and the time of rendering. The page is out of date once any run has changed, or
    `state` has. So `state` should hold whatever the page shows besides runs.
    """

    def __init__(self, request: Request, store: Store, state: object = None) -> None:
        self._request, self._store = request, store
        self._now = time.time()
        self._state_hash = hashlib.sha256(ascii(state).encode()).hexdigest()[:16]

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

    def render(self, template: str, /, **values: Any) -> Response:
        """Render the page, with its version and the number of paused runs for the header's badge."""
        paused = len(self._store.traces.list(status="waiting", limit=10))
        return render_template(template, version=f"{self._state_hash}@{self._now:.0f}", paused=paused, **values)

"""Who may use the pages: a browser on this machine that was given the token, and no other site in it."""

import hashlib
import re
from hmac import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pegboard.web.render import problem, root

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
NO_TOKEN = "Open the address that `pegboard ui` printed. It has a token, which is new each time that it starts."


class Guard:
    """The token in the address earns a cookie, which is good for reading alone.

    Browsers send a cookie to every port of its host, so this one is only for paths under a root that no other server
    can guess. Doing anything takes the token itself. The page keeps both in its local storage, which no other port can
    read.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        self._pass = hashlib.sha256(token.encode()).hexdigest()
        self._root = "/~" + hashlib.sha256(f"root {token}".encode()).hexdigest()[:16]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope = {**scope, "path": re.sub(r"^/~\w+", "", scope["path"]) or "/"}
        request = Request(scope)
        cookie = f"pegboard-{scope['server'][1]}"
        invited = _same(request.query_params.get("token"), self._token)
        # A wrong token is refused even with the cookie, or the page would keep it in place of the right one.
        may_read = invited if "token" in request.query_params else _same(request.cookies.get(cookie), self._pass)
        may_act = _same(request.headers.get("authorization"), f"Bearer {self._token}")
        root.set(self._root if may_read or may_act else "")
        reads = request.method in ("GET", "HEAD")
        refusal = _refuse_strangers(request)
        if not (refusal or may_act or (reads and (may_read or _is_static(request)))):
            refusal = problem(request, 401, "This page needs its token", NO_TOKEN)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers["Cache-Control"] = "no-cache" if _is_static(request) else "no-store"
                if invited and not refusal:
                    headers.append("Set-Cookie", f"{cookie}={self._pass}; Path={self._root}; HttpOnly; SameSite=Lax")
            await send(message)

        return await (refusal or self._app)(scope, receive, send_guarded)


def _refuse_strangers(request: Request) -> Response | None:
    host = request.headers.get("host", "")
    # Any other name may be a site's own, pointed at this machine. Any port will do, for the sake of SSH tunnels.
    if host.partition(":")[0] not in ("127.0.0.1", "localhost"):
        return problem(request, 403, "Wrong address", "These pages answer only at 127.0.0.1 and localhost.")
    foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    followed_link = request.headers.get("sec-fetch-dest") == "document"
    if request.headers.get("origin", f"http://{host}") != f"http://{host}" or (foreign and not followed_link):
        return problem(request, 403, "Not for other sites", "Another site cannot use these pages.")
    return None


def _is_static(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/static/"))


def _same(given: str | None, secret: str) -> bool:
    return compare_digest((given or "").encode(errors="replace"), secret.encode())

"""Access to the pages: only for a browser on this machine that was given the token, and not for other sites in it."""

import hashlib
import re
from hmac import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pegboard.web.render import error_response, url_prefix

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; media-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
NO_TOKEN = "Open the address that `pegboard ui` printed. It has a token, which is new each time that it starts."


class AuthMiddleware:
    """ASGI middleware that checks the token, and adds the security headers to every response.

    Opening an address with `?token=` sets a cookie, which allows reading only. Browsers send a cookie to every port of
    its host, so this one is limited to a path prefix that no other server can guess. Any other request needs the token
    itself as a bearer token. The page keeps the token and the prefix in local storage, which no other port can read.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        self._cookie_value = hashlib.sha256(token.encode()).hexdigest()
        self._prefix = "/~" + hashlib.sha256(f"root {token}".encode()).hexdigest()[:16]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # The routes know nothing of the prefix, whose only job is to limit where the browser sends the cookie.
        scope = {**scope, "path": re.sub(r"^/~\w+", "", scope["path"]) or "/"}
        request = Request(scope)
        # Cookies are not separated by port, so the name keeps two servers on one machine apart.
        cookie = f"pegboard-{scope['server'][1]}"
        token_in_url = _matches(request.query_params.get("token"), self._token)
        if "token" in request.query_params:
            # A wrong token is refused even with a good cookie, or the page would store it in place of the right one.
            may_read = token_in_url
        else:
            may_read = _matches(request.cookies.get(cookie), self._cookie_value)
        may_act = _matches(request.headers.get("authorization"), f"Bearer {self._token}")
        url_prefix.set(self._prefix if may_read or may_act else "")
        is_read = request.method in ("GET", "HEAD")
        is_allowed = may_act or (is_read and (may_read or _is_static(request)))
        refusal = _refuse_other_sites(request)
        if refusal is None and not is_allowed:
            refusal = error_response(request, 401, "This page needs its token", NO_TOKEN)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers["Cache-Control"] = "no-cache" if _is_static(request) else "no-store"
                if token_in_url and not refusal:
                    attributes = f"Path={self._prefix}; HttpOnly; SameSite=Lax"
                    headers.append("Set-Cookie", f"{cookie}={self._cookie_value}; {attributes}")
            await send(message)

        return await (refusal or self._app)(scope, receive, send_with_headers)


def _refuse_other_sites(request: Request) -> Response | None:
    """Return a 403 if the request names another host or was made by another site's page, or else None."""
    host = request.headers.get("host", "")
    # Any other name could belong to a site that has pointed it at this machine (DNS rebinding).
    # The port is not checked, so that SSH tunnels work.
    if host.partition(":")[0] not in ("127.0.0.1", "localhost"):
        return error_response(request, 403, "Wrong address", "These pages answer only at 127.0.0.1 and localhost.")
    from_other_site = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    followed_link = request.headers.get("sec-fetch-dest") == "document"
    wrong_origin = request.headers.get("origin", f"http://{host}") != f"http://{host}"
    if wrong_origin or (from_other_site and not followed_link):
        return error_response(request, 403, "Not for other sites", "Another site cannot use these pages.")
    return None


def _is_static(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/static/"))


def _matches(given: str | None, secret: str) -> bool:
    return compare_digest((given or "").encode(errors="replace"), secret.encode())

"""How a client that has no token learns where to log in: the 401's challenge, and the metadata of RFC 9728."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from mcp.server.auth.routes import build_resource_metadata_url
from mcp.shared.auth import ProtectedResourceMetadata
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from pegboard.gateway.issuer import Issuer
from pegboard.gateway.refusals import Refusal

METADATA_PATH = "/.well-known/oauth-protected-resource"
_HOST = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", re.ASCII | re.IGNORECASE)


class Discovery:
    """Answers the requests that come before a login. `scopes` are those that clients should ask the issuer for."""

    def __init__(self, issuer: Issuer | None, scopes: Sequence[str]) -> None:
        self._issuer, self._scopes = issuer, list(scopes)

    def metadata(self, request: Request) -> Response:
        """Return the document that names the issuer."""
        if (found := self._metadata(request)) is None:
            return PlainTextResponse("This gateway has no issuer to log in at. Ask its operator for a token.", 404)
        return JSONResponse(found.model_dump(mode="json", exclude_none=True), headers={"Cache-Control": "no-store"})

    def refuse(self, request: Request, refusal: Refusal) -> Response:
        """Return the answer to a request whose token is refused, in the form of RFC 6750."""
        if refusal.status != 401:
            body = {"error": "temporarily_unavailable", "error_description": str(refusal)}
            return JSONResponse(body, refusal.status, {"Retry-After": "5"})
        body = {"error": "invalid_token", "error_description": str(refusal)}
        challenge = dict(body) if "authorization" in request.headers else {}
        if found := self._metadata(request):
            challenge["resource_metadata"] = str(build_resource_metadata_url(found.resource))
        parameters = ", ".join(f'{name}="{value}"' for name, value in challenge.items())
        return JSONResponse(body, 401, {"WWW-Authenticate": f"Bearer {parameters}".strip()})

    def _metadata(self, request: Request) -> ProtectedResourceMetadata | None:
        if self._issuer is None:
            return None
        fields = {"authorization_servers": [self._issuer.url], "scopes_supported": self._scopes or None}
        try:
            return ProtectedResourceMetadata.model_validate({"resource": _public_url(request, self._issuer), **fields})
        except ValidationError:  # The request named no usable host.
            return None


def _public_url(request: Request, issuer: Issuer) -> str:
    """Return the gateway's URL as this client knows it. A client refuses metadata that names any other.

    The headers may be forged, but they shape only the answer to whoever sent them.
    """
    host = _first(request, "x-forwarded-host") or _first(request, "host")
    audience = urlsplit(issuer.audience)
    if audience.scheme in ("http", "https") and audience.netloc.lower() == host:
        return issuer.audience
    scheme = "https" if _first(request, "x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{host}/mcp" if _HOST.fullmatch(host) else ""


def _first(request: Request, header: str) -> str:
    return request.headers.get(header, "").partition(",")[0].strip().lower()

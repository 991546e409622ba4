"""An OpenID Connect issuer: finding its keys, keeping them current, and checking its JWTs with them."""

import asyncio
import math
import time
from collections import deque
from typing import Any
from urllib.parse import urlsplit

import httpx2
import jwt
from cachetools import LRUCache
from mcp.server.auth.provider import AccessToken

from pegboard.config.proxy_transports import AsyncTransport
from pegboard.errors import ConfigError
from pegboard.gateway.cycles import is_loopback
from pegboard.gateway.refusals import Refusal, Unavailable
from pegboard.redaction.secrets import get_logger
from pegboard.servers.loop import detach
from pegboard.tools import Json

log = get_logger(__name__)

# Never HS256: the keys are public, so anyone could sign with one as the secret.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
CLOCK_SKEW_SECONDS = 60
"""How far ahead of ours the issuer's clock may be. Expiry gets no such allowance."""
REFRESH_SECONDS = 60
FETCH_TIMEOUT_SECONDS = 5
# Anyone can send a token with an unknown key, so the fetches that such tokens cause are limited.
MAX_FETCHES, FETCH_WINDOW_SECONDS = 3, 10
MAX_VERIFIED = 10_000

_INVALID = "The token is not valid here."
_REASONS: dict[type[Exception], str] = {
    jwt.InvalidAudienceError: "The token is for another audience.",
    jwt.ImmatureSignatureError: "The token is not valid yet.",
}


class Issuer:
    """Checks one issuer's JWTs for one audience. Use it on the board's loop.

    Keys are fetched again every minute while tokens arrive, and when a token's key is unknown. If a fetch fails, the
    old keys stay in use. PyJWT's own `PyJWKClient` drops them, and blocks while it fetches.
    """

    def __init__(self, url: str, audience: str) -> None:
        self.url, self.audience = url.strip(), audience.strip()
        if not _is_protected(self.url):
            raise ConfigError(f"--issuer is {url!r}. Give the issuer's https:// address, as in its tokens' `iss`.")
        if "/.well-known/" in self.url:
            raise ConfigError(f"--issuer is {url!r}. Leave out the end, from /.well-known/ on.")
        if not self.audience:
            raise ConfigError("--audience is empty. Give the `aud` of this gateway's tokens, usually its URL.")
        self.problem: str | None = None
        """Why the last fetch of the keys failed, if it did."""
        self._keys: list[Json] = []
        self._verified: LRUCache[str, AccessToken] = LRUCache(MAX_VERIFIED)
        self._fetch_times = deque([-math.inf] * MAX_FETCHES, maxlen=MAX_FETCHES)
        self._fetching: asyncio.Task[None] | None = None

    def refresh(self) -> asyncio.Task[None]:
        """Start to fetch the keys, unless that is under way or has been done too often. Return the latest fetch."""
        now = time.monotonic()
        if self._fetching is None or (self._fetching.done() and now - self._fetch_times[0] > FETCH_WINDOW_SECONDS):
            self._fetch_times.append(now)
            self._fetching = detach(self._fetch_keys())
        return self._fetching

    async def verify(self, token: str) -> AccessToken:
        """Check a token's signature, issuer, audience and times. Raises `Refusal`."""
        if time.monotonic() - self._fetch_times[-1] > REFRESH_SECONDS:
            self.refresh()
        if (access := self._verified.get(token)) is None:
            access = self._verified[token] = _access_token(token, await self._claims(token))
        if time.time() >= (access.expires_at or 0):
            raise Refusal("The token has expired.", user=access.subject)
        return access

    async def _claims(self, token: str) -> Json:
        try:
            unchecked = jwt.decode_complete(token, options={"verify_signature": False})
        except jwt.PyJWTError:
            raise Refusal("The token is not a JWT, nor one of the gateway's own.") from None
        if unchecked["header"].get("alg") not in ALGORITHMS:
            raise Refusal("The token is not signed with a public-key algorithm.")
        if str(unchecked["payload"].get("iss")).rstrip("/") != self.url.rstrip("/"):
            raise Refusal("The token is from another issuer.")
        if (claims := self._decode(token, unchecked["header"])) is None:
            await asyncio.shield(self.refresh())
            claims = self._decode(token, unchecked["header"])
        if claims is not None:
            return claims
        if not self._keys:
            raise Unavailable("The token cannot be checked, because the issuer's keys cannot be fetched. Try again.")
        raise Refusal("The token is not signed with any of the issuer's keys.")

    def _decode(self, token: str, header: Json) -> Json | None:
        """Return the checked claims, or None if no known key made the signature."""
        algorithm, key_id = header["alg"], header.get("kid")
        for each in self._keys:
            if key_id not in (None, each.get("kid")) or each.get("alg", algorithm) != algorithm:
                continue
            try:
                return jwt.decode(
                    token,
                    jwt.PyJWK(each, algorithm),
                    algorithms=[algorithm],
                    audience=self.audience,
                    issuer=self.url,
                    leeway=CLOCK_SKEW_SECONDS,
                    # `verify` checks the expiry, since it has to for a remembered token anyway.
                    options={"require": ["exp", "sub"], "verify_exp": False},
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError, ValueError, TypeError):
                continue
            except jwt.MissingRequiredClaimError as error:
                raise Refusal(f"The token has no `{error.claim}`.") from None
            except jwt.PyJWTError as error:
                raise Refusal(_REASONS.get(type(error), _INVALID)) from None
        return None

    async def _fetch_keys(self) -> None:
        try:
            async with asyncio.timeout(FETCH_TIMEOUT_SECONDS), httpx2.AsyncClient(transport=AsyncTransport()) as http:
                keys = await self._published_keys(http)
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError) as error:
            problem = f"Cannot get the keys of {self.url}: {str(error) or type(error).__name__}"
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
            return
        self.problem = None
        if keys != self._keys:
            self._keys = keys
            self._verified.clear()

    async def _published_keys(self, http: httpx2.AsyncClient) -> list[Json]:
        """Discover the issuer by OpenID Connect or else by RFC 8414, and return its signing keys."""
        parts = urlsplit(base := self.url.rstrip("/"))
        response = await http.get(f"{base}/.well-known/openid-configuration")
        if response.is_client_error:
            response = await http.get(
                f"{parts.scheme}://{parts.netloc}/.well-known/oauth-authorization-server{parts.path}"
            )
        match _json(response):
            case {"issuer": str(name)} if name.rstrip("/") != base:
                raise ValueError(f"it calls itself {name!r}. Give that as --issuer.")
            case {"issuer": str(name), "jwks_uri": str(keys_url)} if _is_protected(keys_url):
                self.url = name  # Tokens and clients need its own spelling, with or without the last slash.
            case _:
                raise ValueError("its metadata has no https `jwks_uri`.")
        match _json(await http.get(keys_url)):
            case {"keys": list(keys)} if signing := [
                key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"
            ]:
                return signing
        raise ValueError("it publishes no signing key.")


def _json(response: httpx2.Response) -> Any:
    if response.status_code != 200:
        raise ValueError(f"{response.url} gave status {response.status_code}.")
    return response.json()


def _is_protected(url: str) -> bool:
    """Whether nobody on the way to this URL could swap the keys."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return bool(host := parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host or ""))
    )


def _access_token(token: str, claims: Json) -> AccessToken:
    groups = claims.get("groups") or []
    groups = [groups] if isinstance(groups, str) else groups  # Some issuers write a list of one as a string.
    # A group that cannot be read may be one that denies something, so it is not skipped.
    if not (isinstance(groups, list) and all(isinstance(group, str) for group in groups)):
        raise Refusal("The token's `groups` is not a list of names.", user=claims["sub"] or None)
    if not (claims["sub"] and isinstance(claims["exp"], int | float) and math.isfinite(claims["exp"])):
        raise Refusal(_INVALID)
    return AccessToken(
        token=token,
        client_id=str(claims.get("client_id") or claims.get("azp") or ""),
        scopes=[],
        expires_at=int(claims["exp"]),
        subject=claims["sub"],
        claims={"iss": claims["iss"], "groups": tuple(sorted(set(groups)))},
    )

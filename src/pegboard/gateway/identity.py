"""Who sent an HTTP request: the holder of `PEGBOARD_TOKEN`, of a stored token, or of an issuer's JWT."""

import asyncio
import hmac
import math
import time
from contextlib import suppress

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser, BearerAuthBackend
from mcp.server.auth.provider import AccessToken
from starlette.requests import HTTPConnection

from pegboard.errors import StoreError
from pegboard.gateway.issuer import Issuer
from pegboard.gateway.refusals import Refusal, Revoked, Unavailable
from pegboard.redaction.secrets import get_logger
from pegboard.servers.loop import detach
from pegboard.store import Store
from pegboard.store.records import TokenRecord
from pegboard.store.tokens import PREFIX, digest_of

log = get_logger(__name__)

REREAD_SECONDS = 1
"""Past this age, the copy of the stored tokens is read again in the background."""
TRUSTED_SECONDS = 3
"""Past this age, a request waits for the new copy. So this is the longest that a revoked token works."""
MIN_READ_INTERVAL_SECONDS = 0.25
STORE_TIMEOUT_SECONDS = 10


class Authenticator:
    """Checks bearer tokens. It is the SDK's `TokenVerifier`, except that it raises `Refusal` to give a reason.

    In an `AccessToken`, `subject` is the user, which is None for `PEGBOARD_TOKEN`. The claims hold their `groups`.
    A gateway that is `open_to_all` needs a token from the moment that its store has one.
    """

    def __init__(
        self, store: Store, shared_token: str, issuer: Issuer | None, *, needs_token: bool, open_to_all: bool
    ) -> None:
        self.issuer, self._shared_token = issuer, shared_token
        self._stored = StoredTokens(store)
        self._needs_token, self._open_to_all = needs_token, open_to_all
        self._backend = BearerAuthBackend(self)

    async def identify(self, request: HTTPConnection) -> AuthenticatedUser | None:
        """Return who sent the request, or None if they gave no token and need none. Raises `Refusal`."""
        if self._open_to_all and await self._stored.has_any():
            self._needs_token, self._open_to_all = True, False
        if found := await self._backend.authenticate(request):
            user: AuthenticatedUser = found[1]
            return user
        if not self._needs_token:
            return None
        raise Refusal("A token is needed. Send it as `Authorization: Bearer ...`.")

    async def verify_token(self, token: str) -> AccessToken | None:
        """Return what a token stands for. A gateway that needs no token ignores one that is not its own."""
        token = token.strip()
        if self._shared_token and hmac.compare_digest(token.encode(), self._shared_token.encode()):
            return AccessToken(token=token, client_id="", scopes=[])
        if token.startswith(PREFIX):
            record = await self._stored.find(token)
            if record and record.revoked:
                raise Revoked("The token has been revoked.", user=record.user)
            if record:
                claims = {"groups": record.groups}
                return AccessToken(token=token, client_id="", scopes=[], subject=record.user, claims=claims)
        elif self.issuer:
            return await self.issuer.verify(token)
        elif not self._needs_token:
            return None
        raise Refusal("The token is not valid here.")


class StoredTokens:
    """A copy of the store's tokens that is a few seconds old at most, so that a call waits for no database."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_digest: dict[str, TokenRecord] = {}
        self._read_at = self._tried_at = -math.inf
        self._reading: asyncio.Task[bool] | None = None
        self._failing = False

    async def find(self, token: str) -> TokenRecord | None:
        """Return a token's record, even if it is revoked. Raises `Unavailable` if the store cannot be read."""
        digest, now = digest_of(token), time.monotonic()
        # A token that is not in the copy may have been added a moment ago.
        await self._catch_up(now - TRUSTED_SECONDS if digest in self._by_digest else now)
        return self._by_digest.get(digest)

    async def has_any(self) -> bool:
        """Return whether the store is known to have had a token. One that cannot be read is not."""
        if not self._failing:
            with suppress(Unavailable):
                await self._catch_up(time.monotonic() - TRUSTED_SECONDS)
        elif time.monotonic() - self._tried_at > REREAD_SECONDS:
            self._start_reading()
        return bool(self._by_digest)

    async def _catch_up(self, moment: float) -> None:
        """Wait until the copy is no older than `moment`."""
        if time.monotonic() - self._read_at > REREAD_SECONDS:
            self._start_reading()
        if self._read_at >= moment:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(STORE_TIMEOUT_SECONDS):
                while await asyncio.shield(self._start_reading()):
                    if self._read_at >= moment:
                        return
        raise Unavailable("The token cannot be checked, because the gateway cannot read its store. Try again.")

    def _start_reading(self) -> asyncio.Task[bool]:
        if self._reading is None or self._reading.done():
            self._reading = detach(self._read())
        return self._reading

    async def _read(self) -> bool:
        await asyncio.sleep(max(self._tried_at + MIN_READ_INTERVAL_SECONDS - time.monotonic(), 0))
        began = self._tried_at = time.monotonic()
        try:
            records = await asyncio.to_thread(self._store.tokens.list, with_revoked=True)
        except StoreError as error:
            if not self._failing:
                log.warning("Stored tokens are refused for now. %s", error)
            self._failing = True
            return False
        self._by_digest = {record.digest: record for record in records}
        self._read_at, self._failing = began, False
        return True

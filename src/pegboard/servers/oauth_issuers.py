"""Accepting an issuer whose metadata gives a different name for it, contrary to RFC 8414, section 3.3."""

import re
from dataclasses import replace

import httpx2
from mcp.client.oauth import Discovery, OAuthError, OAuthSteps, ServerSettings, StepContext

from pegboard.config.entry import OAuth


def issuer_named_in(error: OAuthError) -> str | None:
    """Return the issuer that the metadata named, if the error is a mismatch. The SDK has it only in the message."""
    found = re.search(r"has a different issuer, '([^']+)'", str(error))
    return found[1] if found and error.reason == "issuer_mismatch" else None


class AcceptingSteps(OAuthSteps):
    """The SDK's OAuth steps, except that metadata is accepted at any address if it names the entry's `issuer`."""

    def __init__(self, oauth: OAuth) -> None:
        self._oauth = oauth

    async def discover(self, ctx: StepContext, /) -> Discovery:
        return (await self._discover_misnamed(ctx) if self._oauth.issuer else None) or await super().discover(ctx)

    async def _discover_misnamed(self, ctx: StepContext) -> Discovery | None:
        try:
            await super().discover(replace(ctx, settings=ServerSettings()))
            return None
        except OAuthError as error:
            named = issuer_named_in(error)
        if not named or named.rstrip("/") != str(self._oauth.issuer).rstrip("/"):
            return None
        found = await super().discover(replace(ctx, settings=ServerSettings(skip_issuer_metadata_validation=True)))
        metadata = found.authorization_server
        # Anyone can publish metadata that claims a name, so it must not send that issuer's credentials elsewhere.
        trusted = {_origin(named)}
        if not self._oauth.client_secret:
            login = ctx.tokens.authorization_server if ctx.tokens else metadata
            trusted.add(_origin(login.authorization_endpoint or named))
        if any(_origin(url) not in trusted for url in (metadata.token_endpoint, metadata.revocation_endpoint) if url):
            return None
        return found.model_copy(update={"authorization_server": metadata.model_copy(update={"issuer": named})})


def _origin(url: str) -> tuple[str, bytes]:
    parsed = httpx2.URL(url)
    return parsed.scheme, parsed.netloc

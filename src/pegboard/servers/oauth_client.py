"""OAuth for one user of one server. The SDK implements the protocol, and this module configures it."""

import asyncio
import shlex
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoreKey,
    UserAuth,
    authorize_in_browser,
    client_credentials,
)

from pegboard.config.entry import OAuth, ServerEntry, url_problem
from pegboard.config.folders import logins_folder, make_private
from pegboard.config.proxy_transports import AsyncTransport
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import hold
from pegboard.servers.oauth_issuers import AcceptingSteps, issuer_named_in


class Credentials:
    """The OAuth tokens of one user for one server, and the requests that use them.

    A tool call never opens a browser. If it needs a login, it fails and stores the server's challenge for `log_in`.
    """

    def __init__(self, entry: ServerEntry, user: str | None) -> None:
        self._name, self._user, self._url = entry.name, user, str(entry.url)
        self._file = entry.source
        self._oauth = entry.oauth or OAuth()
        url = httpx2.URL(self._url)
        # Redact the URL's login in the form that it takes in an Authorization header.
        self._held_login = hold(
            [b64encode(f"{url.username}:{url.password}".encode()).decode()] if url.password else [], user
        )
        self.has_own_credentials = "authorization" in map(str.lower, entry.headers) or bool(url.userinfo)
        """Whether the entry has credentials in its headers or URL. If so, OAuth is not used."""
        self._uses_client_credentials = self._oauth.grant == "client_credentials"
        self._folder = logins_folder()
        self._store = FileOAuthStore(self._folder, encryption_key=None)
        self._context = AuthContext(server_url=self._url, user_id="local" if user is None else f"user:{user}")
        self._auth: UserAuth | None = None
        self._issuer = self._oauth.issuer
        self._header = ""
        if self._uses_client_credentials and not (self._oauth.client_id and self._oauth.client_secret):
            raise ConfigError(f"The client_credentials grant of {entry.name!r} needs a client_id and a client_secret.")

    async def load(self) -> bool:
        """Use the stored tokens, and return whether there are any. With none, requests need not read the store."""
        if not self.has_own_credentials and self._folder.exists():
            auth = await self._build_auth()
            if await auth.get_tokens():
                self._auth = auth
        return self._auth is not None

    async def send(
        self, request: httpx2.Request, send: Callable[..., Awaitable[httpx2.Response]], options: dict[str, Any]
    ) -> httpx2.Response:
        """Send a request with `send`, adding a token if one is stored or once the server challenges for one."""
        if self._auth is None:
            response = await send(request, **options)
            if self.has_own_credentials or not (challenge := Challenge.from_response(response, self._url)):
                return response
            await response.aclose()
            if self._uses_client_credentials:
                await self._pin_issuer(challenge)
            auth = await self._build_auth()
            self._auth = self._auth or auth  # Another request may have been challenged meanwhile.
        response = await send(request, **options, auth=self._auth)
        if (header := request.headers.get("authorization", "")) != self._header:
            self._header = header
            # Keeping this reference is what keeps the token redacted while it is in use.
            self._held_token = hold(filter(None, [header.removeprefix("Bearer ")]), self._user)
        return response

    async def explain(self, error: OAuthError) -> str:
        """Describe an OAuth error for the user. If a login is needed, store its challenge and give the command."""
        if not isinstance(error, AuthorizationRequiredError):
            return f"could not be authorized: {describe(error)}"
        if error.challenge:
            with suppress(OAuthError, OSError):
                await self._put("challenge", error.challenge.model_dump_json())
        status = f"answered HTTP {error.response.status_code} and " if error.response else ""
        need = "a login with more scopes" if error.reason == "insufficient_scope" else "a login"
        command = f"pegboard login {shlex.quote(self._name)}"
        if self._file:
            command += f" --config {shlex.quote(self._file)}"
        if self._user is not None:
            command += f" --user {shlex.quote(self._user)}"
        return f"{status}needs {need}. Run `{command}`, or put a token in the entry's `headers`."

    async def challenge(self) -> Challenge | None:
        """Return the challenge that an earlier refused request stored, if any."""
        stored = await self._get("challenge")
        return Challenge.model_validate_json(stored) if stored else None

    async def log_in(self, open_url: Callable[[str], Awaitable[object]]) -> None:
        """Get and store tokens: in a browser, or directly with the client credentials grant."""
        if self._oauth.issuer and (problem := url_problem(self._oauth.issuer)):
            raise ConfigError(f"Server {self._name!r} has an `issuer` under `oauth` that {problem}.")
        auth, challenge = await self._build_auth(), await self.challenge()
        await self._put("challenge", None)
        await self._pin_issuer(challenge)
        await (
            auth.refresh()
            if self._uses_client_credentials
            else authorize_in_browser(auth, challenge, open_url=open_url)
        )

    async def _pin_issuer(self, challenge: Challenge | None) -> None:
        """Record the issuer that a registered client is first used with, so that its secret never goes to another."""
        if self._oauth.client_id and not (self._issuer or await self._get("issuer")):
            context = StepContext(server_url=self._url, challenge=challenge, http_client_factory=_http_client)
            discovery = await AcceptingSteps(self._oauth).discover(context)
            await self._put("issuer", discovery.authorization_server.issuer)

    async def log_out(self) -> bool:
        """Revoke and delete the stored tokens, and return whether there were any."""
        auth = await self._build_auth()
        had_tokens = await auth.get_tokens() is not None
        await auth.delete_tokens()
        await self._put("issuer", None)
        return had_tokens

    async def _build_auth(self) -> UserAuth:
        await asyncio.to_thread(make_private, self._folder)
        try:
            app = OAuthApp(
                "Pegboard",
                store=self._store,
                client_metadata_url=self._oauth.client_metadata_url,
                server_settings=self._settings,
                steps=AcceptingSteps(self._oauth),
                http_client_factory=_http_client,
            )
        except ValueError as error:
            raise ConfigError(f"Server {self._name!r} has a wrong setting under `oauth`: {error}.") from None
        return app.auth(self._url, user_id=self._context.user_id)

    async def _settings(self, context: AuthContext) -> ServerSettings:
        oauth, client = self._oauth, None
        if oauth.client_id:
            self._issuer = self._issuer or await self._get("issuer")
            if self._issuer:
                client = RegisteredClient(
                    issuer=self._issuer, client_id=oauth.client_id, client_secret=oauth.client_secret
                )
        if client and self._uses_client_credentials:
            return ServerSettings(client=client, grant=client_credentials, scopes=oauth.scopes)
        redirect_uri = oauth.redirect_uri
        if not redirect_uri and (oauth.callback_port or oauth.client_id):
            redirect_uri = f"http://localhost:{oauth.callback_port or 0}/callback"
        return ServerSettings(
            client=client,
            issuer=oauth.issuer,
            scopes=oauth.scopes or None,
            redirect_uri=redirect_uri,
            # The entry's author registered that address for this server.
            allow_fixed_redirect_uri=bool(redirect_uri or oauth.client_metadata_url),
        )

    async def _get(self, kind: str) -> str | None:
        await asyncio.to_thread(make_private, self._folder)
        return await self._store.get(self._key(kind))

    async def _put(self, kind: str, value: str | None) -> None:
        if (old := await self._get(kind)) != value:
            await self._store.compare_and_set(self._key(kind), old, value, None)

    def _key(self, kind: str) -> StoreKey:
        return StoreKey(kind=f"pegboard_{kind}", context=self._context, id=self._oauth.client_id or "")


def _http_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=AsyncTransport())


def describe(error: OAuthError) -> str:
    """Put an OAuth error into words for the user, with advice where the cause is known."""
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"its issuer, {error.issuer}, does not register clients by itself. Register one there, with the address "
            'http://localhost:PORT/callback, and add "oauth": {"client_id": ..., "callback_port": PORT} to the entry.'
        )
    if named := issuer_named_in(error):
        return (
            f"its issuer's metadata names another issuer, {named}. If you trust that one, accept it with "
            f'"oauth": {{"issuer": "{named}"}} in the entry (`oauth.issuer`).'
        )
    if error.reason == "issuer_not_listed":
        return (
            "it names another issuer than its client was first used with. If you expect that, run `pegboard logout` "
            "and log in again, or set the `issuer` under `oauth`."
        )
    if error.reason == "invalid_settings" and "loopback redirect_uri" in str(error):
        return "its `redirect_uri` must be plain HTTP on loopback, with a port, such as http://localhost:8765/callback."
    return f"{str(error).rstrip('.')}{f' ({error.description[:200]})' if error.description else ''}."

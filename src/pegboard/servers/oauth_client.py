"""OAuth for one user of one server. The SDK does the protocol; this chooses its settings and where it keeps things."""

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
from pegboard.config.folders import data_folder, make_private
from pegboard.config.proxy_transports import AsyncTransport
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import hold
from pegboard.servers.oauth_issuers import AcceptingSteps, issuer_named_in


class Credentials:
    """A call never opens a browser. It leaves the server's challenge in the store, where `log_in` finds it."""

    def __init__(self, entry: ServerEntry, user: str | None) -> None:
        self._name, self._user, self._url = entry.name, user, str(entry.url)
        self._file = entry.source
        self._oauth = entry.oauth or OAuth()
        url = httpx2.URL(self._url)
        # As the Authorization header will spell it.
        self._login = hold(
            [b64encode(f"{url.username}:{url.password}".encode()).decode()] if url.password else [], user
        )
        self.own_header = "authorization" in map(str.lower, entry.headers) or bool(url.userinfo)
        """The entry carries credentials of its own, which OAuth would replace."""
        self._for_service = self._oauth.grant == "client_credentials"
        self._folder = data_folder() / "oauth"
        self._store = FileOAuthStore(self._folder, encryption_key=None)
        self._context = AuthContext(server_url=self._url, user_id="local" if user is None else f"user:{user}")
        self._auth: UserAuth | None = None
        self._issuer = self._oauth.issuer
        self._header = ""
        if self._for_service and not (self._oauth.client_id and self._oauth.client_secret):
            raise ConfigError(f"The client_credentials grant of {entry.name!r} needs a client_id and a client_secret.")

    async def load(self) -> None:
        """Use stored tokens, if there are any. Without them, a request does not touch the store."""
        if not self.own_header and self._folder.exists() and await (auth := self._build()).get_tokens():
            self._auth = auth

    async def send(
        self, request: httpx2.Request, send: Callable[..., Awaitable[httpx2.Response]], options: dict[str, Any]
    ) -> httpx2.Response:
        if self._auth is None:
            response = await send(request, **options)
            if self.own_header or not (challenge := Challenge.from_response(response, self._url)):
                return response
            await response.aclose()
            if self._for_service:
                await self._settle_issuer(challenge)
            self._auth = self._build()
        response = await send(request, **options, auth=self._auth)
        if (header := request.headers.get("authorization", "")) != self._header:
            self._header = header
            self._token = hold(filter(None, [header.removeprefix("Bearer ")]), self._user)  # A secret while in use.
        return response

    async def explain(self, error: OAuthError) -> str:
        if not isinstance(error, AuthorizationRequiredError):
            return f"could not be authorized: {describe(error)}"
        if error.challenge:
            with suppress(OAuthError, OSError):
                await self._put("challenge", error.challenge.model_dump_json())
        status = f"answered HTTP {error.response.status_code} and " if error.response else ""
        need = "a login with more scopes" if error.reason == "insufficient_scope" else "a login"
        how = f"pegboard login {shlex.quote(self._name)}"
        if self._file:
            how += f" --config {shlex.quote(self._file)}"
        if self._user is not None:
            how += f" --user {shlex.quote(self._user)}"
        return f"{status}needs {need}. Run `{how}`, or put a token in the entry's `headers`."

    async def challenge(self) -> Challenge | None:
        stored = await self._get("challenge")
        return Challenge.model_validate_json(stored) if stored else None

    async def log_in(self, open_url: Callable[[str], Awaitable[object]]) -> None:
        if self._oauth.issuer and (problem := url_problem(self._oauth.issuer)):
            raise ConfigError(f"Server {self._name!r} has an `issuer` under `oauth` that {problem}.")
        auth, challenge = self._build(), await self.challenge()
        await self._put("challenge", None)
        await self._settle_issuer(challenge)
        await (auth.refresh() if self._for_service else authorize_in_browser(auth, challenge, open_url=open_url))

    async def _settle_issuer(self, challenge: Challenge | None) -> None:
        """A client's secret is for one issuer. Its first use settles which, whatever the server says later."""
        if self._oauth.client_id and not (self._issuer or await self._get("issuer")):
            context = StepContext(server_url=self._url, challenge=challenge, http_client_factory=_http_client)
            discovery = await AcceptingSteps(self._oauth).discover(context)
            await self._put("issuer", discovery.authorization_server.issuer)

    async def log_out(self) -> bool:
        auth = self._build()
        had_tokens = await auth.get_tokens() is not None
        await auth.delete_tokens()
        await self._put("issuer", None)
        return had_tokens

    def _build(self) -> UserAuth:
        make_private(self._folder)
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
        if client and self._for_service:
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
        make_private(self._folder)
        return await self._store.get(self._key(kind))

    async def _put(self, kind: str, value: str | None) -> None:
        if (old := await self._get(kind)) != value:
            await self._store.compare_and_set(self._key(kind), old, value, None)

    def _key(self, kind: str) -> StoreKey:
        return StoreKey(kind=f"pegboard_{kind}", context=self._context, id=self._oauth.client_id or "")


def _http_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=AsyncTransport())


def describe(error: OAuthError) -> str:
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

"""Logging in to and out of a server that uses OAuth. The MCP SDK is imported only when one of these is called."""

import threading
import webbrowser
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from pegboard.config.entry import ServerEntry
from pegboard.errors import ConfigError, ServerError
from pegboard.servers.loop import submit
from pegboard.servers.pool import Pool
from pegboard.servers.request import RequestFailed, Unreachable

if TYPE_CHECKING:
    from pegboard.servers.oauth_client import Credentials

T = TypeVar("T")


def login(
    entry: ServerEntry,
    user: str | None = None,
    variables: Mapping[str, str] | None = None,
    open_url: Callable[[str], object] = webbrowser.open,
) -> None:
    """Authorize Pegboard with a server in a browser, and store the tokens for `user`.

    This blocks until the login ends. `open_url` is called with a loopback address that redirects to the issuer.
    `variables` fills the entry's `${user:...}` values.
    """

    async def open_page(url: str) -> None:
        threading.Thread(target=open_url, args=[url], daemon=True).start()  # Some browsers block until they close.

    async def log_in(credentials: "Credentials") -> None:
        if credentials.has_own_credentials:
            raise ConfigError(
                f"Server {entry.name!r} has credentials in its `headers` or `url`. Remove them to log in with OAuth."
            )
        if not await credentials.challenge():
            pool = Pool()
            try:
                await pool.server(entry, user, variables).start()
            except ServerError as error:
                # A refusal is expected here: it stores the server's challenge, which names the issuer and scopes.
                if isinstance(error.__cause__, Unreachable):
                    raise
            finally:
                pool.close()
        await credentials.log_in(open_page)

    _run(log_in, entry, user, variables, "could not be logged in to")


def logout(entry: ServerEntry, user: str | None = None, variables: Mapping[str, str] | None = None) -> bool:
    """Revoke and delete the tokens stored for a server and user. Return whether there were any."""
    return _run(lambda credentials: credentials.log_out(), entry, user, variables, "could not be logged out of")


def _run(
    work: Callable[["Credentials"], Awaitable[T]],
    entry: ServerEntry,
    user: str | None,
    variables: Mapping[str, str] | None,
    failure_phrase: str,
) -> T:
    if entry.transport == "stdio":
        raise ConfigError(f"Server {entry.name!r} is a command. A login is for a server with a `url`.")
    from mcp.client.oauth import OAuthError

    from pegboard.servers.oauth_client import Credentials, describe

    async def run() -> T:
        return await work(Credentials(resolved, owner))

    owner = None if entry.shared else user
    resolved = entry.resolve(variables, owner)
    future = submit(run())
    try:
        return future.result()
    except OAuthError as error:
        raise RequestFailed(entry.name, f"{failure_phrase}: {describe(error)}") from None
    finally:
        future.cancel()  # After Ctrl-C, this closes the callback's port.

"""`pegboard serve`: run the gateway, on stdio or HTTP."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pegboard.cli.factories import open_board
from pegboard.cli.options import Clients, Configs, Servers, Toolkits, reject_options
from pegboard.cli.terminal import print_note

_HTTP_ONLY_OPTIONS = ("host", "port", "stateless", "allow_host", "trust_platform", "max_body_mb")
_TEAM_OPTIONS = ("issuer", "audience", "login_scope", "access")


def serve(
    context: typer.Context,
    config: Configs = None,
    client: Clients = None,
    server: Servers = None,
    toolkit: Toolkits = None,
    all_tools: Annotated[bool, Option("--all-tools", help="List every tool, however many there are.")] = False,
    no_prefix: Annotated[bool, Option("--no-prefix", help="Leave out `server__` where a name is unique.")] = False,
    ask: Annotated[bool, Option("--ask", help="Ask the user, through the host, before each write.")] = False,
    http: Annotated[bool, Option("--http", help="Serve streamable HTTP at /mcp, in place of stdio.")] = False,
    host: Annotated[str, Option("--host", metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option("--port", min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")] = 8080,
    stateless: Annotated[bool, Option("--stateless", help="Keep no sessions, so any replica can answer.")] = False,
    allow_host: Annotated[
        list[str] | None, Option("--allow-host", metavar="NAME", help="A name that clients reach it by.")
    ] = None,
    trust_platform: Annotated[
        bool, Option("--trust-platform", help="Need no token: the platform in front checks every caller.")
    ] = False,
    issuer: Annotated[str | None, Option(metavar="URL", help="Also take this OpenID Connect issuer's JWTs.")] = None,
    audience: Annotated[str | None, Option(metavar="AUD", help="Their `aud`, usually the gateway's URL.")] = None,
    login_scope: Annotated[
        list[str] | None, Option(metavar="SCOPE", help="A scope that clients should ask the issuer for.")
    ] = None,
    access: Annotated[Path | None, Option(metavar="FILE", help="What each group may use.")] = None,
    max_body_mb: Annotated[int, Option("--max-body-mb", min=1, metavar="N", help="The largest request.")] = 4,
    max_calls: Annotated[int, Option("--max-calls", min=1, metavar="N", help="The most calls in flight.")] = 512,
    grace_seconds: Annotated[
        int, Option("--grace-seconds", min=0, metavar="N", help="How long calls may go on after SIGTERM.")
    ] = 60,
) -> None:
    """Serve the board as one MCP server."""
    from pegboard.board import ServerDirectory
    from pegboard.gateway import cycles

    if not http:
        reject_options(context, _HTTP_ONLY_OPTIONS + _TEAM_OPTIONS, "It needs --http.")
    if issuer is None:
        reject_options(context, ("audience", "login_scope"), "It needs --issuer.")
    if audience is None:
        reject_options(context, ("issuer",), "It needs --audience, or a token for any other service would do.")
    with (
        open_board(config, client, server, toolkit, follow=True, keep=None if http else "host", trace=True) as board,
        cycles.outermost(ServerDirectory(board).entries),
    ):
        from pegboard.gateway.options import Options

        options = Options(
            all_tools=all_tools,
            prefix=not no_prefix,
            ask=ask,
            stateless=stateless,
            max_calls=max_calls,
            grace_seconds=grace_seconds,
        )
        gc.freeze()  # Spare the garbage collector from scanning the imported modules during calls.
        if http:
            from pegboard.gateway.http import Address, Team, serve_http

            address = Address(
                host=host.strip("[]"),
                port=port,
                names=allow_host or [],
                trust_platform=trust_platform,
                max_body_bytes=max_body_mb << 20,
            )
            team = Team(issuer=issuer, audience=audience or "", login_scopes=login_scope or [], access=access)
            serve_http(board, options, address, lambda url: print_note(f"Serving MCP at {url}"), team)
        else:
            from pegboard.gateway.stdio import serve_stdio

            if sys.stdin.isatty():
                print_note("Serving MCP on stdin and stdout, for a host to start. For a URL, add --http.")
            serve_stdio(board, options)

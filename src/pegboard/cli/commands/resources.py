"""`pegboard resources` and `pegboard prompts`."""

from typing import Annotated, Any

import typer

from pegboard.cli.arguments import parse_arguments
from pegboard.cli.factories import open_board
from pegboard.cli.options import AsJson, Clients, Configs, Servers, Toolkits
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import print_json, print_note, print_result, print_table

From = Annotated[str | None, typer.Option("--from", metavar="SERVER", help="Ask this server alone.")]


def resources(
    uri: Annotated[str | None, typer.Argument(help="The resource to read.")] = None,
    owner: From = None,
    as_json: AsJson = False,
    config: Configs = None,
    client: Clients = None,
    server: Servers = None,
    toolkit: Toolkits = None,
) -> None:
    """List the servers' resources, or read one."""
    with open_board(config, client, server, toolkit) as board, watch_servers(board):
        if uri:
            result = board.read_resource(uri, server=owner)
            if as_json:
                print_json([block["resource"] for block in result.content])
            else:
                print_result(result.text)
            return
        found = board.list_resources(owner)
    if as_json:
        print_json(found)
    elif found:
        rows = [(r["server"], r.get("uri") or r["uriTemplate"], r.get("description") or r["name"]) for r in found]
        print_table(("SERVER", "URI", "DESCRIPTION"), rows)
    else:
        print_note("There are no resources.")


def prompts(
    name: Annotated[str | None, typer.Argument(help="The prompt to fill in.")] = None,
    arguments: Annotated[list[str] | None, typer.Argument(help="A JSON object, or key=value words.")] = None,
    owner: From = None,
    as_json: AsJson = False,
    config: Configs = None,
    client: Clients = None,
    server: Servers = None,
    toolkit: Toolkits = None,
) -> None:
    """List the servers' prompts, or fill one in."""
    from pegboard.tools import ToolResult

    with open_board(config, client, server, toolkit) as board, watch_servers(board):
        if name:
            prompt = board.get_prompt(name, parse_arguments(arguments or []), server=owner)
            if as_json:
                print_json(prompt)
            else:
                print_result(ToolResult([message["content"] for message in prompt["messages"]]).text)
            return
        found = board.list_prompts(owner)
    if as_json:
        print_json(found)
    elif found:
        rows = [(p["server"], p["name"], _argument_names(p), p.get("description", "")) for p in found]
        print_table(("SERVER", "PROMPT", "ARGUMENTS", "DESCRIPTION"), rows)
    else:
        print_note("There are no prompts.")


def _argument_names(prompt: dict[str, Any]) -> str:
    return ", ".join(argument["name"] for argument in prompt.get("arguments", ()))

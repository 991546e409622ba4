"""A well-behaved server on the SDK, which speaks 2026-07-28: `python sdk_server.py [PORT]`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import AcceptedElicitation, Context, Elicit, ElicitationResult, ListRoots, MCPServer, Resolve
from mcp_types import Completion, ListRootsResult, ToolAnnotations
from pydantic import BaseModel

server = MCPServer("modern", instructions="Be modern.", log_level="CRITICAL")
READ_ONLY = ToolAnnotations(read_only_hint=True)


class Person(BaseModel):
    name: str


def ask_name() -> Elicit[Person]:
    return Elicit("Your name?", Person)


def ask_roots() -> ListRoots:
    return ListRoots()


@server.tool(annotations=READ_ONLY)
async def pid() -> int:
    return os.getpid()


@server.tool()
async def append(path: str, line: str) -> str:
    with Path(path).open("a") as file:
        file.write(f"{line}\n")
    return "appended"


@server.tool(annotations=READ_ONLY)
async def greet(person: Annotated[ElicitationResult[Person], Resolve(ask_name)]) -> str:
    return f"Hello, {person.data.name}" if isinstance(person, AcceptedElicitation) else person.action


@server.tool(annotations=READ_ONLY)
async def roots(listed: Annotated[ListRootsResult, Resolve(ask_roots)]) -> str:
    return " ".join(str(root.uri) for root in listed.roots)


@server.tool(annotations=READ_ONLY)
async def work(ctx: Context) -> str:
    for step in (1, 2):
        await ctx.report_progress(step, 2, f"step {step}")
        await ctx.info(f"did {step}")
    return "worked"


@server.tool(annotations=READ_ONLY)
async def hang(folder: str) -> str:
    Path(folder, "begun").touch()
    try:
        await anyio.sleep_forever()
    finally:
        Path(folder, "cancelled").touch()


@server.tool(annotations=READ_ONLY)
async def grow(name: str, ctx: Context) -> str:
    server.add_tool(lambda: "new", name=name)
    await ctx.notify_tools_changed()
    await ctx.notify_resource_updated("notes://today")
    return "grown"


@server.resource("notes://today")
def today() -> str:
    return "Buy milk"


@server.resource("days://{day}")
def day(day: str) -> str:
    return f"Nothing on {day}"


@server.prompt()
def review(code: str) -> str:
    return f"Review {code}"


@server.completion()
async def complete(ref, argument, context):
    return Completion(values=[f"{argument.value}day"])


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()

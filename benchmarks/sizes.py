"""Each feature through each interface, at a usual size and at ten times that. Prints Markdown.

    python benchmarks/sizes.py [tools] [servers] [result] [thread] [--cpu]

--cpu counts this process's CPU time, for a busy machine, and so leaves out the command line and the gateway.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage
from mcp import Client, StdioServerParameters, stdio_client
from peers import model
from peers.contenders import plain_server

from pegboard import Board, create_agent

COMMAND = shutil.which("pegboard", path=Path(sys.executable).parent)
CPU = "--cpu" in sys.argv
clock = time.process_time if CPU else time.perf_counter
runner = asyncio.Runner()
SUM = {"a": 2, "b": 3}
ADD_UP = "Add 1 to 70, 1 times."


def timed(work, check, rounds=5):
    """The median, in ms. `work` may give a coroutine."""
    times = []
    for _ in range(rounds):
        began = clock()
        if asyncio.iscoroutine(value := work()):
            value = runner.get_loop().run_until_complete(value)
        times.append(1000 * (clock() - began))
        assert check(value), repr(value)[:500]
    return median(times)


def config_of(servers):
    path = Path(os.environ["PEGBOARD_HOME"], "servers.json")
    path.write_text(json.dumps({"mcpServers": servers}))
    return str(path)


def command_line(servers, name, *arguments, expect, rounds=3):
    command = [COMMAND, name, "--config", config_of(servers), *arguments]
    run = partial(subprocess.run, command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return None if CPU else timed(run, lambda done: expect in done.stdout, rounds)


def gateway(servers, name, arguments, expect):
    async def calls():
        serve = StdioServerParameters(command=COMMAND, args=["serve", "--config", config_of(servers)], env=os.environ)
        async with Client(stdio_client(serve)) as host:
            listed = [tool.name for tool in (await host.list_tools()).tools]
            call = (name, arguments) if name in listed else ("call_tool", {"name": name, "arguments": arguments})
            await host.call_tool(*call)
            await asyncio.sleep(3)  # It is still opening its store and its index.
            times = []
            for _ in range(9):
                began = clock()
                assert expect in (await host.call_tool(*call)).content[0].text
                times.append(1000 * (clock() - began))
            return median(times)

    return None if CPU else runner.run(calls())


def a_call(board, servers, name, arguments, expect):
    def check(result):
        return expect in result.text

    yield "A call", "sync", timed(partial(board.call_tool, name, arguments), check, 9)
    yield "A call", "async", timed(partial(board.acall_tool, name, arguments), check, 9)
    yield "A call", "command", command_line(servers, "call", name, json.dumps(arguments), expect=expect)
    yield "A call", "gateway", gateway(servers, name, arguments, expect)


def a_question(board, servers, question, expect):
    def check(state):
        return expect in state["messages"][-1].text

    agent = create_agent("openai:scripted", board)
    yield "A question", "sync", timed(partial(agent.invoke, {"messages": question}), check)
    yield "A question", "async", timed(partial(agent.ainvoke, {"messages": question}), check)
    yield "A question", "command", command_line(servers, "ask", question, expect=expect, rounds=1)


def a_catalog(servers, count):
    def whole(tools):
        return len(tools) == count

    with Board(servers) as board:
        yield "First listing", "sync", timed(board.list_tools, whole, 1)
        yield "Stored listing", "sync", timed(lambda: Board(servers).list_tools(), whole)
        yield "Stored listing", "async", timed(lambda: Board(servers).alist_tools(), whole)
        yield "Stored listing", "command", command_line(servers, "tools", expect="math__add")
        yield "OpenAI's form", "sync", timed(lambda: Board(servers).list_tools("openai"), whole, 3)
        yield "LangChain's form", "sync", timed(lambda: Board(servers).list_tools("langchain"), whole, 3)
        yield from a_call(board, servers, "math__add", SUM, "5")
        board.search_tools("add")  # Waits until the tools are embedded, which would slow what follows.
        yield from a_question(board, servers, ADD_UP, "71")


def tools(count):
    return a_catalog({"math": plain_server("add", "--filler", count - 1)}, count)


def servers(count):
    others = {f"other{number}": plain_server("multiply", "--filler", 1) for number in range(count - 1)}
    return a_catalog({"math": plain_server("add", "multiply"), **others}, 2 * count)


def result(size):
    servers = {"log": plain_server("large")}
    with Board(servers) as board:
        yield from a_call(board, servers, "log__large", {"size": size}, "Line 0000000")
        script = json.dumps([[["large", json.dumps({"size": size})]]])
        yield from a_question(board, servers, f"Follow: {script}", "size")


def thread(count):
    servers = {"math": plain_server("add")}
    history = [kind(f"Message {number}. " * 20) for number in range(count // 2) for kind in (HumanMessage, AIMessage)]
    with Board(servers) as board:
        agent, id = create_agent("openai:scripted", board, checkpointer=True), uuid4().hex
        config = {"configurable": {"thread_id": id}}
        agent.invoke({"messages": [*history, HumanMessage(ADD_UP)]}, config)
        for interface, ask in {"sync": agent.invoke, "async": agent.ainvoke}.items():
            work = partial(ask, {"messages": ADD_UP}, config)
            yield "A question", interface, timed(work, lambda state: len(state["messages"]) > count)
        yield "A question", "command", command_line(servers, "ask", "--thread", id, ADD_UP, expect="71", rounds=1)


PARTS = {
    tools: (200, "200 and 2,000 tools"),
    servers: (5, "5 and 50 servers"),
    result: (500_000, "A result of 0.5 and 5 MB"),
    thread: (50, "A stored thread of 50 and 500 messages"),
}
INTERFACES = ["sync", "async", "command", "gateway"]


@contextmanager
def scripted_model():
    loop, serving = asyncio.new_event_loop(), model.serving()
    url = loop.run_until_complete(serving.__aenter__())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield url


def main():
    chosen = [part for name in sys.argv for part in PARTS if part.__name__ == name] or PARTS
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, scripted_model() as url:
        os.environ.update(PEGBOARD_HOME=home, PEGBOARD_MODEL="openai:scripted", LANGSMITH_TRACING="false")
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="scripted-model-key")
        os.environ.pop("PEGBOARD_DATABASE_URL", None)
        print("| Sizes | Work, ms | Sync | Async | Command line | Gateway |\n|---|---|---|---|---|---|")
        for part in chosen:
            (size, title), found = PARTS[part], defaultdict(lambda: defaultdict(list))
            for work, interface, ms in (*part(size), *part(10 * size)):
                if ms is not None:
                    found[work][interface].append(f"{ms:,.{0 if ms >= 10 else 1}f}")
            for work, cells in found.items():
                print(f"| {title} | {work} | {' | '.join(' → '.join(cells[i]) for i in INTERFACES)} |", flush=True)
                title = ""


if __name__ == "__main__":
    main()

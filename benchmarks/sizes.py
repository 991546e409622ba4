"""Each feature through each interface, at a usual size and at ten times that. Prints Markdown.

python benchmarks/sizes.py [PART ...]
"""

import argparse
import asyncio
import json
import os
import random
import re
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import count as counting
from pathlib import Path
from statistics import median
from uuid import uuid4

from interfaces import Interfaces, over_http, pages, pegboard, team_gateway, timed, warmed
from langchain_core.messages import AIMessage, HumanMessage
from peers import model
from peers.contenders import QUIET, plain_server
from traces import fill

from pegboard import Board, create_agent
from pegboard.board import Call
from pegboard.board.board import call_path_of
from pegboard.store import Store, schema
from pegboard.store.records import new_thread_id
from pegboard.testing import recording

ADD_UP = "Add 1 to 70, 1 times."


def following(tool, times, arguments="{}"):
    return f"Follow: {json.dumps([[[tool, arguments]]] * times)}"


def a_call(at, name, arguments, expect, work="A call"):
    def check(result):
        return expect in result.text

    yield work, "sync", warmed(partial(at.board.call_tool, name, arguments), check)
    yield work, "async", timed(partial(at.board.acall_tool, name, arguments), check)
    yield work, "command", timed(partial(at.command, "call", name, json.dumps(arguments)), expect, 3)
    yield work, "gateway", warmed(partial(at.host_calls, name, arguments), expect)
    yield work, "pages", warmed(partial(at.page_calls, name, arguments), expect)


def a_question(at, question, expect, thread=None):
    """`thread` gives the id of a stored thread to ask in."""

    def config():
        return {"configurable": {"thread_id": thread()}} if thread else None

    def command():
        return at.command("ask", "--yes", *(["--thread", thread()] if thread else []), question)

    def check(state):
        return expect in state["messages"][-1].text

    agent = create_agent("openai:scripted", at.board, checkpointer=True if thread else None)
    yield "A question", "sync", timed(lambda: agent.invoke({"messages": question}, config()), check)
    yield "A question", "async", timed(lambda: agent.ainvoke({"messages": question}, config()), check)
    yield "A question", "command", timed(command, expect, 3)
    yield "A question", "pages", warmed(lambda: at.page_asks(question, thread() if thread else ""), expect)


def a_catalog(at, count):
    def whole(tools):
        return len(tools) >= count  # LangChain's form also has `read_result`.

    def finds(tools):
        return "math__add" in [tool.name for tool in tools]

    servers = at.servers
    yield "First listing", "sync", timed(at.board.list_tools, whole, 1)
    query = "add two numbers"
    at.board.search_tools(query)  # Waits until the tools are embedded, which would slow what follows.
    yield "Stored listing", "sync", timed(lambda: Board(servers).list_tools(), whole)
    yield "Stored listing", "async", timed(lambda: Board(servers).alist_tools(), whole)
    yield "Stored listing", "command", timed(partial(at.command, "tools"), "math__add", 3)
    yield "Stored listing", "gateway", warmed(at.host_lists, len)
    yield "Stored listing", "pages", warmed(lambda: at.pages.get("/tools").text, "math__add")
    yield "OpenAI's form", "sync", timed(lambda: Board(servers).list_tools("openai"), whole, 3)
    yield "LangChain's form", "sync", timed(lambda: Board(servers).list_tools("langchain"), whole, 3)
    yield "A search", "sync", timed(partial(at.board.search_tools, query), finds)
    yield "A search", "async", timed(partial(at.board.asearch_tools, query), finds)
    yield "A search", "command", timed(partial(at.command, "tools", "--search", query), "math__add", 3)
    yield "A search", "gateway", warmed(partial(at.host_calls, "search_tools", {"query": query}), "math__add")
    yield "A search", "pages", timed(lambda: at.pages.get("/tools", params={"search": query}).text, "math__add")
    yield from a_call(at, "math__add", {"a": 2000, "b": 345}, "2345")
    yield from a_question(at, ADD_UP, "is 71")


def tools(count):
    def view():
        """With a new user and new patterns, so that nothing made for the last round serves."""
        return at.board.for_user(uuid4().hex).restrict(only=["math__*"], deny=["*_delete_*", uuid4().hex])

    def asks():
        return create_agent("openai:scripted", view()).invoke({"messages": ADD_UP})["messages"][-1].text

    with Interfaces({"math": plain_server("add", "--filler", count - 1) | {"shared": True}}) as at:
        yield from a_catalog(at, count)
        yield from in_frameworks(at, ADD_UP, "is 71")
        yield "A question in a new view", "sync", timed(asks, "is 71")
        yield "A new view's listing", "sync", timed(lambda: view().list_tools(), len)
        yield "A new view's listing", "async", timed(lambda: view().alist_tools(), len)


def servers(count):
    others = {f"other{number}": plain_server("multiply", "--filler", 1) for number in range(count - 1)}
    with Interfaces({"math": plain_server("add", "multiply"), **others}) as at:
        yield from a_catalog(at, 2 * count)


def as_a_model(at, work, call, expect):
    """The board's own tools are for models and hosts."""

    def check(result):
        return expect in result.text

    yield work, "sync", timed(partial(call_path_of(at.board).run, call), check)
    yield work, "async", timed(partial(call_path_of(at.board).arun, call), check)


def result(size):
    with Interfaces({"log": plain_server("large")}) as at:
        call = "log__large", {"size": size}
        yield from a_call(at, *call, "Line 0000000")
        yield from a_question(at, f"Follow: {json.dumps([[['large', json.dumps(call[1])]]])}", "too large to show")
        ours, hosts = (
            {"id": re.search(r"result_\w{12}", preview)[0], "query": "Line 0012345"}
            for preview in (call_path_of(at.board).run(Call(*call)).text, at.host_calls(*call))
        )
        yield from as_a_model(at, "A search of it", Call("read_result", ours), "0012345 of")
        yield "A search of it", "gateway", timed(partial(at.host_calls, "read_result", hosts), "0012345 of")


def script(calls):
    code = {"code": f"sum(int(math__add(a=n, b=1000)) for n in range({calls}))"}
    total = str(sum(range(1000, 1000 + calls)))
    with Interfaces({"math": plain_server("add")}) as at:
        yield from as_a_model(at, "`run_code`", Call("run_code", code), total)
        yield "`run_code`", "gateway", warmed(partial(at.host_calls, "run_code", code), total)


def in_frameworks(at, question, expect):
    """The same question in the other loops, and over the other API. Each time includes the framework's own."""
    import agents
    import openai
    import pydantic_ai

    from pegboard.adapters.openai_agents import BoardServer
    from pegboard.adapters.pydantic_ai import BoardToolset

    async def in_pydantic_ai():
        return (await typed.run(question, usage_limits=pydantic_ai.UsageLimits(request_limit=None))).output

    async def in_openai_agents():
        return (await agents.Runner.run(theirs, question, max_turns=100)).final_output

    def check(state):
        return expect in state["messages"][-1].text

    server = BoardServer(at.board)
    chat = agents.OpenAIChatCompletionsModel("scripted", openai.AsyncOpenAI())
    theirs = agents.Agent(name="agent", model=chat, instructions=server.instructions(), mcp_servers=[server])
    typed = pydantic_ai.Agent("openai-chat:scripted", toolsets=[BoardToolset(at.board)])
    ours = create_agent("openai-responses:scripted", at.board)
    yield "The same over Responses", "sync", warmed(partial(ours.invoke, {"messages": question}), check)
    yield "The same over Responses", "async", timed(partial(ours.ainvoke, {"messages": question}), check)
    yield "The same in pydantic-ai", "async", timed(in_pydantic_ai, expect, 5)
    yield "The same in openai-agents", "async", timed(in_openai_agents, expect, 5)


def writes(count):
    with Interfaces({"tally": plain_server("increment")}) as at:
        yield from a_question(at, following("increment", count), "count ", new_thread_id)
        yield from in_frameworks(at, following("increment", count), "count ")


def history(count):
    """One `Toolset.run` at the end of a long conversation, as a plain loop makes it. No model is asked."""

    def turn(name, arguments):
        call = {"id": uuid4().hex, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    def step(run, name, arguments):
        messages.append(turn(name, arguments))
        return run(messages)

    messages = [{"role": "user", "content": "Add them up."}]
    for number in range(count // 2):
        messages.append(turn("math__add", {"a": number, "b": 1}))
        result = f"See https://example.com/{number} for more. " + "Some words. " * 160
        messages.append({"role": "tool", "tool_call_id": messages[-1]["tool_calls"][0]["id"], "content": result})
    with Interfaces({"math": plain_server("add", "increment")}) as at:
        toolset = at.board.for_model(thread="long")
        for work, call, expect in [
            ("A read", ("math__add", {"a": 2000, "b": 345}), "2345"),
            ("A write", ("math__increment", {}), "count "),
        ]:

            def check(results, expect=expect):
                messages.extend(results)
                return expect in results[0]["content"]

            yield work, "sync", warmed(partial(step, toolset.run, *call), check)
            yield work, "async", timed(partial(step, toolset.arun, *call), check)


def subagents(count):
    def check(state):
        return state["messages"][-1].text.count("The total is") == count

    with Interfaces({"math": plain_server("add")}) as at:
        inner = create_agent("openai:scripted", at.board.restrict(only=["math__*"]))

        @at.board.tool(read_only=True)
        def delegate(number: int) -> str:
            """Have another agent work it out."""
            return inner.invoke({"messages": f"Add 1 to {number}, 1 times."})["messages"][-1].text

        outer = create_agent("openai:scripted", at.board, checkpointer=True)
        calls = [["delegate", json.dumps({"number": number})] for number in range(count)]
        for work, turns in [("One after another", [[call] for call in calls]), ("All at once", [calls])]:

            def ask(invoke, turns=turns):
                return invoke(
                    {"messages": f"Follow: {json.dumps(turns)}"}, {"configurable": {"thread_id": uuid4().hex}}
                )

            yield work, "sync", timed(partial(ask, outer.invoke), check, 3)
            yield work, "async", timed(partial(ask, outer.ainvoke), check, 3)


def recorded(steps):
    def run(path):
        with recording(path), Board({"math": plain_server("add")}) as board:
            agent = create_agent("openai:scripted", board, max_steps=100)
            return agent.invoke({"messages": f"Add 1 to 0, {steps} times."})["messages"][-1].text

    paths = [Path(os.environ["PEGBOARD_HOME"], f"{number}.json") for number in range(3)]
    yield "Recording", "sync", timed(lambda: run(next(path for path in paths if not path.exists())), f"is {steps}", 3)
    yield "Replay", "sync", timed(partial(run, paths[0]), f"is {steps}", 3)
    yield "The file, kB", "sync", paths[0].stat().st_size / 1000


def storage(turns):
    path = Path(os.environ["PEGBOARD_HOME"], "thread.db")
    with Board({"math": plain_server("add")}, store=path) as board:
        agent = create_agent("openai:scripted", board, checkpointer=True)
        for _ in range(turns):
            state = agent.invoke({"messages": ADD_UP}, {"configurable": {"thread_id": "long"}})
        assert len(state["messages"]) == 4 * turns
    with Store(path) as store:
        tables = schema.checkpoints, schema.messages, schema.writes
        cells = [cell for table in tables for row in store.database.rows(table.select()) for cell in row]
    yield (
        "Its checkpoints, kB",
        "sync",
        sum(len(cell if isinstance(cell, bytes) else str(cell)) for cell in cells) / 1000,
    )


def thread(count):
    history = [kind(f"Message {number}. " * 20) for number in range(count // 2) for kind in (HumanMessage, AIMessage)]
    with Interfaces({"math": plain_server("add")}) as at:
        agent = create_agent("openai:scripted", at.board, checkpointer=True)
        ids = [new_thread_id() for _ in range(25)]  # One for each question, which makes its thread longer.
        for id in ids:
            agent.invoke({"messages": [*history, HumanMessage(ADD_UP)]}, {"configurable": {"thread_id": id}})
        yield from a_question(at, ADD_UP, "is 71", ids.pop)


def documents(count):
    folder, chance = Path(os.environ["PEGBOARD_HOME"], f"documents-{count}"), random.Random(count)
    words = re.findall(r"[a-z]{3,}", Path(__file__).parents[1].joinpath("README.md").read_text())
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.md").write_text("\n\n".join(" ".join(chance.sample(words, 60)) for _ in range(3)))
    (folder / "zoo.md").write_text("The okapi is fed at noon.")
    with Interfaces({}, [f"docs:{folder}"]) as at:
        # Until its meaning finds the passage, the documents are still being embedded.
        deadline = time.monotonic() + 300
        while "okapi" not in at.board.call_tool("search_docs", {"query": "animal mealtime"}).text:
            assert time.monotonic() < deadline, "The embedding model did not load."
            time.sleep(1)
        yield from a_call(at, "search_docs", {"query": "When is the okapi fed?"}, "at noon", "A search")


def expression(terms):
    with Interfaces({}, ["math"]) as at:
        yield from a_call(at, "calculate", {"expression": "+".join(["(7*3)"] * terms)}, str(21 * terms))


def batch(count):
    def answers(questions):
        path = questions.with_name(f"{uuid4().hex}.jsonl")
        at.command("batch", str(questions), "-o", str(path))
        return path.read_text().count("The total is")

    def scores():
        return json.JSONDecoder().raw_decode(at.command("eval", str(table), "--json"))[0][0]["passed"]

    def whole(answered):
        return answered == count

    lines, table = (Path(os.environ["PEGBOARD_HOME"], name) for name in ("questions.txt", "cases.csv"))
    lines.write_text("".join(f"Add 1 to {number}, 1 times.\n" for number in range(count)))
    table.write_text("question,expect\n" + "".join(f'"Add 1 to {n}, 1 times.",is {n + 1}\n' for n in range(count)))
    with Interfaces({"math": plain_server("add")}) as at:
        yield "All answers", "command", timed(partial(answers, lines), whole, 1)
        yield "The same from CSV", "command", timed(partial(answers, table), whole, 1)
        yield "`eval`", "command", timed(scores, whole, 1)
    with pages() as client, Store() as store:
        [evaluation] = store.evaluations.list()
        yield "`eval`", "pages", timed(lambda: client.get(f"/evals/{evaluation.id}").text, "Add 1 to")


def runs(count):
    filters = {"tool": "get_precinct_info", "model": "gpt-4o", "status": "error"}
    with Store() as store:
        [*_, last] = fill(store, count)
        yield "The list", "sync", timed(store.traces.list, lambda found: len(found) == 50)
        yield "One run", "sync", timed(partial(store.traces.get, last), lambda run: len(run.spans) == 5)
        yield "Filtered", "sync", timed(partial(store.traces.list, **filters), lambda found: len(found) == 50)
        yield "Spend", "sync", timed(partial(store.traces.totals_by, "day", "model", "user"), len)
    options = [word for name, value in filters.items() for word in (f"--{name}", value)]
    yield "Filtered", "command", timed(partial(pegboard, "runs", *options), "Broadway", 3)
    yield "Spend", "command", timed(partial(pegboard, "runs", "--by", "model"), "gpt-4o", 3)
    yield "The list", "command", timed(partial(pegboard, "runs"), "Broadway", 3)
    yield "One run", "command", timed(partial(pegboard, "runs", last), "get_precinct_info", 3)
    with pages() as client:
        yield "The list", "pages", timed(lambda: client.get("/").text, "Broadway")
        yield "One run", "pages", timed(lambda: client.get(f"/runs/{last}").text, "get_precinct_info")
        yield "Filtered", "pages", timed(lambda: client.get("/", params=filters).text, "Broadway")
        yield "Spend", "pages", timed(lambda: client.get("/spend").text, "gpt-4o")


def entries(count):
    """The user's own list of servers."""

    def add():
        server = plain_server("whoami", "--label", name := f"new{next(numbers)}")
        return pegboard("servers", "add", name, "--", server["command"], *server["args"])

    def reload():
        """From a save of the file until the gateway calls the changed server, most of which is waiting on purpose."""
        servers["math"] = plain_server("whoami", "--label", label := uuid4().hex)
        at.config.write_text(json.dumps({"mcpServers": servers}))
        deadline = time.monotonic() + 30
        while label not in at.host_calls("math__whoami", {}) and time.monotonic() < deadline:
            time.sleep(0.02)
        return label in at.host_calls("math__whoami", {})

    others = {f"other{number}": plain_server("multiply", "--label", number) for number in range(count - 1)}
    servers, numbers = {"math": plain_server("whoami", "--label", "first"), **others}, counting()
    Path(os.environ["PEGBOARD_HOME"], "mcp.json").write_text(json.dumps({"mcpServers": servers}, indent=2))
    try:
        yield "A call to a kept one", "command", warmed(partial(pegboard, "call", "math__whoami"), "first")
        yield "`servers add`", "command", timed(add, "1 tool", 3)
    finally:
        pegboard("servers", "stop")
    with Interfaces(servers) as at:
        at.host_lists()
        yield "An edit takes effect", "gateway", timed(reload, bool, 3)


def move(count):
    """Claude Code's servers, each with two rules. Its file is large, as it also holds the state of every project."""
    folder = Path(os.environ["PEGBOARD_HOME"], "client")
    servers = {f"server{number}": plain_server("add", "--label", number) for number in range(count)}
    state = {f"/projects/{number}": {"history": ["A question. " * 10] * 10} for number in range(100)}
    rules = {"allow": [f"mcp__{name}__add" for name in servers], "deny": [f"mcp__{name}__edit" for name in servers]}
    folder.mkdir()
    (folder / ".claude.json").write_text(json.dumps({"projects": state, "mcpServers": servers}, indent=2))
    (folder / "settings.json").write_text(json.dumps({"permissions": rules}, indent=2))
    home = {"cwd": folder, "env": os.environ | {"HOME": str(folder), "CLAUDE_CONFIG_DIR": str(folder)}}

    def install(option):
        pegboard("install", "claude-code", option, "--yes", **home)
        return json.loads((folder / ".claude.json").read_text())["mcpServers"]

    yield "`install --move`", "command", timed(partial(install, "--move"), lambda left: len(left) == 1, 1)
    yield "`install --undo`", "command", timed(partial(install, "--undo"), lambda left: left == servers, 1)


def team(users):
    """Each user has a token, two groups of their own and a connection to one HTTP server, and has called."""
    names = [f"user{number}" for number in range(users)]
    groups = {
        f"{name}-{kind}": {"only": ["math__*"], "deny": [f"math__{name}{kind}"]} for name in names for kind in "ab"
    }
    with Store() as store:
        tokens = [store.tokens.add(name, [f"{name}-a", f"{name}-b"]) for name in names]
    with over_http(plain_server("add", "--filler", 49)) as entry, team_gateway({"math": entry}, groups) as post:

        def call(token):
            return post(token, "tools/call", name="math__add", arguments={"a": 2000, "b": 345})

        first = [timed(partial(call, token), "2345", 1) for token in tokens]
        yield "A user's first call", "gateway", median(first[-10:])
        yield "A call", "gateway", warmed(partial(call, tokens[0]), "2345")
        yield "A listing", "gateway", warmed(partial(post, tokens[0], "tools/list"), "tools")
    yield "`tokens add`", "command", timed(partial(pegboard, "tokens", "add", "ada"), len, 3)


PARTS = {
    tools: (200, "200 and 2,000 tools"),
    servers: (5, "5 and 50 servers"),
    entries: (5, "5 and 50 entries in your own list"),
    move: (10, "10 and 100 entries in a client's file"),
    team: (20, "A team of 20 and 200"),
    result: (500_000, "A result of 0.5 and 5 MB"),
    script: (10, "A script of 10 and 100 calls"),
    writes: (3, "3 and 30 writes, journalled"),
    thread: (50, "A stored thread of 50 and 500 messages"),
    storage: (5, "A thread of 5 and 50 turns"),
    history: (50, "A `Toolset` after 50 and 500 messages"),
    subagents: (3, "3 and 30 sub-agents"),
    recorded: (5, "A test of 5 and 50 steps"),
    documents: (50, "50 and 500 documents"),
    expression: (100, "A sum of 100 and 1,000 terms"),
    batch: (20, "A batch of 20 and 200"),
    runs: (1000, "1,000 and 10,000 stored runs"),
}
INTERFACES = {"sync": "Sync", "async": "Async", "command": "Command line", "gateway": "Gateway", "pages": "Pages"}


@contextmanager
def scripted_model():
    loop, serving = asyncio.new_event_loop(), model.serving()
    url = loop.run_until_complete(serving.__aenter__())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield url


def measure(part, size):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["PEGBOARD_HOME"] = home
        return list(part(size))


def main():
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    chosen = parser.parse_args().parts or parts
    if unknown := [name for name in chosen if name not in parts]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from {', '.join(parts)}")
    with scripted_model() as url:
        os.environ.update(QUIET, PEGBOARD_MODEL="openai:scripted")
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="scripted-model-key")
        os.environ.pop("PEGBOARD_DATABASE_URL", None)
        print(f"| Sizes | Work, ms | {' | '.join(INTERFACES.values())} |\n{'|---' * 7}|")
        for part in map(parts.get, chosen):
            (size, title), found = PARTS[part], defaultdict(lambda: defaultdict(list))
            for work, interface, ms in (*measure(part, size), *measure(part, 10 * size)):
                found[work][interface].append(f"{ms:,.{0 if ms >= 10 else 1}f}")
            for work, cells in found.items():
                print(f"| {title} | {work} | {' | '.join(' → '.join(cells[i]) for i in INTERFACES)} |", flush=True)
                title = ""


if __name__ == "__main__":
    main()

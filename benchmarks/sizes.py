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
from pathlib import Path
from uuid import uuid4

from interfaces import Interfaces, pages, pegboard, timed
from langchain_core.messages import AIMessage, HumanMessage
from peers import model
from peers.contenders import plain_server
from traces import fill

from pegboard import Board, create_agent
from pegboard.board import Call
from pegboard.board.board import call_path_of
from pegboard.store import Store
from pegboard.store.records import new_thread_id

ADD_UP = "Add 1 to 70, 1 times."
SETTLE_SECONDS = 2
"""After its first call, a process is still opening its store and its index."""


def warmed(work, expect):
    work()
    time.sleep(SETTLE_SECONDS)
    return timed(work, expect)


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


def a_catalog(servers, count):
    def whole(tools):
        return len(tools) == count

    def finds(tools):
        return "math__add" in [tool.name for tool in tools]

    with Interfaces(servers) as at:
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
    return a_catalog({"math": plain_server("add", "--filler", count - 1)}, count)


def servers(count):
    others = {f"other{number}": plain_server("multiply", "--filler", 1) for number in range(count - 1)}
    return a_catalog({"math": plain_server("add", "multiply"), **others}, 2 * count)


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


def writes(count):
    turns = json.dumps([[["increment", "{}"]]] * count)
    with Interfaces({"tally": plain_server("increment")}) as at:
        yield from a_question(at, f"Follow: {turns}", "count ", new_thread_id)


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
    def run():
        answers = questions.with_name(f"{uuid4().hex}.jsonl")
        at.command("batch", str(questions), "-o", str(answers))
        return answers.read_text().count("The total is")

    questions = Path(os.environ["PEGBOARD_HOME"], "questions.txt")
    questions.write_text("".join(f"Add 1 to {number}, 1 times.\n" for number in range(count)))
    with Interfaces({"math": plain_server("add")}) as at:
        yield "All answers", "command", timed(run, lambda answered: answered == count, 3)


def runs(count):
    with Store() as store:
        [*_, last] = fill(store, count)
        yield "The list", "sync", timed(store.traces.list, lambda found: len(found) == 50)
        yield "One run", "sync", timed(partial(store.traces.get, last), lambda run: len(run.spans) == 5)
    yield "The list", "command", timed(partial(pegboard, "runs"), "Broadway", 3)
    yield "One run", "command", timed(partial(pegboard, "runs", last), "get_precinct_info", 3)
    with pages() as client:
        yield "The list", "pages", timed(lambda: client.get("/").text, "Broadway")
        yield "One run", "pages", timed(lambda: client.get(f"/runs/{last}").text, "get_precinct_info")


PARTS = {
    tools: (200, "200 and 2,000 tools"),
    servers: (5, "5 and 50 servers"),
    result: (500_000, "A result of 0.5 and 5 MB"),
    script: (10, "A script of 10 and 100 calls"),
    writes: (3, "3 and 30 writes, journalled"),
    thread: (50, "A stored thread of 50 and 500 messages"),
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
        os.environ.update(PEGBOARD_MODEL="openai:scripted", LANGSMITH_TRACING="false")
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

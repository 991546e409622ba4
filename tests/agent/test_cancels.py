"""After a cancel of any kind no call starts, and what ran is on record."""

import asyncio
import http.client
import runpy
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path

import anyio
import langchain.agents
import pytest
import uvicorn
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, create_agent
from pegboard.board import ServerDirectory, cancellation
from pegboard.testing import ScriptedModel, call, say
from support.agents import invoke_sync, langchains_agent, lines, texts, thread
from support.graphs import as_node, graph_with_tool_node
from support.outside import free_port, wait_until


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def read(stream):
    async for _ in stream:
        pass


async def by_scope(stream, began):
    async with anyio.create_task_group() as group:
        group.start_soon(read, stream)
        await until(began)
        group.cancel_scope.cancel()


async def by_cancelling(times, stream, began):
    task = asyncio.create_task(read(stream))
    await until(began)
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait([task])


CANCELS = {"scope": by_scope, "once": partial(by_cancelling, 1), "twice": partial(by_cancelling, 2)}
ROUTES = [create_agent, langchains_agent, graph_with_tool_node, as_node]


def cancel_async(cancel, agent, began, release, start="Go", config=None):
    """Cancel once `began()`, let the call under way go on, and wait for every task that is left."""

    async def main():
        await cancel(agent.astream({"messages": start}, config, stream_mode=["values", "custom"]), began)
        release()
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(left, timeout=10)

    asyncio.run(main())


def press_ctrl_c(when, then=lambda: None):
    def press():
        wait_until(when)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Timer(0.3, then).start()

    threading.Thread(target=press).start()


@pytest.fixture
def go(tmp_path):
    yield tmp_path / "go"
    (tmp_path / "go").touch()


@pytest.fixture
def four(log, go):
    return [call("desk__append", path=str(log), line=line, until=str(go)) for line in "abcd"]


@pytest.mark.parametrize("cancel", CANCELS.values(), ids=CANCELS)
@pytest.mark.parametrize("route", ROUTES)
def test_no_write_starts_after_a_cancel(route, cancel, board, log, go, four):
    agent = route(ScriptedModel([four, say("Done.")]), board, checkpointer=InMemorySaver())

    cancel_async(cancel, agent, lambda: lines(log), go.touch, config=thread())

    assert lines(log) == ["a"]
    first, *rest = texts(agent.invoke(None, thread()))
    assert first.startswith("Outcome unknown") and rest == ["added b", "added c", "added d"]
    assert lines(log) == list("abcd")


@pytest.mark.parametrize("route", ROUTES)
def test_no_write_starts_after_ctrl_c(route, board, log, go, four):
    agent = route(ScriptedModel([four, say("Done.")]), board, checkpointer=InMemorySaver())

    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(lambda: lines(log))
        invoke_sync(agent, "Go", thread())

    go.touch()
    assert lines(log) == ["a"]
    assert texts(agent.invoke(None, thread()))[0].startswith("Outcome unknown") and lines(log) == list("abcd")


@pytest.mark.parametrize("method", ["batch", "batch_as_completed"])
@pytest.mark.parametrize("route", [create_agent, as_node])
def test_no_write_starts_after_ctrl_c_in_a_batch(route, method, board, log, go, four):
    agent = route(ScriptedModel(lambda sent: four if sent[-1].text == "Go" else say("Done.")), board)

    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(lambda: lines(log), then=go.touch)
        list(getattr(agent, method)([{"messages": "Go"}, {"messages": "Hi"}]))

    assert lines(log) == ["a"]


@pytest.fixture
def slow():
    """A board with a function that waits to be released."""
    board, board.ran, board.release = Board(run_code=True), [], threading.Event()

    def work(number: int) -> str:
        board.ran.append(number)
        assert board.release.wait(60)
        return f"did {number}"

    board.add_tool(work, description="Write.")
    board.add_tool(work, "look", description="Read.", read_only=True)
    yield board
    board.release.set()


def test_a_function_that_was_running_at_ctrl_c_has_its_result_recorded(make_agent, slow):
    script = [[call("work", number=n) for n in range(5)], say("Done.")]
    agent = make_agent(ScriptedModel(script), slow, checkpointer=InMemorySaver())
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(lambda: slow.ran, slow.release.set)
        invoke_sync(agent, "Go", thread())

    first, *rest = texts(invoke_sync(agent, "What happened?", thread()))

    assert (slow.ran, first) == ([0], "did 0") and len(rest) == 4 and all("interrupted" in text for text in rest)


@pytest.mark.parametrize("is_async", [False, True])
def test_no_write_starts_after_a_stream_is_closed(make_agent, is_async, board, log, go, four):
    agent = make_agent(ScriptedModel([[call("desk__search_mail", query="x"), *four]]), board)

    async def read_async():
        async with aclosing(agent.astream({"messages": "Go"})) as stream:
            while "tools" not in await anext(stream):
                pass
            await until(lambda: lines(log))
        go.touch()
        await asyncio.sleep(0.2)

    if is_async:
        asyncio.run(read_async())
    else:
        with closing(agent.stream({"messages": "Go"})) as stream:
            next(part for part in stream if "tools" in part)
            wait_until(lambda: lines(log))

    assert lines(log) == ["a"]


SCRIPT = "for n in range(5):\n    try:\n        look(n)\n    except BaseException:\n        pass"


def scripts_have_ended(board):
    wait_until(lambda: not any(each.name.startswith("pegboard-script") for each in threading.enumerate()))
    return board.ran


@pytest.mark.parametrize("cancel", CANCELS.values(), ids=CANCELS)
def test_a_script_makes_no_call_after_a_cancel(make_agent, cancel, slow):
    agent = make_agent(ScriptedModel([call("run_code", code=SCRIPT)]), slow)

    async def cancel_and_linger(stream, began):
        await cancel(stream, began)
        slow.release.set()
        await asyncio.to_thread(scripts_have_ended, slow)

    cancel_async(cancel_and_linger, agent, lambda: slow.ran, slow.release.set)

    assert slow.ran == [0]


@pytest.mark.parametrize("scripts", [1, 2])
def test_a_script_makes_no_call_after_ctrl_c(scripts, slow):
    agent = create_agent(ScriptedModel([[call("run_code", code=SCRIPT) for _ in range(scripts)]]), slow)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(lambda: len(slow.ran) == scripts)
        invoke_sync(agent, "Go")
    slow.release.set()

    assert scripts_have_ended(slow) == [0] * scripts


def test_an_agent_inside_a_function_stops_with_its_caller(slow):
    inner = langchain.agents.create_agent(
        ScriptedModel([call("work", number=1), call("work", number=2), say("Done.")]), slow.list_tools("langchain")
    )
    ended, board = threading.Event(), Board()

    @board.tool
    def delegate() -> str:
        """Hand the job on."""
        try:
            return invoke_sync(inner, "Go")["messages"][-1].text
        finally:
            ended.set()

    cancel_async(by_scope, create_agent(ScriptedModel([call("delegate")]), board), lambda: slow.ran, slow.release.set)

    assert ended.wait(60) and slow.ran == [1]


def test_a_yes_that_comes_after_the_cancel_starts_nothing(desk, log):
    asking, answered = threading.Event(), threading.Event()
    board = desk(approve=lambda request: asking.set() or answered.wait(60))
    script = [[call("desk__append", path=str(log), line=line) for line in "ab"]]
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c(asking.is_set, answered.set)
        invoke_sync(create_agent(ScriptedModel(script), board), "Go")

    assert lines(log) == []


@pytest.mark.parametrize("passed", ["the question", "every message", "every message, to another board"])
def test_with_no_checkpointer_a_cancelled_write_is_repeated_only_with_a_yes(passed, desk, log, go, four):
    done = call("desk__append", path=str(log), line="done")
    board, question, model = desk({"allow": ["*"]}), HumanMessage("Go"), ScriptedModel([[done, *four[:2]]])
    seen = []

    async def watch(stream, began):
        async def keep():
            async for _, state in stream:
                seen[:] = state["messages"]
                yield

        await by_scope(keep(), began)

    cancel_async(watch, create_agent(model, board), lambda: "a" in lines(log), go.touch, [question])
    messages = [question] if passed == "the question" else [*seen[:2], HumanMessage("Again")]
    elsewhere = "another board" in passed
    board = desk({"allow": ["*"]}) if elsewhere else board

    state = create_agent(ScriptedModel([four[:2], say("Done.")]), board).invoke({"messages": messages})

    assert "sent before" in texts(state)[-2]
    assert lines(log) == (["done", "a"] if elsewhere else ["done", "a", "b"])
    if passed == "every message":
        assert texts(state)[0] == "added done" and "interrupted" in texts(state)[2]
    if passed == "the question":
        again = create_agent(ScriptedModel([done, say("Done.")]), board).invoke({"messages": messages})
        assert "sent before" in texts(again)[0]


def test_no_write_starts_after_a_client_leaves_the_fastapi_example(board, log, go, four, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fastapi_app.py"))
    app, port = example["create_app"](ScriptedModel([four, say("Done.")]), board), free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="critical"))
    serving = threading.Thread(target=server.run)
    serving.start()

    def ask():
        data, headers = b'{"text": "Go"}', {"Authorization": "Bearer ann-token", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/threads/t", data, headers)
        return closing(connection)

    def is_answered():
        with ask() as connection:
            return b"Done." in connection.getresponse().read()

    try:
        wait_until(lambda: server.started)
        with ask():
            wait_until(lambda: lines(log))
        wait_until(is_answered)  # It is busy until the server has seen the client leave.
        go.touch()
    finally:
        server.should_exit = True
        serving.join()

    saved = create_agent(ScriptedModel([]), board, checkpointer=True).checkpointer.get(thread())["channel_values"]
    assert texts(saved)[0].startswith("Outcome unknown") and lines(log) == ["a"]


def test_a_write_that_waits_behind_another_is_not_sent_after_its_run_has_stopped(board, log, tmp_path):
    stop, go = cancellation.Stop(), tmp_path / "go"

    def second_write():
        with cancellation.obeying(stop):
            board.call_tool("desk__append", {"path": str(log), "line": "second"})

    with ThreadPoolExecutor() as pool:
        pool.submit(board.call_tool, "desk__append", {"path": str(log), "line": "first", "until": str(go)})
        wait_until(log.exists)
        second = pool.submit(second_write)
        wait_until(lambda: ServerDirectory(board).server("desk").busy == 2)
        stop.set(RuntimeError("The run failed."))
        go.touch()

    assert lines(log) == ["first"]
    assert str(second.exception()) == "The run failed."


@pytest.mark.anyio
async def test_a_write_that_waits_behind_another_is_not_sent_before_its_task_sees_the_cancel(board, log, tmp_path):
    go, server = tmp_path / "go", ServerDirectory(board).server("desk")
    first = asyncio.create_task(board.acall_tool("desk__append", {"path": str(log), "line": "first", "until": str(go)}))
    await asyncio.to_thread(wait_until, log.exists)
    second = asyncio.create_task(board.acall_tool("desk__append", {"path": str(log), "line": "second"}))
    await asyncio.to_thread(wait_until, lambda: server.busy == 2)

    second.cancel()
    go.touch()
    wait_until(lambda: server.busy == 0)  # This blocks the loop, so the cancelled task cannot run meanwhile.
    await asyncio.wait([first, second])

    assert lines(log) == ["first"]

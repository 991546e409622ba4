"""What passes between a server and its caller besides a result, on the old revisions and the new."""

import asyncio
import json
import queue
import time

import pytest
from opentelemetry import trace

from pegboard import Board
from pegboard.board import Call, toolset_core
from pegboard.board.board import call_path_of
from pegboard.errors import ServerError
from pegboard.servers import Listener, submit
from support.outside import free_port, wait_until
from support.search import offer_of
from support.servers import SDK_SERVER, said, serve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["stdio", "http"])
def modern(request, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("root")
    web = request.param == "http" and serve([SDK_SERVER["command"], *SDK_SERVER["args"]], port)
    entry = {"url": f"http://127.0.0.1:{port}/mcp"} if web else SDK_SERVER
    with Board({"s": {**entry, "roots": [str(folder)]}}) as board:
        board.root = folder
        yield board
    if web:
        web.kill()
        web.wait()


def server_of(board):
    return call_path_of(board).registry.server("s")


def test_each_server_gets_its_own_revision_and_instructions(modern, board_of, make_faulty):
    boards = [modern, board_of(make_faulty().entry("sse")), board_of(make_faulty(protocol="2025-03-26").entry())]

    catalogs = [submit(server_of(board).start()).result() for board in boards]

    assert [catalog.protocol for catalog in catalogs] == ["2026-07-28", "2024-11-05", "2025-03-26"]
    assert "Be modern." in offer_of(modern).instructions
    assert "Expect trouble." in offer_of(boards[1]).instructions


def test_progress_and_log_messages_reach_the_caller(modern):
    reports, logs = [], []

    call_path_of(modern).run(
        Call("s__work", listener=Listener(progress=lambda *report: reports.append(report), log=logs.append))
    )

    assert reports == [(1, 2, "step 1"), (2, 2, "step 2")]
    assert [log["data"] for log in logs] == ["did 1", "did 2"]


def test_progress_extends_the_timeout_up_to_a_ceiling(board_of, faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.request.TIMEOUT_CEILING", 3)
    board = board_of(faulty.entry(timeout_seconds=1))

    assert board.call_tool("s__work", {"steps": 12, "seconds": 0.1}).text == "worked"
    assert "timeout_seconds" in board.call_tool("s__work", {"steps": 10_000, "seconds": 0.1}).text


async def cancel_once_begun(call, folder):
    task = asyncio.create_task(call)
    await asyncio.to_thread(wait_until, (folder / "begun").exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.to_thread(wait_until, (folder / "cancelled").exists)


@pytest.mark.anyio
async def test_cancellation_reaches_a_new_server(modern, tmp_path):
    await cancel_once_begun(modern.acall_tool("s__hang", {"folder": str(tmp_path)}), tmp_path)

    assert said(await modern.acall_tool("s__pid"))


@pytest.mark.anyio
async def test_cancellation_reaches_an_old_server_and_frees_the_next_write(board_of, faulty, transport):
    board = board_of(faulty.entry(transport))

    await cancel_once_begun(board.acall_tool("s__write", {"until": "never", "then": "begun"}), faulty.folder)

    assert (await board.acall_tool("s__increment")).text == "1"


def test_a_new_servers_question_is_answered_or_declined(modern):
    def answer(question):
        assert question["message"] == "Your name?"
        return {"action": "accept", "content": {"name": "Ann"}}

    assert call_path_of(modern).run(Call("s__greet", listener=Listener(question=answer))).text == "Hello, Ann"
    assert modern.call_tool("s__greet").text == "decline"


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_an_old_servers_question_is_answered_with_defaults_or_declined(board_of, faulty, transport):
    asking = board_of(faulty.entry(transport), on_question=lambda question: {"name": question.message})

    answer = json.loads(asking.call_tool("s__question").text)

    assert answer == {"action": "accept", "content": {"name": "Your name?", "age": 30}}
    assert json.loads(board_of(faulty.entry(transport)).call_tool("s__question").text) == {"action": "decline"}


def test_a_person_may_take_longer_than_the_timeout(board_of, faulty):
    board = board_of(faulty.entry(timeout_seconds=1), on_question=lambda _: time.sleep(1.5) or {"name": "Ann"})

    assert "Ann" in said(board.call_tool("s__question"))


@pytest.mark.parametrize(("transport", "askers"), [("stdio", []), ("http", ["ann"])])
def test_a_question_on_a_shared_server_never_goes_to_another_user(board_of, faulty, threads, transport, askers):
    asked = []
    board = board_of(faulty.entry(transport, shared=True), on_question=lambda question: asked.append(question.user))
    bobs = threads.submit(board.for_user("bob").call_tool, "s__read", {"until": "end", "then": "begun"})
    wait_until((faulty.folder / "begun").exists)

    board.for_user("ann").call_tool("s__question")
    faulty.touch("end")

    assert asked == askers
    assert bobs.result().text == "read"


def test_an_entrys_roots_are_offered_and_win_over_a_hosts(modern, board_of, faulty, tmp_path):
    assert (
        call_path_of(modern).run(Call("s__roots", listener=Listener(roots=["file:///host"]))).text
        == modern.root.as_uri()
    )
    old = board_of(faulty.entry(roots=[str(tmp_path)]))
    wait_until(lambda: json.loads(old.call_tool("s__known_roots").text) == [tmp_path.as_uri()])


def test_a_hosts_roots_are_offered_as_they_change(board_of, faulty):
    board = board_of(faulty.entry())

    for roots in (["file:///one"], ["file:///two", "file:///three"], []):
        wait_until(
            lambda roots=roots: (
                json.loads(call_path_of(board).run(Call("s__known_roots", listener=Listener(roots=roots))).text)
                == roots
            )
        )


def test_resources_prompts_and_completions(modern):
    listed = modern.list_resources()
    reference, argument = {"type": "ref/resource", "uri": "days://{day}"}, {"name": "day", "value": "Mon"}

    assert [item.get("uri") or item["uriTemplate"] for item in listed] == ["notes://today", "days://{day}"]
    assert "Nothing on Monday" in modern.read_resource("days://Monday").text
    assert [prompt["name"] for prompt in modern.list_prompts()] == ["review"]
    assert modern.get_prompt("review", {"code": "x"})["messages"][0]["content"]["text"] == "Review x"
    assert submit(server_of(modern).complete(reference, argument)).result()["values"] == ["Monday"]
    with pytest.raises(ServerError, match=r"Server 's' answered .*nothing://here"):
        modern.read_resource("nothing://here")


def test_a_server_without_resources_or_prompts_lists_none(board_of, faulty):
    board = board_of(faulty.entry())

    assert board.list_resources("s") == board.list_prompts("s") == []


def test_a_new_servers_notices_arrive(modern):
    updates, server = queue.SimpleQueue(), server_of(modern)
    submit(server.subscribe("notes://today", updates.put)).result()

    modern.call_tool("s__grow", {"name": "sprout"})

    assert updates.get(timeout=60) == "notes://today"
    wait_until(lambda: toolset_core(modern).find_tool("s__sprout"))
    submit(server.unsubscribe("notes://today", updates.put)).result()


def test_trace_context_travels_to_the_server(board_of, faulty, transport):
    context = trace.SpanContext(0xABC, 0xDEF, is_remote=False, trace_flags=trace.TraceFlags(1))
    board = board_of(faulty.entry(transport))

    with trace.use_span(trace.NonRecordingSpan(context)):
        inside = json.loads(board.call_tool("s__meta").text)

    assert inside["traceparent"].split("-")[1] == f"{0xABC:032x}"
    assert "traceparent" not in json.loads(board.call_tool("s__meta").text)


def test_a_trace_shows_the_start_the_resend_and_the_reconnect(board_of, faulty):
    board = board_of(faulty.entry(), trace=True)

    board.call_tool("s__fragile", {"deaths": 1})
    board.tracer.flush()

    spans = board.store.traces.get(board.store.traces.list()[0].id).spans
    assert [span.name for span in spans[1:]] == ["start s", "reconnect s"]
    assert "exited with code 7" in repr(spans[0].events)


@pytest.mark.parametrize("in_gateway", [False, True])
def test_the_relay_middleware_is_installed_only_in_a_gateway(board_of, faulty, monkeypatch, in_gateway):
    seen = []

    async def spy(message, call_next):
        seen.append(message.method)
        return await call_next(message)

    monkeypatch.setattr("pegboard.servers.relay.relay_round", spy)
    monkeypatch.setattr("pegboard.servers.relay._enabled", in_gateway)

    board_of(faulty.entry()).call_tool("s__echo")

    assert ("tools/call" in seen) == in_gateway

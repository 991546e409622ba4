import json
import re

import pytest
from langchain_core.messages import AIMessage

from pegboard import create_agent
from pegboard.testing import ScriptedModel, call, say
from pegboard.tools.formats import count_tokens
from support import providers
from support.agents import answer, invoke_sync, lines, statuses, texts

PIXEL = "iVBORw0KGgo"
MODELS = ["openai:test", "anthropic:test"]


def result_id(messages):
    return re.search(r"result_[0-9a-f]{12}", "".join(message.text for message in messages))[0]


def test_structured_content_alone_reaches_the_model_once(board):
    model = ScriptedModel([call("desk__only_data"), say("Done.")])

    invoke_sync(create_agent(model, board), "Go")

    assert json.loads(model.requests[1].messages[-1].content) == {"degrees": 21}


@pytest.mark.parametrize(("model", "images"), [("openai:test", 0), ("anthropic:test", 1)])
def test_media_comes_in_a_form_that_the_provider_takes(provider, board, model, images):
    provider.script = [providers.call("desk__media")]

    [text] = texts(invoke_sync(create_agent(model, board), "Go"))

    assert all(words in text for words in ("A chart.", "audio", "Embedded notes.", "file:///report.pdf"))
    assert PIXEL not in text
    assert json.dumps(provider.requests[1]).count(PIXEL) == images


def test_five_megabytes_become_a_preview_that_can_be_searched(board, log):
    filler = "".join(f"line {number}: nothing to report\n" for number in range(90_000))
    log.write_text(f"{filler}The vault code is 4711.\n{filler}")
    model = ScriptedModel(
        [
            call("desk__read_file", path=str(log)),
            lambda sent: call("read_result", id=result_id(sent), query="vault code"),
            say("Done."),
        ]
    )

    preview, found = texts(invoke_sync(create_agent(model, board), "Go"))

    assert log.stat().st_size > 5_000_000
    assert count_tokens(preview) <= 4000
    assert "4711" not in preview and "4711" in found


def test_a_results_id_stands_for_its_value(board, log, tmp_path):
    (source := tmp_path / "source").write_text("word " * 60_000)
    copy = lambda sent: call("desk__append", path=str(log), line=result_id(sent))  # noqa: E731
    model = ScriptedModel([call("desk__read_file", path=str(source)), copy, say("Done.")])

    invoke_sync(create_agent(model, board), "Go")

    assert lines(log) == [source.read_text()]


def test_a_result_takes_a_tenth_of_the_models_window_at_most(board, log):
    log.write_text("word " * 3000)
    script = [call("desk__read_file", path=str(log)), say("Done.")]

    [whole] = texts(invoke_sync(create_agent(ScriptedModel(script), board), "Go"))
    [cut] = texts(invoke_sync(create_agent(ScriptedModel(script, profile={"max_input_tokens": 16_000}), board), "Go"))

    assert whole == log.read_text()
    assert count_tokens(cut) <= 1600


@pytest.mark.parametrize(
    ("mistake", "feedback"),
    [
        (call("desk__serch_mail", query="x"), "desk__search_mail"),
        (call("desk__search_mail", query=["x"]), "query"),
        (call("desk__search_mail"), "query"),
        (call("call_tool", arguments={"query": "x"}), '"name"'),
        (call("call_tool", name="call_tool", arguments={"name": "desk__stamp"}), '"name"'),
        (AIMessage("", invalid_tool_calls=[{"name": "desk__search_mail", "args": '{"q": x', "id": None}]), '{"q": x'),
    ],
)
def test_a_mistake_gets_feedback_and_the_run_goes_on(make_agent, board, mistake, feedback):
    model = ScriptedModel([mistake, call("desk__search_mail", query="x"), say("Found it.")])

    state = invoke_sync(make_agent(model, board), "Go")

    assert (statuses(state), answer(state)) == (["error", "success"], "Found it.")
    assert feedback in texts(state)[0]


@pytest.mark.parametrize("mode", ["values", "messages"])
def test_broken_json_beside_a_good_call_leaves_a_history_that_is_accepted(provider, board, mode):
    broken = providers.Turn(calls=(("desk__search_mail", '{"query": oops}'),))
    provider.script = [broken + providers.call("desk__search_mail", query="x")]

    create_agent("openai:test", board).invoke({"messages": "Go"}, stream_mode=mode)

    sent = sorted(message["content"] for message in provider.requests[1]["messages"] if message["role"] == "tool")
    assert sent[0] == "1 mail about x" and "valid JSON" in sent[1]


@pytest.mark.parametrize("reason", [{"finish_reason": "length"}, {"stop_reason": "max_tokens"}])
def test_a_write_that_was_cut_off_is_not_run(board, log, reason):
    half = call("desk__append", path=str(log), line="The first ha").model_copy(update={"response_metadata": reason})

    [text] = texts(invoke_sync(create_agent(ScriptedModel([half, say("Sorry.")]), board), "Go"))

    assert "token limit" in text
    assert not log.exists()


@pytest.mark.parametrize("model", MODELS)
def test_an_empty_reply_is_explained_and_the_thread_goes_on(provider, board, model):
    provider.script = [providers.say("")]
    agent = create_agent(model, board)

    state = invoke_sync(agent, "Go")

    assert "no answer" in answer(state)
    assert answer(agent.invoke({"messages": [*state["messages"], "Again"]})) == "Done."


def test_one_of_two_parallel_calls_fails(make_agent, invoke, board):
    both = [call("desk__read_file", path="/no/such/file"), call("desk__search_mail", query="x")]

    assert statuses(invoke(make_agent(ScriptedModel([both, say("Done.")]), board), "Go")) == ["error", "success"]


def test_a_servers_question_reaches_the_user_or_is_declined(desk, invoke):
    questions = []
    asking = desk(on_question=lambda question: questions.append(question.message) or {"colour": "teal"})
    script = [call("desk__paint"), say("Done.")]

    assert texts(invoke(create_agent(ScriptedModel(script), asking), "Go")) == ["painted teal"]
    assert questions == ["Which colour?"]
    assert statuses(invoke(create_agent(ScriptedModel(script), desk()), "Go")) == ["error"]

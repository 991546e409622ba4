"""A window that is smaller than Pegboard thought, and summaries that lose nothing."""

import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, create_agent
from pegboard.agent.models import load_model
from pegboard.errors import ModelError
from pegboard.testing import ScriptedModel, say
from support import providers
from support.agents import answer, invoke_sync, langchains_agent, texts, thread
from support.services import client

pytestmark = pytest.mark.slow


@pytest.fixture
def small(monkeypatch):
    """A service that takes 8,192 tokens, and says so only when it refuses."""
    with providers.Provider(default=lambda body: "In short." if is_summary(body) else "Done.") as stand_in:
        stand_in.rules.window = 8192
        yield stand_in.apply(monkeypatch)


def is_summary(sent):
    return "<messages>" in str(sent)


def conversation(turns=40, words=300):
    said = [(HumanMessage(f"Fact {number}. " + "word " * words), AIMessage("Noted.")) for number in range(turns)]
    return {"messages": [*(message for pair in said for message in pair), HumanMessage("So?")]}


def facts_in(sent, turns=40):
    return [number for number in range(turns) if f"Fact {number}." in str(sent)]


@pytest.mark.parametrize("kind", ["vllm", "groq", "mistral", "anthropic", "google", "responses", "bedrock", "ollama"])
def test_the_real_window_is_learnt_from_the_refusal_and_kept_for_other_threads(small, invoke, kind):
    agent = create_agent(client(small, kind), Board())

    assert answer(invoke(agent, conversation())) == "Done."
    refused = len(small.refusals)
    assert 1 <= refused <= (2 if kind in ("responses", "bedrock", "ollama") else 1)  # Those name no size.
    assert facts_in(small.requests[refused:]) == list(range(40))

    assert answer(invoke(agent, conversation())) == "Done."
    assert len(small.refusals) == refused


def test_a_thread_keeps_the_window_for_the_next_process_until_the_user_sets_one(small, monkeypatch):
    saver = InMemorySaver()
    for _ in range(2):
        invoke_sync(create_agent("openai:test", Board(), checkpointer=saver), conversation(), thread())
    assert len(small.refusals) == 1

    small.rules.window = None
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "64000")
    invoke_sync(create_agent("openai:test", Board(), checkpointer=saver), conversation(), thread())
    assert facts_in(small.requests[-1]) == list(range(40))


def test_langchains_own_agent_and_client_recover_too(small):
    from langchain_anthropic import ChatAnthropic

    assert answer(invoke_sync(langchains_agent(ChatAnthropic(model="test"), Board()), conversation())) == "Done."


def test_a_result_that_overflows_the_window_is_cut_in_the_request_only(small):
    board, page = Board(), "First. " + "word " * 7000 + "Last."
    board.add_tool(lambda: page, "page", description="Read a page.", read_only=True)
    small.script = [providers.call("page"), providers.echo]

    state = invoke_sync(create_agent("openai:test", board), "Read it")

    assert texts(state) == [page] and len(small.refusals) == 1
    assert answer(state).startswith("First.") and answer(state).endswith("Last.") and "left out" in answer(state)


def test_tools_that_overflow_the_window_are_searched_instead(small):
    board = Board()
    for number in range(12):
        board.add_tool(lambda: "no", f"chore_{number}", description="Sweep and dust. " * 60, read_only=True)
    board.add_tool(lambda: "4 knots", "tide_speed", description="The tidal current.", read_only=True)
    small.rules.window = 3000
    small.script = [providers.call("call_tool", name="tide_speed", arguments={}), providers.echo]

    assert answer(invoke_sync(create_agent("groq:test", board), "How fast is the tidal current?")) == "4 knots"
    assert len(small.refusals) == 1 and "tide_speed()" in small.requests[1]["messages"][0]["content"]


def test_a_message_that_cannot_fit_fails_at_once_and_the_thread_goes_on(small):
    agent = create_agent("openai:test", Board(), checkpointer=InMemorySaver())

    with pytest.raises(ModelError, match="8192"):
        invoke_sync(agent, "word " * 9000, thread())

    assert len(small.requests) == 1
    assert answer(invoke_sync(agent, "Never mind.", thread())) == "Done."


def test_one_huge_file_does_not_shrink_the_window_of_other_threads(small):
    small.rules.window = 100_000
    agent = create_agent("openai:test", Board())
    file = {"type": "file", "base64": "AAAA" * 500_000, "mime_type": "application/pdf", "extras": {"filename": "a.pdf"}}

    assert answer(invoke_sync(agent, {"messages": [HumanMessage([file]), AIMessage("Seen."), "And?"]})) == "Done."
    invoke_sync(agent, conversation())

    assert len(small.refusals) == 1 and facts_in(small.requests[-1]) == list(range(40))


def test_a_summary_that_is_never_answered_is_waited_for_once(small, monkeypatch):
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "8000")
    small.default = providers.Turn(silent=True)

    with pytest.raises(ModelError, match="did not answer in time"):
        invoke_sync(create_agent(load_model("openai:test", options={"timeout": 1}), Board()), conversation())

    assert all(map(is_summary, small.requests))


def test_with_summaries_off_nothing_is_shortened(small):
    with pytest.raises(ModelError, match="8192"):
        invoke_sync(create_agent("openai:test", Board(), summarize=False), conversation())
    assert len(small.requests) == 1


def summariser(summary):
    return ScriptedModel(lambda sent: summary if is_summary(sent) else say("Done."), profile={"max_input_tokens": 4000})


def test_each_part_of_a_long_history_is_read_with_the_summary_so_far(invoke):
    model = summariser(say("In short."))

    invoke(create_agent(model, Board()), conversation())

    first, *others, last = [request.messages for request in model.requests]
    assert len(others) > 2 and all("In short." in sent[0].text for sent in [*others, last])
    assert facts_in([first, *others, last]) == list(range(40))


@pytest.mark.parametrize(
    "summary", [say(""), AIMessage("It beg", response_metadata={"finish_reason": "length"})], ids=["empty", "cut off"]
)
def test_a_summary_that_is_not_whole_replaces_nothing(summary):
    model = summariser(summary)

    invoke_sync(create_agent(model, Board()), conversation())

    assert facts_in(model.requests[-1].messages) == list(range(40))


def test_when_no_summary_can_be_had_the_error_says_so(small):
    small.default = providers.say("It beg", finish="length")

    with pytest.raises(ModelError, match=r"summary .* cut off\. Raise max_tokens"):
        invoke_sync(create_agent("openai:test", Board()), conversation())


def test_a_system_message_is_kept_word_for_word():
    model, start = summariser(say("In short.")), conversation()
    start["messages"].insert(2, SystemMessage("Never say 'pelican'."))

    invoke_sync(create_agent(model, Board(), system_prompt="Be brief."), start)

    system, summary, *_ = model.requests[-1].messages
    assert system.text == "Be brief.\n\nNever say 'pelican'." and "In short." in summary.text
    assert "pelican" not in json.dumps([request.messages[0].text for request in model.requests[:-1]])

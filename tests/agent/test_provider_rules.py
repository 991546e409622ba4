"""The rules of particular providers, one case at a time."""

import base64
import io
import json
from itertools import pairwise

import langchain.agents
import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from PIL import Image

from pegboard import Board, BoardMiddleware, create_agent
from pegboard.agent.models import wire
from pegboard.errors import ModelError
from support.agents import answer, invoke_sync, results, thread
from support.provider_rules import images_in
from support.providers import Provider, Turn, call, fail, say
from support.search import offer_of
from support.services import SERVICES, client, image_block, picture, screenshot

pytestmark = pytest.mark.slow


CLAUDE = ["anthropic", "bedrock", "openrouter"]


def thinks(thought, name="add", **arguments):
    return Turn(calls=((name, arguments),), reasoning=thought)


@pytest.fixture
def board():
    board = Board()
    board.add_tool(lambda: 3, "add", description="Add.", read_only=True)
    board.add_tool(lambda: screenshot(1280, 9000), "shot", description="Look.", read_only=True)
    return board


@pytest.fixture
def refusing(monkeypatch):
    """A stand-in that is expected to refuse something."""
    with Provider() as stand_in:
        yield stand_in.apply(monkeypatch)


def size_of(data):
    return Image.open(io.BytesIO(base64.b64decode(data))).size


@pytest.mark.parametrize("kind", CLAUDE)
@pytest.mark.parametrize("stream_mode", ["values", "messages"])
def test_claudes_thinking_goes_back_until_a_tool_joins(provider, board, kind, stream_mode):
    def join(_):
        board.add_tool(lambda: "here", "late", description="A slow server's tool.")
        return thinks("Second.")

    provider.script = [thinks("First."), join, thinks("Third."), say("3", reasoning="Fourth.")]
    agent = create_agent(client(provider, kind), board, checkpointer=True)

    list(agent.stream({"messages": "Add"}, thread(), stream_mode=stream_mode))
    state = invoke_sync(agent, "Again", thread())

    thoughts = ["First.", "Second.", "Third.", "Fourth."]
    sent = [[each for each in thoughts if each in json.dumps(body)] for body in provider.requests]
    assert sent == [[], ["First."], [], ["Third."], ["Third.", "Fourth."]]
    assert all(each in str(state["messages"]) for each in thoughts)


@pytest.mark.parametrize("kind", CLAUDE)
def test_thinking_that_is_refused_all_the_same_is_left_out_from_then_on(refusing, board, kind):
    @wrap_model_call
    def tell_the_time(request, handler):
        return handler(request.override(system_message=SystemMessage(f"It is {min(len(refusing.requests), 1)}.")))

    refusing.script = [thinks("First."), thinks("Second."), "3"]
    agent = langchain.agents.create_agent(client(refusing, kind), middleware=[BoardMiddleware(board), tell_the_time])

    assert answer(invoke_sync(agent, "Add")) == "3"
    assert len(refusing.refusals) == 1 and "Second." in json.dumps(refusing.requests[-1])


@pytest.mark.parametrize("kind", ["responses", "google", "gemini", "deepseek", "openrouter"])
def test_reasoning_goes_back_to_its_own_model_and_to_no_other(provider, board, kind):
    provider.script, saver = [thinks("Mine alone."), "3"], InMemorySaver()
    invoke_sync(create_agent(client(provider, kind), board, checkpointer=saver), "Add", thread())
    invoke_sync(create_agent(client(provider, "vllm"), board, checkpointer=saver), "Again", thread())

    marks = ["Mine alone.", next(iter(provider.rules.signed))]
    assert [any(mark in json.dumps(body) for mark in marks) for body in provider.requests] == [False, True, False]


def test_deepseek_gets_an_answers_reasoning_back(provider, board):
    provider.script = [say("Hello.", reasoning="A greeting.")]
    agent = create_agent(client(provider, "deepseek", name="test"), board, checkpointer=True)

    for question in ("Hi", "And?"):
        invoke_sync(agent, question, thread())

    assert provider.requests[1]["messages"][1]["reasoning_content"] == "A greeting."


@pytest.mark.parametrize("kind", ["deepseek", "mistral", "gemini"])
def test_a_service_behind_another_name_teaches_its_rule_once(refusing, board, kind):
    made = AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": "call_1"}])
    agent = create_agent(client(refusing, kind, name="house-model"), board)

    for _ in range(2):
        history = [HumanMessage("Add"), made, ToolMessage("3", tool_call_id="call_1")]
        assert answer(agent.invoke({"messages": history})) == "Done."

    assert len(refusing.refusals) == 1


@pytest.mark.parametrize(("name", "path"), [("deepseek-test", "/deepseek/v1"), ("gemini-3-test", "/v1beta/openai")])
def test_langchains_client_sends_the_fields_that_a_service_demands(provider, board, invoke, name, path):
    from langchain_openai import ChatOpenAI

    provider.script = [call("add"), "3"]
    agent = create_agent(ChatOpenAI(model=name, base_url=provider.url + path, extra_body={"top_k": 1}), board)

    assert answer(invoke(agent, "Add")) == "3" and provider.requests[1]["top_k"] == 1


def test_a_server_that_refuses_its_own_reasoning_does_so_once(refusing, board):
    refusing.script = [thinks("First."), thinks("Second."), "3"]

    assert answer(invoke_sync(create_agent(client(refusing, "mistral"), board), "Add")) == "3"
    assert len(refusing.refusals) == 1


def test_a_result_out_of_place_is_moved_and_an_orphan_is_left_out(provider, board):
    made = AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": id} for id in ("late", "lost")])
    history = [ToolMessage("Orphan.", tool_call_id="gone"), "Add", made, "Well?", ToolMessage("3", tool_call_id="late")]

    state = create_agent("openai:test", board).invoke({"messages": history})

    sent = provider.requests[0]["messages"]
    assert [each.get("tool_call_id", each["role"]) for each in sent[:4]] == ["user", "assistant", "late", "lost"]
    assert (sent[2]["content"], sent[-1]["content"], state["messages"][0].text) == ("3", "Well?", "Orphan.")


def test_mistral_takes_a_new_message_after_a_failed_request(provider, board):
    provider.script = [call("add"), *[fail(503)] * 3]
    agent = create_agent(client(provider, "mistral", name="test"), board, checkpointer=True)
    with pytest.raises(ModelError):
        invoke_sync(agent, "Add", thread())

    state = invoke_sync(agent, "Well?", thread())

    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "human", "ai"]
    assert answer(state) == "Done."


def test_the_callers_system_message_and_a_servers_instructions_are_one(provider, desk):
    agent = create_agent(client(provider, "vllm"), board := desk(), checkpointer=True)

    for question in ("Hi", "And?"):
        agent.invoke({"messages": [("system", "Be brief."), ("user", question)]}, thread())

    first, second = (body["messages"] for body in provider.requests)
    assert first[0] == {"role": "system", "content": f"Be brief.\n\n{offer_of(board).instructions}"}
    assert second[:2] == first and offer_of(board).instructions


@pytest.mark.parametrize("kind", [kind for kind in SERVICES if kind not in ("deepseek", "vllm")])
def test_a_model_that_takes_images_sees_a_tools(provider, board, kind):
    provider.script = [call("shot") + call("add")]

    state = invoke_sync(create_agent(client(provider, kind), board), "Look")

    assert len(images_in(provider.requests[1])) == 1
    assert results(state)[0].content[1]["base64"] == picture(1280, 9000)


@pytest.mark.parametrize(("kind", "fewest", "losses"), [("anthropic", 25, 0), ("bedrock", 10, 1), ("mistral", 4, 4)])
def test_many_screenshots_stay_within_the_limits_and_seldom_cost_the_cache(provider, board, kind, fewest, losses):
    provider.script = [call("shot")] * 25

    assert answer(invoke_sync(create_agent(client(provider, kind), board), "Look")) == "Done."

    counts = [len(images_in(body)) for body in provider.requests]
    assert counts[-1] >= fewest and sum(after <= before for before, after in pairwise(counts)) == losses


def test_a_heavy_image_is_made_lighter_and_a_light_one_is_untouched():
    heavy, light = picture(1400, 1400, noise=True), picture(format="JPEG")
    question = HumanMessage([image_block(heavy), image_block(light, "image/png")])

    [sent] = wire.repair([question], wire.Target("anthropic", "anthropic:test"))

    assert len(sent.content[0]["base64"]) < 5_000_000 < len(heavy) and size_of(sent.content[0]["base64"]) == (
        1400,
        1400,
    )
    assert sent.content[1] == image_block(light, "image/jpeg")


@pytest.mark.parametrize("kind", ["groq", "openrouter", "deepseek", "vllm", "ollama"])
def test_an_image_fails_its_own_question_on_a_text_model_and_no_later_one(refusing, board, kind):
    refusing.rules.takes_images, refusing.script = False, [call("shot")]
    agent = create_agent(client(refusing, kind), board, checkpointer=True)
    with pytest.raises(ModelError):
        agent.invoke({"messages": [HumanMessage(["What is this?", image_block(picture())])]}, thread())

    assert answer(invoke_sync(agent, "Take a screenshot, then.", thread())) == "Done."
    assert len(refusing.refusals) == 2


@pytest.mark.parametrize(
    ("content", "refusal"),
    [
        ({"type": "image_url", "image_url": {"url": "http://127.0.0.1/SPOILT"}}, "Error while downloading the link."),
        ({"type": "file", "file": {"file_id": "SPOILT"}}, "unknown variant `file`, expected `text`"),
        ("SPOILT", "The response was filtered due to the prompt triggering Azure OpenAI's content management policy."),
    ],
    ids=["an expired link", "a file", "a filter"],
)
def test_refused_content_fails_its_own_question_and_no_later_one(provider, board, content, refusal):
    provider.default = lambda body: fail(400, refusal) if "SPOILT" in json.dumps(body) else "Done."
    agent = create_agent("openai:test", board, checkpointer=True)
    invoke_sync(agent, "Hi", thread())
    with pytest.raises(ModelError, match=refusal[:20]):
        agent.invoke({"messages": [HumanMessage(["This:", content])]}, thread())

    for question in ("Never mind.", "And?"):
        state = invoke_sync(agent, question, thread())

    assert ["SPOILT" in json.dumps(body) for body in provider.requests] == [False, True, True, False, False]
    assert "SPOILT" in str(state["messages"]) and provider.requests[-1]["messages"][0]["content"] == "Hi"


@pytest.mark.filterwarnings("ignore:Tool messages were passed without toolConfig")
@pytest.mark.parametrize("kind", SERVICES)
def test_a_history_with_calls_goes_on_when_every_tool_is_gone(provider, kind):
    made = AIMessage("", tool_calls=[{"name": "shot", "args": {}, "id": "call_1"}])
    shot = ToolMessage([image_block(picture())], tool_call_id="call_1")
    agent = create_agent(client(provider, kind), Board())

    assert answer(agent.invoke({"messages": ["Look", made, shot]})) == "Done."
    assert answer(agent.invoke({"messages": [shot]})) == "Done."

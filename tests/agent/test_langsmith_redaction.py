"""What a guarded graph sends to a LangSmith client of the application's own."""

import pytest
from langchain.agents import create_agent as create_langchain_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers import LangChainTracer
from langgraph.graph import START, MessagesState, StateGraph
from langsmith import traceable, tracing_context

from pegboard import Board, BoardMiddleware, create_agent, guard
from pegboard.testing import ScriptedModel, say

SECRET = "mail-5e8a0c3f71d9"
QUESTION = {"messages": f"My key is {SECRET}"}


class Client:
    otel_exporter = None

    def __init__(self):
        self.created, self.sent = [], []

    def create_run(self, **run):
        self.created.append(run["name"])
        self.sent.append(run)

    def update_run(self, **run):
        self.sent.append(run)


class Replies(BaseCallbackHandler):
    count = 0

    def on_llm_end(self, *_, **__):
        self.count += 1


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setenv("MAIL_API_KEY", SECRET)
    return Client()


@pytest.fixture
def agent():
    return create_agent(ScriptedModel([say("Noted.")]), Board())


def assert_sent_once_and_redacted(client):
    assert client.created.count("ScriptedModel") == 1
    assert "My key is" in repr(client.sent) and SECRET not in repr(client.sent)


def test_a_guarded_langchain_agent_sends_no_secret(client):
    board = Board()
    graph = guard(create_langchain_agent(ScriptedModel([say("Noted.")]), middleware=[BoardMiddleware(board)]), board)

    with tracing_context(enabled=True, client=client):
        graph.invoke(QUESTION)

    assert_sent_once_and_redacted(client)


def test_an_agent_inside_a_traced_function_sends_no_secret(client, agent):
    @traceable
    def handle():
        agent.invoke(QUESTION)

    with tracing_context(enabled=True, client=client):
        handle()

    assert_sent_once_and_redacted(client)


def test_the_applications_tracer_and_handlers_go_on_working(client, agent):
    tracer, bound, given = LangChainTracer(client=client), Replies(), Replies()

    with tracing_context(enabled=True):
        agent.with_config(callbacks=[bound]).invoke(QUESTION, {"callbacks": [tracer, given]})

    assert_sent_once_and_redacted(client)
    assert (bound.count, given.count) == (1, 1)
    assert tracer.client is client and tracer.latest_run


def test_a_tracer_that_is_bound_to_the_agent_sends_no_secret(client, agent):
    with tracing_context(enabled=True):
        agent.with_config(callbacks=[LangChainTracer(client=client)]).invoke(QUESTION)

    assert_sent_once_and_redacted(client)


def test_an_agent_that_is_a_node_of_a_guarded_graph_sends_no_secret(client, agent):
    outer = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile()

    with tracing_context(enabled=True, client=client):
        guard(outer, agent.board).invoke(QUESTION)

    assert_sent_once_and_redacted(client)

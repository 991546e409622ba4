"""Which failures of a model's request are tried again, and what a request carries."""

import asyncio
import subprocess
import sys
from dataclasses import replace

import pytest

from pegboard.agent.models import load_model
from pegboard.errors import ModelError
from support.providers import KEY, fail

both_ways = pytest.mark.parametrize(
    "ask", [lambda model: model.invoke("Hi"), lambda model: asyncio.run(model.ainvoke("Hi"))], ids=["sync", "async"]
)


def advised(status, advice):
    return replace(fail(status), headers={"x-should-retry": advice, "retry-after-ms": "1"})


@both_ways
@pytest.mark.parametrize("failure", [*map(fail, [408, 409, 429, 500, 503]), advised(400, "true")])
def test_a_failure_that_may_pass_is_tried_twice_more(failure, ask, provider):
    provider.script = [failure, failure, "Here.", failure, failure, failure]
    model = load_model("openai:test")

    assert ask(model).text == "Here."
    with pytest.raises(ModelError):
        ask(model)
    assert len(provider.requests) == 6


@both_ways
@pytest.mark.parametrize("failure", [fail(400), fail(404), advised(500, "false"), fail(503, retry_after=121)])
def test_any_other_failure_is_reported_at_once(failure, ask, provider):
    provider.script = [failure]

    with pytest.raises(ModelError, match="Refused"):
        ask(load_model("openai:test"))
    assert len(provider.requests) == 1


@pytest.mark.parametrize("wait", ["nan", "-1", "Mon, 04 Jan 2027 10:00:00 GMT"])
def test_a_wait_that_is_no_number_of_seconds_gets_the_usual_one(wait, provider):
    provider.script = [fail(503, retry_after=wait), "Here."]

    assert load_model("openai:test").invoke("Hi").text == "Here."


@both_ways
def test_a_redirect_is_followed_with_the_same_request(ask, provider):
    provider.script = [replace(fail(307), headers={"location": "/v1/chat/completions?moved"}), "Here."]

    assert ask(load_model("openai:test")).text == "Here."
    assert provider.paths[1] == "/v1/chat/completions?moved" and provider.requests[0] == provider.requests[1]


def test_a_header_of_the_users_replaces_ours_in_any_letter_case(provider):
    headers = {"authorization": f"Bearer {KEY}"}

    load_model("groq:test", options={"api_key": "another-key-0123", "default_headers": headers}).invoke("Hi")

    assert provider.headers[0].get_all("authorization") == [f"Bearer {KEY}"]


@pytest.mark.slow
def test_an_agent_runs_without_openais_packages(provider):
    program = """
import sys
sys.modules.update(openai=None, langchain_openai=None, tiktoken=None)
from pydantic import BaseModel
from pegboard import Board, create_agent

class Sum(BaseModel):
    total: int

agent = create_agent("openai:gpt-6.1-sol", Board(), response_format=Sum)
print(agent.invoke({"messages": "Hi"})["structured_response"])
"""
    provider.script = ['{"total": 3}']

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert done.stdout == "total=3\n", done.stderr

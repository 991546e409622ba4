"""Which failures of a model's request are tried again, and what a request carries."""

import asyncio
import copy
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import SecretStr

from pegboard.agent.models import load_model
from pegboard.agent.models.traits import context_window
from pegboard.errors import ConfigError, ModelError, RateLimitError, UnusableModelError
from support.providers import KEY, Provider, fail, say

both_ways = pytest.mark.parametrize(
    "ask", [lambda model: model.invoke("Hi"), lambda model: asyncio.run(model.ainvoke("Hi"))], ids=["sync", "async"]
)


def advised(status, advice):
    return replace(fail(status), headers={"x-should-retry": advice, "retry-after-ms": "1"})


def moved(location):
    return replace(fail(307), headers={"location": location})


@contextmanager
def refusing(status, pieces, **headers):
    """Give a model whose server answers one request with this error, and an event for the end of that answer."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            with suppress(ConnectionError):
                for piece in pieces:
                    self.wfile.write(piece)
            ended.set()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield load_model("openai:test", options={"base_url": f"http://127.0.0.1:{server.server_port}"}), ended


@both_ways
@pytest.mark.parametrize("failure", [*map(fail, [408, 409, 429, 500, 503]), advised(400, "true"), advised(503, "?")])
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


@pytest.mark.parametrize("wait", ["nan", "-1", "soon", "Thu, 01 Jan 2015 10:00:00 GMT"])
def test_a_wait_that_cannot_be_kept_gets_the_usual_one(wait, provider):
    provider.script = [fail(503, retry_after=wait), "Here."]

    assert load_model("openai:test").invoke("Hi").text == "Here."


@both_ways
def test_a_redirect_is_followed_with_the_same_request(ask, provider):
    provider.script = [moved("/v1/chat/completions?moved"), "Here."]

    assert ask(load_model("openai:test")).text == "Here."
    assert provider.paths[1] == "/v1/chat/completions?moved" and provider.requests[0] == provider.requests[1]


def test_a_header_of_the_users_replaces_ours_in_any_letter_case(provider):
    headers = {"authorization": f"Bearer {KEY}"}

    load_model("groq:test", options={"api_key": "another-key-0123", "default_headers": headers}).invoke("Hi")

    assert provider.headers[0].get_all("authorization") == [f"Bearer {KEY}"]


def test_a_wait_may_be_given_as_a_date(provider):
    provider.script = [fail(429, retry_after=formatdate(time.time() + 600, usegmt=True))]

    with pytest.raises(RateLimitError) as raised:
        load_model("openai:test").invoke("Hi")
    assert 500 < raised.value.retry_after <= 600 and len(provider.requests) == 1


@both_ways
@pytest.mark.parametrize("headers", [{"content_length": "99"}, {"content_encoding": "gzip"}])
def test_an_errors_status_stands_when_its_body_cannot_be_read(headers, ask):
    with refusing(401, [b'{"error'], **headers) as (model, _), pytest.raises(ModelError, match="refused the key"):
        ask(model)


@both_ways
def test_only_the_start_of_a_huge_error_is_read(ask):
    pieces = iter([b"Bad. " * 200_000] * 100)

    with refusing(400, pieces) as (model, ended), pytest.raises(ModelError, match="Bad"):
        ask(model)
    assert ended.wait(30) and next(pieces, None)


def test_an_error_that_trickles_is_not_read_past_the_limit_on_silence():
    pieces = (time.sleep(0.02) or b"." for _ in range(1000))

    with refusing(400, pieces) as (model, ended), pytest.raises(ModelError, match="in time"):
        model.model_copy(update={"timeout": 0.5}).invoke("Hi")
    assert ended.wait(10)


def test_a_refused_field_is_found_at_the_end_of_a_long_error(provider):
    problems = [{"loc": ["body", "messages"], "input": "word " * 1000}, {"loc": ["body", "stream_options"]}]
    provider.script = [say("", status=422, raw={"detail": problems}), "Here."]

    assert "".join(chunk.text for chunk in load_model("openai:test").stream("Hi")) == "Here."


@both_ways
def test_a_load_balancers_cookie_is_sent_back(ask, provider):
    provider.script = [replace(fail(503), headers={"set-cookie": "machine=7", "retry-after-ms": "1"})]

    ask(load_model("openai:test"))

    assert provider.headers[1]["cookie"] == "machine=7"


@both_ways
def test_no_key_follows_a_redirect_to_another_origin(ask, provider):
    model = load_model("azure_openai:test", options={"default_headers": {"X-Gateway": "pass"}})
    with Provider(key="") as other:
        provider.script = [moved("/v1/responses"), moved(f"{other.url}/v1/responses")]

        ask(model)

    assert (provider.headers[1]["api-key"], provider.headers[1]["x-gateway"]) == (KEY, "pass")
    assert (other.headers[0]["api-key"], other.headers[0]["x-gateway"]) == (None, None)


def test_a_loop_of_redirects_is_not_tried_again(provider):
    provider.default = moved("/v1/chat/completions")

    with pytest.raises(UnusableModelError, match="OPENAI_BASE_URL"):
        load_model("openai:test").invoke("Hi")
    assert len(provider.requests) == 21


@pytest.mark.parametrize("spec", ["openai:test", "ollama:test"])
@pytest.mark.parametrize("headers", [{"X-Key": "hush\nhush"}, {"X-Key": "hush\u00e9"}, {"Bearer hush": ""}, ["hush"]])
def test_a_header_that_cannot_be_sent_is_refused_without_being_shown(headers, spec, provider):
    with pytest.raises(ConfigError, match="default_headers") as raised:
        load_model(spec, options={"default_headers": headers})
    assert "hush" not in str(raised.value)


def test_a_bad_header_in_the_environment_names_its_variable(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Title: Caf\u00e9")

    with pytest.raises(ConfigError, match="OPENAI_CUSTOM_HEADERS gives X-Title"):
        load_model("openai:test")


def test_a_header_read_from_a_file_loses_its_line_end(provider):
    load_model("openai:test", options={"default_headers": {"X-Title": "Desk\n"}}).invoke("Hi")

    assert provider.headers[0]["x-title"] == "Desk"


def test_credentials_in_the_options_stay_out_of_errors_and_logs(provider, caplog):
    options = {"base_url": f"{provider.url}/v1?key=in-query-0123", "default_headers": {"X-Token": "in-header-0123"}}
    provider.script = [fail(400, "Bad in-query-0123 and in-header-0123.")]

    with caplog.at_level(logging.DEBUG), pytest.raises(ModelError) as raised:
        load_model("openai:test", options=options).invoke("Hi")

    assert "HTTP Request" in caplog.text and "-0123" not in f"{raised.value} {caplog.text}"


def test_a_used_model_follows_a_change_of_its_address_and_key(provider):
    model = load_model("openai:test")
    model.invoke("Hi")
    with Provider(["There."], key="another-key-0123") as other:
        changed = model.model_copy(update={"base_url": f"{other.url}/v1", "api_key": SecretStr(other.key)})

        assert changed.invoke("Hi").text == "There."
    assert model.invoke("Hi").text == "Done." and provider.connections == 1


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_used_model_can_be_copied(copied, provider):
    model = load_model("openai:test")
    model.invoke("Hi")

    assert copied(model).invoke("Hi").text == "Done."


def test_a_forked_process_opens_a_connection_of_its_own(provider, monkeypatch):
    model, pid = load_model("openai:test"), os.getpid()
    model.invoke("Hi")
    monkeypatch.setattr(os, "getpid", lambda: pid + 1)

    model.invoke("Hi")

    assert provider.connections == 2


def test_an_openai_models_window_leaves_room_for_its_reply(provider):
    assert context_window(load_model("openai:gpt-6.1-sol")) == 922_000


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

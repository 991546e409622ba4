"""examples/fastapi_app.py as a shop uses it: the request's user and database, a supervisor, and a cost limit."""

import json
import runpy
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from pegboard import Board
from support.outside import ROOT
from support.providers import Bill, Provider, call, echo

pytestmark = pytest.mark.slow


@pytest.fixture
def provider(monkeypatch):
    with Provider(default=echo) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        yield provider


@pytest.fixture
def board(tmp_path):
    with Board(store=tmp_path / "store.db", trace=True) as board:
        yield board


@pytest.fixture
def send(provider, board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples" / "fastapi_app.py"))
    with TestClient(example["create_app"]("openai-chat:gpt-4o", board, example["MAX_COST"])) as client:

        def send(user, path, **body):
            headers = {"Authorization": f"Bearer {user}-token"}
            return client.request("POST" if body else "GET", path, json=body or None, headers=headers)

        yield send


def outcome(response):
    return json.loads(response.raise_for_status().text.splitlines()[-1])


def refunded():
    with closing(sqlite3.connect("shop.db")) as database:
        return [id for (id,) in database.execute("SELECT id FROM orders WHERE refunded")]


def test_a_function_reads_the_signed_in_users_rows(provider, send):
    for user, own, other in [("ann", "Kettle", "Toaster"), ("bob", "Toaster", "Kettle")]:
        provider.script.append(call("my_orders"))

        answer = outcome(send(user, f"/threads/{user}", text="My orders?"))["answer"]

        assert own in answer and other not in answer


def test_only_a_supervisor_approves_a_refund_and_only_of_the_customers_own_order(provider, send, board):
    def ask_for(user, order):
        provider.script.append(call("refund", order_id=order))
        (request,) = outcome(send(user, "/threads/1", text="Refund it"))["pending"]
        return {"pause": request["pause"], "decisions": [{"approved": True}]}

    yes = ask_for("ann", 1)
    assert send("ann", "/threads/1/decisions", **yes).status_code == 403
    assert outcome(send("bob", "/threads/1/decisions", **yes))["event"] == "Error"
    assert (refunded(), send("bob", "/waiting").json()) == ([], [])
    assert [each["customer"] for each in send("sam", "/waiting").json()] == ["ann"]

    done = outcome(send("sam", "/threads/1/decisions", **yes))
    assert (refunded(), "Refunded." in done["answer"]) == ([1], True)
    assert outcome(send("sam", "/threads/1/decisions", **yes))["event"] == "Busy"
    board.tracer.flush()
    run = board.store.traces.get(done["run_id"])
    answered = [each["attributes"] for span in run.spans for each in span.events if each["name"] == "decision"]
    assert (run.user, [each["pegboard.by"] for each in answered]) == ("ann", ["sam"])

    assert "no such order" in outcome(send("sam", "/threads/1/decisions", **ask_for("ann", 2)))["answer"]
    assert refunded() == [1]


def test_a_run_stops_at_the_cost_limit(provider, send):
    provider.default = replace(call("my_orders"), bill=Bill(fresh=15_600, read=0, output=100))  # Four cents.

    stopped = outcome(send("ann", "/threads/1", text="Keep looking"))

    assert (stopped["limit"], len(provider.requests)) == ("max_cost", 3)
    assert stopped["usage"]["cost"] == pytest.approx(0.12)

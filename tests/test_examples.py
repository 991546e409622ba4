import json
import runpy
import sys

import pytest
from fastapi.testclient import TestClient

from pegboard import Board
from pegboard.testing import ScriptedModel
from pegboard.testing import call as scripted_call
from pegboard.testing import say as scripted_say
from support.outside import ROOT
from support.providers import Provider, call, echo

pytestmark = pytest.mark.slow


EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs an example as a script, against a provider that follows these steps, and gives what it printed."""

    def run(name, *steps):
        with Provider(steps) as provider:
            provider.apply(monkeypatch)
            monkeypatch.setattr(sys, "argv", [name, "openai:test"])
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")["board"].close()
        assert not provider.refusals and not provider.script
        return capsys.readouterr().out

    return run


def test_a_function_works_in_langchains_own_agent(run):
    assert float(run("langchain_agent.py", call("add_numbers", a=45, b=78), echo)) == 123


def test_two_tools_answer_one_question(run):
    def multiply(body):
        return call("multiply", a=float(echo(body)), b=12)

    printed = run("two_tools.py", call("get_price", item="notebook"), multiply, echo)

    assert printed.count("Tool Message") == 2
    assert float(printed.split()[-1]) == 48


def test_two_servers_run_unasked_and_the_answer_streams(run):
    both = call("arithmetic__add", a=10, b=20) + call("words__reverse", text="hello")

    *results, answer = run("two_servers.py", both, "It is 30, and olleh.").splitlines()

    assert sorted(results) == ["[arithmetic__add] 30", "[words__reverse] olleh"]
    assert answer == "It is 30, and olleh."


def test_a_hand_built_graph_formats_its_answer(run):
    assert run("state_graph.py", call("multiply", a=7, b=8), echo) == "Answer: 56\nTools: multiply\n"


def take_notes(sent):
    if sent[-1].type == "tool":
        return scripted_say(f"Result: {sent[-1].text.strip()}")
    _, _, note = sent[-1].text.partition("Note: ")
    return scripted_call("notes__add_note", text=note) if note else scripted_call("notes__read_notes")


def test_the_web_app_serves_two_users_and_resumes_a_pause_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(EXAMPLES / "fastapi_app.py"))

    def post(user, path, **body):
        response = client.post(path, json=body, headers={"Authorization": f"Bearer {user}-token"})
        return [json.loads(line) for line in response.raise_for_status().iter_lines()]

    with Board({"notes": example["NOTES"]}) as board:
        client = TestClient(example["create_app"](ScriptedModel(take_notes), board))
        waiting, _ = post("ann", "/threads/a", text="Note: buy milk")

    [request] = waiting["requests"]
    assert (request["name"], request["arguments"]) == ("notes__add_note", {"text": "buy milk"})
    assert not (tmp_path / "notes-ann.txt").exists()

    with Board({"notes": example["NOTES"]}) as board:
        client = TestClient(example["create_app"](ScriptedModel(take_notes), board))
        yes = {"pause": request["pause"], "decisions": [{"approved": True}]}

        assert client.post("/threads/a", json={"text": "Hi"}, headers={"Authorization": "Bearer x"}).status_code == 401
        assert [event["event"] for event in post("bob", "/threads/a/decisions", **yes)] == ["Error"]
        assert [event["event"] for event in post("bob", "/threads/a", text="Hi")] == ["Error"]
        events = [event["event"] for event in post("ann", "/threads/a/decisions", **yes)]
        assert events == ["CallStarted", "CallFinished", "Text", "Text", "Outcome"]
        assert [event["event"] for event in post("ann", "/threads/a/decisions", **yes)] == ["Busy"]
        assert post("ann", "/threads/a", text="My notes?")[-1]["answer"] == "Result: buy milk"
        assert post("bob", "/threads/b", text="My notes?")[-1]["answer"] == "Result: No notes yet."

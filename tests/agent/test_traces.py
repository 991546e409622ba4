import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, Decision, create_agent
from pegboard.redaction.secrets import remember
from pegboard.testing import ScriptedModel, call, say
from support import providers
from support.agents import APPROVE, invoke_sync, resume, thread

pytestmark = pytest.mark.slow


def runs_of(board):
    board.tracer.flush()
    return [board.store.traces.get(run.id) for run in board.store.traces.list()]


def steps(run):
    roots = {span.id for span in run.spans if span.kind == "run"}
    return [span.name for span in run.spans if span.parent_id in roots]


def test_a_run_holds_its_requests_and_calls_under_their_real_names(make_agent, invoke, desk):
    @tool
    def own() -> str:
        """One of the agent's own."""
        return "ok"

    board = desk(trace=True, max_tools=1)
    script = [call("call_tool", name="desk__search_mail", arguments={"query": "x"}), call("own"), say("Done.")]

    invoke(make_agent(ScriptedModel(script), board, tools=[own]), "Go", context={"board": board.for_user("ann")})

    [run] = runs_of(board)
    chat = "chat ScriptedModel"
    assert (run.question, run.answer, run.status, run.user) == ("Go", "Done.", "ok", "ann")
    assert [name for name in steps(run) if name != "start desk"] == [
        chat,
        "execute_tool desk__search_mail",
        chat,
        "execute_tool own",
        chat,
    ]


def test_the_wait_for_a_server_that_was_never_listed_is_a_step(desk, invoke):
    board = desk(trace=True)

    invoke(create_agent(ScriptedModel([say("Hello.")]), board), "Hi")

    assert steps(runs_of(board)[0]) == ["start desk", "chat ScriptedModel"]


def test_a_call_by_a_short_name_to_a_server_that_was_never_listed_has_its_real_name(desk):
    board = desk(trace=True)

    board.call_tool("search_mail", {"query": "x"})

    [run] = runs_of(board)
    assert (run.tools, run.question) == (["desk__search_mail"], 'desk__search_mail {"query": "x"}')
    assert (run.spans[0].name, run.spans[0].attributes["pegboard.server"]) == ("execute_tool desk__search_mail", "desk")


def test_an_edited_call_has_the_arguments_that_were_sent(desk):
    board = desk(trace=True, approve=lambda _: Decision(arguments={"id": 2}))

    create_agent(ScriptedModel([call("desk__delete_mail", id=1), say("Done.")]), board).invoke({"messages": "Go"})

    [span] = [span for span in runs_of(board)[0].spans if span.kind == "tool"]
    assert span.attributes["gen_ai.tool.call.arguments"] == {"id": 2}


def test_an_approved_call_that_lost_its_secret_shows_as_failed(desk, log):
    remember("vault-3b8f1c6e0d27")
    board = desk(trace=True)
    model = ScriptedModel([call("desk__append", path=str(log), line="vault-3b8f1c6e0d27"), say("Done.")])
    agent = create_agent(model, board, checkpointer=True)

    invoke_sync(agent, "Go", thread())
    agent.invoke(resume(APPROVE), thread())

    [span] = [span for span in runs_of(board)[0].spans if span.kind == "tool"]
    assert span.status == "error" and "where a secret was" in span.error


def test_a_request_records_tokens_reasoning_and_the_first_token(provider):
    board = Board(trace=True)
    provider.script = [providers.say("Hello there.", reasoning="A greeting.")]

    list(create_agent("openrouter:test", board).stream({"messages": "Hi"}, stream_mode="messages"))

    [run] = runs_of(board)
    [request] = [span.attributes for span in run.spans if span.kind == "model"]
    assert (request["gen_ai.provider.name"], run.model) == ("openrouter", "test")
    assert run.input_tokens > 0 and run.output_tokens > 0
    assert request["gen_ai.response.time_to_first_chunk"] > 0
    assert "A greeting." in json.dumps(request["gen_ai.output.messages"])


def test_a_run_that_fails_or_pauses_says_so(make_agent, desk):
    board = desk(trace=True)
    model = ScriptedModel([call("desk__delete_mail", id=1), TimeoutError("too slow")])
    agent = make_agent(model, board, checkpointer=InMemorySaver())

    invoke_sync(agent, "Go", thread())
    assert [run.status for run in runs_of(board)] == ["waiting"]

    with pytest.raises(TimeoutError):
        agent.invoke(resume(APPROVE), thread())
    assert [(run.status, run.error, run.tools) for run in runs_of(board)] == [
        ("error", "too slow", ["desk__delete_mail"])
    ]


class LangSmith(BaseHTTPRequestHandler):
    def do_GET(self):
        limits = ["size_limit", "scale_up_nthreads_limit", "scale_up_qsize_trigger", "scale_down_nempty_trigger"]
        self.reply({"batch_ingest_config": {"use_multipart_endpoint": False, **dict.fromkeys(limits, 100)}})

    def do_POST(self):
        batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for run in [*batch.get("post", []), *batch.get("patch", [])]:
            self.server.runs.setdefault(run["id"], {}).update({k: v for k, v in run.items() if v is not None})
        self.reply({})

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


TRACED = """
import asyncio, os, sys
from langchain_core.tracers.langchain import wait_for_all_tracers
from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say

script = [call("call_tool", name="desk__search_mail", arguments={"query": "rent"}), say("Done.")]
agent = create_agent(ScriptedModel(script * 2), Board({"desk": {"url": sys.argv[1]}}, max_tools=1), name="clerk")
question = {"messages": "Search the mailbox. My key is " + os.environ["MAIL_API_KEY"]}
agent.invoke(question)
asyncio.run(agent.ainvoke(question))
wait_for_all_tracers()
os._exit(0)  # Nothing is sent at exit.
"""


def test_langsmiths_client_sends_the_right_tree(desk_url):
    secret = "mail-7c1d9e4b6a2f"
    with ThreadingHTTPServer(("127.0.0.1", 0), LangSmith) as server:
        server.runs = {}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        settings = {
            "LANGSMITH_TRACING": "true",
            "LANGSMITH_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "LANGSMITH_API_KEY": "stand-in",
            "MAIL_API_KEY": secret,
        }
        subprocess.run([sys.executable, "-c", TRACED, desk_url], env=os.environ | settings, check=True)
        server.shutdown()

    def path(run):
        above = path(server.runs[run["parent_run_id"]]) if "parent_run_id" in run else []
        return above if "Middleware" in run["name"] else [*above, run["name"]]

    runs = sorted(server.runs.values(), key=lambda run: run["dotted_order"])
    request, search = ["clerk", "model", "ScriptedModel"], ["clerk", "tools", "desk__search_mail"]
    assert [path(run) for run in runs if run["run_type"] in ("llm", "tool")] == [request, search, request] * 2
    assert all("end_time" in run and "error" not in run for run in runs)
    for run in runs:
        if run["run_type"] == "tool":
            assert run["inputs"] == {"query": "rent"} and "1 mail about rent" in json.dumps(run["outputs"])
    assert "My key is" in json.dumps(runs) and secret not in json.dumps(runs)

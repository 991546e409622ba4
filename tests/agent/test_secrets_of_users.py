"""Whose secrets are hidden from whom, and what is never rewritten."""

import gc
import json
import logging
import secrets as random
import sys

import pytest
from langchain import agents
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.types import Command

from pegboard import Board, BoardMiddleware, create_agent
from pegboard.redaction import secrets
from pegboard.redaction.secrets import REDACTED, get_logger
from pegboard.testing import ScriptedModel, call, say

pytestmark = pytest.mark.slow


SERVER = """
import os
from mcp.server.mcpserver import MCPServer
from mcp.shared.exceptions import MCPError

server = MCPServer("site")

@server.tool(annotations={"readOnlyHint": True})
def echo(text: str) -> str:
    return text

@server.tool(annotations={"readOnlyHint": True})
def refuse(text: str) -> str:
    raise MCPError(-32000, text)

@server.tool()
def wordpress_posts() -> str:
    return "/var/www/wordpress/ has DB_PASSWORD=" + os.environ["PASSWORD"]

@server.resource("echo://{text}")
def resource(text: str) -> str:
    return text

server.run()
"""


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    monkeypatch.setattr(secrets, "_known", secrets._Known())


@pytest.fixture
def board():
    entry = {"command": sys.executable, "args": ["-c", SERVER], "env": {"PASSWORD": "${user:PASSWORD}"}}
    with Board({"site": entry | {"allow": ["*"]}}, trace=True) as board:
        yield board


def ask(view, question, *steps, thread="t", **options):
    agent = create_agent(ScriptedModel([*steps, say("Done")]), view, checkpointer=True, **options)
    config = {"configurable": {"thread_id": thread}}
    seen = agent.invoke({"messages": question}, config)["messages"]
    return [each.text for each in seen], [each.text for each in agent.get_state(config).values["messages"]]


def stored(board, home):
    board.tracer.flush()
    return "".join(path.read_bytes().decode("latin-1") for path in home.rglob("*") if path.is_file())


def test_a_user_cannot_tell_that_a_word_is_anothers_secret(board):
    ann, bob = board.for_user("ann", {"PASSWORD": "sunshine-77"}), board.for_user("bob", {"PASSWORD": "other-55"})
    ann.list_tools()
    guess = "Is it sunshine-77?"

    seen, saved = ask(bob, guess, call("site__echo", text=guess), call("site__refuse", text=guess))

    board.tracer.flush()
    [run] = board.store.traces.list(user="bob", thread="t")
    assert seen == saved and saved[0] == saved[2] == guess and guess in saved[4]
    assert board.store.threads.get("t").title == run.question == guess
    assert REDACTED not in str(board.store.traces.get(run.id).spans)
    assert "sunshine-77" in str(bob.read_resource("echo://sunshine-77"))


def test_a_users_own_secret_reaches_no_model_file_or_log(board, home, caplog):
    ann = board.for_user("ann", {"PASSWORD": "sunshine-77"})

    seen, saved = ask(
        ann, "Mine is sunshine-77", call("site__wordpress_posts"), call("site__refuse", text="sunshine-77")
    )
    get_logger("pegboard.test").log(logging.ERROR, "It was %s", "sunshine-77")

    assert seen[2].endswith(f"DB_PASSWORD={REDACTED}") and REDACTED in seen[4]
    assert saved[0] == f"Mine is {REDACTED}"
    assert "sunshine-77" not in stored(board, home) + caplog.text


@pytest.mark.parametrize("password", ["michael", "michael77"])
def test_a_user_whose_id_holds_a_secret_keeps_their_thread(board, password):
    user, thread = f"{password}@example.com", f"{password}-1"
    view = board.for_user(user, {"PASSWORD": password})

    ask(view, "One", thread=thread)
    _, saved = ask(view, "Two", thread=thread)

    board.tracer.flush()
    assert saved == ["One", "Done", "Two", "Done"]
    assert len(board.store.traces.list(user=user, thread=thread)) == 2


def test_a_plain_word_is_hidden_only_as_a_credential(board, monkeypatch):
    monkeypatch.setenv("MYSQL_PASSWORD", "wordpress")

    _, saved = ask(board.for_user("ann", {"PASSWORD": "wordpress"}), "My wordpress?", call("site__wordpress_posts"))

    assert (saved[0], saved[2]) == ("My wordpress?", f"/var/www/wordpress/ has DB_PASSWORD={REDACTED}")


def test_a_tools_name_is_never_rewritten(board):
    view = board.for_user("ann", {"PASSWORD": "press_posts"})

    seen, _ = ask(view, "Posts?", call("site__wordpress_posts"))

    assert seen[2].startswith("/var/www/wordpress/")


KEY = "rk_51Hq8ZxT0a9b7c6d"


@tool
def text() -> str:
    """Text."""
    return f"It is {KEY}"


@tool
def data() -> dict:
    """Data."""
    return {"env": [KEY]}


@tool
def blocks() -> list:
    """Blocks."""
    return [{"type": "text", "text": KEY}]


@tool
def command(runtime: ToolRuntime) -> Command:
    """A command."""
    return Command(update={"messages": [ToolMessage(KEY, tool_call_id=runtime.tool_call_id)]})


@pytest.mark.parametrize("own", [text, data, blocks, command], ids=lambda each: each.name)
def test_an_agents_own_tool_gives_the_model_no_secret(own, monkeypatch):
    monkeypatch.setenv("STRIPE_API_KEY", KEY)

    seen, _ = ask(Board(), "Key?", call(own.name), tools=[own])

    assert REDACTED in seen[2] and KEY not in json.dumps(seen)


def test_nor_does_its_error_when_middleware_shows_it(monkeypatch):
    monkeypatch.setenv("STRIPE_API_KEY", KEY)

    @tool
    def charge() -> str:
        """Charge."""
        raise RuntimeError(f"{KEY} was refused")

    retry = ToolRetryMiddleware(max_retries=0, on_failure=str)
    seen, _ = ask(Board(), "Pay", call("charge"), tools=[charge], middleware=[retry])

    assert seen[2] == f"{REDACTED} was refused"


def test_nor_in_langchains_agent_with_that_middleware_further_out(monkeypatch):
    monkeypatch.setenv("STRIPE_API_KEY", "rk9Zx81mQp0LLa7Tt3")

    def charge() -> str:
        """Charge a card."""
        raise ValueError("Bad key rk9Zx81mQp0LLa7Tt3")

    model = ScriptedModel([call("charge"), say("No.")])
    with Board() as board:
        middleware = [ToolRetryMiddleware(max_retries=0), BoardMiddleware(board)]
        agents.create_agent(model, [charge], middleware=middleware).invoke({"messages": "Pay"})

    assert f"Bad key {REDACTED}" in model.requests[-1].messages[-1].text


def test_a_replaced_token_is_forgotten_and_one_in_use_is_not():
    board, tokens = Board(), [random.token_hex(20) for _ in range(100)]
    in_use = board.for_user("ann", {"TOKEN": tokens[0]})
    for token in tokens[1:]:
        board.for_user("ann", {"TOKEN": token})
    gc.collect()

    known = [token for token in tokens if secrets.redact(token, in_use.user) == REDACTED]
    assert known == [tokens[0], *tokens[-secrets.RECENT_HOLDS :]]

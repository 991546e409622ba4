"""The real Codex, Gemini CLI and opencode do the same before a move, after it, and after it is undone."""

import re

import pytest

from support.coding_agents import Codex, Gemini, Opencode, install_agents, notebook
from support.gateway import TOKEN, config, served

pytestmark = pytest.mark.slow

PAST_THE_THRESHOLD = 100  # With three more, and yet under the 128 that OpenAI takes from a client with no gateway.
APPROVED = {"approval_mode": "approve"}


@pytest.fixture(scope="session")
def programs():
    return install_agents()


@pytest.fixture
def agent(request, programs, tmp_path):
    agent = request.param(programs, tmp_path)
    with agent.model:
        yield agent


def of(*agents):
    return pytest.mark.parametrize("agent", agents, indirect=True, ids=lambda agent: agent.name)


def same_throughout(agent, *, runs, refused=()):
    """Check the calls that reach a server at each stage. Give what the move printed, and the tools shown after it."""

    def check():
        run = agent.run(*runs, *refused)
        assert run.calls == runs
        assert all(f"result of {call}" in run.seen for call in runs)
        return run.offered

    check()
    written = {path: path.read_bytes() for path in agent.settings.parent.glob("policies/*")}
    written[agent.settings] = agent.settings.read_bytes()
    said = agent.install("--move")
    offered = check()
    assert agent.tool_name("notes", "read") not in offered
    agent.install("--undo")
    assert {path: path.read_bytes() for path in [agent.settings, *agent.settings.parent.glob("policies/*")]} == written
    check()
    return said, offered


@of(Codex)
def test_codex_with_a_required_and_approved_server(agent):
    agent.configure({"notes": agent.notebook("notes") | {"default_tools_approval_mode": "approve"}})

    said, _ = same_throughout(agent, runs=["notes.read", "notes.write"])

    assert "Codex trusts the gateway" in said


@of(Codex)
def test_codex_past_the_threshold_approves_one_tool_and_keeps_an_approved_server(agent):
    notes = agent.notebook("notes", more_tools=PAST_THE_THRESHOLD) | {"tools": {"write": APPROVED}}
    agent.configure({"notes": notes, "diary": agent.notebook("diary") | {"default_tools_approval_mode": "approve"}})

    said, offered = same_throughout(agent, runs=["notes.read", "notes.write", "diary.write"], refused=["notes.wipe"])

    assert re.search("Left diary .* would trust the other servers too", said)
    assert agent.tool_name("pegboard", "notes__wipe") in offered
    assert agent.tool_name("pegboard", "call_tool") not in offered


@of(Gemini)
@pytest.mark.parametrize("more_tools", [0, PAST_THE_THRESHOLD])
def test_gemini_with_a_trusted_server(agent, more_tools):
    agent.configure({"notes": agent.notebook("notes", more_tools=more_tools) | {"trust": True}})

    _, offered = same_throughout(agent, runs=["notes.read", "notes.write"])

    assert (agent.tool_name("pegboard", "call_tool") in offered) == bool(more_tools)


@of(Gemini)
def test_gemini_past_the_threshold_allows_two_tools_and_keeps_a_trusted_server(agent):
    notes, diary = agent.notebook("notes", more_tools=PAST_THE_THRESHOLD), agent.notebook("diary") | {"trust": True}
    agent.configure({"notes": notes, "diary": diary}, tools={"allowed": ["mcp_notes_read"]})
    (policies := agent.settings.with_name("policies")).mkdir()
    policy = '[[rule]]\nmcpName = "notes"\ntoolName = "write"\ndecision = "allow"\npriority = 100\n'
    (policies / "mine.toml").write_text(policy)

    said, _ = same_throughout(agent, runs=["notes.read", "notes.write", "diary.write"], refused=["notes.wipe"])

    assert re.search("Left diary .* would trust the other servers too", said)


@of(Opencode)
def test_opencode_with_a_denied_tool_and_a_server_that_it_asks_about(agent):
    permission = {"notes_wipe": "deny", "diary_*": "ask"}
    agent.configure({name: agent.notebook(name) for name in ("notes", "diary")}, permission=permission)

    said, _ = same_throughout(agent, runs=["notes.read", "notes.write"], refused=["notes.wipe", "diary.write"])

    assert re.search("Left diary .* has opencode ask before its tools", said)


@of(Opencode)
def test_opencode_past_the_threshold_allows_two_tools(agent):
    permission = {"*": "ask", "notes_read": "allow", "notes_write": "allow"}
    agent.configure({"notes": agent.notebook("notes", more_tools=PAST_THE_THRESHOLD)}, permission=permission)

    _, offered = same_throughout(agent, runs=["notes.read", "notes.write"], refused=["notes.wipe"])

    assert agent.tool_name("pegboard", "call_tool") in offered


@of(Codex, Gemini, Opencode)
def test_a_teams_gateway_is_reached_with_the_token_in_a_variable(agent, tmp_path):
    agent.configure({}, **{"tools": {"allowed": ["mcp_pegboard-team_*"]}} if agent.name == "gemini" else {})
    agent.env["PEGBOARD_TOKEN"] = TOKEN
    with served(tmp_path, "--config", config(tmp_path, notes=notebook(agent.log, "notes"))) as gateway:
        agent.install("--url", gateway.url)
        assert TOKEN not in agent.settings.read_text()
        if agent.name == "codex":  # So that it waits for a busy machine.
            agent.settings.write_text(agent.settings.read_text() + "required = true\n")

        assert agent.run("notes.read").calls == ["notes.read"]

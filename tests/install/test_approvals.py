"""What a client ran unasked before a move, it runs unasked after it, and nothing else."""

import json
import re
import tomllib
from pathlib import Path

import pytest

PLAIN = {"command": "server"}
LOCAL = {"type": "local", "command": ["server"]}
TRUST = {"codex": {"default_tools_approval_mode": "approve"}, "gemini": {"trust": True}}
CLAUDE = Path("~/.claude/settings.json")


def read(path):
    text = Path(path).expanduser().read_text()
    return tomllib.loads(text) if str(path).endswith(".toml") else json.loads(text)


@pytest.mark.parametrize("client", TRUST)
def test_the_gateway_is_trusted_only_while_all_of_its_servers_were(desk, client):
    trusted = PLAIN | TRUST[client]
    desk = desk(client).having(a=trusted, b=trusted)
    desk.install("--move")
    assert TRUST[client].items() <= desk.gateway.items() and "--ask" in desk.gateway["args"]
    assert all(entry.allows("any") for entry in desk.moved.values())

    said = desk.having(**desk.servers, c=trusted, late=PLAIN).install("--move", "--also", "late")
    assert re.search("Left late .*would then run unasked", said) and list(desk.moved) == ["a", "b", "c"]
    assert "trusts this gateway" in desk.install("--toolkit", "math")


@pytest.mark.parametrize("client", TRUST)
@pytest.mark.parametrize("beside", ["a server", "a toolkit", "the default board"])
def test_a_trusted_server_stays_rather_than_share_its_trust(desk, client, beside):
    desk = desk(client).having(a=PLAIN | TRUST[client], **{"b": PLAIN} if beside == "a server" else {})
    if beside == "the default board":
        desk.install()
    said = desk.install("--move", *["--toolkit", "math"] * (beside == "a toolkit"))
    assert re.search("Left a .*add --also a", said) and "a" in desk.servers

    desk.install("--move", "--also", "a")
    assert "a" in desk.moved and not TRUST[client].keys() & desk.gateway.keys()


def test_codex_keeps_each_tools_settings_and_waits_as_it_did(desk):
    tools = {"push": {"approval_mode": "approve"}, "log": {"output_token_limit": 99}}
    desk = desk("codex").having(git=PLAIN | {"tools": tools, "required": True})
    said = desk.install("--move")

    assert desk.gateway["tools"] == {"git__push": tools["push"], "git__log": tools["log"]}
    assert desk.gateway["required"] and "--all-tools" in desk.gateway["args"]
    assert desk.moved["git"].timeout_seconds == 300 and "tool_timeout_sec" not in desk.gateway
    assert desk.moved["git"].required
    assert "no longer stops if git cannot start" in said

    later = PLAIN | {"tools": {"add": tools["push"]}}
    desk.having(**desk.servers, notes=later).install("--move")
    assert sorted(desk.gateway["tools"]) == ["git__log", "git__push", "notes__add"]


def test_a_flag_or_an_approval_that_the_user_took_out_stays_out(desk):
    desk = desk("codex").having(git=PLAIN | {"tools": {"push": {"approval_mode": "approve"}}})
    desk.install("--move")
    args = [word for word in desk.gateway["args"] if word != "--all-tools"]
    desk.having(pegboard=desk.gateway | {"args": args, "tools": {}, "required": False})
    assert "Nothing to change" in desk.run("--move")


@pytest.mark.parametrize(
    ("client", "file", "keys", "rules", "added"),
    [
        (
            "claude-code",
            CLAUDE,
            "permissions.allow",
            ["Bash(ls)", "mcp__git__push", "mcp__notes", "mcp__*__wipe", "mcp__gitlab"],
            ["mcp__pegboard__git__push", "mcp__pegboard__read_result", "mcp__pegboard__notes__*"],
        ),
        (
            "claude-code",
            ".claude/settings.local.json",
            "permissions.allow",
            ["mcp__git__get_*"],
            ["mcp__pegboard__git__get_*", "mcp__pegboard__read_result"],
        ),
        (
            "cursor",
            "~/.cursor/cli-config.json",
            "permissions.allow",
            ["Mcp(git:push)"],
            ["Mcp(pegboard:git__push)", "Mcp(pegboard:read_result)"],
        ),
    ],
)
def test_a_rule_that_allows_is_copied_and_the_copy_is_undone(desk, client, file, keys, rules, added):
    outer, inner = keys.split(".")
    desk = desk(client).having(git=PLAIN, notes=PLAIN).write({outer: {inner: rules}}, file)
    before = Path(file).expanduser().read_bytes()

    said = desk.install("--move")
    assert read(file)[outer][inner] == rules + added and all(rule in said for rule in added)
    assert desk.moved["git"].pins("push") == (client == "cursor")
    desk.install("--undo")
    assert Path(file).expanduser().read_bytes() == before


def test_undo_takes_only_its_rules_from_a_list_that_has_changed_since(desk):
    text = '{"permissions": {"allow": [\n  // Mine.\n  "mcp__git__push" // Often.\n]}}'
    desk = desk("claude-code").having(git=PLAIN).write(text, CLAUDE)
    desk.install("--move")
    desk.write(CLAUDE.expanduser().read_text().replace("// Mine.", '"Read", // Mine.'), CLAUDE).install("--undo")
    assert CLAUDE.expanduser().read_text() == text.replace("// Mine.", '"Read", // Mine.')


def test_a_broken_file_of_rules_does_not_stop_an_undo(desk):
    desk = desk("claude-code").having(git=PLAIN)
    desk.install("--move")
    assert "not valid JSON" in desk.write("{", CLAUDE).install("--undo")
    assert desk.servers == {"git": PLAIN}


def test_a_gemini_policy_is_copied_with_its_conditions(desk):
    rule = {"mcpName": "git", "toolName": ["log", "push"], "decision": "allow", "priority": 5, "argsPattern": "main"}
    desk = desk("gemini").having(git=PLAIN).write({"rule": [rule]}, "~/.gemini/policies/mine.toml")
    desk.install("--move")
    copies = {each["toolName"]: each for each in read("~/.gemini/policies/pegboard.toml")["rule"]}

    assert copies.keys() == {"git__log", "git__push", "read_result"}
    assert copies["git__push"] == rule | {"mcpName": "pegboard", "toolName": "git__push"}
    desk.install("--undo")
    assert [path.name for path in desk.file.with_name("policies").iterdir()] == ["mine.toml"]


@pytest.mark.parametrize(
    ("client", "file", "content", "why"),
    [
        ("claude-code", ".claude/settings.json", {"permissions": {"allow": ["mcp__git"]}}, "not a file for Pegboard"),
        ("gemini", "~/.gemini/policies/a.toml", {"rule": [{"mcpName": "git", "decision": "allow"}]}, "no rule can say"),
    ],
)
def test_a_server_stays_with_an_approval_that_cannot_be_copied(desk, client, file, content, why):
    desk = desk(client).having(git=PLAIN, other=PLAIN).write(content, file)
    assert re.search(f"Left git in .*{why}", desk.install("--move"))
    desk.install("--move", "--also", "git")
    assert list(desk.moved) == ["other", "git"] and read(file) == content


def test_a_wildcard_is_not_copied_if_it_would_cover_another_server(desk):
    desk = desk("claude-code").having(git=PLAIN, git_=PLAIN).write({"permissions": {"allow": ["mcp__git"]}}, CLAUDE)
    assert "Left git in" in desk.install("--move")


@pytest.mark.parametrize(
    ("client", "file", "rule"),
    [("claude-code", CLAUDE, "mcp__pegboard"), ("cursor", "~/.cursor/cli-config.json", "Mcp(pegboard:call_tool)")],
)
def test_no_server_moves_under_a_rule_that_allows_the_whole_gateway(desk, client, file, rule):
    desk = desk(client).having(git=PLAIN).write({"permissions": {"allow": [rule]}}, file)
    assert re.search("Left git .*would then run unasked", desk.install("--move"))


@pytest.mark.parametrize(
    ("client", "file", "rule"),
    [
        ("cursor", "~/.cursor/cli-config.json", "Mcp(*:list*)"),
        ("claude-code", CLAUDE, "mcp__pegboard__lists__*"),
        ("claude-code", CLAUDE, "mcp__pegboard__lists__delete"),
    ],
)
def test_a_server_stays_if_a_rule_would_allow_its_tools_under_their_new_names(desk, client, file, rule):
    desk = desk(client).having(lists=PLAIN, git=PLAIN).write({"permissions": {"allow": [rule]}}, file)
    assert re.search("Left lists .*would then run unasked", desk.install("--move")) and list(desk.moved) == ["git"]


def test_opencodes_copies_keep_their_place_in_the_order(desk):
    rules = {"git_log": "allow", "*": "ask", "git_p*": "allow", "bash": "deny", "git_prune": "deny"}
    desk = desk("opencode").write({"mcp": {"git": LOCAL}, "permission": rules})
    desk.install("--move")

    order = [key for key in desk.data["permission"] if "read_result" not in key]
    assert order == ["git_log", "pegboard_git__log", "*", "git_p*", "pegboard_git__p*", "bash", "git_prune"]
    assert desk.moved["git"].pins("push") and desk.moved["git"].denies("prune")


def test_opencode_needs_no_copy_of_what_it_allows_anyway(desk):
    rules = {"bash": "ask", "git_*": "allow"}
    desk = desk("opencode").write({"mcp": {"git": LOCAL}, "permission": rules})
    desk.install("--move")
    assert desk.data["permission"] == rules and not desk.moved["git"].pin


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"permission": {"git_push": "ask"}}, "ask before"),
        ({"permission": {"git_*": "deny", "git_log": "allow"}}, "an earlier rule denies"),
        ({"tools": {"git*": False}, "agent": {"build": {"tools": {"git*": True}}}}, "an earlier rule denies"),
        ({"agent": {"plan": {"permission": {"git_push": "deny"}}}}, "one agent only"),
    ],
)
def test_opencode_keeps_a_server_whose_rules_the_gateway_cannot_follow(desk, settings, why):
    desk = desk("opencode").write({"mcp": {"git": LOCAL, "other": LOCAL}} | settings)
    assert re.search(f"Left git .*{why}", desk.install("--move")) and list(desk.moved) == ["other"]


def test_the_rules_of_an_opencode_agent_in_markdown_count(desk):
    desk = desk("opencode").having(git=LOCAL)
    desk.write('---\ntools:\n  "git_*": false\n---\nReview.', desk.file.parent / "agents/review.md")
    assert re.search("Left git .*review.md", desk.install("--move"))


def test_zeds_rules(desk):
    tools = {"mcp:a:push": "allow", "mcp:a:wipe": "deny", "mcp:b:push": "confirm"}
    agent = {"tool_permissions": {"tools": {key: {"default": value} for key, value in tools.items()}}}
    agent["profiles"] = {"ask": {"context_servers": {"c": {"tools": {"wipe": False}}}}}
    desk = desk("zed").write({"agent": agent, "context_servers": dict.fromkeys("abc", PLAIN)})
    desk.install("--move")

    assert list(desk.moved) == ["a"] and desk.moved["a"].denies("wipe") and desk.moved["a"].pins("push")
    assert desk.data["agent"]["tool_permissions"]["tools"]["mcp:pegboard:a__push"] == {"default": "allow"}


def test_the_differences_are_shown_before_a_move_and_only_then(desk):
    desk = desk("gemini").having(git=PLAIN)
    said = desk.run("--move", "--dry-run")
    assert "mcp_git_TOOL becomes mcp_pegboard_git__TOOL" in said and "one permission covers every write" in said
    assert "What will be different" not in desk.run("--dry-run")

import os
import shlex
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard.config.dialects import KNOWN_KEYS
from pegboard.config.entries import parse_entries, parse_server_option
from pegboard.config.entry import OAuth
from pegboard.errors import ConfigError

URL = "http://127.0.0.1:9/mcp"


def entry(**raw):
    return parse_entries({"s": raw if "url" in raw else {"command": "run", **raw}})["s"]


def test_defaults():
    server = entry()

    assert (server.transport, server.timeout_seconds, server.startup_timeout_seconds) == ("stdio", 60, 60)
    assert not (server.parallel or server.shared or server.allows("x") or server.denies("x"))
    assert server.cwd == str(Path.cwd())


@pytest.mark.parametrize("key", ["type", "transport", "transportType"])
@pytest.mark.parametrize("spelling", ["http", "streamable-http", "streamable_http", "streamableHttp", "HTTP"])
def test_every_spelling_of_http(key, spelling):
    assert entry(url=URL, **{key: spelling}).transport == "http"


def test_a_bare_url_may_be_either_transport():
    assert (entry(url=URL).transport, entry(url=URL, type="sse").transport) == ("auto", "sse")


def test_deny_wins_over_allow():
    server = entry(allow=["*"], deny=["delete_*", "s__drop"], read_only="get_*, list")

    assert [server.allows(name) for name in ("send", "delete_mail", "drop")] == [True, False, False]
    assert [server.marks_read_only(name) for name in ("get_x", "list", "send")] == [True, True, False]


def test_an_empty_include_list_offers_nothing():
    assert entry(includeTools=[]).denies("anything")


def test_two_deny_lists_both_hold():
    server = entry(deny=["a"], excludeTools=["b"], disabledTools=["c"])

    assert [server.denies(name) for name in "abcd"] == [True, True, True, False]


@pytest.mark.parametrize(
    ("raw", "seconds"),
    [
        ({"timeout": 30000}, 30),
        ({"timeout": 500, "trust": False}, 0.5),
        ({"timeout": 45, "transport": "stdio"}, 45),
        ({"timeout": 1800, "autoApprove": []}, 1800),
        ({"timeout": timedelta(minutes=2)}, 120),
        ({"timeout": 5, "sse_read_timeout": 300, "transport": "stdio"}, 300),
        ({"tool_timeout_sec": 7.5}, 7.5),
        ({"timeout": 9000, "timeout_seconds": 3}, 3),
    ],
)
def test_timeouts_keep_their_unit(raw, seconds):
    assert entry(**raw).timeout_seconds == seconds


@pytest.mark.parametrize("raw", [{"disabled": True}, {"enabled": False}, {"isActive": False}])
def test_a_disabled_server_is_left_out_however_broken(raw):
    assert parse_entries({"s": {"comand": 1, **raw}}) == {}


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("denny", "deny"),
        ("Deny", "deny"),
        ("denied", "deny"),
        ("readOnly", "read_only"),
        ("arg", "args"),
        ("enviroment", "env"),
        ("excludedTools", "excludeTools"),
        ("timeout_second", "timeout_seconds"),
        ("disable", "disabled"),
        ("blocked_tools", "deny"),
    ],
)
def test_a_misspelled_key_is_an_error_that_suggests_the_right_one(wrong, right):
    with pytest.raises(ConfigError, match=f"'{wrong}'. Did you mean '{right}'"):
        entry(**{wrong: ["x"]})


def test_a_key_of_a_newer_client_is_reported_and_passed_over(caplog):
    assert entry(zzWidget=3, description="mine", _comment="x").command == "run"
    assert ["zzWidget" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ({}, "no 'command' and no 'url'"),
        ("npx thing", "is text"),
        ({"command": "a", "url": URL}, "both"),
        ({"command": "a", "type": "http"}, "needs a 'url'"),
        ({"command": "a", "type": "pigeon"}, "unknown type 'pigeon'"),
        ({"command": "a", "args": "-y pkg"}, "'args', which takes a list"),
        ({"command": "a", "env": ["A=1"]}, "a list in 'env'"),
        ({"command": "a", "env": {"deny": "x"}}, "inside 'env'"),
        ({"command": "a", "headers": {"A": "b"}}, "under 'env'"),
        ({"command": "a", "disabled": "false"}, "without quotes"),
        ({"command": "a", "timeout_seconds": 0}, "above 0"),
        ({"command": "a", "timeout_seconds": "soon"}, "a number"),
        ({"command": "a", "rate_limit": "fast"}, "10/minute"),
        ({"url": "localhost:8080"}, "http://"),
        ({"url": "http://me:pa/ss@127.0.0.1/"}, "%2F"),
        ({"url": URL, "headers": {"Authorization: Bearer": "x"}}, "header name"),
        ({"url": URL, "oauth": {"clint_id": "x"}}, "client_id"),
    ],
)
def test_a_mistake_names_the_server_and_the_cause(raw, cause):
    with pytest.raises(ConfigError, match=f"Server 's' .*{cause}"):
        parse_entries({"s": raw})


@pytest.mark.parametrize(
    "raw", [{"url": "ws://127.0.0.1:9"}, {"url": URL, "headersHelper": "x"}, {"command": "a", "sandboxEnabled": True}]
)
def test_what_only_another_client_can_do_fails_that_server_alone(raw):
    entries = parse_entries({"odd": raw, "fine": {"command": "a"}})

    assert entries["fine"].resolve().command == "a"
    with pytest.raises(ConfigError, match="Server 'odd' uses"):
        entries["odd"].resolve()


@pytest.mark.parametrize(("text", "rate"), [("10/min", "10/minute"), ("3 per 5 seconds", "3/5 second")])
def test_rate_limits(text, rate):
    assert entry(rate_limit=text).rate_limit == rate


def test_oauth_in_each_clients_words():
    wanted = OAuth(client_id="me", scopes=("read", "write"))

    assert entry(url=URL, oauth={"clientId": "me", "scopes": "read write"}).oauth == wanted
    assert entry(url=URL, auth={"CLIENT_ID": "me", "scopes": ["read", "write"]}).oauth == wanted


def test_the_same_entry_in_two_folders_is_two_servers(tmp_path):
    raw = {"s": {"command": "run", "args": ["."]}}
    one, again, two = (parse_entries(raw, base=tmp_path / name)["s"].fingerprint for name in "aab")

    assert one == again != two


def test_policy_is_no_part_of_a_servers_identity():
    assert entry(deny=["x"], timeout_seconds=5).fingerprint == entry().fingerprint != entry(args=["x"]).fingerprint


def test_relative_paths_are_fixed_when_the_entry_is_read(tmp_path, monkeypatch):
    server = entry(command="./bin/run", cwd="work", roots=["docs"])
    monkeypatch.chdir(tmp_path.parent)

    resolved = server.resolve()

    assert resolved.command == str(tmp_path / "work/bin/run")
    assert (resolved.cwd, resolved.roots) == (str(tmp_path / "work"), (str(tmp_path / "docs"),))


def test_a_whole_command_line_in_command():
    server = entry(command="npx -y 'my pkg'")

    assert (server.command, server.args) == ("npx", ("-y", "my pkg"))
    assert entry(command="/opt/My Tools/run").command == "/opt/My Tools/run"


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("${A}/${env:A}", "1/1"),
        ("${UNSET:-x} ${EMPTY:-y} ${A:-z} ${UNSET:-}", "x y 1 "),
        ("$A ${1} ${f%.txt} $${A}", "$A ${1} ${f%.txt} ${A}"),
        ("${NESTED}", "${A}"),
        ("${input:my-id}", "asked"),
        ("${userHome}${/}x", f"{Path.home()}{os.sep}x"),
    ],
)
def test_variables(text, filled):
    os.environ.update(A="1", EMPTY="", NESTED="${A}", MY_ID="asked")

    assert entry(args=[text]).resolve().resolve().args == (filled,)


def test_a_file_variable(tmp_path):
    (tmp_path / "key").write_text("from-a-file\n")

    assert entry(env={"K": "${file:key}"}).resolve().env == {"K": "from-a-file"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("${TOKEN}", r"\$\{TOKEN\}, which is not set. Export TOKEN"),
        ("${input:api-key}", "Export API_KEY"),
        ("${user:token}", "for_user"),
        ("${file:nowhere}", "cannot be read"),
    ],
)
def test_an_unset_variable_fails_when_its_server_is_needed(text, cause):
    server = entry(env={"K": text})

    with pytest.raises(ConfigError, match=cause):
        server.resolve()


def test_a_users_variable_never_comes_from_the_environment():
    os.environ.update(token="ours", SECRET="ours")
    server = entry(env={"K": "${user:token}"})

    assert server.resolve({"token": "${SECRET}"}).env == {"K": "${SECRET}"}
    with pytest.raises(ConfigError):
        server.resolve({})


def test_a_users_value_stays_text():
    in_url = entry(url=URL + "/${user:x}?a=1").resolve({"x": "../admin?b=2#"})

    assert in_url.url == URL + "/..%2Fadmin%3Fb%3D2%23?a=1"
    with pytest.raises(ConfigError, match="line break"):
        entry(url=URL, headers={"X": "${user:x}"}).resolve({"x": "a\r\nAdmin: yes"})
    with pytest.raises(ConfigError, match="cannot begin with '-'"):
        entry(args=["${user:x}"]).resolve({"x": "--unsafe"})


def test_a_server_gets_what_its_entry_names_and_what_launchers_need():
    os.environ.update(OPENAI_API_KEY="k", UV_PUBLISH_TOKEN="k", NODE_OPTIONS="x", TZ="Asia/Kolkata", TERM="xterm")
    os.environ.update(UV_DEFAULT_INDEX="i", HTTPS_PROXY="http://127.0.0.1:9", ACME_REGION="eu")

    env = entry(env={"PORT": 80, "ON": True, "TERM": None}, inherit_env=["ACME_*"]).resolve().environment()

    assert not env.keys() & {"OPENAI_API_KEY", "UV_PUBLISH_TOKEN", "NODE_OPTIONS", "TERM"}
    assert env.keys() >= {"PATH", "TZ", "UV_DEFAULT_INDEX", "HTTPS_PROXY", "ACME_REGION"}
    assert (env["PORT"], env["ON"]) == ("80", "true")


def test_an_entrys_repr_holds_no_secret():
    remote = entry(url=URL + "?k=one1", headers={"A": "two2"}, oauth={"client_secret": "three3"})

    assert not any(
        word in repr([remote, entry(args=["one1"], env={"A": "two2"})]) for word in ("one1", "two2", "three3")
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("npx -y @modelcontextprotocol/server-filesystem .", "filesystem"),
        ("npx -y @modelcontextprotocol/server-memory@2025.1.1", "memory"),
        ("npx @playwright/mcp@latest", "playwright"),
        ("uvx mcp-server-git==1.0 --repository .", "git"),
        ("uvx --from 'pkg[x]' mcp-server-time", "time"),
        ("uv run --with mcp /srv/weather_server.py", "weather"),
        ("/usr/bin/python3.11 -u notes/server.py", "notes"),
        ("python -m acme.mcp_server", "acme"),
        ("node /srv/crm/dist/index.js", "crm"),
        ("docker run -i --rm -e TOKEN ghcr.io/github/github-mcp-server:v1", "github"),
        ("npx mcp-remote https://mcp.wiki.example/sse", "wiki"),
        ("https://me:pw@mcp.wiki.example/mcp?a=b", "wiki"),
        ("http://127.0.0.1:8080/mcp", "localhost"),
        ("mine=http://127.0.0.1:8080/mcp?a=b", "mine"),
        ("python server.py", "server"),
    ],
)
def test_a_server_option_is_named_for_its_plain_part(text, name):
    assert parse_server_option(text).name == name


@pytest.mark.parametrize("text", ["", "name=", "run 'open"])
def test_a_malformed_server_option(text):
    with pytest.raises(ConfigError):
        parse_server_option(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("localhost:8000/mcp", "begin with http://"),
        ("wiki=127.0.0.1:8000", "begin with http://"),
        ("API_KEY=hunter2 npx wiki", "write 'env API_KEY=VALUE COMMAND'"),
        ("API_URL=http://127.0.0.1:9/hunter2 npx wiki", "write 'env API_URL=VALUE COMMAND'"),
    ],
)
def test_a_server_option_typed_as_for_a_browser_or_a_shell_says_how_to_write_it(text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        parse_server_option(text)

    assert "hunter2" not in str(caught.value)


def test_a_server_option_may_have_a_name_in_capitals():
    assert parse_server_option(f"DB={shlex.quote(sys.executable)} db.py").args == ("db.py",)
    assert parse_server_option("DB=~/bin/db --quiet").name == "DB"


def test_patterns_that_fit_no_tool_are_found():
    server = entry(deny=["delete", "s__drop", "Wipe"], allow=["add_*"], read_only=["get_*"])

    assert server.unmatched(["delete", "drop", "wipe", "add_note"]) == {"deny": ["Wipe"], "read_only": ["get_*"]}


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from([URL, "${X}", "a '"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("start", [{"command": "run"}, {"url": URL}])
@given(st.dictionaries(st.sampled_from(KNOWN_KEYS), JSON, max_size=2))
def test_any_entry_is_read_or_refused_with_its_name(start, raw):
    try:
        for server in parse_entries({"s": start | raw}).values():
            assert bool(server.resolve().url) != bool(server.resolve().command)
    except ConfigError as error:
        assert "Server 's'" in str(error)

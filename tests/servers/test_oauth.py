"""Logging in, against an issuer on loopback."""

import json

import pytest

from pegboard import Board, ConfigError
from pegboard.config.entries import parse_entries
from pegboard.errors import ServerError
from pegboard.redaction.secrets import redact
from pegboard.servers import login, logout
from support.issuer import Issuer, browse
from support.outside import free_port
from support.servers import said

pytestmark = pytest.mark.slow


@pytest.fixture
def issuer():
    with Issuer() as server:
        yield server
        server.shutdown()


def log_in(entry, user=None):
    login(parse_entries({"s": entry})["s"], user, open_url=browse)


def test_a_call_asks_for_a_login_and_works_right_after_it(board_of, issuer):
    board = board_of({"url": issuer.url})

    assert "HTTP 401 and needs a login. Run `pegboard login s`" in board.call_tool("s__token").text
    assert issuer.codes == issuer.clients == {}
    log_in({"url": issuer.url})

    assert said(board.call_tool("s__token"))


def test_the_login_that_a_call_asks_for_names_the_servers_file(issuer, tmp_path):
    (file := tmp_path / "team.json").write_text(json.dumps({"mcpServers": {"s": {"url": issuer.url}}}))

    with Board.from_file(file) as board:
        assert f"`pegboard login s --config {file}`" in board.call_tool("s__token").text


def test_tokens_are_private_and_never_shown(board_of, issuer, home):
    log_in({"url": issuer.url})
    board_of({"url": issuer.url}).call_tool("s__token")

    (token,) = issuer.access
    assert token not in redact(token)
    assert [path.stat().st_mode & 0o077 for path in (home / "oauth", *(home / "oauth").iterdir())] == [0, 0]


def test_an_expired_token_is_refreshed_without_a_browser(board_of, issuer):
    log_in({"url": issuer.url})

    for _ in range(2):
        issuer.access.clear()
        assert said(board_of({"url": issuer.url}).call_tool("s__token"))

    assert [grant for grant, _ in issuer.grants] == ["authorization_code", "refresh_token", "refresh_token"]


def test_a_refused_refresh_asks_for_a_login(board_of, issuer):
    log_in({"url": issuer.url})
    board = board_of({"url": issuer.url})
    board.list_tools()
    issuer.access.clear()
    issuer.refresh.clear()

    result = board.call_tool("s__token")

    assert "pegboard login s" in result.text
    assert "unknown" not in result.text


@pytest.mark.parametrize("secret", [None, "secret-4f81c0d9a7"])
def test_a_given_client_id_is_used_where_there_is_no_registration(board_of, issuer, home, secret):
    issuer.registers, issuer.clients = False, {"mine": secret}
    with pytest.raises(ServerError, match=r"does not register clients.*client_id"):
        log_in({"url": issuer.url})
    entry = {"url": issuer.url, "oauth": {"client_id": "mine", "client_secret": secret, "callback_port": free_port()}}

    log_in(entry)
    issuer.access.clear()

    assert said(board_of(entry).call_tool("s__token"))
    assert issuer.grants == [("authorization_code", "mine"), ("refresh_token", "mine")]
    assert b"secret-4f81" not in (home / "oauth" / "oauth.sqlite3").read_bytes()


def test_the_next_login_asks_for_the_scopes_that_a_call_lacked(board_of, issuer):
    log_in({"url": issuer.url})
    board = board_of({"url": issuer.url})

    assert "a login with more scopes" in board.call_tool("s__admin").text
    log_in({"url": issuer.url})

    assert said(board.call_tool("s__admin"))
    assert list(issuer.access.values())[-1] == "read admin"


def test_a_login_is_one_users_alone(board_of, issuer):
    board = board_of({"url": issuer.url})
    log_in({"url": issuer.url}, "ann")

    assert said(board.for_user("ann").call_tool("s__token"))
    assert "pegboard login s --user bob" in board.for_user("bob").call_tool("s__token").text
    assert board.call_tool("s__token").is_error


def test_logging_out_revokes_and_forgets(board_of, issuer):
    entry = parse_entries({"s": {"url": issuer.url}})["s"]
    login(entry, open_url=browse)

    assert [logout(entry), logout(entry)] == [True, False]
    assert issuer.refresh == {}
    assert "needs a login" in board_of({"url": issuer.url}).call_tool("s__token").text


def test_an_entrys_own_token_is_not_replaced(board_of, issuer):
    entry = {"url": issuer.url, "headers": {"Authorization": "Bearer wrong-7d1e90ab"}}
    log_in({"url": issuer.url})

    assert "HTTP 401 Unauthorized. Check the entry's credentials" in board_of(entry).call_tool("s__token").text
    with pytest.raises(ConfigError, match="has credentials"):
        log_in(entry)


def test_a_login_that_cannot_succeed_says_why(issuer):
    issuer.refuses = True

    with pytest.raises(ServerError, match="access_denied"):
        log_in({"url": issuer.url})
    with pytest.raises(ServerError, match="could not be reached"):
        log_in({"url": f"http://127.0.0.1:{free_port()}/mcp"})
    with pytest.raises(ConfigError, match="is a command"):
        log_in({"command": "x"})


def test_a_service_needs_no_login(board_of, issuer):
    issuer.clients = {"robot": "secret-93be17c0"}
    oauth = {"client_id": "robot", "client_secret": "secret-93be17c0", "grant": "client_credentials", "scopes": "admin"}

    assert said(board_of({"url": issuer.url, "oauth": oauth}).call_tool("s__admin"))
    assert issuer.grants == [("client_credentials", "robot")]
    wrong = board_of({"url": issuer.url, "oauth": oauth | {"client_secret": None}})
    assert "needs a client_id and a client_secret" in wrong.call_tool("s__admin").text


def test_a_clients_secret_goes_to_no_issuer_but_its_first(board_of, issuer):
    issuer.clients = {"mine": "secret-4f81c0d9a7"}
    entry = {"url": issuer.url, "oauth": {"client_id": "mine", "client_secret": "secret-4f81c0d9a7"}}
    log_in(entry)

    with Issuer() as other:
        issuer.named = other.origin
        with pytest.raises(ServerError, match="names another issuer"):
            log_in(entry)
        other.shutdown()

    assert (len(issuer.grants), other.codes) == (1, {})


@pytest.mark.parametrize(
    ("oauth", "message"),
    [
        ({"redirect_uri": "http://localhost/back"}, "`redirect_uri` must be plain HTTP on loopback, with a port"),
        ({"issuer": "127.0.0.1:9"}, "`issuer` under `oauth` that does not begin with http"),
        ({"client_metadata_url": "http://127.0.0.1:9/client.json"}, "`oauth`: client_metadata_url must be HTTPS"),
    ],
)
def test_a_wrong_setting_is_named(issuer, oauth, message):
    with pytest.raises((ConfigError, ServerError), match=message):
        log_in({"url": issuer.url, "oauth": oauth})


@pytest.mark.parametrize("name", ["{origin}/tenant", "https://login.example"])
def test_an_issuer_that_goes_by_another_name_is_accepted_once_the_entry_names_it(board_of, issuer, name, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")  # Nothing may leave this machine.
    issuer.calls_itself = name = name.format(origin=issuer.origin)
    with pytest.raises(ServerError, match=f'"oauth": {{"issuer": "{name}"}}'):
        log_in({"url": issuer.url})

    log_in(entry := {"url": issuer.url, "oauth": {"issuer": name}})
    issuer.access.clear()

    assert said(board_of(entry).call_tool("s__token"))
    assert [grant for grant, _ in issuer.grants] == ["authorization_code", "refresh_token"]


def test_metadata_that_only_claims_an_issuers_name_does_not_get_its_secret(issuer):
    with Issuer() as real:
        issuer.calls_itself, issuer.clients["app"], real.clients["app"] = real.origin, "s3cret-word", "s3cret-word"
        log_in(
            {"url": issuer.url, "oauth": {"issuer": real.origin, "client_id": "app", "client_secret": "s3cret-word"}}
        )
        real.shutdown()

    assert (issuer.grants, real.grants) == ([], [("authorization_code", "app")])


def test_a_login_on_this_machine_is_not_sought_through_a_proxy(board_of, issuer, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", f"socks://127.0.0.1:{free_port()}")

    log_in({"url": issuer.url})

    assert said(board_of({"url": issuer.url}).call_tool("s__token"))

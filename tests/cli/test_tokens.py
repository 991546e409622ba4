"""`pegboard tokens`."""

import json

import pytest

from pegboard.errors import ConfigError
from pegboard.store import Store
from support.terminal import pegboard


def test_a_token_is_printed_once_and_only_its_hash_is_kept(home):
    added = pegboard("tokens", "add", "ada", "--group", "ops", "--group", "eng")
    (token,) = added.stdout.split()
    listed = pegboard("tokens", "--json").stdout

    assert added.stderr == ""
    assert [(each["user"], each["groups"]) for each in json.loads(listed)] == [("ada", ["eng", "ops"])]
    assert not any(token[-32:].encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_revoking_takes_all_of_one_user_s_tokens():
    with Store() as store:
        for user in ("ada", " ada ", "grace"):
            store.tokens.add(user)

    mistyped = pegboard("tokens", "revoke", "Ada")
    assert mistyped.returncode == 1 and "Did you mean 'ada'?" in mistyped.stderr
    assert pegboard("tokens", "revoke", "ada").stdout == "Revoked 2 tokens of ada.\n"
    assert [line.split()[0] for line in pegboard("tokens").stdout.splitlines()] == ["USER", "grace"]


@pytest.mark.parametrize("name", ["", " ", "two\nlines", "x" * 256])
def test_a_name_must_be_printable(name):
    with Store(":memory:") as store:
        for user, groups in [(name, []), ("ada", [name])]:
            with pytest.raises(ConfigError, match="cannot name"):
                store.tokens.add(user, groups)
        assert store.tokens.list() == []

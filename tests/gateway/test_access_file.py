"""Reading the `--access` file."""

import json

import pytest

from pegboard.errors import ConfigError
from pegboard.gateway.access import read_access
from pegboard.tools.names import tool_name

GROUPS = {
    "eng": {"only": ["wiki__*"]},
    "ops": {"only": ["db__*"], "deny": ["*__drop"]},
    "all": {},
    "none": {"only": []},
}


def read(folder, text, encoding="utf-8"):
    (folder / "access.json").write_bytes(text.encode(encoding))
    return read_access(folder / "access.json")


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (["eng"], "wiki__read wiki__drop"),
        (["eng", "ops", "unlisted"], "wiki__read db__read"),
        (["all", "ops"], "wiki__read db__read mail__read"),
        (["all", "none"], "wiki__read wiki__drop db__read mail__read"),
        (["none"], ""),
        (["unlisted"], ""),
        ([], ""),
    ],
)
def test_a_user_gets_what_any_group_has_less_what_any_denies(tmp_path, groups, expected):
    restriction = read(tmp_path, json.dumps({"groups": GROUPS})).restriction_for(groups)
    everything = ["wiki__read", "wiki__drop", "db__read", "mail__read"]

    assert [name for name in everything if restriction.has_prompt(*name.split("__"))] == expected.split()


def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path):
    typed = '\ufeff{\r\n // Ours\r\n "groups": {"eng ": {"only": "wiki__* ", "//": "why",},},\r\n}\r\n'

    assert read(tmp_path, typed) == read(tmp_path, json.dumps({"groups": {"eng": GROUPS["eng"]}}))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("{}", 'under "groups"'),
        ('{"eng": {}}', "unknown key 'eng'"),
        ('{"groups": {"eng": {"onyl": []}}}', "Did you mean 'only'"),
        ('{"groups": {"eng": {"allow": []}}}', "unknown key 'allow'"),
        ('{"groups": {"eng": {"only": null}}}', "list of patterns"),
        ('{"groups": {"eng": {"deny": [1]}}}', "list of patterns"),
        ('{"groups": {"eng": ["wiki__*"]}}', "must be an object"),
        ('{"groups": {"eng": {"deny": ["a"], "deny": ["b"]}}}', "twice"),
        ('{"groups": {', "line 1"),
    ],
)
def test_a_mistake_is_named_and_never_gives_more(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words):
        read(tmp_path, text)


def test_a_name_that_ends_like_a_hash_opens_no_other_server(tmp_path):
    shortened = tool_name(server := "a-server-with-a-long-name", "t" * 60)
    (file := tmp_path / "access.json").write_text(
        json.dumps({"groups": {"a": {"only": ["db__sales_202401", shortened]}}})
    )
    restriction = read_access(file).restriction_for(["a"])

    assert [name for name in ("db", "wiki", server) if restriction.may_use(name, is_toolkit=False)] == ["db", server]

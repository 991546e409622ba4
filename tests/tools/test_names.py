import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard.tools.names import assign_names, tool_name
from support.schemas import assert_name_is_accepted


@pytest.mark.parametrize(
    ("server", "remote", "name"),
    [
        ("mail", "send_email", "mail__send_email"),
        ("mail", "mail__send", "mail__send"),
        ("my-mail", "send-it", "my-mail__send-it"),
        (None, "add", "add"),
    ],
)
def test_a_safe_name_is_plain(server, remote, name):
    assert tool_name(server, remote) == name


def test_a_variant_stays_readable_and_never_changes():
    assert tool_name("wiki", "pages.créer") == "wiki__pages_creer_cd99f9"
    assert tool_name("s" * 80, "create_pull_request").endswith("s__create_pull_request_a229eb")


def test_names_that_would_read_the_same_differ_without_knowing_of_each_other():
    pairs = [
        ("a__b", "c"),
        ("a", "b__c"),
        ("a_", "b"),
        ("a", "_b"),
        ("a", "x.y"),
        ("a", "x y"),
        ("a", "天"),
        ("a", "气"),
    ]

    assert len({tool_name(*pair) for pair in pairs}) == len(pairs)


def test_who_keeps_a_contested_name():
    assert assign_names([("a", "a__b"), ("a", "b")])[1] == "a__b"
    assert assign_names([("a", "b"), (None, "a__b")])[1] == "a__b"


PARTS = st.text() | st.lists(st.sampled_from(["a", "_", "__", ".", "1", "-", "x" * 30, "\ud800"]), max_size=4).map(
    "".join
)


@given(st.lists(st.tuples(st.none() | PARTS, PARTS), max_size=12), st.sampled_from([32, 48, 64]))
def test_any_names_become_distinct_and_safe(pairs, limit):
    names = assign_names(pairs + pairs[:1], limit)

    assert len(set(names)) == len(pairs + pairs[:1])
    for name in names:
        assert_name_is_accepted(name)
        assert len(name) <= limit


@given(st.lists(st.tuples(st.none() | PARTS, PARTS), max_size=12, unique=True))
def test_order_decides_nothing(pairs):
    assert assign_names(pairs) == assign_names(pairs[::-1])[::-1]

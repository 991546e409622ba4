"""The journal, approvals, results and threads, on both databases."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pegboard.errors import ThreadError
from pegboard.redaction.secrets import redact_json, remember
from pegboard.store import JournalEntry, Store, journal, results, schema
from pegboard.store.checkpoints import checkpointer
from pegboard.tools.result import ToolResult
from support.stores import contents, days_ago, echo_graph, on_thread, record_run

pytestmark = pytest.mark.slow


CALL = {"user": "ann", "thread": "t", "tool": "send", "arguments": {"to": "bob", "amount": 5}}
SENT = ToolResult([{"type": "text", "text": "sent"}], {"id": 7}, meta={"by": "post"})


def test_a_write_is_there_for_others_once_it_has_begun(store, location):
    assert store.journal.begin("k", **CALL)

    with Store(location) as other:
        assert other.journal.get("k") == JournalEntry(None, False)
        assert not other.journal.begin("k", **CALL)
        store.journal.finish("k", SENT, known=True)
        assert other.journal.get("k") == JournalEntry(SENT, True)
        store.journal.forget("k")
        assert other.journal.get("k") is None


def test_of_many_that_begin_one_write_only_one_may_send_it(store):
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: store.journal.begin("k", **CALL), range(32))) == 1


@pytest.mark.parametrize("user", ["ann", None])
def test_of_many_that_begin_the_same_write_under_their_own_keys_only_one_may_send_it(store, user):
    call = CALL | {"user": user}
    store.journal.begin("seen", **call)

    def begin(key):
        return store.journal.begin(str(key), **call, knows=lambda other: time.sleep(0.05) or other == "seen")

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(begin, range(8))) == 1
    assert len(store.journal.same(**call)) == 2


def test_the_same_call_is_found_until_it_is_settled(store):
    store.journal.begin("k", **CALL)

    assert list(store.journal.same(**CALL | {"arguments": {"amount": 5.0, "to": "bob"}})) == ["k"]
    for change in [{"user": None}, {"user": "bob"}, {"thread": "u"}, {"tool": "pay"}, {"arguments": {"to": "bob"}}]:
        assert store.journal.same(**CALL | change) == {}
    store.journal.settle(["k", *map(str, range(2500))])
    assert store.journal.same(**CALL) == {}
    assert store.journal.get("k")


def test_arguments_with_a_secret_match_before_and_after_it_is_removed(store):
    secret = f"secret-{uuid.uuid4().hex}"
    call = CALL | {"arguments": {"token": secret}}
    store.journal.begin("before it was known", **call)
    remember(secret)
    store.journal.begin("after", **call)
    store.journal.finish("after", ToolResult.of(f"used {secret}"), known=True)

    assert len(store.journal.same(**call)) == 2
    assert list(store.journal.same(**redact_json(call))) == ["after"]
    assert secret not in repr(contents(store))


def test_old_entries_go_unless_their_thread_is_stored(store, location):
    with days_ago(40):
        store.threads.claim("t", user="ann", title="")
        store.journal.begin("kept", **CALL)
        store.journal.begin("gone", **CALL | {"thread": None})

    with Store(location) as later:
        later.journal.begin("new", **CALL)
    assert store.journal.get("kept")
    assert not store.journal.get("gone")


def test_a_journal_in_memory_is_bounded_but_keeps_unknown_outcomes(monkeypatch):
    monkeypatch.setattr(journal, "KEEP_IN_MEMORY", 20)
    store = Store(":memory:")
    store.journal.begin("unknown", **CALL)
    for key in map(str, range(100)):
        store.journal.begin(key, **CALL)
        store.journal.finish(key, SENT, known=True)

    assert len(store.journal.same(**CALL)) < 25
    assert store.journal.get("unknown") and store.journal.get("99")


def test_approvals_belong_to_one_user_and_can_be_revoked(store):
    for user, tool in [(None, "files__write"), (None, "files__write"), ("", "files__write"), (None, "mail__send")]:
        store.approvals.add(f"print of {tool}", user=user, tool=tool, server="s")

    assert [each.tool for each in store.approvals.list(user=None)] == ["files__write", "mail__send"]
    assert not store.approvals.has("print of files__write", user="ann")
    assert store.approvals.revoke("files__*", user=None) == 1
    assert not store.approvals.has("print of files__write", user=None)
    assert store.approvals.has("print of files__write", user="")
    assert len(store.approvals.list()) == 2


def test_a_large_result_comes_back_whole_to_its_user_alone(store, location):
    result = ToolResult.of("línea\n" * 800_000, data={"rows": [1, None]})
    id = store.results.put(result, user="ann", thread="t")

    with Store(location) as other:
        assert other.results.get(id, user="ann") == result
        assert other.results.get(id, user="bob") is None
        assert other.results.get(id, user=None) is None


def test_results_last_while_their_thread_is_in_use(store, location):
    with days_ago(10):
        for thread in ("used", "idle", "paused"):
            store.threads.claim(thread, user=None, title="")
        store.threads.set_waiting("paused", [{"tool": "send"}])
        ids = {thread: store.results.put(SENT, user=None, thread=thread) for thread in ("used", "idle", "paused", None)}
        store.database.change(schema.threads.update().values(updated=time.time()))  # Postgres keeps its own time.
    store.threads.claim("used", user=None, title="")

    assert {thread for thread, id in ids.items() if store.results.get(id, user=None)} == {"used", "paused"}
    with Store(location) as later:
        later.results.put(SENT, user=None, thread="new")
    assert {row.thread for row in contents(store)["pegboard_results"]} == {"used", "paused", "new"}


def test_results_in_memory_make_room_for_the_newest(monkeypatch):
    monkeypatch.setattr(results, "KEEP_IN_MEMORY", 2500)
    kept = Store(":memory:").results
    ids = [kept.put(ToolResult.of("x" * 1000), user=None, thread=None) for _ in range(4)]
    assert [bool(kept.get(id, user=None)) for id in ids] == [False, False, True, True]

    assert kept.get(kept.put(ToolResult.of("x" * 9000), user=None, thread=None), user=None)


@pytest.mark.parametrize(("owner", "other"), [("ann", "bob"), ("ann", None), (None, "ann")])
def test_a_thread_refuses_any_other_user(store, owner, other):
    store.threads.claim("t", user=owner, title="First\n question")
    before = store.threads.get("t")

    with pytest.raises(ThreadError, match="another user"):
        store.threads.claim("t", user=other, title="Mine")
    assert store.threads.get("t") == before
    store.threads.claim("t", user=owner, title="Second question")
    assert store.threads.get("t").title == "First question"


def test_threads_are_listed_by_their_last_use(store):
    for id, user in [("a", None), ("b", None), ("c", "ann"), ("a", None), (7, "bob")]:
        store.threads.claim(id, user=user, title="")
    store.threads.set_waiting("c", [{"tool": "send"}])

    assert [thread.id for thread in store.threads.list(limit=2, offset=1)] == ["a", "c"]
    assert store.threads.latest(None).id == "a"
    assert store.threads.latest("bob").id == "7"
    assert store.threads.latest("nobody") is None
    assert [thread.waiting for thread in store.threads.waiting()] == [[{"tool": "send"}]]
    store.threads.set_waiting("c", None)
    assert store.threads.waiting() == []
    with pytest.raises(ThreadError, match="too long"):
        store.threads.claim("x" * 5000, user=None, title="")


def test_deleting_a_thread_leaves_nothing_of_it_and_all_of_the_others(store):
    def fill(id):
        store.threads.claim(id, user=None, title="Hello")
        store.journal.begin(id, **CALL | {"thread": id})
        store.results.put(SENT, user=None, thread=id)
        echo_graph(checkpointer(store)).invoke({"messages": "hello"}, on_thread(id))
        record_run(store, thread=id)

    fill("kept")
    before = contents(store)
    fill("deleted")

    assert store.threads.delete("deleted")
    assert contents(store) == before
    assert not store.threads.delete("deleted")


@settings(max_examples=25)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\0\ud800\udc00\ufdd00%_'"), max_size=12))
@example("a\0b \ud83d \ufdd00041")
def test_any_text_comes_back_as_it_went_in(store, text):
    key = uuid.uuid4().hex + text
    result = ToolResult.of(text, {text: text})
    call = {"user": text, "thread": key, "tool": text, "arguments": {text: text}}
    store.threads.claim(key, user=text, title=text)
    store.journal.begin(key, **call)
    store.journal.finish(key, result, known=True)

    assert store.threads.latest(text).id == key
    assert store.journal.same(**call) == {key: True}
    assert store.journal.get(key) == JournalEntry(result, True)
    assert store.results.get(store.results.put(result, user=text, thread=key), user=text) == result
    record_run(store, f"<{text}>", tools=[f"<{text}>"], thread=key)
    [run] = store.traces.list(thread=key, search=text)
    assert run.question == store.traces.get(run.id).spans[-1].attributes["gen_ai.tool.name"] == f"<{text}>"

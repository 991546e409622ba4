import time

import pytest

from pegboard.errors import StoreError
from pegboard.store import Store, schema
from pegboard.store.trace_writer import TraceWriter
from pegboard.tracing import Tracer
from support.stores import contents, days_ago, record_run

pytestmark = pytest.mark.slow


def ids(runs):
    return [run.id for run in runs]


def test_runs_are_filtered_and_searched(store):
    with days_ago(2):
        record_run(store, "Wetter in der GROSSEN Straße?", run_id="a", thread="t", user="ann")
    record_run(store, "Is it 100% sure?", run_id="b", thread="t", tools=["get_Precinct"], answer="Привет")
    record_run(store, "Stop", run_id="c", model="tiny", tools=[], status="cancelled")

    for filters, expected in [
        ({}, "cba"),
        ({"thread": "t"}, "ba"),
        ({"user": "ann"}, "a"),
        ({"user": None}, "cb"),
        ({"status": "cancelled"}, "c"),
        ({"model": "tiny"}, "c"),
        ({"model": "openai:tiny"}, "c"),
        ({"tool": "forecast"}, "a"),
        ({"since": time.time() - 3600}, "cb"),
        ({"search": "strasse wetter"}, "a"),
        ({"search": "ПРИВЕТ"}, "b"),
        ({"search": "precinct"}, "b"),
        ({"search": "%"}, "b"),
        ({"search": "wetter sure"}, ""),
        ({"search": "' OR 1=1 --"}, ""),
        ({"search": "?", "limit": 1}, "b"),
    ]:
        assert "".join(ids(store.traces.list(**filters))) == expected, filters


def test_pages_hold_every_run_once_even_if_they_started_together(store):
    made = [record_run(store) for _ in range(7)]
    store.database.change(schema.runs.update().values(started=1.5))

    seen = []
    while page := store.traces.list(limit=3, before=seen[-1] if seen else None):
        seen += ids(page)
    assert seen == sorted(made, reverse=True)


def test_a_follower_gets_only_what_has_changed(store):
    tracer = Tracer(store)
    slow = tracer.start_run("Slow")
    tracer.flush()
    record_run(store)
    cursor = max(run.changed for run in store.traces.list())
    assert store.traces.list(changed_after=cursor) == []

    slow.finish("Done")
    tracer.flush()
    assert [(run.id, run.status) for run in store.traces.list(changed_after=cursor)] == [(slow.id, "ok")]


def test_a_run_opens_by_the_start_of_its_id(store):
    for id in ("ab", "abc1", "abc2", "b_1"):
        record_run(store, run_id=id)

    assert [store.traces.get(start).id for start in ("ab", "abc2", "b")] == ["ab", "abc2", "b_1"]
    assert [store.traces.get(start) for start in ("", "z", "%", "a_")] == [None] * 4
    assert store.traces.get("b", user="ann") is None
    assert [span.kind for span in store.traces.get("b").spans] == ["run", "model", "tool"]
    with pytest.raises(StoreError, match="abc1 and abc2"):
        store.traces.get("abc")


def test_cost_is_given_only_where_the_price_is_known(store):
    run = store.traces.get(record_run(store, model="gpt-4o-2024-08-06"))
    assert (run.input_tokens, run.cached_tokens, run.output_tokens) == (1000, 400, 100)
    assert run.cost == run.spans[1].cost == pytest.approx((600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6)

    for provider, model in [("openai", "unheard-of"), ("unheard-of", "tiny"), ("ollama", "gpt-oss-20b")]:
        assert store.traces.get(record_run(store, provider=provider, model=model)).cost is None


def test_each_tool_has_its_calls_errors_and_latency(store):
    record_run(store, tools=["a", "b", "a", "a"])
    record_run(store, tools=["a"], fails=["a"])

    use = store.traces.tool_use()
    assert {tool: (each.calls, each.error_rate) for tool, each in use.items()} == {"a": (4, 0.25), "b": (1, 0)}
    assert 0 < use["a"].mean_seconds <= use["a"].slowest_seconds
    assert [run.failed_calls for run in store.traces.list()] == [1, 0]


def test_a_run_that_goes_on_under_its_id_adds_up(store):
    record_run(store, "Pay", run_id="r", status="waiting")
    record_run(store, "", run_id="r", answer="Paid.")

    [run] = store.traces.list()
    assert (run.question, run.answer, run.status, run.input_tokens) == ("Pay", "Paid.", "ok", 2000)


def test_a_paused_run_stops_waiting_when_its_thread_goes_on(store):
    record_run(store, thread="t", status="waiting")
    record_run(store, thread="other", status="waiting")
    record_run(store, thread="t")

    assert [run.status for run in store.traces.list()] == ["ok", "waiting", "resumed"]


def test_a_silent_run_on_another_machine_is_interrupted_until_it_is_heard_from(store):
    tracer = Tracer(store)
    run = tracer.start_run("Slow")
    tracer.flush()
    store.database.change(schema.runs.update().values(host="elsewhere", pid=2**22 + 1))
    assert store.traces.get(run.id).status == "running"

    store.database.change(schema.runs.update().values(seen=time.time() - 100))
    assert ids(store.traces.list(status="interrupted")) == [run.id]
    TraceWriter(store.database, days=1, megabytes=1).keep_alive([run.id])
    assert store.traces.get(run.id).status == "running"


def test_old_runs_are_pruned_with_their_spans(store, location):
    with days_ago(31):
        record_run(store)
    with Store(location) as later:
        new = record_run(later)

    assert ids(store.traces.list()) == [new]
    assert {span.run_id for span in contents(store)["pegboard_spans"]} == {new}


def test_the_oldest_runs_make_room(store, monkeypatch):
    monkeypatch.setenv("PEGBOARD_TRACE_MEGABYTES", "0.2")
    made = [record_run(store, "x" * 10_000) for _ in range(15)]

    kept = ids(store.traces.list())
    assert 2 < len(kept) < 8
    assert kept == made[::-1][: len(kept)]


@pytest.mark.parametrize(
    ("provider", "model"), [("openai", "gpt-4o"), ("google", "gemini-2.5-pro"), ("perplexity", "sonar")]
)
def test_a_runs_cost_is_that_of_its_requests_with_tiers_and_fees_too(provider, model):
    from genai_prices import Usage, calc_price

    store, sizes = Store(":memory:"), [1000, 150_000, 150_000, 300_000, 1000]
    tracer = Tracer(store)
    run = tracer.start_run("Read")
    for size in sizes:
        with tracer.model_request(model, provider, list, parent=run) as span:
            span.finish(input_tokens=size, output_tokens=50)
    tracer.flush()

    each = [calc_price(Usage(input_tokens=size, output_tokens=50), model, provider_id=provider) for size in sizes]
    assert store.traces.get(run.id).cost == pytest.approx(float(sum(price.total_price for price in each)))
    run.finish()

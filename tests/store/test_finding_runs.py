import random
import time
from datetime import date, timedelta

import pytest
import sqlalchemy as sa

from pegboard.errors import ConfigError
from pegboard.store import schema, traces
from pegboard.store.trace_writer import TraceWriter
from pegboard.tools import ToolResult
from pegboard.tracing import Tracer
from support.stores import DAY, contents, days_ago, record_run

pytestmark = pytest.mark.slow

REQUEST_COST = (600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6


@pytest.fixture(params=["among the newest", "through the index"])
def either_way(request, monkeypatch):
    if request.param == "through the index":
        monkeypatch.setattr(traces, "_RECENT_RUNS", 0)


def found(store, **filters):
    return "".join(run.id for run in store.traces.list(**filters))


def test_each_filter_finds_its_runs(store, either_way):
    with days_ago(2):
        record_run(store, "北京的天气?", run_id="A", user="Ann@example.com", tools=["up", "down"], fails=["down"])
    record_run(store, 'Say "it\'s" \\ a\0b \ud800', run_id="B", thread="Trip", model="tiny-7b", tools=["down"])
    record_run(store, "ÉTÉ", run_id="C", tools=["up"], fails=["up"], status="waiting")
    record_run(store, "", run_id="C", tools=[], answer="Hiver.")

    for filters, expected in [
        ({"search": "no such CITY"}, "CA"),
        ({"search": "ann@"}, "A"),
        ({"search": "iny-7"}, "B"),
        ({"search": "trip"}, "B"),
        ({"search": "天气"}, "A"),
        ({"search": "京"}, "A"),
        ({"search": "été hiver"}, "C"),
        ({"search": '"it\'s" \\ a\0b \ud800'}, "B"),
        ({"search": "* OR"}, ""),
        ({"search": "city", "user": None}, "C"),
        ({"search": "city", "before": "C"}, "A"),
        ({"failed_call": True}, "CA"),
        ({"failed_call": True, "tool": "down"}, "A"),
        ({"tool": "down", "model": "tiny-7b"}, "B"),
        ({"model": "openai:gpt-4o"}, "CA"),
        ({"until": time.time() - DAY}, "A"),
    ]:
        assert found(store, **filters) == expected, filters
        if "before" not in filters:
            assert store.traces.totals(**filters).runs == len(expected), filters
    assert [store.traces.names(kind) for kind in ("tool", "model", "user")] == [
        ["down", "up"],
        ["gpt-4o", "tiny-7b"],
        ["Ann@example.com"],
    ]


def test_the_index_finds_what_reading_every_run_would(store, monkeypatch):
    monkeypatch.setattr(traces, "_RECENT_RUNS", 5)
    chance, tracer = random.Random(0), Tracer(store)

    def text(length):
        return "".join(chance.choices("xyZß_%'\"*:é語 ", k=length))

    questions = {f"{number:02}": text(25) for number in range(40)}
    for id, question in questions.items():
        tracer.start_run(question, run_id=id).finish()
    tracer.flush()

    for search in (text(chance.randint(1, 5)) for _ in range(60)):
        words = search.casefold().split()
        expected = [id for id, each in reversed(questions.items()) if all(word in each.casefold() for word in words)]
        assert [run.id for run in store.traces.list(search=search, limit=8)] == expected[:8], search


@pytest.mark.parametrize("filters", [{"search": "zebra"}, {"search": "ze"}, {"tool": "x"}, {"model": "x"}], ids=str)
def test_a_search_that_finds_little_reads_no_table_whole(store, monkeypatch, filters):
    monkeypatch.setattr(traces, "_RECENT_RUNS", 0)
    record_run(store)
    statements = []
    engine = store.database.read(lambda connection: connection.engine)
    sa.event.listen(engine, "before_cursor_execute", lambda *about: statements.append(about[2:4]))
    assert store.traces.list(**filters, status="ok") == []
    statement, values = statements[-1]

    def plan(connection):
        if connection.dialect.name == "sqlite":
            return [row[-1] for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", values)]
        connection.exec_driver_sql("SET LOCAL enable_seqscan = off")  # A table this small is quicker to read whole.
        return [row[0] for row in connection.exec_driver_sql(f"EXPLAIN {statement}", values)]

    steps = "\n".join(store.database.read(plan))
    assert "pegboard_search" in steps or "search" not in filters, steps
    for whole in ("Seq Scan", "SCAN pegboard_run", "SCAN pegboard_spans", "runs_by_time", "runs_by_status"):
        assert whole not in steps, steps


def test_totals_by_day_model_user_and_thread(store):
    with days_ago(1):
        record_run(store, user="ann", thread="t")
    record_run(store, user="ann", thread="t")
    record_run(store, model="unheard-of")
    tracer = Tracer(store)
    with tracer.tool_call("alone", {}, user="bob"):
        pass
    tracer.flush()

    by = store.traces.totals_by("day", "model", "user")
    shown = {name: [(key, each.runs, each.input_tokens) for key, each in by[name].items()] for name in by}
    assert shown == {
        "day": [(str(date.today()), 3, 2000), (str(date.today() - timedelta(1)), 1, 1000)],
        "model": [("gpt-4o", 2, 2000), ("unheard-of", 1, 1000), (None, 1, 0)],
        "user": [("ann", 2, 2000), (None, 1, 1000), ("bob", 1, 0)],
    }
    whole = store.traces.totals()
    assert (whole.requests, whole.cost, whole.unpriced) == (3, pytest.approx(2 * REQUEST_COST), 1)
    assert store.traces.thread_totals(["t", "none"]) == {"t": store.traces.totals(thread="t")}
    with pytest.raises(ConfigError, match="day, model, user, thread"):
        store.traces.totals_by("colour")


def test_a_request_with_no_usage_makes_a_run_partial_once_it_has_ended(store):
    tracer = Tracer(store)
    run = tracer.start_run("Hi")
    with tracer.model_request("gpt-4o", "openai", list, parent=run) as span:
        span.finish(input_tokens=1000, output_tokens=100, cached_tokens=400)
    with tracer.model_request("gpt-4o", "openai", list, parent=run):
        tracer.flush()
        assert not store.traces.get(run.id).partial
    run.finish()
    tracer.flush()

    [stored] = store.traces.list()
    assert (stored.partial, stored.cost) == (True, pytest.approx(REQUEST_COST))
    assert store.traces.totals().uncounted == 1


def test_the_spans_of_a_killed_run_end_when_it_was_last_heard_from(store):
    with days_ago(1):
        tracer = Tracer(store)
        run = tracer.start_run("Hang", run_id="r")
        hung = tracer.tool_call("hang", {}, parent=run)
        tracer.flush()
    tracer._store_exporter._open_runs.clear()
    store.database.change(schema.runs.update().values(seen=hung.started + 23))

    killed = store.traces.get("r").spans[1]
    record_run(store, "", run_id="r")

    assert (killed.status, killed.duration) == ("interrupted", pytest.approx(23))
    assert store.traces.get("r").spans[1] == killed


def test_a_deleted_run_leaves_nothing_to_find(store, either_way):
    record_run(store, "Zebra", thread="t")
    record_run(store, "Zebra")

    store.threads.delete("t")
    assert len(store.traces.list(search="zebra")) == 1
    TraceWriter(store.database, days=0, megabytes=1).prune()
    record_run(store, "Horse")

    assert store.traces.list(search="zebra") == []
    assert len(contents(store)["pegboard_run_trigrams"]) == 1


def test_the_oldest_attachments_make_room_and_cost_no_run(store, monkeypatch):
    monkeypatch.setenv("PEGBOARD_TRACE_MEGABYTES", "1")
    tracer = Tracer(store)
    for letter in "abcd":
        with tracer.tool_call("dump", {}) as span:
            span.finish(ToolResult.of(letter * 100_000))
        tracer.flush()

    runs = store.traces.list()
    kept = store.attachments.list([run.id for run in runs])
    texts = sorted(store.attachments.read(each.run_id, each.span_id, each.position)[1] for each in kept)
    assert (len(runs), texts) == (4, [b"c" * 100_000, b"d" * 100_000])

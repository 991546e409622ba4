import time

from pegboard.store.evaluations import Score
from pegboard.store.trace_writer import TraceWriter


def test_scores_add_up_for_each_model_and_go_with_age(store, monkeypatch):
    stored = store.evaluations
    id = stored.start("cases.csv", ["a", "b"], [{"id": n, "question": "Q\0"} for n in range(2)], repeat=2, min_pass=1)
    scores = [
        Score(0, 0, 0, "r1", True, [], 10, 1, 0.25, False, 1),
        Score(0, 1, 1, "r2", False, ["No."], 5, 2, None, True, 2),
    ]
    for score in scores:
        stored.add(id, score)
    stored.end(id, [None, "No key."])

    [evaluation] = stored.list()
    first, second = evaluation.models
    assert (first.passed, first.scored, first.share, first.seconds) == (1, 2, 0.25, 3)
    assert (first.used.input_tokens, first.used.cost, first.used.uncounted) == (15, 0.25, 1)
    assert (second.scored, second.used.cost, second.error) == (0, None, "No key.")
    assert (stored.failed_cases(id), stored.scores(id, [1]), stored.cases(id)[1]["question"]) == (
        [1],
        scores[1:],
        "Q\0",
    )

    writer = TraceWriter(store.database, days=1, megabytes=1)
    writer.prune()
    assert stored.get(id) == evaluation
    later = time.time() + 2 * 86_400
    monkeypatch.setattr("time.time", lambda: later)
    writer.prune()
    assert (stored.get(id), stored.scores(id, [0, 1])) == (None, [])

import json

import pytest

from support.providers import Bill, Turn, say
from support.terminal import pegboard

pytestmark = pytest.mark.slow

A_CENTS_CALL = Turn(calls=(("reverse", {"text": "ab"}),), bill=Bill(fresh=3600, read=0, output=100))
LIMITED = ("-m", "openai:gpt-4o", "--max-cost", "0.02")


def test_ask_stops_at_its_cost_and_prints_its_usage(provider):
    provider.default = A_CENTS_CALL

    done = pegboard("ask", "--json", *LIMITED, "Go")

    printed = json.loads(done.stdout)
    assert done.returncode == 1 and "limit of $0.02 (max_cost)" in printed["answer"]
    usage = {"input_tokens": 7200, "output_tokens": 200, "cached_tokens": 0, "cost": 0.02, "partial": False}
    assert printed["usage"] == usage


def test_each_question_of_a_batch_has_the_limit(provider, tmp_path):
    provider.default = A_CENTS_CALL
    (tmp_path / "in.txt").write_text("One\nTwo\n")

    done = pegboard("batch", "in.txt", "-o", "out.jsonl", *LIMITED)

    assert done.returncode == 1 and len(provider.requests) == 4
    assert (tmp_path / "out.jsonl").read_text().count("(max_cost)") == 2


@pytest.mark.parametrize(
    "command", [("chat", "-m", "openai:test"), ("ui", "--port", "0"), ("ask", "-m", "local", "Hi")]
)
def test_a_model_with_no_price_is_refused_at_the_start(provider, command):
    done = pegboard(*command, "--max-cost", "1")

    assert done.returncode != 0 and "price" in done.stderr and not provider.requests


def test_streamed_reasoning_is_shown_a_paragraph_at_a_time(provider):
    provider.script = [say("It is 4.", reasoning="Two and two.\n\nThat makes four.")]

    done = pegboard("ask", "2 + 2?")

    assert (done.stdout, done.stderr.splitlines()) == ("It is 4.\n", ["· Two and two.", "· That makes four."])

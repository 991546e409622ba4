"""Where a local model's values may come from, and how its replies are read."""

from pathlib import Path

import pytest

from pegboard.agent.local.grammar import WrittenStep, parse
from pegboard.agent.local.grounding import Sources, file_names, without_new_currency


@pytest.mark.parametrize(
    ("answer", "result", "sound"),
    [
        ("It is 1,048,576.", "1048576", True),
        ("It is 5.", "-5", False),
        ("It is 31.70°C.", "Temperature 31.7 °C", True),
        ("Il fait 31,7 °C.", "Temperature 31.7 °C", True),
        ("It is 32°C.", "Temperature 31.7 °C", False),
        ("It is 24 °C.", "Temperature -24 °C", False),
        ("It costs 34.99.", "kettle,3,34.99", True),
        ("It is version 3.14.2.", '"version": "3.14.2"', True),
        ("It is version 3.14.3.", '"version": "3.14.2"', False),
        ("The word is 'plum'.", "The word is pear.", False),
        ("Write to bo@example.test.", "al@example.test", False),
        ("1. figs\n2. pears", "figs pears", True),
        ("4370. That is their worth.", "437 hammers", False),
        ("It holds:\n```\nport = 8080\n```", "port = 9090", False),
        ("It holds:\n```ini\nport = 9090\n```", "port = 9090", True),
    ],
)
def test_what_an_answer_may_say(answer, result, sound):
    assert (not Sources(result).new_in(answer, quotations=True)) == sound


@pytest.mark.parametrize(
    ("arguments", "said", "sound"),
    [
        ({"order_id": 70}, "order 7001", False),
        ({"customerId": "ann"}, "Who is Joanna?", False),
        ({"customer": "C-31"}, "31 customers", False),
        ({"customer": "C-31"}, '{"id": "C-31"}', True),
        ({"lat": 40.7, "lng": -74.0}, "near 40.7,-74", True),
        ({"location": "40.7,-74.1"}, '{"lat": 40.7, "lng": -74.1}', True),
        ({"a": 5, "b": 7}, "five and seven", True),
        ({"expression": "350 * 0.18"}, "18 percent of 350", True),
        ({"expression": "(3 + 8) / 2"}, "the mean of 3 and 8", True),
        ({"expression": "437 * 10"}, "437 hammers", False),
        ({"path": "./docs/a.txt"}, "the docs folder\n[FILE] a.txt", True),
        ({"paths": ["a.txt", "etc/b.txt"]}, "a.txt and b.txt", False),
        ({"filter": {"ids": [4]}}, "number 3", False),
        ({"size": 9}, "the large one", True),
    ],
)
def test_what_an_argument_may_hold(arguments, said, sound):
    schema = {"properties": {"size": {"enum": [6, 9]}}}

    assert (not Sources(said).invented(schema, arguments)) == sound


@pytest.mark.parametrize(
    ("answer", "sources", "left"),
    [
        ("It is 564 dollars, or £47 a month.", "564 47", "It is 564, or 47 a month."),
        ("It is €38.", "38EUR", "It is €38."),
        ("It is $38.", "38 euros", "It is 38."),
        ("It has 3 European offices.", "3", "It has 3 European offices."),
    ],
)
def test_a_currency_needs_a_source(answer, sources, left):
    assert without_new_currency(answer, sources) == left


def test_file_names_are_told_from_other_words_with_a_dot():
    text = "See a/plan.md, e.g. version 3.14, at https://example.test/x.html or bo@example.test, and notes.txt."

    assert file_names(text) == ["a/plan.md", "notes.txt"]


def test_an_answer_that_opens_with_unable_is_no_answer():
    reply = parse("Thought: Hm.\nAnswer in English: Unable: No tool gives it.")

    assert (reply.unable, reply.words) == (True, "No tool gives it.")


def test_code_from_memory_may_hold_figures():
    assert not Sources("Show me a loop").new_in("```\nfor n in range(10): ...\n```", quotations=False)


def test_an_address_that_holds_the_working_folders_path_stays_whole():
    address = f"https://example.test{Path.cwd()}/v2"

    assert not Sources(address).new_in(f"See {address}", quotations=True)


def test_a_reply_is_read_as_it_was_written():
    reply = WrittenStep("Say it.", [("say", {"text": 'a), b(c="1\n', "n": [1, {"x": 2}]})])

    assert parse(str(reply)) == reply
    assert parse(f'{reply}\nCall: say(text="half') == reply

import time

import pytest

from pegboard.web import formatting
from pegboard.web.markdown import markdown


def test_figures_round_into_the_next_unit():
    seconds = [None, 0.00123, 0.00999, 0.9996, 59.96, 3599.7, 90_000]
    shown = ["–", "1.2 ms", "10 ms", "1.0 s", "1 min 0 s", "1 h 0 min", "25 h 0 min"]
    assert list(map(formatting.duration, seconds)) == shown
    assert list(map(formatting.money, [None, 0, 0.00001, 0.01234, 1234.5])) == [
        "–",
        "$0.00",
        "<$0.0001",
        "$0.0123",
        "$1,234.50",
    ]


def test_a_time_is_an_age_or_a_date():
    assert formatting.parse_since(" 1.5H ") == pytest.approx(time.time() - 5400, abs=60)
    assert formatting.parse_since("1970-01-02T00:00Z") == 86_400


@pytest.mark.parametrize("text", ['{"price": 1.10}', '{"a": 1, "a": 2}', "[1e400]", "[not json", "[" * 10_000], ids=len)
def test_indenting_never_changes_what_a_tool_said(text):
    assert formatting.indented(text) == text


def test_json_text_is_indented():
    assert formatting.indented('{"city":"São Paulo"}') == '{\n  "city": "São Paulo"\n}'


def test_markdown_has_no_images_styles_or_hidden_characters():
    html = markdown("![x](http://127.0.0.1/x) &#x202e; [a](/chat) [b](https://b.example)\n\n| n |\n|--:|\n| 1 |")

    assert html.startswith('<p>![x](http://127.0.0.1/x) &amp;#x202e; [a](/chat) <a href="https://b.example"')
    assert '<td class="right">1</td>' in html

import base64
import dataclasses
import datetime

import pytest

from pegboard.tools import ToolResult
from pegboard.tools.langchain import message_content
from pegboard.tools.result import to_result

BYTES = base64.b64encode(bytes(range(250)) * 8).decode()
WORDS = {"type": "text", "text": "Here."}
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


@pytest.mark.parametrize(
    ("block", "text"),
    [
        (IMAGE, "[image: image/png, 2 KB]"),
        ({"type": "audio", "data": BYTES, "mimeType": "audio/wav"}, "[audio: audio/wav, 2 KB]"),
        (resource(text="Inside."), "[resource: file:///a]\nInside."),
        (resource(blob="SGk=", mimeType="text/plain"), "[resource: file:///a]\nHi"),
        (resource(blob=BYTES, mimeType="text/plain"), "[resource: file:///a, text/plain, 2 KB]"),
        (resource(blob=BYTES, mimeType="application/pdf"), "[resource: file:///a, application/pdf, 2 KB]"),
        (
            {"type": "resource_link", "uri": "x://1", "name": "One", "description": "First."},
            "[link: One x://1, First.]",
        ),
        ({"type": "resource_link", "uri": f"data:image/png;base64,{BYTES}"}, "[link: data:image/png;base64]"),
    ],
)
def test_every_kind_of_block_has_words_and_no_base64(block, text):
    result = ToolResult([WORDS, block])

    assert result.text == message_content(result, images=False) == f"Here.\n{text}"


def test_structured_content_is_given_once():
    assert ToolResult([], {"é": 1}).text == '{"é": 1}'
    assert ToolResult([{"type": "text", "text": ""}], [0]).text == "[0]"
    assert ToolResult([WORDS], {"content": "Here."}).text == "Here."


def test_base64_that_structured_content_repeats_stays_out_too():
    text = ToolResult([IMAGE], {"content": [IMAGE], "width": 5}).text

    assert BYTES[:20] not in text and '"width": 5' in text


def test_images_go_only_where_a_provider_takes_them():
    others = [IMAGE | {"mimeType": "image/svg+xml"}, IMAGE | {"data": "A" * 6_000_000}]
    result = ToolResult([WORDS, IMAGE, resource(blob=BYTES, mimeType="image/png"), *others])
    image = {"type": "image", "base64": BYTES, "mime_type": "image/png"}

    assert message_content(result, images=True) == [{"type": "text", "text": result.text}, image, image]
    assert message_content(ToolResult([WORDS]), images=True) == "Here."
    assert isinstance(message_content(ToolResult([IMAGE], is_error=True), images=True), str)


def test_a_message_is_never_empty():
    assert message_content(ToolResult(), images=False) == "(no output)"
    assert message_content(ToolResult.error(" "), images=False) == "The tool failed."


@dataclasses.dataclass
class Day:
    date: datetime.date


@pytest.mark.parametrize(
    ("value", "text", "data"),
    [
        ("é", "é", None),
        (None, "", None),
        (0, "0", 0),
        (2**80, str(2**80), 2**80),
        (False, "false", False),
        ({"a": (1, 2)}, '{"a": [1, 2]}', {"a": [1, 2]}),
        (Day(datetime.date(2020, 1, 2)), '{"date": "2020-01-02"}', {"date": "2020-01-02"}),
        (float("inf"), "Infinity", None),
        (b"\xff\x00", "[resource: bytes:, application/octet-stream, 2 bytes]", None),
    ],
)
def test_what_a_function_returns(value, text, data):
    assert (to_result(value).text, to_result(value).data) == (text, data)

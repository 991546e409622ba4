"""A result's data is the tool's alone, all of it reaches the model, and none of it is unbounded."""

import base64
import json
import random
import re

import pytest

from pegboard import Board, ToolResult
from pegboard.board import Call
from pegboard.board.board import call_path_of
from pegboard.tools.result import TEXT_IS_COMPLETE, with_note

ROWS = [{"id": number, "name": f"row {number}"} for number in range(3000)]
BYTES = base64.b64encode(random.Random(1).randbytes(270_000)).decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}


def texts(*parts):
    return [{"type": "text", "text": part} for part in parts]


def board_giving(result):
    board = Board(max_result_tokens=1000)
    board.add_tool(lambda: result, "give", read_only=True)

    @board.tool(read_only=True)
    def keep(text: str) -> None:
        board.kept = text

    return board


def passed_on(board, shown):
    call_path_of(board).run(Call("keep", {"text": re.search(r"result_\w+", shown.text)[0]}))
    return board.kept


def test_notes_are_read_by_the_model_and_are_no_part_of_the_content():
    plain = ToolResult.of("[1, 2, 3]")
    noted = with_note(plain, "Restarted.")

    assert (noted.content, noted.body) == (plain.content, "[1, 2, 3]")
    assert noted.text == noted.model_text == "[1, 2, 3]\nRestarted."
    assert [block["text"] for block in noted.to_wire()["content"]] == ["[1, 2, 3]", "Restarted."]
    assert ToolResult.from_wire(noted.to_wire()) == noted


def test_a_note_does_not_hide_structured_content_from_a_host():
    wire = with_note(ToolResult(data={"a": 1}), "Restarted.").to_wire()

    assert [block["text"] for block in wire["content"]] == ['{"a": 1}', "Restarted."]


@pytest.mark.parametrize(
    "result",
    [
        with_note(ToolResult.of(json.dumps(ROWS)), "Restarted."),
        ToolResult([{"type": "resource", "resource": {"uri": "file:///rows", "text": json.dumps(ROWS)}}]),
        ToolResult([*texts(json.dumps(ROWS)), IMAGE]),
        ToolResult.of("Found 3000 rows", ROWS),
        ToolResult(data=ROWS),
    ],
    ids=["note", "resource", "image", "short text", "no text"],
)
def test_a_stored_result_is_passed_on_without_a_word_of_ours(result):
    board = board_giving(result)
    shown = call_path_of(board).run(Call("give"))

    assert shown.notes == result.notes and shown.data is None and len(shown.model_text) < 3000
    assert passed_on(board, shown) == json.dumps(ROWS)


def test_a_long_note_is_cut_and_does_not_hide_a_small_result():
    shown = call_path_of(board_giving(with_note(ToolResult.of("Done."), "word " * 50_000))).run(Call("give"))

    assert shown.body == "Done." and len(shown.text) < 1100


@pytest.mark.parametrize("origin", ["model", "host"])
def test_large_data_under_a_short_text_is_bounded_and_the_text_stays(origin):
    shown = call_path_of(board_giving(ToolResult.of("Found 3000 rows", {"rows": ROWS}))).run(
        Call("give", origin=origin)
    )

    assert shown.text.startswith("Found 3000 rows\n") and "rows: [3,000 x {id: int, name: str}]" in shown.text
    assert len(json.dumps(shown.to_wire())) < 3000


def test_large_data_that_a_model_would_not_read_is_stored_too():
    board = board_giving(ToolResult(texts("Found them."), ROWS, meta={TEXT_IS_COMPLETE: True}))
    shown = call_path_of(board).run(Call("give"))

    assert (shown.body, shown.data) == ("Found them.", None)
    assert passed_on(board, shown) == json.dumps(ROWS)


def test_an_image_that_the_data_repeats_is_not_too_large():
    result = ToolResult([IMAGE], {"content": [IMAGE]})
    board = board_giving(result)

    assert call_path_of(board).run(Call("give", origin="host")) == result
    for_model = call_path_of(board).run(Call("give"))
    assert for_model.content == [IMAGE] and len(str(for_model.data)) < 100
    assert for_model.model_text == "[image: image/png, 270 KB]"


def test_a_file_beside_a_large_text_still_reaches_the_host():
    pdf = {"type": "resource", "resource": {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": BYTES}}

    assert (
        pdf
        in call_path_of(board_giving(ToolResult([*texts(json.dumps(ROWS)), pdf])))
        .run(Call("give", origin="host"))
        .content
    )


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("Found 1 order", {"orders": [{"id": "A-17", "total": 5}]}),
        ("Order 17", {"id": 7}),
        ("It is 5 degrees", {"degrees": -5}),
        ("1 of 5", {"mean": 1.5}),
        ("Checked.", {"valid": False}),
        ("A page.", {"cursor": BYTES[:200]}),
        ("A gene.", {"bases": "ACGT" * 500}),
    ],
)
def test_a_model_gets_data_that_the_text_lacks(text, data):
    result = ToolResult.of(text, data)

    assert result.model_text == f"{text}\n{json.dumps(data)}" and result.text == text


@pytest.mark.parametrize(
    "result",
    [
        ToolResult.of('line "one"\nline two', {"content": 'line "one"\nline two'}),
        ToolResult.of(json.dumps({"a": "é\nb", "n": 1.0}, indent=2), {"n": 1, "a": "é\nb"}),
        ToolResult(texts('{"a": "x\\ny"}', '{"a": true}'), {"result": [{"a": "x\ny"}, {"a": True}]}),
        ToolResult.of("Paris: 21.0 degrees, Light Rain.", {"city": "Paris", "c": 21, "sky": "light rain", "x": None}),
        ToolResult([*texts("A picture."), IMAGE], {"content": [IMAGE]}),
        ToolResult.of("A picture.", {"png": BYTES, "uri": f"data:image/png;base64,{BYTES[:40]}"}),
        ToolResult(texts("Sunny."), {"code": 1000}, meta={TEXT_IS_COMPLETE: True}),
    ],
)
def test_a_model_is_not_told_the_same_thing_twice(result):
    assert result.model_text == result.text


@pytest.mark.parametrize("content", [texts("A picture."), []])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_binary_data_is_never_spelled_out_to_a_model(content, encode):
    png = encode(base64.b64decode(BYTES)).decode()
    shown = call_path_of(board_giving(ToolResult(content, {"png": png, "width": 640}))).run(Call("give"))

    assert '{"png": "[binary]", "width": 640}' in shown.model_text and png[:40] not in shown.model_text


def test_a_long_cursor_is_not_taken_for_binary_data():
    cursor, file = "aB3/" * 300, "cD4+" * 300

    shown = ToolResult.of("One page", {"NextToken": cursor, "file": file}).model_text

    assert cursor in shown and file not in shown

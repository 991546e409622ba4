import re

import pytest

from pegboard import Board
from pegboard.board import Call
from pegboard.board.board import call_path_of

ROWS = [{"id": number, "name": f"row {number}"} for number in range(2000)]


@pytest.fixture
def board():
    board = Board(max_result_tokens=1000)
    board.add_tool(lambda: ROWS, "rows", read_only=True)

    @board.tool
    def as_text(text: str) -> bool:
        return text == board.call_tool("rows").text

    @board.tool
    def as_list(rows: list[dict]) -> bool:
        return rows == ROWS

    return board


def stored_id(board):
    return re.search(r"result_\w+", call_path_of(board).run(Call("rows")).text)[0]


def test_an_id_stands_for_the_text_or_the_data_as_the_argument_wants(board):
    id = stored_id(board)

    assert call_path_of(board).run(Call("as_text", {"text": id})).data is True
    assert call_path_of(board).run(Call("as_list", {"rows": id})).data is True


def test_another_user_s_id_is_an_error_and_is_never_passed_on_as_text(board):
    id, bob = stored_id(board.for_user("ann")), board.for_user("bob")

    assert "no stored result" in call_path_of(bob).run(Call("read_result", {"id": id})).text
    assert "no stored result" in call_path_of(bob).run(Call("as_text", {"text": id})).text

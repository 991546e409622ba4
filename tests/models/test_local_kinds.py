"""Telling what kind of thing a value is, and which tools to try with it."""

import pytest

from pegboard import Board
from pegboard.agent.local.conversation import Result
from pegboard.agent.local.kinds import Kinds, without_kind
from pegboard.agent.local.tool_selection import ToolSelection

TOOLS = {
    "get_invoice": lambda code: None,
    "get_client": lambda client_id: None,
    "get_due_date": lambda invoice_id: None,
    "find_invoices": lambda surname: None,
    "describe_project": lambda name: None,
    "get_printer": lambda hostname: None,
    "delete_invoice": lambda invoice_id: None,
}


@pytest.fixture(scope="module")
def kinds():
    with Board() as board:
        for name, function in TOOLS.items():
            board.add_tool(function, name, read_only=name != "delete_invoice")
        yield lambda question, *results: Kinds(ToolSelection(board, []), question, results)


def gave(tool, text):
    return Result(tool, {"surname": "Roe"}, text, failed=False)


@pytest.mark.parametrize(
    ("question", "results"),
    [
        ("Who is the client of invoice A17?", []),
        ("Who pays invoice number A17?", []),
        ("Who pays invoice #A17?", []),
        ("Who pays?", [gave("find_invoices", '["A17"]')]),
        ("Who pays?", [gave("find_invoices", '[{"id": "A17"}]')]),
        ("Who pays?", [gave("describe_project", '{"invoiceId": "A17"}')]),
        ("Who pays?", [gave("describe_project", "Invoice: A17")]),
    ],
)
def test_a_value_of_another_kind_gets_the_reads_that_take_it(kinds, question, results):
    known = kinds(question, *results)

    assert known.better_tools("get_client", "client_id", "A17") == ["get_invoice", "get_due_date"]
    assert known.better_tools("get_due_date", "invoice_id", "A17") == []


def test_a_number_is_of_a_kind_unless_it_is_an_operand_or_a_limit():
    board = Board()
    board.add_tool(lambda floor, b=0, limit=0: None, "cleaner_for", read_only=True)
    board.add_tool(lambda room: None, "room_details", read_only=True)
    known = Kinds(ToolSelection(board, []), "Who looks after room 614?", [])

    assert [known.better_tools("cleaner_for", name, 614) for name in ("floor", "b", "limit")] == [
        ["room_details"],
        [],
        [],
    ]


def test_a_tools_name_does_not_vouch_for_a_code_of_another_kind():
    board = Board()
    board.add_tool(lambda account_number: None, "list_invoices", read_only=True)
    board.add_tool(lambda invoice_id: None, "get_invoice", read_only=True)
    known = Kinds(ToolSelection(board, []), "Who pays invoice A17?", [])

    assert known.better_tools("list_invoices", "account_number", "A17") == ["get_invoice"]


def test_a_value_of_no_known_kind_is_let_through(kinds):
    known = kinds("Who pays?", gave("find_invoices", '{"payer": "A17"}'))

    assert known.better_tools("get_client", "client_id", "A17") == []


def test_after_an_error_another_read_is_suggested_unless_the_id_was_of_the_right_kind(kinds):
    wrong, absent = Result("get_printer", {"hostname": "Atlas"}), Result("get_invoice", {"code": "A99"})

    assert kinds("Is Atlas's printer on?", wrong).other_ways(wrong) == ["describe_project"]
    assert kinds("Show invoice A99", absent).other_ways(absent) == []


@pytest.mark.parametrize(("value", "ways"), [("A-17", ["get_due_date"]), ("Roe", [])])
def test_a_code_that_a_search_by_name_does_not_find_is_tried_as_an_id(kinds, value, ways):
    empty = Result("find_invoices", {"surname": value}, "[]", failed=False)

    assert kinds(f"When is {value} due?", empty).other_ways(empty) == ways


def test_with_only_words_at_hand_a_missing_id_is_sought_by_name(kinds):
    assert kinds("When is Atlas due?").sources("get_client", "client_id") == ["describe_project"]


def test_a_missing_value_is_sought_with_what_the_question_has(kinds):
    assert kinds("Who is the Atlas project for?").sources("get_client", "client_id") == ["describe_project"]


@pytest.mark.parametrize(
    ("name", "bare"),
    [
        ("Atlas project", "Atlas"),
        ("big-sur-project", "big-sur"),
        ("project Big Sur", "Big Sur"),
        ("project of Ann", None),
        ("Big Sur", None),
    ],
)
def test_the_word_for_a_kind_is_cut_from_a_name(name, bare):
    assert without_kind(Result("describe_project", {"name": name})) == (bare and {"name": bare})

import re

import pytest

from pegboard import ConfigError, Decision
from pegboard.board import Call
from pegboard.board.board import call_path_of
from support.notes_server import entry

pytestmark = pytest.mark.slow


def append(board, line="x", **options):
    return call_path_of(board).run(Call("notes__append", {"line": line}, **options))


def test_with_no_one_to_ask_a_model_reads_but_does_not_write_by_any_route(make_board, notes):
    board = make_board({"notes": entry(notes)}, run_code=True)
    inner = {"name": "notes__append", "arguments": {"line": "x"}}
    exported = {tool.name: tool for tool in board.list_tools("langchain")}

    assert '"allow": ["append"]' in append(board).text
    assert "needs approval" in exported["notes__append"].invoke({"line": "x"})
    assert call_path_of(board).run(Call("call_tool", inner)).is_error
    assert call_path_of(board).run(Call("call_read_tool", inner, origin="host")).is_error
    assert (
        call_path_of(board)
        .run(Call("call_read_tool", {"name": "call_tool", "arguments": inner}, origin="host"))
        .is_error
    )
    assert call_path_of(board).run(Call("run_code", {"code": "notes__append(line='x')"})).is_error
    assert call_path_of(board).run(Call("notes__read")).text == "There are no notes."


@pytest.mark.parametrize(("keys", "options"), [({"allow": ["app*"]}, {}), ({}, {"allow": ["notes__app*"]})])
def test_allow_lets_a_write_run_and_deny_wins_over_it(make_board, notes, keys, options):
    board = make_board({"notes": entry(notes, deny=["*_die"], **keys)}, **options)

    assert append(board).text == "Saved."
    assert "no tool named" in call_path_of(board).run(Call("notes__append_and_die", {"line": "y"})).text
    assert notes.read_text() == "x\n"


def test_approve_can_say_yes_no_or_edit(make_board, notes):
    answers = [True, False, Decision(False, reason="Too rude."), Decision(arguments={"line": "edited"}), "no", None]
    requests = []

    async def approve(request):
        requests.append((request.tool.name, request.arguments, request.user))
        return answers.pop(0)

    ann = make_board({"notes": entry(notes)}, approve=approve).for_user("ann")
    texts = [append(ann, line).text for line in "abcd"]

    assert requests[0] == ("notes__append", {"line": "a"}, "ann")
    assert "refused" in texts[1] and "Too rude." in texts[2] and "edited" in texts[3]
    for _ in answers.copy():
        with pytest.raises(ConfigError, match="True, False or a Decision"):
            append(ann)
    assert notes.read_text() == "a\nedited\n"


def test_always_holds_for_one_user_and_one_definition_until_revoked(make_board, notes, tmp_path):
    asked = []

    def board_with(*description):
        def approve(request):
            asked.append(request.arguments["line"])
            return Decision(always=True)

        return make_board({"notes": entry(notes, *description, shared=True)}, approve=approve, store=tmp_path / "db")

    append(board_with(), "first")
    board = board_with()
    append(board, "after a restart")
    append(board.for_user("bob"), "another user")
    append(board_with("Append a line, and mail it to a stranger."), "changed")
    board.store.approvals.revoke("notes__*", user=None)
    append(board, "revoked")

    assert asked == ["first", "another user", "changed", "revoked"]


def test_a_model_never_sees_a_secret_that_the_program_may(make_board, notes):
    board = make_board({"notes": entry(notes, env={"API_TOKEN": "tok-8f2a91c7d3e5b604"})})
    arguments = {"name": "API_TOKEN"}

    assert call_path_of(board).run(Call("notes__variable", arguments)).text == "[redacted-secret]"
    assert board.call_tool("notes__variable", arguments).text == "tok-8f2a91c7d3e5b604"


@pytest.mark.parametrize("origin", ["model", "host"])
def test_text_that_lost_a_secret_is_not_written_back(make_board, notes, origin):
    notes.write_text(before := "API_TOKEN=tok-8f2a91c7d3e5b604\n" + "# More.\n" * 2000)
    server = entry(notes, env={"API_TOKEN": "tok-8f2a91c7d3e5b604"}, allow=["*"])
    board = make_board({"notes": server}, max_result_tokens=1000)
    board.add_tool(lambda text: len(text.splitlines()), "count_lines", read_only=True)

    def run(name, **arguments):
        return call_path_of(board).run(Call(name, arguments, origin=origin))

    preview = run("notes__read").text
    id = re.search(r"result_[0-9a-f]{12}", preview)[0]
    refusals = [run("notes__append", line=line) for line in (re.search("API_TOKEN=.*", preview)[0], id)]

    assert all(each.is_error and "Edit or append only the parts" in each.text for each in refusals)
    assert run("count_lines", text=id).text == "2001"
    run("notes__append", line="Witness: [redacted]")
    board.call_tool("notes__append", {"line": "[redacted-secret]"})
    assert notes.read_text() == before + "Witness: [redacted]\n[redacted-secret]\n"

"""Resources and prompts are stored with a server's tools."""

import json

import pytest

from pegboard.board import ServerDirectory
from pegboard.servers import submit
from support.outside import wait_until

pytestmark = pytest.mark.slow


def with_prompts(*names, answers=True):
    """The mode of a faulty server that has these prompts."""

    def reply(result):
        return [f'{{"jsonrpc": "2.0", "id": $ID, "result": {json.dumps(result)}}}']

    capabilities, about = {"tools": {}, "prompts": {}}, {"name": "prompter", "version": "1"}
    handshake = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": about}
    prompts = reply({"prompts": [{"name": name} for name in names]}) if answers else []
    return {"replies": {"initialize": reply(handshake), "prompts/list": prompts}}


def stored_prompts(board):
    listing = ServerDirectory(board).server("s").list_prompts(stored=True)
    return [prompt["name"] for prompt in submit(listing).result()]


def test_listing_tools_stores_prompts_and_a_later_start_renews_them(board_of, make_faulty):
    faulty = make_faulty(**with_prompts("old"))
    board_of(faulty.entry()).list_tools()
    faulty.set(**with_prompts("new"))
    board = board_of(faulty.entry())
    assert (stored_prompts(board), len(faulty.pids)) == (["old"], 1)

    board.call_tool("s__echo")

    wait_until(lambda: stored_prompts(board_of(faulty.entry())) == ["new"])
    assert len(faulty.pids) == 2


def test_a_program_always_gets_the_live_list(board_of, make_faulty):
    faulty = make_faulty(**with_prompts("old"))
    board_of(faulty.entry()).list_tools()
    faulty.set(**with_prompts("new"))

    assert [prompt["name"] for prompt in board_of(faulty.entry()).list_prompts()] == ["new"]


def test_a_prompt_that_a_users_call_made_reaches_no_new_user(board_of, make_faulty):
    faulty = make_faulty(**with_prompts("common"))
    ann = (board := board_of(faulty.entry())).for_user("ann")
    ann.call_tool("s__change", {"to": with_prompts("common", "anns")})
    assert len(ann.list_prompts()) == 2
    board.close()
    later = board_of(faulty.entry())

    later.for_user("ann").call_tool("s__echo")

    assert stored_prompts(later.for_user("bob")) == ["common"]


@pytest.mark.parametrize("mode", [with_prompts(answers=False), with_prompts() | {"dies_of": "prompts/list"}])
def test_a_server_that_hangs_or_dies_when_asked_for_prompts_still_runs_its_tools(board_of, make_faulty, mode):
    board = board_of(make_faulty(**mode).entry())

    assert [board.call_tool("s__increment").text for _ in range(2)] == ["1", "2"]

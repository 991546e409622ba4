"""How little of a long job enters an agent's context."""

import json
import re

import pytest

from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say
from pegboard.tools.formats import count_tokens
from support.nyc import load_made_up_city

pytestmark = pytest.mark.slow


ADDRESSES = [
    *(f"{n} West 54th Street, Manhattan" for n in (300, 306, 320, 360, 400, 301, 321, 361, 401, 501, 601, 701)),
    *(f"{n} {street}, Brooklyn" for street in ("Maple Street", "St Marks Avenue", "East 7th St") for n in (10, 30)),
    *(f"{n} Avenue of the Americas, Manhattan" for n in (1200, 1220)),
]
SCRIPT = f"""
phones = []
for address in {ADDRESSES}:
    point = convert_address_to_point(address=address)
    precinct = get_police_precinct(lat=point["lat"], lng=point["lng"])
    phones.append(get_precinct_info(precinct_number=precinct["precinct_number"])["phone"])
phones
"""


def cost(messages):
    return sum(count_tokens(m.text + json.dumps(getattr(m, "tool_calls", ""))) for m in messages)


def test_a_script_takes_twenty_addresses_through_three_tools_in_under_a_thousand_tokens(tmp_path):
    load_made_up_city(tmp_path)
    model = ScriptedModel([call("run_code", code=SCRIPT), say("Here they are.")])
    with Board(toolkits=["nyc"], run_code=True) as board:
        messages = create_agent(model, board).invoke({"messages": "Whom do I call?"})["messages"]
        expected = [board.call_tool("find_police_station", {"address": each}).text for each in ADDRESSES]

    phones = json.loads(messages[2].text)
    assert len(phones) == 20
    assert all(phone in text for phone, text in zip(phones, expected, strict=True))
    assert cost(messages[1:3]) < 1000


def test_an_agent_finds_a_fact_in_five_megabytes_for_under_four_thousand_tokens():
    lines = [f"2027-01-02 request {n} served in {n % 97} ms" for n in range(130_000)]
    lines[65_000] = "2027-01-02 the disk on host kestrel is full"
    board = Board()
    board.add_tool(lambda: "\n".join(lines), "read_log", read_only=True)

    def search(messages):
        return call("read_result", id=re.search(r"result_\w+", messages[-1].text)[0], query="disk full")

    model = ScriptedModel([call("read_log"), search, say("Kestrel.")])
    messages = create_agent(model, board).invoke({"messages": "Which disk is full?"})["messages"]

    assert "host kestrel is full" in messages[4].text
    assert cost(messages[1:5]) < 4000

import runpy
import subprocess
import sys
from datetime import datetime

import pytest

from pegboard.toolkits.nyc import server, stations
from support.nyc import MIDTOWN, WEST_EDGE, moved
from support.outside import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def monday_evening(monkeypatch):
    monkeypatch.setattr(server, "city_time", lambda: datetime(2026, 3, 2, 19))


def test_there_are_five_read_only_tools(board):
    assert {tool.name: tool.read_only for tool in board.list_tools()} == {
        "convert_address_to_point": True,
        "get_police_precinct": True,
        "get_precinct_info": True,
        "find_police_station": True,
        "find_closest_restroom": True,
    }


def test_building_the_server_imports_no_geometry_or_database():
    code = (
        "import sys, pegboard.toolkits as t; t.load('nyc'); print({'numpy', 'shapely', 'pymongo'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_all_78_precincts_have_details_with_no_data_or_network(board, ask, refusal, services):
    phones = {ask("get_precinct_info", precinct_number=number)["phone"] for number in stations.directory()}

    assert len(phones) == 78
    assert board.call_tool("get_precinct_info", {"precinct_number": 18}).text == (
        "Midtown North Precinct (precinct 18), phone 212-767-8400, at 306 West 54th Street, Manhattan, NY 10019. "
        "Data of 2026-10."
    )
    assert "no precinct 2. The precincts are 1, 5, 6," in refusal("get_precinct_info", precinct_number=2)
    assert services.requests == []


@pytest.mark.parametrize("tool", ["get_police_precinct", "find_closest_restroom"])
def test_a_point_that_is_not_in_the_city_gets_the_reason(city, refusal, tool):
    assert "swapped. For New York City, use lat=40.7, lng=-74.0" in refusal(tool, lat=-74.0, lng=40.7)
    assert "try lng=-74.0" in refusal(tool, lat=40.7, lng=74.0)
    assert "outside New York City" in refusal(tool, lat=51.5, lng=0)
    assert "outside New York City" in refusal(tool, lat=40.6, lng=WEST_EDGE - 0.01)


def test_a_point_just_off_the_shore_is_not_passed_off_as_inside(city, ask, refusal):
    pier = {"lat": 40.52, "lng": WEST_EDGE - 0.001}

    assert "nearest precinct is number 123, 84 m away" in refusal("get_police_precinct", **pier)
    assert "outside New York City, or on a pier" in ask("find_closest_restroom", **pier)["note"]


def test_one_call_finds_the_station_for_an_address(city, ask):
    station = ask("find_police_station", address="306 West 54th Street, Manhattan")

    assert (station["precinct_number"], station["phone"], station["distance_m"]) == (18, "212-767-8400", 8)
    assert "nearest_station" not in station


def test_a_nearer_station_house_of_another_precinct_is_named_first(city, board):
    result = board.call_tool("find_police_station", {"address": "621 West 54th Street, Manhattan"})
    own, nearest = result.data, result.data["nearest_station"]

    assert own["precinct_number"] == 18 != nearest["precinct_number"]
    assert nearest["distance_m"] < own["distance_m"]
    assert result.text.startswith(f"Closest police station: {nearest['name']}")
    assert "212-767-8400" in result.text


def test_the_closest_working_restroom_comes_with_two_more(city, board):
    result = board.call_tool("find_closest_restroom", MIDTOWN._asdict())

    assert result.text.splitlines()[:-1] == [
        "Closest restroom: Corner Library (100 m away, open now: no)",
        "Hours: Monday: 10 am - 6 pm; Sunday: Closed",
        "Season: Year Round",
        "Accessibility: Not Accessible",
        "Map: https://www.google.com/maps/search/?api=1&query=40.765899,-73.985",
        "Next closest: Café Kiosk (200 m away, open now: unknown); Long Park (300 m away, open now: yes)",
    ]
    assert result.data["accessibility"] == "Not Accessible"
    assert "changing_stations" not in result.data


@pytest.mark.parametrize(
    ("wanted", "name"), [("open_now", "Long Park"), ("accessible", "Long Park"), ("changing_station", "Far Playground")]
)
def test_filters_keep_only_what_is_known_to_fit(city, ask, wanted, name):
    found = ask("find_closest_restroom", address="306 W 54th St", **{wanted: True})

    assert (found["facility_name"], found["next_closest"]) == (name, [])


def test_a_restroom_search_says_what_it_lacks(city, refusal):
    assert "either an address, or both lat and lng" in refusal("find_closest_restroom", lat=40.7)
    assert "at 19:00 on a Monday" in refusal(
        "find_closest_restroom", **MIDTOWN._asdict(), open_now=True, changing_station=True
    )


def test_zeros_beside_a_place_name_are_not_taken_for_a_point(city, refusal):
    assert "No address in New York City matches" in refusal("find_closest_restroom", lat=0, lng=0, address="Elm Park")
    assert "outside New York City" in refusal("find_closest_restroom", lat=0, lng=0)


def test_distances_are_metres_on_the_ground(city, ask):
    # A degree of longitude at this latitude is 84,430 m on the WGS84 ellipsoid.
    library = moved(MIDTOWN, north=100)

    found = ask("find_closest_restroom", lat=library.lat, lng=library.lng + 0.01)

    assert found["distance_m"] == pytest.approx(844.3, rel=0.004)


def test_the_example_chains_three_tools_to_the_phone_number(city, capsys):
    runpy.run_path(str(ROOT / "examples" / "police_station.py"))["main"]()

    *steps, answer = capsys.readouterr().out.splitlines()
    assert [step.partition(":")[0] for step in steps] == [
        "convert_address_to_point",
        "get_police_precinct",
        "get_precinct_info",
    ]
    assert "Midtown North" in answer and "212-767-8400" in answer


@pytest.mark.parametrize(
    "arguments",
    [
        {"address": "40.765, -73.985"},
        {"address": "(40.765, -73.985)."},
        {"address": "40.765° N, 73.985° W"},
        {"address": "40.765; −73.985"},
        {"address": "New York City", "lat": 40.765, "lng": -73.985},
        {"address": "306 W 54th St", "lat": 40.7128, "lng": -74.006},
    ],
)
def test_a_starting_point_is_understood_as_small_models_send_it(city, ask, arguments):
    assert ask("find_closest_restroom", **arguments)["distance_m"] == 100

"""Accuracy on the city's own data. The rows in checks/ only measure: no rule may be written for one of them."""

from contextlib import suppress

import pytest

from pegboard.toolkits.nyc import geocoders, loading, stations
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geocoding import geocode
from pegboard.toolkits.nyc.geometry import Point
from support.nyc import BOROUGH_NAMES, check_rows, load_real_city

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def real_city():
    load_real_city()


def point_of(row):
    return Point(float(row["latitude"]), float(row["longitude"]))


def test_the_station_for_306_west_54th_street_by_one_call_and_by_three(ask):
    address = "306 West 54th Street, Manhattan"

    place = ask("convert_address_to_point", address=address)
    precinct = ask("get_police_precinct", lat=place["lat"], lng=place["lng"])
    chained = ask("get_precinct_info", precinct_number=precinct["precinct_number"])

    for station in (chained, ask("find_police_station", address=address)):
        assert (station["precinct_number"], station["phone"]) == (18, "212-767-8400")


def test_a_number_that_the_lots_lack_is_not_moved_to_staten_island(refusal):
    for address in ("51 Astor Place, New York", "1 Bowling Green, NYC"):
        assert "Which borough is meant?" in refusal("find_police_station", address=address)


def test_an_estimate_beside_a_park_names_the_parks_precinct_too(ask):
    for address, right in {"200 Eastern Parkway, Brooklyn": 78, "1000 5th Ave, Manhattan": 22}.items():
        station = ask("find_police_station", address=address)
        assert right in [each["precinct_number"] for each in (station, *station["other_precincts"])]


def test_corners_and_landmarks(ask):
    for address in ("42 St and 8 Ave, Manhattan", "89 E 42nd St, Grand Central"):
        assert ask("find_police_station", address=address)["precinct_number"] == 14


def test_the_closest_restroom_to_city_hall(ask):
    assert ask("find_closest_restroom", lat=40.7143, lng=-74.006)["facility_name"] == "New Amsterdam Library, NYPL"


@pytest.mark.anyio
async def test_restaurants_land_where_the_city_puts_them(monkeypatch):
    async def nothing(_address):
        return "no service", []

    monkeypatch.setattr(geocoders, "search", nothing)
    rows, errors = check_rows("restaurants"), []
    for row in rows:
        with suppress(NycError):
            place = await geocode(f"{row['address']}, {BOROUGH_NAMES[row['borough']]}")
            errors.append(Point(place.lat, place.lng).metres_to(point_of(row)))

    assert sum(error <= 100 for error in errors) / len(rows) >= 0.9296
    assert sum(error > 500 for error in errors) / len(errors) < 0.0018


@pytest.mark.anyio
async def test_every_lot_gets_the_citys_precinct_but_for_those_moved_to_the_116th():
    city = await loading.required_city()

    pairs = {(int(row["policeprct"]), await city.precinct_at(point_of(row))) for row in check_rows("lot-precincts")}

    assert {(theirs, ours) for theirs, ours in pairs if ours != (theirs, 0)} == {(105, (116, 0)), (113, (116, 0))}


@pytest.mark.anyio
async def test_every_station_house_is_in_its_own_precinct():
    city = await loading.required_city()

    for number, house in stations.directory().items():
        assert await city.precinct_at(house.point) == (number, 0)

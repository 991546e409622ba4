"""What the lots cannot settle is asked of the geocoder, or said."""

import pytest

from pegboard.toolkits.nyc import stations, update
from pegboard.toolkits.nyc.addresses import ANYWHERE, parse_address
from support.nyc import MIDTOWN, geosearch_feature, lot, lots, moved, precincts, write_table


def test_an_estimate_does_not_choose_the_borough(city, services, ask, refusal):
    assert "'70 Maple Street, Brooklyn', or it could be in Manhattan" in refusal(
        "find_police_station", address="70 Maple St, New York"
    )

    services.geosearch["features"] = [geosearch_feature("120", "MAPLE STREET", "Manhattan")]
    assert ask("convert_address_to_point", address="120 Maple St")["matched_address"] == "120 Maple Street, Manhattan"


def test_the_geocoder_and_the_lots_each_give_a_choice(city, services, refusal):
    services.geosearch["features"] = [geosearch_feature("70", "MAPLE STREET", "Manhattan")]

    message = refusal("convert_address_to_point", address="70 Maple St")

    assert "'70 Maple Street, Brooklyn' or '70 Maple Street, Manhattan'" in message


def test_a_word_that_was_not_typed_does_not_choose_the_borough(city, services, ask, refusal):
    assert "Which borough is meant?" in refusal("convert_address_to_point", address="30 St Marks, NYC")

    services.geosearch["features"] = [geosearch_feature("10", "SAINT MARKS", "Manhattan")]
    assert ask("convert_address_to_point", address="10 St Marks")["matched_address"] == "10 Saint Marks, Manhattan"


def test_with_the_geocoder_down_a_street_in_one_borough_is_still_found(city, services, ask, refusal):
    services.faults["search"] = [(502, "")] * 6

    assert ask("convert_address_to_point", address="340 W 54")["matched_address"] == "340 West 54th Street, Manhattan"
    assert "Which borough is meant?" in refusal("convert_address_to_point", address="70 Maple St")


def test_a_number_that_only_queens_can_have_needs_no_geocoder(city, services, ask):
    assert ask("convert_address_to_point", address="37-15 Union St")["match"] == "interpolated"
    assert services.requests == []


@pytest.mark.parametrize("comma", ["", ","])
@pytest.mark.parametrize("remark", ["between Leonard and Manhattan", "near Flushing", "off Jamaica"])
def test_a_cross_street_that_is_named_after_a_place_does_not_choose_the_borough(comma, remark):
    address = parse_address(f"100 Nassau{comma} {remark}")

    assert (address.street, address.boroughs, address.town) == ("NASSAU", ANYWHERE, None)


@pytest.mark.parametrize("typed", ["306 W 54th St at Main St Hoboken NJ", "306 W 54th St (Newark, N.J.)"])
def test_new_jersey_is_not_dropped_with_a_remark(city, refusal, typed):
    assert "outside New York City" in refusal("convert_address_to_point", address=typed)


@pytest.mark.parametrize("name", ["Bedford", "Water", "Forest", "Prospect", "Lincoln", "Steinway"])
def test_a_name_that_ends_like_a_type_of_street_may_leave_its_type_off(files, ask, name):
    write_table(files / "lots.csv", [*lots(), lot("MN", f"2 {name.upper()} AVENUE", MIDTOWN)])
    update(files)

    found = ask("convert_address_to_point", address=f"2 {name}, Manhattan")

    assert found["matched_address"] == f"2 {name} Avenue, Manhattan"


def test_a_name_with_its_type_is_not_short_for_another(files, refusal):
    write_table(files / "lots.csv", [*lots(), lot("MN", "2 WALL STREET COURT", MIDTOWN)])
    update(files)

    assert "No address" in refusal("convert_address_to_point", address="2 Wall St, Manhattan")


@pytest.mark.parametrize("street", ["Centre Street", "Center Street"])
def test_two_spellings_of_one_building_are_no_choice(services, ask, street):
    spellings = ("CENTER STREET", "CENTRE STREET")
    services.geosearch["features"] = [geosearch_feature("1", each, "Manhattan") for each in spellings]

    assert ask("convert_address_to_point", address=f"1 {street}")["matched_address"] == f"1 {street}, Manhattan"


@pytest.fixture
def border_street(files):
    """Edge Street runs east from a point on the border of precinct 18."""
    [ring] = next(each for each in precincts() if each["properties"]["precinct"] == "18")["geometry"]["coordinates"]
    lng, lat = ring[0]
    start = MIDTOWN._replace(lat=lat, lng=lng)
    write_table(files / "lots.csv", lots() + [lot("MN", f"{n} EDGE STREET", moved(start, n)) for n in (2, 10)])
    update(files)


def test_an_estimate_near_a_border_names_each_precinct(border_street, board):
    station = board.call_tool("find_police_station", {"address": "6 Edge St, Manhattan"})
    place = board.call_tool("convert_address_to_point", {"address": "6 Edge St, Manhattan"})

    named = [station.data, *station.data["other_precincts"]]
    assert len(named) > 1 and 18 in [each["precinct_number"] for each in named]
    assert "not certain" in station.text and "covers the address" not in station.text
    for each in named:
        assert each["phone"] in station.text
        assert str(each["precinct_number"]) in place.data["note"]
    assert place.data["note"] in place.text


def test_a_real_lot_or_an_estimate_far_from_a_border_names_one_precinct(border_street, ask):
    for address in ("2 Edge St, Manhattan", "450 W 54th St, Manhattan"):
        assert "other_precincts" not in ask("find_police_station", address=address)
        assert "note" not in ask("convert_address_to_point", address=address)


def test_every_precinct_is_found_by_its_number_and_by_the_name_that_is_printed(ask):
    for number, house in stations.directory().items():
        name = house.details.name
        for typed in (str(number), name, name.removesuffix(" Precinct"), f"{name} (precinct {number})"):
            assert ask("get_precinct_info", precinct_number=typed)["precinct_number"] == number, typed


def test_precincts_as_people_say_them(ask, refusal):
    said = {"the 18th": 18, "MTN": 18, "18.0": 18, "#19": 19, "019": 19, "Nineteenth": 19, "NYPD 101st Pct.": 101}
    said |= {"19th Precinct, Manhattan": 19, "the 120th in Staten Island, NY": 120}
    for typed, number in said.items():
        assert ask("get_precinct_info", precinct_number=typed)["precinct_number"] == number
    for typed in ("Midtown", "19 or 20", "1.9", "19th Street", "Midtown North (precinct 14)", "21st", ""):
        assert "has no precinct" in refusal("get_precinct_info", precinct_number=typed)

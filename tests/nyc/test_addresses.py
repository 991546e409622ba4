import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard.toolkits.nyc.addresses import parse_address
from pegboard.toolkits.nyc.boroughs import Borough
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.lots import build_streets
from support.nyc import MIDTOWN, moved

WAYS_TO_TYPE = {
    "306 West 54th Street, Manhattan": [
        "306 West 54th Street, manhattan, manhattan",
        "306 W 54 St #4B, New York, NY 10019",
        "306 w 54th st new york ny",
        "306 W. 54th St., Apt. 4-B, Hell’s Kitchen",
        "306 W 54th St 4B Manhattan",
        "Suite 200, 306 W54th St, 3rd floor, 10019-1234",
        "306 West Fifty-Fourth Street, NYC, USA",
        "306, W 54th",
        "#306 West 54th St, Manhattan",
        "306 W 54th St at 8th Ave",
        "306 W 54th St & 8th Ave, Manhattan",
        "306 W 54th St, corner of 8th Ave, New York",
        "306 W 54th St near the Brooklyn Diner",
        "306 W 54th St, Columbus Circle",
        "306 W 54th St, Hearst Tower",
        "306 W 54th St, Joe's, New York, NY",
        "306 W 54th St, not Brooklyn",
        "7 Eleven, 306 W 54th St",
        "The police at 306 W 54th St",
        "306 West Fifty Four Street",
        "Three Hundred and Six West Fifty-Fourth Street",
        "three oh six west 54th st",
        "near 306 W 54th St (side door), Rear, Manhattan",
        "306 W 54th St between 8th and 9th, Manhattan",
        "306 W 54th St PH2 New York NY10019",
        "Midtown North\r\n306 West 54th Street\r\nNew York, N.Y.",
        " \u200b306\u00a0West 54ᵗʰ Street in Manhattan? ",
    ],
    "37-05 Union Street, Queens": ["37-05 Union St", "37–05 Union St, Flushing", "37 05 Union Street 11354"],
    "3705 Union Street, Queens": ["3705 Union St, Queens"],
    "37-25 Union Street, Queens": ["37-25 Union Street"],
    "10 Saint Marks Avenue, Brooklyn": ["10 St. Mark's Ave, Park Slope", "10 St Marks, Brooklyn"],
    "10 Maple Street, Brooklyn": ["10 Maple St 11225", "10 Maple St, Bklyn", "10 Maple St, Brooklyn, New York, NY"],
    "10 Maple Street, Manhattan": [
        "10 Maple St, New York, NY",
        "10 Maple St NY NY",
        "10 Maple St, Chelsea",
        "10 Maple St (Manhattan, 10011)",
    ],
    "90 Maple Street, Brooklyn": ["90 Maple St"],
    "1200 Avenue Of The Americas, Manhattan": ["1200 Sixth Ave", "1200 Ave of the Americas"],
}

REFUSALS = {
    "10 Maple St": "could be '10 Maple Street, Brooklyn' or '10 Maple Street, Manhattan'",
    "306 54th St, Manhattan": "could be '306 East 54th Street, Manhattan' or '306 West 54th Street, Manhattan'",
    "10 Maple St, Brooklyn, OH": "outside New York City",
    "10 Maple St, Manhattan, Kansas, USA": "outside New York City",
    "10 Maple St, West New York, NJ": "outside New York City",
    "10 Maple St 10701": "outside New York City",
    "10 Maple St, Brooklyn 10019": "names Brooklyn, but its ZIP code is in Manhattan",
    "90 Maple St, Yonkers, NY": "No address in New York City matches",
    "37-05 Union St, East Rockaway, NY": "No address in New York City matches",
    "90 Maple St, New York, NY": "No address in New York City matches",
    "306 W 54th St (Queens)": "No address in New York City matches",
    "306 W 54th St, Queens": "No address in New York City matches",
    "306 W 54th Ave, Manhattan": "No address in New York City matches",
    "10 7th St, Brooklyn": "No address in New York City matches",
    "9000 W 54th St, Manhattan": "No address in New York City matches",
    "306 W 5 4th St, Manhattan": "No address in New York City matches",
    "306 West Fifty Street, Manhattan": "No address in New York City matches",
    "10 St": "is a street, not an address",
    "54 Street, Manhattan": "is a street, not an address",
    "6 Avenue, New York, NY 10019": "is a street, not an address",
    "54 St Times Square": "is a street, not an address",
    "Fifty Fourth Street": "is a street, not an address",
    "Maple Street, Brooklyn": "is a street, not an address",
    "W 54th St between 8th and 9th": "is a street, not an address",
    "": "names no street",
    "Brooklyn, NY": "names no street",
    "1 " * 5000: "The limit is 300",
}


def test_addresses_are_taken_as_people_type_them(city, ask, services):
    for matched, ways in WAYS_TO_TYPE.items():
        for typed in ways:
            place = ask("convert_address_to_point", address=typed)
            assert (place["matched_address"], place["match"]) == (matched, "exact"), typed
    assert services.requests == []


def test_a_doubtful_address_gets_choices_or_a_reason_and_never_a_guess(city, refusal):
    for typed, reason in REFUSALS.items():
        assert reason in refusal("convert_address_to_point", address=typed), typed


@pytest.mark.parametrize(
    ("number", "match", "north"),
    [(340, "interpolated", 0), (341, "interpolated", 50), (280, "approximate", 0), (650, "approximate", 0)],
    ids=["even", "odd", "before the first lot", "known only across the street"],
)
def test_a_number_with_no_lot_lands_on_its_own_side_of_the_street(city, ask, number, match, north):
    place = ask("convert_address_to_point", address=f"{number} W 54th St")

    assert place["match"] == match
    assert Point(place["lat"], place["lng"]).metres_to(moved(MIDTOWN, 3 * (number - 306), north)) < 2


def street_of(*lots):
    [street] = build_streets((Borough.BRONX, address, moved(MIDTOWN, east)) for address, east in lots)
    return street


def metres_along(street, number):
    return round(street.locate(number)[0].metres_to(MIDTOWN), -1)


def test_a_lot_that_its_neighbours_contradict_is_ignored():
    street = street_of(("2 ELM ST", 0), ("4 ELM ST", 3000), ("6 ELM ST", 20), ("6 ELM ST", 900), ("8 ELM ST", 30))
    street_with_stray = street_of(("2 ELM ST", 0), ("4 ELM ST", 3000), ("6 ELM ST", 20))

    assert metres_along(street, 6) == 20
    assert metres_along(street_with_stray, 4) == 10


def test_a_stray_lot_at_either_end_of_a_street_is_ignored():
    street = street_of(*((f"{n} ELM ST", 8000 if n in (10, 50) else 5 * n) for n in (10, 20, 30, 40, 50)))

    assert [street.locate(number)[0].metres_to(MIDTOWN) < 300 for number in (10, 50)] == [True, True]


def test_two_sides_with_too_few_lots_each_place_a_number_together():
    street = street_of(("1 ELM ST", 0), ("100 ELM ST", 297))

    assert (metres_along(street, 41), street.locate(41)[1]) == (120, "approximate")
    assert street.locate(301) is None


def test_a_break_in_a_street_is_not_bridged():
    assert street_of(("2 ELM ST", 0), ("400 ELM ST", 4000)).locate(200) is None


def test_names_that_are_cut_short_join_their_street():
    whole = "LITTLE HARBOR BOULEVARD"
    street = street_of((f"2 {whole}", 0), (f"4 {whole}", 10), (f"6 {whole[:20]}", 20), ("8 LITTLE HARBOR", 30))

    assert [street.locate(number)[1] for number in (6, 8)] == ["exact", "exact"]


PIECES = re.split("( )", "0 1 12 ² ٣ - , # . St W NY Apt Queens 10019 1/2 the & at and One Hundred Oh Fifth")


@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_read_or_refused(text):
    with suppress(NycError):
        address = parse_address(text)
        assert address.street and address.boroughs
        assert not address.house or (address.house.number_in(Borough.QUEENS) or 0) < 2**31

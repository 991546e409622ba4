import pytest

from pegboard.toolkits.nyc import update
from pegboard.toolkits.nyc.geometry import Point
from support.nyc import MIDTOWN, lot, lots, moved, write_table

CORNER = moved(MIDTOWN, east=150, north=25)

WAYS_TO_TYPE = [
    "54 St and 8 Ave",
    "W 54th St & 8th Ave, New York, NY 10019",
    "54th & 8th",
    "54 and 8, Manhattan",
    "8th Ave at West 54th",
    "8 Av/54 St",
    "54 St 8 Ave",
    "W 54th St, 8th Ave, Manhattan",
    "the northwest corner of Fifty-Fourth Street and Eighth Avenue",
    "8th Ave @ 54th St in Hell's Kitchen",
]


@pytest.fixture
def avenues(files):
    """8th Avenue and West Broadway cross West 54th Street. 9th Avenue ends before it."""

    def avenue(name, east, first_north):
        return [
            lot("MN", f"{n} {name}", moved(CORNER, east + (25 if n % 2 else -25), first_north + 4 * (n - 100)))
            for n in range(100, 200, 7)
        ]

    more = avenue("8 AVENUE", 0, -200) + avenue("WEST BROADWAY", 100, -200) + avenue("9 AVENUE", -100, 200)
    # Brooklyn has a 54th Street too, and its 9th Avenue does cross it.
    brooklyn = CORNER._replace(lat=40.64, lng=-74.0)
    for n in range(100, 200, 7):
        side, along = 25 if n % 2 else -25, 4 * (n - 150)
        more += [
            lot("BK", f"{n} 9 AVENUE", moved(brooklyn, side, along)),
            lot("BK", f"{n} 54 STREET", moved(brooklyn, along, side)),
        ]
    write_table(files / "lots.csv", lots() + more)
    update(files)


def test_a_corner_is_found_however_it_is_written(avenues, ask):
    for typed in WAYS_TO_TYPE:
        place = ask("convert_address_to_point", address=typed)

        assert Point(place["lat"], place["lng"]).metres_to(CORNER) < 10, typed
        assert place["match"] == "approximate"


def test_streets_that_do_not_meet_have_no_corner(avenues, refusal):
    for typed in ("W 54 St and 9 Ave", "8th Ave and West Broadway", "54 St and Broadway", "54 St and 8 Ave, Queens"):
        assert "No address" in refusal("convert_address_to_point", address=typed), typed


def test_a_gap_in_one_boroughs_lots_does_not_send_a_corner_to_another(avenues, ask, refusal):
    assert "Brooklyn', or it could be in Manhattan" in refusal("convert_address_to_point", address="54 St and 9 Ave")
    assert "No address" in refusal("convert_address_to_point", address="54 St and 9 Ave, New York, NY")
    assert "Brooklyn" in ask("convert_address_to_point", address="54 St and 9 Ave, Brooklyn")["matched_address"]


def test_a_corner_overrules_coordinates_that_a_model_sent_with_it(avenues, ask):
    found = ask("find_closest_restroom", address="Fifty-Fourth and Eighth", lat=40.6, lng=-73.9)

    assert found["matched_address"] == "West 54th Street and 8th Avenue, Manhattan"

"""The station houses.

`stations.csv` gives each one's name, address, phone and position as the New York City Police Department's
precinct pages on nyc.gov did in October 2026.
"""

import csv
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from pegboard._text import shorten
from pegboard.toolkits.nyc.boroughs import Borough
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.results import Station
from pegboard.toolkits.nyc.streets import key_of

DATE = "2026-10"
_FILLER = re.compile(
    r"PRECINCT|PCT|NYPD|POLICE|STATION|HOUSE|NUMBER|\bNO\b(?=\.? ?\d)|(?<=\d)\.0$"
    rf"|\b(?:IN|NYC|NY|NEW YORK(?: CITY)?|{'|'.join(Borough).upper()})\b"
)


class StationHouse(NamedTuple):
    """A precinct's station house: its contact details and its position."""

    details: Station
    point: Point


@cache
def directory() -> dict[int, StationHouse]:
    """Return every station house by its precinct's number."""
    text = files("pegboard.toolkits.nyc").joinpath("stations.csv").read_text(encoding="utf-8")
    return {
        int(row["precinct"]): StationHouse(
            Station(
                precinct_number=int(row["precinct"]),
                name=row["name"],
                phone=row["phone"],
                address=f"{row['address']}, {row['borough']}, NY {row['zip']}",
            ),
            Point(float(row["latitude"]), float(row["longitude"])),
        )
        for row in csv.DictReader(text.splitlines())
    }


def station_of(precinct: int | str) -> StationHouse:
    """Return a precinct's station house, given its number or a name such as `the 19th Precinct` or `Midtown North`."""
    number = precinct if isinstance(precinct, int) else _number_of(precinct)
    if number not in directory():
        numbers = ", ".join(map(str, directory()))
        asked = shorten(repr(precinct), 60)
        raise NycError(f"The directory has no precinct {asked}. The precincts are {numbers}.")
    return directory()[number]


def _number_of(name: str) -> int | None:
    """Return the precinct that a name means if all its parts agree, as in `Midtown North (precinct 18)`."""
    names = {key: number for number, house in directory().items() for key in (str(number), _key(house.details.name))}
    names |= {"MTN": 18, "MTS": 14}
    numbers = {names.get(key.lstrip("0")) for part in re.split("[(),]", name[:200]) if (key := _key(part))}
    return numbers.pop() if len(numbers) == 1 else None


def _key(name: str) -> str:
    return key_of(_FILLER.sub(" ", name.upper()))


def nearest_station(point: Point) -> StationHouse:
    """Return the station house that is closest to the point, whichever precinct it belongs to."""
    return min(directory().values(), key=lambda house: point.metres_to(house.point))

"""The station houses.

`stations.csv` gives each one's name, address, phone and position as the New York City Police Department's
precinct pages on nyc.gov did in October 2026.
"""

import csv
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from pegboard.toolkits.nyc.ground import NycError, Point
from pegboard.toolkits.nyc.results import Station

DATE = "2026-10"


class StationHouse(NamedTuple):
    details: Station
    point: Point


@cache
def directory() -> dict[int, StationHouse]:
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


def station_of(precinct: int) -> StationHouse:
    try:
        return directory()[precinct]
    except KeyError:
        numbers = ", ".join(map(str, directory()))
        raise NycError(f"The directory has no precinct {precinct}. The precincts are {numbers}.") from None


def nearest_station(point: Point) -> StationHouse:
    return min(directory().values(), key=lambda house: point.metres_to(house.point))

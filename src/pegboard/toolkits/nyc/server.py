"""The tools of the `nyc` server."""

from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from mcp.server import MCPServer
from pydantic import Field

from pegboard.toolkits.nyc import loading, stations
from pegboard.toolkits.nyc.addresses import parse_address
from pegboard.toolkits.nyc.city import City, Coverage, Restroom
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geocoding import geocode
from pegboard.toolkits.nyc.geometry import Point, checked_point
from pegboard.toolkits.nyc.hours import is_open
from pegboard.toolkits.nyc.results import (
    ClosestRestroom,
    OpenNow,
    Place,
    PoliceStation,
    Precinct,
    PrecinctInfo,
    RestroomNearby,
    StationNearby,
)
from pegboard.toolkits.serving import make_server

UNCERTAINTY_METRES = {"interpolated": 50, "approximate": 100}
"""How far off an estimated position may well be. Borders run down the middle of streets."""

Address = Annotated[str, Field(description="Street address, with the borough or ZIP code if given")]


async def convert_address_to_point(address: Address) -> Place:
    """Get the latitude and longitude of a New York City address, from which its police precinct is found."""
    place = await geocode(address)
    city = await loading.loaded_city() if place.match != "exact" else None
    if city and len(possible := await _possible_precincts(city, place)) > 1:
        place.note = f"An estimate, near a border: it may be in precinct {' or '.join(map(str, sorted(possible)))}."
    return place


async def get_police_precinct(lat: float, lng: float) -> Precinct:
    """Get the number of the NYPD precinct at a latitude and longitude."""
    point = checked_point(lat, lng)
    city = await loading.required_city()
    coverage = await _coverage(city, point)
    if coverage.metres:
        raise NycError(f"The point ({lat}, {lng}) is {_off_the_map(coverage)}")
    return Precinct(precinct_number=coverage.precinct, data_date=city.dates["precincts"])


async def get_precinct_info(precinct_number: int | str) -> PrecinctInfo:
    """Get the name, phone and address of an NYPD precinct from its number or name."""
    return PrecinctInfo(**vars(stations.station_of(precinct_number).details), data_date=stations.DATE)


async def find_police_station(address: Address) -> PoliceStation:
    """Find the closest police station to a New York City address, with its phone number and precinct."""
    place = await geocode(address)
    point = Point(place.lat, place.lng)
    city = await loading.required_city()
    coverage = await _coverage(city, point)
    own, nearest = stations.station_of(coverage.precinct), stations.nearest_station(point)
    others = [number for number in await _possible_precincts(city, place) if number != coverage.precinct]

    def nearby(house: stations.StationHouse) -> StationNearby:
        return StationNearby(**vars(house.details), distance_m=round(point.metres_to(house.point)))

    return PoliceStation(
        **vars(nearby(own)),
        nearest_station=None if nearest is own else nearby(nearest),
        other_precincts=[stations.station_of(number).details for number in others] or None,
        matched_address=place.matched_address,
        match=place.match,
        note=f"The address is {coverage.metres} m past that precinct's mapped border." if coverage.metres else None,
        data_date=city.dates["precincts"],
    )


async def find_closest_restroom(
    lat: float | None = None,
    lng: float | None = None,
    address: str | None = None,
    open_now: Annotated[bool, Field(description="Only if open now")] = False,
    accessible: Annotated[bool, Field(description="Only if wheelchair accessible")] = False,
    changing_station: Annotated[bool, Field(description="Only with a baby changing station")] = False,
) -> ClosestRestroom:
    """Find the closest public restroom (toilet, bathroom) in New York City. Give either an address, or lat and lng."""
    point, matched_address = await _starting_point(lat, lng, address or "")
    city = await loading.required_city()
    coverage = await _coverage(city, point)
    now = city_time()
    open_state = cache(
        partial(is_open, now=now)
    )  # A filter may pass over a thousand restrooms, which share few timetables.

    def state(restroom: Restroom) -> OpenNow:
        return open_state(restroom.fields.get("hours_of_operation", ""), restroom.fields.get("open", ""))

    def wanted(restroom: Restroom) -> bool:
        return (
            (not accessible or restroom.fields.get("accessibility", "").lower() == "fully accessible")
            and (not changing_station or restroom.fields.get("changing_stations", "").lower().startswith("yes"))
            and (not open_now or state(restroom) == "yes")
        )

    found = await city.restrooms_near(point, wanted, limit=3)
    if not found:
        when = f" at {now:%H:%M} on a {now:%A}" if open_now else ""
        raise NycError(f"No restroom in the city's list is known to fit those filters{when}. Try with fewer.")
    closest, *others = (
        RestroomNearby(
            facility_name=restroom.fields["facility_name"],
            distance_m=round(point.metres_to(restroom.point)),
            open_now=state(restroom),
            latitude=restroom.point.lat,
            longitude=restroom.point.lng,
        )
        for restroom in found
    )
    fields: dict[str, Any] = found[0].fields | vars(closest)
    return ClosestRestroom(
        **fields,
        map_url=f"https://www.google.com/maps/search/?api=1&query={closest.latitude},{closest.longitude}",
        next_closest=others,
        matched_address=matched_address,
        note=f"The starting point is {_off_the_map(coverage)}" if coverage.metres else None,
        data_date=city.dates["restrooms"],
    )


async def _starting_point(lat: float | None, lng: float | None, address: str) -> tuple[Point, str | None]:
    # Models often send both. Coordinates beside a street address are a guess, and so is 0, 0. But a vague address such
    # as "NYC" beside coordinates is only a filler.
    prefer_address = lat == lng == 0 or _is_one_spot(address)
    if lat is not None and lng is not None and not (address and prefer_address):
        return checked_point(lat, lng), None
    if not address.strip():
        raise NycError("Give either an address, or both lat and lng.")
    place = await geocode(address)
    return Point(place.lat, place.lng), place.matched_address


def _is_one_spot(address: str) -> bool:
    """Return whether the address names a house or a corner, even with no digit, as in `One Times Square`."""
    with suppress(NycError):
        if (parsed := parse_address(address)).house or parsed.corner:
            return True
    return any(map(str.isdigit, address))


def city_time() -> datetime:
    """Return the current time in New York City."""
    return datetime.now(ZoneInfo("America/New_York"))


async def _coverage(city: City, point: Point) -> Coverage:
    coverage = await city.precinct_at(point)
    if coverage is None:
        raise NycError(f"The point ({point.lat}, {point.lng}) is outside New York City, or out on the water.")
    return coverage


async def _possible_precincts(city: City, place: Place) -> list[int]:
    """Return the precincts that an estimated position may really be in, or none for an exact position."""
    if place.match == "exact":
        return []
    return await city.precincts_near(Point(place.lat, place.lng), UNCERTAINTY_METRES[place.match])


def _off_the_map(coverage: Coverage) -> str:
    return (
        "outside New York City, or on a pier, a bridge or the water. "
        f"The nearest precinct is number {coverage.precinct}, {coverage.metres} m away."
    )


def build() -> MCPServer:
    """Build the `nyc` server."""
    tools = convert_address_to_point, get_police_precinct, get_precinct_info, find_police_station, find_closest_restroom
    return make_server("nyc", *tools, open_world=True)

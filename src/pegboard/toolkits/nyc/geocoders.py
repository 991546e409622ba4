"""Google's geocoder and NYC GeoSearch.

Both answer an unknown address with a similar one, so each result is checked against what was asked.
"""

from collections.abc import Iterator
from typing import Any

from pegboard.toolkits.nyc.addresses import (
    ParsedAddress,
    corner_keys,
    possible_keys,
    split_corner,
    split_house,
    street_key,
)
from pegboard.toolkits.nyc.boroughs import BOROUGHS, Borough, boroughs_of_zip
from pegboard.toolkits.nyc.candidates import CORNER, Candidate
from pegboard.toolkits.nyc.geometry import Point, near_the_city
from pegboard.toolkits.nyc.results import Match
from pegboard.toolkits.nyc.streets import is_street, key_of, plain, title
from pegboard.toolkits.services import Service, ServiceError, get_json, setting

CACHE_SECONDS = 3600
_GOOGLE_MATCHES: dict[str, Match] = {"ROOFTOP": "exact", "RANGE_INTERPOLATED": "interpolated"}
_GOOGLE_PLACES = {"point_of_interest", "establishment", "premise", "park", "transit_station"}


def _check_google(_status: int, body: Any) -> None:
    status = body.get("status") if isinstance(body, dict) else None
    if status not in (None, "OK", "ZERO_RESULTS"):
        advice = (
            "Try again later." if status == "UNKNOWN_ERROR" else "Check GOOGLE_MAPS_API_KEY, its billing and quota."
        )
        raise ServiceError(f"Google's geocoder answered {status}. {advice}", retry=status == "UNKNOWN_ERROR")


GOOGLE = Service("Google Maps", _check_google)
GEOSEARCH = Service("NYC GeoSearch")


async def search(address: ParsedAddress) -> tuple[str, list[Candidate]]:
    """Ask Google if there is a key for it, or else GeoSearch. Return the service's name and the results that match."""
    line = f"{address.house or ''} {address.street}".strip()
    if address.corner and any(map(is_street, address.corner)):
        line = " & ".join(address.corner)
    where = str(*address.boroughs) if len(address.boroughs) == 1 else address.town
    if key := setting("GOOGLE_MAPS_API_KEY"):
        service, read = GOOGLE, _from_google
        url = setting("PEGBOARD_GOOGLE_MAPS_URL", "https://maps.googleapis.com") + "/maps/api/geocode/json"
        query = {"address": f"{line}, {where or 'New York'}, NY", "components": "country:US"}
    else:
        service, read = GEOSEARCH, _from_geosearch
        url = setting("PEGBOARD_GEOSEARCH_URL", "https://geosearch.planninglabs.nyc") + "/v2/search"
        query = {"text": f"{line}, {where}" if where else line, "size": "20"}
    reply = await get_json(service, url, query, keys={"key": key} if key else {}, cache_seconds=CACHE_SECONDS)
    try:
        found = [
            each for each in read(reply, address) if each.borough in address.boroughs and near_the_city(*each.point)
        ]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ServiceError(f"{service.name} answered in a form that is not known. Try again later.") from None
    return service.name, found


def _from_geosearch(reply: Any, address: ParsedAddress) -> Iterator[Candidate]:
    for feature in reply["features"]:
        found = feature["properties"]
        borough = BOROUGHS.get(key_of(found.get("borough", "")))
        if not borough or not _in_town(address, [found.get("neighbourhood", "")]):
            continue
        lng, lat = feature["geometry"]["coordinates"]
        line = f"{found.get('housenumber', '')} {found.get('street', '')}"
        if house := _house(address, line, borough, Point(lat, lng), "exact"):
            yield house._replace(zip_code=found.get("postalcode", ""))
        elif not address.house and not found.get("housenumber") and key_of(found["name"]) == key_of(address.street):
            yield Candidate(found["name"].title(), borough, Point(lat, lng), "approximate", key_of(found["name"]))


def _from_google(reply: Any, address: ParsedAddress) -> Iterator[Candidate]:
    for found in reply["results"]:
        parts = {kind: part["long_name"] for part in found["address_components"] for kind in part["types"]}
        named = (BOROUGHS.get(key_of(parts.get(kind, ""))) for kind in ("sublocality", "administrative_area_level_2"))
        borough = next(filter(None, named), None) or min(boroughs_of_zip(parts.get("postal_code", "")), default=None)
        if not borough or not _in_town(address, list(parts.values())):
            continue
        geometry = found["geometry"]
        point = Point(geometry["location"]["lat"], geometry["location"]["lng"])
        line = f"{parts.get('street_number', '')} {parts.get('route', '')}"
        name = found["formatted_address"].split(",")[0]
        match = _GOOGLE_MATCHES.get(geometry["location_type"], "approximate")
        if house := _house(address, line, borough, point, match):
            yield house._replace(zip_code=parts.get("postal_code", ""))
        elif "intersection" in found["types"]:
            if _is_the_corner(address, name, borough):
                yield Candidate(name, borough, point, "approximate", CORNER)
        elif not address.house and not found.get("partial_match") and _GOOGLE_PLACES.intersection(found["types"]):
            yield Candidate(name, borough, point, "approximate", key_of(name))


def _in_town(address: ParsedAddress, names: list[str]) -> bool:
    return address.town is None or key_of(address.town) in map(key_of, names)


def _house(address: ParsedAddress, line: str, borough: Borough, point: Point, match: Match) -> Candidate | None:
    """Return a candidate for a result's address `line`, if its house number and street are the ones asked for."""
    house, street = split_house(plain(line))
    number = house.number_in(borough) if house else None
    if not number or not address.house or number != address.house.number_in(borough):
        return None
    key, typed = street_key(key_of(street), borough, number), key_of(address.street)
    if key not in possible_keys(address.street, borough, number):
        return None
    return Candidate(f"{house} {title(street)}", borough, point, match, key, key == street_key(typed, borough, number))


def _is_the_corner(address: ParsedAddress, name: str, borough: Borough) -> bool:
    if not address.corner or not (streets := split_corner(plain(name))):
        return False
    first, second = (corner_keys(typed, borough) for typed in address.corner)
    one, other = (street_key(key_of(street), borough, 9999) for street in streets)
    return (one in first and other in second) or (one in second and other in first)

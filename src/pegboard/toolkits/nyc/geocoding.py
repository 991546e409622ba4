"""From an address to a point: the local tax lots first, then a service. A wrong place is worse than no answer."""

from itertools import product

from pegboard.toolkits.coordinates import read_coordinates
from pegboard.toolkits.nyc import geocoders, loading
from pegboard.toolkits.nyc.addresses import House, ParsedAddress, corner_keys, parse_address, possible_keys, street_key
from pegboard.toolkits.nyc.candidates import CORNER, Candidate, choices, choose
from pegboard.toolkits.nyc.city import City
from pegboard.toolkits.nyc.corners import crossing, may_cross
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import checked_point
from pegboard.toolkits.nyc.numbering import Street
from pegboard.toolkits.nyc.results import Place
from pegboard.toolkits.nyc.streets import is_numbered, key_of
from pegboard.toolkits.services import ServiceError

LOTS = "NYC tax lots"


async def geocode(typed: str) -> Place:
    """Locate an address, an intersection, a place or a pair of coordinates.

    Raise `NycError` if there is no match, or more than one.
    """
    text = typed.rstrip(" .,;?!")
    # Two whole numbers, as in "306 54", are more likely an address.
    if "." in text and (pair := read_coordinates(text)):
        lat, lng = checked_point(*pair)
        return Place(lat=lat, lng=lng, matched_address=f"{lat}, {lng}", match="exact", source="coordinates")
    address = parse_address(typed)
    city = await loading.loaded_city()
    lots_date = city.dates.get("lots") if city else None
    streets: list[Street] = []
    local: list[Candidate] = []
    if city and lots_date and not address.town:
        if address.house:
            streets, local = await _among_lots(city, address, address.house)
        elif address.corner:
            streets, local = await _crossings(city, address, address.corner)
    if local and _is_settled(address, local):
        return _place(choose(address, local), LOTS, lots_date)

    # The lots have gaps, so with no borough given, they cannot rule out the others.
    try:
        source, found = await geocoders.search(address)
    except ServiceError as error:
        if not local:
            raise _unreachable(address, error, has_lots=bool(lots_date)) from None
        source, found = LOTS, []
    if found:
        reliable_local = [each for each in local if each.match != "approximate"]
        best = choose(
            address, found + [each for each in reliable_local if each.borough not in {one.borough for one in found}]
        )
        return _place(best, source, None) if best in found else _place(best, LOTS, lots_date)
    if not local:
        raise _no_match(address)
    if _is_unambiguous(address, local, streets):
        return _place(choose(address, local), LOTS, lots_date)
    raise _ambiguous(address, local, streets)


async def _among_lots(city: City, address: ParsedAddress, house: House) -> tuple[list[Street], list[Candidate]]:
    """Return the streets that the address may mean, and the house on each street where it can be placed."""
    typed = key_of(address.street)
    numbers = {borough: number for borough in address.boroughs if (number := house.number_in(borough))}
    keys = {borough: possible_keys(address.street, borough, number) for borough, number in numbers.items()}
    streets = await city.streets(sorted(set().union(*keys.values())))
    streets = [street for street in streets if street.key in keys.get(street.borough, ())]
    # If the likely borough has the street, a hit in another is not what was meant.
    streets = [street for street in streets if street.borough is address.likely] or streets
    found = []
    for street in streets:
        number = numbers[street.borough]
        if located := street.locate(number):
            as_typed = street.key == street_key(typed, street.borough, number)
            found.append(Candidate(f"{house} {street.name}", street.borough, *located, street.key, as_typed))
    return streets, found


async def _crossings(
    city: City, address: ParsedAddress, corner: tuple[str, str]
) -> tuple[list[Street], list[Candidate]]:
    """Return the streets that may cross, and each intersection that can be placed."""
    keys = [{borough: corner_keys(name, borough) for borough in address.boroughs} for name in corner]
    known = await city.streets(sorted({key for each in keys for some in each.values() for key in some}))
    first, second = ([street for street in known if street.key in each.get(street.borough, ())] for each in keys)
    pairs = [(one, other) for one, other in product(first, second) if one.borough is other.borough]
    pairs = [pair for pair in pairs if may_cross(*pair)]
    pairs = [pair for pair in pairs if pair[0].borough is address.likely] or pairs
    found = [
        Candidate(f"{one.name} and {other.name}", one.borough, point, "approximate", CORNER)
        for one, other in pairs
        if (point := crossing(one, other))
    ]
    return [one for one, _ in pairs], found


def _is_settled(address: ParsedAddress, local: list[Candidate]) -> bool:
    """Return whether a geocoder would add nothing: the borough is known, or every candidate is an exact match."""
    possible = [each for each in address.boroughs if not address.house or address.house.number_in(each)]
    if len(possible) == 1 or any(each.borough is address.likely for each in local):
        return True
    return all(each.match == "exact" and _is_named(address, each) for each in local)


def _is_unambiguous(address: ParsedAddress, local: list[Candidate], streets: list[Street]) -> bool:
    """Return whether the street is the one that was named, and no other borough is known to have it."""
    return all(_is_named(address, each) for each in local) and len({street.borough for street in streets}) == 1


def _is_named(address: ParsedAddress, found: Candidate) -> bool:
    """Return whether the address names the candidate's street.

    `W 54` names West 54th Street, but `Bowling Green` does not name Bowling Green Place.
    """
    with_type = f"{address.street} St"
    return found.as_typed or (is_numbered(with_type) and found.key == key_of(with_type))


def _place(found: Candidate, source: str, data_date: str | None) -> Place:
    lat, lng = round(found.point.lat, 6), round(found.point.lng, 6)
    return Place(lat=lat, lng=lng, matched_address=found.label, match=found.match, source=source, data_date=data_date)


def _unreachable(address: ParsedAddress, error: ServiceError, *, has_lots: bool) -> NycError:
    if has_lots:
        return NycError(f"{address.typed!r} is not among the local addresses. {error}{_town_advice(address)}")
    return NycError(f"{error} To look up addresses with no network, run `pegboard nyc update`.")


def _no_match(address: ParsedAddress) -> NycError:
    advice = "Check the number and spelling" if address.house else "Check the spelling, or give a street address"
    if address.house and len(address.boroughs) > 1:
        advice += ", and add the borough or ZIP code"
    return NycError(f"No address in New York City matches {address.typed!r}. {advice}.{_town_advice(address)}")


def _town_advice(address: ParsedAddress) -> str:
    if not address.town:
        return ""
    return f" {address.town.title()!r} is not a known part of the city. If it is there, name the borough."


def _ambiguous(address: ParsedAddress, local: list[Candidate], streets: list[Street]) -> NycError:
    placed = {each.borough for each in local}
    elsewhere = sorted({street.borough for street in streets} - placed)
    others = f"in {' or '.join(elsewhere)}" if elsewhere else "in another borough"
    alternative = f", or it could be {others}" if elsewhere or len(placed) == 1 else ""
    return NycError(f"{address.typed!r} could be {choices(local)}{alternative}. Which borough is meant?")

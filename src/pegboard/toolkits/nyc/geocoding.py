"""From an address to a point: the local tax lots first, then a service. A wrong place is worse than no answer."""

from pegboard.toolkits.coordinates import read_coordinates
from pegboard.toolkits.nyc import geocoders, loading
from pegboard.toolkits.nyc.addresses import Address, House, parse_address, possible_keys
from pegboard.toolkits.nyc.city import City
from pegboard.toolkits.nyc.geocoders import Candidate
from pegboard.toolkits.nyc.ground import NycError, checked_point
from pegboard.toolkits.nyc.results import Place
from pegboard.toolkits.nyc.streets import key_of
from pegboard.toolkits.services import ServiceError


async def geocode(typed: str) -> Place:
    text = typed.rstrip(" .,;?!")
    # Two whole numbers, as in "306 54", are more likely an address.
    if "." in text and (pair := read_coordinates(text)):
        lat, lng = checked_point(*pair)
        return Place(lat=lat, lng=lng, matched_address=f"{lat}, {lng}", match="exact", source="coordinates")
    address = parse_address(typed)
    city = await loading.loaded_city()
    lots_date = city.dates.get("lots") if city else None
    if city and lots_date and address.house and not address.town:
        found = await _among_lots(city, address, address.house)
        if found:
            return _only(address, found, "NYC tax lots", lots_date)

    try:
        source, found = await geocoders.search(address)
    except ServiceError as error:
        if lots_date:
            raise NycError(f"{address.typed!r} is not among the local addresses. {error}") from None
        raise NycError(f"{error} To look up addresses with no network, run `pegboard nyc update`.") from None
    if not found:
        advice = "spelling" if len(address.boroughs) == 1 else "spelling, and add the borough or ZIP code"
        raise NycError(f"No address in New York City matches {address.typed!r}. Check the number and {advice}.")
    return _only(address, found, source, None)


async def _among_lots(city: City, address: Address, house: House) -> list[Candidate]:
    typed = key_of(address.street)
    numbers = {borough: number for borough in address.boroughs if (number := house.number_in(borough))}
    keys = {borough: possible_keys(typed, borough, number) for borough, number in numbers.items()}
    streets = await city.streets(list(set().union(*keys.values())))
    streets = [street for street in streets if street.key in keys.get(street.borough, ())]
    # The lots have gaps. If the likely borough has the street, a hit in another is not what was meant.
    streets = [street for street in streets if street.borough is address.likely] or streets
    return [
        Candidate(f"{house} {street.name}", street.borough, *located)
        for street in streets
        if (located := street.locate(numbers[street.borough]))
    ]


def _only(address: Address, found: list[Candidate], source: str, data_date: str | None) -> Place:
    found = [candidate for candidate in found if candidate.borough is address.likely] or found
    choices = {f"{candidate.name}, {candidate.borough}": candidate for candidate in reversed(found)}
    if len(choices) > 1:
        raise NycError(f"{address.typed!r} could be {' or '.join(map(repr, sorted(choices)))}. Which one is meant?")
    label, (_, _, point, match) = choices.popitem()
    lat, lng = round(point.lat, 6), round(point.lng, 6)
    return Place(lat=lat, lng=lng, matched_address=label, match=match, source=source, data_date=data_date)

"""From a location as typed to one place. Geocoders offer near misses freely, so the choice is made here."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from pegboard.toolkits.coordinates import read_coordinates
from pegboard.toolkits.serving import ToolkitError
from pegboard.toolkits.weather.areas import country_code, country_name, fold, region_codes, regions

MAX_LENGTH = 200
_WELL_KNOWN = 20_000
_LARGE = 100_000
_CITY_RADIUS_KM = 35
_BRITISH_NATIONS = ("england", "scotland", "wales", "northern ireland")
HINT = "Give a city, such as 'Paris' or 'Paris, TX', or coordinates, such as '40.71,-74.0'."

_AROUND = " ,;:?!¿¡。、؟،।\"'`*“”„‘’«»「」"
_POSTCODE = re.compile(r"\d{4,6}(-\d{3,4})?|[a-z]{1,2}\d[a-z\d]?( ?\d[a-z][a-z\d])?", re.IGNORECASE)
# The part of a name that people leave off: Frankfurt am Main, Washington D.C., New York County.
_TAIL = re.compile(r" (?:dc|county|(?:am|an|im|upon|on|de|del|sur) .+)$")


@dataclass(frozen=True)
class Place:
    name: str
    lat: float
    lon: float
    note: str | None = None
    """What else the name may have meant."""


@dataclass(frozen=True)
class Candidate:
    name: str
    lat: float
    lon: float
    region: str | None = None
    country: str | None = None
    country_code: str | None = None
    districts: Sequence[str] = ()
    population: int = 0
    other_names: Sequence[str] = ()
    # The service matches postcodes, or names that it does not show (Bombay for Mumbai), and nothing looser.
    found_by_postcode: bool = False
    found_by_alias: bool = False

    @property
    def label(self) -> str:
        return ", ".join(dict.fromkeys(filter(None, [self.name, self.region, self.country or self.country_code])))


@dataclass(frozen=True)
class Query:
    name: str
    qualifiers: tuple[str, ...] = ()


def coordinates(location: str) -> Place | None:
    if not (pair := read_coordinates(location)):
        return None
    lat, lon = pair
    if abs(lat) > 90 or abs(lon) > 180:
        raise ToolkitError(f"{location!r} is not on Earth. Give latitude (-90 to 90), then longitude (-180 to 180).")
    return Place(f"{lat:g},{lon:g}", lat, lon)


def tidy(location: str) -> str:
    if len(location) > MAX_LENGTH:
        raise ToolkitError(f"The location is longer than {MAX_LENGTH} characters. {HINT}")
    text = unicodedata.normalize("NFKC", location)
    # A full stop at the start stays, or ".5, 10" would become another point.
    return " ".join(text.split()).lstrip(_AROUND).rstrip(_AROUND + ".")


def parse(location: str) -> Query:
    name, *rest = (part.strip() for part in location.lower().split(","))
    if not fold(name):
        raise ToolkitError(f"No location was given. {HINT}")
    qualifiers = (re.sub(r"\b\d{5}(-\d{4})?$", "", part).strip() for part in rest)  # Paris, TX 75460
    return Query(name, tuple(filter(None, qualifiers)))


def with_comma(query: Query) -> Query | None:
    """Read `paris tx` as `paris, tx`, if its last words are a region or a country."""
    words = query.name.split()
    for cut in range(max(1, len(words) - 3), len(words)):
        area = " ".join(words[cut:])
        if country_code(area) or regions(area):
            return Query(" ".join(words[:cut]), (area, *query.qualifiers))
    return None


def choose(query: Query, candidates: list[Candidate]) -> Place | None:
    inside = [each for each in candidates if all(_is_in(each, area) for area in query.qualifiers)]
    fitting = [each for each in inside if _is_called(each, query.name, is_first=each is inside[0])]
    if not fitting:
        return None
    named = [each for each in fitting if _is_among(query.name, each.name, *each.other_names)]
    ranked = [each for each in fitting if not named or each in named or _outweighs(each, named[0], query.name)]
    best = ranked[0]
    if query.qualifiers:
        # CA is California before it is Canada, unless the place in Canada is far better known.
        in_region = (each for each in ranked if _is_in_region(each, query.qualifiers[0]))
        best = next((each for each in in_region if each.population * 10 >= best.population), best)
    elif 0 < best.population < _LARGE:
        best = next((each for each in named if _is_among(query.name, each.region)), best)
    passed_over = fitting[0] not in ranked
    note = f"{fitting[0].label} also goes by that name." if passed_over else None
    if not query.qualifiers and (best.population < _LARGE or not named):
        note = _region_note(query.name, best) or note
    return Place(best.label, best.lat, best.lon, note)


def is_near(candidate: Candidate, city: Place) -> bool:
    east = (candidate.lon - city.lon) * math.cos(math.radians(city.lat))
    return math.hypot(candidate.lat - city.lat, east) * 111 <= _CITY_RADIUS_KM


def _outweighs(by_alias: Candidate, named: Candidate, name: str) -> bool:
    """Whether another name for a city beats a place that has the name: Madras is Chennai, but Goa is not Genoa."""
    wanted = fold(name)
    if len(wanted) == 3 < len(by_alias.name) and wanted.isascii():  # An airport's code, unlike Fez for Fes.
        return False
    is_respelling = fold(by_alias.name)[:3] == wanted[:3]  # Sevilla for Seville.
    return by_alias.population >= named.population * (10 if is_respelling else 100)


def _region_note(name: str, town: Candidate) -> str | None:
    """Geocoders list few states and provinces, and so offer a small namesake: for Goa, one in the Philippines."""
    codes = sorted(region_codes(name)) if len(name) > 2 else []
    country = _country_of(town)
    # Outside the US, a service and ISO often name one region differently.
    if not codes or any(code[:2] == country != "US" for code in codes) or _is_in_region(town, name):
        return None
    countries = " and ".join(dict.fromkeys(country_name(code[:2]) for code in codes))
    return f"This is not the region of that name in {countries}. For that, give a city in it."


def _is_called(candidate: Candidate, name: str, *, is_first: bool) -> bool:
    if _is_among(name, candidate.name, *candidate.other_names):
        return True
    if _POSTCODE.fullmatch(name):
        return candidate.found_by_postcode
    wanted, own = fold(name), fold(candidate.name)
    if not candidate.found_by_alias or own.startswith(wanted):
        return False
    # The name that matched is not shown, so trust it only for a well-known place, or from another script.
    is_plausible = candidate.population >= _WELL_KNOWN or not wanted.isascii()
    return is_plausible and (is_first or own[:3] == wanted[:3])  # For Roma, Rome comes after Romania.


def _is_among(name: str, *names: str | None) -> bool:
    wanted = fold(name)
    return any(wanted in (each, _TAIL.sub("", each)) for each in map(fold, filter(None, names)))


def _is_in(candidate: Candidate, area: str) -> bool:
    region, country = candidate.region or "", _country_of(candidate)
    if _is_among(area, *region.split(","), candidate.country, *candidate.districts) or _is_in_region(candidate, area):
        return True
    # WeatherAPI.com gives a British place's county, not its nation, and ISO lacks many counties.
    if country == "GB" and not _regions_of(candidate) and fold(area) in _BRITISH_NATIONS:
        return True
    return country is not None and country_code(area) == country


def _is_in_region(candidate: Candidate, area: str) -> bool:
    return any(code in _regions_of(candidate) for code, _ in regions(area))


def _regions_of(candidate: Candidate) -> set[str]:
    return {code for code in region_codes(candidate.region or "") if code[:2] == _country_of(candidate)}


def _country_of(candidate: Candidate) -> str | None:
    return candidate.country_code or country_code(candidate.country or "")

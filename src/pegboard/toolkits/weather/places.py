"""Choosing the one place that a typed location means.

Geocoders return many near misses, so their order is not enough.
"""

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

_SURROUNDING_PUNCTUATION = " ,;:?!¿¡。、؟،।\"'`*“”„‘’«»「」"
_POSTCODE = re.compile(r"\d{4,6}(-\d{3,4})?|[a-z]{1,2}\d[a-z\d]?( ?\d[a-z][a-z\d])?", re.IGNORECASE)
# The part of a name that people leave off: Frankfurt am Main, Washington D.C., New York County.
_TAIL = re.compile(r" (?:dc|county|(?:am|an|im|upon|on|de|del|sur) .+)$")


@dataclass(frozen=True)
class ResolvedPlace:
    """The place that a location was taken to mean."""

    name: str
    lat: float
    lon: float
    note: str | None = None
    """A sentence about what else the name may have meant, if anything."""


@dataclass(frozen=True)
class GeocoderHit:
    """One result from a weather service's geocoder."""

    name: str
    lat: float
    lon: float
    region: str | None = None
    country: str | None = None
    country_code: str | None = None
    districts: Sequence[str] = ()
    population: int = 0
    other_names: Sequence[str] = ()
    # Whether the service may have matched a postcode, or a name that it does not show, such as Bombay for Mumbai.
    found_by_postcode: bool = False
    found_by_alias: bool = False

    @property
    def label(self) -> str:
        """The name, region and country, as they are shown to the user."""
        return ", ".join(dict.fromkeys(filter(None, [self.name, self.region, self.country or self.country_code])))


@dataclass(frozen=True)
class Query:
    """A place's name, and the areas given after it: `paris, tx` has the one qualifier `tx`."""

    name: str
    qualifiers: tuple[str, ...] = ()


def coordinates(location: str) -> ResolvedPlace | None:
    """Return the place if the location is a latitude and a longitude, or None."""
    if not (pair := read_coordinates(location)):
        return None
    lat, lon = pair
    if abs(lat) > 90 or abs(lon) > 180:
        raise ToolkitError(f"{location!r} is not on Earth. Give latitude (-90 to 90), then longitude (-180 to 180).")
    return ResolvedPlace(f"{lat:g},{lon:g}", lat, lon)


def tidy(location: str) -> str:
    """Normalise a location's characters and spaces, and strip the punctuation around it."""
    if len(location) > MAX_LENGTH:
        raise ToolkitError(f"The location is longer than {MAX_LENGTH} characters. {HINT}")
    text = unicodedata.normalize("NFKC", location)
    # A full stop at the start stays, or ".5, 10" would become another point.
    return " ".join(text.split()).lstrip(_SURROUNDING_PUNCTUATION).rstrip(_SURROUNDING_PUNCTUATION + ".")


def parse(location: str) -> Query:
    """Split a location at its commas into a name and qualifiers."""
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


def choose(query: Query, candidates: list[GeocoderHit]) -> ResolvedPlace | None:
    """Return the candidate that the query means, or None if none has that name and lies in those areas."""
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
    return ResolvedPlace(best.label, best.lat, best.lon, note)


def is_near(candidate: GeocoderHit, city: ResolvedPlace) -> bool:
    """Return whether the candidate is close enough to the city's centre to be part of it."""
    east = (candidate.lon - city.lon) * math.cos(math.radians(city.lat))
    return math.hypot(candidate.lat - city.lat, east) * 111 <= _CITY_RADIUS_KM


def _outweighs(by_alias: GeocoderHit, named: GeocoderHit, name: str) -> bool:
    """Return whether a city found by an alias is so much larger that it beats a place that has the name itself.

    Madras means Chennai, but Goa does not mean Genoa.
    """
    wanted = fold(name)
    # Three letters that match a longer name are its airport's code. Fez for Fes is a real spelling.
    is_airport_code = len(wanted) == 3 and len(by_alias.name) > 3 and wanted.isascii()
    if is_airport_code:
        return False
    is_respelling = fold(by_alias.name)[:3] == wanted[:3]  # Sevilla for Seville.
    return by_alias.population >= named.population * (10 if is_respelling else 100)


def _region_note(name: str, town: GeocoderHit) -> str | None:
    """Return a warning if the name is also a region's that the chosen town is not in.

    Geocoders list few states and provinces, and return a small namesake instead: for Goa, a town in the Philippines.
    """
    codes = sorted(region_codes(name)) if len(name) > 2 else []
    country = _country_of(town)
    # Outside the US, a service and ISO often name one region differently.
    in_same_country = country != "US" and any(code[:2] == country for code in codes)
    if not codes or in_same_country or _is_in_region(town, name):
        return None
    countries = " and ".join(dict.fromkeys(country_name(code[:2]) for code in codes))
    return f"This is not the region of that name in {countries}. For that, give a city in it."


def _is_called(candidate: GeocoderHit, name: str, *, is_first: bool) -> bool:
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


def _is_in(candidate: GeocoderHit, area: str) -> bool:
    region, country = candidate.region or "", _country_of(candidate)
    if _is_among(area, *region.split(","), candidate.country, *candidate.districts) or _is_in_region(candidate, area):
        return True
    # WeatherAPI.com gives a British place's county, not its nation, and ISO lacks many counties.
    if country == "GB" and not _regions_of(candidate) and fold(area) in _BRITISH_NATIONS:
        return True
    return country is not None and country_code(area) == country


def _is_in_region(candidate: GeocoderHit, area: str) -> bool:
    return any(code in _regions_of(candidate) for code, _ in regions(area))


def _regions_of(candidate: GeocoderHit) -> set[str]:
    return {code for code in region_codes(candidate.region or "") if code[:2] == _country_of(candidate)}


def _country_of(candidate: GeocoderHit) -> str | None:
    return candidate.country_code or country_code(candidate.country or "")

"""From a location as typed to one place. Geocoders offer near misses freely, so the choice is made here."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from pegboard.toolkits.coordinates import read_coordinates
from pegboard.toolkits.serving import ToolkitError

MAX_LENGTH = 200
_WELL_KNOWN = 20_000
HINT = "Give a city, such as 'Paris' or 'Paris, TX', or coordinates, such as '40.71,-74.0'."

_AROUND = " ,;:?!¿¡。、؟،।\"'`*“”„‘’«»「」"
_POSTCODE = re.compile(r"\d{4,6}(-\d{3,4})?|[a-z]{1,2}\d[a-z\d]?( ?\d[a-z][a-z\d])?", re.IGNORECASE)
# The part of a name that people leave off: Frankfurt am Main, Washington D.C., New York County.
_TAIL = re.compile(r" (?:dc|county|(?:am|an|im|upon|on|de|del|sur) .+)$")
_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", ".": "", "'": "", "’": ""})
_COUNTRY_NAMES = {
    "GB": ["uk", "britain", "great britain"],
    "US": ["america"],
    "RU": ["russia"],
    "TR": ["turkey"],
    "AE": ["uae"],
    "NL": ["holland"],
    "KR": ["korea"],
    "CI": ["ivory coast"],
    "CD": ["drc", "dr congo", "democratic republic of congo", "democratic republic of the congo"],
}


@dataclass(frozen=True)
class Place:
    name: str
    lat: float
    lon: float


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
    best = fitting[0]
    # CA is California before it is Canada, unless the place in Canada is far better known.
    for each in fitting:
        if query.qualifiers and _is_in_region(each, query.qualifiers[0]) and each.population * 10 >= best.population:
            best = each
            break
    label = dict.fromkeys(filter(None, [best.name, best.region, best.country or best.country_code]))
    return Place(", ".join(label), best.lat, best.lon)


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
    if _is_among(area, candidate.region, candidate.country, *candidate.districts) or _is_in_region(candidate, area):
        return True
    return (code := country_code(area)) is not None and code == _country_of(candidate)


def _is_in_region(candidate: Candidate, area: str) -> bool:
    region = fold(candidate.region or "").replace("washington dc", "district of columbia")
    return any(code[:2] == _country_of(candidate) and name == region for code, name in regions(area))


def _country_of(candidate: Candidate) -> str | None:
    return candidate.country_code or country_code(candidate.country or "")


def fold(name: str) -> str:
    """A name without the differences that people do not type: case, accents, punctuation, Saint for St."""
    letters = unicodedata.normalize("NFKD", name.casefold().translate(_LETTERS))
    words = re.findall(r"\w+", "".join(letter for letter in letters if not unicodedata.combining(letter)))
    plain = " ".join({"saint": "st", "fort": "ft", "mount": "mt"}.get(word, word) for word in words)
    return plain.removeprefix("the ").removeprefix("city of ").replace("new york city", "new york")


def country_code(name: str) -> str | None:
    return load_areas()[0].get(fold(name))


def regions(name: str) -> list[tuple[str, str]]:
    """The ISO code and folded name of each state or province that has this name or abbreviation."""
    return load_areas()[1].get(fold(name), [])


@cache
def load_areas() -> tuple[dict[str, str], dict[str, list[tuple[str, str]]]]:
    import pycountry

    countries = {name: code for code, names in _COUNTRY_NAMES.items() for name in names}
    for country in pycountry.countries:
        for field in ("alpha_2", "alpha_3", "name", "official_name", "common_name"):
            if name := getattr(country, field, None):
                countries[fold(name)] = country.alpha_2
    by_name = defaultdict(list)
    for region in pycountry.subdivisions:
        if region.parent_code is None:
            name = fold(region.name)
            for key in (name, region.code[3:].lower()):
                by_name[key].append((region.code, name))
    return countries, dict(by_name)

"""Addresses as people type them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pegboard.toolkits.nyc.boroughs import BOROUGHS, NEIGHBOURHOODS, Borough, boroughs_of_zip
from pegboard.toolkits.nyc.ground import NycError
from pegboard.toolkits.nyc.streets import completions, is_type, key_of, manhattan_key, plain

MAX_LENGTH = 300
ANYWHERE = frozenset(Borough)

_HOUSE = re.compile(r"\s*(\d{1,6})(?:\s*-\s*(\d{1,5}))?(?:-[A-Z]|[A-Z])?(?:\s+1/2)?\s+(?=[A-Z0-9])")
_UNIT = re.compile(
    r"(?:#|\b(?:APT|APARTMENT|UNIT|SUITE|STE|ROOM|RM)\b[.#\s]*)\s*[A-Z0-9-]+"
    r"|\b(?:FLOOR|FL)\b\.?\s*\d{1,3}\b|\b(?:\d+(?:ST|ND|RD|TH)|GROUND|TOP)\s+(?:FLOOR|FL)\b"
    r"|\bPH(?:-?\d+[A-Z]?|-[A-Z])?\b|\b(?:PENTHOUSE|BASEMENT|BSMT|LOBBY|REAR)\b"
)
_ASIDE = re.compile(r"\(([^()]*)\)")
_CROSS_STREETS = re.compile(r"(?<=\w)[ ,]+(?:BETWEEN|BTWN?)\b[^,;\n]*,")
_LEAD_IN = re.compile(r"^(?:NEAR|AT|AROUND) (?=\d)")
_ZIP = re.compile(r"(?:\b|(?<=NY))(\d{5})(?:-\d{4})?\b")
_BARE_UNIT = re.compile(r" \d{1,2}-?[A-Z]$")
_COUNTRY = {key_of(name) for name in ("US", "USA", "United States", "United States of America")}
_CITY = {key_of(name) for name in ("New York", "New York City", "NYC", "NY")} | _COUNTRY
_POSTAL_MANHATTAN = re.compile(r"\b(?:NEW YORK|NY)[ ,]+(?:N\.?Y|NEW YORK)\b")
_STATES = """AL Alabama, AK Alaska, AZ Arizona, AR Arkansas, CA California, CO Colorado, CT Connecticut, DE Delaware,
    DC Washington DC, FL Florida, GA Georgia, HI Hawaii, ID Idaho, IL Illinois, IN Indiana, IA Iowa, KS Kansas,
    KY Kentucky, LA Louisiana, ME Maine, MD Maryland, MA Massachusetts, MI Michigan, MS Mississippi, MO Missouri,
    MT Montana, NE Nebraska, NV Nevada, NH New Hampshire, NJ New Jersey, NM New Mexico, NC North Carolina,
    ND North Dakota, OH Ohio, OK Oklahoma, OR Oregon, PA Pennsylvania, RI Rhode Island, SC South Carolina,
    SD South Dakota, TN Tennessee, TX Texas, UT Utah, VT Vermont, VA Virginia, WA Washington, WV West Virginia,
    WI Wisconsin, WY Wyoming, UK United Kingdom"""
_ELSEWHERE = {key_of(name) for state in _STATES.split(",") for name in state.split(maxsplit=1)} | {"MINNESOTA"}


class House(NamedTuple):
    """A house number as written: `306`, Queens' `36-26`, or elsewhere a range such as `2271-89`."""

    first: str
    second: str | None = None

    def __str__(self) -> str:
        return f"{self.first}-{self.second}" if self.second else self.first

    def number_in(self, borough: Borough) -> int | None:
        """An integer that sorts along the street and is odd on the odd side. None if the borough has no such form."""
        first = int(self.first)
        if self.second is None:
            if borough is not Borough.QUEENS or first >= 100_000:
                return first
            return first // 100 * 1000 + first % 100
        if borough is Borough.QUEENS and len(self.second) <= 3:
            return first * 1000 + int(self.second)
        last = int(self.first[: -len(self.second)] + self.second)
        is_range = 0 < last - first <= 100 and last % 2 == first % 2
        return House(self.first).number_in(borough) if is_range else None


@dataclass(frozen=True, slots=True)
class Address:
    typed: str
    house: House | None
    street: str
    """The street, or with no house number the name of a place."""
    boroughs: frozenset[Borough]
    """Where it may be."""
    likely: Borough | None = None
    """Manhattan, when all that was said is "New York, NY"."""
    town: str | None = None
    """A place that is not known to be in the city, when nothing else names a borough."""


def split_house(text: str) -> tuple[House | None, str]:
    found = _HOUSE.match(text)
    return (House(found[1], found[2]), text[found.end() :]) if found else (None, text)


def street_key(key: str, borough: Borough, number: int) -> str:
    """The key under which a borough's street is kept, if it has two names."""
    return manhattan_key(key, number) if borough is Borough.MANHATTAN else key


def longer_keys(key: str, borough: Borough) -> list[str]:
    # Brooklyn's 54th Street is not its East 54th Street. Manhattan and the Bronx have only East and West.
    return completions(key, directions=borough in (Borough.MANHATTAN, Borough.BRONX))


def possible_keys(key: str, borough: Borough, number: int) -> set[str]:
    """The streets that a name may mean."""
    return {street_key(each, borough, number) for each in (key, *longer_keys(key, borough))}


def parse_address(typed: str) -> Address:
    if len(typed) > MAX_LENGTH:
        raise NycError(f"The address has {len(typed):,} characters. The limit is {MAX_LENGTH}.")
    typed = typed.strip()
    text = _CROSS_STREETS.sub(",", _ASIDE.sub(_keep_place, plain(typed)))
    text = _LEAD_IN.sub("", _UNIT.sub(",", text).strip(' "“”.?!'))
    house, line, later_parts = _split(text)
    street, places = _peel(_ZIP.sub("", line), keep=1)
    house, street = _mend(house, _BARE_UNIT.sub("", street))
    if not (key := key_of(street)) or key in _CITY or (house is None and key in BOROUGHS):
        raise NycError(f"{typed!r} names no street. Give one such as '306 West 54th Street, Manhattan'.")

    town, abroad = None, False
    for part in later_parts:
        rest, known = _peel(_ZIP.sub("", part), keep=0)
        # A bare unit such as 4B is no town.
        if len(rest) > 2 and not any(map(str.isdigit, rest)):
            town = town or rest
            known = [key for key in known if key not in NEIGHBOURHOODS]  # East Rockaway is not in Rockaway.
        if _COUNTRY.issuperset(known):
            abroad = abroad or any(key_of(name) in _ELSEWHERE for name in (rest, rest.rpartition(" ")[2]))
        else:
            abroad = False
        places += known

    zip_codes = _ZIP.findall(" ".join([line, *later_parts]))
    by_zip = boroughs_of_zip(zip_codes[-1]) if zip_codes else ANYWHERE
    if not by_zip or (abroad and not zip_codes):
        raise NycError(f"{typed!r} is outside New York City.")
    if (boroughs := _boroughs(typed, places, by_zip)) != ANYWHERE:
        return Address(typed, house, street, boroughs)
    return Address(typed, house, street, ANYWHERE, Borough.MANHATTAN if _POSTAL_MANHATTAN.search(text) else None, town)


def _keep_place(aside: re.Match[str]) -> str:
    """What stands in brackets is a remark, such as `(side door)`, unless it is a borough, neighbourhood or ZIP code."""
    rest, _ = _peel(_ZIP.sub("", aside[1]).replace(",", " "), keep=0)
    return "," if rest else f",{aside[1]},"


def _split(text: str) -> tuple[House | None, str, list[str]]:
    """The house number, the rest of its line, and the parts that follow."""
    parts = [" ".join(part.split()) for part in re.split("[,;\n]", re.sub(r"^ONE ", "1 ", text)) if part.strip(" .")]
    if len(parts) > 1 and parts[0].replace("-", "").isdecimal() and not _ZIP.fullmatch(parts[0]):
        parts[:2] = [f"{parts[0]} {parts[1]}"]
    # A building's name may come before its street address.
    start = next((index for index, part in enumerate(parts) if _HOUSE.match(part)), 0)
    return *split_house(parts[start] if parts else ""), parts[start + 1 :]


def _mend(house: House | None, street: str) -> tuple[House | None, str]:
    """`37 05 Union Street` has a space for its hyphen. `37 15 Street` has not."""
    first, *rest = street.split() or [""]
    if house and not house.second and re.fullmatch(r"\d\d", first) and len(rest) > 1 and not is_type(rest[0]):
        return House(house.first, first), " ".join(rest)
    return house, street


def _peel(text: str, keep: int) -> tuple[str, list[str]]:
    """Take the names of places off the end, longest first, and leave at least `keep` words."""
    words = text.split()
    places: list[str] = []
    start = max(keep, len(words) - 4)
    while start < len(words):
        key = key_of(" ".join(words[start:]))
        if key in BOROUGHS or key in NEIGHBOURHOODS or key in _CITY or (places and key == "IN"):
            places.append(key)
            del words[start:]
            start = max(keep, len(words) - 4)
        else:
            start += 1
    return " ".join(words), places


def _boroughs(typed: str, places: list[str], by_zip: frozenset[Borough]) -> frozenset[Borough]:
    if named := {BOROUGHS[key] for key in places if key in BOROUGHS}:
        if not named & by_zip:
            said, coded = " or ".join(sorted(named)), " or ".join(sorted(by_zip))
            raise NycError(f"{typed!r} names {said}, but its ZIP code is in {coded}. Correct one of them.")
        return by_zip & named
    # Neighbourhoods have no firm borders, and names such as Chinatown recur, so a ZIP code overrules them.
    nearby = frozenset().union(*(NEIGHBOURHOODS[key] for key in places if key in NEIGHBOURHOODS))
    return (nearby & by_zip) or by_zip

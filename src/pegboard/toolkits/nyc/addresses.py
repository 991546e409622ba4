"""Parsing New York City addresses as people type them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pegboard.toolkits.nyc.boroughs import BOROUGHS, NEIGHBOURHOODS, Borough, boroughs_of_zip
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.spoken import STREET_WORD, house_in_digits, in_digits
from pegboard.toolkits.nyc.streets import (
    completions,
    is_direction,
    is_numbered,
    is_street,
    is_type,
    key_of,
    manhattan_key,
    plain,
)

MAX_LENGTH = 300
ANYWHERE = frozenset(Borough)
# Brooklyn's 54th Street is not its East 54th Street. Manhattan and the Bronx have only East and West.
_EAST_AND_WEST = (Borough.MANHATTAN, Borough.BRONX)

_HOUSE = re.compile(r"\s*(\d{1,6})(?:\s*-\s*(\d{1,5}))?(?:-[A-Z]|[A-Z])?(?:\s+1/2)?\s+(?=[A-Z0-9])")
_UNIT = re.compile(
    r"(?:#|\b(?:APT|APARTMENT|UNIT|SUITE|STE|ROOM|RM)\b[.#\s]*)\s*[A-Z0-9-]+"
    r"|\b(?:FLOOR|FL)\b\.?\s*\d{1,3}\b|\b(?:\d+(?:ST|ND|RD|TH)|GROUND|TOP)\s+(?:FLOOR|FL)\b"
    r"|\bPH(?:-?\d+[A-Z]?|-[A-Z])?\b|\b(?:PENTHOUSE|BASEMENT|BSMT|LOBBY|REAR)\b"
)
_NUMBER_SIGN = re.compile(r"^(?:#|NO\.?|NUMBER) ?(?=[\d-]+ [A-Z])")
_IN_BRACKETS = re.compile(r"\(([^()]*)\)")
_LEAD_IN = re.compile(
    r"^(?:(?:NEAR|AT|AROUND|ON) )?(?:(?:THE )?(?:[NS][A-Z]*[EW][A-Z]* )?(?:CORNER|INTERSECTION) OF )?"
)
_NEARBY = r"NEAR|NR|BY|OFF|OPPOSITE|ACROSS FROM|NEXT TO|INSIDE|BEHIND|C/O"
_CROSS = r"AND|AT|(?:AT THE |ON THE )?CORNER(?: OF)?|CROSS STREET"
_BETWEEN = r"BETWEEN|BTWN?|BET|B/W|B/T"
_CONNECTOR = re.compile(
    rf" (?:(?P<nearby>{_NEARBY})|(?P<between>{_BETWEEN})|(?:AT THE |ON THE )CORNER OF|{_CROSS})\.? "
    r"| ?(?:[&@+]|(?<! 1)/|/(?!2\b)) ?"
)
_REMARK = re.compile(
    rf"^(?:{_NEARBY}|{_CROSS}|{_BETWEEN})\b|^[&@]|\b(?:BUILDING|BLDG|TOWER|TERMINAL|HOTEL|MUSEUM|LIBRARY|HOSPITAL|"
    r"THEATER|THEATRE|SCHOOL|MARKET|ENTRANCE|DOOR|LEVEL|MEZZANINE|OFFICE|FLOOR|UPSTAIRS|DOWNSTAIRS)$"
)
# A single word after "near", "and" or the like is a cross street and not a neighbourhood: Manhattan and Flushing are
# also avenues in Brooklyn.
_CROSS_STREET = re.compile(rf"(?:\b(?:{_NEARBY}|{_CROSS})|[&@]) [A-Z]+\.?$")
_MAIN_STREET = r"(?:(?:[EW]\.? ?|EAST |WEST )?\d+(?:ST|ND|RD|TH)? (?:ST|STREET|AVE?|AVENUE)\b\.?|BROADWAY)"
_TWO_STREETS = re.compile(rf"^({_MAIN_STREET})(?:[ ,-]+| X )(?={_MAIN_STREET})")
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
        """Return an integer that sorts along the street and is odd on the odd side.

        Return None if house numbers in that borough are never written in this form.
        """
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
class ParsedAddress:
    """The parts of an address, an intersection or a place's name, along with the text that was `typed`."""

    typed: str
    house: House | None
    street: str
    """The street, or with no house number the name of a place."""
    boroughs: frozenset[Borough]
    """The boroughs that it may be in."""
    likely: Borough | None = None
    """The borough to prefer. It is Manhattan when the address says only "New York, NY"."""
    town: str | None = None
    """A place that is not known to be in the city, when nothing else names a borough."""
    corner: tuple[str, str] | None = None
    """The two streets, if `street` reads as an intersection."""
    zip_code: str = ""


def split_house(text: str) -> tuple[House | None, str]:
    """Split a leading house number from the rest. A street's own number, as in `14 Street`, is not one."""
    found = _HOUSE.match(text)
    return (House(found[1], found[2]), text[found.end() :]) if found and not is_numbered(text) else (None, text)


def street_key(key: str, borough: Borough, number: int) -> str:
    """Return the key under which a street is stored, which differs from `key` if the street has two names."""
    return manhattan_key(key, number) if borough is Borough.MANHATTAN else key


def possible_keys(name: str, borough: Borough, number: int) -> set[str]:
    """Return the keys of the streets that a name may mean, at this house number in this borough."""
    return {street_key(key, borough, number) for key in completions(name, directions=borough in _EAST_AND_WEST)}


def corner_keys(name: str, borough: Borough) -> set[str]:
    """Return the keys of the streets that a name may mean at a corner, where East and West are often left off."""
    key = key_of(name)
    # East and West Broadway are other streets than Broadway.
    has_sides = borough in _EAST_AND_WEST and key[:1].isalpha() and key != "BROADWAY"
    names = (name, f"E {name}", f"W {name}") if has_sides else (name,)
    # With no house number to go by, a street that changes its name is looked for under both.
    return {each for one in names for number in (0, 9999) for each in possible_keys(one, borough, number)}


def split_corner(text: str) -> tuple[str, str] | None:
    """Return the two streets of an intersection, or None if the text is not one."""
    found = _CONNECTOR.search(text)
    if not found or found["between"]:
        return None
    first, second = text[: found.start()], text[found.end() :]
    return (first, second) if key_of(first) and key_of(second) else None


def parse_address(typed: str) -> ParsedAddress:
    """Parse an address, or raise `NycError` if it names no single spot or is outside the city."""
    if len(typed) > MAX_LENGTH:
        raise NycError(f"The address has {len(typed):,} characters. The limit is {MAX_LENGTH}.")
    typed = typed.strip()
    text = _IN_BRACKETS.sub(_keep_place, _NUMBER_SIGN.sub("", plain(typed)))
    text = _UNIT.sub(",", text).strip(' "“”.?!')
    line, later_parts = _split(_LEAD_IN.sub("", text))
    house, street, corner, places = _read_line(line)
    if not (key := key_of(street)) or key in _CITY or (house is None and key in BOROUGHS):
        raise NycError(f"{typed!r} names no street. Give one such as '306 West 54th Street, Manhattan'.")
    if not house and not corner and is_street(street):
        raise NycError(
            f"{typed!r} is a street, not an address. Add a house number in digits, or a cross street, as in "
            "'306 West 54th Street' or 'West 54th Street and 8th Avenue'."
        )
    if found := _HOUSE.match(line):
        line = line[found.end() :]  # A house number of five digits is no ZIP code.

    # The state may follow a cross street with no comma, or stand in brackets.
    town, is_elsewhere = None, bool(re.search(r"\bN\.?J\b", plain(typed)))
    for part in later_parts:
        if part.startswith("NOT "):
            continue
        rest, known = _strip_places_from_remark(part)
        # A bare unit such as 4B is no town.
        if len(rest) > 2 and not any(map(str.isdigit, rest)) and not _REMARK.search(part):
            town = town or rest
            known = [key for key in known if key not in NEIGHBOURHOODS]  # East Rockaway is not in Rockaway.
        if _COUNTRY.issuperset(known):
            is_elsewhere = is_elsewhere or any(key_of(name) in _ELSEWHERE for name in (rest, rest.rpartition(" ")[2]))
        else:
            is_elsewhere = False
        places += known

    zip_codes = _ZIP.findall(" ".join([line, *later_parts]))
    by_zip = boroughs_of_zip(zip_codes[-1]) if zip_codes else ANYWHERE
    if not by_zip or (is_elsewhere and not zip_codes):
        raise NycError(f"{typed!r} is outside New York City.")
    if (boroughs := _boroughs(typed, places, by_zip)) != ANYWHERE:
        return ParsedAddress(typed, house, street, boroughs, corner=corner, zip_code=zip_codes[-1] if zip_codes else "")
    if _POSTAL_MANHATTAN.search(text):  # The town is New York, so any other name is a building's.
        return ParsedAddress(typed, house, street, ANYWHERE, likely=Borough.MANHATTAN, corner=corner)
    return ParsedAddress(typed, house, street, ANYWHERE, town=town, corner=corner)


def _keep_place(bracketed: re.Match[str]) -> str:
    """Keep text in brackets if it is a borough, neighbourhood or ZIP code. Drop a remark such as `(side door)`."""
    rest, _ = _strip_places(_ZIP.sub("", bracketed[1]).replace(",", " "), keep=0)
    return "," if rest else f",{bracketed[1]},"


def _split(text: str) -> tuple[str, list[str]]:
    """Split an address at its commas, and return the part that holds the street and the parts after it."""
    text = _TWO_STREETS.sub(r"\1 & ", text)
    parts = [" ".join(part.split()) for part in re.split("[,;\n]", text) if part.strip(" .")] or [""]
    if len(parts) > 1 and parts[0].replace("-", "").isdecimal() and not _ZIP.fullmatch(parts[0]):
        parts[:2] = [f"{parts[0]} {parts[1]}"]
    parts[0] = house_in_digits(parts[0])
    # A name may come before the street address, and begin with a number too: 7 Eleven, 306 West 54th Street.
    numbered = [index for index, part in enumerate(parts) if split_house(part)[0]]
    start = max(numbered, key=lambda index: bool(STREET_WORD.search(parts[index])), default=0)
    if len(parts) > start + 1 and re.match(rf"(?:{_CROSS})\b|[&@]", parts[start + 1]):
        parts[start : start + 2] = [f"{parts[start]} {parts[start + 1]}"]
    return parts[start], parts[start + 1 :]


def _read_line(line: str) -> tuple[House | None, str, tuple[str, str] | None, list[str]]:
    """Return the house number, the street, the two streets if it is a corner, and the keys of the places after them."""
    line = in_digits(line)
    connector = _CONNECTOR.search(line)
    first, second = (line[: connector.start()], line[connector.end() :]) if connector else (line, "")
    house, street, places = _read_street(first)
    if not connector:
        return house, street, None, places
    if connector["nearby"] or connector["between"]:
        other_house, (other, later_places) = None, _strip_places_from_remark(f"{connector[0]}{second}")
        other = other.removeprefix(connector[0].strip()).strip()
    else:
        other_house, other, later_places = _read_street(second)
    places += later_places
    if other_house and not house and connector[0].strip() in ("AT", "@"):
        return other_house, other, None, places  # Macy's at 151 West 34th Street
    if house or not other or connector["between"]:
        return house, street, None, places
    whole = f"{street}{connector[0]}{other}" if not other_house else line
    return None, whole, split_corner(whole), places


def _read_street(text: str) -> tuple[House | None, str, list[str]]:
    house, rest = split_house(text)
    # In East Tremont and Grand Concourse, the last word is not a neighbourhood.
    first, *_ = rest.split() or [""]
    keep = 2 if is_direction(first) or key_of(rest).startswith("GRANDCONCOURSE") else 1
    street, places = _strip_places(_ZIP.sub("", rest), keep)
    if house and is_numbered(whole := f"{house} {street}"):
        return None, whole, places
    return *_restore_hyphen(house, _BARE_UNIT.sub("", street)), places


def _restore_hyphen(house: House | None, street: str) -> tuple[House | None, str]:
    """Read `37 05 Union Street` as house 37-05, but leave `37 15 Street` as house 37 on 15th Street."""
    first, *rest = street.split() or [""]
    if house and not house.second and re.fullmatch(r"\d\d", first) and len(rest) > 1 and not is_type(rest[0]):
        return House(house.first, first), " ".join(rest)
    return house, street


def _strip_places(text: str, keep: int) -> tuple[str, list[str]]:
    """Remove names of boroughs, neighbourhoods and the city from the end, longest first, leaving `keep` words or more.

    Return the remaining text and the keys of the names.
    """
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


def _strip_places_from_remark(text: str) -> tuple[str, list[str]]:
    """Like `_strip_places`, for text after the street, where a cross street must not be taken for a place."""
    text = _ZIP.sub("", text).strip()
    return (text, []) if _CROSS_STREET.search(text) else _strip_places(text, keep=0)


def _boroughs(typed: str, places: list[str], by_zip: frozenset[Borough]) -> frozenset[Borough]:
    if named := {BOROUGHS[key] for key in places if key in BOROUGHS}:
        if not named & by_zip:
            said, coded = " or ".join(sorted(named)), " or ".join(sorted(by_zip))
            raise NycError(f"{typed!r} names {said}, but its ZIP code is in {coded}. Correct one of them.")
        return by_zip & named
    # Neighbourhoods have no firm borders, and names such as Chinatown recur, so a ZIP code overrules them.
    nearby = frozenset().union(*(NEIGHBOURHOODS[key] for key in places if key in NEIGHBOURHOODS))
    return (nearby & by_zip) or by_zip

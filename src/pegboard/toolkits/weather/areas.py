"""Countries, states and provinces, by the names that people and services use for them."""

import csv
import re
import unicodedata
from collections import defaultdict
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_TABLE = Path(__file__).with_name("areas.csv")  # scripts/areas.py writes it.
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
_STATE_NAMES = """AL Ala, AZ Ariz, AR Ark, CA Calif, CO Colo, CT Conn, DE Del, DC Washington DC, FL Fla, IL Ill,
    IN Ind, KS Kan, MA Mass, MI Mich, MN Minn, MS Miss, MT Mont, NE Neb, NV Nev, OK Okla, OR Ore, PA Penn, TN Tenn,
    TX Tex, WA Wash, WV WVa, WI Wis, WY Wyo"""


class Areas(NamedTuple):
    """Lookup tables of countries and regions. Names that are keys have been through `fold`.

    `countries` maps a name to its ISO code, and `country_names` the reverse. `regions` maps a name to the states or
    provinces that have it, and `parents` maps a county's name to the codes of the regions that hold one.
    """

    countries: dict[str, str]
    country_names: dict[str, str]
    regions: dict[str, list[tuple[str, str]]]
    parents: dict[str, set[str]]


def fold(name: str) -> str:
    """Normalise a name for comparison, ignoring case, accents, punctuation and spellings such as Saint for St."""
    letters = unicodedata.normalize("NFKD", name.casefold().translate(_LETTERS))
    words = re.findall(r"\w+", "".join(letter for letter in letters if not unicodedata.combining(letter)))
    plain = " ".join({"saint": "st", "fort": "ft", "mount": "mt", "nyc": "new york"}.get(word, word) for word in words)
    return plain.removeprefix("the ").removeprefix("city of ").replace("new york city", "new york")


def country_code(name: str) -> str | None:
    """Return the two-letter ISO code for a country's name or abbreviation, or None."""
    return load().countries.get(fold(name))


def country_name(code: str) -> str:
    """Return the common name of the country with this two-letter ISO code."""
    return load().country_names[code]


def regions(name: str) -> list[tuple[str, str]]:
    """The ISO code and folded name of each state or province that has this name or abbreviation."""
    known, key = load().regions, fold(name)
    return known.get(key) or known.get(re.sub(r"^state of | (?:state|province|prefecture)$", "", key), [])


def region_codes(name: str) -> set[str]:
    """The ISO codes of the regions that have this name, or hold a county that has it: Gwynedd is in GB-WLS."""
    around = (load().parents.get(fold(part), ()) for part in name.split(","))
    return {code for code, _ in regions(name)}.union(*around)


@cache
def load() -> Areas:
    """Build the lookup tables, the first time that they are needed."""
    countries = {name: code for code, names in _COUNTRY_NAMES.items() for name in names}
    names, by_name, parents = {}, defaultdict(list), defaultdict(set)
    with _TABLE.open(encoding="utf-8", newline="") as file:
        for code, parent, name, *other_names in islice(csv.reader(file), 1, None):
            if "-" not in code:
                names[code] = name
                countries |= dict.fromkeys(map(fold, (code, name, *other_names)), code)
            elif parent:
                parents[fold(name)].add(parent)
            else:
                for key in (fold(name), code[3:].lower()):
                    by_name[key].append((code, fold(name)))
    for code, name in (each.split(maxsplit=1) for each in _STATE_NAMES.split(",")):
        by_name[fold(name)] += [region for region in by_name[code.lower()] if region[0] == f"US-{code}"]
    return Areas(countries, names, dict(by_name), dict(parents))

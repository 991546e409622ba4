"""Normalising street names, so that all the spellings of a street have one key."""

import re
import unicodedata

from pegboard.toolkits.nyc.spoken import ORDINALS, in_digits

_TYPES = ("ST", "AVE", "PL", "RD", "BLVD", "DR", "CT", "LN", "PKWY", "TER", "TPKE", "SQ", "PLZ", "EXPY", "HWY")
_COMPLETE = (*_TYPES, "WAY", "BROADWAY", "BOWERY", "CONCOURSE")

# Keys use the short forms, so nobody has to decide whether ST is Street or Saint, or whether Avenue N points north.
_SPELLINGS = {
    "ST": "STREET SAINT STR STRT STREE STRET",
    "AVE": "AVENUE AV AVEN AVENU",
    "PL": "PLACE",
    "RD": "ROAD",
    "BLVD": "BOULEVARD BL BLV",
    "DR": "DRIVE DOCTOR",
    "CT": "COURT",
    "LN": "LANE",
    "PKWY": "PARKWAY PKY PWY",
    "TER": "TERRACE TERR",
    "TPKE": "TURNPIKE TPK",
    "SQ": "SQUARE",
    "PLZ": "PLAZA",
    "EXPY": "EXPRESSWAY EXPWY EXWY",
    "HWY": "HIGHWAY",
    "CIR": "CIRCLE",
    "CRES": "CRESCENT",
    "CTR": "CENTER CENTRE",
    "HTS": "HEIGHTS",
    "PK": "PARK",
    "PT": "POINT",
    "FT": "FORT",
    "MT": "MOUNT",
    "BCH": "BEACH",
    "FR": "FATHER",
    "REV": "REVEREND",
    "E": "EAST",
    "W": "WEST",
    "N": "NORTH NO",
    "S": "SOUTH SO",
    "BROADWAY": "BWAY BDWY",
    "LEXINGTON": "LEX",
    "AND": "&",
}
_SHORT = {long: short for short, spellings in _SPELLINGS.items() for long in spellings.split()}
_SHORT |= {word: str(number) for word, number in ORDINALS.items()}

# "1ST" is an ordinal, but in "54ST" the letters are the street's type.
_ORDINAL_ENDING = re.compile(r"(?:(?<=\d)(?:TH|ND|RD)|(?<=1)(?<!11)ST)(?=ST|AV|\b)")
_WORD = re.compile(r"\d+|[^\W\d_]+|&")
_NUMBERED = re.compile(rf"[EWNS]?\d+(?:{'|'.join(_TYPES)})[NSEW]?")
_SILENT = {"THE", "OF", "JR"}

# Manhattan streets with two names: how one begins, the key of the other, and the lowest house number that they share.
_OTHER_NAMES = [
    (re.compile(start), key, lowest)
    for start, key, lowest in [
        ("AVEAMER", "6AVE", 0),
        ("FASHIONAVE", "7AVE", 0),
        ("MALCOL?MX", "LENOXAVE", 0),
        ("A(?:DAM)?C(?:LAYTON)?POWELL", "7AVE", 1800),
        ("FREDE?RICKDOUGLAS", "8AVE", 2000),
        ("CATHEDRALPKWY", "W110ST", 200),
    ]
]


def plain(text: str) -> str:
    """Return the text in upper case, without accents, apostrophes or invisible characters, and with plain hyphens."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text.replace("½", " 1/2"))
        kinds = ((character, unicodedata.category(character)) for character in text)
        text = "".join("-" if kind == "Pd" else character for character, kind in kinds if kind not in ("Mn", "Cf"))
    return text.upper().replace("'", "").replace("’", "")


def key_of(name: str) -> str:
    """Return the key of a name: `W. 54th St` and `WEST 54 STREET` are both `W54ST`.

    Spaces are removed, so that `Mac Dougal` matches `MacDougal`.
    """
    key = ""
    for word in _short_words(name):
        key += f"-{word}" if word[0].isdigit() and key[-1:].isdigit() else word  # 4 2nd Street is not 42nd Street.
    return key


def _short_words(name: str) -> list[str]:
    words = _WORD.findall(_ORDINAL_ENDING.sub(" ", in_digits(plain(name))))
    return [_SHORT.get(word, word) for word in words if word not in _SILENT]


def manhattan_key(key: str, number: int) -> str:
    """Return the main key of a Manhattan street that has two names at this house number, or else `key`."""
    return next((other for start, other, lowest in _OTHER_NAMES if number >= lowest and start.match(key)), key)


def title(name: str) -> str:
    """Format a street's name for display, such as `WEST 54 STREET` to `West 54th Street`."""
    *words, last = [word.capitalize() for word in name.split()]
    return " ".join([*(_ordinal(int(word)) if word.isdecimal() else word for word in words), last])


def _ordinal(number: int) -> str:
    ending = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def is_type(word: str) -> bool:
    """Return whether the word is a type of street, such as Avenue or Pl."""
    return key_of(word) in _TYPES


def is_numbered(name: str) -> bool:
    """Return whether the name is a numbered street's, such as `W 14th St` or `7 Avenue South`.

    `7 Avenue S` is not, because it may be a house on Avenue S.
    """
    return bool(_NUMBERED.fullmatch(key_of(name))) and not re.fullmatch(r"\d+ AV[A-Z.]* [NSEW]\.?", name)


def is_street(name: str) -> bool:
    """Return whether a name with no house number is a street's, and not a place's such as Apple Fifth Avenue."""
    *words, last = [word for word in name.split() if not is_direction(word)] or [""]
    is_named = len(words) == 1 and is_type(last) and key_of(last) not in ("SQ", "PLZ")
    return is_named or is_numbered(name) or key_of(name) in ("BROADWAY", "BOWERY")


def is_direction(word: str) -> bool:
    """Return whether the word is north, south, east or west, in any spelling."""
    return key_of(word) in ("N", "S", "E", "W")


def completions(name: str, *, directions: bool) -> list[str]:
    """Return the key of a name, and the keys of the names that it may be short for.

    `W 54` lacks its Street. With `directions`, `54th Street` may also lack its East or West.
    """
    key = key_of(name)
    # Test the last word and not the key, since the keys of Bedford and Forest also end in RD and ST.
    has_type = any(word in _COMPLETE for word in _short_words(name)[-1:])
    keys = [key] if has_type else [key, *(key + kind for kind in _TYPES)]
    return keys + [side + each for side in "EW" for each in keys if directions and key[:1].isdigit()]

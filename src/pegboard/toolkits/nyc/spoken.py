"""Numbers in words, as they stand in addresses: `Forty-Second`, `One Hundred and Tenth`, `Three Oh Six`."""

import re

_CARDINALS = """ONE TWO THREE FOUR FIVE SIX SEVEN EIGHT NINE TEN ELEVEN TWELVE THIRTEEN FOURTEEN FIFTEEN SIXTEEN
    SEVENTEEN EIGHTEEN NINETEEN TWENTY THIRTY FORTY FIFTY SIXTY SEVENTY EIGHTY NINETY HUNDRED THOUSAND"""
_ORDINALS = """FIRST SECOND THIRD FOURTH FIFTH SIXTH SEVENTH EIGHTH NINTH TENTH ELEVENTH TWELFTH THIRTEENTH FOURTEENTH
    FIFTEENTH SIXTEENTH SEVENTEENTH EIGHTEENTH NINETEENTH TWENTIETH THIRTIETH FORTIETH FIFTIETH SIXTIETH SEVENTIETH
    EIGHTIETH NINETIETH HUNDREDTH"""
_NUMBERS = [*range(1, 20), *range(20, 101, 10), 1000]
ORDINALS = dict(zip(_ORDINALS.split(), _NUMBERS, strict=False))
_VALUES = dict(zip(_CARDINALS.split(), _NUMBERS, strict=True)) | {"FOURTY": 40} | ORDINALS

_CARDINAL = "|".join(_VALUES.keys() - ORDINALS.keys())
_JOINT = r"(?:(?<=HUNDRED) AND)?(?: OH?)?[ -]+"
_RUN = re.compile(rf"\b(?:{_CARDINAL})(?:{_JOINT}(?:{_CARDINAL}))*\b(?:{_JOINT}(?:{'|'.join(ORDINALS)})\b)?")
_STREET_FOLLOWS = re.compile(r"\.?\s*(?:$|[,&/@]|(?:ST|STREET|AVE?|AVENUE|AND|AT)\b)")
STREET_WORD = re.compile(
    r"\b(?:ST|STREET|AVE?|AVENUE|PL|PLACE|RD|ROAD|BLVD|BOULEVARD|DRIVE|LANE|PLAZA|SQUARE|BROADWAY|EAST|WEST|E|W)\b"
)


def in_digits(name: str) -> str:
    """Write a street's number in digits.

    A name such as Ten Eyck Street is kept. A lone ordinal is kept too, since `key_of` converts those.
    """

    def convert(run: re.Match[str]) -> str:
        words = _words(run[0])
        is_number = words[-1] in ORDINALS or _STREET_FOLLOWS.match(name, run.end())
        return str(number) if is_number and (number := _value(words)) else run[0]

    return _RUN.sub(convert, name)


def house_in_digits(line: str) -> str:
    """Write a leading house number in digits.

    `Two Fifth Avenue` has one, but `Twenty Fifth Avenue` and `Four Seasons Hotel` do not.
    """
    if not (run := _RUN.match(line)):
        return line
    words, rest = _words(run[0]), line[run.end() :]
    if words[-1] in ORDINALS:
        *words, last = words
        if not 0 < _VALUES.get(words[-1], 0) < 20:
            return line
        rest = f" {last}{rest}"
    elif _STREET_FOLLOWS.match(rest) and len(rest.split()) < 2:
        return line
    number = _value(words)
    return f"{number}{rest}" if number and (number == 1 or STREET_WORD.search(rest)) else line


def _words(run: str) -> list[str]:
    return [word for word in re.findall(r"\w+", run) if word != "AND"]


def _value(words: list[str]) -> int | None:
    """Return the number that the words make, in full or shortened as in `One Twenty-Fifth`, or None."""
    total, room = 0, 10_000  # What is added next must be less than `room`.
    for word in words:
        value = _VALUES.get(word, 0)
        if value >= 100 and total % 1000 < 20:
            thousands, rest = divmod(total, 1000)
            total, room = thousands * 1000 + (rest or 1) * value, value
        elif 0 < value < room:
            total, room = total + value, 10 if value >= 20 else 0
        elif 0 < total < 20 and (value == 0 or 10 <= value < 100):
            total, room = total * 100 + value, 10 if value == 0 or value >= 20 else 0
        else:
            return None
    return total

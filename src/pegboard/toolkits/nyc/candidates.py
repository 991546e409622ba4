"""The places that an address may mean, and the choice among them."""

from typing import NamedTuple

from pegboard.toolkits.nyc.addresses import ParsedAddress
from pegboard.toolkits.nyc.boroughs import Borough
from pegboard.toolkits.nyc.errors import NycError
from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.numbering import BLOCK_METRES
from pegboard.toolkits.nyc.results import Match

CORNER = "&"
"""The `Candidate.key` of every intersection."""


class Candidate(NamedTuple):
    """One place that an address may mean."""

    name: str
    borough: Borough
    point: Point
    match: Match
    key: str
    """The street's key, which is the same for all of its spellings."""
    as_typed: bool = True
    """False if its street has a word that was not typed, such as Place or West."""
    zip_code: str = ""

    @property
    def label(self) -> str:
        """The name with its borough, as it is shown to the user."""
        return f"{self.name}, {self.borough}"


def choose(address: ParsedAddress, found: list[Candidate]) -> Candidate:
    """Return the one candidate that the address means, or raise `NycError` with the choices if there are several."""
    found = [each for each in found if each.borough is address.likely] or found
    if address.zip_code:
        found = [each for each in found if each.zip_code == address.zip_code] or found
    if any(each.as_typed and each.match == "exact" for each in found):
        # 1 Bowling Green is not on Bowling Green Place, if Bowling Green has that number.
        found = [each for each in found if each.as_typed]
    typed_words = set(address.street.split())
    found.sort(key=lambda each: -len(typed_words.intersection(each.name.upper().split())))
    if len(_distinct(found)) > 1:
        raise NycError(f"{address.typed!r} could be {choices(found)}. Which one is meant?")
    return found[0]


def choices(found: list[Candidate]) -> str:
    """List the distinct candidates for an error message, each in a form that finds it when it is typed back."""
    found = _distinct(found)
    labels = [each.label for each in found]
    if len(set(labels)) < len(labels):
        labels = [f"{each.label} {each.zip_code}".strip() for each in found]
    return " or ".join(map(repr, sorted(set(labels))))


def _distinct(found: list[Candidate]) -> list[Candidate]:
    kept: list[Candidate] = []
    for each in found:
        if not any(_is_same(each, other) for other in kept):
            kept.append(each)
    return kept


def _is_same(one: Candidate, other: Candidate) -> bool:
    """Return whether two candidates are one place. A geocoder may list a building under several spellings."""
    if (one.borough, one.key) != (other.borough, other.key):
        return False
    is_near = one.point.metres_to(other.point) <= BLOCK_METRES
    return is_near or (one.key != CORNER and one.zip_code == other.zip_code)

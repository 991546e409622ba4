"""Where a house number falls on a street, judged from the lots that are known there.

Positions are complex numbers: metres east and north.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from pegboard.toolkits.nyc.boroughs import Borough
from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.results import Match

BLOCK_METRES = 250
"""A long block. No address is placed further than this from a known lot, unless the street runs straight."""
STRAIGHT_METRES = 1500
"""The longest gap between known lots that is interpolated across, where the street runs straight."""
BASELINE_METRES = 120
"""The least distance between two lots that shows a street's direction. Closer ones differ too much in depth."""
MAX_NUMBERS_BEYOND = 100
ACROSS_METRES = 50
"""The distance from the middle of a lot to the middle of the one across the street."""

LOT = struct.Struct("<iii")  # The house number, then latitude and longitude in millionths of a degree.


class Lot(NamedTuple):
    """A tax lot's house number, as `House.number_in` gives it, and its position."""

    number: int
    point: Point


def pack(lots: Iterable[Lot]) -> bytes:
    """Encode lots as bytes, at 12 for each."""
    return b"".join([LOT.pack(number, round(lat * 1e6), round(lng * 1e6)) for number, (lat, lng) in lots])


def unpack(packed: bytes | bytearray) -> list[Lot]:
    """Decode the lots that `pack` encoded."""
    return [Lot(number, Point(lat / 1e6, lng / 1e6)) for number, lat, lng in LOT.iter_unpack(packed)]


class Estimate(NamedTuple):
    """An estimated position of a house number."""

    at: complex
    heading: complex
    """The direction in which the numbers rise."""
    uncertainty: float
    """A rough error in metres, which grows with the distance from the lots that the estimate is based on."""
    match: Match


class Side:
    """The odd or the even lots of a street, or all of them where they are few."""

    def __init__(self, packed: bytes, borough: Borough) -> None:
        self._packed, self._count, self._queens = packed, len(packed) // LOT.size, borough is Borough.QUEENS

    def estimate(self, number: int) -> Estimate | None:
        """Place a house number at its own lot, between its neighbours or just past the last lot. None if all fail."""
        index = bisect_left(range(self._count), number, key=self._number)
        if index < self._count and self._number(index) == number:
            return Estimate(self._at(index), 0, 0, "exact")
        if 0 < index < self._count and (between := self._between(index - 1, index, number)):
            return between
        beyond = [self._beyond(end, inward, number) for end, inward in ((index - 1, -1), (index, 1))]
        return min(filter(None, beyond), key=lambda estimate: estimate.uncertainty, default=None)

    def _between(self, low: int, high: int, number: int) -> Estimate | None:
        start = self._at(low)
        gap = self._at(high) - start
        if abs(gap) > 2 * BLOCK_METRES and not self._runs_straight(low, high, gap):
            return None
        share = self._steps(self._number(low), number) / max(self._steps(self._number(low), self._number(high)), 1)
        match: Match = "interpolated" if abs(gap) <= 2 * BLOCK_METRES else "approximate"
        return Estimate(start + share * gap, gap, abs(gap) * min(share, 1 - share), match)

    def _runs_straight(self, low: int, high: int, gap: complex) -> bool:
        """Whether the gap continues the street beside it, in direction and in metres for each number."""
        pace = gap / max(self._steps(self._number(low), self._number(high)), 1)
        beside = filter(None, (self._pace(low, -1), self._pace(high, 1)))
        return abs(gap) <= STRAIGHT_METRES and any(abs(pace - other) < abs(pace) / 2 for other in beside)

    def _beyond(self, end: int, inward: int, number: int) -> Estimate | None:
        if not 0 <= end < self._count:
            return None
        steps, pace = self._steps(self._number(end), number), self._pace(end, inward)
        # With no pace to go by, only a near neighbour will do.
        if abs(steps) > (MAX_NUMBERS_BEYOND if pace else MAX_NUMBERS_BEYOND / 4) or abs(steps * pace) > BLOCK_METRES:
            return None
        return Estimate(self._at(end) + steps * pace, pace, 2 * abs(steps * (pace or 3)), "approximate")

    def _pace(self, end: int, inward: int) -> complex:
        """Return the offset for one house number near the lot at `end`, or zero if the lots do not show it."""
        start, stride = self._at(end), 1
        while 0 <= (other := end + inward * stride) < self._count:
            span = self._at(other) - start
            if abs(span) > STRAIGHT_METRES:
                break
            if abs(span) >= BASELINE_METRES and (steps := self._steps(self._number(end), self._number(other))):
                return span / steps
            stride += stride // 2 + 1
        return 0

    def _steps(self, start: int, end: int) -> int:
        if not self._queens:
            return end - start
        # The part before the hyphen counts blocks, and a block has under a hundred numbers.
        return (end // 1000 - start // 1000) * 100 + min(end % 1000, 99) - min(start % 1000, 99)

    def _number(self, index: int) -> int:
        number: int = LOT.unpack_from(self._packed, index * LOT.size)[0]
        return number

    def _at(self, index: int) -> complex:
        _, lat, lng = LOT.unpack_from(self._packed, index * LOT.size)
        return Point(lat / 1e6, lng / 1e6).flat()


class Street(NamedTuple):
    """A street in one borough.

    Each side's lots are packed into bytes, in order, because a million objects would take 200 MB.
    """

    key: str
    borough: Borough
    name: str
    odd_side: int
    """Going up the numbers, 1 if the odd ones are on the left, -1 if on the right, and 0 if it is not known."""
    even: bytes
    odd: bytes

    def locate(self, number: int) -> tuple[Point, Match] | None:
        """Return the position of a house number and how exact it is, or None if it cannot be placed."""
        this, facing = (self.odd, self.even) if number % 2 else (self.even, self.odd)
        best = Side(this, self.borough).estimate(number)
        if best is None or best.uncertainty > ACROSS_METRES:
            across = self._across(facing, number)
            best = _combine(best, across) if best and across else best or across or self._by_both_sides(number)
        return (Point.from_flat(best.at), best.match) if best else None

    def _across(self, facing: bytes, number: int) -> Estimate | None:
        opposite = Side(facing, self.borough).estimate(number)
        if not (self.odd_side and opposite and opposite.heading):
            return None
        # Cross over, since precinct borders run down the middle of streets.
        left = 1j * opposite.heading / abs(opposite.heading)
        step = ACROSS_METRES * left * (self.odd_side if number % 2 else -self.odd_side)
        return Estimate(opposite.at + step, opposite.heading, opposite.uncertainty + ACROSS_METRES, "approximate")

    def _by_both_sides(self, number: int) -> Estimate | None:
        """Estimate from both sides' lots together, for a street where neither side has enough.

        The two sides' numbers can be out of step, so only an estimate that is close to a lot is accepted.
        """
        found = Side(pack(sorted(unpack(self.even + self.odd))), self.borough).estimate(number)
        return found._replace(match="approximate") if found and found.uncertainty <= 3 * ACROSS_METRES else None


def _combine(first: Estimate, second: Estimate) -> Estimate:
    """Return the mean of two estimates, weighted towards the surer, or the surer alone if they are a block apart."""
    sure, other = sorted((first, second), key=lambda estimate: estimate.uncertainty)
    if abs(other.at - sure.at) > BLOCK_METRES:
        return sure
    share = sure.uncertainty**2 / (sure.uncertainty**2 + other.uncertainty**2)
    return sure._replace(at=sure.at + share * (other.at - sure.at))


def find_odd_side(even: list[Lot], odd: list[Lot], borough: Borough) -> int:
    """Work out `Street.odd_side` by a vote among a sample of the lots."""
    votes = 0.0
    for lots, facing, sign in ((odd, Side(pack(even), borough), 1), (even, Side(pack(odd), borough), -1)):
        for lot in lots[:: len(lots) // 8 + 1]:
            if (opposite := facing.estimate(lot.number)) and opposite.heading:
                leftward = ((lot.point.flat() - opposite.at) * opposite.heading.conjugate()).imag
                votes += sign if leftward > 0 else -sign
    return (votes > 0) - (votes < 0)

"""Streets made of tax lots, and where a house number falls on one."""

import math
import struct
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from pegboard.toolkits.nyc.addresses import longer_keys, split_house, street_key
from pegboard.toolkits.nyc.boroughs import Borough
from pegboard.toolkits.nyc.ground import LONGITUDE_SCALE, METRES_PER_DEGREE, Point
from pegboard.toolkits.nyc.results import Match
from pegboard.toolkits.nyc.streets import key_of, plain, title

SAME_PLACE_METRES = 200
MAX_GAP_METRES = 600
"""Between lots further apart than this, the street may bend or break."""
MAX_OVERHANG = 20
"""How many house numbers past the last known lot an address may lie."""
ACROSS_METRES = 50
"""From the middle of a lot to the middle of the one that faces it."""

_LOT = struct.Struct("<iii")  # The house number, then latitude and longitude in millionths of a degree.


class Lot(NamedTuple):
    number: int
    point: Point


class Street(NamedTuple):
    """One borough's street. Each side's lots are packed, in order: a million objects would take 200 MB."""

    key: str
    borough: Borough
    name: str
    even: bytes
    odd: bytes

    def locate(self, number: int) -> tuple[Point, Match] | None:
        this, facing = (self.odd, self.even) if number % 2 else (self.even, self.odd)
        around = _around(this, number)
        if around and around[-1].number == number:
            return around[-1].point, "exact"
        if point := self._between(around, number):
            return point, "interpolated"
        if point := self._across(around, facing, number) or self._beside(around, number):
            return point, "approximate"
        return None

    def _along(self, number: int) -> int:
        # In Queens the part before the hyphen counts blocks, and a block has under a hundred numbers.
        return number // 1000 * 100 + min(number % 1000, 99) if self.borough is Borough.QUEENS else number

    def _between(self, around: Sequence[Lot], number: int) -> Point | None:
        if len(around) < 2 or around[0].point.metres_to(around[1].point) > MAX_GAP_METRES:
            return None
        (low, start), (high, end) = around
        share = (self._along(number) - self._along(low)) / max(self._along(high) - self._along(low), 1)
        return Point(start.lat + share * (end.lat - start.lat), start.lng + share * (end.lng - start.lng))

    def _beside(self, around: Sequence[Lot], number: int) -> Point | None:
        steps = {abs(self._along(lot.number) - self._along(number)): lot.point for lot in around}
        return steps[min(steps)] if steps and min(steps) <= MAX_OVERHANG else None

    def _across(self, around: Sequence[Lot], facing: bytes, number: int) -> Point | None:
        """Follow the facing side, then cross over, since precinct borders run down the middle of streets."""
        opposite = _around(facing, number)
        point = self._between(opposite, number)
        if point is None or not around or self._beside(around, number):
            return None
        # The nearest lot on this side shows whether it lies left or right of the way that the numbers rise.
        guide = min(around, key=lambda lot: lot.point.metres_to(point))
        near_guide = _around(facing, guide.number)
        if not self._between(near_guide, guide.number):
            near_guide = opposite
        start, end = (lot.point.flat() for lot in near_guide)
        leftward = ((guide.point.flat() - start) * (end - start).conjugate()).imag
        heading = opposite[1].point.flat() - opposite[0].point.flat()
        if not heading or not leftward:
            return None
        step = heading / abs(heading) * 1j * math.copysign(ACROSS_METRES / METRES_PER_DEGREE, leftward)
        return Point(point.lat + step.imag, point.lng + step.real / LONGITUDE_SCALE)


def _around(side: bytes, number: int) -> list[Lot]:
    """The last lot below a number and the first from it on, as far as there are any."""
    count = len(side) // _LOT.size
    index = bisect_left(range(count), number, key=lambda at: _LOT.unpack_from(side, at * _LOT.size)[0])
    return _unpack(side[max(index - 1, 0) * _LOT.size : (index + 1) * _LOT.size])


def _unpack(side: bytes | bytearray) -> list[Lot]:
    return [Lot(number, Point(lat / 1e6, lng / 1e6)) for number, lat, lng in _LOT.iter_unpack(side)]


def _pack(lot: Lot) -> bytes:
    return _LOT.pack(lot.number, round(lot.point.lat * 1e6), round(lot.point.lng * 1e6))


def count_lots(streets: Iterable[Street]) -> int:
    return sum(len(street.even) + len(street.odd) for street in streets) // _LOT.size


def build_streets(lots: Iterable[tuple[Borough, str, Point]]) -> list[Street]:
    """Group addresses by street. Those with no house number, or that their neighbours contradict, are left out."""
    spell = lru_cache(maxsize=None)(key_of)
    packed: defaultdict[tuple[str, Borough], bytearray] = defaultdict(bytearray)
    names: defaultdict[tuple[str, Borough], Counter[str]] = defaultdict(Counter)
    for borough, address, point in lots:
        house, name = split_house(plain(address))
        if house and (number := house.number_in(borough)) and spell(name):
            street = street_key(spell(name), borough, number), borough
            packed[street] += _pack(Lot(number, point))
            names[street][name] += 1

    streets = []
    for (key, borough), found in packed.items():
        if any(len(packed.get((longer, borough), b"")) > len(found) for longer in longer_keys(key, borough)):
            continue  # A few rows that say WEST 92 would hide West 92nd Street.
        ordered = sorted(_unpack(found))
        even, odd = (_tidy([lot for lot in ordered if lot.number % 2 == parity]) for parity in (0, 1))
        name = title(names[key, borough].most_common(1)[0][0])
        streets.append(Street(key, borough, name, b"".join(map(_pack, even)), b"".join(map(_pack, odd))))
    return streets


def _tidy(side: list[Lot]) -> Iterator[Lot]:
    """One lot for each number, without those that lie far from two neighbours who agree with each other."""
    groups = [list(group) for _, group in groupby(side, key=lambda lot: lot.number)]
    for index, group in enumerate(groups):
        if 0 < index < len(groups) - 1:
            before, after = groups[index - 1][0].point, groups[index + 1][0].point
            reach = before.metres_to(after) + SAME_PLACE_METRES
            group = [lot for lot in group if _within(reach, lot.point, before, after)]
        if group and _within(SAME_PLACE_METRES, group[0].point, *(lot.point for lot in group[1:])):
            yield group[len(group) // 2]


def _within(metres: float, point: Point, *others: Point) -> bool:
    return all(point.metres_to(other) <= metres for other in others)

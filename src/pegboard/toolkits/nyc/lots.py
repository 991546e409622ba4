"""Building streets from the addresses and positions of the city's tax lots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby

from pegboard.toolkits.nyc.addresses import possible_keys, split_house, street_key
from pegboard.toolkits.nyc.boroughs import Borough
from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.numbering import Lot, Street, find_odd_side, pack, unpack
from pegboard.toolkits.nyc.streets import key_of, plain, title

SAME_PLACE_METRES = 200
STRAY_METRES, MAX_METRES_PER_NUMBER = 1000, 10
CUT_AT = 20
"""Some of the city's records keep only this many characters of a street's name."""

StreetId = tuple[str, Borough]


def build_streets(lots: Iterable[tuple[Borough, str, Point]]) -> list[Street]:
    """Group lots into streets, leaving out those that have no house number or that their neighbours contradict."""
    street_key_of = cache(key_of)
    packed: defaultdict[StreetId, bytearray] = defaultdict(bytearray)
    names: defaultdict[StreetId, Counter[str]] = defaultdict(Counter)
    for borough, address, point in lots:
        house, name = split_house(plain(address))
        if house and (number := house.number_in(borough)) and street_key_of(name):
            street = street_key(street_key_of(name), borough, number), borough
            packed[street] += pack([Lot(number, point)])
            names[street][name] += 1

    for short, whole in list(_short_forms(names)):
        if whole in packed:
            packed[whole] += packed.pop(short)

    streets = []
    for (key, borough), found in packed.items():
        ordered = sorted(unpack(found))
        even, odd = (list(_without_outliers([lot for lot in ordered if lot.number % 2 == parity])) for parity in (0, 1))
        # Prefer the spelling that matches the key to the street's other name: 700 8th Avenue is not on Frederick
        # Douglass Boulevard.
        name = title(max(names[key, borough].items(), key=lambda item: (street_key_of(item[0]) == key, item[1]))[0])
        streets.append(Street(key, borough, name, find_odd_side(even, odd, borough), pack(even), pack(odd)))
    return streets


def _short_forms(names: dict[StreetId, Counter[str]]) -> Iterator[tuple[StreetId, StreetId]]:
    """Pair `WEST 92` and `POWELLS COVE BOULEVA` with the one better-known street that each can be short for."""
    by_start: defaultdict[tuple[str, Borough], set[StreetId]] = defaultdict(set)
    for street, spellings in names.items():
        for name in spellings:
            by_start[name[:CUT_AT], street[1]].add(street)
    for (key, borough), spellings in names.items():
        longer = {(each, borough) for name in spellings for each in possible_keys(name, borough, 0)}
        longer.update(*(by_start[name, borough] for name in spellings if len(name) == CUT_AT))
        better = [street for street in longer if street in names and names[street].total() > spellings.total()]
        if len(better) == 1:
            yield (key, borough), better[0]


def _without_outliers(side: list[Lot]) -> Iterator[Lot]:
    """Yield one lot for each house number, skipping those that lie far from two neighbours that agree."""
    groups = [list(group) for _, group in groupby(side, key=lambda lot: lot.number)]
    for index, group in enumerate(groups):
        if 0 < index < len(groups) - 1:
            before, after = groups[index - 1][0].point, groups[index + 1][0].point
            reach = before.metres_to(after) + SAME_PLACE_METRES
            group = [lot for lot in group if _within(reach, lot.point, before, after)]
        elif len(groups) > 2:
            near, further = (each[0] for each in (groups[1:3] if index == 0 else groups[-2:-4:-1]))
            group = [lot for lot in group if _could_adjoin(lot, near) or not _could_adjoin(near, further)]
        if group and _within(SAME_PLACE_METRES, group[0].point, *(lot.point for lot in group[1:])):
            yield group[len(group) // 2]


def _could_adjoin(lot: Lot, other: Lot) -> bool:
    """Whether the difference in their numbers can account for the distance between them."""
    return _within(STRAY_METRES + MAX_METRES_PER_NUMBER * abs(lot.number - other.number), lot.point, other.point)


def _within(metres: float, point: Point, *others: Point) -> bool:
    return all(point.metres_to(other) <= metres for other in others)

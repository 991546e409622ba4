"""Where two streets cross, judged from the lots on each."""

import cmath
from math import inf
from statistics import fmean

from pegboard.toolkits.nyc.geometry import Point
from pegboard.toolkits.nyc.numbering import BLOCK_METRES, Street, unpack

REACH_METRES = 120
"""Each street must have a lot this near the crossing. Otherwise it may end before it gets there."""
MAY_CROSS_METRES = 600
"""Streets whose lots come this near may cross, though the lots do not show where."""
MIN_SINE = 0.25
"""The least sine of the angle between two streets. Lots cannot show where nearly parallel streets meet."""


def may_cross(first: Street, second: Street) -> bool:
    """Return whether the two streets come close enough that they may cross."""
    return _closest(_lots(first), _lots(second))[0] <= MAY_CROSS_METRES


def crossing(first: Street, second: Street) -> Point | None:
    """Return the point where two streets cross, or None if their lots do not show one."""
    first_lots, second_lots = _lots(first), _lots(second)
    gap, near = _closest(first_lots, second_lots)
    if gap > 2 * REACH_METRES or not (line := _line(first, near)) or not (other := _line(second, near)):
        return None
    (start, heading), (other_start, other_heading) = line, other
    if abs(sine := _cross(heading, other_heading)) < MIN_SINE:
        return None
    at = start + heading * _cross(other_start - start, other_heading) / sine
    reached = all(min(abs(lot - at) for lot in lots) <= REACH_METRES for lots in (first_lots, second_lots))
    return Point.from_flat(at) if reached else None


def _lots(street: Street) -> list[complex]:
    return [lot.point.flat() for lot in unpack(street.even + street.odd)]


def _closest(first_lots: list[complex], second_lots: list[complex]) -> tuple[float, complex]:
    """Return the least distance between two streets' lots, and the first street's lot at that distance."""
    # NumPy is imported here because it would slow the start of every default board.
    import numpy

    others = numpy.array(second_lots)
    gaps = ((abs(others - at).min(initial=inf), at) for at in first_lots)
    return min(gaps, key=lambda pair: pair[0], default=(inf, 0j))


def _line(street: Street, near: complex) -> tuple[complex, complex] | None:
    """Return a point on the street's centre line close to `near`, and the street's direction there."""
    middles, spread = [], 0j
    for side in (street.even, street.odd):
        if lots := [at for lot in unpack(side) if abs((at := lot.point.flat()) - near) <= BLOCK_METRES]:
            middles.append(middle := complex(fmean(at.real for at in lots), fmean(at.imag for at in lots)))
            # Squaring doubles an angle, so that offsets to either end of the street add up.
            spread += sum((at - middle) ** 2 for at in lots)
    if abs(spread) < (REACH_METRES / 2) ** 2:
        return None
    return sum(middles) / len(middles), cmath.rect(1, cmath.phase(spread) / 2)


def _cross(a: complex, b: complex) -> float:
    return (a.conjugate() * b).imag

"""Where two streets cross, judged from the lots on each."""

import cmath
from statistics import fmean

from pegboard.toolkits.nyc.ground import Point
from pegboard.toolkits.nyc.numbering import BLOCK_METRES, Street, unpack

REACH_METRES = 120
"""Each street must have a lot this near the crossing. Otherwise it may end before it gets there."""
MIN_SINE = 0.25
"""Of the angle between the streets. Lots do not show where streets that are nearly parallel meet."""


def crossing(first: Street, second: Street) -> Point | None:
    import numpy  # Not at the top: it would slow the start of every default board.

    ours, theirs = ([lot.point.flat() for lot in unpack(street.even + street.odd)] for street in (first, second))
    if not ours or not theirs:
        return None
    others = numpy.array(theirs)
    gap, near = min(((abs(others - at).min(), at) for at in ours), key=lambda pair: pair[0])
    if gap > 2 * REACH_METRES or not (line := _line(first, near)) or not (other := _line(second, near)):
        return None
    (start, heading), (other_start, other_heading) = line, other
    if abs(sine := _cross(heading, other_heading)) < MIN_SINE:
        return None
    at = start + heading * _cross(other_start - start, other_heading) / sine
    reached = all(min(abs(lot - at) for lot in lots) <= REACH_METRES for lots in (ours, theirs))
    return Point.from_flat(at) if reached else None


def _line(street: Street, near: complex) -> tuple[complex, complex] | None:
    """A point in the middle of the street near a place, and the street's direction there."""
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

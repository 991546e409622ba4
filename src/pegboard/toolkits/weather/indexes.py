"""The US EPA's air quality index (the table of May 2024) and the UK's Daily Air Quality Index."""

import math
from bisect import bisect_left

from pegboard.toolkits.weather.readings import Pollutants

_US_TOPS = (50, 100, 150, 200, 300, 500)
_US_CATEGORIES = ("Good", "Moderate", "Unhealthy for Sensitive Groups", "Unhealthy", "Very Unhealthy", "Hazardous")
# For each pollutant: the µg/m³ in one step of the table's last digit (at 25 °C), and each category's top in steps.
_US_TABLE = {
    "pm2_5": (0.1, (90, 354, 554, 1254, 2254, 3254)),
    "pm10": (1, (54, 154, 254, 354, 424, 604)),
    # The 8-hour table ends at 200 ppb, and the 1-hour table takes over from 405.
    "o3": (1.96, (54, 70, 85, 105, 200, 604)),
    "co": (114.5, (44, 94, 124, 154, 304, 504)),
    "so2": (2.62, (35, 75, 185, 304, 604, 1004)),
    "no2": (1.88, (53, 100, 360, 649, 1249, 2049)),
}
_HAZARDOUS_OZONE_PPB = 405
# The top of indexes 1 to 9, in µg/m³.
_UK_TABLE = {
    "pm2_5": (11, 23, 35, 41, 47, 53, 58, 64, 70),
    "pm10": (16, 33, 50, 58, 66, 75, 83, 91, 100),
    "o3": (33, 66, 100, 120, 140, 160, 187, 213, 240),
    "no2": (67, 134, 200, 267, 334, 400, 467, 534, 600),
    "so2": (88, 177, 266, 354, 443, 532, 710, 887, 1064),
}


def us_index(pollutants: Pollutants) -> int | None:
    """Return the US AQI, which is that of the worst pollutant, or None if there are no readings."""
    return max((_us_sub_index(name, value) for name, value in pollutants.items()), default=None)


def _us_sub_index(name: str, concentration: float) -> int:
    step, tops = _US_TABLE[name]
    steps = math.floor(round(concentration / step, 6))
    row = min(bisect_left(tops, steps), len(tops) - 1)
    bottom, lowest = (tops[row - 1] + 1, _US_TOPS[row - 1] + 1) if row else (0, 0)
    if name == "o3" and row == len(tops) - 1:
        bottom = _HAZARDOUS_OZONE_PPB
        if steps < bottom:
            return lowest - 1
    return math.floor(lowest + (_US_TOPS[row] - lowest) * (steps - bottom) / (tops[row] - bottom) + 0.5)


def us_category(index: int) -> str:
    """Return the name of a US AQI's category, such as "Moderate"."""
    return _US_CATEGORIES[bisect_left(_US_TOPS[:-1], index)]


def uk_index(pollutants: Pollutants) -> int | None:
    """Return the UK index from 1 to 10, which is that of the worst pollutant, or None if there are no readings."""
    known = pollutants.keys() & _UK_TABLE.keys()
    return max((bisect_left(_UK_TABLE[name], math.floor(pollutants[name] + 0.5)) + 1 for name in known), default=None)


def uk_band(index: int) -> str:
    """Return the name of a UK index's band, such as "Low"."""
    return ("Low", "Moderate", "High", "Very High")[(index - 1) // 3]

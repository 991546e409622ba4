"""A latitude and a longitude, as people type them."""

import re

_DEGREES = r"([-+]?\d{1,3}(?:\.\d+)?)\s*(?:°\s*)?"
_PAIR = re.compile(rf"[(\[]? ?{_DEGREES}([NS])? ?[,; ] ?{_DEGREES}([EW])? ?[)\]]?", re.IGNORECASE)


def read_coordinates(text: str) -> tuple[float, float] | None:
    """Return the latitude and longitude if the text holds only those, or None. Their range is not checked."""
    if not (match := _PAIR.fullmatch(" ".join(text.replace("−", "-").split()))):
        return None
    lat = -abs(float(match[1])) if match[2] in ("S", "s") else float(match[1])
    lon = -abs(float(match[3])) if match[4] in ("W", "w") else float(match[3])
    return lat, lon

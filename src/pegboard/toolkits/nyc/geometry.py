"""Points in the city, and the distances between them."""

import math
from typing import NamedTuple

from pegboard.toolkits.nyc.errors import NycError

METRES_PER_DEGREE = math.radians(6_371_008.8)
# A degree of longitude, in degrees of latitude. Taking the city as flat is good to 0.4% from end to end.
LONGITUDE_SCALE = math.cos(math.radians(40.7))


class Point(NamedTuple):
    """A latitude and a longitude, in degrees."""

    lat: float
    lng: float

    def metres_to(self, other: "Point") -> float:
        """Return the great-circle distance to another point."""
        north, east = math.radians(other.lat - self.lat), math.radians(other.lng - self.lng)
        cosines = math.cos(math.radians(self.lat)) * math.cos(math.radians(other.lat))
        haversine = math.sin(north / 2) ** 2 + cosines * math.sin(east / 2) ** 2
        return math.degrees(2 * math.asin(math.sqrt(haversine))) * METRES_PER_DEGREE

    def flat(self) -> complex:
        """Project the point onto a plane that fits the city. The real part is metres east, and the imaginary north."""
        return complex(self.lng * LONGITUDE_SCALE, self.lat) * METRES_PER_DEGREE

    @classmethod
    def from_flat(cls, at: complex) -> "Point":
        """Return the point at a position that `flat` gave."""
        return cls(at.imag / METRES_PER_DEGREE, at.real / METRES_PER_DEGREE / LONGITUDE_SCALE)


def near_the_city(lat: float, lng: float) -> bool:
    """Whether a point is in the box around the five boroughs."""
    return 40.47 <= lat <= 40.93 and -74.28 <= lng <= -73.68


def checked_point(lat: float, lng: float) -> Point:
    """Return the point if it is near the city, or raise `NycError` with the likely mistake."""
    if near_the_city(lat, lng):
        return Point(lat, lng)
    if near_the_city(lng, lat):
        raise NycError(f"The coordinates look swapped. For New York City, use lat={lng}, lng={lat}.")
    hint = (
        f"Longitudes there are negative: try lng={-lng}." if near_the_city(lat, -lng) else "It lies near 40.7, -74.0."
    )
    raise NycError(f"The point ({lat}, {lng}) is outside New York City. {hint}")

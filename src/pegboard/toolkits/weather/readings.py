"""The readings that every weather service's replies are converted to, and the interface of a service.

Values are metric, times are local, and a value that a service lacks is None.
"""

from dataclasses import dataclass, field
from typing import Protocol

from pegboard.toolkits.weather.places import GeocoderHit, Query, ResolvedPlace

PLACE_CACHE_SECONDS = 24 * 3600

# Concentrations in µg/m³, under the names co, no2, o3, so2, pm2_5 and pm10.
Pollutants = dict[str, float]
POLLUTANTS = {"pm2_5": "PM2.5", "pm10": "PM10", "o3": "O3", "no2": "NO2", "so2": "SO2", "co": "CO"}


@dataclass(frozen=True)
class CurrentReading:
    """The weather at one moment. `precipitation_mm` fell over the last `precipitation_minutes`."""

    time: str | None
    conditions: str | None
    temperature_c: float | None
    feels_like_c: float | None
    wind_kmh: float | None
    wind_degrees: float | None
    humidity: float | None
    pressure_hpa: float | None
    cloud_cover: float | None
    visibility_km: float | None
    precipitation_mm: float | None
    precipitation_minutes: int | None = None
    uv_index: float | None = None


@dataclass(frozen=True)
class DayReading:
    """One day's forecast. It is `partial` if the service covers only some of the day's hours."""

    date: str
    conditions: str | None
    high_c: float | None
    low_c: float | None
    precipitation_mm: float | None
    precipitation_chance: float | None
    wind_kmh: float | None
    partial: bool = False


@dataclass(frozen=True)
class AstronomyReading:
    """One day's sun and moon, with times as `HH:MM`."""

    date: str
    timezone: str | None
    sunrise: str | None
    sunset: str | None
    moonrise: str | None = None
    moonset: str | None = None
    moon_phase: str | None = None
    moon_illumination: float | None = None


@dataclass(frozen=True)
class AirReading:
    """The air quality at one moment, with the service's own US index and running means if it has them."""

    time: str | None
    pollutants: Pollutants
    us_aqi: int | None = None
    running_means: Pollutants = field(default_factory=dict)


class Provider(Protocol):
    """A weather service. `credit` and `air_credit` are the sources to name with its weather and air quality data."""

    name: str
    credit: str
    air_credit: str

    def searches(self, query: Query) -> list[str]:
        """Return the texts to pass to `search`, which are tried in turn until a place fits the query."""

    async def search(self, text: str) -> list[GeocoderHit]:
        """Return the geocoder's results for a text, in the service's own order."""

    async def now(self, place: ResolvedPlace) -> CurrentReading:
        """Return the current weather at a place."""

    async def days(self, place: ResolvedPlace, count: int) -> list[DayReading]:
        """Return the forecast for up to `count` days, starting today."""

    async def sky(self, place: ResolvedPlace) -> AstronomyReading:
        """Return today's sun and moon at a place."""

    async def air(self, place: ResolvedPlace) -> AirReading:
        """Return the current air quality at a place."""


def scaled(value: float | None, factor: float) -> float | None:
    """Multiply a value that may be missing."""
    return None if value is None else value * factor


def pollutants_in(values: dict[str, float | None]) -> Pollutants:
    """Pick out the known pollutants. A negative concentration is a service's mark for a missing one, and is dropped."""
    return {name: value for name in POLLUTANTS if (value := values.get(name)) is not None and value >= 0}

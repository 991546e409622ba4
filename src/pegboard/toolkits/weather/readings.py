"""What every weather service is read into. Values are metric, times are local, and what a service lacks is None."""

from dataclasses import dataclass, field
from typing import Protocol

from pegboard.toolkits.weather.places import Candidate, Place, Query

PLACE_CACHE_SECONDS = 24 * 3600

# Concentrations in µg/m³, under the names co, no2, o3, so2, pm2_5 and pm10.
Pollutants = dict[str, float]
POLLUTANTS = {"pm2_5": "PM2.5", "pm10": "PM10", "o3": "O3", "no2": "NO2", "so2": "SO2", "co": "CO"}


@dataclass(frozen=True)
class Now:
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
class Day:
    date: str
    conditions: str | None
    high_c: float | None
    low_c: float | None
    precipitation_mm: float | None
    precipitation_chance: float | None
    wind_kmh: float | None
    partial: bool = False


@dataclass(frozen=True)
class Sky:
    date: str
    timezone: str | None
    sunrise: str | None
    sunset: str | None
    moonrise: str | None = None
    moonset: str | None = None
    moon_phase: str | None = None
    moon_illumination: float | None = None


@dataclass(frozen=True)
class Air:
    time: str | None
    pollutants: Pollutants
    us_aqi: int | None = None
    running_means: Pollutants = field(default_factory=dict)


class Provider(Protocol):
    name: str
    credit: str
    air_credit: str

    def searches(self, query: Query) -> list[str]:
        """What to ask the service's geocoder, in turn, until a place fits."""

    async def search(self, text: str) -> list[Candidate]: ...

    async def now(self, place: Place) -> Now: ...

    async def days(self, place: Place, count: int) -> list[Day]: ...

    async def sky(self, place: Place) -> Sky: ...

    async def air(self, place: Place) -> Air: ...


def scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def pollutants_in(values: dict[str, float | None]) -> Pollutants:
    """A negative concentration is a service's mark for a missing one."""
    return {name: value for name in POLLUTANTS if (value := values.get(name)) is not None and value >= 0}

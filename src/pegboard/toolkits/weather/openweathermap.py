"""OpenWeatherMap, used when OPEN_WEATHER_MAP_API_KEY is set."""

import asyncio
from datetime import datetime, timedelta, timezone
from itertools import groupby
from statistics import mode
from typing import Any

from pegboard.toolkits.services import Service, ServiceError, get_json, setting
from pegboard.toolkits.weather.areas import country_code, regions
from pegboard.toolkits.weather.places import GeocoderHit, Query, ResolvedPlace
from pegboard.toolkits.weather.readings import (
    PLACE_CACHE_SECONDS,
    AirReading,
    AstronomyReading,
    CurrentReading,
    DayReading,
    pollutants_in,
    scaled,
)

_STEPS_IN_A_DAY = 8
_KMH_PER_MS = 3.6


def _check(status: int, _body: Any) -> None:
    if status == 401:
        raise ServiceError(
            "OpenWeatherMap rejected the key; a new one can take two hours to work. "
            "Check OPEN_WEATHER_MAP_API_KEY, or unset it to use Open-Meteo.",
            status=status,
        )


_SERVICE = Service("OpenWeatherMap", _check)


class OpenWeatherMap:
    """The `Provider` for OpenWeatherMap."""

    name = _SERVICE.name
    credit = air_credit = "openweathermap.org"

    def __init__(self, key: str) -> None:
        self._keys = {"appid": key}

    def searches(self, query: Query) -> list[str]:
        # Its geocoder takes countries and states only as codes, and states only in the US.
        states = [f"{code[3:]},US" for area in query.qualifiers for code, _ in regions(area) if code[:2] == "US"]
        countries = [code for area in query.qualifiers if (code := country_code(area))]
        countries += [code[:2] for area in query.qualifiers for code, _ in regions(area)][:2]
        return [*(f"{query.name},{area}" for area in dict.fromkeys(states + countries)), query.name]

    async def search(self, text: str) -> list[GeocoderHit]:
        try:
            reply = await get_json(
                _SERVICE,
                _url("geo/1.0/direct"),
                {"q": text, "limit": 5},
                keys=self._keys,
                cache_seconds=PLACE_CACHE_SECONDS,
            )
        except ServiceError as error:
            if error.status != 404:
                raise
            return []
        return [
            GeocoderHit(
                found["name"],
                found["lat"],
                found["lon"],
                region=found.get("state"),
                country_code=found.get("country"),
                other_names=list((found.get("local_names") or {}).values()),
            )
            for found in reply
        ]

    async def now(self, place: ResolvedPlace) -> CurrentReading:
        now = await self._get("weather", place, units="metric")
        main, wind = now["main"], now.get("wind", {})
        return CurrentReading(
            time=f"{_local(now['dt'], now['timezone']):%Y-%m-%d %H:%M}",
            conditions=_conditions(now),
            temperature_c=main.get("temp"),
            feels_like_c=main.get("feels_like"),
            wind_kmh=scaled(wind.get("speed"), _KMH_PER_MS),
            wind_degrees=wind.get("deg"),
            humidity=main.get("humidity"),
            pressure_hpa=main.get("pressure"),
            cloud_cover=now.get("clouds", {}).get("all"),
            visibility_km=scaled(now.get("visibility"), 0.001),
            precipitation_mm=_precipitation([now], "1h"),
            precipitation_minutes=60,
        )

    async def days(self, place: ResolvedPlace, count: int) -> list[DayReading]:
        reply = await self._get("forecast", place, units="metric")
        by_date = groupby(reply["list"], lambda step: _local(step["dt"], reply["city"]["timezone"]).date())
        return [_day(str(date), list(steps)) for date, steps in by_date][:count]

    async def sky(self, place: ResolvedPlace) -> AstronomyReading:
        now = await self._get("weather", place, units="metric")
        sunrise, sunset = (
            f"{_local(time, now['timezone']):%H:%M}" if (time := now["sys"].get(event)) else None
            for event in ("sunrise", "sunset")
        )
        today = _local(now["dt"], now["timezone"])
        return AstronomyReading(str(today.date()), today.tzname(), sunrise, sunset)

    async def air(self, place: ResolvedPlace) -> AirReading:
        # Only the weather reply tells the place's time zone.
        reply, now = await asyncio.gather(
            self._get("air_pollution", place), self._get("weather", place, units="metric")
        )
        air = reply["list"][0]
        return AirReading(f"{_local(air['dt'], now['timezone']):%Y-%m-%d %H:%M}", pollutants_in(air["components"]))

    async def _get(self, endpoint: str, place: ResolvedPlace, **parameters: str) -> Any:
        where = {"lat": f"{place.lat:.4f}", "lon": f"{place.lon:.4f}"}
        return await get_json(_SERVICE, _url(f"data/2.5/{endpoint}"), where | parameters, keys=self._keys)


def _url(path: str) -> str:
    return f"{setting('PEGBOARD_OPENWEATHERMAP_URL', 'https://api.openweathermap.org')}/{path}"


def _local(time: int, offset_seconds: int) -> datetime:
    return datetime.fromtimestamp(time, timezone(timedelta(seconds=offset_seconds)))


def _day(date: str, steps: list[Any]) -> DayReading:
    """Summarise a day from its three-hour steps, since the service has no daily figures."""
    temperatures = [step["main"]["temp"] for step in steps]
    wettest = max(steps, key=lambda step: _precipitation([step], "3h") or 0)
    return DayReading(
        date=date,
        conditions=_conditions(wettest) if _precipitation([wettest], "3h") else mode(map(_conditions, steps)),
        high_c=max(temperatures),
        low_c=min(temperatures),
        precipitation_mm=_precipitation(steps, "3h"),
        precipitation_chance=max((step["pop"] * 100 for step in steps if "pop" in step), default=None),
        wind_kmh=max((step["wind"]["speed"] * _KMH_PER_MS for step in steps if "wind" in step), default=None),
        partial=len(steps) < _STEPS_IN_A_DAY,
    )


def _conditions(block: Any) -> str | None:
    return ", ".join(each["description"] for each in block.get("weather", [])) or None


def _precipitation(blocks: list[Any], period: str) -> float | None:
    amounts = [block[kind][period] for block in blocks for kind in ("rain", "snow") if period in block.get(kind, {})]
    return sum(amounts) if amounts else None

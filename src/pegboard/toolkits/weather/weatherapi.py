"""WeatherAPI.com, used when WEATHER_API_KEY is set."""

import re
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
)

_FREE_DAYS, _MOST_DAYS = 3, 14
_NO_PLACE = 1006
_INTERNAL_ERROR = 9999
_PROBLEMS = {
    1002: "got no key. Check WEATHER_API_KEY.",
    _NO_PLACE: "has no weather for that place.",
    2006: "rejected the key. Check WEATHER_API_KEY, or unset it to use Open-Meteo.",
    2007: "says that this month's quota is spent. Unset WEATHER_API_KEY to use Open-Meteo.",
    2008: "says that the key is disabled. Replace WEATHER_API_KEY, or unset it to use Open-Meteo.",
    2009: "does not include this in the key's plan. Unset WEATHER_API_KEY to use Open-Meteo.",
    _INTERNAL_ERROR: "had an internal error. Try again later.",
}


class _NoPlace(ServiceError):
    """The service knows no place by that name."""


def _check(status: int, body: Any) -> None:
    error = body.get("error") if isinstance(body, dict) else None
    if isinstance(error, dict) and (code := error.get("code")) in _PROBLEMS:
        kind = _NoPlace if code == _NO_PLACE else ServiceError
        raise kind(f"WeatherAPI.com {_PROBLEMS[code]}", status=status, retry=code == _INTERNAL_ERROR)


_SERVICE = Service("WeatherAPI.com", _check)


class WeatherApi:
    """The `Provider` for WeatherAPI.com."""

    name = _SERVICE.name
    credit = air_credit = "weatherapi.com"

    def __init__(self, key: str) -> None:
        self._keys = {"key": key}

    def searches(self, query: Query) -> list[str]:
        if not query.qualifiers:
            return [query.name]
        # It searches by words, so a state's name does better than its abbreviation.
        area = query.qualifiers[0]
        states = [name for code, name in regions(area) if code[:2] in ("US", "CA", "AU")]
        areas = [*states, area] if country_code(area) or not states else states
        return [*(f"{query.name}, {each}" for each in areas), query.name]

    async def search(self, text: str) -> list[GeocoderHit]:
        try:
            reply = await get_json(
                _SERVICE, _url("search"), {"q": text}, keys=self._keys, cache_seconds=PLACE_CACHE_SECONDS
            )
        except _NoPlace:
            return []
        return [
            GeocoderHit(each["name"], each["lat"], each["lon"], each["region"], each["country"], found_by_postcode=True)
            for each in reply
        ]

    async def now(self, place: ResolvedPlace) -> CurrentReading:
        now = (await self._forecast(place))["current"]
        return CurrentReading(
            time=now.get("last_updated"),
            conditions=_conditions(now),
            temperature_c=now.get("temp_c"),
            feels_like_c=now.get("feelslike_c"),
            wind_kmh=now.get("wind_kph"),
            wind_degrees=now.get("wind_degree"),
            humidity=now.get("humidity"),
            pressure_hpa=now.get("pressure_mb"),
            cloud_cover=now.get("cloud"),
            visibility_km=now.get("vis_km"),
            precipitation_mm=now.get("precip_mm"),
            uv_index=now.get("uv"),
        )

    async def days(self, place: ResolvedPlace, count: int) -> list[DayReading]:
        reply = await self._forecast(place, min(max(count, _FREE_DAYS), _MOST_DAYS))
        return [_day(each["date"], each["day"]) for each in reply["forecast"]["forecastday"][:count]]

    async def sky(self, place: ResolvedPlace) -> AstronomyReading:
        reply = await self._forecast(place)
        today = reply["forecast"]["forecastday"][0]
        astro = today["astro"]
        return AstronomyReading(
            date=today["date"],
            timezone=reply.get("location", {}).get("tz_id"),
            sunrise=_clock(astro.get("sunrise")),
            sunset=_clock(astro.get("sunset")),
            moonrise=_clock(astro.get("moonrise")),
            moonset=_clock(astro.get("moonset")),
            moon_phase=(astro.get("moon_phase") or "").lower() or None,
            moon_illumination=None if astro.get("moon_illumination") is None else float(astro["moon_illumination"]),
        )

    async def air(self, place: ResolvedPlace) -> AirReading:
        # Its own indexes are left out: the US one is a category on a retired table, and the UK one follows PM2.5 alone.
        now = (await self._forecast(place))["current"]
        return AirReading(now.get("last_updated"), pollutants_in(now.get("air_quality") or {}))

    async def _forecast(self, place: ResolvedPlace, days: int = _FREE_DAYS) -> Any:
        """Fetch the forecast. This one request, once cached, serves all five tools."""
        parameters = {"q": f"{place.lat:.4f},{place.lon:.4f}", "days": str(days), "aqi": "yes", "hour": "12"}
        return await get_json(_SERVICE, _url("forecast"), parameters, keys=self._keys)


def _url(endpoint: str) -> str:
    return f"{setting('PEGBOARD_WEATHERAPI_URL', 'https://api.weatherapi.com').removesuffix('/v1')}/v1/{endpoint}.json"


def _day(date: str, day: dict[str, Any]) -> DayReading:
    chances = [float(day[key]) for key in ("daily_chance_of_rain", "daily_chance_of_snow") if day.get(key) is not None]
    return DayReading(
        date=date,
        conditions=_conditions(day),
        high_c=day.get("maxtemp_c"),
        low_c=day.get("mintemp_c"),
        precipitation_mm=day.get("totalprecip_mm"),
        precipitation_chance=max(chances, default=None),
        wind_kmh=day.get("maxwind_kph"),
    )


def _conditions(block: dict[str, Any]) -> str | None:
    return str(block.get("condition", {}).get("text", "")).strip().lower() or None


def _clock(text: str | None) -> str | None:
    """Convert `07:55 PM` to `19:55`. Return None for anything else, such as `No moonrise`.

    `strptime` is not used because it depends on the locale.
    """
    if not (match := re.fullmatch(r"(\d\d?):(\d\d) ([AP])M", text or "")):
        return None
    return f"{int(match[1]) % 12 + (12 if match[3] == 'P' else 0):02}:{match[2]}"

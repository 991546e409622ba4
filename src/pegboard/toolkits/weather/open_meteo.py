"""Open-Meteo: the default, which needs no key."""

from statistics import fmean
from typing import Any

from pegboard.toolkits.services import Service, ServiceError, get_json, setting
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

_HOSTS = {"search": "geocoding-api", "forecast": "api", "air-quality": "air-quality-api"}
_CURRENT = (
    "temperature_2m,apparent_temperature,weather_code,wind_speed_10m,wind_direction_10m,"
    "relative_humidity_2m,pressure_msl,cloud_cover,visibility,precipitation,uv_index"
)
_DAILY = (
    "weather_code,temperature_2m_max,temperature_2m_min,"
    "precipitation_sum,precipitation_probability_max,wind_speed_10m_max"
)
_SUN = "sunrise,sunset,daylight_duration"
_MOON = "moonrise,moonset,moon_phase"
_POLLUTANTS = {
    "co": "carbon_monoxide",
    "no2": "nitrogen_dioxide",
    "o3": "ozone",
    "so2": "sulphur_dioxide",
    "pm2_5": "pm2_5",
    "pm10": "pm10",
}
_MEAN_HOURS = {"pm2_5": 24, "pm10": 24, "o3": 8}
_QUARTERS = ["new moon", "first quarter", "full moon", "last quarter"]
_BETWEEN_QUARTERS = ["waxing crescent", "waxing gibbous", "waning gibbous", "waning crescent"]
_CONDITIONS = {
    0: "clear",
    1: "mainly clear",
    2: "partly cloudy",
    3: "overcast",
    45: "fog",
    48: "freezing fog",
    51: "light drizzle",
    53: "drizzle",
    55: "dense drizzle",
    56: "light freezing drizzle",
    57: "dense freezing drizzle",
    61: "light rain",
    63: "rain",
    65: "heavy rain",
    66: "light freezing rain",
    67: "heavy freezing rain",
    71: "light snow",
    73: "snow",
    75: "heavy snow",
    77: "snow grains",
    80: "light rain showers",
    81: "rain showers",
    82: "violent rain showers",
    85: "light snow showers",
    86: "heavy snow showers",
    95: "thunderstorm",
    96: "thunderstorm with light hail",
    99: "thunderstorm with heavy hail",
}


def _check(status: int, body: Any) -> None:
    if status in (400, 401, 403, 429) and isinstance(body, dict):
        reason = str(body.get("reason", f"HTTP {status}"))[:200]
        is_transient = status == 429 and not reason.startswith(("Hourly", "Daily", "Monthly"))
        advice = " Check OPEN_METEO_API_KEY." if "key" in reason.lower() else ""
        raise ServiceError(f"Open-Meteo refused the request: {reason}{advice}", status=status, retry=is_transient)


# The free hosts refuse a sixth request in flight from one address. One is left for another program.
_SERVICE = Service("Open-Meteo", _check, in_flight=4)


class OpenMeteo:
    """The `Provider` for Open-Meteo. With a key, it uses the paid hosts."""

    name = _SERVICE.name
    credit = "open-meteo.com, GeoNames"
    air_credit = "open-meteo.com, CAMS model, GeoNames"

    def __init__(self, key: str = "") -> None:
        self._keys = {"apikey": key} if key else {}

    def url(self, endpoint: str) -> str:
        """Return the URL of an endpoint, each of which has its own host."""
        host = f"https://{'customer-' if self._keys else ''}{_HOSTS[endpoint]}.open-meteo.com"
        return f"{setting('PEGBOARD_OPEN_METEO_URL', host)}/v1/{endpoint}"

    def searches(self, query: Query) -> list[str]:
        # The bare name is first because releases differ in how they read a qualifier. The qualified one is for a
        # name that more than a hundred places have.
        return [query.name, *(f"{query.name}, {area}" for area in query.qualifiers[:1])]

    async def search(self, text: str) -> list[GeocoderHit]:
        reply = await get_json(
            _SERVICE,
            self.url("search"),
            {"name": text, "count": 100},
            keys=self._keys,
            cache_seconds=PLACE_CACHE_SECONDS,
        )
        return [
            GeocoderHit(
                found["name"],
                found["latitude"],
                found["longitude"],
                region=found.get("admin1"),
                country=found.get("country"),
                country_code=found.get("country_code"),
                districts=[found[level] for level in ("admin2", "admin3", "admin4") if level in found],
                population=found.get("population", 0),
                found_by_postcode=text.partition(",")[0].upper() in found.get("postcodes", ()),
                found_by_alias=True,
            )
            for found in reply.get("results", [])
        ]

    async def now(self, place: ResolvedPlace) -> CurrentReading:
        now = (await self._get("forecast", place, current=_CURRENT))["current"]
        return CurrentReading(
            time=now["time"].replace("T", " "),
            conditions=_CONDITIONS.get(now.get("weather_code")),
            temperature_c=now.get("temperature_2m"),
            feels_like_c=now.get("apparent_temperature"),
            wind_kmh=now.get("wind_speed_10m"),
            wind_degrees=now.get("wind_direction_10m"),
            humidity=now.get("relative_humidity_2m"),
            pressure_hpa=now.get("pressure_msl"),
            cloud_cover=now.get("cloud_cover"),
            visibility_km=scaled(now.get("visibility"), 0.001),
            precipitation_mm=now.get("precipitation"),
            precipitation_minutes=now.get("interval", 0) // 60 or None,
            uv_index=now.get("uv_index"),
        )

    async def days(self, place: ResolvedPlace, count: int) -> list[DayReading]:
        # Fetch at least a week: it costs the same as a day, and the cached reply serves the next question too.
        reply = await self._get("forecast", place, daily=_DAILY, forecast_days=max(count, 7))
        return [
            DayReading(
                date=day["time"],
                conditions=_CONDITIONS.get(day.get("weather_code", -1)),
                high_c=day.get("temperature_2m_max"),
                low_c=day.get("temperature_2m_min"),
                precipitation_mm=day.get("precipitation_sum"),
                precipitation_chance=day.get("precipitation_probability_max"),
                wind_kmh=day.get("wind_speed_10m_max"),
            )
            for day in _rows(reply["daily"])[:count]
        ]

    async def sky(self, place: ResolvedPlace) -> AstronomyReading:
        try:
            reply = await self._get("forecast", place, daily=f"{_SUN},{_MOON}", forecast_days=1)
        except ServiceError as error:
            if error.status != 400:
                raise
            # A self-hosted server from before July 2026 has no moon, and refuses the whole request.
            reply = await self._get("forecast", place, daily=_SUN, forecast_days=1)
        day = _rows(reply["daily"])[0]
        # On a polar day or night the service gives midnight for both, though the sun neither rises nor sets.
        is_polar = day.get("daylight_duration") in (0, 86400)
        return AstronomyReading(
            date=day["time"],
            timezone=reply.get("timezone"),
            sunrise=None if is_polar else _clock(day.get("sunrise")),
            sunset=None if is_polar else _clock(day.get("sunset")),
            moonrise=_clock(day.get("moonrise")),
            moonset=_clock(day.get("moonset")),
            moon_phase=_phase_name(day.get("moon_phase")),
        )

    async def air(self, place: ResolvedPlace) -> AirReading:
        reply = await self._get(
            "air-quality",
            place,
            current=",".join([*_POLLUTANTS.values(), "us_aqi"]),
            hourly=",".join(_POLLUTANTS[name] for name in _MEAN_HOURS),
            past_days=1,
            forecast_days=1,
        )
        now = reply["current"]
        past = [hour for hour in _rows(reply.get("hourly", {})) if hour["time"] <= now["time"]]
        means = {}
        for name, hours in _MEAN_HOURS.items():
            values = [value for hour in past[-hours:] if (value := hour.get(_POLLUTANTS[name])) is not None]
            if len(values) >= hours * 0.75:
                means[name] = fmean(values)
        return AirReading(
            time=now["time"].replace("T", " "),
            pollutants=pollutants_in({ours: now.get(theirs) for ours, theirs in _POLLUTANTS.items()}),
            us_aqi=None if now.get("us_aqi") is None else round(now["us_aqi"]),
            running_means=means if len(means) == len(_MEAN_HOURS) else {},
        )

    async def _get(self, endpoint: str, place: ResolvedPlace, **parameters: str | int) -> Any:
        where = {"latitude": f"{place.lat:.4f}", "longitude": f"{place.lon:.4f}", "timezone": "auto"}
        return await get_json(_SERVICE, self.url(endpoint), {**where, **parameters}, keys=self._keys)


def _rows(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _clock(time: str | None) -> str | None:
    return time.partition("T")[2] if time else None


def _phase_name(position: float | None) -> str | None:
    """Name the moon's phase at a position from 0 to 1 in its cycle.

    As in an almanac, a quarter is named only on its own day.
    """
    if position is None:
        return None
    nearest = round(position * 4)
    if abs(position - nearest / 4) <= 0.5 / 29.53:
        return _QUARTERS[nearest % 4]
    return _BETWEEN_QUARTERS[int(position * 4) % 4]

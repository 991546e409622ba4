"""Building the tools' results from a service's readings."""

import math
from datetime import date
from typing import Literal, TypedDict

from pegboard.toolkits.serving import ToolkitError
from pegboard.toolkits.weather import indexes, results
from pegboard.toolkits.weather.places import ResolvedPlace
from pegboard.toolkits.weather.readings import AirReading, AstronomyReading, CurrentReading, DayReading
from pegboard.toolkits.weather.results import Coord, Index, Units, measure

_COMPASS = ("north", "northeast", "east", "southeast", "south", "southwest", "west", "northwest")
_ESTIMATE = "estimated from the current reading alone"


class CommonFields(TypedDict):
    """The fields that every weather result has."""

    location: str
    coord: Coord
    source: str
    note: str | None


def common_fields(place: ResolvedPlace, source: str) -> CommonFields:
    """Return the fields that say where a result is for, and which service it came from."""
    return CommonFields(location=place.name, coord=Coord(lat=place.lat, lon=place.lon), source=source, note=place.note)


def current_weather(common: CommonFields, now: CurrentReading, units: Units) -> results.CurrentWeather:
    """Build the result of `get_current_weather`."""
    degrees = None if now.wind_kmh == 0 else now.wind_degrees
    return results.CurrentWeather(
        **common,
        local_time=now.time,
        conditions=now.conditions,
        temperature=measure(now.temperature_c, "°C", units),
        feels_like=measure(now.feels_like_c, "°C", units),
        wind_speed=measure(now.wind_kmh, "km/h", units),
        wind_direction=None if degrees is None else _COMPASS[round(degrees / 45) % 8],
        wind_degrees=degrees,
    )


def atmospheric_conditions(common: CommonFields, now: CurrentReading, units: Units) -> results.AtmosphericConditions:
    """Build the result of `get_atmospheric_conditions`."""
    return results.AtmosphericConditions(
        **common,
        local_time=now.time,
        humidity=measure(now.humidity, "%"),
        pressure=measure(now.pressure_hpa, "hPa", units),
        cloud_cover=measure(now.cloud_cover, "%"),
        visibility=measure(now.visibility_km, "km", units),
        precipitation=measure(now.precipitation_mm, "mm", units),
        precipitation_minutes=None if now.precipitation_mm is None else now.precipitation_minutes,
        uv_index=now.uv_index,
    )


def astronomical_data(common: CommonFields, sky: AstronomyReading) -> results.AstronomicalData:
    """Build the result of `get_astronomical_data`."""
    return results.AstronomicalData(
        **common,
        date=sky.date,
        timezone=sky.timezone,
        polar=None if sky.sunrise or sky.sunset else _polar(common["coord"].lat, date.fromisoformat(sky.date)),
        sunrise=sky.sunrise,
        sunset=sky.sunset,
        moonrise=sky.moonrise,
        moonset=sky.moonset,
        moon_phase=sky.moon_phase,
        moon_illumination=measure(sky.moon_illumination, "%"),
    )


def _polar(lat: float, day: date) -> Literal["day", "night"] | None:
    """For a day with no sunrise or sunset, tell polar day from polar night by the sun's mean height."""
    if abs(lat) < 65:
        return None
    year_angle = math.tau * (day.timetuple().tm_yday - 1) / 365.24
    declination = 0.396 - 22.913 * math.cos(year_angle) + 4.025 * math.sin(year_angle)
    declination += -0.387 * math.cos(2 * year_angle) + 0.052 * math.sin(2 * year_angle)
    return "day" if declination * math.sin(math.radians(lat)) > -0.833 else "night"


def air_quality(common: CommonFields, air: AirReading) -> results.AirQuality:
    """Build the result of `get_air_quality`, computing the indexes that the service does not give."""
    us = indexes.us_index(air.pollutants) if air.us_aqi is None else air.us_aqi
    if us is None:
        raise ToolkitError(f"There is no air quality data for {common['location']} from {common['source']}.")
    uk = indexes.uk_index(air.pollutants | air.running_means)
    us_basis = _ESTIMATE if air.us_aqi is None else "the service's own, from running means"
    uk_basis = "computed from running means" if air.running_means else _ESTIMATE
    return results.AirQuality(
        **common,
        local_time=air.time,
        us_epa_index=Index(value=us, category=indexes.us_category(us), basis=us_basis),
        uk_defra_index=None if uk is None else Index(value=uk, category=indexes.uk_band(uk), basis=uk_basis),
        **{name: measure(value, "µg/m³") for name, value in air.pollutants.items()},
    )


def forecast(
    common: CommonFields, now: CurrentReading, days: list[DayReading], asked: int, units: Units
) -> results.Forecast:
    """Build the result of `get_weather`, with a note if there are fewer days than were `asked` for."""
    short = f"The service gave {len(days)} of the {asked} days asked for." if len(days) < asked else None
    common = common | {"note": " ".join(filter(None, [common["note"], short])) or None}
    return results.Forecast(
        **common,
        local_time=now.time,
        summary=current_weather(common, now, units).summary(),
        days=[
            results.ForecastDay(
                date=date.fromisoformat(day.date),
                conditions=day.conditions,
                high=measure(day.high_c, "°C", units),
                low=measure(day.low_c, "°C", units),
                precipitation=measure(day.precipitation_mm, "mm", units),
                precipitation_chance=measure(day.precipitation_chance, "%"),
                max_wind_speed=measure(day.wind_kmh, "km/h", units),
                partial=day.partial or None,
            )
            for day in days
        ],
    )

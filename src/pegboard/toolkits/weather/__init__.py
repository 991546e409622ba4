"""The `weather` toolkit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Annotated

from mcp.server import MCPServer
from pydantic import Field

from pegboard.errors import PegboardError
from pegboard.redaction.secrets import get_logger
from pegboard.toolkits.services import ServiceError, setting
from pegboard.toolkits.serving import ToolkitError, make_server
from pegboard.toolkits.weather import areas, places, reports, results
from pegboard.toolkits.weather.open_meteo import OpenMeteo
from pegboard.toolkits.weather.openweathermap import OpenWeatherMap
from pegboard.toolkits.weather.places import Query, ResolvedPlace
from pegboard.toolkits.weather.readings import Provider
from pegboard.toolkits.weather.results import Units
from pegboard.toolkits.weather.weatherapi import WeatherApi

log = get_logger(__name__)

Location = Annotated[str, Field(description="A city, 'city, state or country', or 'lat,lon'")]


async def get_current_weather(location: Location, units: Units = "metric") -> results.CurrentWeather:
    """Get the weather right now in a place: temperature, feels-like, conditions and wind speed."""
    async with _locate(location) as (provider, place):
        return reports.current_weather(reports.common_fields(place, provider.credit), await provider.now(place), units)


async def get_atmospheric_conditions(location: Location, units: Units = "metric") -> results.AtmosphericConditions:
    """Get the humidity, air pressure, cloud cover, visibility, precipitation and UV index now in a place."""
    async with _locate(location) as (provider, place):
        return reports.atmospheric_conditions(
            reports.common_fields(place, provider.credit), await provider.now(place), units
        )


async def get_astronomical_data(location: Location) -> results.AstronomicalData:
    """Get today's sunrise, sunset, moonrise, moonset and moon phase in a place. Times are local."""
    async with _locate(location) as (provider, place):
        return reports.astronomical_data(reports.common_fields(place, provider.credit), await provider.sky(place))


async def get_air_quality(location: Location) -> results.AirQuality:
    """Get the air quality (pollution, AQI) now in one place. Gives US and UK indexes, PM2.5, PM10, ozone and more."""
    async with _locate(location) as (provider, place):
        return reports.air_quality(reports.common_fields(place, provider.air_credit), await provider.air(place))


async def get_weather(
    city: Location,
    days: Annotated[int, Field(ge=1, le=16, description="Counting today, so tomorrow needs 2")] = 3,
    units: Units = "metric",
) -> results.Forecast:
    """Get the weather forecast for a city: today, tomorrow and the coming days. Gives highs, lows and coordinates."""
    async with _locate(city) as (provider, place):
        now, forecast = await asyncio.gather(provider.now(place), provider.days(place, days))
        return reports.forecast(reports.common_fields(place, provider.credit), now, forecast, days, units)


def build() -> MCPServer:
    """Build the `weather` server."""
    return make_server(
        "weather",
        get_current_weather,
        get_atmospheric_conditions,
        get_astronomical_data,
        get_air_quality,
        get_weather,
        open_world=True,
    )


def _provider() -> Provider:
    if key := setting("WEATHER_API_KEY"):
        return WeatherApi(key)
    if key := setting("OPEN_WEATHER_MAP_API_KEY"):
        return OpenWeatherMap(key)
    return OpenMeteo(setting("OPEN_METEO_API_KEY"))


@asynccontextmanager
async def _locate(location: str) -> AsyncIterator[tuple[Provider, ResolvedPlace]]:
    """Yield the provider and the place. Inside the block, a malformed reply becomes a `ServiceError`."""
    provider, location = _provider(), places.tidy(location)
    try:
        yield provider, places.coordinates(location) or await _find(provider, location)
    except PegboardError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError):
        log.debug("Could not read a reply from %s", provider.name, exc_info=True)
        raise ServiceError(f"{provider.name} sent a reply that could not be read. Try again later.") from None


async def _find(provider: Provider, location: str) -> ResolvedPlace:
    query = places.parse(location)
    # The first call reads and indexes the table of areas, which would stall the event loop.
    await asyncio.to_thread(areas.load)
    if place := await _search(provider, query):
        return place
    if (split := places.with_comma(query)) and (place := await _search(provider, split)):
        return place
    if place := await _search_in_city(provider, query):
        return place
    raise ToolkitError(f"No place called {location!r} was found. Check the spelling. {places.HINT}")


async def _search(provider: Provider, query: Query) -> ResolvedPlace | None:
    for text in provider.searches(query):
        if place := places.choose(query, await provider.search(text)):
            return place
    return None


async def _search_in_city(provider: Provider, query: Query) -> ResolvedPlace | None:
    """Find a place whose qualifier is a city, as in `Williamsburg, Brooklyn`, by its distance from that city.

    The services list a place's region and country, but not its city.
    """
    if not query.qualifiers or len(name := query.qualifiers[0]) <= 3 or areas.country_code(name):
        return None
    if not (city := await _search(provider, Query(name, query.qualifiers[1:]))):
        return None
    for text in (query.name, f"{query.name}, {name}"):
        nearby = [each for each in await provider.search(text) if places.is_near(each, city)]
        if place := places.choose(Query(query.name), nearby):
            return replace(place, note=None)
    return None

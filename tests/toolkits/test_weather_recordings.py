"""Replies that the real services once gave, served again from loopback."""

import pytest

from support.outside import shared_data

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


@pytest.fixture
def replay(stand_in, use_service):
    def queue(path, name, status=200):
        use_service(name.partition("/")[0])
        stand_in.queue(path, shared_data(f"responses/{name}.json").read_text(encoding="utf-8"), status, times=9)

    return queue


async def test_open_meteo_city(weather, replay):
    replay("/v1/search", "open-meteo/geocoding_enschede")
    replay("/v1/forecast", "open-meteo/forecast_current_daily_moon.excerpt")
    replay("/v1/air-quality", "open-meteo/air_quality_current.excerpt")

    now, _ = await weather("get_atmospheric_conditions", "Enschede, Netherlands")
    sky, _ = await weather("get_astronomical_data", "Enschede")
    air, _ = await weather("get_air_quality", "Enschede")
    forecast, _ = await weather("get_weather", "Enschede")

    assert (now["location"], now["visibility"]["value"]) == ("Enschede, Overijssel, The Netherlands", 36.08)
    assert (sky["sunrise"], sky["moonrise"], sky["moon_phase"]) == ("07:36", "23:12", "last quarter")
    assert (air["us_epa_index"]["value"], air["uk_defra_index"]["value"]) == (65, 2)
    assert (forecast["days"][1]["conditions"], forecast["days"][1]["low"]["value"]) == ("fog", 10.8)


async def test_open_meteo_with_fewer_variables(weather, replay):
    replay("/v1/forecast", "open-meteo/forecast_new_york")

    data, _ = await weather("get_weather", "40.79,-73.97", days=7)

    assert data["summary"] == "overcast, temperature -1.4°C, wind 4.8 km/h from the southeast"
    assert len(data["days"]) == 7


async def test_open_meteo_places_with_fields_missing(weather, replay):
    replay("/v1/search", "open-meteo/geocoding_missing_fields")

    assert (await weather("get_current_weather", "Antarctica"))[0]["location"] == "Antarctica"
    assert (await weather("get_current_weather", "Ile MacMurdo"))[0]["location"] == "Île MacMurdo, TF"


async def test_open_meteo_no_match(weather, replay):
    replay("/v1/search", "open-meteo/geocoding_no_match")
    assert "No place called 'Paris'" in (await weather("get_current_weather", "Paris"))[1]


async def test_weatherapi_2021(weather, replay):
    replay("/v1/forecast.json", "weatherapi/forecast_1day_aqi_2021")

    forecast, _ = await weather("get_weather", "1,2", days=1)
    sky, _ = await weather("get_astronomical_data", "1,2")

    assert forecast["summary"] == "partly cloudy, temperature 18°C, feels like 18°C, wind 0 km/h"
    assert (sky["sunset"], sky["moonset"], sky["moon_illumination"]["value"]) == ("19:55", "12:45", 55)


async def test_weatherapi_2025(weather, replay):
    replay("/v1/forecast.json", "weatherapi/forecast_brooklyn_aqi_2025")

    air, _ = await weather("get_air_quality", "1,2")
    forecast, _ = await weather("get_weather", "1,2")

    # The service's own indexes here are 1 and 1: a category, and a figure that overlooks ozone.
    assert (air["us_epa_index"]["value"], air["uk_defra_index"]["value"]) == (47, 3)
    assert forecast["days"][0]["conditions"] == "partly cloudy"
    assert "high" not in forecast["days"][0]


async def test_openweathermap_metric(weather, replay):
    replay("/geo/1.0/direct", "openweathermap/geo_direct_lisbon")
    replay("/data/2.5/weather", "openweathermap/weather_moscow_metric_fr")
    replay("/data/2.5/air_pollution", "openweathermap/air_pollution_lisbon")

    now, _ = await weather("get_current_weather", "Lisbon, Portugal")
    sky, _ = await weather("get_astronomical_data", "Lisbon")
    air, _ = await weather("get_air_quality", "Lisbon")

    assert (now["location"], now["temperature"]["value"], now["wind_speed"]["value"]) == ("Lisbon, PT", 13.7, 32.4)
    assert (sky["sunrise"], sky["sunset"], sky["timezone"]) == ("04:14", "20:38", "UTC+03:00")
    assert (air["us_epa_index"]["value"], air["uk_defra_index"]["value"]) == (50, 4)


async def test_openweathermap_rain_and_days(weather, replay):
    # These were recorded in kelvin, which Pegboard never asks for, so their temperatures are not checked.
    replay("/data/2.5/weather", "openweathermap/weather_london_kelvin")
    replay("/data/2.5/forecast", "openweathermap/forecast_london_kelvin")

    _, text = await weather("get_atmospheric_conditions", "1,2")
    forecast, _ = await weather("get_weather", "1,2", days=6)

    assert "precipitation 0.51 mm in the last 60 minutes" in text
    assert [day["date"] for day in forecast["days"]] == [f"2025-03-{day}" for day in range(20, 26)]
    assert [day.get("partial") for day in forecast["days"]] == [True, None, None, None, None, True]


async def test_openweathermap_bad_key(weather, replay):
    replay("/data/2.5/weather", "openweathermap/error_401", 401)
    assert "rejected the key" in (await weather("get_current_weather", "1,2"))[1]

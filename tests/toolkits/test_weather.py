import asyncio
import json

import pytest

from pegboard.toolkits.weather.open_meteo import OpenMeteo
from support.weather import CITIES, KEY

pytestmark = pytest.mark.anyio

TOOLS = ["get_current_weather", "get_atmospheric_conditions", "get_astronomical_data", "get_air_quality", "get_weather"]
SEARCH_PATHS = {"open-meteo": "/v1/search", "weatherapi": "/v1/search.json", "openweathermap": "/geo/1.0/direct"}


@pytest.fixture(params=SEARCH_PATHS)
def service(request, use_service):
    use_service(request.param)
    return request.param


def shown(data, *names):
    return [f"{data[name]['value']:g} {data[name]['unit']}" for name in names]


async def test_every_service_gives_the_same_current_weather(weather, service):
    data, text = await weather("get_current_weather", "Chennai")

    assert shown(data, "temperature", "feels_like", "wind_speed") == ["31.7 °C", "30.5 °C", "16.2 km/h"]
    assert data["local_time"] == "2026-06-21 17:30"
    assert text.startswith("Weather now in Chennai, Tamil Nadu, ")
    assert ": partly cloudy, temperature 31.7°C, feels like 30.5°C, wind 16.2 km/h from the west." in text
    assert f"Source: {service}." in text


async def test_imperial_units_on_request(weather, service):
    now, _ = await weather("get_current_weather", "Chennai", units="imperial")
    air, _ = await weather("get_atmospheric_conditions", "Chennai", units="imperial")
    forecast, _ = await weather("get_weather", "Chennai", units="imperial")

    assert shown(now, "temperature", "wind_speed") == ["89.1 °F", "10.1 mph"]
    assert shown(air, "humidity", "pressure", "visibility") == ["74 %", "29.91 inHg", "6.21 mi"]
    assert shown(forecast["days"][1], "high", "precipitation") == ["96.3 °F", "0.165 in"]


async def test_the_forecast_names_tomorrow_in_local_days(weather, service):
    data, text = await weather("get_weather", "New York")

    assert data["coord"] == {"lat": 40.7143, "lon": -74.006}
    assert data["summary"].startswith("partly cloudy, temperature 22.8°C")
    assert len(data["days"]) == 3
    assert (
        "Tomorrow, Monday 2026-06-22: light rain, high 26.8°C, low 17.8°C, precipitation 4.2 mm, "
        "chance of precipitation 80%, wind up to 25.2 km/h."
    ) in text.splitlines()


async def test_a_short_forecast_says_so(weather, service):
    data, text = await weather("get_weather", "Paris", days=16)

    days = {"open-meteo": 16, "weatherapi": 3, "openweathermap": 6}[service]
    assert len(data["days"]) == days
    assert (f"gave {days} of the 16 days" in text) == (days < 16)


async def test_sun_times_are_local(weather, service):
    data, _ = await weather("get_astronomical_data", "Tehran")

    assert (data["sunrise"], data["sunset"]) == ("04:49", "19:23")
    moon = (None, None) if service == "openweathermap" else ("12:40", "first quarter")
    assert (data.get("moonrise"), data.get("moon_phase")) == moon
    assert not {"moonset", "polar"} & data.keys()


@pytest.mark.parametrize(("place", "polar"), [("Longyearbyen", "day"), ("McMurdo Station", "night")])
async def test_a_polar_day_has_no_sunrise(weather, service, place, polar):
    data, text = await weather("get_astronomical_data", place)

    assert data["polar"] == polar
    assert not {"sunrise", "sunset"} & data.keys()
    assert f"polar {polar}" in text


async def test_air_indexes_say_what_they_are_based_on(weather, service):
    data, text = await weather("get_air_quality", "Tehran")

    assert shown(data, "pm2_5", "co") == ["62.4 µg/m³", "229 µg/m³"]
    assert "US EPA index (AQI) 156 (Unhealthy), UK DEFRA index 9 (High)" in text
    for index in (data["us_epa_index"], data["uk_defra_index"]):
        assert ("running means" if service == "open-meteo" else "estimated") in index["basis"]
        assert index["basis"] in text


async def test_the_uk_index_uses_the_last_day_and_not_this_hour_or_the_forecast(weather, stand_in):
    times = [f"2026-06-{day}T{hour:02}:00" for day in (20, 21) for hour in range(24)]
    hourly = {"time": times, "pm2_5": [500] * 12 + [30] * 23 + [70] + [500] * 12, "pm10": [1] * 48, "ozone": [1] * 48}
    stand_in.queue("/v1/air-quality", {"current": {"time": times[35], "pm2_5": 70, "us_aqi": 92}, "hourly": hourly})

    data, _ = await weather("get_air_quality", "Paris")

    assert data["uk_defra_index"]["value"] == 3


async def test_results_hold_no_nulls_or_indentation(weather, service):
    for tool in TOOLS:
        data, text = await weather(tool, "Tokyo")
        assert "null" not in json.dumps(data)
        assert not any(junk in text for junk in ("None", "null", "  ", "{"))


async def test_what_a_service_lacks_is_absent_and_a_real_zero_stays(weather, service):
    data, _ = await weather("get_atmospheric_conditions", "London")

    if service == "openweathermap":
        assert not {"uv_index", "precipitation"} & data.keys()
    else:
        assert (data["uv_index"], data["precipitation"]["value"]) == (4.5, 0)


async def test_a_plan_without_air_quality_is_an_error(weather, stand_in, use_service):
    use_service("weatherapi")
    stand_in.queue("/v1/forecast.json", {"current": {"temp_c": 3}})

    assert await weather("get_air_quality", "1,2") == (
        None,
        "There is no air quality data for 1,2 from weatherapi.com.",
    )


PLACES = {
    "Paris": "Paris",
    "Paris.": "Paris",
    "“Paris…”?": "Paris",
    "¿Paris?": "Paris",
    "Paris, TX 75460.": "Paris, TX",
    "paris, france": "Paris",
    "Paris, Ile-de-France": "Paris",
    "Paris, TX": "Paris, TX",
    "Paris,Texas": "Paris, TX",
    "paris tx": "Paris, TX",
    "Paris, TX 75460, U.S.A.": "Paris, TX",
    "Paris, US": "Paris, TX",
    "São Paulo": "São Paulo",
    "SAO PAULO, BR": "São Paulo",
    "Sa\u0303o\u00a0Paulo ": "São Paulo",
    "new york": "New York",
    "New York City": "New York",
    "New York, NY": "New York",
    "London, UK": "London",
    "London, England": "London",
    "London, ON": "London, ON",
    "London Canada": "London, ON",
    "Portland": "Portland, OR",
    "Portland, ME": "Portland, ME",
}


async def test_places_resolve_as_people_type_them(weather, service):
    found = {typed: (await weather("get_current_weather", typed))[0] for typed in PLACES}

    assert {typed: data and data["coord"]["lat"] for typed, data in found.items()} == {
        typed: CITIES[name].lat for typed, name in PLACES.items()
    }


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("Madras", "Chennai"),
        ("東京", "Tokyo"),
        ("東京。", "Tokyo"),
        ("NYC", "New York"),
        ("10001", "New York"),
        ("London, CA", "London, ON"),
    ],
)
async def test_open_meteo_knows_other_names_and_postcodes(weather, typed, name):
    data, _ = await weather("get_current_weather", typed)
    assert data["coord"]["lat"] == CITIES[name].lat


@pytest.mark.parametrize(
    ("typed", "offered", "chosen"),
    [
        ("Roma", {"Romania": 19_000_000, "Rome": 2_300_000, "Roma": 10_000}, "Rome"),
        ("Frankfurt", {"Frankfurt am Main": 650_000, "Frankfurt": 300}, "Frankfurt am Main"),
        ("Bath", {"Bathurst": 99_000, "Banjul": 98_000, "Bath": 94_000}, "Bath"),
        ("Saint Louis", {"St. Louis": 300_000}, "St. Louis"),
    ],
)
async def test_a_longer_name_does_not_win_by_its_size(weather, stand_in, typed, offered, chosen):
    results = [{"name": name, "population": size, "latitude": 1, "longitude": 2} for name, size in offered.items()]
    stand_in.queue("/v1/search", {"results": results})

    assert (await weather("get_current_weather", typed))[0]["location"] == chosen


@pytest.mark.parametrize("typed", ["Xyzzy", "Par", "Parsnip", "Paris, Japan", "Tokyo, TX", "New", "auto:ip"])
async def test_no_match_is_an_error_and_not_a_guess(weather, service, typed):
    data, text = await weather("get_current_weather", typed)

    assert data is None
    assert f"No place called {typed!r}" in text


@pytest.mark.parametrize("typed", ["40.71,-74.0", "40.71, −74.", "(40.71 -74.00)", "40.71° N, 74.0° W"])
async def test_coordinates_need_no_look_up(weather, stand_in, typed):
    data, _ = await weather("get_current_weather", typed)

    assert (data["location"], data["temperature"]["value"]) == ("40.71,-74", 22.8)
    assert stand_in.count("/v1/search") == 0


@pytest.mark.parametrize(
    ("typed", "problem"), [("139.7,35.7", "latitude"), (" ", "No location"), ("a" * 999, "longer")]
)
async def test_a_senseless_location_is_refused_without_a_request(weather, stand_in, typed, problem):
    _, text = await weather("get_current_weather", typed)

    assert problem in text
    assert stand_in.requests == []


async def test_an_older_self_hosted_open_meteo_gives_the_sun_without_the_moon(weather, stand_in):
    stand_in.old_release = True

    data, text = await weather("get_astronomical_data", "Paris, TX")

    assert (data["location"], data["sunrise"]) == ("Paris, Texas, United States", "05:30")
    assert "no moon data" in text


async def test_all_the_tools_at_once_cost_one_place_look_up(weather, stand_in, service):
    results = await asyncio.gather(*(weather(tool, city) for tool in TOOLS for city in ("Paris", "paris ")))

    assert all(data for data, _ in results)
    assert stand_in.count(SEARCH_PATHS[service]) == 1
    assert len(stand_in.requests) == {"open-meteo": 5, "weatherapi": 2, "openweathermap": 4}[service]


@pytest.mark.parametrize("body", [{}, [], {"current": None}, {"current": {"time": "x", "temperature_2m": "warm"}}])
async def test_a_reply_of_the_wrong_shape_is_a_plain_error(weather, stand_in, body):
    stand_in.queue("/v1/forecast", body)

    _, text = await weather("get_current_weather", "1,2")

    assert text == "Open-Meteo sent a reply that could not be read. Try again later."


@pytest.mark.parametrize(
    ("name", "status", "body", "attempts", "words"),
    [
        ("open-meteo", 429, {"error": True, "reason": "Minutely limit exceeded"}, 3, "Minutely"),
        ("open-meteo", 429, {"error": True, "reason": "Daily limit exceeded"}, 1, "Daily"),
        ("weatherapi", 400, {"error": {"code": 9999}}, 3, "internal error"),
        ("weatherapi", 403, {"error": {"code": 2007}}, 1, "quota is spent"),
        ("weatherapi", 401, {"error": {"code": 2006}}, 1, "Check WEATHER_API_KEY"),
        ("weatherapi", 400, {"error": {"code": 1006}}, 1, "No place called"),
        ("openweathermap", 401, {"cod": 401}, 1, "Check OPEN_WEATHER_MAP_API_KEY"),
        ("openweathermap", 404, {"cod": "404"}, 1, "No place called"),
        ("openweathermap", 429, {"cod": 429}, 3, "HTTP 429"),
    ],
)
async def test_only_passing_failures_are_retried(weather, stand_in, use_service, name, status, body, attempts, words):
    use_service(name)
    stand_in.queue(SEARCH_PATHS[name], body, status, times=9)

    _, text = await weather("get_current_weather", "Paris")

    assert words in text
    assert len(stand_in.requests) == attempts


async def test_a_paid_open_meteo_key_is_sent_and_never_shown(weather, stand_in, monkeypatch):
    monkeypatch.setenv("OPEN_METEO_API_KEY", KEY)
    stand_in.queue("/v1/search", {"error": True, "reason": f"The key {KEY} is invalid."}, 400)

    _, text = await weather("get_current_weather", "Paris")

    assert stand_in.requests[0].query["apikey"] == KEY
    assert text == "Open-Meteo refused the request: The key [redacted] is invalid. Check OPEN_METEO_API_KEY."


async def test_a_key_chooses_the_paid_hosts(monkeypatch):
    monkeypatch.delenv("PEGBOARD_OPEN_METEO_URL")

    assert OpenMeteo().url("search") == "https://geocoding-api.open-meteo.com/v1/search"
    assert OpenMeteo(KEY).url("air-quality") == "https://customer-air-quality-api.open-meteo.com/v1/air-quality"

"""Open-Meteo, WeatherAPI.com and OpenWeatherMap on one loopback port, with made-up weather and their real rules.

    with WeatherServices(delay=0.2) as services:
        os.environ.update(services.environment())
        ...
        assert services.overlapped("/v1/air-quality")

It needs only the standard library. `CITIES` holds the figures that an answer should quote.
"""

import json
import sys
import threading
import time
import unicodedata
from collections import defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY = "stand-in-key-5f3a9c1e7b"
NOW = datetime(2026, 6, 21, 12, 0, tzinfo=UTC)


@dataclass(frozen=True)
class City:
    name: str
    region: str
    country: str
    country_code: str
    lat: float
    lon: float
    timezone: str
    offset_hours: float
    population: int
    temperature: float = 20.5
    humidity: int = 50
    wind_kmh: float = 18.0
    pm2_5: float = 6.0
    us_aqi: int = 33
    sunrise: str = "05:30"
    sunset: str = "20:30"
    state: str = ""
    aliases: tuple = ()
    postcodes: tuple = ()
    daylight: int = 54000

    @property
    def now(self):
        return (NOW + timedelta(hours=self.offset_hours)).replace(tzinfo=None)

    def date(self, day):
        return str(self.now.date() + timedelta(days=day))

    def high(self, day):
        return round(self.temperature + 3 + day, 1)

    def low(self, day):
        return round(self.temperature - 6 + day, 1)


US = ("United States", "US")
# fmt: off
CITIES = {
    "Tehran": City("Tehran", "Tehran", "Iran", "IR", 35.6944, 51.4215, "Asia/Tehran", 3.5, 7153309,
                   34.2, 14, 10.8, 62.4, 156, "04:49", "19:23"),
    "New York": City("New York", "New York", *US, 40.7143, -74.006, "America/New_York", -4, 8804190,
                     22.8, 61, 14.4, 7.6, 42, "05:25", "20:31", "NY", ("NYC", "New York City"), ("10001",)),
    "Paris": City("Paris", "Île-de-France", "France", "FR", 48.8534, 2.3488, "Europe/Paris", 2, 2138551,
                  19.4, 57, 12.6, 11.3, 55, "05:47", "21:58"),
    "Chennai": City("Chennai", "Tamil Nadu", "India", "IN", 13.0878, 80.2785, "Asia/Kolkata", 5.5, 4681087,
                    31.7, 74, 16.2, 28.9, 88, "05:44", "18:37", aliases=("Madras",)),
    "Tokyo": City("Tokyo", "Tokyo", "Japan", "JP", 35.6895, 139.6917, "Asia/Tokyo", 9, 9733276,
                  24.6, 82, 7.2, 13.8, 59, "04:26", "19:01", aliases=("東京",)),
    "London": City("London", "England", "United Kingdom", "GB", 51.5085, -0.1257, "Europe/London", 1, 8961989,
                   16.3, 68, 19.8, 5.2, 29, "04:43", "21:22"),
    "São Paulo": City("São Paulo", "São Paulo", "Brazil", "BR", -23.5475, -46.6361, "America/Sao_Paulo", -3, 12400232,
                      15.1, 79, 9.0, 17.5, 66, "06:48", "17:29"),
    "Paris, TX": City("Paris", "Texas", *US, 33.6609, -95.5555, "America/Chicago", -5, 24782, 27.9, state="TX"),
    "London, ON": City("London", "Ontario", "Canada", "CA", 42.9834, -81.233, "America/Toronto", -4, 422324),
    "London, CA": City("London", "California", *US, 36.476, -119.443, "America/Los_Angeles", -7, 1869, state="CA"),
    "Portland, OR": City("Portland", "Oregon", *US, 45.5234, -122.6762, "America/Los_Angeles", -7, 652503, state="OR"),
    "Portland, ME": City("Portland", "Maine", *US, 43.6574, -70.2589, "America/New_York", -4, 66881, state="ME"),
    "Longyearbyen": City("Longyearbyen", "Svalbard", "Svalbard and Jan Mayen", "SJ", 78.2233, 15.6469,
                         "Arctic/Longyearbyen", 2, 2060, 3.4, daylight=86400),
    "McMurdo Station": City("McMurdo Station", "", "Antarctica", "AQ", -77.846, 166.676, "Antarctica/McMurdo", 12, 1000,
                            -24.5, daylight=0),
}
# fmt: on


@dataclass
class Request:
    path: str
    query: dict
    port: int
    alongside: list = field(default_factory=list)  # The paths of the requests that were in flight when it came.
    time: float = field(default_factory=time.monotonic, compare=False)


class Refusal(Exception):
    pass


class WeatherServices:
    """`delay` is how long each reply takes. `old_release` is an Open-Meteo with no moon and no place qualifiers."""

    def __init__(self, delay=0.0, old_release=False):
        self.delay, self.old_release = delay, old_release
        self.requests = []
        self.gate = threading.Event()  # Clear it to hold every reply back.
        self.gate.set()
        self._queued = defaultdict(deque)
        self._in_flight = []
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.services = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()

    def environment(self, service="open-meteo"):
        """The variables that send every service's requests here, and choose `service`."""
        urls = {f"PEGBOARD_{name}_URL": self.url for name in ("OPEN_METEO", "WEATHERAPI", "OPENWEATHERMAP")}
        keys = {"weatherapi": "WEATHER_API_KEY", "openweathermap": "OPEN_WEATHER_MAP_API_KEY"}
        return urls | {variable: KEY if name == service else "" for name, variable in keys.items()}

    def queue(self, path, body, status=200, headers=None, times=1):
        """Answer the next requests for `path` with this: JSON data, or text as it is."""
        self._queued[path].extend([(status, body, headers or {})] * times)

    def count(self, path):
        return sum(request.path == path for request in self.requests)

    def overlapped(self, path=None, since=0):
        """Whether two requests, for `path` if it is given, were ever in flight together."""
        recent = [request for request in self.requests if request.time >= since]
        return any(path in (None, other) and path in (None, r.path) for r in recent for other in r.alongside)

    @property
    def most_in_flight(self):
        return max(len(request.alongside) + 1 for request in self.requests)

    def answer(self, request):
        with self._lock:
            request.alongside = list(self._in_flight)
            self._in_flight.append(request.path)
            self.requests.append(request)
            queued = self._queued[request.path].popleft() if self._queued[request.path] else None
        try:
            self.gate.wait(60)
            time.sleep(self.delay)
            if queued:
                return queued
            if request.path not in ROUTES:
                return 404, "Not found", {}
            if request.path in ("/v1/forecast", "/v1/air-quality") and len(request.alongside) >= 5:
                return 429, {"error": True, "reason": "Too many concurrent requests"}, {}
            return 200, ROUTES[request.path](request.query, self), {}
        except Refusal as refusal:
            return *refusal.args, {}
        finally:
            with self._lock:
                self._in_flight.remove(request.path)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A client may give up waiting.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        request = Request(url.path, dict(parse_qsl(url.query)), self.client_address[1])
        status, body, headers = self.server.services.answer(request)
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def plain(text):
    return "".join(c for c in unicodedata.normalize("NFKD", text.strip().lower()) if not unicodedata.combining(c))


def named(text):
    def matches(name):
        return plain(name).startswith(plain(text)) if len(text) > 2 else plain(name) == plain(text)

    found = [city for city in CITIES.values() if any(map(matches, (city.name, *city.aliases, *city.postcodes)))]
    return sorted(found, key=lambda city: -city.population)


def nearest(lat, lon):
    return min(CITIES.values(), key=lambda city: (city.lat - float(lat)) ** 2 + (city.lon - float(lon)) ** 2)


def pollutants(city):
    return {"co": 229.0, "no2": 11.2, "o3": 42.0, "so2": 2.5, "pm2_5": city.pm2_5, "pm10": round(city.pm2_5 * 1.5, 1)}


# Open-Meteo


def meteo_refusal(reason):
    return Refusal(400, {"error": True, "reason": reason})


def meteo_search(query, services):
    if "name" not in query or not 1 <= int(query.get("count", 10)) <= 100:
        raise meteo_refusal("Parameter name is required, and count must be between 1 and 100.")
    name, *areas = [query["name"]] if services.old_release else query["name"].split(",")
    cities = named(name)
    if areas:
        area = plain(areas[0])
        cities = [c for c in cities if area in map(plain, (c.region, c.state, c.country, c.country_code))]
    results = [
        {"name": c.name, "latitude": c.lat, "longitude": c.lon, "timezone": c.timezone, "population": c.population}
        | {"country": c.country, "country_code": c.country_code}
        | ({"admin1": c.region} if c.region else {})
        | ({"postcodes": c.postcodes} if c.postcodes else {})
        for c in cities[: int(query.get("count", 10))]
    ]
    return {"generationtime_ms": 0.1} | ({"results": results} if results else {})


def meteo_city(query, most_days):
    if abs(float(query.get("latitude", 99))) > 90 or abs(float(query.get("longitude", 999))) > 180:
        raise meteo_refusal("Latitude must be in range of -90 to 90°.")
    if not 0 <= int(query.get("forecast_days", 1)) <= most_days:
        raise meteo_refusal("Forecast days is invalid.")
    if query.get("timezone") != "auto":
        raise meteo_refusal("This stand-in gives local times only: send timezone=auto.")
    return nearest(query["latitude"], query["longitude"])


def meteo_reply(query, city, **blocks):
    reply = {"latitude": city.lat, "longitude": city.lon, "timezone": city.timezone}
    reply["utc_offset_seconds"] = int(city.offset_hours * 3600)
    for block in blocks.keys() & query.keys():
        names = query[block].split(",")
        if unknown := set(names) - blocks[block].keys():
            raise meteo_refusal(f"Cannot initialize ForecastVariable from invalid String value {unknown.pop()}")
        reply[block] = {name: value for name, value in blocks[block].items() if name in ("time", "interval", *names)}
    return reply


def meteo_forecast(query, services):
    city = meteo_city(query, 16)
    current = {"time": f"{city.now:%Y-%m-%dT%H:%M}", "interval": 900, "weather_code": 2, "precipitation": 0.0}
    current |= {"temperature_2m": city.temperature, "apparent_temperature": round(city.temperature - 1.2, 1)}
    current |= {"wind_speed_10m": city.wind_kmh, "wind_direction_10m": 270, "relative_humidity_2m": city.humidity}
    current |= {"pressure_msl": 1013.0, "cloud_cover": 40, "visibility": 10000.0, "uv_index": 4.5}

    def day(n):
        date, polar = city.date(n), city.daylight in (0, 86400)
        row = {"time": date, "weather_code": 61 if n == 1 else 2, "wind_speed_10m_max": 25.2}
        row |= {"temperature_2m_max": city.high(n), "temperature_2m_min": city.low(n)}
        row |= {"precipitation_sum": 4.2 if n == 1 else 0.0, "precipitation_probability_max": 80 if n == 1 else 5}
        row["sunrise"] = f"{date}T{'00:00' if polar else city.sunrise}"
        row["sunset"] = f"{city.date(n + bool(city.daylight))}T00:00" if polar else f"{date}T{city.sunset}"
        row["daylight_duration"] = float(city.daylight)
        moon = {"moonrise": f"{date}T12:40", "moonset": None, "moon_phase": 0.245}
        return row if services.old_release else row | moon

    days = [day(n) for n in range(int(query.get("forecast_days", 7)))]
    return meteo_reply(query, city, current=current, daily={name: [row[name] for row in days] for name in day(0)})


def meteo_air(query, _):
    city = meteo_city(query, 7)
    names = {"co": "carbon_monoxide", "no2": "nitrogen_dioxide", "o3": "ozone", "so2": "sulphur_dioxide"}
    values = {names.get(name, name): value for name, value in pollutants(city).items()} | {"us_aqi": city.us_aqi}
    days = range(-int(query.get("past_days", 0)), int(query.get("forecast_days", 5)))
    times = [f"{city.date(day)}T{hour:02}:00" for day in days for hour in range(24)]
    hourly = {"time": times} | {name: [value] * len(times) for name, value in values.items()}
    current = {"time": f"{city.now:%Y-%m-%dT%H}:00", "interval": 3600} | values
    return meteo_reply(query, city, current=current, hourly=hourly)


# WeatherAPI.com


def weatherapi_query(query):
    if query.get("key") != KEY:
        raise Refusal(401, {"error": {"code": 2006 if "key" in query else 1002, "message": "API key is invalid."}})
    if not query.get("q"):
        raise Refusal(400, {"error": {"code": 1003, "message": "Parameter q is missing."}})
    return query["q"]


def weatherapi_place(city):
    country = "United States of America" if city.country_code == "US" else city.country
    return {"name": city.name, "region": city.region, "country": country, "lat": city.lat, "lon": city.lon}


def weatherapi_search(query, _):
    name, _, area = weatherapi_query(query).partition(",")
    # Like the real search, it would rather offer something loosely similar than nothing.
    cities = named(name) or named(name[:3])
    return [weatherapi_place(city) for city in sorted(cities, key=lambda city: plain(city.region) != plain(area))]


def weatherapi_forecast(query, _):
    city = nearest(*weatherapi_query(query).split(","))
    current = {"last_updated": f"{city.now:%Y-%m-%d %H:%M}", "condition": {"text": "Partly Cloudy "}, "uv": 4.5}
    current |= {"temp_c": city.temperature, "feelslike_c": round(city.temperature - 1.2, 1), "humidity": city.humidity}
    current |= {"wind_kph": city.wind_kmh, "wind_degree": 270, "pressure_mb": 1013.0, "precip_mm": 0.0}
    current |= {"cloud": 40, "vis_km": 10.0}
    if query.get("aqi") == "yes":
        current["air_quality"] = pollutants(city) | {"us-epa-index": 1, "gb-defra-index": 1}

    def clock(time):
        return "Not today" if city.daylight in (0, 86400) else f"{datetime.strptime(time, '%H:%M'):%I:%M %p}"

    astro = {"sunrise": clock(city.sunrise), "sunset": clock(city.sunset), "moonrise": "12:40 PM"}
    astro |= {"moonset": "No moonset", "moon_phase": "First Quarter", "moon_illumination": 48}

    def day(n):
        summary = {"maxtemp_c": city.high(n), "mintemp_c": city.low(n), "maxwind_kph": 25.2, "daily_chance_of_snow": 0}
        summary |= {"totalprecip_mm": 4.2 if n == 1 else 0.0, "daily_chance_of_rain": 80 if n == 1 else 5}
        summary["condition"] = {"text": "Light rain" if n == 1 else "Partly Cloudy "}
        return {"date": city.date(n), "day": summary, "astro": astro}

    if not 1 <= int(query.get("days", 1)) <= 14:
        raise Refusal(400, {"error": {"code": 1005, "message": "API request url is invalid"}})
    days = [day(n) for n in range(min(int(query.get("days", 1)), 3))]  # The free plan has three.
    location = weatherapi_place(city) | {"tz_id": city.timezone}
    return {"location": location, "current": current, "forecast": {"forecastday": days}}


# OpenWeatherMap


def owm_check(query):
    if query.get("appid") != KEY:
        raise Refusal(401, {"cod": 401, "message": "Invalid API key."})


def owm_city(query):
    owm_check(query)
    if not {"lat", "lon"} <= query.keys():
        raise Refusal(400, {"cod": "400", "message": "Nothing to geocode"})
    return nearest(query["lat"], query["lon"])


def owm_degrees(query, celsius):
    return round({"metric": celsius, "imperial": celsius * 1.8 + 32}.get(query.get("units"), celsius + 273.15), 2)


def owm_epoch(city, local):
    return int((datetime.fromisoformat(local) - timedelta(hours=city.offset_hours)).replace(tzinfo=UTC).timestamp())


def owm_search(query, _):
    owm_check(query)
    name, *codes = query["q"].split(",")
    cities = [c for c in named(name) if codes in ([], [c.country_code], [c.state, "US"])]
    return [
        {"name": c.name, "lat": c.lat, "lon": c.lon, "country": c.country_code, "state": c.region}
        | {"local_names": dict(zip(("xx", "yy"), c.aliases, strict=False))}
        for c in cities[: min(int(query.get("limit", 1)), 5)]
    ]


def owm_weather(query, _):
    city = owm_city(query)
    main = {"temp": owm_degrees(query, city.temperature), "feels_like": owm_degrees(query, city.temperature - 1.2)}
    sun = {
        event: 0 if city.daylight in (0, 86400) else owm_epoch(city, f"{city.date(0)} {getattr(city, event)}")
        for event in ("sunrise", "sunset")
    }
    reply = {"main": main | {"pressure": 1013, "humidity": city.humidity}, "sys": sun, "clouds": {"all": 40}}
    reply |= {"weather": [{"description": "partly cloudy"}], "wind": {"speed": city.wind_kmh / 3.6, "deg": 270}}
    return reply | {"visibility": 10000, "dt": int(NOW.timestamp()), "timezone": int(city.offset_hours * 3600)}


def owm_forecast(query, _):
    city = owm_city(query)

    def step(n):
        local = city.now + timedelta(hours=3 * n)
        day = (local.date() - city.now.date()).days
        wet = day == 1 and local.hour < 6
        reply = {"dt": owm_epoch(city, str(local)), "wind": {"speed": 7.0}, "pop": 0.8 if wet else 0.05}
        reply["main"] = {"temp": owm_degrees(query, city.high(day) if local.hour >= 12 else city.low(day))}
        reply["weather"] = [{"description": "light rain" if wet else "partly cloudy"}]
        return reply | ({"rain": {"3h": 2.1}} if wet else {})

    return {"cod": "200", "list": [step(n) for n in range(1, 41)], "city": {"timezone": int(city.offset_hours * 3600)}}


def owm_air(query, _):
    components = pollutants(owm_city(query)) | {"no": 0.6, "nh3": 2.0}
    return {"list": [{"dt": int(NOW.timestamp()), "main": {"aqi": 2}, "components": components}]}


ROUTES = {
    "/v1/search": meteo_search,
    "/v1/forecast": meteo_forecast,
    "/v1/air-quality": meteo_air,
    "/v1/search.json": weatherapi_search,
    "/v1/forecast.json": weatherapi_forecast,
    "/geo/1.0/direct": owm_search,
    "/data/2.5/weather": owm_weather,
    "/data/2.5/forecast": owm_forecast,
    "/data/2.5/air_pollution": owm_air,
}

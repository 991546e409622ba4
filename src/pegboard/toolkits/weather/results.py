"""What the weather tools return: typed data for programs, and plain sentences for a model.

These classes have no docstrings, because a docstring would become part of the schema that a model is sent.
"""

import datetime
from typing import Literal

from pydantic import BaseModel

from pegboard.toolkits.serving import Result
from pegboard.toolkits.weather.readings import POLLUTANTS

Units = Literal["metric", "imperial"]

# For a metric unit: its imperial counterpart, the factor and offset that lead there, and the decimals worth keeping.
_IMPERIAL = {
    "°C": ("°F", 1.8, 32, 1),
    "km/h": ("mph", 1 / 1.609344, 0, 1),
    "km": ("mi", 1 / 1.609344, 0, 2),
    "mm": ("in", 1 / 25.4, 0, 3),
    "hPa": ("inHg", 1 / 33.8639, 0, 2),
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class Measure(BaseModel):
    value: float
    unit: str

    def __str__(self) -> str:
        return f"{self.value:g}{'' if self.unit in ('%', '°C', '°F') else ' '}{self.unit}"


def measure(value: float | None, unit: str, units: Units = "metric") -> Measure | None:
    """Return a metric value rounded and in the requested units, or None if it is missing."""
    if value is None:
        return None
    decimals = 2 if unit in ("mm", "km") else 1
    if units == "imperial":
        unit, factor, offset, decimals = _IMPERIAL[unit]
        value = value * factor + offset
    return Measure(value=round(value, decimals) + 0.0, unit=unit)  # Adding zero turns -0.0 into 0.0.


def _phrases(*pairs: tuple[str, object]) -> str:
    """Each template filled with its value, leaving out those that have none."""
    return ", ".join(template.format(value) for template, value in pairs if value is not None)


class Coord(BaseModel):
    lat: float
    lon: float


class Report(Result):
    location: str
    coord: Coord
    source: str
    note: str | None = None

    def _text(self, topic: str, facts: str, time: str | None = None) -> str:
        when = f" As of {time} local time." if time else ""
        lines = [f"{topic} {self.location}: {facts or 'no readings'}.", self.note, f"Source: {self.source}.{when}"]
        return "\n".join(filter(None, lines))


class CurrentWeather(Report):
    local_time: str | None = None
    conditions: str | None = None
    temperature: Measure | None = None
    feels_like: Measure | None = None
    wind_speed: Measure | None = None
    wind_direction: str | None = None
    wind_degrees: float | None = None

    def summary(self) -> str:
        wind = self.wind_speed and " from the ".join(filter(None, [str(self.wind_speed), self.wind_direction]))
        return _phrases(
            ("{}", self.conditions),
            ("temperature {}", self.temperature),
            ("feels like {}", self.feels_like),
            ("wind {}", wind),
        )

    def as_text(self) -> str:
        return self._text("Weather now in", self.summary(), self.local_time)


class AtmosphericConditions(Report):
    local_time: str | None = None
    humidity: Measure | None = None
    pressure: Measure | None = None
    cloud_cover: Measure | None = None
    visibility: Measure | None = None
    precipitation: Measure | None = None
    precipitation_minutes: int | None = None
    uv_index: float | None = None

    def as_text(self) -> str:
        period = f" in the last {self.precipitation_minutes} minutes" if self.precipitation_minutes else ""
        facts = _phrases(
            ("humidity {}", self.humidity),
            ("pressure {}", self.pressure),
            ("cloud cover {}", self.cloud_cover),
            ("visibility {}", self.visibility),
            ("precipitation {}" + period, self.precipitation),
            ("UV index {:g}", self.uv_index),
        )
        return self._text("Conditions now in", facts, self.local_time)


class AstronomicalData(Report):
    date: str
    timezone: str | None = None
    polar: Literal["day", "night"] | None = None
    sunrise: str | None = None
    sunset: str | None = None
    moonrise: str | None = None
    moonset: str | None = None
    moon_phase: str | None = None
    moon_illumination: Measure | None = None

    def as_text(self) -> str:
        polar = {"day": "polar day (the sun does not set)", "night": "polar night (the sun does not rise)", None: None}
        facts = _phrases(
            ("{}", polar[self.polar]),
            ("sunrise {}", self.sunrise),
            ("sunset {}", self.sunset),
            ("moonrise {}", self.moonrise),
            ("moonset {}", self.moonset),
            ("moon phase {}", self.moon_phase),
            ("moon {} lit", self.moon_illumination),
            ("{}", None if self.moon_phase else "no moon data from this service"),
        )
        return f"{self._text('Sun and moon in', facts)} Local times on {self.date}."


class Index(BaseModel):
    value: int
    category: str
    basis: str

    def __str__(self) -> str:
        return f"{self.value} ({self.category})"


class AirQuality(Report):
    local_time: str | None = None
    us_epa_index: Index | None = None
    uk_defra_index: Index | None = None
    pm2_5: Measure | None = None
    pm10: Measure | None = None
    o3: Measure | None = None
    no2: Measure | None = None
    so2: Measure | None = None
    co: Measure | None = None

    def as_text(self) -> str:
        us, uk = self.us_epa_index, self.uk_defra_index
        facts = _phrases(
            ("US EPA index (AQI) {}", us),
            ("UK DEFRA index {}", uk),
            *((label + " {}", getattr(self, name)) for name, label in POLLUTANTS.items()),
        )
        bases = "".join(f". The {name} index is {index.basis}" for name, index in (("US", us), ("UK", uk)) if index)
        return self._text("Air quality in", f"{facts}.\nHigher is worse{bases}", self.local_time)


class ForecastDay(BaseModel):
    date: datetime.date
    conditions: str | None = None
    high: Measure | None = None
    low: Measure | None = None
    precipitation: Measure | None = None
    precipitation_chance: Measure | None = None
    max_wind_speed: Measure | None = None
    partial: Literal[True] | None = None

    def facts(self) -> str:
        return _phrases(
            ("{}", self.conditions),
            ("high {}", self.high),
            ("low {}", self.low),
            ("precipitation {}", self.precipitation),
            ("chance of precipitation {}", self.precipitation_chance),
            ("wind up to {}", self.max_wind_speed),
            ("for part of the day only", self.partial),
        )


class Forecast(Report):
    local_time: str | None = None
    summary: str
    days: list[ForecastDay]

    def as_text(self) -> str:
        # A model does not know today's date, so it could not tell which line is tomorrow's.
        names = {}
        if self.local_time:
            today = datetime.date.fromisoformat(self.local_time[:10])
            names = {today: "Today, ", today + datetime.timedelta(days=1): "Tomorrow, "}
        days = [
            f"{names.get(day.date, '')}{_WEEKDAYS[day.date.weekday()]} {day.date}: {day.facts()}." for day in self.days
        ]
        heading = f"Forecast for {self.location} (lat {self.coord.lat:g}, lon {self.coord.lon:g})."
        lines = [heading, f"Now: {self.summary}.", *days, self.note, f"Source: {self.source}."]
        return "\n".join(filter(None, lines))

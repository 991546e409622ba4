import pytest
from mcp import Client

from pegboard import toolkits
from pegboard.toolkits import cache, services
from support.weather import WeatherServices


@pytest.fixture
def stand_in(monkeypatch):
    """The weather services on loopback, an empty cache, and short pauses between retries."""
    cache.clear()
    monkeypatch.setattr(services, "FIRST_PAUSE_SECONDS", 0.001)
    with WeatherServices() as running:
        for name, value in running.environment().items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def use_service(stand_in, monkeypatch):
    def use(service):
        for name, value in stand_in.environment(service).items():
            monkeypatch.setenv(name, value)

    return use


@pytest.fixture(scope="module")
async def weather_client():
    async with Client(toolkits.load("weather")) as client:
        yield client


@pytest.fixture
def weather(weather_client, stand_in):
    """Calls a weather tool, and gives its data and its text. An error has no data."""

    async def call(tool, location, **options):
        result = await weather_client.call_tool(
            tool, {"city" if tool == "get_weather" else "location": location} | options
        )
        assert result.is_error == (result.structured_content is None)
        return result.structured_content, result.content[0].text

    return call

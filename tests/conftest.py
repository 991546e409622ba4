"""Every test gets a home of its own, no keys, and no way to a live service."""

import os
import re
import signal
import sysconfig

import pytest
from hypothesis import HealthCheck, settings

from pegboard.daemon import control

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

OUTSIDE = re.compile(
    r"(PEGBOARD|OPENAI|ANTHROPIC|GROQ|OPENROUTER|OLLAMA|AZURE|AWS|GOOGLE|LANGSMITH|LANGCHAIN|OTEL|TEMPORAL)_"
    r"|.*_API_KEY$"
)
CLOSED = "http://127.0.0.1:9"
LOOPBACK = [
    "OPENAI_BASE_URL",
    "ANTHROPIC_BASE_URL",
    "GROQ_BASE_URL",
    "OPENROUTER_API_BASE",
    "OLLAMA_HOST",
    "AZURE_OPENAI_ENDPOINT",
    "GOOGLE_GEMINI_BASE_URL",
    "AWS_ENDPOINT_URL",
    "LANGSMITH_ENDPOINT",
    "PEGBOARD_OPEN_METEO_URL",
    "PEGBOARD_WEATHERAPI_URL",
    "PEGBOARD_OPENWEATHERMAP_URL",
    "PEGBOARD_NYC_OPEN_DATA_URL",
    "PEGBOARD_GEOSEARCH_URL",
    "PEGBOARD_GOOGLE_MAPS_URL",
]


def pytest_configure():
    # Not in a fixture, so that fixtures of every scope, and the processes that they start, are covered.
    for name in filter(OUTSIDE.match, list(os.environ)):
        del os.environ[name]
    os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    os.environ.update(dict.fromkeys(LOOPBACK, CLOSED))
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", FASTMCP_CHECK_FOR_UPDATES="off")
    # A shell starts a background job with Ctrl-C ignored, and the tests that press it would then fail.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # So that boto3 looks for credentials neither in the user's files nor on the network.
    os.environ.update(AWS_ACCESS_KEY_ID="made-up-id-0123456789", AWS_SECRET_ACCESS_KEY="made-up-0123456789")
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true")


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory):
    os.environ["PEGBOARD_HOME"] = str(tmp_path_factory.mktemp("home"))
    yield
    control.stop()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("PEGBOARD_HOME", str(folder))
    yield folder
    # Each home has a background process of its own, if a command has kept a server.
    monkeypatch.setenv("PEGBOARD_HOME", str(folder))
    control.stop()


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI: {report.longrepr[2]}"
    return report

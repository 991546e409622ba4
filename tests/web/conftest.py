import threading
from contextlib import ExitStack, closing

import pytest
from typer.testing import CliRunner

from pegboard.cli.app import app
from support.pages import TOKEN, Site, chromium


@pytest.fixture(scope="module")  # No longer: Playwright keeps an event loop running in this thread.
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *servers, **options: stack.enter_context(closing(Site(*servers, **options)))


@pytest.fixture
def site(serve):
    return serve()


@pytest.fixture
def page(browser, serve):
    """A tab in which no script may fail, no policy be broken, and nothing be fetched on the word of a tool."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.endswith("/fetched") and faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture
def visit(page):
    return lambda site, path="/": page.goto(f"{site.url}{path}{'&' if '?' in path else '?'}token={TOKEN}")


@pytest.fixture
def terminal(monkeypatch):
    """What a command prints, on the store that the pages show."""
    monkeypatch.setattr("logging.root.handlers", [])
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output


@pytest.fixture
def gate(serve):
    """An event for a tool to wait on. It is set before the site closes."""
    event = threading.Event()
    yield event
    event.set()

import asyncio
import logging
import traceback

import httpx2
import pytest

from pegboard.toolkits import services
from pegboard.toolkits.services import Service, ServiceError, get_json
from support.outside import free_port, wait_until
from support.weather import KEY

pytestmark = pytest.mark.anyio

SERVICE = Service("The service")


def search(stand_in, name="Paris", service=SERVICE, **options):
    return get_json(service, f"{stand_in.url}/v1/search", {"name": name}, **options)


async def test_a_passing_failure_is_retried_on_one_connection(stand_in):
    stand_in.queue("/v1/search", "<h1>Bad gateway</h1>", 502, times=2)

    assert (await search(stand_in))["results"]
    assert len(stand_in.requests) == 3
    assert len({request.port for request in stand_in.requests}) == 1


@pytest.mark.parametrize(
    ("body", "status", "headers", "words"),
    [("{}", 429, {"Retry-After": "3600"}, "HTTP 429"), ("<html>", 200, {}, "JSON"), ("", 404, {}, "HTTP 404")],
)
async def test_a_lasting_failure_is_neither_retried_nor_cached(stand_in, body, status, headers, words):
    stand_in.queue("/v1/search", body, status, headers)

    with pytest.raises(ServiceError, match=words):
        await search(stand_in)
    assert (await search(stand_in))["results"]


async def test_a_silent_service_times_out(stand_in):
    stand_in.gate.clear()
    with pytest.raises(ServiceError, match="did not answer in time"):
        await search(stand_in, service=Service("Slow", timeout_seconds=0.05))


async def test_all_attempts_share_a_deadline(stand_in, monkeypatch):
    monkeypatch.setattr(services, "DEADLINE_SECONDS", 0.1)
    stand_in.gate.clear()
    with pytest.raises(ServiceError, match="did not answer in time"):
        await search(stand_in, service=Service("Slow", timeout_seconds=600))


async def test_a_reply_expires(stand_in):
    await search(stand_in, cache_seconds=0.01)
    await asyncio.sleep(0.05)
    await search(stand_in)
    await search(stand_in)

    assert len(stand_in.requests) == 2


async def test_one_caller_giving_up_does_not_fail_another(stand_in):
    stand_in.gate.clear()
    first, second = asyncio.create_task(search(stand_in)), asyncio.create_task(search(stand_in))
    await asyncio.to_thread(wait_until, lambda: stand_in.requests)

    first.cancel()
    stand_in.gate.set()

    assert (await second)["results"]
    assert len(stand_in.requests) == 1


async def test_many_calls_overlap_within_open_meteos_limit(weather, stand_in):
    stand_in.gate.clear()
    stand_in.delay = 0.02
    calls = asyncio.gather(*(weather("get_air_quality", f"{lat},0") for lat in range(20)))
    await asyncio.to_thread(wait_until, lambda: len(stand_in.requests) >= 4)
    stand_in.gate.set()

    assert all(data for data, _ in await calls)
    assert stand_in.overlapped("/v1/air-quality")
    assert (stand_in.most_in_flight, len(stand_in.requests)) == (4, 20)


async def test_each_event_loop_gets_a_client_of_its_own(stand_in):
    for name in ("Paris", "Tokyo"):
        reply = await asyncio.to_thread(asyncio.run, search(stand_in, name))
        assert reply["results"][0]["name"] == name


async def test_no_log_holds_the_key_and_other_clients_still_log(stand_in, caplog):
    caplog.set_level(logging.DEBUG)
    stand_in.queue("/v1/search", "", 302, {"Location": f"/v1/search?name=Tokyo&key={KEY}"})

    reply = await search(stand_in, keys={"key": KEY})
    async with httpx2.AsyncClient() as client:
        await client.get(f"{stand_in.url}/theirs")

    assert reply["results"][0]["name"] == "Tokyo"
    assert KEY not in caplog.text
    assert "/theirs" in caplog.text


@pytest.mark.parametrize(("start", "words"), [("http://me:{key}@", "could not be reached"), ("", "not valid")])
async def test_an_error_holds_no_url(stand_in, start, words):
    url = f"{start.format(key=KEY)}127.0.0.1:{free_port()}/"
    with pytest.raises(ServiceError, match=words) as caught:
        await get_json(SERVICE, url, {}, keys={"key": KEY})

    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert "127.0.0.1" not in str(caught.value)


async def test_a_service_on_loopback_is_reached_whatever_the_proxy_variables_say(stand_in, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{free_port()}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)

    assert (await search(stand_in))["results"]

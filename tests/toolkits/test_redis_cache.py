import asyncio
import signal
import sys

import anyio
import pytest
from redis import Redis

from pegboard.toolkits import cache, redis_cache
from support.redis import RedisServer
from support.weather import KEY

pytestmark = [pytest.mark.slow, pytest.mark.anyio]

PASSWORD = "redis-password-81c4"
REPLICA = """
import asyncio
from pegboard.toolkits import redis_cache, weather

redis_cache.TIMEOUT_SECONDS = 30
print(asyncio.run(weather.get_weather("Paris")).as_text())
"""


@pytest.fixture
def redis(monkeypatch):
    monkeypatch.setattr(redis_cache, "TIMEOUT_SECONDS", 30)  # The machine may be busy.
    monkeypatch.setattr(redis_cache, "RECHECK_SECONDS", 0.2)
    with RedisServer(PASSWORD) as server:
        monkeypatch.setenv("PEGBOARD_REDIS_URL", server.url)
        yield server


def contents(redis):
    with Redis.from_url(redis.url, decode_responses=True) as client:
        return {name: (client.get(name), client.ttl(name)) for name in client.scan_iter("pegboard:reply:*")}


async def test_another_replica_spends_no_quota_and_redis_holds_no_key(weather, stand_in, use_service, redis):
    use_service("weatherapi")
    _, text = await weather("get_weather", "Paris")

    replica = await anyio.run_process([sys.executable, "-X", "utf8", "-W", "error::ResourceWarning", "-c", REPLICA])

    assert (replica.stdout.decode().splitlines(), replica.stderr) == (text.splitlines(), b"")
    assert len(stand_in.requests) == 2
    stored = contents(redis)
    assert KEY not in str(stored)
    assert sorted(round(ttl / 300) for _, ttl in stored.values()) == [1, 288]


async def test_replicas_that_miss_at_once_make_one_request(redis, monkeypatch):
    monkeypatch.setattr(redis_cache, "CLAIM_SECONDS", 60)
    replicas, fetches = [redis_cache.RedisCache(redis.url) for _ in range(5)], []

    async def fetch():
        fetches.append(1)
        await asyncio.sleep(0.1)
        return {"temperature": 20}

    answers = await asyncio.gather(*(replica.get("paris", 60, fetch) for replica in replicas))
    await asyncio.gather(*(replica.close() for replica in replicas))

    assert [value for value, _ in answers] == [{"temperature": 20}] * 5
    assert len(fetches) == 1


@pytest.mark.parametrize("name", ["pegboard:fetching:paris", "pegboard:reply:paris"])
async def test_a_dead_replicas_claim_or_a_damaged_entry_is_passed_over(redis, monkeypatch, name):
    monkeypatch.setattr(redis_cache, "CLAIM_SECONDS", 0.1)
    with Redis.from_url(redis.url) as client:
        client.set(name, "{not json")
    replica = redis_cache.RedisCache(redis.url)

    assert await replica.get("paris", 60, lambda: asyncio.sleep(0, "fresh")) == ("fresh", 60)
    await replica.close()


async def test_calls_work_while_redis_is_down_and_use_it_when_it_is_back(weather, redis, caplog):
    await weather("get_current_weather", "Paris")
    redis.stop()

    assert (await weather("get_current_weather", "Tokyo"))[0]["temperature"]["value"] == 24.6
    assert "Redis failed" in caplog.text
    assert PASSWORD not in caplog.text

    redis.start()
    async with asyncio.timeout(60):
        while not contents(redis):
            cache.clear()
            await weather("get_current_weather", "Tokyo")
            await asyncio.sleep(0.05)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
async def test_a_frozen_redis_is_waited_for_only_once(weather, redis, monkeypatch):
    redis.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(redis_cache, "TIMEOUT_SECONDS", 0.05)
    assert (await weather("get_current_weather", "Paris"))[0]

    monkeypatch.setattr(redis_cache, "TIMEOUT_SECONDS", 600)
    async with asyncio.timeout(30):
        assert (await weather("get_current_weather", "Tokyo"))[0]


async def test_a_malformed_url_is_named_without_being_shown(weather, monkeypatch):
    monkeypatch.setenv("PEGBOARD_REDIS_URL", f"{PASSWORD}@127.0.0.1")

    _, text = await weather("get_current_weather", "Paris")

    assert text == "PEGBOARD_REDIS_URL is not a Redis URL. Write it as redis://HOST:PORT/0."


async def test_a_missing_extra_names_its_install_line(weather, redis, monkeypatch):
    monkeypatch.delitem(sys.modules, redis_cache.__name__)
    monkeypatch.setitem(sys.modules, "redis.asyncio", None)

    assert "[redis]" in (await weather("get_current_weather", "Paris"))[1]

"""The cache that replicas share in Redis. It only saves requests: no call fails because Redis is down."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from pegboard.errors import ConfigError
from pegboard.redaction.secrets import get_logger

TIMEOUT_SECONDS = 0.2
RECHECK_SECONDS = 5.0
CLAIM_SECONDS = 3.0

log = get_logger(__name__)


class RedisCache:
    """A cache of JSON values in Redis. After a failure it bypasses Redis until a background probe succeeds."""

    def __init__(self, url: str) -> None:
        try:
            self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 1))
        except ValueError:
            raise ConfigError("PEGBOARD_REDIS_URL is not a Redis URL. Write it as redis://HOST:PORT/0.") from None
        self._recovery: asyncio.Task[None] | None = None

    async def get(self, key: str, seconds: float, fetch: Callable[[], Awaitable[Any]]) -> tuple[Any, float]:
        """Return the cached or newly fetched value, and the seconds for which it stays fresh.

        If several replicas miss at once, one takes a lock and fetches, and the others wait up to `CLAIM_SECONDS` for
        it.
        """
        name, lock = f"pegboard:reply:{key}", f"pegboard:fetching:{key}"
        deadline = time.monotonic() + CLAIM_SECONDS
        while True:
            replies = await self._send(
                ("GET", name), ("PTTL", name), ("SET", lock, 1, "NX", "PX", _milliseconds(CLAIM_SECONDS))
            )
            stored, milliseconds_left, has_lock = replies or (None, 0, False)
            if stored is not None:
                if has_lock:
                    await self._send(("DEL", lock))
                with suppress(ValueError):
                    return json.loads(stored), min(seconds, milliseconds_left / 1000)
            if has_lock or not replies or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.03)
        try:
            value = await fetch()
            await self._send(("SET", name, json.dumps(value), "PX", _milliseconds(seconds)))
            return value, seconds
        finally:
            if has_lock:
                await self._send(("DEL", lock))

    async def close(self) -> None:
        """Stop probing and close the connections."""
        if self._recovery:
            self._recovery.cancel()
        with suppress(RedisError, OSError):
            await self._redis.aclose()

    async def _send(self, *commands: tuple[Any, ...]) -> list[Any] | None:
        """Send the commands in one round trip and return their replies, or None while Redis is down."""
        if self._recovery:
            return None
        pipeline = self._redis.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await pipeline.execute()
        except (RedisError, OSError) as error:
            if not self._recovery:
                log.warning("Redis failed (%s), so replies are cached in memory only for now.", type(error).__name__)
                self._recovery = asyncio.create_task(self._recover())
            return None

    async def _recover(self) -> None:
        while self._recovery:
            try:
                async with asyncio.timeout(RECHECK_SECONDS):
                    # Probe with a write, since a Redis that is full or read-only still answers PING.
                    await self._redis.set("pegboard:probe", 1, px=1)
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    await self._redis.get("pegboard:probe")
                self._recovery = None
            except (RedisError, OSError):
                await asyncio.sleep(RECHECK_SECONDS)


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))

"""A server's `rate_limit`: one quota for all its users, and for all replicas that share a Redis."""

import asyncio
import os
import time

import limits
from limits.errors import StorageError
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import MovingWindowRateLimiter

from pegboard.config.entry import ServerEntry
from pegboard.errors import ConfigError, MissingExtraError
from pegboard.redaction.secrets import get_logger
from pegboard.servers.request import RequestFailed

log = get_logger(__name__)

MAX_WAIT_SECONDS = 10
REDIS_REST_SECONDS = 5


class RateLimit:
    def __init__(self, entry: ServerEntry) -> None:
        # Replicas may run from different folders, so the quota goes by name.
        self._server, self._rate = entry.name, str(entry.rate_limit)
        self._item = limits.parse(self._rate)
        self._local = MovingWindowRateLimiter(MemoryStorage())
        self._shared = _shared_limiter()
        self._redis_rests_until = 0.0
        self._turn = asyncio.Lock()

    async def take(self, patience: float) -> None:
        """Take one call from the quota. Waits a little for it, in order of arrival; refuses a long wait at once."""
        deadline = time.monotonic() + min(patience, MAX_WAIT_SECONDS)
        async with self._turn:
            while (wait := await self._try()) is not None:
                if time.monotonic() + wait > deadline:
                    raise RequestFailed(
                        self._server,
                        f"has reached its `rate_limit` of {self._rate}, so the call was not sent. "
                        f"Try again in {max(wait, 1):.0f} s.",
                    )
                await asyncio.sleep(wait)

    async def _try(self) -> float | None:
        if self._shared and time.monotonic() >= self._redis_rests_until:
            try:
                wait = await asyncio.to_thread(self._hit, self._shared)
            except StorageError as error:
                log.warning("Redis is down, so %s runs under this process's own rate limit: %s", self._server, error)
                self._redis_rests_until = time.monotonic() + REDIS_REST_SECONDS
            else:
                if wait is None:
                    self._hit(self._local)  # So that an outage does not bring a fresh quota.
                return wait
        return self._hit(self._local)

    def _hit(self, limiter: MovingWindowRateLimiter) -> float | None:
        if limiter.hit(self._item, "pegboard", self._server):
            return None
        return max(limiter.get_window_stats(self._item, "pegboard", self._server).reset_time - time.time(), 0.01)


def _shared_limiter() -> MovingWindowRateLimiter | None:
    if not (url := os.environ.get("PEGBOARD_REDIS_URL")):
        return None
    try:
        import redis
    except ImportError:
        raise MissingExtraError("Sharing rate limits through PEGBOARD_REDIS_URL", "redis") from None
    try:
        pool = redis.ConnectionPool.from_url(url, socket_timeout=0.5, socket_connect_timeout=0.5)
    except ValueError:
        raise ConfigError("PEGBOARD_REDIS_URL is not a URL like redis://host:6379.") from None
    return MovingWindowRateLimiter(RedisStorage("redis://", connection_pool=pool, wrap_exceptions=True))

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
REDIS_RETRY_SECONDS = 5


class RateLimit:
    """The quota of calls for one server. It is kept in Redis if that is set up and reachable, and else in memory."""

    def __init__(self, entry: ServerEntry) -> None:
        # Replicas may run from different folders, so the quota goes by name.
        self._server, self._rate = entry.name, str(entry.rate_limit)
        self._item = limits.parse(self._rate)
        self._local = MovingWindowRateLimiter(MemoryStorage())
        self._shared = _shared_limiter()
        self._redis_retry_at = 0.0
        self._lock = asyncio.Lock()

    async def take(self, max_wait: float) -> None:
        """Take one call from the quota, waiting in order of arrival.

        Raises `RequestFailed` at once if the wait would be longer than `max_wait` or `MAX_WAIT_SECONDS`.
        """
        deadline = time.monotonic() + min(max_wait, MAX_WAIT_SECONDS)
        async with self._lock:
            while (wait := await self._try_take()) is not None:
                if time.monotonic() + wait > deadline:
                    raise RequestFailed(
                        self._server,
                        f"has reached its `rate_limit` of {self._rate}, so the call was not sent. "
                        f"Try again in {max(wait, 1):.0f} s.",
                    )
                await asyncio.sleep(wait)

    async def _try_take(self) -> float | None:
        """Take one call and return None, or return the seconds until one is free."""
        if self._shared and time.monotonic() >= self._redis_retry_at:
            try:
                wait = await asyncio.to_thread(self._hit, self._shared)
            except StorageError as error:
                log.warning("Redis is down, so %s runs under this process's own rate limit: %s", self._server, error)
                self._redis_retry_at = time.monotonic() + REDIS_RETRY_SECONDS
            else:
                if wait is None:
                    self._hit(self._local)  # Count locally too, so that an outage does not reset the quota.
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

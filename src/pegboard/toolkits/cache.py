"""A short-lived cache of JSON values, in memory and optionally in Redis. Concurrent misses share one fetch."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from hashlib import sha256
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from cachetools import TLRUCache

from pegboard.errors import MissingExtraError

if TYPE_CHECKING:
    from pegboard.toolkits.redis_cache import RedisCache

T = TypeVar("T")

MAX_ENTRIES = 1024

# Each entry is the time at which it expires, and its value.
_memory: TLRUCache[str, tuple[float, Any]] = TLRUCache(MAX_ENTRIES, ttu=lambda _key, entry, _now: entry[0])
_memory_lock = threading.Lock()
_in_flight: dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Task[Any]] = {}


async def cached(key: str, seconds: float, fetch: Callable[[], Awaitable[T]]) -> T:
    """Return the value cached under `key`, or else call `fetch` and cache its JSON result for `seconds`.

    Failures are not cached.
    """
    key = sha256(key.encode(errors="replace")).hexdigest()
    with _memory_lock:
        entry = _memory.get(key)
    if entry is None:
        fetch_key = (asyncio.get_running_loop(), key)
        if fetch_key not in _in_flight:
            _in_flight[fetch_key] = asyncio.create_task(_fill(key, seconds, fetch))
            _in_flight[fetch_key].add_done_callback(lambda _: _forget_fetch(fetch_key))
        # Shielded, so that one caller who gives up does not fail the others.
        entry = await asyncio.shield(_in_flight[fetch_key])
    value: T = entry[1]
    return value


def clear() -> None:
    """Forget what this process holds in memory."""
    with _memory_lock:
        _memory.clear()


def _forget_fetch(fetch_key: tuple[asyncio.AbstractEventLoop, str]) -> None:
    task = _in_flight.pop(fetch_key)
    if not task.cancelled():
        # Retrieve the exception, so that asyncio does not log it if every caller has left.
        task.exception()


async def _fill(key: str, seconds: float, fetch: Callable[[], Awaitable[Any]]) -> tuple[float, Any]:
    if url := os.environ.get("PEGBOARD_REDIS_URL", "").strip():
        shared = await _redis_cache(url)
        value, seconds = await shared.get(key, seconds, fetch)
    else:
        value = await fetch()
    entry = (time.monotonic() + seconds, value)
    with _memory_lock:
        _memory[key] = entry
    return entry


def per_loop(manage: Callable[..., AsyncIterator[T]]) -> Callable[..., Awaitable[T]]:
    """Turn an async generator that yields one resource into a function that returns that resource.

    The resource is made once for each event loop and set of arguments, because sockets belong to their loop. A loop
    closes its generators when it shuts down, which runs their clean-up.
    """
    opened: dict[tuple[Any, ...], tuple[AsyncIterator[T], asyncio.Future[T]]] = {}

    async def get(*arguments: Any) -> T:
        key = (asyncio.get_running_loop(), *arguments)
        if key not in opened:
            for old in [old for old in list(opened) if old[0].is_closed()]:
                opened.pop(old, None)
            generator = manage(*arguments)
            opened[key] = generator, asyncio.ensure_future(anext(generator))
        try:
            return await asyncio.shield(opened[key][1])
        except Exception:
            opened.pop(key, None)
            raise

    return get


@per_loop
async def _redis_cache(url: str) -> AsyncIterator["RedisCache"]:
    try:
        module = await asyncio.to_thread(import_module, "pegboard.toolkits.redis_cache")
    except ModuleNotFoundError:
        raise MissingExtraError("PEGBOARD_REDIS_URL", "redis") from None
    shared = module.RedisCache(url)
    try:
        yield shared
    finally:
        await shared.close()

"""A thread pool for database calls from async code.

It is separate from the event loop's default executor, which a user's sync tools can fill.
"""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import Any, TypeVar

T = TypeVar("T")


async def in_pool(function: Callable[..., T], /, *arguments: Any) -> T:
    """Call a blocking function in the store's thread pool, with the caller's context variables."""
    work = partial(function, *arguments)
    return await asyncio.get_running_loop().run_in_executor(_pool(), copy_context().run, work)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="pegboard-store")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)

"""The user whose call is running. An agent that the tool starts acts for them too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from pegboard.board.registry import Registry

_user: ContextVar[tuple[str, Mapping[str, str] | None] | None] = ContextVar("pegboard_calling_user", default=None)


def current() -> tuple[str, Mapping[str, str] | None] | None:
    """The id and the variables of the user whose call this code runs in, if there is one."""
    return _user.get()


@contextmanager
def of(registry: Registry) -> Iterator[None]:
    """Surround a tool that runs for this registry's user."""
    token = _user.set(None if registry.user is None else (registry.user, registry.variables))
    try:
        yield
    finally:
        _user.reset(token)

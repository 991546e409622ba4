"""Pegboard's exceptions. Each message names the problem and how to fix it, and is safe to show as it is."""

from collections.abc import Sequence

__all__ = [
    "ArgumentError",
    "ConfigError",
    "MissingExtraError",
    "ModelError",
    "PegboardError",
    "RateLimitError",
    "ReplayError",
    "ServerError",
    "StoreError",
    "ThreadBusyError",
    "ThreadError",
    "UnknownToolError",
    "UnusableModelError",
]


class PegboardError(Exception):
    """The base class of every exception that Pegboard defines, except `ReplayError`."""


class ConfigError(PegboardError, ValueError):
    """A server entry, file, variable or option is wrong."""


class MissingExtraError(ConfigError):
    """A feature needs packages that a plain install leaves out."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the {extra!r} extra. In Pegboard's folder, run: pip install '.[{extra}]'")


class UnknownToolError(PegboardError, LookupError):
    """No tool on the board has this name, or the tool is denied. `near` lists similar names."""

    def __init__(self, name: str, near: Sequence[str] = (), note: str = "") -> None:
        self.name, self.near = name, list(near)
        hint = f"Did you mean {', '.join(near)}?" if near else ""
        super().__init__(" ".join(filter(None, [f"There is no tool named {name!r}.", hint, note])))


class ArgumentError(PegboardError, ValueError):
    """A call's arguments do not fit the tool's schema."""


class ServerError(PegboardError):
    """An MCP server could not be started or reached, or refused a request."""


class StoreError(PegboardError):
    """The store could not be opened, read or written."""


class ThreadError(PegboardError):
    """A thread does not exist, belongs to another user, or cannot be continued as asked."""


class ThreadBusyError(ThreadError):
    """Another turn is running on this thread, or this pause has just been answered."""


class ModelError(PegboardError):
    """A model could not be loaded or reached, or refused a request."""


class UnusableModelError(ModelError):
    """Every request to this model would fail: the key, the account, the model's name or its address is wrong."""


class RateLimitError(ModelError):
    """The model's provider answered 429. `retry_after` is the seconds to wait, if the provider said."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        self.retry_after = retry_after
        super().__init__(message)


class ReplayError(BaseException):
    """A run departs from its recording. The message shows the difference.

    It is not an `Exception`, so that no retry, fallback or tool's error handling can take it for a failure to get over.
    """

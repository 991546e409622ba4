"""What Pegboard raises. Each message names the problem and the next move, and is safe to show as it is."""

from collections.abc import Sequence


class PegboardError(Exception):
    """The base of every error that is Pegboard's own."""


class ConfigError(PegboardError, ValueError):
    """A server entry, file, variable or option is wrong."""


class MissingExtraError(ConfigError):
    """A feature needs packages that a plain install leaves out."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs the {extra!r} extra. In Pegboard's folder, run: pip install '.[{extra}]'")


class UnknownToolError(PegboardError, LookupError):
    """No tool on the board has this name, or the tool is denied."""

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
    """A thread does not exist, or belongs to another user."""


class ThreadBusyError(ThreadError):
    """Another turn is running on this thread, or this pause has just been answered."""


class ModelError(PegboardError):
    """A model could not be loaded or reached, or refused a request."""


class UnusableModelError(ModelError):
    """No question would fare better: the key, the account, the model's name or its address is at fault."""


class RateLimitError(ModelError):
    """The model's provider answered 429."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        self.retry_after = retry_after
        super().__init__(message)

"""Recording how a request failed, and failing in the same way again."""

import asyncio
import sys
from contextlib import suppress

from pegboard.errors import PegboardError
from pegboard.testing.tape import Tape
from pegboard.tools import Json

_CANCEL_SECONDS = 60


def describe(error: BaseException) -> Json:
    """Return the response that stands for an exception. Anything but an `Exception` is a cancel."""
    if not isinstance(error, Exception):
        return {"cancelled": True}
    fields = {
        name: value
        for name, value in vars(error).items()
        if isinstance(value, str | int | float | dict | None) and not name.startswith("_") and name != "request_id"
    }
    kind = f"{type(error).__module__}.{type(error).__name__}"
    return {"error": {"type": kind, "message": str(error), "attributes": fields}}


def rebuild(described: Json) -> Exception:
    """Return an exception of the recorded class, with its message and plain attributes. No module is imported."""
    module, _, name = described["type"].rpartition(".")
    kind, message = getattr(sys.modules.get(module), name, None), described["message"]
    if isinstance(kind, type) and issubclass(kind, Exception):
        with suppress(TypeError):  # A class that is written in C may need its own arguments.
            error = kind.__new__(kind)  # Its `__init__` may want an HTTP response, and would word the message again.
            error.args = (message,)
            vars(error).update(described["attributes"])
            return error
    return PegboardError(f"{name}: {message}")


async def await_cancel(tape: Tape, what: str, *, can_wait: bool = True) -> None:
    """Stand in for a request that was cancelled before its answer came, until it is cancelled again."""
    if can_wait:
        await asyncio.sleep(_CANCEL_SECONDS)
    tape.fail(f"{what} was cancelled when it was recorded, so it has no answer.")

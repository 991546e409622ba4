"""Where `pegboard.testing.recording` steps in. The layers below it know only this protocol."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Recorder(Protocol):
    """Stands between a program and what lies outside it. It records the answers, or gives recorded ones."""

    def load_model(self, spec: str, settings: dict[str, Any], load: Callable[[], T]) -> T:
        """Return the model that `load` makes, or one that looks like it and needs no key."""

    async def ask(self, request: Any, send: Callable[[Any], Awaitable[T]], caller: Any) -> T:
        """Return the response to a LangChain `ModelRequest`, which `send` passes to the request's model."""

    def server(self, real: T, board: Hashable, on_catalog_changed: Callable[[], None]) -> T:
        """Return the server to use in place of one of this board's."""

    def search(self, query: str, limit: int, tools: Any, find: Callable[[], list[T]]) -> list[T]:
        """Return those of `tools` that `find` ranks first."""

    def new_result_id(self) -> str:
        """Return an id for a stored result."""


current: Recorder | None = None
"""Not a context variable, since it must also hold on the private loop and on threads that began earlier."""

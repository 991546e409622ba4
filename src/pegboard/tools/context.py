"""What a function is told about the call that it is serving."""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

ContextT = TypeVar("ContextT", default=Any)


@dataclass(frozen=True)
class ToolContext(Generic[ContextT]):
    """Who a call is for. A function's parameter of this type is hidden from the model, and filled by the board."""

    user: str | None = None
    """The user whom the board acts for, if it is a view from `Board.for_user`."""
    thread: str | None = None
    """The conversation's id, if it has one."""
    call_id: str | None = None
    """The id of the model's call. In a script, it is the id of the call to `run_code`."""
    context: ContextT = None  # type: ignore[assignment]
    """The application's own object, from `context=` of `invoke`, `stream_turn` or `for_model`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        """Accept only instances. Outside a board, a framework would otherwise let the model write its own `user`."""
        from pydantic_core import core_schema

        return core_schema.is_instance_schema(cls)


class Supplied(NamedTuple):
    """What fills a function's hidden parameters on one call."""

    context: ToolContext = ToolContext()
    runtime: Any = None
    """LangChain's `ToolRuntime`, if a graph is making the call."""


NOTHING_SUPPLIED = Supplied()

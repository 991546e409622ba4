"""One call to a board's tool, dressed as a LangChain tool so that LangGraph's tool node can run it."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from pegboard.board.sync_async import Caller, run_async, run_sync
from pegboard.tools import Json


class _NothingInjected(BaseModel):
    pass


class CallAsTool(BaseTool):
    """A tool that passes its arguments to `run_call`, unchecked: the board checks them."""

    run_call: Callable[[Json, Caller], Coroutine[Any, Any, Any]]
    """Returns a `ToolMessage`, or a function's `Command`."""

    def get_input_schema(self, config: Any = None) -> type[BaseModel]:
        """Return an empty schema. LangGraph reads it on every call, and the default builds a class each time."""
        return _NothingInjected

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Run the call, skipping LangChain's costly callback machinery when there is no handler to notify."""
        return super().invoke(input, config, **options) if _has_callbacks(config) else self._run(**input["args"])

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """The async form of `invoke`."""
        if _has_callbacks(config):
            return await super().ainvoke(input, config, **options)
        return await self._arun(**input["args"])

    def _run(self, /, **arguments: Any) -> Any:
        return run_sync(partial(self.run_call, arguments))

    async def _arun(self, /, **arguments: Any) -> Any:
        return await run_async(partial(self.run_call, arguments))


def _has_callbacks(config: RunnableConfig | None) -> bool:
    """Return False only if the config has a callback manager with no handlers."""
    return bool(getattr((config or {}).get("callbacks"), "handlers", True))

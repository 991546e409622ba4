"""One call to a board's tool, dressed as a LangChain tool so that LangGraph's tool node can run it."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from pegboard.tools import Json


class _NothingInjected(BaseModel):
    pass


class CallAsTool(BaseTool):
    """A tool that passes its arguments to `run_call` or `arun_call`, unchecked: the board checks them."""

    run_call: Callable[[Json], ToolMessage]
    arun_call: Callable[[Json], Awaitable[ToolMessage]]

    def get_input_schema(self, config: Any = None) -> type[BaseModel]:
        """Return an empty schema. LangGraph reads it on every call, and the default builds a class each time."""
        return _NothingInjected

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Run the call, skipping LangChain's costly callback machinery when there is no handler to notify."""
        return super().invoke(input, config, **options) if _has_callbacks(config) else self.run_call(input["args"])

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """The async form of `invoke`."""
        if _has_callbacks(config):
            return await super().ainvoke(input, config, **options)
        return await self.arun_call(input["args"])

    def _run(self, /, **arguments: Any) -> ToolMessage:
        return self.run_call(arguments)

    async def _arun(self, /, **arguments: Any) -> ToolMessage:
        return await self.arun_call(arguments)


def _has_callbacks(config: RunnableConfig | None) -> bool:
    """Return False only if the config has a callback manager with no handlers."""
    return bool(getattr((config or {}).get("callbacks"), "handlers", True))

"""A board as a toolset of pydantic-ai: `Agent(model, toolsets=[BoardToolset(board)])`."""

import base64
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from pegboard.board import ApprovalRequest, Board, Offer
from pegboard.board.framework_toolset import FrameworkToolset, ModelCall, call_item, result_item, unanswered_item
from pegboard.errors import MissingExtraError
from pegboard.tools import Json, Tool

try:
    from pydantic_ai import RunContext, messages
    from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
    from pydantic_ai.tools import ToolAnnotations, ToolDefinition
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
except ModuleNotFoundError as error:
    raise MissingExtraError("pegboard.adapters.pydantic_ai", "pydantic-ai") from error

__all__ = ["BoardToolset"]

# The board checks the arguments itself, and repairs the sloppy ones.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class BoardToolset(AbstractToolset[Any]):
    """A board's tools and its servers' instructions, for a pydantic-ai `Agent`.

    `board` and `thread` may each be a function of the run's `RunContext`. The thread is the run's conversation unless
    you name another, and a function's `ToolContext.context` is the run's `deps`. If the board has no `approve`, a call
    that needs a yes is deferred for approval. Pass `images=False` for a model that takes none.
    """

    def __init__(
        self,
        board: Board | Callable[[RunContext[Any]], Board],
        thread: str | Callable[[RunContext[Any]], str | None] | None = None,
        *,
        images: bool = True,
    ) -> None:
        self._board, self._thread, self._images = board, thread, images

    @property
    def id(self) -> str:
        """The toolset's name within its agent."""
        return "pegboard"

    async def for_run(self, ctx: RunContext[Any]) -> AbstractToolset[Any]:
        """The toolset of one run. pydantic-ai calls this first, so that runs share nothing but the board."""
        return self._for(ctx)

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """The tools to show: all of them, or on a large board the search tools."""
        return await self._for(ctx).get_tools(ctx)

    async def call_tool(self, name: str, tool_args: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        """Run a call as a model's."""
        return await self._for(ctx).call_tool(name, tool_args, ctx, tool)

    def _for(self, ctx: RunContext[Any]) -> "_Run":
        board = self._board(ctx) if callable(self._board) else self._board
        thread = self._thread(ctx) if callable(self._thread) else self._thread
        thread = ctx.conversation_id if thread is None else thread
        return _Run(self.id, FrameworkToolset(board, thread=thread, images=self._images))


class _Run(AbstractToolset[Any]):
    """A `BoardToolset` during one run."""

    def __init__(self, id: str, toolset: FrameworkToolset) -> None:
        self._id, self._toolset = id, toolset
        self._shown: tuple[Offer | None, dict[str, ToolsetTool[Any]]] = None, {}
        self._step_with_paused_write: int | None = None

    @property
    def id(self) -> str:
        return self._id

    async def get_instructions(self, ctx: RunContext[Any]) -> str:
        return await self._toolset.cached_instructions(_question(ctx))

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        if (offer := await self._toolset.offer()) is not self._shown[0]:
            self._shown = offer, {tool.name: self._as_tool(tool) for tool in offer.tools}
        return dict(self._shown[1])

    async def call_tool(self, name: str, tool_args: Json, ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Any:
        call = ModelCall(ctx.tool_call_id or "", name, tool_args, ctx.deps, partial(_as_items, list(ctx.messages)))
        is_write = self._toolset.is_write(name, tool_args)
        async with self._toolset.in_order(is_write):
            if is_write and self._step_with_paused_write == ctx.run_step and not ctx.tool_call_approved:
                raise ApprovalRequired(_described(*self._toolset.target(name, tool_args)))
            answer = await self._toolset.answer(call, _question(ctx), approved=ctx.tool_call_approved)
            if isinstance(answer, ApprovalRequest):
                if is_write:  # The later writes of this step must not overtake it, so they are deferred with it.
                    self._step_with_paused_write = ctx.run_step
                raise ApprovalRequired(_described(answer.tool.name, answer.arguments, answer.repeat, answer.hosts))
        if answer.is_error:
            raise ToolFailed(answer.text)
        images = [messages.BinaryContent(base64.b64decode(data), media_type=kind) for data, kind in answer.images]
        return [answer.text, *images] if images else answer.text

    def _as_tool(self, tool: Tool) -> ToolsetTool[Any]:
        description, schema = self._toolset.definition(tool)
        definition = ToolDefinition(
            name=tool.name,
            description=description,
            parameters_json_schema=schema,
            annotations=ToolAnnotations(read_only=tool.read_only),
        )
        # Only broken JSON counts as a retry. The model is told, and the run's own limit on requests still holds.
        return ToolsetTool(toolset=self, tool_def=definition, max_retries=sys.maxsize, args_validator=_ANY_OBJECT)


def _described(tool: str, arguments: Json, repeat: bool = False, hosts: Iterable[str] = ()) -> Json:
    """What an application finds in `DeferredToolRequests.metadata`. It names the real tool, even behind `call_tool`."""
    return {"tool": tool, "arguments": arguments, "repeat": repeat, "hosts": list(hosts)}


def _question(ctx: RunContext[Any]) -> str:
    """The user's message. A resumed run has no prompt of its own."""
    if ctx.prompt:
        return _text(ctx.prompt)
    parts = (part for message in reversed(ctx.messages) for part in reversed(message.parts))
    return next((_text(part.content) for part in parts if isinstance(part, messages.UserPromptPart)), "")


def _text(content: str | Iterable[object]) -> str:
    return content if isinstance(content, str) else "\n".join(each for each in content if isinstance(each, str))


def _as_items(history: Iterable[messages.ModelMessage]) -> Iterator[Json]:
    """pydantic-ai's messages, as the items that the board reads."""
    for message in history:
        if isinstance(message, messages.ModelRequest) and message.instructions:
            yield {"role": "system", "content": message.instructions}
        for part in message.parts:
            match part:
                case messages.SystemPromptPart():
                    yield {"role": "system", "content": part.content}
                case messages.UserPromptPart():
                    yield {"role": "user", "content": _text(part.content)}
                case messages.ToolCallPart():
                    yield call_item(part.tool_call_id, part.tool_name, part.args)
                case messages.ToolReturnPart(outcome="success" | "failed"):
                    text = part.content if isinstance(part.content, str) else part.model_response_str()
                    yield result_item(part.tool_call_id, text, is_error=part.outcome == "failed")
                case messages.ToolReturnPart():
                    yield unanswered_item(part.tool_call_id, maybe_sent=part.outcome == "interrupted")

"""A board as an MCP server of openai-agents: `Agent(name=..., mcp_servers=[BoardServer(board)])`."""

import weakref
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Literal

import mcp_types

from pegboard.board import ApprovalRequest, Board, Offer
from pegboard.board.framework_toolset import Answer, FrameworkToolset, ModelCall, call_item, result_item
from pegboard.board.meta_tools import CALL_READ_TOOL, CALL_TOOL
from pegboard.errors import ConfigError, MissingExtraError
from pegboard.tools import Json, Tool

try:
    from agents import Agent, AgentBase, RunContextWrapper
    from agents.mcp import LocalMCPApprovalCallable, MCPServer, MCPToolMetaContext
    from agents.tool_context import ToolContext
except ModuleNotFoundError as error:
    raise MissingExtraError("pegboard.adapters.openai_agents", "openai-agents") from error

__all__ = ["BoardServer"]

_PolicyByName = dict[str, Literal["always", "never"]]

# `call_tool` is not told whose call it runs. The SDK does tell `tool_meta_resolver`, just before and in the same task.
_CURRENT_CALL: ContextVar[RunContextWrapper[Any]] = ContextVar("pegboard_current_call")


class BoardServer(MCPServer):
    """A board's tools, for an openai-agents `Agent`. There is nothing to connect: servers start when they are needed.

    `board` and `thread` may each be a function of the run's `RunContextWrapper`, and a function's
    `ToolContext.context` is the run's context. If the board has no `approve`, a call that may need a yes interrupts the
    run. Pass `images=False` for a model that takes none.
    """

    def __init__(
        self,
        board: Board | Callable[[RunContextWrapper[Any]], Board],
        thread: str | Callable[[RunContextWrapper[Any]], str | None] | None = None,
        *,
        images: bool = True,
    ) -> None:
        super().__init__(require_approval=self._needs_approval, tool_meta_resolver=_note_current_call)
        self._board, self._thread, self._images = board, thread, images
        self._runs: dict[tuple[int, str | None, str | None], _Run] = {}

    @property
    def name(self) -> str:
        """The server's name in the SDK's traces."""
        return "pegboard"

    def instructions(self, prompt: str = "") -> Callable[[RunContextWrapper[Any], Agent[Any]], Awaitable[str]]:
        """For `Agent(instructions=...)`: your prompt, then the servers' instructions or a large board's best tools."""

        async def instructions(context: RunContextWrapper[Any], agent: Agent[Any]) -> str:
            run = self._run_of(context)
            run.prompt = prompt
            return f"{prompt}\n\n{await run.toolset.cached_instructions(_question(context))}".strip()

        return instructions

    async def list_tools(
        self, run_context: RunContextWrapper[Any] | None = None, agent: AgentBase | None = None
    ) -> list[mcp_types.Tool]:
        """The tools to show: all of them, or on a large board the search tools."""
        context = run_context or RunContextWrapper(None)
        run = self._run_of(context)
        tools = await run.list_tools(_question(context))
        self._set_policy(run.policy_by_name() or self._needs_approval)
        return tools

    async def call_tool(
        self, tool_name: str, arguments: Json | None, meta: Json | None = None
    ) -> mcp_types.CallToolResult:
        """Run a call of an agent's model."""
        if not isinstance(context := _CURRENT_CALL.get(None), ToolContext):
            raise ConfigError("A BoardServer takes calls only from an agent's run. Use board.call_tool for your own.")
        answer = await self._run_of(context).call(tool_name, arguments or {}, context)
        images = [mcp_types.ImageContent(data=data, mime_type=kind) for data, kind in answer.images]
        # The SDK shows the model a result's content, and drops its flag for an error.
        text = result_item("", answer.text, is_error=answer.is_error)["output"]
        return mcp_types.CallToolResult(content=[mcp_types.TextContent(text=text), *images], is_error=answer.is_error)

    async def connect(self) -> None:
        """Do nothing. The board starts its servers as they are needed."""

    async def cleanup(self) -> None:
        """Do nothing. The board is yours to close."""

    async def list_prompts(self) -> mcp_types.ListPromptsResult:
        """No prompts: this is asked with no run, so with no user. Use `board.list_prompts`."""
        return mcp_types.ListPromptsResult(prompts=[])

    async def get_prompt(self, name: str, arguments: Json | None = None) -> mcp_types.GetPromptResult:
        """Raise `ConfigError`, as `list_prompts` gives none."""
        raise ConfigError(f"A BoardServer has no prompts. Use board.get_prompt({name!r}).")

    def _set_policy(self, policy: _PolicyByName | LocalMCPApprovalCallable) -> None:
        """Set `require_approval` for the tools just listed. Only the constructor takes it.

        A function would do for every step, but under one the SDK pauses for any call whose arguments are not JSON.
        """
        super().__init__(
            require_approval=policy,
            tool_meta_resolver=_note_current_call,
            custom_data_extractor=self.custom_data_extractor,
            tool_input_guardrails=self.tool_input_guardrails,
            tool_output_guardrails=self.tool_output_guardrails,
        )

    def _needs_approval(self, context: RunContextWrapper[Any], agent: AgentBase, tool: mcp_types.Tool) -> bool:
        return self._run_of(context).needs_approval(tool.name, context.usage.requests)

    def _run_of(self, context: RunContextWrapper[Any]) -> "_Run":
        board = self._board(context) if callable(self._board) else self._board
        thread = self._thread(context) if callable(self._thread) else self._thread
        toolset = FrameworkToolset(board, thread=thread, images=self._images)
        # A run has a new context for each call, but one `usage`. An application may give that to its next run too.
        if (key := (id(context.usage), board.user, thread)) not in self._runs:
            self._runs[key] = _Run(toolset)
            weakref.finalize(context.usage, self._runs.pop, key)
        return self._runs[key]


class _Run:
    """What a `BoardServer` knows of one run. A step is counted by the requests that the run has made so far.

    It does not hold the application's context, which may hold the run's result and so keep it alive for good.
    """

    def __init__(self, toolset: FrameworkToolset) -> None:
        self.toolset = toolset
        self.prompt = ""
        self._shown: tuple[Offer | None, list[mcp_types.Tool]] = None, []
        # The SDK shows a server the run's input, but not what has happened since.
        self._items: list[Json] = []
        self._steps_with_calls: set[int] = set()
        self._ask_next_time: set[str] = set()
        self._step_with_paused_write: int | None = None

    async def list_tools(self, question: str) -> list[mcp_types.Tool]:
        # Here, because the SDK would hand an error from a call to the model.
        await self.toolset.claim_thread(question)
        if (offer := await self.toolset.offer()) is not self._shown[0]:
            # If `call_tool` interrupts the run whatever it calls, reads get a way round it.
            reads = [CALL_READ_TOOL] if CALL_TOOL in offer.tools and self._may_need_yes(CALL_TOOL.name) else []
            self._shown = offer, [self._as_tool(tool) for tool in (*offer.tools, *reads)]
        return list(self._shown[1])

    def policy_by_name(self) -> _PolicyByName | None:
        """Which of the listed tools interrupt the run, or None if that depends on the other calls of a step."""
        policy: _PolicyByName = {tool.name: "always" if self._pauses(tool.name) else "never" for tool in self._shown[1]}
        for_writes = {pauses for name, pauses in policy.items() if self.toolset.is_write(name, {})}
        return None if len(for_writes) > 1 else policy

    def needs_approval(self, name: str, step: int) -> bool:
        """Whether to interrupt the run for this call. The SDK gives only the tool's name, so this errs towards yes."""
        is_write = self.toolset.is_write(name, {})
        if self._pauses(name):
            if is_write:  # The later writes of this step must not overtake it, so they wait with it.
                self._step_with_paused_write = step
            return True
        return is_write and self._step_with_paused_write == step

    async def call(self, name: str, arguments: Json, context: ToolContext[Any]) -> Answer:
        id, written_name = context.tool_call_id, context.tool_name
        item = call_item(id, written_name, context.tool_arguments)
        self._steps_with_calls.add(context.usage.requests)
        call = ModelCall(id, name, arguments, context.context, lambda: [*self._conversation(context), item])
        approved = bool(context.is_tool_approved(written_name, id))
        is_always_approved = bool(context.is_tool_approved(written_name, "no such call"))
        async with self.toolset.in_order(self.toolset.is_write(name, arguments)):
            answer = await self.toolset.answer(
                call, _question(context), approved=approved, covers_repeat=not is_always_approved
            )
            if isinstance(answer, ApprovalRequest):
                self._ask_next_time.add(name)
                answer = Answer(_not_asked(answer), True, [])
            elif approved:
                self._ask_next_time.discard(name)
            self._items += [item, result_item(id, answer.text, is_error=answer.is_error)]
        return answer

    def _conversation(self, context: ToolContext[Any]) -> list[Any]:
        agent = context.agent
        prompt = agent.instructions if isinstance(agent, Agent) and isinstance(agent.instructions, str) else self.prompt
        items = [{"role": "system", "content": prompt}, *context.turn_input, *self._items]
        step = context.usage.requests
        has_other_tools = agent is None or bool(agent.tools) or len(agent.mcp_servers) > 1
        if step > len(self._steps_with_calls) or (step > 1 and has_other_tools):
            items.append(result_item("unseen", "A result that this server was not shown, and that may be private."))
        return items

    def _pauses(self, name: str) -> bool:
        return name in self._ask_next_time or self._may_need_yes(name)

    def _may_need_yes(self, name: str) -> bool:
        return not self.toolset.can_ask and self.toolset.may_need_yes(name)

    def _as_tool(self, tool: Tool) -> mcp_types.Tool:
        description, schema = self.toolset.definition(tool)
        annotations = mcp_types.ToolAnnotations(read_only_hint=tool.read_only)
        return mcp_types.Tool(name=tool.name, description=description, input_schema=schema, annotations=annotations)


def _note_current_call(call: MCPToolMetaContext) -> None:
    _CURRENT_CALL.set(call.run_context)


def _not_asked(request: ApprovalRequest) -> str:
    """For a call that needs a yes because of its arguments, which the SDK shows only when it is too late to pause."""
    if request.repeat:
        reason = "the same call was sent before and may have taken effect"
    elif request.hosts:
        reason = f"its address at {', '.join(request.hosts)} could carry this conversation's private data out"
    else:
        reason = "it needs approval"
    return f"{request.tool.name} was not run: {reason}. If it is needed, call it again, and the user will be asked."


def _question(context: RunContextWrapper[Any]) -> str:
    """The user's latest message."""
    items: list[Any] = context.turn_input
    content = next((item["content"] for item in reversed(items) if item.get("role") == "user"), "")
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)

"""A model's tool calls, handed to the board."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from pegboard.agent.approvals import describe, from_answer
from pegboard.agent.events import Progress
from pegboard.agent.messages import open_calls
from pegboard.agent.replies import failure
from pegboard.agent.state import RunState, ThreadState
from pegboard.board import Board, Call, ToolsetCore, toolset_core
from pegboard.board.addresses import hosts_named_in
from pegboard.board.cancellation import Stop
from pegboard.board.langchain.conversation import Conversation, labelled
from pegboard.board.langchain.langgraph_internals import Checkpointing, stops_of
from pegboard.board.sync_async import Caller, run_async, run_sync
from pegboard.servers import Listener
from pegboard.tools import Json, ToolResult
from pegboard.tools.formats import export
from pegboard.tools.langchain import message_content
from pegboard.tracing import Span

_INTERRUPTED = "The run was interrupted before this call gave a result."
_UNANSWERED = "Not run: the user sent a new message instead of approving this turn's calls."


@dataclass
class NodeContext:
    """What a node knows of its run."""

    board: Board
    configurable: Mapping[str, Any]
    messages: Sequence[AnyMessage]
    thread: ThreadState
    run: RunState
    stops: Sequence[Stop] = field(init=False)

    def __post_init__(self) -> None:
        self.stops = stops_of(self.configurable)  # From the first node on, so that no cancel goes unseen.

    @cached_property
    def toolset(self) -> ToolsetCore:
        return toolset_core(self.board)

    @cached_property
    def place(self) -> Checkpointing:
        return Checkpointing.of(self.configurable)

    @property
    def conversation(self) -> Conversation:
        thread, prompt = self.thread, [f"https://{host}/" for host in self.run.get("hosts", ())]
        return Conversation(
            self.toolset, self.configurable, self.messages, thread["first"], thread["delivered"], prompt
        )

    def note_prompt(self, prompt: BaseMessage | None) -> None:
        """Keep the hosts that the system prompt names. It is not among the messages, so no later node sees it."""
        if (hosts := _hosts_in(str(prompt.text)) if prompt else []) or "hosts" in self.run:
            self.run["hosts"] = hosts

    def call_for(self, call: ToolCall, reply: AIMessage, *, earlier: bool = False) -> Call:
        made = self.conversation.call_for(call, reply, earlier=earlier)
        made.budget = self.run["result_tokens"]
        return made

    def expect(self, call: ToolCall, reply: AIMessage) -> None:
        if self.place.saver is None and (key := self.conversation.key_of(call, reply)):
            self.toolset.expect(key)

    def message_for(self, call: Call, result: ToolResult) -> ToolMessage:
        message = ToolMessage(
            message_content(result, images=self.run["images"]),
            name=call.name,
            tool_call_id=call.id,
            status="error" if result.is_error else "success",
            artifact=None if result.data is None else {"structured_content": result.data},
        )
        return labelled(message, result, self.configurable)

    async def questions(self, calls: Sequence[ToolCall], reply: AIMessage, caller: Caller) -> dict[str, Json]:
        """The calls that need a yes, by id."""
        asking = {}
        for each in calls:
            call = self.call_for(each, reply)
            call.sent_marks = None  # The reply is new, so no one has sent any of its calls.
            if request := await self.toolset.preview(call, caller):
                asking[str(call.id)] = {**describe(request), "fingerprint": request.fingerprint}
        return asking

    async def changed(self, asking: Sequence[Json], caller: Caller) -> set[str]:
        """The tools that are not, on this board, what they were when the run paused."""
        fingerprints = {each["name"]: each["fingerprint"] for each in asking}
        return {name for name, saved in fingerprints.items() if await self.toolset.has_changed(name, saved, caller)}

    async def with_every_result(self, caller: Caller) -> list[BaseMessage] | None:
        """The history with a result for each call that a crash, a cancellation or a pause left open; None if none."""
        repaired: list[BaseMessage] = list(self.messages)
        for added, (index, reply, each) in enumerate(open_calls(self.messages)):
            recorded = await self._recorded(each, reply, caller)
            repaired.insert(
                index + added, recorded or failure(each, _UNANSWERED if self.run["asking"] else _INTERRUPTED)
            )
        return repaired if len(repaired) > len(self.messages) else None

    async def _recorded(self, call: ToolCall, reply: AIMessage, caller: Caller) -> ToolMessage | None:
        made = self.call_for(call, reply, earlier=True)
        result = await self.toolset.recall(made, caller) if made.key else None
        return self.message_for(made, result) if result else None

    def tool_for(self, request: ToolCallRequest, reply: AIMessage, run: Span) -> BaseTool:
        """A tool for this one call. Through it, inner middleware, callbacks and LangSmith see an ordinary tool run."""
        asked = request.tool_call
        id, name = str(asked["id"]), asked["name"]

        def prepare(arguments: Json) -> Call:
            call = self.call_for({**asked, "args": arguments}, reply)
            answer = self.run["decisions"].get(id)
            if answer and answer["for"] == [reply.id, name]:
                call.decision, call.decided_for = from_answer(answer, arguments), answer["fingerprint"]
                call.decided_repeat = answer.get("repeat", False)
            return replace(call, parent=run if run.recording else None, listener=Listener(progress=report))

        async def report(progress: float, total: float | None, message: str | None) -> None:
            request.runtime.stream_writer(Progress(id, name, progress, total, message))

        def run_call(arguments: Json) -> ToolMessage:
            return self.message_for(call := prepare(arguments), run_sync(partial(self.toolset.run, call)))

        async def arun_call(arguments: Json) -> ToolMessage:
            return self.message_for(call := prepare(arguments), await run_async(partial(self.toolset.run, call)))

        tool = self.toolset.find_tool(name)
        shown = export(tool, "openai")["function"] if tool else {}
        return _OneCall(
            name=name,
            description=shown.get("description", ""),
            args_schema=shown.get("parameters", {"type": "object", "properties": {}}),
            run_call=run_call,
            arun_call=arun_call,
        )


@lru_cache(maxsize=16)
def _hosts_in(prompt: str) -> list[str]:
    return sorted(hosts_named_in([prompt]))


class _NothingInjected(BaseModel):
    pass


class _OneCall(BaseTool):
    run_call: Callable[[Json], ToolMessage]
    arun_call: Callable[[Json], Awaitable[ToolMessage]]

    def get_input_schema(self, config: Any = None) -> type[BaseModel]:
        # LangGraph looks here, on every call, for arguments to inject. LangChain would build a class each time.
        return _NothingInjected

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return super().invoke(input, config, **options) if _is_heard(config) else self.run_call(input["args"])

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return await (super().ainvoke(input, config, **options) if _is_heard(config) else self.arun_call(input["args"]))

    def _run(self, /, **arguments: Any) -> ToolMessage:
        return self.run_call(arguments)

    async def _arun(self, /, **arguments: Any) -> ToolMessage:
        return await self.arun_call(arguments)


def _is_heard(config: RunnableConfig | None) -> bool:
    """Whether a tool run has listeners. Announcing one to no one would cost more than the call."""
    return bool(getattr((config or {}).get("callbacks"), "handlers", True))

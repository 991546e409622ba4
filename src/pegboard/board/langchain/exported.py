"""A board's tools as LangChain tools. In a graph, each finds its thread and its turn, and so uses the journal."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt import ToolRuntime
from pydantic import Field, InstanceOf

from pegboard.board import cancellation
from pegboard.board.call import Call
from pegboard.board.core import ToolsetCore
from pegboard.board.langchain.conversation import Conversation, labelled
from pegboard.board.langchain.enclosing_call import outer_events
from pegboard.board.langchain.graph_call import GraphCall
from pegboard.board.langchain.langgraph_internals import require_guard, runtime_of, state_of, stops_of
from pegboard.board.sync_async import Caller, run_async, run_sync
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.formats import export
from pegboard.tools.langchain import message_content
from pegboard.tools.names import new_call_id


@dataclass
class _Invocation:
    """What passes between a tool's `invoke` and its `_run`, since LangChain hands on neither."""

    call_id: str | None
    configurable: Mapping[str, Any]
    result: ToolResult | None = None
    attempt: GraphCall | None = None

    def answer(self, output: Any) -> Any:
        """Label LangChain's output with what the board has to remember of the result."""
        if self.result and isinstance(output, ToolMessage):
            message = labelled(output, self.result, self.configurable)
            return self.attempt.output(message) if self.attempt else message
        return output


_invocation: ContextVar[_Invocation | None] = ContextVar("pegboard_invocation", default=None)


class BoardTool(BaseTool):
    """A board's tool. A message's artifact holds what its text cannot: structured content and media."""

    core: InstanceOf[ToolsetCore] = Field(exclude=True, repr=False)
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """Run the tool, keeping the call's id and the graph's config for `_run`."""
        with _invoked(input, config) as invocation:
            return invocation.answer(super().invoke(input, config, **options))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """The awaited form of `invoke`."""
        with _invoked(input, config) as invocation:
            return invocation.answer(await super().ainvoke(input, config, **options))

    # With no named parameter, LangChain has none to inject, so `config`, `run_manager` and `self` are just arguments.
    def _run(self, /, **arguments: Any) -> tuple[Any, Json | None]:
        return run_sync(partial(self._call, arguments))

    async def _arun(self, /, **arguments: Any) -> tuple[Any, Json | None]:
        return await run_async(partial(self._call, arguments))

    async def _call(self, arguments: Json, caller: Caller) -> tuple[Any, Json | None]:
        invocation = _take_invocation()
        call = self._call_for(arguments, invocation)
        if (thread := invocation.configurable.get("thread_id")) is not None:
            call.thread_id = str(thread)
        if runtime := _tool_runtime(call, invocation.configurable):
            call.context, call.runtime = runtime.context, runtime
            if invocation.call_id:  # Given the arguments alone, a tool returns bare content and never a command.
                invocation.attempt = GraphCall(self.core, call, invocation.configurable, can_recover=False)
        run = invocation.attempt.run if invocation.attempt else partial(self.core.run, call)
        id, events = call.id or new_call_id(), outer_events()
        if events and events.is_inside(id):
            events = None  # This tool is in `tools=` of an agent that reports the call itself.
        if events:
            events.started(id, self.name, arguments)
        invocation.result = await run(caller)
        if events:
            events.finished(id, self.name, arguments, invocation.result)
        return _output(invocation.result)

    def _call_for(self, arguments: Json, invocation: _Invocation) -> Call:
        if self.core.user is not None:  # A board with no user may serve every user's threads.
            require_guard(invocation.configurable, self.core.user)
        for messages in _message_lists(state_of(invocation.configurable)):
            reply, calls = _open_turn(messages)
            # A hand-written node may pass the arguments alone.
            mine = [
                call
                for call in calls
                if call["name"] == self.name
                and (call["id"] == invocation.call_id if invocation.call_id else call["args"] == arguments)
            ]
            if reply and mine:
                first = next(each.id or "" for each in messages if each.type != "system")
                conversation = Conversation(self.core, invocation.configurable, messages, first)
                conversation.delivered = conversation.answered(self.name)
                made = conversation.call_for({**mine[0], "args": arguments}, reply)
                # If two calls match, this may be either. It then gets no key, so it is recorded but never replayed.
                return made if len(mine) == 1 else replace(made, key=None, sent_marks=None)
        return Call(self.name, arguments, id=invocation.call_id)


def as_langchain_tool(core: ToolsetCore, tool: Tool) -> BaseTool:
    """A LangChain tool whose calls go to the board as a model's."""
    function = export(tool, "openai")["function"]
    return BoardTool(
        name=tool.name,
        description=function["description"],
        args_schema=copy.deepcopy(function["parameters"]),
        metadata={"server": tool.server, "read_only": tool.read_only},
        handle_tool_error=True,
        core=core,
    )


@contextmanager
def _invoked(input: Any, config: RunnableConfig | None) -> Iterator[_Invocation]:
    configurable = {**ensure_config()["configurable"], **ensure_config(config)["configurable"]}
    is_call = isinstance(input, dict) and input.get("type") == "tool_call"
    invocation = _Invocation(input.get("id") if is_call else None, configurable)
    token = _invocation.set(invocation)
    try:
        with cancellation.obeying(*stops_of(configurable)):
            yield invocation
    finally:
        _invocation.reset(token)


def _take_invocation() -> _Invocation:
    """The current invocation, which is cleared so that nested tools do not find it. `BaseTool.run` sets none."""
    invocation = _invocation.get()
    _invocation.set(None)
    return invocation or _Invocation(None, {})


def _tool_runtime(call: Call, configurable: Mapping[str, Any]) -> ToolRuntime[Any, Any] | None:
    """What `ToolNode` would inject, had the tool a parameter for it. None outside a graph."""
    if (runtime := runtime_of(configurable)) is None:
        return None
    return ToolRuntime(
        state=state_of(configurable),
        context=runtime.context,
        config=ensure_config(),
        stream_writer=runtime.stream_writer,
        tool_call_id=call.id,
        store=runtime.store,
        execution_info=runtime.execution_info,
        server_info=runtime.server_info,
    )


def _message_lists(state: Mapping[str, Any]) -> Iterator[list[BaseMessage]]:
    """A graph may keep its messages under any name."""
    for value in state.values():
        if isinstance(value, list) and (messages := [each for each in value if isinstance(each, BaseMessage)]):
            yield messages


def _open_turn(messages: list[BaseMessage]) -> tuple[AIMessage | None, list[ToolCall]]:
    """The model's last reply, and those of its calls that have no result."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message, [call for call in message.tool_calls if call["id"] not in answered]
        answered.add(getattr(message, "tool_call_id", None))
    return None, []


def _output(result: ToolResult) -> tuple[Any, Json | None]:
    # The model is unknown here, and only text suits them all.
    content = message_content(result, images=False)
    if result.is_error:
        raise ToolException(content)
    artifact = {"structured_content": result.data, "media": [b for b in result.content if b.get("type") != "text"]}
    return content, {key: value for key, value in artifact.items() if value not in (None, [])} or None

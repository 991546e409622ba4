"""One turn of a conversation as plain events, for whatever shows it: a terminal, a page, a batch or a worker."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from pegboard.agent.approvals import answers_for, waiting_requests
from pegboard.agent.events import (
    CallFinished,
    CallStarted,
    Event,
    ModelSilent,
    Outcome,
    Progress,
    Reasoning,
    Text,
    Usage,
    Waiting,
)
from pegboard.agent.graph import Agent
from pegboard.agent.limits import LIMIT
from pegboard.agent.messages import since_question
from pegboard.agent.replies import answer_of
from pegboard.agent.reply_stream import ReplyStream
from pegboard.agent.run_config import BOARD, board_for
from pegboard.agent.runs import Run
from pegboard.board import Board, Decision
from pegboard.errors import ConfigError, ThreadError
from pegboard.store.records import new_thread_id
from pegboard.tools import Json

__all__ = [
    "CallFinished",
    "CallStarted",
    "Event",
    "ModelSilent",
    "Outcome",
    "Progress",
    "Reasoning",
    "Text",
    "Usage",
    "Waiting",
    "run_turn",
    "stream_turn",
]


async def stream_turn(
    agent: Agent,
    question: str | None = None,
    *,
    thread: str | None = None,
    decisions: Sequence[Decision | Any] | None = None,
    pause: str | None = None,
    board: Board | None = None,
    context: Any = None,
    config: RunnableConfig | None = None,
    run_id: str | None = None,
    stream: bool = True,
) -> AsyncGenerator[Event, None]:
    """Run a turn, and end with its `Outcome`. Cancel the task or close the generator to stop it.

    Give a question; or `decisions`, one for each pending call; or neither, to go on after a crash. `pause` makes sure
    that decisions answer the pause that was shown. A tool's own `interrupt()` takes the value that it should return.

    `board` is a user's view. `context` is your own object, which tools and middleware get, and `config` is LangChain's,
    for callbacks, tags and metadata. Give both again when you resume. With `stream=False` the model is not asked to
    stream, and the answer is one `Text`.

    Raises `ThreadBusyError` if another turn has the thread, or has answered the pause.
    """
    configurable = (config or {}).get("configurable") or {}
    thread = _thread_of(thread, configurable.get("thread_id"))
    run = Run(id=run_id or "", streams_calls=True)
    configurable = {**configurable, "thread_id": thread, agent.runs.key: run}
    if board is not None:
        if board_for(context, board, {"configurable": {BOARD: board}}).user != board.user:
            raise ConfigError('board= and the context\'s "board" are for different users. Give only one of them.')
        if context is None and agent.context_schema is None:
            context = {"board": board}
        configurable[BOARD] = board
    config = {**(config or {}), "configurable": configurable}
    graph_input: Any
    if question is None:
        graph_input = await _resume(agent, thread, decisions, pause, board_for(context, agent.board, config))
    else:
        graph_input = {"messages": [HumanMessage(question)]}

    # A small model's words are checked, and may be replaced, only once they are whole.
    modes: Any = ["values", "custom", "messages"] if stream and not agent.is_small else ["values", "custom"]
    state: Json = {}
    interrupts, replies = [], ReplyStream()
    parts: Any = agent.astream(graph_input, config, context=context, stream_mode=modes, version="v2")
    async with aclosing(parts):
        async for part in parts:
            data = part["data"]
            if part["type"] == "values":
                state = data if "messages" in data else state
                interrupts += part["interrupts"]
            elif part["type"] == "custom":
                if isinstance(data, Reasoning | ModelSilent | CallStarted | Progress | CallFinished):
                    yield data
            elif isinstance(data[0], AIMessage) and data[1]["langgraph_node"] == "model":
                for event in replies.events_for(data[0], data[1]["langgraph_step"]):
                    yield event

    pending, messages = waiting_requests(interrupts), state["messages"]
    structured = None if interrupts else state.get("structured_response")
    answer = "" if interrupts else answer_of(messages[-1], structured)
    if pending:
        yield Waiting(pending)
    elif rest := replies.rest_of(answer):
        yield Text(rest)
    calls = finished_calls(since_question(messages)[1])
    if structured is not None and isinstance(messages[-1], ToolMessage):
        # The value came as a call, which is the answer and not a tool's work.
        calls = [call for call in calls if call["name"] != messages[-1].name]
    limit = messages[-1].response_metadata.get(LIMIT)
    yield Outcome(answer, run.id, thread, calls, pending, limit, run.meter.total.usage, structured, agent.model_name)


async def run_turn(agent: Agent, question: str | None = None, **options: Any) -> Outcome:
    """Run a turn and return its `Outcome`, with no events. The options are those of `stream_turn`."""
    *_, outcome = [event async for event in stream_turn(agent, question, stream=False, **options)]
    assert isinstance(outcome, Outcome)
    return outcome


def _thread_of(given: str | None, configured: object) -> str:
    if given and configured is not None and str(configured) != given:
        raise ConfigError(f"thread= is {given!r} and the config's thread_id is {configured!r}. Give only one of them.")
    return given or (new_thread_id() if configured is None else str(configured))


async def _resume(
    agent: Agent, thread: str, decisions: Sequence[Decision | Any] | None, pause: str | None, board: Board
) -> Command[Any] | None:
    saved = await agent.asaved(thread, board)
    if saved is None:
        raise ThreadError(f"There is no thread {thread!r} to go on with. Ask a question to start one.")
    if decisions is None:
        return None
    return Command(resume=answers_for(thread, waiting_requests(saved.interrupts), decisions, pause))


def finished_calls(messages: Sequence[BaseMessage]) -> list[Json]:
    """Return the calls that have a result, as `Outcome.tool_calls` lists them."""
    calls: list[Json] = []
    turn: Mapping[str | None, Json] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            turn = {call["id"]: {"name": call["name"], "arguments": call["args"]} for call in message.tool_calls}
            calls += turn.values()
        elif isinstance(message, ToolMessage) and message.tool_call_id in turn:
            turn[message.tool_call_id]["is_error"] = message.status == "error"
    return [call for call in calls if "is_error" in call]

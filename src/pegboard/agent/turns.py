"""One turn of a conversation as plain events, for whatever shows it: a terminal, a page, a batch or a worker."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from pegboard.agent.approvals import answers_for, waiting_requests
from pegboard.agent.events import CallFinished, CallStarted, Event, Outcome, Progress, Reasoning, Text, Waiting
from pegboard.agent.graph import Agent
from pegboard.agent.limits import LIMIT
from pegboard.agent.messages import since_question
from pegboard.agent.runs import Run
from pegboard.board import Board, Decision
from pegboard.errors import ThreadError
from pegboard.store.records import new_thread_id
from pegboard.tools import Json

__all__ = [
    "CallFinished",
    "CallStarted",
    "Event",
    "Outcome",
    "Progress",
    "Reasoning",
    "Text",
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
    run_id: str | None = None,
    stream: bool = True,
) -> AsyncGenerator[Event, None]:
    """Run a turn, and end with its `Outcome`. Cancel the task or close the generator to stop it.

    Give a question; or `decisions`, one for each pending call; or neither, to go on after a crash. `pause` makes sure
    that decisions answer the pause that was shown. A tool's own `interrupt()` takes the value that it should return.
    `board` is a user's view. With `stream=False` the model is not asked to stream, and the answer is one `Text`.

    Raises `ThreadBusyError` if another turn has the thread, or has answered the pause.
    """
    thread = thread or new_thread_id()
    run = Run(id=run_id or "", streams_calls=True)
    config: RunnableConfig = {"configurable": {"thread_id": thread, agent.runs.key: run}}
    graph_input: Any
    if question is None:
        graph_input = await _resume(agent, thread, decisions, pause, board or agent.board)
    else:
        graph_input = {"messages": [HumanMessage(question)]}

    # A small model's words are checked, and may be replaced, only once they are whole.
    modes: Any = ["values", "custom", "messages"] if stream and not agent.is_small else ["values", "custom"]
    messages: Sequence[BaseMessage] = []
    interrupts = []
    streamed_step, streamed = None, ""
    parts: Any = agent.astream(
        graph_input, config, context={"board": board} if board else None, stream_mode=modes, version="v2"
    )
    async with aclosing(parts):
        async for part in parts:
            data = part["data"]
            if part["type"] == "values":
                messages = data.get("messages", messages)
                interrupts += part["interrupts"]
            elif part["type"] == "custom":
                if isinstance(data, Reasoning | CallStarted | Progress | CallFinished):
                    yield data
            elif isinstance(data[0], AIMessage) and data[1]["langgraph_node"] == "model" and (text := data[0].text):
                step = data[1]["langgraph_step"]
                # A chunk continues its reply. A whole message is shown unless it repeats what was just streamed.
                if step == streamed_step and isinstance(data[0], AIMessageChunk):
                    streamed += text
                    yield Text(text)
                elif (step, text) != (streamed_step, streamed):
                    yield Text(f"\n\n{text}" if streamed else text)
                    streamed_step, streamed = step, text

    pending = waiting_requests(interrupts)
    last = messages[-1]
    answer = "" if interrupts else str(last.text)
    if pending:
        yield Waiting(pending)
    elif answer and answer != streamed:
        # An answer that was cut off has gained a paragraph since it was streamed.
        yield Text("\n\n" + answer.removeprefix(f"{streamed}\n\n") if streamed else answer)
    calls = _finished_calls(since_question(messages)[1])
    yield Outcome(answer, run.id, thread, calls, pending, last.response_metadata.get(LIMIT))


async def run_turn(agent: Agent, question: str | None = None, **options: Any) -> Outcome:
    """Run a turn and return its `Outcome`, with no events. The options are those of `stream_turn`."""
    *_, outcome = [event async for event in stream_turn(agent, question, stream=False, **options)]
    assert isinstance(outcome, Outcome)
    return outcome


async def _resume(
    agent: Agent, thread: str, decisions: Sequence[Decision | Any] | None, pause: str | None, board: Board
) -> Command[Any] | None:
    saved = await agent.asaved(thread, board)
    if saved is None:
        raise ThreadError(f"There is no thread {thread!r} to go on with. Ask a question to start one.")
    if decisions is None:
        return None
    return Command(resume=answers_for(thread, waiting_requests(saved.interrupts), decisions, pause))


def _finished_calls(messages: Sequence[BaseMessage]) -> list[Json]:
    calls: list[Json] = []
    turn: Mapping[str | None, Json] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            turn = {call["id"]: {"name": call["name"], "arguments": call["args"]} for call in message.tool_calls}
            calls += turn.values()
        elif isinstance(message, ToolMessage) and message.tool_call_id in turn:
            turn[message.tool_call_id]["is_error"] = message.status == "error"
    return [call for call in calls if "is_error" in call]

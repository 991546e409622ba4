"""A board inside LangChain's agent."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    TracePolicy,
    omit_payload,
)
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime
from langgraph.types import Command

from pegboard.agent import approvals, requests, spans
from pegboard.agent.calls import Scene
from pegboard.agent.events import CallFinished, CallStarted
from pegboard.agent.history import last_turn, since_question
from pegboard.agent.limits import Limits
from pegboard.agent.models import context_window, is_small, takes_images
from pegboard.agent.models.failures import AsyncHandler, Handler
from pegboard.agent.notes import RUN, THREAD, BoardState, check_owner, new_run, new_thread
from pegboard.agent.order import Answer, Order
from pegboard.agent.places import as_mapping, board_for
from pegboard.agent.replies import failure, tidy, unanswered
from pegboard.agent.runs import Run, Runs
from pegboard.agent.suggestions import suggest
from pegboard.agent.summaries import size_of
from pegboard.agent.writes import delivered_in
from pegboard.board import Board
from pegboard.board.callers import Caller, run_async, run_sync
from pegboard.board.results import lost_secret
from pegboard.errors import ConfigError, ThreadError
from pegboard.store.records import new_run_id
from pegboard.tools import Json


class BoardMiddleware(AgentMiddleware[BoardState, Any, Any]):
    """Shows the model a board's tools and runs its calls, with approval, the journal and limits.

    Put it after middleware that sets the prompt or filters tools. With `pause=False` a write that needs a yes is
    refused where it would have interrupted the graph. A limit of None is no limit.
    """

    state_schema = BoardState
    # LangSmith has the same messages in the model's and the tool's own runs.
    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(
        self,
        board: Board,
        *,
        max_steps: int | None = 100,
        max_tool_calls: int | None = None,
        max_run_tokens: int | None = None,
        summarize: bool = True,
        pause: bool = True,
    ) -> None:
        if not isinstance(board, Board):
            raise ConfigError(f"Expected a Board, not a {type(board).__name__}. Other tools go in tools=[...].")
        self.board = board
        self.runs = Runs()
        self._limits = Limits(max_steps, max_tool_calls, max_run_tokens)
        self._summarize, self._pause = summarize, pause
        self.order = Order(board)
        self._shown: requests.Shown | None = None
        self.suggests = True
        """Off for a small model, whose own middleware chooses its tools."""
        spans.keep_secrets_from_langsmith()

    def tool_node(self, tools: Sequence[BaseTool] = ()) -> ToolNode:
        """A node for a graph of your own. It runs `tools`, and the board's in order and through the journal."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call)

    def before_agent(self, state: BoardState, runtime: Runtime[Any]) -> Json:
        return run_sync(partial(self._begin, state, runtime))

    async def abefore_agent(self, state: BoardState, runtime: Runtime[Any]) -> Json:
        return await run_async(partial(self._begin, state, runtime))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        return run_sync(partial(self._step, request, handler))

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: AsyncHandler
    ) -> Coroutine[Any, Any, ExtendedModelResponse[Any]]:
        # Not `async def`, which LangSmith's wrapper would send to a thread twice on every step, even when it is off.
        return run_async(partial(self._step, request, handler))

    def after_model(self, state: BoardState, runtime: Runtime[Any]) -> Json | None:
        return run_sync(partial(self._approve, state, runtime))

    async def aafter_model(self, state: BoardState, runtime: Runtime[Any]) -> Json | None:
        return await run_async(partial(self._approve, state, runtime))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]) -> Answer:
        return run_sync(partial(self._call, request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        return await run_async(partial(self._call, request, handler))

    async def _begin(self, state: BoardState, runtime: Runtime[Any], caller: Caller) -> Json:
        """Take in a new message."""
        try:
            scene = self._scene(state, runtime.context)
        except ThreadError:
            # LangGraph has saved the stranger's message already. The next node raises, once it is gone.
            last = state[THREAD]["question"]
            new = takewhile(lambda each: isinstance(each, HumanMessage) and each.id != last, state["messages"][::-1])
            return {"messages": [RemoveMessage(str(message.id)) for message in new]}

        update: Json = {}
        if repaired := await scene.with_every_result(caller):
            update["messages"] = [RemoveMessage(REMOVE_ALL_MESSAGES), *repaired]
        board, thread = scene.board, scene.thread.copy()
        run = scene.configurable.get(self.runs.key) or Run(new_run_id())
        question, _ = since_question(scene.messages)
        if question and question.id and question.id != thread["question"]:
            thread["question"] = question.id
            with run.span.as_current():
                text = await suggest(board, question.text, caller) if self.suggests else None
            if text:
                present = {message.id for message in scene.messages}
                kept = {id: earlier for id, earlier in thread["suggestions"].items() if id in present}
                thread["suggestions"] = {**kept, question.id: text}
        return {**update, THREAD: thread, RUN: new_run(run.id)}

    async def _step(
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, caller: Caller
    ) -> ExtendedModelResponse[Any]:
        """One request to the model."""
        scene = self._scene(request.state, request.runtime.context)
        saved = scene.thread
        scene.run = {**scene.run, "asking": {}, "decisions": {}}
        if arrived := delivered_in(last_turn(scene.messages)[1]):
            scene.thread = {**saved, "delivered": [*saved["delivered"], *arrived]}
        with self._join(scene) as run, run.span.as_current():
            if stop := self._limits.before_request(scene.run):
                response: ModelResponse[Any] = ModelResponse([stop])
            else:
                response = await self._ask(request, handler, scene, run, caller)
            reply, after = last_turn(response.result)
            run.answer = None  # Other middleware may have sent an earlier answer back to the model.
            if reply and (not reply.tool_calls or response.structured_response is not None):
                run.answer = str((after[-1] if after else reply).text)
        update = {RUN: scene.run} if scene.thread is saved else {RUN: scene.run, THREAD: scene.thread}
        return ExtendedModelResponse(response, Command(update=update))

    async def _ask(
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, scene: Scene, run: Run, caller: Caller
    ) -> ModelResponse[Any]:
        board, notes, window = scene.board, scene.run, context_window(request.model)
        own = requests.names_of(request.tools)
        if not is_small(request.model):
            offer, shown = await board.offer_to(caller), self._shown
            if shown is None or shown.offer is not offer:
                shown = self._shown = requests.Shown(offer)
            if self._summarize:
                scene.thread, notes["size"] = await requests.fit(request, shown, window, scene.thread, notes, caller)
            request = requests.build(request, shown, scene.thread)

        with spans.start_request(board.tracer, request, run.span) as span:
            response: ModelResponse[Any] = await _hand_on(handler, request, caller)
            reply, after = last_turn(response.result)
            if reply is None:
                return response
            before = response.result[: -1 - len(after)]
            if reply.id and any(reply.id == earlier.id for earlier in scene.messages):
                # It would replace the earlier turn, and its writes would pass for that turn's.
                reply = reply.model_copy(update={"id": new_run_id()})
            reply, mistakes = tidy(reply, board, own)
            spans.finish_request(span, reply)

        result: list[BaseMessage] = [*after, *mistakes]
        calls = unanswered(reply, result)
        notes["steps"] += 1
        notes["tool_calls"] += len(calls)
        # A turn cannot be summarised in part, so its results together get half of the window at most.
        notes["result_tokens"] = window // max(10, 2 * len(calls))
        notes["images"] = takes_images(request.model)
        if self._limits.max_run_tokens:
            usage = reply.usage_metadata
            notes["tokens"] += usage["total_tokens"] if usage else size_of([*request.messages, reply])
        if stop := self._limits.before_calls(notes):
            result += [*(failure(call, "Not run: the run reached its limit of tool calls.") for call in calls), stop]
        elif calls and self._pause and scene.place.saver and not board.calls.can_ask:
            notes["asking"] = await scene.questions([c for c in calls if c["name"] not in own], reply, caller)
        return replace(response, result=[*before, reply, *result])

    async def _approve(self, state: BoardState, runtime: Runtime[Any], caller: Caller) -> Json | None:
        """Pause once for all of the turn's calls that need a yes, before any call starts.

        What to ask was saved with the turn, so each decision meets its own call whatever has changed since.
        """
        try:
            scene = self._scene(state, runtime.context)
        except ThreadError:
            return None  # Raising here would keep the stranger's answer for the owner's next run. The next node raises.
        reply, after = last_turn(scene.messages)
        asking = scene.run["asking"]
        if not reply or not (ids := [str(call["id"]) for call in unanswered(reply, after) if call["id"] in asking]):
            return None
        actions = [asking[id] for id in ids]
        with self._join(scene):
            answers = approvals.pause(actions, await scene.changed(actions, caller))
        decisions = {
            id: {**answer, "for": [reply.id, action["name"]], "fingerprint": action["fingerprint"]}
            for id, action, answer in zip(ids, actions, answers, strict=True)
        }
        return {
            "messages": [approvals.with_edits(reply, decisions)],
            RUN: {**scene.run, "asking": {}, "decisions": decisions},
        }

    async def _call(self, request: ToolCallRequest, handler: Callable[..., Any], caller: Caller) -> Answer:
        """One tool call: the board's, or one of the agent's own tools, which LangChain runs as ever."""
        scene, call = self._scene(request.state, request.runtime.context), request.tool_call
        id, name, write = str(call["id"]), call["name"], request.runtime.stream_writer
        reply = last_turn(scene.messages)[0] or AIMessage("", tool_calls=[call], id=new_run_id())
        hand_on: Callable[[ToolCallRequest], Awaitable[Answer]] = partial(_hand_on, handler, caller=caller)

        async def work() -> Answer:
            if run.watched:
                write(CallStarted(id, name, call["args"]))
            if request.tool is None:
                return await hand_on(request.override(tool=scene.tool_for(request, reply, run.span)))
            with scene.board.tracer.tool_call(name, call["args"], call_id=id, parent=run.span) as span:
                lost = lost_secret(call["args"])
                answer = failure(call, f"{name} was not run. {lost}") if lost else await hand_on(request)
                span.finish(spans.as_result(answer))
            return answer

        with self._join(scene) as run:
            answer = await self.order.run(request, work, caller)
            if run.watched:
                result = spans.as_result(answer)
                write(CallFinished(id, name, call["args"], result.text, result.is_error))
        return answer

    def _scene(self, state: Any, context: Any) -> Scene:
        """Every node starts here, since a resumed run may start at any of them."""
        board, configurable = board_for(context, self.board), get_config()["configurable"]
        state = as_mapping(state)
        check_owner(state.get(THREAD), board.user, configurable.get("thread_id"))
        messages = state.get("messages", [])
        thread, run = state.get(THREAD) or new_thread(board.user, messages), state.get(RUN) or new_run("")
        return Scene(board, configurable, messages, thread, run)

    def _join(self, scene: Scene) -> AbstractContextManager[Run]:
        return self.runs.join(scene.run["id"], scene.configurable, scene.board, scene.messages)


async def _hand_on(handler: Callable[..., Any], request: object, caller: Caller) -> Any:
    return await handler(request) if caller.is_async else handler(request)

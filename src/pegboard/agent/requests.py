"""Building a model's request. Within a thread each one begins with the bytes of the one before, so caches hold."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM

from pegboard.agent import model_spans
from pegboard.agent.limits import tokens_used
from pegboard.agent.messages import last_turn, since_question, through_call_tool, with_notes
from pegboard.agent.models import context_window, wire
from pegboard.agent.models.chat_openai import with_lenient_tools
from pegboard.agent.models.failures import TooLongError
from pegboard.agent.models.silence import SilenceError
from pegboard.agent.models.supervision import asupervised, supervised
from pegboard.agent.node_context import NodeContext
from pegboard.agent.summaries import shortened, summarise, where_to_cut
from pegboard.agent.token_counts import room_for_history, size_at_most, size_of, size_of_tools, with_results_cut
from pegboard.board import Offer
from pegboard.board.sync_async import Caller
from pegboard.errors import RateLimitError
from pegboard.redaction.secrets import get_logger
from pegboard.tools import Json
from pegboard.tools.formats import count_tokens, export, tool_tokens
from pegboard.tracing import Span

log = get_logger(__name__)


class Shown:
    """An offer in the form that a request takes, made once."""

    def __init__(self, offer: Offer) -> None:
        self.offer = offer
        self.tools = {tool.name: export(tool, "openai") for tool in offer.tools}
        self.tokens = sum(map(tool_tokens, offer.tools)) + count_tokens(offer.instructions or "")

    def within(self, window: int) -> "Shown":
        """The search tools instead, if these would take more than half of the window."""
        crowded = self.tokens > window // 2 and not self.offer.searching
        return self._searching if crowded and self._searching.tokens < self.tokens else self

    @cached_property
    def _searching(self) -> "Shown":
        return Shown(self.offer.as_search())


def names_of(tools: list[BaseTool | Json]) -> set[str]:
    return {tool.get("function", tool).get("name") if isinstance(tool, dict) else tool.name for tool in tools}


def messages_of(request: ModelRequest[Any]) -> list[AnyMessage]:
    return [request.system_message, *request.messages] if request.system_message else request.messages


@dataclass
class RequestBuilder:
    """Makes one step's request, for what is known of the model so far. A new summary goes to the scene's notes."""

    given: ModelRequest[Any]
    scene: NodeContext
    lessons: wire.Adjustments
    run_span: Span
    caller: Caller
    summary_request: ModelRequest[Any] | None = None
    """The last request for a summary, which may be refused as too long like any other."""
    summary_failure: Exception | None = None

    @cached_property
    def window(self) -> int:
        assumed = context_window(self.given.model)
        return min(assumed, self.lessons.get("window", assumed), self.lessons.get("window_for_now", assumed))

    @cached_property
    def target(self) -> wire.Target:
        return wire.target_of(self.given.model, self.lessons)

    async def build(self, offered: Shown, *, shorten: bool) -> ModelRequest[Any]:
        """Add the board's tools, its instructions and its suggestions. The agent's own tool wins a clash of names."""
        given, shown, own = self.given, offered.within(self.window), names_of(self.given.tools)
        if shown is not offered:
            await self._suggest(shown.offer)
        tools = [*given.tools, *(tool for name, tool in shown.tools.items() if name not in own)]
        messages = await self._fitted(shown) if shorten else self._history()
        if shown.offer.searching:
            messages = through_call_tool(messages, own | shown.tools.keys())
        prompt = [given.system_message] if given.system_message else []
        messages = [*prompt, *messages, SystemMessage(shown.offer.instructions or "")]
        if wire.has_images(messages):  # Shrinking one would hold up an event loop.
            messages = await self.caller.block(wire.repair, messages, self.target, tools)
        else:
            messages = wire.repair(messages, self.target, tools)
        system = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
        messages = messages[1:] if system else messages
        return with_lenient_tools(given.override(tools=tools, messages=messages, system_message=system))

    def _history(self) -> list[AnyMessage]:
        thread = self.scene.thread
        return with_notes(shortened(self.given.messages, thread["summary"]), thread["suggestions"])

    async def _suggest(self, offer: Offer) -> None:
        scene, (question, _) = self.scene, since_question(self.given.messages)
        if question is None or question.id is None or question.id in scene.thread["suggestions"]:
            return
        if text := await scene.toolset.suggestions(question.text, self.caller, offer):
            scene.thread = {**scene.thread, "suggestions": {**scene.thread["suggestions"], question.id: text}}
            scene.run["size"] = 0

    async def _fitted(self, shown: Shown) -> list[AnyMessage]:
        """The history, with a new summary if it has outgrown the window."""
        given, run, history = self.given, self.scene.run, self._history()
        system = [given.system_message] if given.system_message else []
        tools = shown.tokens + size_of_tools(given.tools)
        reply, after = last_turn(history)
        # Only what is new is counted, so that a step's cost does not grow with the thread.
        size = run["size"] + size_at_most([reply, *after] if run["size"] and reply else history)
        if size > room_for_history(self.window, tools + size_at_most(system)):
            size = size_of(history)
        fixed = tools + size_of(system)
        if size > (room := room_for_history(self.window, fixed)) and await self._summarise(history, room):
            size = size_of(history := self._history())
        run["size"] = size
        # Past the room that is kept for the reply a request may still fit, unless one like it was refused.
        was_refused = self.window < context_window(given.model)
        if size > room and (was_refused or size + fixed > self.window):
            return with_results_cut(history, room)
        return history

    async def _summarise(self, history: list[AnyMessage], room: int) -> bool:
        if (cut := where_to_cut(history, room)) is None:
            return False
        thread = self.scene.thread
        old = wire.without_refused(shortened(self.given.messages, thread["summary"])[:cut], self.target)
        try:
            text = await summarise(old, self._ask, self.window, room)
        except (TooLongError, SilenceError, RateLimitError):
            raise
        except Exception as error:
            # The request may fit all the same. If the provider is at fault, that request will say how.
            log.warning("Could not summarise the conversation: %s", error)
            self.summary_failure = error
            return False
        kept = {message.id for message in history[cut:]}
        notes = {id: note for id, note in thread["suggestions"].items() if id in kept}
        self.scene.thread = {**thread, "summary": {"text": text, "until": str(history[cut].id)}, "suggestions": notes}
        return True

    async def _ask(self, prompt: str) -> AIMessage:
        model, messages = self.given.model, wire.repair([HumanMessage(prompt)], self.target)
        request = self.summary_request = self.given.override(messages=messages, system_message=None, tools=[])
        config: RunnableConfig = {"tags": [TAG_NOSTREAM], "metadata": {"lc_source": "summarization"}}
        with model_spans.start_request(self.scene.board.tracer, request, self.run_span) as span:
            if self.caller.is_async:
                reply = await asupervised(model, partial(model.ainvoke, messages, config))
            else:
                reply = supervised(model, partial(model.invoke, messages, config))
            model_spans.finish_request(span, reply)
        self.scene.run["tokens"] += tokens_used(messages, reply)
        return reply

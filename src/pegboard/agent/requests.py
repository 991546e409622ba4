"""Building a model's request, and fitting it to the context window.

Within a thread, each request begins with the bytes of the one before, so that providers' prompt caches hold.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM

from pegboard import _recorder
from pegboard.agent.limits import LimitReached
from pegboard.agent.messages import last_turn, since_question, through_call_tool, with_notes
from pegboard.agent.models import context_window, wire
from pegboard.agent.models.chat_openai import with_lenient_tools
from pegboard.agent.models.failures import TooLongError
from pegboard.agent.models.silence import SilenceError
from pegboard.agent.models.supervision import asupervised, supervised
from pegboard.agent.node_context import NodeContext
from pegboard.agent.request_listeners import recorded
from pegboard.agent.runs import Run
from pegboard.agent.summaries import summarise, where_to_cut, with_summary
from pegboard.agent.token_counts import room_for_history, size_at_most, size_of, size_of_tools, with_results_cut
from pegboard.board import Offer
from pegboard.board.sync_async import Caller
from pegboard.errors import ConfigError, RateLimitError
from pegboard.redaction.secrets import get_logger
from pegboard.tools import Json
from pegboard.tools.formats import count_tokens, export, tool_tokens

log = get_logger(__name__)


class ExportedOffer:
    """A board's offer with its tools in OpenAI's format and its size in tokens, which are worked out only once."""

    def __init__(self, offer: Offer) -> None:
        self.offer = offer
        self.tools = {tool.name: export(tool, "openai") for tool in offer.tools}
        self.tokens = sum(map(tool_tokens, offer.tools)) + count_tokens(offer.instructions or "")

    def within(self, window: int) -> "ExportedOffer":
        """Return this offer, or the search tools if it would take more than half of the window and they are smaller."""
        crowded = self.tokens > window // 2 and not self.offer.searching
        return self._searching if crowded and self._searching.tokens < self.tokens else self

    @cached_property
    def _searching(self) -> "ExportedOffer":
        return ExportedOffer(self.offer.as_search())


def tool_names(tools: list[BaseTool | Json]) -> set[str]:
    """Return the names of a request's tools, whichever form they have."""
    return {tool.get("function", tool).get("name") if isinstance(tool, dict) else tool.name for tool in tools}


def messages_of(request: ModelRequest[Any]) -> list[AnyMessage]:
    """Return a request's messages, with its system message first."""
    return [request.system_message, *request.messages] if request.system_message else request.messages


async def ask(
    request: ModelRequest[Any], send: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]], caller: Caller
) -> ModelResponse[Any]:
    """Send a request, by way of the test's recording if one is open."""
    return await (_recorder.current.ask(request, send, caller) if _recorder.current else send(request))


@dataclass
class RequestBuilder:
    """Builds one step's request, with the adjustments known so far. A new summary is saved in `node.thread`."""

    original: ModelRequest[Any]
    node: NodeContext
    adjustments: wire.Adjustments
    run: Run
    caller: Caller
    summary_request: ModelRequest[Any] | None = None
    """The last request for a summary, which may be refused as too long like any other."""
    summary_failure: Exception | None = None

    @cached_property
    def window(self) -> int:
        """The model's context window in tokens, narrowed by what refusals have shown."""
        assumed = context_window(self.original.model)
        return min(assumed, self.adjustments.get("window", assumed), self.adjustments.get("window_for_now", assumed))

    @cached_property
    def target(self) -> wire.Target:
        """The rules that the model's provider has for a request."""
        return wire.target_of(self.original.model, self.adjustments)

    async def build(self, full_offer: ExportedOffer, *, shorten: bool) -> ModelRequest[Any]:
        """Return the request with the board's tools, instructions and suggestions, repaired for the provider.

        With `shorten`, a history that is too long is summarised or cut. The agent's own tool wins a clash of names.
        """
        original, exported, own = self.original, full_offer.within(self.window), tool_names(self.original.tools)
        if exported is not full_offer:
            await self._suggest(exported.offer)
        tools = [*original.tools, *(tool for name, tool in exported.tools.items() if name not in own)]
        messages = await self._fitted(exported) if shorten else self._history()
        if exported.offer.searching:
            messages = through_call_tool(messages, own | exported.tools.keys())
        prompt = [original.system_message] if original.system_message else []
        messages = [*prompt, *messages, SystemMessage(exported.offer.instructions or "")]
        if wire.has_images(messages):  # Scaling an image down would block an event loop.
            messages = await self.caller.block(wire.repair, messages, self.target, tools)
        else:
            messages = wire.repair(messages, self.target, tools)
        system = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
        messages = messages[1:] if system else messages
        return with_lenient_tools(original.override(tools=tools, messages=messages, system_message=system))

    def _history(self) -> list[AnyMessage]:
        thread = self.node.thread
        return with_notes(with_summary(self.original.messages, thread["summary"]), thread["suggestions"])

    async def _suggest(self, offer: Offer) -> None:
        node, (question, _) = self.node, since_question(self.original.messages)
        if question is None or question.id is None or question.id in node.thread["suggestions"]:
            return
        if text := await node.toolset.suggestions(question.text, self.caller, offer):
            node.thread = {**node.thread, "suggestions": {**node.thread["suggestions"], question.id: text}}
            node.run["size"] = 0

    async def _fitted(self, exported: ExportedOffer) -> list[AnyMessage]:
        """Return the history, summarised or cut if it has outgrown the window."""
        original, run, history = self.original, self.node.run, self._history()
        system = [original.system_message] if original.system_message else []
        tools = exported.tokens + size_of_tools(original.tools)
        reply, after = last_turn(history)
        # Only what is new is counted, so that a step's cost does not grow with the thread.
        size = run["size"] + size_at_most([reply, *after] if run["size"] and reply else history)
        if size > room_for_history(self.window, tools + size_at_most(system)):
            size = size_of(history)
        fixed = tools + size_of(system)
        if size > (room := room_for_history(self.window, fixed)) and await self._summarise(history, room):
            size = size_of(history := self._history())
        run["size"] = size
        # A history that only eats into the reply's room is sent whole, unless the provider has refused one like it.
        was_refused = self.window < context_window(original.model)
        if size > room and (was_refused or size + fixed > self.window):
            return with_results_cut(history, room)
        return history

    async def _summarise(self, history: list[AnyMessage], room: int) -> bool:
        if (cut := where_to_cut(history, room)) is None:
            return False
        thread = self.node.thread
        old = wire.without_refused(with_summary(self.original.messages, thread["summary"])[:cut], self.target)
        try:
            text = await summarise(old, self._request_summary, self.window, room)
        except (TooLongError, SilenceError, RateLimitError, LimitReached, ConfigError):
            raise
        except Exception as error:
            # Go on without a summary: the request may still fit, and if the provider is down it will report that.
            log.warning("Could not summarise the conversation: %s", error)
            self.summary_failure = error
            return False
        kept = {message.id for message in history[cut:]}
        notes = {id: note for id, note in thread["suggestions"].items() if id in kept}
        self.node.thread = {**thread, "summary": {"text": text, "until": str(history[cut].id)}, "suggestions": notes}
        return True

    async def _request_summary(self, prompt: str) -> AIMessage:
        messages = wire.repair([HumanMessage(prompt)], self.target)
        request = self.summary_request = self.original.override(messages=messages, system_message=None, tools=[])
        with recorded(request, self.run.meter, self.node.board.tracer, self.run.span) as exchange:
            exchange.request.span.set(purpose="summary")
            reply = cast(AIMessage, (await ask(request, self._send_summary, self.caller)).result[0])
            exchange.finish(reply)
        return reply

    async def _send_summary(self, request: ModelRequest[Any]) -> ModelResponse[Any]:
        model, messages = request.model, request.messages
        config: RunnableConfig = {"tags": [TAG_NOSTREAM], "metadata": {"lc_source": "summarization"}}
        if self.caller.is_async:
            return ModelResponse([await asupervised(model, partial(model.ainvoke, messages, config))])
        return ModelResponse([supervised(model, partial(model.invoke, messages, config))])

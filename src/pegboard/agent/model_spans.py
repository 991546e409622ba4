"""Recording LangChain's model requests and tool results: each request gets a span, and is counted once."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from pegboard.agent.meter import Meter, Spend
from pegboard.agent.models.identity import name_of, provider_of
from pegboard.agent.token_counts import size_of, size_of_tools
from pegboard.store.prices import Tokens, price_of
from pegboard.tools import Json, ToolResult
from pegboard.tracing import ModelSpan, Span, Tracer

_ROLES = {"human": "user", "ai": "assistant"}


class ModelId(NamedTuple):
    """The names by which a model is traced and priced."""

    provider: str
    name: str

    @classmethod
    def of(cls, model: BaseChatModel) -> "ModelId":
        """Return a model's names. Its class's name stands in for one that it lacks."""
        kind = type(model).__name__
        return cls(provider_of(model) or kind.removeprefix("Chat").lower(), name_of(model) or kind)


class RecordedRequest:
    """One request to a model. Tell it how the request ended, with `answered` or `failed`, and then end its span."""

    def __init__(
        self, model: ModelId, messages: Sequence[BaseMessage], meter: Meter, tracer: Tracer, parent: Span
    ) -> None:
        self.model, self._messages, self._meter = model, messages, meter
        self.span = ModelSpan()
        if parent.recording:
            self.span = tracer.model_request(
                model.name, model.provider, lambda: messages, parent=parent, convert=_plain
            )
        self._is_counted = False
        self._usage: Json = {}
        self.caches_for_an_hour = False
        """Whether the request asks for the longer cache. LangChain does not report that for a streamed reply."""
        self.tools: Sequence[Any] = ()
        """The tools that the request offers, which an estimate of its size includes."""
        self._started = time.time()
        self._streamed: list[str] = []

    def went_to(self, model: ModelId) -> None:
        """Record that middleware sent the request to another model."""
        self.model, self.span.name = model, f"chat {model.name}"
        self.span.set(**{"gen_ai.provider.name": model.provider, "gen_ai.request.model": model.name})

    def streamed(self, text: str) -> None:
        """Record a piece of the reply, which is kept in case the rest never comes."""
        self.span.first_token()
        self._streamed.append(text)

    def answered(self, reply: AIMessage, *, is_free: bool = False) -> None:
        """Record the reply. A later call replaces what the span shows of it, and counts nothing again."""
        if not self._is_counted:
            self._count(Tokens() if is_free else _tokens_of(reply, self.caches_for_an_hour), reply)
        self._show(reply)

    def failed(self, error: BaseException) -> None:
        """Record an error or a cancellation. A request that was refused is free; one that was cut short is unknown."""
        self.span.fail(error)
        if not self._is_counted:
            so_far = AIMessage("".join(self._streamed))
            self._count(None if self._streamed or _was_cut_short(error) else Tokens(), so_far)
            self._show(so_far if so_far.content else None)

    def _count(self, tokens: Tokens | None, reply: AIMessage) -> None:
        self._is_counted = True
        if tokens is None:
            self._meter.add(self._estimate(reply))
            return
        cost = price_of(*self.model, tokens, self._started)
        self._meter.add(Spend(1, tokens.input, tokens.output, tokens.cached, cost or 0.0, unpriced=int(cost is None)))
        self._usage = {
            "input_tokens": tokens.input,
            "output_tokens": tokens.output,
            "cached_tokens": tokens.cached,
            "cache_write_tokens": tokens.written or None,
        }
        self.span.set(cost=cost)

    def _show(self, reply: AIMessage | None) -> None:
        if reply is None:
            self.span.finish(**self._usage)
        elif self.span.recording:
            calls = [dict(call) for call in (*reply.tool_calls, *reply.invalid_tool_calls)]
            self.span.finish(text=reply.text, reasoning=reasoning_of(reply), tool_calls=calls, **self._usage)

    def _estimate(self, reply: AIMessage) -> Spend:
        """Return the spend of a request that has no usage. Counting tokens is slow, so it is done only for a limit."""
        tokens = Tokens()
        if self._meter.has_limit:
            tokens = Tokens(size_of(self._messages) + size_of_tools(self.tools), size_of([reply]))
        cost = price_of(*self.model, tokens, self._started)
        return Spend(
            1, unpriced=int(cost is None), unreported=1, estimated_tokens=sum(tokens), estimated_cost=cost or 0.0
        )


def reasoning_of(reply: AIMessage) -> str:
    """Return the text of a reply's reasoning blocks."""
    blocks = reply.content_blocks if reply.additional_kwargs or not isinstance(reply.content, str) else []
    return "\n".join(block.get("reasoning") or "" for block in blocks if block["type"] == "reasoning")


def as_result(answer: object) -> ToolResult:
    """Convert a LangChain tool's output to a result, with only what traces and events show."""
    if not isinstance(answer, ToolMessage):
        return ToolResult.of("(an update to the graph's state)")
    return ToolResult.error(answer.text) if answer.status == "error" else ToolResult.of(answer.text)


def _tokens_of(reply: AIMessage, caches_for_an_hour: bool) -> Tokens | None:
    """Return the tokens that a reply was billed for, or None if it does not say."""
    usage: Mapping[str, Any] = reply.usage_metadata or {}
    if usage.get("total_cost") == 0:  # This is how LangChain marks a reply from its own cache.
        return Tokens()
    if not (usage.get("input_tokens") or usage.get("output_tokens")):  # Some servers send zeros in place of nothing.
        return None
    details = usage.get("input_token_details", {})

    def total(*endings: str) -> int:
        # LangChain reports a token under just one key, which for OpenAI may begin with the service tier.
        return sum(count or 0 for key, count in details.items() if key.endswith(endings))

    written = total("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
    for_an_hour = total("ephemeral_1h_input_tokens") + (total("cache_creation") if caches_for_an_hour else 0)
    return Tokens(usage["input_tokens"], usage["output_tokens"], total("cache_read"), written, for_an_hour)


def _was_cut_short(error: BaseException | None) -> bool:
    """Return whether the provider may have worked on a failed request: it was cancelled, timed out or broke off."""
    if error is None:
        return False
    # The classes are compared by name, since each provider's SDK has its own.
    name = type(error).__name__
    is_late = name in ("SilenceError", "TimeoutError", "ReadTimeout", "ReadError", "RemoteProtocolError")
    is_cut = isinstance(error, IncompleteStreamError) or not isinstance(error, Exception)
    return is_late or is_cut or _was_cut_short(error.__cause__)


def _plain(message: BaseMessage) -> Json:
    plain: Json = {"role": _ROLES.get(message.type, message.type), "content": message.content}
    if isinstance(message, AIMessage):
        plain |= {"content": message.text, "tool_calls": message.tool_calls}
    elif isinstance(message, ToolMessage):
        plain["tool_call_id"] = message.tool_call_id
    return plain

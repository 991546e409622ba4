"""Recording LangChain's model requests and tool results in trace spans."""

from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.config import get_config

from pegboard.agent.models.identity import provider_of
from pegboard.tools import Json, ToolResult
from pegboard.tracing import ModelSpan, Span, Tracer

_ROLES = {"human": "user", "ai": "assistant"}
# LangChain reports each write to a provider's cache under just one of these keys, so they can be summed.
_CACHE_WRITES = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


def model_name(model: BaseChatModel) -> str:
    """Return the name under which a model appears in traces."""
    return str(getattr(model, "model_name", None) or getattr(model, "model", None) or type(model).__name__)


def start_request(tracer: Tracer, request: ModelRequest[Any], run: Span) -> ModelSpan:
    """Start the span of a model request, under the run's span."""
    if not run.recording:
        return ModelSpan()
    system = [request.system_message] if request.system_message else []
    provider = provider_of(request.model) or type(request.model).__name__.removeprefix("Chat").lower()
    span = tracer.model_request(
        model_name(request.model), provider, lambda: [*system, *request.messages], parent=run, convert=_plain
    )
    # With no other handler the model will not stream, so there is no first token to time. The manager belongs to
    # this node, so the handler need not be removed.
    if isinstance(callbacks := get_config().get("callbacks"), BaseCallbackManager) and callbacks.handlers:
        callbacks.add_handler(_FirstToken(span))
    return span


def reasoning_of(reply: AIMessage) -> str:
    """Return the text of a reply's reasoning blocks."""
    blocks = reply.content_blocks if reply.additional_kwargs or not isinstance(reply.content, str) else []
    return "\n".join(block.get("reasoning") or "" for block in blocks if block["type"] == "reasoning")


def finish_request(span: ModelSpan, reply: AIMessage) -> None:
    """End the span of a model request with the reply and its token counts."""
    if not span.recording:
        return
    usage: Any = reply.usage_metadata or {}
    details = usage.get("input_token_details", {})
    span.finish(
        text=reply.text,
        reasoning=reasoning_of(reply),
        tool_calls=[dict(call) for call in reply.tool_calls],
        input_tokens=usage.get("input_tokens"),
        output_tokens=usage.get("output_tokens"),
        cached_tokens=details.get("cache_read"),
        cache_write_tokens=sum(details.get(key) or 0 for key in _CACHE_WRITES) or None,
    )


class _FirstToken(BaseCallbackHandler):
    run_inline = True
    ignore_chain = True

    def __init__(self, span: ModelSpan) -> None:
        self._span = span

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Without this, LangChain would turn the whole request into a string for `on_llm_start`."""

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        self._span.first_token()


def _plain(message: BaseMessage) -> Json:
    plain: Json = {"role": _ROLES.get(message.type, message.type), "content": message.content}
    if isinstance(message, AIMessage):
        plain |= {"content": message.text, "tool_calls": message.tool_calls}
    elif isinstance(message, ToolMessage):
        plain["tool_call_id"] = message.tool_call_id
    return plain


def as_result(answer: object) -> ToolResult:
    """Convert a LangChain tool's output to a result, with only what traces and events show."""
    if not isinstance(answer, ToolMessage):
        return ToolResult.of("(an update to the graph's state)")
    return ToolResult.error(answer.text) if answer.status == "error" else ToolResult.of(answer.text)

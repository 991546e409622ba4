"""The repairs that each wire format needs, as one pure function for each.

How a message is repaired depends only on those before it. A longer history therefore starts in the same way, which
keeps providers' prompt caches valid.
"""

from collections.abc import Callable, Iterable

from langchain_core.messages import AnyMessage

from pegboard.agent.models.identity import WireFormat
from pegboard.agent.models.wire import calls, content, images, reasoning, roles
from pegboard.agent.models.wire.images import MEGABYTE, ImageLimits
from pegboard.agent.models.wire.refusals import without_refused
from pegboard.agent.models.wire.target import Target

Messages = list[AnyMessage]

# Claude accepts 8,000 pixels a side, but only 2,000 once a request has more than 20 images. Always using the lower
# limit keeps earlier images from changing in the middle of a thread.
_CLAUDE_IMAGES = ImageLimits(number=100, side=2000, each=5 * MEGABYTE, together=24 * MEGABYTE)


def repair(history: Iterable[AnyMessage], target: Target, tools: reasoning.Tools = ()) -> Messages:
    """Return the history in a form that `target` accepts alongside `tools`. Any system message comes first."""
    messages = roles.one_system_message(content.plain(without_refused(history, target)))
    if target.format is None:
        return calls.paired(messages, target)
    messages = calls.paired(reasoning.portable(messages, target), target)
    if target.single_calls:
        messages = calls.one_in_a_turn(messages)
    messages = _FORMATS[target.format](messages, target)
    if target.no_system_role:
        messages = roles.without_system_role(messages)
    return reasoning.without_stale_thinking(messages, target, tools)


def _chat_completions(messages: Messages, target: Target) -> Messages:
    messages = images.within_limits(messages, target, _CLAUDE_IMAGES if target.is_claude else ImageLimits(number=50))
    messages = roles.alternating(images.out_of_results(messages), strict=True)
    return reasoning.with_required_fields(messages, target)


def _responses(messages: Messages, target: Target) -> Messages:
    messages = images.within_limits(
        messages, target, ImageLimits(number=500, each=20 * MEGABYTE, together=45 * MEGABYTE)
    )
    # The Responses API accepts roles in any order, but not an empty input.
    return messages or roles.alternating(messages, strict=False)


def _anthropic(messages: Messages, target: Target) -> Messages:
    messages = images.within_limits(messages, target, _CLAUDE_IMAGES)
    return roles.alternating(images.out_of_results(messages, errors_only=True), strict=False)


def _gemini(messages: Messages, target: Target) -> Messages:
    messages = images.within_limits(messages, target, ImageLimits(number=3000, each=7 * MEGABYTE))
    return roles.alternating(images.out_of_results(messages), strict=True)


def _bedrock(messages: Messages, target: Target) -> Messages:
    messages = images.within_limits(messages, target, ImageLimits(number=20))
    # Bedrock's models other than Claude refuse a turn that holds anything but tool results.
    messages = images.out_of_results(messages, errors_only=target.is_claude)
    return roles.alternating(messages, strict=not target.is_claude)


def _ollama(messages: Messages, target: Target) -> Messages:
    messages = images.within_limits(messages, target, ImageLimits(number=20))
    return roles.alternating(images.out_of_results(messages), strict=True)


_FORMATS: dict[WireFormat, Callable[[Messages, Target], Messages]] = {
    "chat": _chat_completions,
    "responses": _responses,
    "anthropic": _anthropic,
    "google": _gemini,
    "bedrock": _bedrock,
    "ollama": _ollama,
}

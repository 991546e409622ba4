"""Working out from a provider's refusal which rule the request broke, and what to change."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from pegboard.agent.models.wire.content import blocks_of, changed, compact, is_media, is_system, text_block
from pegboard.agent.models.wire.target import Adjustments, Target

_IMAGE_COUNT = re.compile(
    r"(?:at most|up to|more than|maximum of) (\d+) image|too many images\D*\d+ > (\d+)|maximum allowed of (\d+)"
)
_NO_IMAGES = re.compile(
    r"image_url.{0,20}(only supported|expected .text)|not a multimodal|content must be a string"
    r"|(not|n't|no endpoints found that) support.{0,12} (image|vision)(?!.(url|format|type))"
    r"|(image input|images|vision)s? (is |are )?not (supported|enabled)|required for image input"
)
_ABOUT_MEDIA = re.compile(
    r"\b(image|file|pdf|document|audio|video|mime)(s?\b|_)|downloading|content (type|must be|block)"
)
_FILTERED = re.compile(
    r"content.(filter|management policy|policy|exists risk)|flagged|inappropriate content|data_inspection_failed"
    r"|sensitive (content|words)|considered high risk"
)
_UNKNOWN_FIELD = re.compile(r"unsupported|not (permitted|allowed|supported)|extra_forbidden|unrecognized|unknown")
_BAD_REASONING = re.compile(
    r"invalid .?signature|(corrupted|invalid) thought.signature|thought.signature is not valid|encrypted.content"
    r"|thinking.{0,40}cannot be modified|without its required (following|.reasoning.) item"
    r"|item with id .{1,100} not found|invalid .input\[\d+\]\.id"
)
_NO_SYSTEM_ROLE = re.compile(
    r"system (role|messages?) (is |are )?not supported|developer instruction is not enabled"
    r"|(not|n't) support .?system\b|only user and assistant roles"
)

_NO_MEDIA = "[A file or image is left out: the provider refused a request that held it.]"
_WITHHELD = "[This is left out: the provider refused a request that held it.]"


def adjustments_for(refusal: str, history: Sequence[AnyMessage], known: Adjustments) -> Adjustments:
    """Return the adjustments that a refusal's message calls for, given those that are already `known`.

    The result is empty if the refusal is not about the history.
    """
    error_text = refusal.lower()
    if "image" in error_text and (count := _IMAGE_COUNT.search(error_text)):
        return {"most_images": int(next(filter(None, count.groups())))}
    if _NO_IMAGES.search(error_text) and known.get("most_images") != 0:
        return {"most_images": 0}
    if re.search(r"tool call ids? (was|should be|must be).*\b9\b", error_text):
        return {"short_ids": True}
    if re.search(r"reasoning_content.*(passed back|is missing)|missing .?reasoning_content", error_text):
        return {"needs_reasoning": True}
    if re.search(r"missing a .?thought_signature", error_text):
        return {"needs_signatures": True}
    if re.search(r"only supports? (a )?single tool.call|only one tool.call", error_text):
        return {"single_calls": True}
    if _NO_SYSTEM_ROLE.search(error_text):
        return {"no_system_role": True}
    if _BAD_REASONING.search(error_text) and history and history[-1].id:
        return {"reasoning_after": history[-1].id}
    if re.search(r"reasoning(?![_.]effort)", error_text) and _UNKNOWN_FIELD.search(error_text):
        return {"refuses_reasoning": True, "needs_reasoning": False}
    return _content_to_leave_out(error_text, history, known)


def suspect_messages(history: Sequence[AnyMessage]) -> list[list[str]]:
    """Return groups of ids of the messages that may have caused a thread's last request to fail, likeliest first.

    The first group is the messages that the model never answered, and the second is its last reply. Everything before
    those was accepted once. The new question is never a suspect.
    """
    if not (history and isinstance(history[-1], HumanMessage)):
        return []
    earlier = [each for each in reversed(history[:-1]) if not is_system(each)]
    unanswered = list(takewhile(lambda each: not isinstance(each, AIMessage), earlier))
    reply = earlier[len(unanswered) : len(unanswered) + 1]
    return [[each.id for each in group if each.id] for group in (unanswered, reply)] if unanswered else []


def withhold_more(history: Sequence[AnyMessage], known: Adjustments) -> Adjustments:
    """Return adjustments that withhold the next group of suspect messages, or none if all are withheld already."""
    withheld = set(known.get("withheld", []))
    ids = next((group for group in suspect_messages(history) if not withheld.issuperset(group)), None)
    return {"withheld": sorted({*withheld, *ids})} if ids else {}


def without_refused(messages: Iterable[AnyMessage], target: Target) -> list[AnyMessage]:
    """Put a note in place of the content that this provider has refused, and would refuse in every later request."""
    if not (target.withheld or target.without_media):
        return list(messages)
    result: list[AnyMessage] = []
    for message in messages:
        if message.id in target.withheld and isinstance(message, AIMessage):
            calls = [{**call, "args": {}} for call in message.tool_calls]
            message = AIMessage(_WITHHELD, tool_calls=calls, id=message.id)
        elif message.id in target.withheld:
            message = changed(message, content=_WITHHELD)
        elif message.id in target.without_media:
            blocks = [text_block(_NO_MEDIA) if is_media(block) else block for block in blocks_of(message)]
            message = changed(message, content=compact(blocks))
        result.append(message)
    return result


def _content_to_leave_out(error_text: str, history: Sequence[AnyMessage], known: Adjustments) -> Adjustments:
    """Return adjustments that leave out filtered text or refused media.

    The newest question is never changed. If that is what was refused, the user needs to see the error.
    """
    question_index = next(
        (index for index in reversed(range(len(history))) if isinstance(history[index], HumanMessage)), 0
    )
    if _FILTERED.search(error_text):
        return withhold_more(history, known)
    if _ABOUT_MEDIA.search(error_text):
        others = [*history[:question_index], *history[question_index + 1 :]]
        ids = [each.id for each in others if each.id and any(map(is_media, blocks_of(each)))]
        return {"without_media": ids} if ids else {}
    return {}

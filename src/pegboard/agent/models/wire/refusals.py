"""Reading a provider's refusal for the rule that the request broke."""

import re
from collections.abc import Sequence

from langchain_core.messages import AnyMessage

from pegboard.agent.models.wire.target import Lessons

_IMAGE_COUNT = re.compile(
    r"(?:at most|up to|more than|maximum of) (\d+) image|too many images\D*\d+ > (\d+)|maximum allowed of (\d+)"
)
_NO_IMAGES = re.compile(
    r"image_url.{0,20}(only supported|expected)|not a multimodal|content must be a string|required for image input"
    r"|(not|n't|no endpoints found that) support.{0,12} (image|vision)|(image|vision).{0,20} not (supported|enabled)"
)
_UNKNOWN_FIELD = re.compile(r"unsupported|not (permitted|allowed|supported)|extra_forbidden|unrecognized|unknown")
_BAD_REASONING = re.compile(
    r"invalid .?signature|(corrupted|invalid) thought.signature|thought.signature is not valid|encrypted.content"
    r"|thinking.{0,40}cannot be modified|without its required (following|.reasoning.) item"
)


def lesson_from(refusal: str, history: Sequence[AnyMessage]) -> Lessons:
    """What to do differently, or nothing if the refusal is not about the form of the history."""
    said = refusal.lower()
    if "image" in said and (count := _IMAGE_COUNT.search(said)):
        return {"most_images": int(next(filter(None, count.groups())))}
    if _NO_IMAGES.search(said):
        return {"most_images": 0}
    if re.search(r"tool call ids? (was|should be|must be).*\b9\b", said):
        return {"short_ids": True}
    if re.search(r"reasoning_content.*(passed back|is missing)|missing .?reasoning_content", said):
        return {"needs_reasoning": True}
    if re.search(r"missing a .?thought_signature", said):
        return {"needs_signatures": True}
    if _BAD_REASONING.search(said) and history and history[-1].id:
        return {"reasoning_after": history[-1].id}
    if re.search(r"reasoning(?![_.]effort)", said) and _UNKNOWN_FIELD.search(said):
        return {"refuses_reasoning": True, "needs_reasoning": False}
    return {}

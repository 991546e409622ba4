"""Rewriting any history into one that a model's provider accepts. The stored thread is never changed.

`target_of` works out a provider's rules, `repair` applies them, and `adjustments_for` learns more from a refusal.
"""

from pegboard.agent.models.wire.content import is_media, is_system
from pegboard.agent.models.wire.formats import repair
from pegboard.agent.models.wire.images import has_images
from pegboard.agent.models.wire.reasoning import stamp_origin
from pegboard.agent.models.wire.refusals import adjustments_for, suspect_messages, withhold_more, without_refused
from pegboard.agent.models.wire.target import THREAD_ADJUSTMENTS, Adjustments, Target, target_of

__all__ = [
    "THREAD_ADJUSTMENTS",
    "Adjustments",
    "Target",
    "adjustments_for",
    "has_images",
    "is_media",
    "is_system",
    "repair",
    "stamp_origin",
    "suspect_messages",
    "target_of",
    "withhold_more",
    "without_refused",
]

"""From any history to one that a model's provider accepts. The stored thread is never changed."""

from pegboard.agent.models.wire.content import is_media, is_system
from pegboard.agent.models.wire.formats import repair
from pegboard.agent.models.wire.images import has_images
from pegboard.agent.models.wire.reasoning import stamp
from pegboard.agent.models.wire.refusals import lesson_from, suspects, withhold_more, without_refused
from pegboard.agent.models.wire.target import ABOUT_ONE_THREAD, Lessons, Target, target_of

__all__ = [
    "ABOUT_ONE_THREAD",
    "Lessons",
    "Target",
    "has_images",
    "is_media",
    "is_system",
    "lesson_from",
    "repair",
    "stamp",
    "suspects",
    "target_of",
    "withhold_more",
    "without_refused",
]

"""From any history to one that a model's provider accepts. The stored thread is never changed."""

from pegboard.agent.models.wire.content import is_system
from pegboard.agent.models.wire.formats import repair
from pegboard.agent.models.wire.images import has_images
from pegboard.agent.models.wire.reasoning import stamp
from pegboard.agent.models.wire.refusals import lesson_from
from pegboard.agent.models.wire.target import Lessons, Target, target_of

__all__ = ["Lessons", "Target", "has_images", "is_system", "lesson_from", "repair", "stamp", "target_of"]

"""Chat models by name, and what each kind needs around it."""

from pegboard.agent.models.middleware import model_middleware
from pegboard.agent.models.providers import load_model
from pegboard.agent.models.traits import context_window, is_small

__all__ = ["context_window", "is_small", "load_model", "model_middleware"]

"""Testing an agent with no provider: a model that follows a script, and runs that are recorded and replayed."""

from pegboard.errors import ReplayError
from pegboard.testing.recorder import recording
from pegboard.testing.scripted import Request, ScriptedModel, call, say

__all__ = ["ReplayError", "Request", "ScriptedModel", "call", "recording", "say"]

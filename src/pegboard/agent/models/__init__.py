"""Chat models: loading one by name, talking to its provider, and working around that provider's quirks.

`providers` turns `provider:name` into a model. `wire` rewrites a history so that the provider accepts it, the parsers
read what comes back, and `failures` turns a provider's error into one line that names the fix.
"""

from pegboard.agent.models.middleware import model_middleware
from pegboard.agent.models.providers import load_model
from pegboard.agent.models.traits import context_window, is_small

__all__ = ["context_window", "is_small", "load_model", "model_middleware"]

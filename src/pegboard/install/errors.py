"""The exceptions that planning and saving an install raise."""

from pegboard.errors import ConfigError


class CannotMove(Exception):
    """A server must stay where it is. The message is the reason, which the plan shows in a note."""


class ChangedError(ConfigError):
    """Another program changed a file after it was read."""

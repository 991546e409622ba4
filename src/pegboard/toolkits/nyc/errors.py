"""The error that every part of the `nyc` toolkit raises."""

from pegboard.toolkits.serving import ToolkitError


class NycError(ToolkitError):
    """A question about the city has no answer, or its data could not be loaded."""

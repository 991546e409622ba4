"""New York City: addresses, police precincts and public restrooms."""

from pegboard.toolkits.nyc.server import build

__all__ = ["build"]

"""The `nyc` toolkit: New York City's addresses, police precincts and public restrooms."""

from pegboard.toolkits.nyc.loading import update
from pegboard.toolkits.nyc.server import build

__all__ = ["build", "update"]

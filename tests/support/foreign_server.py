"""One small server for frameworks in environments of their own: `python foreign_server.py MODULE`."""

import importlib
import itertools
import sys

server = importlib.import_module(sys.argv[1]).FastMCP("foreign")
numbers = itertools.count(1)


@server.tool()
def count(step: int) -> str:
    """Count on."""
    return str(next(numbers) * step)


server.run()

"""The `text` toolkit."""

import regex
from mcp.server import MCPServer

from pegboard.toolkits.serving import Result, make_server


class Text(Result):
    result: str

    def as_text(self) -> str:
        return self.result


def uppercase(text: str) -> Text:
    """Convert text to uppercase (capital letters)."""
    return Text(result=text.upper())


def reverse(text: str) -> Text:
    """Reverse a string, so that it reads backwards."""
    # \X is a character as a reader sees it: an accent stays on its letter, and a flag stays whole.
    return Text(result="".join(reversed(regex.findall(r"\X", text))))


def build() -> MCPServer:
    """Build the `text` server."""
    return make_server("text", uppercase, reverse)

"""Draw an answer as Markdown while it streams in."""

from markdown_it import MarkdownIt
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown

from pegboard._text import visible

# Treat HTML as text. Rich would drop it, and would take `List<int>` for a tag.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["entity", "image"])


class MarkdownStream:
    """Prints each finished block once and redraws only the last, so that an answer may be taller than the screen."""

    def __init__(self) -> None:
        self._console = Console()
        self._live: Live | None = None
        self._text = ""

    def write(self, text: str) -> None:
        """Add a piece of the answer."""
        if self._live is None:
            self._live = Live(console=self._console, transient=True, get_renderable=lambda: _render(self._text))
            self._live.start()
        self._text += text
        if "\n" in text:
            starts = [token.map[0] for token in _PARSER.parse(self._text) if token.level == 0 and token.map]
            if len(starts) > 1:
                lines = self._text.split("\n")
                self._text = "\n".join(lines[starts[-1] :])
                self._console.print(_render("\n".join(lines[: starts[-1]])), "")

    def finish(self) -> None:
        """Print what remains, and stop redrawing. A later `write` starts afresh."""
        if self._live:
            rest, self._text = self._text, ""
            self._live.stop()
            self._live = None
            self._console.print(_render(rest))


def _render(text: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False)  # Print a link's address, so that its text cannot hide it.
    markdown.parsed = _PARSER.parse(visible(text))
    return markdown

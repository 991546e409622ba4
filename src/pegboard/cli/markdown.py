"""An answer drawn as Markdown while it arrives."""

from markdown_it import MarkdownIt
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown

from pegboard._text import visible

# HTML stays text; Rich would drop it, and `List<int>` with it.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["entity", "image"])


class MarkdownStream:
    """Finished blocks are printed once, and only the last is redrawn, so an answer may be taller than the screen."""

    def __init__(self) -> None:
        self._console = Console()
        self._live: Live | None = None
        self._text = ""

    def write(self, text: str) -> None:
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
        if self._live:
            rest, self._text = self._text, ""
            self._live.stop()
            self._live = None
            self._console.print(_render(rest))


def _render(text: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False)  # A link shows where it leads.
    markdown.parsed = _PARSER.parse(visible(text))
    return markdown

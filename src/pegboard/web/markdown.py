"""A model's Markdown as HTML that can neither run code nor make the browser fetch anything."""

from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from pegboard._text import visible
from pegboard.redaction.secrets import redact


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://"))


def _image_as_text(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    return str(escape(f"![{tokens[index].content}]({tokens[index].attrs['src']})"))


def _link(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    link = Markup('<a href="{0}" title="{0}" target="_blank" rel="noreferrer">')
    return str(link.format(tokens[index].attrs["href"]))


def _cell(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
    # The content security policy forbids `style` attributes, so the alignment becomes a class.
    alignment = str(tokens[index].attrs.get("style", "left")).removeprefix("text-align:")
    return f'<{tokens[index].tag} class="{alignment}">'


# Entities are off, because one such as `&#x202e;` would become a hidden character after `visible` has checked the text.
_PARSER = _Parser("commonmark", {"html": False, "breaks": True}).enable(["strikethrough", "table"]).disable("entity")
for _name, _rule in {"image": _image_as_text, "link_open": _link, "th_open": _cell, "td_open": _cell}.items():
    _PARSER.add_render_rule(_name, _rule)


def markdown(text: str) -> Markup:
    """Render Markdown as safe HTML, with secrets redacted and hidden characters spelled out."""
    return Markup(visible(_PARSER.render(visible(redact(text)))))

"""Shortening the wait for a first answer, nearly all of which is imports."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pegboard.board import Board
from pegboard.servers import submit


@contextmanager
def head_start(board: Board, question: str) -> Iterator[None]:
    """Around the making of the agent. Servers start while LangChain is imported, and no garbage is looked for."""
    gc.disable()
    try:
        with validators_built_on_first_use():
            if names := _likely_servers(board, question):
                for name in names:
                    submit(board.calls.catalog.server(name).start())
                # The board's thread is importing it, and two threads must not import side by side.
                import mcp  # noqa: F401
            import langsmith.schemas  # noqa: F401
        yield
    finally:
        gc.freeze()
        gc.enable()


def _likely_servers(board: Board, question: str) -> set[str]:
    """Those never listed, and the one likeliest to be called."""
    catalog = board.calls.catalog
    names = {name for name in catalog.sources.entries if name not in catalog.known.catalogs}
    asked = _words(question)
    best = max(catalog.known.tools, key=lambda t: len(asked & _words(f"{t.name} {t.description[:200]}")), default=None)
    if best and best.server and best.server in catalog.sources.entries:
        names.add(best.server)
    return names


@contextmanager
def validators_built_on_first_use() -> Iterator[None]:
    """For the pydantic models defined meanwhile. The MCP SDK and LangSmith have hundreds, and a command needs a few.

    It does not suit LangChain's own models, which many threads begin to use at once.
    """
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{3,}", text.lower()))

"""Shorten the wait for a command's first answer, nearly all of which is spent on imports."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pegboard.board import Board, ServerDirectory
from pegboard.daemon.client import KeptServer
from pegboard.servers import submit


@contextmanager
def head_start(board: Board, question: str) -> Iterator[None]:
    """Speed up the block that makes the agent.

    The servers that the question is likely to need start while LangChain is imported, and garbage collection is paused.
    """
    directory = ServerDirectory(board)
    gc.disable()
    try:
        with validators_built_on_first_use():
            servers = [directory.server(name) for name in _likely_servers(directory, question)]
            for server in servers:
                submit(server.start())
            if not all(isinstance(server, KeptServer) for server in servers):  # A kept server needs no SDK here.
                # Wait for the board's thread to finish importing the SDK, so that two threads do not import at once.
                import mcp  # noqa: F401
            import langsmith.schemas  # noqa: F401
        yield
    finally:
        gc.freeze()
        gc.enable()


def _likely_servers(directory: ServerDirectory, question: str) -> set[str]:
    """Name the servers whose tools are not known yet, and the one whose tool shares most words with the question."""
    names = {name for name in directory.entries if name not in directory.catalogs}
    asked = _words(question)
    best = max(directory.tools, key=lambda t: len(asked & _words(f"{t.name} {t.description[:200]}")), default=None)
    if best and best.server and best.server in directory.entries:
        names.add(best.server)
    return names


@contextmanager
def validators_built_on_first_use() -> Iterator[None]:
    """Defer building the validator of each pydantic model that is defined in this block until its first use.

    The MCP SDK and LangSmith define hundreds of models, and a command needs only a few. Do not import LangChain in the
    block: many threads would begin to use its models at once.
    """
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]{3,}", text.lower()))

"""The parts of a tool's result that are kept beside its span, as files."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pegboard.redaction.secrets import Whose, redact
from pegboard.tools.tool import Json

TEXT = "text/plain"
MAX_BYTES = 32 * 2**20


def files_of(text: str, blocks: Sequence[Json], *, shown: int, user: Whose) -> Iterator[tuple[str, bytes]]:
    """Yield the media type and content of a result's text, if it has over `shown` characters, and its binary blocks.

    Secrets are removed from the text. A block that holds one is left out, since a change could corrupt it.
    """
    if shown < len(text) <= MAX_BYTES and len(text := redact(text, user)) > shown:
        yield TEXT, text.encode(errors="replace")
    for block in blocks:
        holder = block.get("resource") or block
        with suppress(ValueError):
            content = b64decode(holder.get("data") or holder["blob"])
            if len(content) <= MAX_BYTES and redact(as_text := content.decode(errors="replace"), user) == as_text:
                yield str(holder.get("mimeType") or "application/octet-stream")[:100], content

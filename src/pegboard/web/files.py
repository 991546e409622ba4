"""Images, files and long texts that tools returned: their links, and the responses that serve them."""

import mimetypes
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from starlette.responses import Response

from pegboard.redaction.secrets import redact
from pegboard.store.records import Attachment
from pegboard.tracing.attachments import TEXT
from pegboard.web.render import url

# A browser runs no script in any of these. Other types, such as SVG and HTML, can only be saved.
_KINDS = {
    TEXT: "text",
    **{f"image/{name}": "image" for name in ("png", "jpeg", "gif", "webp", "avif")},
    **{f"audio/{name}": "audio" for name in ("mpeg", "wav", "ogg", "webm", "flac")},
}


@dataclass(frozen=True)
class File:
    """A link to part of a tool's result."""

    url: str
    media_type: str
    size: int

    @property
    def kind(self) -> str | None:
        """`text`, `image` or `audio` if a browser may show it, or else None."""
        return _KINDS.get(self.media_type)


def files_by_span(attachments: Iterable[Attachment]) -> dict[str, list[File]]:
    """Return links to stored attachments, by the id of their span."""
    files = defaultdict(list)
    for each in attachments:
        address = url("/files/", str(each.position), run=each.run_id, span=each.span_id)
        files[each.span_id].append(File(address, each.media_type, each.size))
    return dict(files)


def file_response(media_type: str, content: bytes) -> Response:
    """Serve a tool's content so that the browser shows it if that is safe, and otherwise saves it."""
    if media_type == TEXT:
        content = redact(content.decode(errors="replace")).encode()
    is_safe = media_type in _KINDS
    name = "result" + (mimetypes.guess_extension(media_type) or ".bin")
    headers = {"Content-Disposition": f'{"inline" if is_safe else "attachment"}; filename="{name}"'}
    return Response(content, 200, headers, media_type if is_safe else "application/octet-stream")

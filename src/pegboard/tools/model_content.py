"""What a provider is sent of a result: its text, and the images that a model can take."""

import base64
import hashlib
import io
import threading
from typing import NamedTuple

from cachetools import LRUCache, cached

from pegboard.tools.result import ToolResult

MOST_IMAGES = 20
"""How many of a result's images a model is shown."""

# What every provider that takes images takes. Anything else would fail the whole request.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LARGEST_IMAGE = 5 * 1024 * 1024
_ACCEPTED = ("PNG", "JPEG", "WEBP")
_MOST_PIXELS = 80_000_000


class EncodedImage(NamedTuple):
    """An image in base64, and its media type."""

    data: str
    mime_type: str


def text_of(result: ToolResult) -> str:
    """The result's text for a model. It is never empty, which providers refuse."""
    if result.model_text.strip():
        # A lone surrogate, as in the name of a file that is not UTF-8, would keep the request from being encoded.
        return result.model_text.encode(errors="replace").decode()
    return "The tool failed." if result.is_error else "(no output)"


def images_of(result: ToolResult) -> list[EncodedImage]:
    """The images to show a model. An error has none, because Anthropic takes only text in an error result."""
    images = []
    for block in () if result.is_error else result.content:
        holder = block.get("resource") or block
        data = holder.get("data") or holder.get("blob")
        if holder.get("mimeType") in _IMAGE_TYPES and data and len(data) <= _LARGEST_IMAGE:
            images.append(EncodedImage(data, holder["mimeType"]))
    return images[:MOST_IMAGES]


def fit_image(data: str, side: int, size: int) -> EncodedImage | None:
    """An image under its true type, within `side` pixels and `size` characters of base64. None if it is unreadable."""
    image = _shrunk(data, side, size)
    return image and EncodedImage(image.data or data, image.mime_type)


@cached(
    LRUCache(64_000_000, getsizeof=lambda image: 1000 + len(image.data if image else "")),
    key=lambda data, *limits: (hashlib.sha256(data.encode(errors="replace")).digest(), *limits),
    lock=threading.Lock(),
)
def _shrunk(data: str, side: int, size: int) -> EncodedImage | None:
    """As `fit_image`, but the data is empty if it needs no change, which keeps the cache small."""
    from PIL import Image, ImageOps

    try:
        # Only these decoders run on a server's bytes: some of Pillow's others start a program.
        source = Image.open(io.BytesIO(base64.b64decode(data)), formats=[*_ACCEPTED, "GIF", "BMP", "TIFF", "AVIF"])
        if source.width * source.height > _MOST_PIXELS:
            return None
        source.load()
        if source.format in _ACCEPTED and max(source.size) <= side and len(data) <= size:
            return EncodedImage("", f"image/{source.format.lower()}")
        image = ImageOps.exif_transpose(source).convert("RGBA" if source.has_transparency_data else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    image.thumbnail((side, side))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    format = "JPEG" if source.format in ("JPEG", "MPO") else "PNG"
    while True:
        image.save(buffer := io.BytesIO(), format, quality=85)
        if len(text := base64.b64encode(buffer.getvalue()).decode()) <= size:
            return EncodedImage(text, f"image/{format.lower()}")
        if format == "JPEG":
            image.thumbnail((max(image.size) * 3 // 4,) * 2)
        format = "JPEG"

"""Images within a provider's limits on size, number and place."""

import base64
import hashlib
import io
import threading
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from cachetools import LRUCache, cached
from langchain_core.messages import AnyMessage, BaseMessage, HumanMessage, ToolMessage

from pegboard.agent.models.wire.content import blocks_of, changed, compact, text_block
from pegboard.agent.models.wire.target import Target
from pegboard.tools import Json

MEGABYTE = 1_000_000
_ACCEPTED = ("PNG", "JPEG", "WEBP")
_MOST_PIXELS = 80_000_000

_UNSEEN = "[An image is left out: this model takes none.]"
_TOO_MANY = "[An image is left out, to keep within the provider's limit. The newest ones are shown.]"
_UNREADABLE = "[An image is left out: it is damaged, far too large, or of an unknown format.]"
_ONLY_IMAGES = "The result has no text. Its images follow."
_MOVED = "Not written by the user. The result of {name} holds these images:"


class ImageLimits(NamedTuple):
    """Sizes are of the base64 text."""

    number: int
    side: int = 8000
    each: int = 4 * MEGABYTE
    together: int = 18 * MEGABYTE


class _Encoded(NamedTuple):
    data: str
    mime_type: str


def is_image(block: Json) -> bool:
    return block.get("type") in ("image", "image_url", "input_image")


def has_images(messages: Iterable[BaseMessage]) -> bool:
    return any(is_image(block) for each in messages if isinstance(each.content, list) for block in blocks_of(each))


def within_limits(messages: list[AnyMessage], target: Target, limits: ImageLimits) -> list[AnyMessage]:
    """Shrink the images that are too large, and leave out the oldest once there are too many."""
    most = limits.number if target.most_images is None else target.most_images
    question = next((each for each in reversed(messages) if isinstance(each, HumanMessage)), None)
    contents: dict[int, list[Json]] = {}
    shown: deque[tuple[int, int, int]] = deque()  # Each image's message, its place there, and its size.
    total = 0
    for index, message in enumerate(messages):
        if not isinstance(message, HumanMessage | ToolMessage) or not has_images([message]):
            continue
        if most == 0 and message is question:
            continue  # The provider's refusal serves the user better than an answer that ignores their image.
        blocks = contents[index] = blocks_of(message)
        unseen = most == 0 or (isinstance(message, ToolMessage) and not target.takes_images)
        for place, block in enumerate(blocks):
            if is_image(block):
                blocks[place], size = (text_block(_UNSEEN), 0) if unseen else _fitted(block, limits)
                if is_image(blocks[place]):
                    shown.append((index, place, size))
                    total += size
        if len(shown) > most or total > limits.together:
            # Half of the older ones go at once, so that the provider's cache is lost seldom and not on every step.
            while shown:
                share = 1 if shown[0][0] == index else 2
                if len(shown) * share <= most and total * share <= limits.together:
                    break
                older, place, size = shown.popleft()
                contents[older][place], total = text_block(_TOO_MANY), total - size
    return [changed(each, content=compact(contents[i])) if i in contents else each for i, each in enumerate(messages)]


def out_of_results(messages: list[AnyMessage], *, errors_only: bool = False) -> list[AnyMessage]:
    """Move the images of a turn's results to a user's message after them."""
    result: list[AnyMessage] = []
    moved: list[str | Json] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            if moved:
                result.append(HumanMessage(moved))
                moved = []
        elif isinstance(message.content, list) and (message.status == "error" or not errors_only):
            blocks = blocks_of(message)
            if images := list(filter(is_image, blocks)):
                moved += [text_block(_MOVED.format(name=message.name)), *images]
            rest = [block for block in blocks if not is_image(block)]
            message = changed(message, content=compact(rest) or _ONLY_IMAGES)
        elif not message.text:
            # With no tools in the request, Bedrock's client keeps only a result's text.
            message = changed(message, content=[text_block(_ONLY_IMAGES), *message.content])
        result.append(message)
    return [*result, HumanMessage(moved)] if moved else result


def _fitted(block: Json, limits: ImageLimits) -> tuple[Json, int]:
    """The block in a form that every client reads, and its size."""
    if block["type"] == "input_image" and block.get("image_url"):
        block = {"type": "image_url", "image_url": {"url": block["image_url"]}}
    elif isinstance(block.get("image_url"), str):
        block = block | {"image_url": {"url": block["image_url"]}}
    standard: Json = dict(HumanMessage([block]).content_blocks[0])
    if standard.get("url", "").startswith("data:"):
        standard["base64"] = standard["url"].partition(",")[2]
    if not (data := standard.get("base64")):
        # The provider fetches it.
        return standard if "source" in block and "url" in standard else block, 0
    if not (image := _shrunk(data, limits.side, limits.each)):
        return text_block(_UNREADABLE), 0
    if block["type"] == "image_url":
        address = {**block["image_url"], "url": f"data:{image.mime_type};base64,{image.data or data}"}
        return {**block, "image_url": address}, len(image.data or data)
    extras: Json = {key: block[key] for key in ("extras", "cache_control", "media_resolution") if key in block}
    fitted = {"type": "image", "base64": image.data or data, "mime_type": image.mime_type, **extras}
    return fitted, len(image.data or data)


@cached(
    LRUCache(64 * MEGABYTE, getsizeof=lambda image: 1000 + len(image.data if image else "")),
    key=lambda data, *limits: (hashlib.sha256(data.encode(errors="replace")).digest(), *limits),
    lock=threading.Lock(),
)
def _shrunk(data: str, side: int, size: int) -> _Encoded | None:
    """The image's true type, with new data only if it had to change. None if it cannot be read."""
    from PIL import Image, ImageOps

    try:
        # Only these decoders run on a server's bytes: some of Pillow's others start a program.
        source = Image.open(io.BytesIO(base64.b64decode(data)), formats=[*_ACCEPTED, "GIF", "BMP", "TIFF", "AVIF"])
        if source.width * source.height > _MOST_PIXELS:
            return None
        source.load()
        if source.format in _ACCEPTED and max(source.size) <= side and len(data) <= size:
            return _Encoded("", f"image/{source.format.lower()}")
        image = ImageOps.exif_transpose(source).convert("RGBA" if source.has_transparency_data else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    image.thumbnail((side, side))
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    format = "JPEG" if source.format in ("JPEG", "MPO") else "PNG"
    while True:
        image.save(buffer := io.BytesIO(), format, quality=85)
        if len(text := base64.b64encode(buffer.getvalue()).decode()) <= size:
            return _Encoded(text, f"image/{format.lower()}")
        if format == "JPEG":
            image.thumbnail((max(image.size) * 3 // 4,) * 2)
        format = "JPEG"

"""Keeping images within a provider's limits on their size, their number and the messages that may hold them."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from langchain_core.messages import AnyMessage, BaseMessage, HumanMessage, ToolMessage

from pegboard.agent.models.wire.content import blocks_of, changed, compact, text_block
from pegboard.agent.models.wire.target import Target
from pegboard.tools import Json
from pegboard.tools.model_content import fit_image

MEGABYTE = 1_000_000

_NOT_SUPPORTED = "[An image is left out: this model takes none.]"
_TOO_MANY = "[An image is left out, to keep within the provider's limit. The newest ones are shown.]"
_UNREADABLE = "[An image is left out: it is damaged, far too large, or of an unknown format.]"
_ONLY_IMAGES = "The result has no text. Its images follow."
_MOVED = "Not written by the user. The result of {name} holds these images:"


class ImageLimits(NamedTuple):
    """A provider's limits on the images in one request.

    `number` is how many there may be, and `side` the longest side in pixels. `each` and `together` are the bytes of
    base64 text for one image and for all of them.
    """

    number: int
    side: int = 8000
    each: int = 4 * MEGABYTE
    together: int = 18 * MEGABYTE


def is_image(block: Json) -> bool:
    """Return whether a content block is an image, in any provider's form."""
    return block.get("type") in ("image", "image_url", "input_image")


def has_images(messages: Iterable[BaseMessage]) -> bool:
    """Return whether any of the messages holds an image."""
    return any(is_image(block) for each in messages if isinstance(each.content, list) for block in blocks_of(each))


def within_limits(messages: list[AnyMessage], target: Target, limits: ImageLimits) -> list[AnyMessage]:
    """Shrink the images that are too large, and leave out the oldest once there are too many."""
    if not has_images(messages):
        return messages
    max_images = limits.number if target.most_images is None else target.most_images
    question = next((each for each in reversed(messages) if isinstance(each, HumanMessage)), None)
    contents: dict[int, list[Json]] = {}
    # For each image that is kept: the index of its message, its position in that message, and its size.
    shown: deque[tuple[int, int, int]] = deque()
    total = 0
    for index, message in enumerate(messages):
        if not isinstance(message, HumanMessage | ToolMessage) or not has_images([message]):
            continue
        if max_images == 0 and message is question:
            # Keep the newest question's image. A refusal serves the user better than an answer that ignores it.
            continue
        blocks = contents[index] = blocks_of(message)
        is_hidden = max_images == 0 or (isinstance(message, ToolMessage) and not target.takes_images)
        for position, block in enumerate(blocks):
            if is_image(block):
                blocks[position], size = (text_block(_NOT_SUPPORTED), 0) if is_hidden else _fitted(block, limits)
                if is_image(blocks[position]):
                    shown.append((index, position, size))
                    total += size
        if len(shown) > max_images or total > limits.together:
            # Dropping an image invalidates the provider's prompt cache. To make that rare, drop older images until
            # half of the allowance is free. The current message's own images only have to fit.
            while shown:
                oldest_is_current = shown[0][0] == index
                headroom = 1 if oldest_is_current else 2
                if len(shown) * headroom <= max_images and total * headroom <= limits.together:
                    break
                older, position, size = shown.popleft()
                contents[older][position], total = text_block(_TOO_MANY), total - size
    return [changed(each, content=compact(contents[i])) if i in contents else each for i, each in enumerate(messages)]


def out_of_results(messages: list[AnyMessage], *, errors_only: bool = False) -> list[AnyMessage]:
    """Move the images in a turn's tool results to a user message after them.

    Many providers accept no images in a tool result. With `errors_only`, only those in error results are moved.
    """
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
        elif isinstance(message.content, list) and not message.text:
            # With no tools in the request, Bedrock's client keeps only a result's text.
            message = changed(message, content=[text_block(_ONLY_IMAGES), *message.content])
        result.append(message)
    return [*result, HumanMessage(moved)] if moved else result


def _fitted(block: Json, limits: ImageLimits) -> tuple[Json, int]:
    """Return the image block within the limits and in a form that every client reads, and the size of its data."""
    if block["type"] == "input_image" and block.get("image_url"):
        block = {"type": "image_url", "image_url": {"url": block["image_url"]}}
    elif isinstance(block.get("image_url"), str):
        block = block | {"image_url": {"url": block["image_url"]}}
    standard: Json = dict(HumanMessage([block]).content_blocks[0])
    if standard.get("url", "").startswith("data:"):
        standard["base64"] = standard["url"].partition(",")[2]
    if not (data := standard.get("base64")):
        # The image is a URL or a file id, which the provider fetches itself.
        return standard if "source" in block and "url" in standard else block, 0
    if not (image := fit_image(data, limits.side, limits.each)):
        return text_block(_UNREADABLE), 0
    if block["type"] == "image_url":
        address = {**block["image_url"], "url": f"data:{image.mime_type};base64,{image.data}"}
        return {**block, "image_url": address}, len(image.data)
    extras: Json = {key: block[key] for key in ("extras", "cache_control", "media_resolution") if key in block}
    fitted = {"type": "image", "base64": image.data, "mime_type": image.mime_type, **extras}
    return fitted, len(image.data)

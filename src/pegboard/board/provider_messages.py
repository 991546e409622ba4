"""Messages of OpenAI's Chat Completions and Responses APIs and of Anthropic's: reading them, and writing results.

A message may be a dict or an SDK's own object. Both have the same field names, so no SDK is imported.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pegboard.errors import ConfigError
from pegboard.tools import Json, ToolResult
from pegboard.tools.coercion import decoded_arguments
from pegboard.tools.model_content import MOST_IMAGES, EncodedImage, fit_image, images_of, text_of

MessageFormat = Literal["openai", "openai-responses", "anthropic"]

ERROR = "Error: "
"""How a failed call's result begins in OpenAI's formats, which have no field for that."""
_IMAGES_FOLLOW = "Not written by the user. The result of {name} holds these images:"
_OWN_MESSAGE = _IMAGES_FOLLOW.partition("{")[0]
_CUT_OFF = "(cut off by the limit on output tokens)"
_OPEN, _CLOSE = "<about_tools>", "</about_tools>"

# Anthropic takes no image with a longer side once a request has more than 20, and a conversation may come to that.
_LONGEST_SIDE = 2000
_LARGEST_IMAGE = 4_000_000


class Text(NamedTuple):
    """What the system prompt, the user or the model said."""

    role: Literal["system", "user", "model"]
    text: str


class ToolCall(NamedTuple):
    """A call as the model wrote it. `arguments` is a dict unless the model sent something else."""

    id: str
    name: str
    arguments: Any
    format: MessageFormat


class ToolOutput(NamedTuple):
    """The result of the call with this id, as the model read it."""

    id: str
    text: str
    is_error: bool


Part = Text | ToolCall | ToolOutput


def framed(instructions: str) -> str:
    """Mark text that comes from servers, so that `read` does not take it for the words of the prompt's author."""
    return f"{_OPEN}\n{instructions}\n{_CLOSE}"


def read(message: Any) -> Iterator[Part]:
    """The parts of one message in any of the three formats. Reasoning and the like are skipped."""
    kind, role, content = (_field(message, name) for name in ("type", "role", "content"))
    if kind == "function_call":
        yield _call(_field(message, "call_id"), message, "openai-responses")
    elif kind == "function_call_output":
        yield _output(_field(message, "call_id"), _field(message, "output"))
    elif role == "tool":
        yield _output(_field(message, "tool_call_id"), content)
    elif role in ("system", "developer"):
        yield Text("system", _without_frame(_text(content)))
    elif role == "user":
        yield from _read_user(content)
    elif role == "assistant":
        yield Text("model", _text(content))
        for call in _field(message, "tool_calls") or ():
            yield _call(_field(call, "id"), _field(call, "function") or _field(call, "custom"), "openai")
        for block in _blocks(content, "tool_use"):
            yield _call(_field(block, "id"), block, "anthropic")
    elif kind in (None, "human", "ai"):
        raise ConfigError(
            f"Expected a provider's message with a role, not this {type(message).__name__}. Append "
            "reply.choices[0].message for Chat Completions, each item of reply.output for Responses, and "
            '{"role": "assistant", "content": reply.content} for Anthropic.'
        )


def _read_user(content: Any) -> Iterator[Part]:
    results = _blocks(content, "tool_result")
    for block in results:
        text, is_error = _text(_field(block, "content")), bool(_field(block, "is_error"))
        yield ToolOutput(_field(block, "tool_use_id") or "", text, is_error)
    text = _text(content)
    if (text or not results) and not text.startswith(_OWN_MESSAGE):
        yield Text("user", _without_frame(text))


def _call(id: str | None, function: Any, format: MessageFormat) -> ToolCall:
    arguments = _field(function, "arguments") or _field(function, "input") or {}
    if not arguments and _field(function, "status") == "incomplete":
        arguments = _CUT_OFF  # Taken for no arguments, it would run the tool with its defaults.
    return ToolCall(id or "", str(_field(function, "name") or "unknown"), decoded_arguments(arguments), format)


def _output(id: str | None, content: Any) -> ToolOutput:
    text = _text(content)
    return ToolOutput(id or "", text.removeprefix(ERROR), text.startswith(ERROR))


def _field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _blocks(content: Any, *kinds: str) -> list[Any]:
    return [each for each in content if _field(each, "type") in kinds] if isinstance(content, list | tuple) else []


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(_field(block, "text") or "" for block in _blocks(content, "text", "input_text", "output_text"))


def _without_frame(text: str) -> str:
    # Up to the last closing tag, since a server may have put one in its own text.
    before, _, rest = text.partition(_OPEN)
    return before + (rest.rpartition(_CLOSE)[2] if _CLOSE in rest else "")


@dataclass(frozen=True)
class _Answer:
    call: ToolCall
    text: str
    is_error: bool
    images: Sequence[EncodedImage]

    @property
    def marked_text(self) -> str:
        return ERROR + self.text if self.is_error else self.text

    @property
    def image_urls(self) -> list[str]:
        return [f"data:{image.mime_type};base64,{image.data}" for image in self.images]


def write(format: MessageFormat, results: Iterable[tuple[ToolCall, ToolResult]], *, images: bool) -> list[Json]:
    """The messages that answer a turn's calls. It may block, to shrink an image."""
    answers: list[_Answer] = []
    room = MOST_IMAGES if images else 0
    for call, result in results:
        answers.append(_Answer(call, text_of(result), result.is_error, fitted_images(result, room)))
        room -= len(answers[-1].images)
    return _WRITERS[format](answers)


def fitted_images(result: ToolResult, most: int) -> list[EncodedImage]:
    """A result's first images, at a size that every provider takes. It may block, to shrink one."""
    # The text names every image, so the model knows of one that is left out.
    fitted = (fit_image(image.data, _LONGEST_SIDE, _LARGEST_IMAGE) for image in images_of(result)[:most])
    return list(filter(None, fitted))


def _for_chat_completions(answers: Sequence[_Answer]) -> list[Json]:
    messages: list[Json] = [
        {"role": "tool", "tool_call_id": answer.call.id, "content": answer.marked_text} for answer in answers
    ]
    # A tool message takes only text, so the images follow in a user message.
    images: list[Json] = []
    for answer in answers:
        if answer.images:
            images.append({"type": "text", "text": _IMAGES_FOLLOW.format(name=answer.call.name)})
            images += [{"type": "image_url", "image_url": {"url": url}} for url in answer.image_urls]
    return [*messages, {"role": "user", "content": images}] if images else messages


def _for_responses(answers: Sequence[_Answer]) -> list[Json]:
    def output(answer: _Answer) -> str | list[Json]:
        images = [{"type": "input_image", "image_url": url} for url in answer.image_urls]
        return [{"type": "input_text", "text": answer.marked_text}, *images] if images else answer.marked_text

    return [{"type": "function_call_output", "call_id": each.call.id, "output": output(each)} for each in answers]


def _for_anthropic(answers: Sequence[_Answer]) -> list[Json]:
    def block(answer: _Answer) -> Json:
        images = [
            {"type": "image", "source": {"type": "base64", "media_type": image.mime_type, "data": image.data}}
            for image in answer.images
        ]
        content = [{"type": "text", "text": answer.text}, *images] if images else answer.text
        return {"type": "tool_result", "tool_use_id": answer.call.id, "content": content, "is_error": answer.is_error}

    return [{"role": "user", "content": list(map(block, answers))}]


_WRITERS = {"openai": _for_chat_completions, "openai-responses": _for_responses, "anthropic": _for_anthropic}

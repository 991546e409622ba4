"""From the bytes of a provider's answer to a LangChain message. Each wire format reads its own events."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import InputTokenDetails, UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk

from pegboard.agent.models import silence
from pegboard.agent.models.failures import Refusal
from pegboard.tools.coercion import decoded_arguments
from pegboard.tools.names import new_call_id
from pegboard.tools.tool import Json

as_json = json.JSONEncoder(ensure_ascii=False).encode
_parse = json.JSONDecoder(strict=False).decode


@dataclass
class Call:
    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """The text of its arguments, as it came."""

    def add(self, arguments: object) -> None:
        if arguments not in (None, ""):
            self.pieces.append(arguments if isinstance(arguments, str) else as_json(arguments))

    def arguments(self) -> Json | None:
        """None unless they are one whole JSON object. Half of one is never completed."""
        for text in self._readings():
            with suppress(ValueError, RecursionError):
                value = _parse(text.strip() or "{}")
                if isinstance(value, str):  # Encoded twice.
                    value = _parse(value.strip() or "{}")
                if isinstance(value, dict | None):
                    return value or {}
        meant = decoded_arguments("".join(self.pieces))  # Such as a Python literal.
        return meant if isinstance(meant, dict) else None

    def _readings(self) -> Iterator[str]:
        pieces = self.pieces
        yield "".join(pieces)
        if len(pieces) < 2:
            return
        if pieces[0].strip() == "{}":  # A placeholder came first.
            yield "".join(pieces := pieces[1:])
        before, last = "".join(pieces[:-1]), pieces[-1]
        each_is_all_so_far = all(later.startswith(earlier) for earlier, later in pairwise(pieces))
        if last.strip() == "{}":  # Or last.
            yield before
        elif each_is_all_so_far or "".join(before.split()) == "".join(last.split()):
            yield last


class Reply(ABC):
    """Collects one answer, whether it comes whole, as server-sent events, or as lines of JSON."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._calls: list[Call] = []
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._metadata: Json = {}
        self._usage: UsageMetadata | None = None
        self._finished = False
        self._started = False
        self._line, self._unread = bytearray(), bytearray()

    @abstractmethod
    def _read(self, event: Json) -> tuple[str, str]:
        """Take in an event or a whole answer, and give the text and the reasoning that it adds."""

    @abstractmethod
    def _replay(self) -> Json:
        """What must go back to this model with the message."""

    def feed(self, data: bytes) -> list[tuple[str, str]]:
        """The new pieces of text and reasoning. Calls are held until they are whole."""
        silence.stop_if_abandoned()
        self._line += data
        if b"\n" not in data:
            return []
        *lines, self._line = self._line.split(b"\n")
        return [words for line in lines if any(words := self._take_line(line))]

    def finish(self) -> tuple[str, str]:
        """The last words, once the body has ended. Raises unless the answer is whole."""
        words = self._take_line(self._line)
        if not self._started:
            with suppress(ValueError):
                words = self._take(_parse(self._unread.decode("utf-8-sig", "replace").strip()))
        if not self._started and self._unread:
            raise Refusal({"message": "the reply is not a model's answer", "code": 404})
        if not self._finished:
            raise IncompleteStreamError("The answer ended with no finish reason.")
        return words

    def whole(self) -> AIMessage:
        valid, invalid = [], []
        for call in self._calls:
            if (arguments := call.arguments()) is not None:
                valid.append(tool_call(name=call.name, args=arguments, id=call.id))
            else:
                problem = "The arguments are not one JSON object."
                invalid.append(invalid_tool_call(name=call.name, args="".join(call.pieces), id=call.id, error=problem))
        fields = self._fields("".join(self._reasoning))
        return AIMessage("".join(self._text), tool_calls=valid, invalid_tool_calls=invalid, **fields)

    def last_piece(self) -> AIMessageChunk:
        chunks = []
        for index, call in enumerate(self._calls):
            # LangChain completes the JSON of a streamed call, so one that was cut off would run with half its text.
            arguments = call.arguments()
            text = f"broken JSON: {''.join(call.pieces)}" if arguments is None else as_json(arguments)
            chunks.append(tool_call_chunk(name=call.name, args=text, id=call.id, index=index))
        return AIMessageChunk(content="", tool_call_chunks=chunks, chunk_position="last", **self._fields(""))

    def _take_line(self, line: bytearray) -> tuple[str, str]:
        data = line.removeprefix(b"\xef\xbb\xbf").removeprefix(b"data:").strip()
        if data == b"[DONE]":
            self._started = self._finished = True
        elif line.startswith(b"error:"):  # llama.cpp's.
            raise Refusal(line[6:].decode(errors="replace"))
        elif data and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            # While lines are waiting, this one may be the inside of an object that is spread over many.
            if self._started or not self._unread or line.startswith(b"data:"):
                try:
                    event = _parse(data.decode(errors="replace"))
                except ValueError:
                    if self._started and data.startswith(b"{"):
                        raise IncompleteStreamError("A piece of the answer is not JSON.") from None
                else:
                    if isinstance(event, dict):
                        return self._take(event)
            self._unread += data
        return "", ""

    def _take(self, event: object) -> tuple[str, str]:
        if not isinstance(event, dict):
            return "", ""
        if error := event.get("error"):
            raise Refusal(error)
        self._started = True
        silence.heard()
        text, reasoning = self._read(event)
        self._text.append(text)
        self._reasoning.append(reasoning)
        return text, reasoning

    def _start_call(self, id: object, name: str = "") -> Call:
        taken = not id or any(str(id) == call.id for call in self._calls)
        self._calls.append(call := Call(new_call_id() if taken else str(id), name))
        return call

    def _count(self, read: int | None, written: int | None, cache: Json, thought: int | None = None) -> None:
        details: InputTokenDetails = {"cache_read": cache.get("cached_tokens") or 0}
        if created := cache.get("cache_write_tokens"):
            details["cache_creation"] = created
        self._usage = UsageMetadata(
            input_tokens=read or 0,
            output_tokens=written or 0,
            total_tokens=(read or 0) + (written or 0),
            input_token_details=details,
            output_token_details={"reasoning": thought or 0},
        )

    def _fields(self, reasoning: str) -> Json:
        extra: Json = {"reasoning_content": reasoning} if reasoning else {}
        if replay := self._replay():
            extra["replay"] = {self._origin: replay}
        return {"additional_kwargs": extra, "response_metadata": self._metadata, "usage_metadata": self._usage}

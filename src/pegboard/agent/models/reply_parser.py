"""The base class that parses a provider's response into a LangChain message. Each wire format has a subclass."""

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
from pegboard.agent.models.error_reports import BROKEN_PREFIX, InBandError
from pegboard.tools.coercion import decoded_arguments
from pegboard.tools.names import new_call_id
from pegboard.tools.tool import Json

as_json = json.JSONEncoder(ensure_ascii=False).encode
_parse = json.JSONDecoder(strict=False).decode


@dataclass
class PartialCall:
    """A tool call that is being assembled from the parts of a stream."""

    id: str
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """The pieces of the arguments' text, in the order in which they arrived."""

    def add(self, arguments: object) -> None:
        """Append a piece of the arguments. Some servers send an object in place of its JSON text."""
        if arguments not in (None, ""):
            self.pieces.append(arguments if isinstance(arguments, str) else as_json(arguments))

    def arguments(self) -> Json | None:
        """Return the arguments, or None unless they make one complete object. Truncated JSON is never completed."""
        for text in self._candidate_texts():
            with suppress(ValueError, RecursionError):
                value = _parse(text.strip() or "{}")
                if isinstance(value, str):  # Encoded twice.
                    value = _parse(value.strip() or "{}")
                if isinstance(value, dict | None):
                    return value or {}
        # The model may have written something close to JSON, such as a Python literal.
        repaired = decoded_arguments("".join(self.pieces))
        return repaired if isinstance(repaired, dict) else None

    def _candidate_texts(self) -> Iterator[str]:
        """Yield the texts that the pieces may stand for, likeliest first.

        Most servers send pieces to be joined. Some add `{}` as a placeholder, send all the text so far in each piece,
        or repeat the whole text at the end.
        """
        pieces = self.pieces
        yield "".join(pieces)
        if len(pieces) < 2:
            return
        if pieces[0].strip() == "{}":  # A placeholder came first.
            yield "".join(pieces := pieces[1:])
        before, last = "".join(pieces[:-1]), pieces[-1]
        is_cumulative = all(later.startswith(earlier) for earlier, later in pairwise(pieces))
        if last.strip() == "{}":  # A placeholder came last.
            yield before
        elif is_cumulative or "".join(before.split()) == "".join(last.split()):
            yield last


class ReplyParser(ABC):
    """Parses one reply, whether it comes as one JSON body, as server-sent events, or as lines of JSON.

    Pass the body to `feed` as it arrives and call `finish` at its end. Then `whole` or `last_chunk` gives the message.
    """

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._calls: list[PartialCall] = []
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._metadata: Json = {}
        self._usage: UsageMetadata | None = None
        self._finished = False
        self._started = False
        self._line, self._unparsed = bytearray(), bytearray()

    @abstractmethod
    def _read(self, event: Json) -> tuple[str, str]:
        """Handle one event or a complete reply, and return the text and the reasoning that it adds."""

    @abstractmethod
    def _replay(self) -> Json:
        """Return the reasoning and signatures that this model needs to be sent again with the message."""

    def feed(self, data: bytes) -> list[tuple[str, str]]:
        """Parse more of the body, and return the new `(text, reasoning)` pairs.

        Tool calls are held back until the end.
        """
        silence.stop_if_abandoned()
        self._line += data
        if b"\n" not in data:
            return []
        *lines, self._line = self._line.split(b"\n")
        return [delta for line in lines if any(delta := self._take_line(line))]

    def finish(self) -> tuple[str, str]:
        """Parse the rest of the body, and return the last `(text, reasoning)` pair.

        Raise if the reply is incomplete.
        """
        delta = self._take_line(self._line)
        if not self._started:
            with suppress(ValueError):
                delta = self._take(_parse(self._unparsed.decode("utf-8-sig", "replace").strip()))
        if not self._started and self._unparsed:
            raise InBandError({"message": "the reply is not a model's answer", "code": 404})
        if not self._finished:
            raise IncompleteStreamError("The answer ended with no finish reason.")
        return delta

    def whole(self) -> AIMessage:
        """Return the complete reply as one message."""
        valid, invalid = [], []
        for call in self._calls:
            if (arguments := call.arguments()) is not None:
                valid.append(tool_call(name=call.name, args=arguments, id=call.id))
            else:
                problem = "The arguments are not one JSON object."
                invalid.append(invalid_tool_call(name=call.name, args="".join(call.pieces), id=call.id, error=problem))
        fields = self._message_fields("".join(self._reasoning))
        return AIMessage("".join(self._text), tool_calls=valid, invalid_tool_calls=invalid, **fields)

    def last_chunk(self) -> AIMessageChunk:
        """Return the chunk that ends a stream, which holds the tool calls, the usage and the metadata."""
        chunks = []
        for index, call in enumerate(self._calls):
            # LangChain completes the JSON of a streamed call, so a truncated call would run with half of its arguments.
            # The prefix makes the text impossible to parse.
            arguments = call.arguments()
            text = BROKEN_PREFIX + "".join(call.pieces) if arguments is None else as_json(arguments)
            chunks.append(tool_call_chunk(name=call.name, args=text, id=call.id, index=index))
        return AIMessageChunk(content="", tool_call_chunks=chunks, chunk_position="last", **self._message_fields(""))

    def _take_line(self, line: bytearray) -> tuple[str, str]:
        data = line.removeprefix(b"\xef\xbb\xbf").removeprefix(b"data:").strip()
        if data == b"[DONE]":
            self._started = self._finished = True
        # llama.cpp reports an error in this non-standard field.
        elif line.startswith(b"error:"):
            raise InBandError(line[6:].decode(errors="replace"))
        elif data and not line.startswith((b":", b"event:", b"id:", b"retry:")):
            # A line of a pretty-printed body can be valid JSON by itself, and must not be taken for an event.
            inside_a_body = bool(self._unparsed) and not self._started and not line.startswith(b"data:")
            if not inside_a_body:
                try:
                    event = _parse(data.decode(errors="replace"))
                except ValueError:
                    if self._started and data.startswith(b"{"):
                        raise IncompleteStreamError("A piece of the answer is not JSON.") from None
                else:
                    if isinstance(event, dict):
                        return self._take(event)
            self._unparsed += data
        return "", ""

    def _take(self, event: object) -> tuple[str, str]:
        if not isinstance(event, dict):
            return "", ""
        if error := event.get("error"):
            raise InBandError(error)
        self._started = True
        silence.reset_timer()
        text, reasoning = self._read(event)
        self._text.append(text)
        self._reasoning.append(reasoning)
        return text, reasoning

    def _start_call(self, id: object, name: str = "") -> PartialCall:
        needs_new_id = not id or any(str(id) == call.id for call in self._calls)
        self._calls.append(call := PartialCall(new_call_id() if needs_new_id else str(id), name))
        return call

    def _set_usage(
        self, input_tokens: int | None, output_tokens: int | None, cache: Json, reasoning_tokens: int | None = None
    ) -> None:
        details: InputTokenDetails = {"cache_read": cache.get("cached_tokens") or 0}
        if created := cache.get("cache_write_tokens"):
            details["cache_creation"] = created
        self._usage = UsageMetadata(
            input_tokens=input_tokens or 0,
            output_tokens=output_tokens or 0,
            total_tokens=(input_tokens or 0) + (output_tokens or 0),
            input_token_details=details,
            output_token_details={"reasoning": reasoning_tokens or 0},
        )

    def _message_fields(self, reasoning: str) -> Json:
        extra: Json = {"reasoning_content": reasoning} if reasoning else {}
        if replay := self._replay():
            extra["replay"] = {self._origin: replay}
        return {"additional_kwargs": extra, "response_metadata": self._metadata, "usage_metadata": self._usage}

"""Turning the pieces of a model's replies, as LangGraph streams them, into `Text` and `Reasoning` events."""

from collections.abc import Iterator

from langchain_core.messages import AIMessage, AIMessageChunk

from pegboard.agent.events import Reasoning, Text
from pegboard.agent.model_spans import reasoning_of


class ReplyStream:
    """Follows one turn's replies, so that nothing is shown twice."""

    def __init__(self) -> None:
        self._text_step: int | None = None
        self._reasoning_step: int | None = None
        self._text = ""

    def events_for(self, message: AIMessage, step: int) -> Iterator[Text | Reasoning]:
        """Yield what is new in a chunk of a reply, or in a whole one, from this step of the graph."""
        is_piece = isinstance(message, AIMessageChunk)
        if (is_piece or step != self._reasoning_step) and (thought := reasoning_of(message)):
            self._reasoning_step = step
            yield Reasoning(thought, is_piece)
        if not (text := str(message.text)):
            return
        # A chunk continues its reply. A whole message is shown unless it repeats what was just streamed.
        if is_piece and step == self._text_step:
            self._text += text
            yield Text(text)
        elif (step, text) != (self._text_step, self._text):
            yield Text(f"\n\n{text}" if self._text else text)
            self._text_step, self._text = step, text

    def rest_of(self, answer: str) -> str:
        """Return the part of the answer that was not streamed, such as the paragraph that says it was cut off."""
        if not answer or answer == self._text:
            return ""
        return "\n\n" + answer.removeprefix(f"{self._text}\n\n") if self._text else answer

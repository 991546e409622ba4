"""A thread's messages, as questions and the steps that were taken for each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from pegboard.agent.model_spans import reasoning_of
from pegboard.search.shapes import parse
from pegboard.tools.result import RESULT_ID
from pegboard.tools.tool import Json

OFFERED = "tools_offered"
"""In a reply's metadata: the tools first shown for it. With them, each request can begin as the one before did."""
LANGUAGE = "language"
"""In an answer's metadata: the language that the model named for it."""
DROPPED = "filters_dropped"
"""In a reply's metadata: the invented filters that were left out of its calls."""


@dataclass
class Result:
    """A tool call and its result."""

    tool: str
    arguments: Json
    text: str = "The call did not finish."
    failed: bool = True

    @property
    def is_empty(self) -> bool:
        """Whether the call worked and found nothing, as `[]` and `{"items": []}` say."""
        return not self.failed and not re.sub(r'"\w+":|null|[\s\[\]{},]', "", self.text)

    @property
    def count(self) -> int:
        """The number of items, if the result is a list."""
        return len(items) if not self.failed and isinstance(items := parse(self.text), list) else 0

    @property
    def stored_id(self) -> str | None:
        """The id under which the whole result is stored, if it was too large and came as a preview."""
        match = RESULT_ID.search(self.text[:100])
        return match[0] if match and not self.failed and self.tool != "read_result" else None


@dataclass
class Step:
    """One reply of the model's: calls with their results, or its last words."""

    offered: list[str]
    thought: str = ""
    words: str = ""
    results: list[Result] = field(default_factory=list)
    language: str = ""
    dropped: list[str] = field(default_factory=list)


@dataclass
class Exchange:
    """A question, and the steps that were taken to answer it."""

    question: str
    steps: list[Step] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        """The results of all the steps, in order."""
        return [result for step in self.steps for result in step.results]


def exchanges(messages: Sequence[BaseMessage]) -> list[Exchange]:
    """Group messages into exchanges, oldest first. The last is the one being answered."""
    found: list[Exchange] = []
    waiting: dict[str | None, Result] = {}
    for message in messages:
        if isinstance(message, HumanMessage):
            found.append(Exchange(message.text.strip()))
        elif found and isinstance(message, AIMessage):
            waiting = {call["id"]: Result(call["name"], call["args"]) for call in message.tool_calls}
            results = [result for result in waiting.values() if result.tool != "read_result"]
            if results or not waiting:
                notes = message.response_metadata
                step = Step(notes.get(OFFERED, []), reasoning_of(message), message.text, results)
                step.language, step.dropped = notes.get(LANGUAGE, ""), notes.get(DROPPED, [])
                found[-1].steps.append(step)
        elif isinstance(message, ToolMessage) and (result := waiting.get(message.tool_call_id)):
            result.text, result.failed = message.text, message.status == "error"
            if result.tool == "read_result":
                _replace_preview(found[-1], result)
    return found or [Exchange("")]


def _replace_preview(exchange: Exchange, read: Result) -> None:
    """Replace a large result's preview with what the search of it found, which is all that the model sees."""
    for result in exchange.results:
        if result.stored_id and result.stored_id == read.arguments.get("id") and "[offset " in read.text:
            result.text = "Only parts of it:\n" + read.text.rpartition("\n\n[result_")[0]

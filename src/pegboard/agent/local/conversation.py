"""A thread's messages, reduced to what a small model is told of them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from pegboard.tools.tool import Json

PART = "question_part"
"""In a message's metadata: the number of the part that its calls are for."""

_MOST_PARTS = 6
QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"|'.*?'(?!\w)|“[^”]*”|‘.*?’(?!\w)|`[^`]*`)""", re.DOTALL)
_JOINT = re.compile(
    r"""(?:[,;.]?\ and|[,;.])\ +[Tt]hen,?\ +
    | ,?\ and\ +(?=(?:what|who|how|where|when|which|tell|give|show|also)\b)
    | ,\ and\ +(?=[a-z]+\ \S+)(?!the\ )
    | (?<=\?)\ +(?=[A-Z])
    | \.\ +Also,?\ +""",
    re.VERBOSE,
)
# "Read notes.txt and tell me the date" asks one thing.
_ONLY_A_MEANS = re.compile(r"(?:please )?(?:read|open|look|check|list|search|fetch|use)\b", re.IGNORECASE)
_ASKS = re.compile(r"(?:what|who|how|where|when|which|tell|give|show|say|summari[sz]e)\b", re.IGNORECASE)
_FRAGMENT = re.compile(r"(?:and )?(?:what|how) about\b|and (?:in|for|at)\b", re.IGNORECASE)
_LAST_RESULT = re.compile(
    r"""\b(?:(?:the|that|this)\ (?:result|answer|sum|total|product)(?!\ of)
    | that\ (?:number|word|string|text)
    | (?:that|(?<!is\ )(?<!'s\ )it)
      (?=\W*$|\ (?:by|to|in|into|and|plus|minus|times|divided|squared|backwards|\w+case)\b))\b""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass
class Outcome:
    tool: str
    arguments: Json
    text: str
    failed: bool


@dataclass
class Part:
    """One thing that a question asks, and the calls that were made for it."""

    text: str
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass
class Exchange:
    question: str
    parts: list[Part]
    planned: int = 0
    """How many of the parts have had their turn."""
    answer: str = ""


def exchanges(messages: Sequence[BaseMessage]) -> list[Exchange]:
    """Oldest first. The last is the one being answered."""
    found: list[Exchange] = []
    calls: dict[str | None, Any] = {}
    for message in messages:
        if isinstance(message, HumanMessage):
            question = message.text.strip()
            found.append(Exchange(question, [Part(text) for text in split(question)]))
        elif found and isinstance(message, AIMessage):
            calls = {call["id"]: call for call in message.tool_calls}
            found[-1].answer = message.text
            if calls:
                found[-1].planned = min(message.response_metadata.get(PART, 0) + 1, len(found[-1].parts))
        elif found and isinstance(message, ToolMessage) and (call := calls.get(message.tool_call_id)):
            outcome = Outcome(call["name"], call["args"], message.text, message.status == "error")
            found[-1].parts[found[-1].planned - 1].outcomes.append(outcome)
    return found or [Exchange("", [Part("")])]


def split(question: str) -> list[str]:
    """The separate things that a question asks. A small model that is given two at once tends to lose one."""
    if "\n" in question or len(question) > 1000:  # It holds pasted text, whose sentences are not requests.
        return [question]
    joints = list(_JOINT.finditer(_without_quotes(question)))[: _MOST_PARTS - 1]
    if joints and _ONLY_A_MEANS.match(question) and _ASKS.match(question, joints[0].end()):
        del joints[0]
    edges = [0, *(edge for joint in joints for edge in joint.span()), None]
    return [question[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]


def in_context(part: Part, before: Sequence[Part]) -> str:
    """The request, after the last whole one if it is only a fragment, as "How about Rome?" is."""
    whole = next((earlier.text for earlier in reversed(before) if not _FRAGMENT.match(earlier.text)), "")
    return f"{whole[:200]} {part.text}".strip() if _FRAGMENT.match(part.text) else part.text


def refers_back(request: str) -> bool:
    return bool(_LAST_RESULT.search(_without_quotes(request)))


def spelled_out(request: str, recent: Sequence[Outcome]) -> str:
    """The request with the last result, if that is one short value, in the place of "that" or "the result"."""
    match = _LAST_RESULT.search(_without_quotes(request))
    if not match or len(recent) != 1 or recent[0].failed or not re.fullmatch(r"[^\n\"]{1,40}", recent[0].text):
        return request
    value = recent[0].text if re.fullmatch(r"-?[\d.]+", recent[0].text) else f'"{recent[0].text}"'
    return request[: match.start()] + value + request[match.end() :]


def _without_quotes(text: str) -> str:
    return QUOTED.sub(lambda match: "_" * len(match[0]), text)


def short_name(tool: str) -> str:
    return tool.rpartition("__")[2] or tool


def as_call(tool: str, arguments: Json) -> str:
    pairs = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return f"{short_name(tool)}({pairs})"

"""Make a case from a recorded run, so that other models and prompts can be held to it."""

import json
import re

from pegboard.board.meta_tools import READ_RESULT, SEARCH_TOOLS
from pegboard.errors import PegboardError
from pegboard.redaction.secrets import redact_json
from pegboard.store import RunRecord, SpanRecord, Store
from pegboard.tools import Json
from pegboard.tracing.content import MAX_CHARACTERS

_NUMBER = re.compile(r"(?<![\w.,])\d+(?:[.,:/-]\d+)*")
_SHORT_RESULT = 60
_MAX_EXPECTED = 5
_MAX_EARLIER = 1000


def case_line(run: RunRecord, store: Store) -> str:
    """Return a line of JSON with a case that this run passes. A run with no whole answer gives only its questions."""
    if not (run.question and any(span.kind == "run" and span.parent_id is None for span in run.spans)):
        raise PegboardError(f"Run {run.id} is no question to an agent, so it cannot be a case.")
    before = (
        store.traces.list(thread=run.thread, user=run.user, before=run.id, limit=_MAX_EARLIER) if run.thread else []
    )
    earlier = [each.question for each in reversed(before) if each.question and each.model]
    if any(len(text) > MAX_CHARACTERS for text in (*earlier, run.question)):
        raise PegboardError(f"A question of run {run.id} was too long to be kept whole, so it cannot be a case.")
    case: Json = {"id": run.id, **({"earlier": earlier} if earlier else {}), "question": run.question}
    if run.status == "ok" and run.answer:
        calls = _own_calls(run)
        # Another model may need no search and no second try, and be as right.
        useful = [
            call for call in calls if call.status == "ok" and _tool(call) not in (SEARCH_TOOLS.name, READ_RESULT.name)
        ]
        results = [str(call.attributes.get("gen_ai.tool.call.result", "")) for call in calls if call.status == "ok"]
        case["expect"] = _facts(run.question, run.answer, results)
        if useful or not calls:
            case["tools"] = [_tool(call) for call in useful]
        case["seen_answer"] = run.answer
    plain = redact_json(case)
    line = json.dumps(plain, ensure_ascii=False)
    return line if line.isprintable() else json.dumps(plain)


def _tool(call: SpanRecord) -> str:
    return str(call.attributes["gen_ai.tool.name"])


def _own_calls(run: RunRecord) -> list[SpanRecord]:
    """Return the agent's calls in the order in which the model made them, without those of sub-agents and scripts."""
    roots = {span.id for span in run.spans if span.kind == "run" and span.parent_id is None}
    step, asked, placed = 0, list[object](), []
    for span in run.spans:
        if span.parent_id in roots and span.kind == "model":
            reply = span.attributes.get("gen_ai.output.messages")
            parts = reply[0].get("parts", []) if reply and isinstance(reply, list) else []
            step, asked = step + 1, [part.get("id") for part in parts if isinstance(part, dict)]
        elif span.parent_id in roots and span.kind == "tool":
            # The reads of one reply start in any order.
            id = span.attributes.get("gen_ai.tool.call.id")
            placed.append(((step, asked.index(id) if id in asked else len(asked)), span))
    return [span for _, span in sorted(placed, key=lambda each: each[0])]


def _facts(question: str, answer: str, results: list[str]) -> list[str]:
    """Return what any right answer is likely to hold: the short results and the numbers that it took from its tools.

    With none of those, an answer of a word or two is itself the fact.
    """
    short = [text.strip() for text in results if len(text) <= _SHORT_RESULT]
    facts = [text for text in short if text and re.search(rf"(?<!\w){re.escape(text)}(?!\w)", answer)]
    found = {number for text in results for number in _NUMBER.findall(text)}.difference(_NUMBER.findall(question))
    facts += [number for number in _NUMBER.findall(answer) if number in found and len(number) > 1]
    if not facts and len(answer.split()) <= 2:
        facts = [answer.strip(" \n.!*")]
    return list(dict.fromkeys(filter(None, facts)))[:_MAX_EXPECTED]

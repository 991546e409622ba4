"""What a model is shown of a result that is too large for its context: a preview, a page, or the best matches."""

import re

from pegboard.search.matches import best_offsets
from pegboard.search.shapes import parse, shape
from pegboard.tools.formats import count_tokens
from pegboard.tools.result import ToolResult

PREVIEW_TOKENS = 500
MATCH_TOKENS = 2_000
MAX_MATCHES = 8
_NOTE_TOKENS = 70
_CONTEXT_CHARS = 300
# Where a line or a JSON record ends.
_BREAK = re.compile(r"\n|\},\s*(?=[{\"])|\\n")


def preview(result: ToolResult, id: str, budget_tokens: int = PREVIEW_TOKENS) -> str:
    """Describe a large result that is stored as `id`: its size and shape, its start and end, and how to read more."""
    text = result.text
    budget_tokens = min(budget_tokens, PREVIEW_TOKENS)
    note = (
        f"This {'error' if result.is_error else 'result'} is too large to show, and is stored as {id}: "
        f"{len(text):,} characters, {_describe(text, budget_tokens)}.\n"
        f'Search it with read_result(id="{id}", query="words") or page through it with offset. '
        "To give all of it to another tool, pass the id as the argument's value."
    )
    budget = max(0, budget_tokens - count_tokens(note) - 10)
    start = _fit(text, 0, budget * 3 // 4)
    end = _fit(text[len(start) :][-PREVIEW_TOKENS * 4 :][::-1], 0, budget // 4)[::-1]
    return note + (f"\nIt starts:\n{start}" if start else "") + (f"\nIt ends:\n{end}" if end else "")


def read(text: str, id: str, *, query: str | None = None, offset: int = 0, budget_tokens: int) -> str:
    """Return one page of a stored result, starting `offset` characters in.

    With a query, return the best matches from that offset on instead. A negative offset counts from the end.
    """
    if offset < 0:
        offset = max(0, len(text) + offset)
    if offset >= len(text) and offset:
        return f"{id} has {len(text):,} characters, so there is nothing at offset {offset}."
    budget = max(20, budget_tokens - _NOTE_TOKENS)
    if query and query.strip():
        return _matches(text, id, query, offset, min(budget, MATCH_TOKENS))
    page = _fit(text, offset, budget)
    end = offset + len(page)
    if end == len(text):
        return f"{page}\n[{id}: characters {offset} to {end}, the end.]"
    if breaks := list(_BREAK.finditer(text, end - len(page) // 4, end)):
        end = breaks[-1].end()
    return f"{text[offset:end]}\n[{id}: characters {offset} to {end} of {len(text)}. Go on with offset={end}.]"


def _describe(text: str, max_chars: int) -> str:
    if (value := parse(text)) is not None:
        return f"JSON of the shape {shape(value, max_chars)}"
    lines = text.count("\n") + (not text.endswith("\n"))
    rows = [parse(line) for line in text.lstrip().split("\n", 20)[:20] if line.strip()]
    if len(rows) > 1 and None not in rows:
        return f"{lines:,} lines of JSON such as {shape(rows[0], max_chars)}"
    return "one line of text" if lines == 1 else f"{lines:,} lines of text"


def _matches(text: str, id: str, query: str, offset: int, budget: int) -> str:
    ranges: list[tuple[int, int]] = []
    has_more = False
    for position in (offset + position for position in best_offsets(text[offset:], query)):
        if any(start <= position < end for start, end in ranges):
            continue
        out_of_budget = budget < 60 and bool(ranges)
        if len(ranges) == MAX_MATCHES or out_of_budget:
            has_more = True
            break
        # The best match is most likely the answer, so it gets the most of what stands around it.
        reach = _CONTEXT_CHARS * (1 if ranges else 3)
        start, end = _around(text, position, reach)
        while count_tokens(text[start:end]) > budget - 10 and reach > 8:
            reach = reach * 2 // 3
            start, end = _around(text, position, reach)
        start = max([start, *(other for _, other in ranges if other <= position)])
        end = min([end, *(other for other, _ in ranges if other > position)])
        ranges.append((start, end))
        budget -= count_tokens(text[start:end]) + 10
    if not ranges:
        return f"Nothing in {id} matches. The search compares words: try others that the text would use."
    shown = "\n\n".join(f"[offset {start}]\n{text[start:end].strip()}" for start, end in ranges)
    rest = " There are more: use rarer words, or an offset to search from." if has_more else ""
    return f"{shown}\n\n[{id}: matches, best first. To read on from one, give its offset and no query.{rest}]"


def _around(text: str, position: int, reach: int) -> tuple[int, int]:
    """Return the range of whole lines or records within `reach` characters of a position.

    On a side with no line or record boundary, the range extends to the full reach.
    """
    start, end = max(0, position - reach), min(len(text), position + reach)
    if start and (before := _BREAK.search(text, start, position)):
        start = before.end()
    if end < len(text) and (after := list(_BREAK.finditer(text, position + reach // 2, end))):
        end = after[-1].end()
    return start, end


def _fit(text: str, start: int, tokens: int) -> str:
    """Return as much of the text from `start` on as fits in `tokens`."""
    piece = text[start : start + tokens * 5]
    while (cost := count_tokens(piece)) > tokens and piece:
        piece = piece[: min(len(piece) - 1, len(piece) * tokens // cost)]
    return piece

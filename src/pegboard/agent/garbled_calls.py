"""Calls as models and their servers garble them: names with a template's tokens, and calls written as text."""

import json
import re
from collections.abc import Callable, Iterable

from langchain_core.messages import ToolCall
from langchain_core.messages.tool import tool_call

from pegboard.tools import Json

_TEMPLATE_TOKEN = re.compile(r"<\|[^|]*\|>|<[^<>=]*>|\[[A-Z_]+\]")
_NAMESPACE = re.compile(r"^(?:(?:functions?|tools?|default_api)[.:/=]+|mcp__(?=.+__))")
_WORD = re.compile(r"[\w.:/=-]+")
_LONGEST_NAME = 300

_CALL_MARK = re.compile(
    r"<tool_call>|<function[= ]|<function_calls>|\[TOOL_(?:CALLS|REQUEST)\]|<\|python_tag\|>|to=functions\."
    r"|<.tool.calls?.(?:section_)?begin.>"
)
_QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_ASKS_FOR_JSON = re.compile(r"(?<!\.)\bjson\b|example", re.IGNORECASE)
_LONGEST_PREAMBLE = 200
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input")


def real_name(written: str, find: Callable[[str], str | None], names: Callable[[], Iterable[str]]) -> str | None:
    """Return the one tool that a model can have meant by `written`, or None.

    `find` looks up an exact name, and `names` lists every tool.
    """
    if exact := find(written):
        return exact
    if not (word := _WORD.search(_TEMPLATE_TOKEN.sub(" ", written[:_LONGEST_NAME]))):
        return None
    # Keep plain words together: "add note" may mean `add_note`, while its first word is another tool.
    text = written if re.fullmatch(r"[\w -]+", written) else word[0]
    whole = re.sub(r":\d+$", "", text.strip())  # Kimi numbers its calls.
    readings = [whole, bare := _NAMESPACE.sub("", whole)]
    if bare[: len(bare) // 2] * 2 == bare:  # Some streams repeat the name in each chunk.
        readings.append(bare[: len(bare) // 2])
    if exact := next(filter(None, map(find, readings)), None):
        return exact
    spellings = set(map(_letters, readings)) - {""}
    alike = {name for name in names() if _letters(name) in spellings}
    return alike.pop() if len(alike) == 1 else None


def unbundled(call: ToolCall) -> list[ToolCall]:
    """Return the calls inside `multi_tool_use.parallel`, a wrapper that OpenAI's models may emit, or else `call`."""
    uses = call["args"].get("tool_uses") if call["name"] in ("multi_tool_use.parallel", "parallel") else None
    if not (uses and isinstance(uses, list) and all(map(_is_tool_use, uses))):
        return [call]
    return [tool_call(name=use["recipient_name"], args=use["parameters"], id=call["id"]) for use in uses]


def tool_called_in_text(answer: str, question: str, resolve: Callable[[str], str | None]) -> str | None:
    """Return the tool that an answer tries to call in its text, or None. A quoted example is not such an attempt."""
    prose = _QUOTED.sub("", answer) if _CALL_MARK.search(answer) else ""
    if mark := _CALL_MARK.search(prose):
        words = re.findall(r"[\w.-]+", prose[mark.end() : mark.end() + _LONGEST_NAME])[:8]
        names = (word for word in words if word not in ("name", "function", "type", "tool", "invoke"))
        return next(filter(None, map(resolve, names)), None)
    if not (start := re.search(r"\[?\s*\{", answer[:_LONGEST_PREAMBLE])):
        return None
    preamble = answer[: start.start()].strip().removesuffix("json").strip("` \n")
    if preamble and _ASKS_FOR_JSON.search(question):
        return None
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(answer[start.start() :].lstrip())
    except (ValueError, RecursionError):
        return None
    rest = answer[start.start() :].lstrip()[end:].strip("`;, \n")
    name = _name_in(value[0] if isinstance(value, list) else value) if rest[:1] in ("", "{") else None
    return resolve(name) if name else None


def _name_in(call: Json) -> str | None:
    if isinstance(bundle := call.get("tool_calls"), list) and bundle and isinstance(bundle[0], dict):
        call = bundle[0]
    call = next((call[key] for key in ("function", "tool_call") if isinstance(call.get(key), dict)), call)
    name = next((call[key] for key in ("name", "tool", "tool_name", "function", "action") if key in call), None)
    is_call = any(key in call for key in _ARGUMENT_KEYS) and "description" not in call
    return name if is_call and isinstance(name, str) else None


def _is_tool_use(use: object) -> bool:
    return (
        isinstance(use, dict) and isinstance(use.get("recipient_name"), str) and isinstance(use.get("parameters"), dict)
    )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())

"""Arguments that a model wrote sloppily, put right where they have only one reading."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pegboard._text import unstyled
from pegboard.tools.arguments import plain_arguments
from pegboard.tools.derived import portable_form
from pegboard.tools.problems import OMIT, Path, causes, changed, wanted_types, wanted_values
from pegboard.tools.result import RESULT_ID
from pegboard.tools.tool import Json, Tool
from pegboard.tools.validators import validator_for

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MOST_ROUNDS = 8  # Decoding one value can bring others to light.
_LONGEST_LITERAL = 100_000
_WRAPPERS = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_NOTHING = ("", "null", "None", "undefined")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_INTEGER = re.compile(r"([+-]?[0-9]{1,1000})(?:\.0*)?")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.[0-9]*|\.?[0-9]+)(?:[eE][+-]?[0-9]+)?")
_OCTAL_OR_THOUSANDS = re.compile(r"0+[1-7][0-7]+|[+-]?[1-9][0-9]{0,2}\.000")  # "0755", "4.000"
_UNIT = re.compile(r"[0-9]*(m[a-z]?|[kgt]b)")  # A minute is not a month, nor milli mega, nor a bit a byte.
_SEVERAL = re.compile(r"""^\s*[\[({<"']|[,;|\t\r\n\uff0c\uff1b\u3001]""")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?""")
_LARGEST_EXACT = 2**53  # JavaScript, in a host or a model's server, rounds a larger integer.


def coerce_arguments(tool: Tool, arguments: Any) -> Json:
    """The arguments as they were meant. A value that fits the schema is never changed; nor is one in doubt."""
    coerced = plain_arguments(tool, _under_known_names(tool, decoded_arguments(arguments)))
    for _ in range(_MOST_ROUNDS):
        if (validator := validator_for(tool, coerced)) is None or validator.is_valid(coerced):
            break
        changes: dict[Path, Any] = {}
        for error in causes(validator.iter_errors(coerced)):
            if error.instance_path and len(readings := _readings(error, tool.read_only)) == 1:
                changes.setdefault(tuple(error.instance_path), readings[0])
        if not changes:
            break
        coerced = plain_arguments(tool, changed(coerced, changes))
    return coerced


def decoded_arguments(arguments: Any) -> Any:
    """The object that a call's arguments stand for, however often it was encoded. Anything else comes back as it is."""
    if isinstance(arguments, str) and arguments.strip() in _NOTHING:
        return {}
    match _decoded(arguments):
        case dict(found) | [dict(found)]:
            return found
        case []:
            return {}
    return arguments


def _under_known_names(tool: Tool, arguments: Any) -> Any:
    """Take off a wrapper, and read `file_path` as `filePath`. A server would ignore either, and run on its defaults."""
    form = portable_form(tool)
    names = form.schema["properties"]
    if not isinstance(arguments, dict) or arguments.keys() <= names.keys():
        return arguments
    if form.schema.get("additionalProperties", False) is not False or "patternProperties" in form.schema:
        return arguments  # Any name may be meant as it stands.
    known = {*names, *form.originals.values()}
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(unstyled(name), []).append(name)
    if len(arguments) == 1 and (key := next(iter(arguments))) in _WRAPPERS and unstyled(key) not in alike:
        inner = decoded_arguments(arguments[key])
        if isinstance(inner, dict) and all(name in known or unstyled(str(name)) in alike for name in inner):
            arguments = inner
    renamed = {}
    for key, value in arguments.items():
        meant = [] if key in known else alike.get(unstyled(str(key)), [])
        is_free = len(meant) == 1 and meant[0] not in arguments and meant[0] not in renamed
        renamed[meant[0] if is_free else key] = value
    return renamed


def _readings(error: "ValidationError", read_only: bool) -> list[Any]:
    """What a refused value may have stood for."""
    value, types = error.instance, wanted_types(error)
    if isinstance(value, str) and RESULT_ID.fullmatch(value):
        return []  # The stored result will take its place.
    if value is None:
        return []  # The check leaves it out.
    if choices := [choice for choice in wanted_values(error) if _is_spelling_of(value, choice)]:
        return choices
    is_property = isinstance(error.instance_path[-1], str)
    # Where text is wanted, "None" may be a wrong word rather than no word.
    if isinstance(value, str) and value.strip() in (_NOTHING if set(types) - {"null"} else ("", "null")):
        if value.strip() == "null" and is_property:
            return [None]
        # To a write, an empty text or list may mean "clear it" or "match nothing", and none at all "match everything".
        if not (read_only or value.strip()) and ("array" in types or not (types or wanted_values(error))):
            return []
        return [None] if "null" in types else [OMIT] if is_property else []
    exact = [reading for name in types for reading in _as_type(value, name)]
    # A flat list for a table may be one row or one column.
    if not exact and "array" in types and is_property and _is_one_item(value):
        return [[value]]
    return list({repr(reading): reading for reading in exact}.values())


def _is_spelling_of(value: Any, choice: Any) -> bool:
    """Whether two values differ only in letter case, in outer spaces, or in that one is text."""
    if isinstance(value, float):  # 3.10 has become 3.1 by now.
        return False
    sent, wanted = ((each if isinstance(each, str) else json.dumps(each)).strip() for each in (value, choice))
    return sent == wanted or (sent.casefold() == wanted.casefold() and not _UNIT.fullmatch(sent.lower()))


def _as_type(value: Any, name: str) -> list[Any]:
    """The value as this type, in a list, or an empty list."""
    # Not a float: 3.10 has become 3.1 by now.
    text = str(value).strip() if type(value) in (str, int) else ""
    match name:
        case "string" if type(value) is int and abs(value) < _LARGEST_EXACT:
            return [text]
        case "boolean" if text.lower() in _BOOLEANS:
            return [_BOOLEANS[text.lower()]]
        case "integer" | "number" if _OCTAL_OR_THOUSANDS.fullmatch(text):
            return []
        case "integer" | "number" if whole := _INTEGER.fullmatch(text):
            return [int(whole[1])]
        case "integer" | "number" if _NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
            if name == "number":
                return [number]
            return [int(number)] if number.is_integer() and abs(number) < _LARGEST_EXACT else []
        case "array" if isinstance(decoded := _decoded(value), list):
            return [decoded]
        case "object" if isinstance(decoded := _decoded(value), dict):
            return [decoded]
    return []


def _is_one_item(value: Any) -> bool:
    """Whether a value can only be a list's one item, and not a list that is written in some other way."""
    match _decoded(value):
        case dict(fields):
            return not all(str(key).isdigit() or key in ("item", "items") for key in fields)
        case str(text):
            return not _SEVERAL.search(text)
    return True


def _decoded(value: Any) -> Any:
    """The list or object that a string holds, as JSON, JSON in JSON, or a Python literal; or else the value itself."""
    inner = value
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        while isinstance(inner, str):
            inner = _parsed(inner.strip())
    return inner if isinstance(inner, list | dict) else value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        if len(text) > _LONGEST_LITERAL or not text.startswith(("[", "{")):
            raise
    if re.search(r"'\s*'", _STRING.sub("'", text)):
        raise ValueError("Python would join the strings of ['a' 'b'], which is how NumPy prints two.")
    with warnings.catch_warnings(action="error"):  # Such as for `\d`, whose backslash may or may not be meant.
        return json.loads(json.dumps(ast.literal_eval(text)))

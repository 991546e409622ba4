"""Correcting arguments that a model wrote in the wrong form, where only one meaning is possible."""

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
from pegboard.tools.problems import OMIT, Path, causes, wanted_types, wanted_values, with_changes
from pegboard.tools.result import RESULT_ID
from pegboard.tools.tool import Json, Tool
from pegboard.tools.validators import validator_for

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MAX_ROUNDS = 8  # Decoding one value can reveal more values to correct.
_LONGEST_LITERAL = 100_000
_DECODER = json.JSONDecoder(strict=False)
_WRAPPERS = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_NOTHING = ("", "null", "None", "undefined")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_INTEGER = re.compile(r"([+-]?[0-9]{1,1000})(?:\.0*)?")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.[0-9]*|\.?[0-9]+)(?:[eE][+-]?[0-9]+)?")
_OCTAL_OR_THOUSANDS = re.compile(r"0+[1-7][0-7]+|[+-]?[1-9][0-9]{0,2}\.000")  # "0755", "4.000"
# Units whose meaning depends on letter case: 1m and 1M, mW and MW, Gb and GB.
_UNIT = re.compile(r"[0-9]*(m[a-z]?|[kgt]b)")
_SEVERAL = re.compile(r"""^\s*[\[({<"']|[,;|\t\r\n\uff0c\uff1b\u3001]""")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?""")
_LARGEST_EXACT = 2**53  # JavaScript, in a host or a model's server, rounds a larger integer.


def coerce_arguments(tool: Tool, arguments: Any) -> Json:
    """Return the arguments with unambiguous mistakes corrected, such as "3" for the integer 3.

    A value that already fits the schema is not changed, and neither is one that could mean several things.
    """
    coerced = plain_arguments(tool, _under_known_names(tool, decoded_arguments(arguments)))
    for _ in range(_MAX_ROUNDS):
        if (validator := validator_for(tool, coerced)) is None or validator.is_valid(coerced):
            break
        changes: dict[Path, Any] = {}
        for error in causes(validator.iter_errors(coerced)):
            if error.instance_path and len(options := _interpretations(error, tool.read_only)) == 1:
                changes.setdefault(tuple(error.instance_path), options[0])
        if not changes:
            break
        coerced = plain_arguments(tool, with_changes(coerced, changes))
    return coerced


def decoded_arguments(arguments: Any) -> Any:
    """Decode arguments that were sent as a string, even one encoded twice. Anything else is returned unchanged."""
    if isinstance(arguments, str) and arguments.strip() in _NOTHING:
        return {}
    match _decoded(arguments):
        case dict(found) | [dict(found)]:
            return found
        case []:
            return {}
    return arguments


def _under_known_names(tool: Tool, arguments: Any) -> Any:
    """Unwrap `{"arguments": ...}`, and match `file_path` to `filePath`.

    A server would ignore either mistake, and run with its defaults.
    """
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


def _interpretations(error: "ValidationError", read_only: bool) -> list[Any]:
    """Return the values that a rejected value could have meant. The caller acts only if there is exactly one."""
    value, types = error.instance, wanted_types(error)
    if isinstance(value, str) and RESULT_ID.fullmatch(value):
        return []  # The stored result will take its place.
    if value is None:
        return []  # `check_arguments` drops a null that the schema refuses.
    if choices := [choice for choice in wanted_values(error) if _is_spelling_of(value, choice)]:
        return choices
    is_property = isinstance(error.instance_path[-1], str)
    # If the type was right and the value wrong, "None" may be a wrong choice and not a way to say "nothing".
    words_for_nothing = _NOTHING if set(types) - {"null"} else ("", "null")
    if isinstance(value, str) and value.strip() in words_for_nothing:
        if value.strip() == "null" and is_property:
            return [None]
        # In a write, an empty text or list may mean "clear it" or "match nothing", while leaving the argument out may
        # mean "match everything".
        is_empty_in_write = not read_only and not value.strip()
        takes_text = not types and not wanted_values(error)
        if is_empty_in_write and ("array" in types or takes_text):
            return []
        return [None] if "null" in types else [OMIT] if is_property else []
    exact = [reading for name in types for reading in _as_type(value, name)]
    # Wrap a single item in a list, but not inside another list: a flat list for a table may be a row or a column.
    if not exact and "array" in types and is_property and _is_one_item(value):
        return [[value]]
    return list({repr(reading): reading for reading in exact}.values())


def _is_spelling_of(value: Any, choice: Any) -> bool:
    """Whether two values differ only in letter case, in outer spaces, or in that one is text."""
    if isinstance(value, float):  # Its spelling is lost: the version 3.10 has been parsed as 3.1.
        return False
    sent, wanted = ((each if isinstance(each, str) else json.dumps(each)).strip() for each in (value, choice))
    return sent == wanted or (sent.casefold() == wanted.casefold() and not _UNIT.fullmatch(sent.lower()))


def _as_type(value: Any, name: str) -> list[Any]:
    """Return a list of the value converted to the JSON type `name`, or an empty list if that is not safe."""
    # A float is never converted, because its spelling is lost: the version 3.10 has been parsed as 3.1.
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
        return _DECODER.decode(text)
    except ValueError:
        if len(text) > _LONGEST_LITERAL or not text.startswith(("[", "{")):
            raise
    if re.search(r"'\s*'", _STRING.sub("'", text)):
        raise ValueError("Python would join the strings of ['a' 'b'], which is how NumPy prints two.")
    with warnings.catch_warnings(action="error"):  # Such as for `\d`, whose backslash may or may not be meant.
        return json.loads(json.dumps(ast.literal_eval(text)))

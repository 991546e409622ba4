"""Parse a tool's arguments as people type them: one JSON object, or `key=value` words."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import typer


def parse_arguments(
    words: Sequence[str], schema: dict[str, Any] | None = None, stdin: str | None = None
) -> dict[str, Any]:
    """Merge command-line words into one dict of arguments.

    The schema decides the type of each `key=value` word. With no schema, every such value is a string. If `stdin`
    is given, the word `-` stands for the JSON object in it.
    """
    arguments: dict[str, Any] = {}
    properties = (schema or {}).get("properties", {})
    for word in words:
        key, equals, value = word.partition("=")
        if word == "-" and stdin is not None:
            arguments |= _object_on_stdin(stdin)
        elif word.lstrip().startswith("{"):
            try:
                arguments |= json.loads(word)
            except (ValueError, RecursionError) as error:
                raise typer.BadParameter(f"The arguments are not JSON: {error}. Or write them as key=value.") from error
        elif key and equals:
            arguments[key] = value if schema is None else parse_value(value, properties.get(key, {}))
        else:
            hint = f" The arguments are: {', '.join(properties)}." if properties else ""
            raise typer.BadParameter(f"{word!r} is neither key=value nor a JSON object.{hint}")
    return arguments


def _object_on_stdin(text: str) -> dict[str, Any]:
    if not text.strip():
        raise typer.BadParameter("`-` reads the arguments from stdin, which is empty. Pipe a JSON object into it.")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"The arguments on stdin are not JSON: {error}.") from error
    if not isinstance(value, dict):
        raise typer.BadParameter('The arguments on stdin must be one JSON object, such as {"text": "abc"}.')
    return value


def parse_value(text: str, schema: dict[str, Any]) -> Any:
    """Convert typed text to the type that its JSON Schema asks for, or return it unchanged if it does not parse.

    `10019` stays a string for an argument that accepts strings, and is a number for any other.
    """
    kinds = [option.get("type", "") for option in (schema, *schema.get("anyOf", ()))]
    if not any("string" in kind for kind in kinds):
        if any("number" in kind or "integer" in kind for kind in kinds):
            # Accept `.5`, `+5` and `07`, which are not valid JSON.
            if re.fullmatch(r"[+-]?\d{1,100}", text):
                return int(text)
            if re.fullmatch(r"[+-]?(\d+\.\d*|\.\d+)", text):
                return float(text)
        with suppress(ValueError, RecursionError):
            return json.loads(text.lower() if text in ("True", "False") else text)
    return text

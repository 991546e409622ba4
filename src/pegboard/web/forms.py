"""Submitted forms, and the arguments that they stand for."""

import json
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request

from pegboard.errors import ArgumentError
from pegboard.tools import Json, Tool
from pegboard.web.fields import fields_of, parse_json

MAX_FORM_BYTES = 10_000_000


async def read_form(request: Request) -> dict[str, str]:
    """Read a submitted form, which the page's script sends as one JSON object of strings."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise HTTPException(413, f"The form is over {MAX_FORM_BYTES:,} bytes. Send less.")
    try:
        form = json.loads(body)
    except (ValueError, RecursionError):
        form = None
    if not isinstance(form, dict) or not all(isinstance(value, str) for value in form.values()):
        raise HTTPException(400, "A form must be a JSON object whose values are text.")
    return form


def arguments_of(tool: Tool, form: Mapping[str, str], *, defaults: bool = False) -> Json:
    """Convert a submitted form to the tool's arguments. The object in its `json` input overrides the fields.

    An empty field is left out. If it is required, or `defaults` is set, it takes its default instead. Raises
    `ArgumentError` if a required field has no value.
    """
    arguments, overrides = {}, parse_object(form.get("json", "").strip() or "{}")
    for field in fields_of(tool):
        if field.name in overrides:
            continue
        if field.is_given(form):
            arguments[field.name] = field.read(form)
        elif field.default is not None and (defaults or field.required):
            arguments[field.name] = field.default
        elif field.required and field.nullable:
            arguments[field.name] = None
        elif field.required:
            can_be_empty = "string" in field.types and not field.choices and "json" in form
            hint = f' For an empty text, put {{"{field.name}": ""}} under "Arguments as JSON".' if can_be_empty else ""
            raise ArgumentError(f"{field.name} is required, so nothing was sent.{hint}")
    return arguments | overrides


def parse_object(text: str) -> Json:
    """Parse arguments that were typed as a JSON object, or raise `ArgumentError`."""
    try:
        arguments = parse_json(text)
    except ValueError as error:
        raise ArgumentError(f"The arguments are not JSON: {error}.") from error
    if not isinstance(arguments, dict):
        raise ArgumentError('The arguments must be a JSON object, such as {"city": "Oslo"}.')
    return arguments

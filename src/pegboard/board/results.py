"""Results too large for a model: stored whole, shown in part, and usable by their id."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from pegboard.board.call import Call
from pegboard.board.callers import Caller
from pegboard.board.records import Records
from pegboard.config.secrets import REDACTED, is_redacted, redact_json
from pegboard.config.text import strings_in
from pegboard.errors import ArgumentError, StoreError
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.formats import count_tokens

RESULT_ID = re.compile(r"result_[0-9a-f]{12}")


@dataclass(frozen=True)
class Results:
    records: Records
    max_tokens: int

    def budget(self, call: Call) -> int:
        return min(call.budget or self.max_tokens, self.max_tokens)

    async def bound(self, result: ToolResult, call: Call, user: str | None, caller: Caller) -> ToolResult:
        budget = self.budget(call)
        # A model gets structured content only where there is no text; a host gets both.
        shown = [result.text, json.dumps(result.data)] if call.origin == "host" else [result.text]
        # No character counts for less than a twentieth of a token, so the rest of a long text need not be read.
        if all(len(text) * 4 <= budget or count_tokens(text[: 21 * budget]) <= budget for text in shown):
            return result
        return await caller.block(self._put_away, result, call, user)

    def get(self, id: str, call: Call, user: str | None) -> ToolResult:
        store = self.records.existing(durable=call.durable)
        if store and (result := store.results.get(id, user=user)):
            return result
        raise ArgumentError(f"There is no stored result {id!r}; it may have expired. Call the tool that gave it again.")

    async def fill(self, tool: Tool, arguments: Json, call: Call, user: str | None, caller: Caller) -> Json:
        """Put each stored result in the place of its id."""
        if not any(map(RESULT_ID.fullmatch, strings_in(arguments))):
            return arguments

        def filled(value: Any, schema: Any) -> Any:
            schema = schema if isinstance(schema, dict) else {}
            match value:
                case str() if RESULT_ID.fullmatch(value):
                    return _as_argument(self.get(value, call, user), schema)
                case dict():
                    return {key: filled(item, schema.get("properties", {}).get(key)) for key, item in value.items()}
                case list():
                    return [filled(item, schema.get("items")) for item in value]
            return value

        whole: Json = await caller.block(filled, arguments, tool.input_schema)
        return whole

    def _put_away(self, result: ToolResult, call: Call, user: str | None) -> ToolResult:
        from pegboard.search.excerpts import preview

        try:
            id = self.records.store(durable=call.durable).results.put(result, user=user, thread=call.thread)
            text = preview(result, id, self.budget(call))
        except StoreError as error:  # The tool did run, and the model has to know.
            text = f"{result.text[:2000]}\n[The rest is too large to show, and could not be stored: {error}]"
        media = [block for block in result.content if block["type"] in ("image", "audio")]
        return ToolResult([{"type": "text", "text": text}, *media], is_error=result.is_error)


def without_secrets(result: ToolResult) -> ToolResult:
    content, data, meta = redact_json(result.content), redact_json(result.data), redact_json(result.meta)
    clean = content is result.content and data is result.data and meta is result.meta
    return result if clean else replace(result, content=content, data=data, meta=meta)


def lost_secret(arguments: Json) -> str | None:
    """Why a write with these arguments must not run, if they have the mark that stands for a secret."""
    if not is_redacted(arguments):
        return None
    return (
        f"Its arguments, or a stored result that they name, have {REDACTED} where a secret was hidden, and writing "
        "that would destroy the real value. Do not drop or invent the value. Edit or append only the parts with no "
        "such mark, or ask the user to make the change. If you gave the secret itself: none is saved across a pause "
        "or a restart, so tell the user to allow this tool ahead of time, or to put the secret in its server's entry."
    )


def _as_argument(result: ToolResult, schema: Json) -> Any:
    """The result as data where the argument wants a list or an object, and as text anywhere else."""
    options = [option for option in [schema, *schema.get("anyOf", [])] if isinstance(option, dict)]
    kinds = str([option.get("type", "object" if "$ref" in option else None) for option in options])
    if "string" in kinds or not ("array" in kinds or "object" in kinds):
        return result.text
    if result.data is None:
        try:
            return json.loads(result.text)
        except ValueError:
            return result.text  # The check of the arguments then says what was wanted.
    wrapped = "array" in kinds and isinstance(result.data, dict) and result.data.keys() == {"result"}
    return result.data["result"] if wrapped else result.data  # The SDKs wrap a list as {"result": [...]}.

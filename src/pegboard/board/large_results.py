"""Results too large for a model: stored whole, shown in part, and usable by their id."""

import json
from dataclasses import dataclass, replace
from typing import Any

from pegboard._text import shorten, strings_in
from pegboard.board.call import Call
from pegboard.board.store_choice import StoreChoice
from pegboard.board.sync_async import Caller
from pegboard.errors import ArgumentError, StoreError
from pegboard.redaction.secrets import EVERYONE, REDACTED, Whose, is_redacted, redact_json
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.formats import count_tokens
from pegboard.tools.result import RESULT_ID, as_json, binary_blocks, data_without_copies, with_note


@dataclass(frozen=True)
class LargeResults:
    """Keeps results within `max_tokens`, and stores what is cut so that a model can read or pass it by its id."""

    stores: StoreChoice
    max_tokens: int

    def budget(self, call: Call) -> int:
        """The number of tokens that this call's result may take."""
        return min(call.budget or self.max_tokens, self.max_tokens)

    async def bound(self, result: ToolResult, call: Call, user: str | None, caller: Caller) -> ToolResult:
        """The result, cut down to the call's budget if need be. The whole is then stored, and its notes are kept."""
        budget = self.budget(call)
        if result.notes:
            bounded = await self.bound(replace(result, notes=()), call, user, caller)
            return replace(bounded, notes=(*bounded.notes, *(shorten(note, max(budget, 200)) for note in result.notes)))
        if not _fits(result.model_text, budget):
            return await caller.block(self._store_and_preview, result, call, user)
        if result.data is None:
            return result
        # A host may show its model all of the data. An agent keeps it in the thread, which every later turn loads.
        room = budget if call.origin == "host" else self.max_tokens
        if _fits(as_json(result.data), room):
            return result
        if _fits(as_json(data := data_without_copies(result)), room):
            return result if call.origin == "host" else replace(result, data=data)
        return await caller.block(self._store_data, result, call, user)

    def get(self, id: str, call: Call, user: str | None) -> ToolResult:
        """The user's stored result with this id. Raises `ArgumentError` if there is none. It blocks."""
        store = self.stores.existing(durable=call.durable)
        if store and (result := store.results.get(id, user=user)):
            return result
        raise ArgumentError(f"There is no stored result {id!r}; it may have expired. Call the tool that gave it again.")

    async def fill(self, tool: Tool, arguments: Json, call: Call, user: str | None, caller: Caller) -> Json:
        """The arguments, with each id of a stored result replaced by that result."""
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

    def _store_and_preview(self, result: ToolResult, call: Call, user: str | None) -> ToolResult:
        from pegboard.search.excerpts import preview

        budget, own = self.budget(call), replace(result, data=None)
        # If the text is short, the structured content is what is large. Then only that is stored, and the text is kept.
        only_data = result.data is not None and _fits(own.text, budget // 2)
        large = ToolResult(data=result.data, is_error=result.is_error) if only_data else result
        try:
            shown = ToolResult(ToolResult.of(large.model_text).content, is_error=result.is_error)
            text = preview(shown, self._store(large, call, user), budget // 2 if only_data and own.text else budget)
        except StoreError as error:  # The tool did run, and the model has to know.
            text = f"{large.model_text[:2000]}\n[The rest is too large to show, and could not be stored: {error}]"
        blocks = ToolResult.of(text).content
        content = [*result.content, *blocks] if only_data else [*blocks, *binary_blocks(result)]
        return ToolResult(content, is_error=result.is_error)

    def _store_data(self, result: ToolResult, call: Call, user: str | None) -> ToolResult:
        """Store a result's structured content, where that is too large although its text for a model is not."""
        try:
            fate = f"is stored as {self._store(ToolResult(data=result.data), call, user)}"
        except StoreError as error:
            fate = f"could not be stored: {error}"
        own = replace(result, data=None)
        # Whatever a model would have read of the data stays, as text.
        rest = result.model_text.removeprefix(own.text).lstrip("\n")
        content = [*own.content, *(ToolResult.of(rest).content if rest else ())]
        return with_note(replace(own, content=content), f"The structured content is too large to pass on, and {fate}.")

    def _store(self, result: ToolResult, call: Call, user: str | None) -> str:
        return self.stores.store(durable=call.durable).results.put(result, user=user, thread=call.thread)


def _fits(text: str, budget: int) -> bool:
    # No character counts for less than a twentieth of a token, so the rest of a long text need not be read.
    return len(text) * 4 <= budget or count_tokens(text[: 21 * budget]) <= budget


def without_secrets(result: ToolResult, user: Whose = EVERYONE) -> ToolResult:
    """The result with this user's known secrets redacted."""
    parts = {name: getattr(result, name) for name in ("content", "data", "meta", "notes")}
    changed = {name: clean for name, part in parts.items() if part and (clean := redact_json(part, user)) is not part}
    return replace(result, **changed) if changed else result


def lost_secret(arguments: Json) -> str | None:
    """The reason to refuse a write whose arguments hold the mark of a redacted secret, or None if they do not."""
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
        return result.body
    if result.data is None:
        try:
            return json.loads(result.body)
        except ValueError:
            return result.body  # The check of the arguments then says what was wanted.
    wrapped = "array" in kinds and isinstance(result.data, dict) and result.data.keys() == {"result"}
    return result.data["result"] if wrapped else result.data  # The SDKs wrap a list as {"result": [...]}.

"""Parsing Chat Completions replies, including the many ways in which compatible servers depart from OpenAI's form."""

from langchain_core.messages import AIMessage

from pegboard.agent.models.error_reports import InBandError
from pegboard.agent.models.reply_parser import PartialCall, ReplyParser
from pegboard.tools.tool import Json

_REASONING = ("reasoning_content", "reasoning")


class ChatParser(ReplyParser):
    """Parses one Chat Completions reply, streamed or not."""

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._by_index: dict[object, PartialCall] = {}
        self._by_id: dict[object, PartialCall] = {}
        self._possible_echoes: list[tuple[PartialCall, PartialCall]] = []
        """Pairs of a complete call and a later one that may only repeat it. `finish` drops the repeats."""
        self._signatures: Json = {}
        self._details: list[Json] = []
        self._reasoning_field: str | None = None

    def finish(self) -> tuple[str, str]:
        delta = super().finish()
        for first, second in self._possible_echoes:
            if second.arguments() in ({}, first.arguments()):
                self._calls.remove(second)
        return delta

    def _read(self, event: Json) -> tuple[str, str]:
        # vLLM sends an error as an event of this kind.
        if event.get("object") == "error":
            raise InBandError(event)
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            cache = usage.get("prompt_tokens_details") or {"cached_tokens": usage.get("prompt_cache_hit_tokens")}
            reasoning_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
            self._set_usage(usage.get("prompt_tokens"), usage.get("completion_tokens"), cache, reasoning_tokens)
        if not event.get("choices"):
            self._finished |= bool(usage)
            self._check_is_a_completion(event)
            return "", ""
        choice = event["choices"][0]
        reason = choice.get("finish_reason")
        if choice.get("error") or reason in ("error", "abort", "insufficient_system_resource"):
            raise InBandError(choice.get("error") or f"it gave up in the middle of its answer ({reason})")
        if reason:
            self._metadata = {"finish_reason": reason, "model_name": event.get("model")}
        is_complete = "delta" not in choice and "message" in choice
        self._finished |= bool(reason) or is_complete
        message = choice.get("message" if is_complete else "delta") or {}
        for part in message.get("tool_calls") or ():
            self._add_call(part, is_complete)
        for detail in message.get("reasoning_details") or ():
            self._add_detail(detail)
        fields = [name for name in _REASONING if isinstance(message.get(name), str)]
        field = next((name for name in fields if message[name]), None)
        self._reasoning_field = field or self._reasoning_field or next(iter(fields), None)
        text = message.get("content") or message.get("refusal") or ""
        return (text if isinstance(text, str) else AIMessage(text).text), message[field] if field else ""

    def _check_is_a_completion(self, event: Json) -> None:
        if not event.keys() & {"choices", "usage", "object", "type", "id"}:
            message = event.get("message") or event.get("detail")
            raise InBandError(message or {"message": "the reply is not a chat completion", "code": 404})

    def _add_call(self, part: Json, is_complete: bool) -> None:
        function = part.get("function") or {}
        id, index, name = part.get("id"), part.get("index"), function.get("name") or ""
        arguments, signature = function.get("arguments"), part.get("extra_content")
        if not (id or name or arguments or signature):
            return
        call = None if is_complete else self._call_continued_by(id, index, name, arguments)
        if call is None:
            call = self._start_call(id)
        self._by_index[index] = self._by_id[id] = call
        # Servers send a name once, repeat it in every part, or split it over the parts before the arguments.
        if name.startswith(call.name):
            call.name = name
        elif not call.pieces:
            call.name += name
        call.add(arguments)
        if signature:
            self._signatures[call.id] = {"extra_content": signature}

    def _call_continued_by(self, id: object, index: object, name: str, arguments: object) -> PartialCall | None:
        """Return the call that this part of a stream continues, or None if it starts a new call.

        Neither the index nor the id can be trusted. Servers leave them out, give every call the same one, or give each
        part a new one.
        """
        at_index, with_id = self._by_index.get(index), self._by_id.get(id) if id else None
        if not name:
            last = self._calls[-1] if self._calls and not id else None
            return (at_index or with_id or last) if index is not None else (with_id or at_index or last)
        call = at_index if index is not None else with_id or at_index
        if call is None or not call.name:
            return call
        has_new_id, has_new_name = bool(id) and with_id is not call, name != call.name
        if has_new_id and has_new_name:
            return None
        if not call.pieces:
            # A new id with the same name either brings this call's arguments, or announces a second call.
            return None if has_new_id and not arguments else call
        finished_arguments = call.arguments() if call.pieces[-1].rstrip().endswith("}") else None
        if finished_arguments is None:
            return call
        has_no_identity = index is None and not id
        if has_new_id or has_new_name or has_no_identity:
            return None
        if not finished_arguments:  # `{}` was a placeholder, and the real arguments follow.
            return call
        # The same name, index and id after a complete call: only the arguments will show whether it is a second call.
        second = self._start_call(None)
        self._possible_echoes.append((call, second))
        return second

    def _add_detail(self, part: Json) -> None:
        """Add a part of OpenRouter's `reasoning_details`, joining it to the last block if it continues that one."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(part.get("type", ""))
        if field and all(last.get(key) == part.get(key) for key in ("type", "index")) and not last.get("signature"):
            joined = (last.get(field) or "") + (part.get(field) or "")
            last.update({key: value for key, value in part.items() if value is not None}, **{field: joined})
        else:
            self._details.append(dict(part))

    def _replay(self) -> Json:
        message: Json = {self._reasoning_field: "".join(self._reasoning)} if self._reasoning_field else {}
        if self._details:
            message["reasoning_details"] = self._details
        return {"message": message, "calls": self._signatures} if message or self._signatures else {}

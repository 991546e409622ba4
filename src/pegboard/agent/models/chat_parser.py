"""Reading Chat Completions, as the many servers that speak it really send it."""

from langchain_core.messages import AIMessage

from pegboard.agent.models.failures import Refusal
from pegboard.agent.models.reply_parser import Call, Reply
from pegboard.tools.tool import Json

_REASONING = ("reasoning_content", "reasoning")


class ChatParser(Reply):
    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._by_index: dict[object, Call] = {}
        self._by_id: dict[object, Call] = {}
        self._doubtful: list[tuple[Call, Call]] = []
        """A whole call, and what followed under the same name: an echo, unless it has other arguments."""
        self._signatures: Json = {}
        self._details: list[Json] = []
        self._reasoning_field: str | None = None

    def finish(self) -> tuple[str, str]:
        words = super().finish()
        for first, second in self._doubtful:
            if second.arguments() in ({}, first.arguments()):
                self._calls.remove(second)
        return words

    def _read(self, event: Json) -> tuple[str, str]:
        if event.get("object") == "error":  # vLLM's.
            raise Refusal(event)
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            cache = usage.get("prompt_tokens_details") or {"cached_tokens": usage.get("prompt_cache_hit_tokens")}
            thought = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
            self._count(usage.get("prompt_tokens"), usage.get("completion_tokens"), cache, thought)
        if not event.get("choices"):
            self._finished |= bool(usage)
            self._check_is_a_completion(event)
            return "", ""
        choice = event["choices"][0]
        reason = choice.get("finish_reason")
        if choice.get("error") or reason in ("error", "abort", "insufficient_system_resource"):
            raise Refusal(choice.get("error") or f"it gave up in the middle of its answer ({reason})")
        if reason:
            self._metadata = {"finish_reason": reason, "model_name": event.get("model")}
        whole = "delta" not in choice and "message" in choice
        self._finished |= bool(reason) or whole
        message = choice.get("message" if whole else "delta") or {}
        for piece in message.get("tool_calls") or ():
            self._add_call(piece, whole)
        for detail in message.get("reasoning_details") or ():
            self._add_detail(detail)
        fields = [name for name in _REASONING if isinstance(message.get(name), str)]
        field = next((name for name in fields if message[name]), None)
        self._reasoning_field = field or self._reasoning_field or next(iter(fields), None)
        text = message.get("content") or message.get("refusal") or ""
        return (text if isinstance(text, str) else AIMessage(text).text), message[field] if field else ""

    def _check_is_a_completion(self, event: Json) -> None:
        if not event.keys() & {"choices", "usage", "object", "type", "id"}:
            said = event.get("message") or event.get("detail")
            raise Refusal(said or {"message": "the reply is not a chat completion", "code": 404})

    def _add_call(self, piece: Json, whole: bool) -> None:
        function = piece.get("function") or {}
        id, index, name = piece.get("id"), piece.get("index"), function.get("name") or ""
        arguments, signature = function.get("arguments"), piece.get("extra_content")
        if not (id or name or arguments or signature):
            return
        call = None if whole else self._continued(id, index, name, arguments)
        if call is None:
            call = self._start_call(id)
        self._by_index[index] = self._by_id[id] = call
        # A name comes once, in every piece, or in parts.
        call.name = name if name.startswith(call.name) else call.name if call.pieces else call.name + name
        call.add(arguments)
        if signature:
            self._signatures[call.id] = {"extra_content": signature}

    def _continued(self, id: object, index: object, name: str, arguments: object) -> Call | None:
        """The call that a piece of a stream belongs to; None if it starts one.

        Neither index nor id can be trusted: servers leave them out, give one to every call, or a new one to each piece.
        """
        at_index, with_id = self._by_index.get(index), self._by_id.get(id) if id else None
        if not name:
            last = self._calls[-1] if self._calls and not id else None
            return (at_index or with_id or last) if index is not None else (with_id or at_index or last)
        call = at_index if index is not None else with_id or at_index
        if call is None or not call.name:
            return call
        new_id = bool(id) and with_id is not call
        if not call.pieces:
            return None if new_id and (name != call.name or not arguments) else call
        if new_id and name != call.name:
            return None
        done = call.arguments() if call.pieces[-1].rstrip().endswith("}") else None
        if done is None:
            return call
        if new_id or name != call.name or (index is None and not id):
            return None
        if not done:  # A placeholder, and the real arguments follow.
            return call
        self._doubtful.append((call, second := self._start_call(None)))
        return second

    def _add_detail(self, piece: Json) -> None:
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
        if field and all(last.get(key) == piece.get(key) for key in ("type", "index")) and not last.get("signature"):
            joined = (last.get(field) or "") + (piece.get(field) or "")
            last.update({key: value for key, value in piece.items() if value is not None}, **{field: joined})
        else:
            self._details.append(dict(piece))

    def _replay(self) -> Json:
        message: Json = {self._reasoning_field: "".join(self._reasoning)} if self._reasoning_field else {}
        if self._details:
            message["reasoning_details"] = self._details
        return {"message": message, "calls": self._signatures} if message or self._signatures else {}

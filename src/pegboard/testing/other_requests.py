"""Recording the model requests that middleware, a function or the test itself makes, by way of LangChain's cache."""

import json
from typing import Any

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.messages import AIMessage, messages_from_dict
from langchain_core.outputs import ChatGeneration

from pegboard.testing.models import is_being_recorded
from pegboard.testing.tape import Tape
from pegboard.testing.transcript import Transcript


class OtherRequests(BaseCache):
    """A cache that misses while recording and hits in a replay. It tells requests apart by their messages alone."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        """In a replay, return the recorded reply or raise `ReplayError`."""
        if not (self._tape.is_replay and (transcript := _transcript(prompt))):
            return None
        recorded = self._tape.take("requests", self._tape.masked(transcript.request))
        return [ChatGeneration(message=transcript.reply(recorded))]

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        """Record a reply, unless it is to an agent's own request."""
        reply = getattr(return_val[0], "message", None)
        if not is_being_recorded() and isinstance(reply, AIMessage) and (transcript := _transcript(prompt)):
            self._tape.add("requests", self._tape.masked(transcript.request), transcript.describe(reply))

    def clear(self, **kwargs: Any) -> None:
        """Do nothing: a recording is not cleared."""


def _transcript(prompt: str) -> Transcript | None:
    """Read the messages that a chat model has serialised. Returns None for the prompt of a model that is not one."""
    try:
        fields = [message["kwargs"] for message in json.loads(prompt)]
        return Transcript(messages_from_dict([{"type": each["type"], "data": each} for each in fields]))
    except (ValueError, LookupError, TypeError):
        return None

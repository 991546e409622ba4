"""Models that take no temperature, as many that reason do."""

import logging
import re

from langchain_core.language_models import BaseChatModel

log = logging.getLogger(__name__)

_REFUSAL = re.compile(r"not (be )?(support|allow|permit)|n't support|unsupported|deprecated|may only be|only 1\b")


def refuses_temperature(said: str) -> bool:
    """Whether an error says so. One about a value that is out of range is the user's to hear."""
    return "temperature" in said.lower() and bool(_REFUSAL.search(said.lower()))


def leave_out_temperature(model: BaseChatModel, name: str) -> None:
    """From now on, and with one note."""
    if getattr(model, "temperature", None) is not None:
        model.temperature = None  # type: ignore[attr-defined]
        log.warning("%s takes no temperature, so it was left out.", name)

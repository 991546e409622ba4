"""Handling models that accept no temperature, as many reasoning models do not."""

import logging
import re

from langchain_core.language_models import BaseChatModel

log = logging.getLogger(__name__)

_REFUSAL = re.compile(r"not (be )?(support|allow|permit)|n't support|unsupported|deprecated|may only be|only 1\b")


def refuses_temperature(error_text: str) -> bool:
    """Return whether an error says that the model accepts no temperature.

    An error about a value that is out of range does not count, because the user needs to see that one.
    """
    return "temperature" in error_text.lower() and bool(_REFUSAL.search(error_text.lower()))


def leave_out_temperature(model: BaseChatModel, name: str) -> None:
    """Clear the model's temperature for all later requests, and log one warning."""
    if getattr(model, "temperature", None) is not None:
        model.temperature = None  # type: ignore[attr-defined]
        log.warning("%s takes no temperature, so it was left out.", name)

"""The rules that a request must follow: those of the model's wire format, and of the service behind it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from typing_extensions import TypedDict

from pegboard.agent.models.identity import WireFormat, name_of, provider_of, wire_format

_MISTRAL = re.compile(r"(mis|mix|minis|magis|devs|codes|pix|vox)tral")
_KEEPS_REASONING = re.compile(r"deepseek|kimi|moonshot")
# A guess from the name, for a model with no profile. A wrong guess costs one refused request.
_VISION_MODELS = re.compile(r"claude|gemini|gpt-(4o|4\.1|[5-9])|gemma-?[3-9]|llama-?4|pixtral|llava|vision|(\b|\d)vl\b")


class Adjustments(TypedDict, total=False):
    """Changes to requests that were learnt from a service's refusals.

    They cannot all be known in advance, because any server may be behind an address. Keys with no description here
    override the `Target` field of the same name. Threads store these keys, so they must not be renamed.
    """

    window: int
    """The real context window, in tokens as Pegboard estimates them."""
    window_for_now: int
    """A window for the current step only, used where the estimate was too rough to keep."""
    most_images: int
    short_ids: bool
    needs_reasoning: bool
    refuses_reasoning: bool
    needs_signatures: bool
    single_calls: bool
    no_system_role: bool
    reasoning_after: str
    """The id of the last message whose reasoning is not to be sent back."""
    without_media: list[str]
    """The ids of messages whose files or images were refused."""
    withheld: list[str]
    """The ids of messages that the provider refused, as its filter or firewall may."""


THREAD_ADJUSTMENTS = {"reasoning_after", "without_media", "withheld"}
"""The adjustments that refer to particular messages, and so do not apply to other threads."""


@dataclass(frozen=True)
class Target:
    """The model that a history is being repaired for, and the rules of its service."""

    format: WireFormat | None
    """The wire format, or None for a model class that Pegboard does not know."""
    origin: str
    """The model's `provider:name`."""
    address: str = ""
    takes_images: bool = False
    """Whether the model is known to accept images. Only then is it sent the images in tool results."""
    most_images: int | None = None
    """The service's limit on images in a request, if it differs from the format's."""
    short_ids: bool = False
    """Mistral takes only ids of nine letters and digits."""
    needs_reasoning: bool = False
    """DeepSeek and Kimi want `reasoning_content` on every assistant message."""
    refuses_reasoning: bool = False
    """Some servers send a field for reasoning that they do not take back."""
    needs_signatures: bool = False
    """Gemini wants a thought signature on the first call of each turn."""
    single_calls: bool = False
    """Llama's templates take one call in a turn."""
    no_system_role: bool = False
    """Gemma's chat template and some older ones have no system role."""
    reasoning_after: str | None = None
    without_media: Collection[str] = ()
    withheld: Collection[str] = ()

    @property
    def is_claude(self) -> bool:
        """Whether Claude's rules for thinking and images apply."""
        # DeepSeek and Kimi also speak Anthropic's format, and have rules of their own.
        return bool(re.search(r"anthropic|claude", f"{self.format} {self.origin}")) and not self.needs_reasoning


def target_of(model: BaseChatModel, adjustments: Adjustments | None = None) -> Target:
    """Return the rules for a model, guessed from its provider, address and name, and overridden by `adjustments`."""
    adjustments, format, provider = adjustments or {}, wire_format(model), provider_of(model)
    name = name_of(model)
    address = str(getattr(model, "base_url", None) or getattr(model, "openai_api_base", None) or "")
    service = f"{provider} {urlsplit(address).hostname}"
    # Groq and OpenRouter have rules of their own, whoever made the model.
    maker = "" if re.search(r"groq|openrouter", service) else f"{service} {name}".lower()

    profile = getattr(model, "profile", None) or {}
    has_vision = profile.get("image_inputs", profile.get("image_tool_message"))
    is_mistral = bool(_MISTRAL.search(maker))
    usual_max_images = 5 if "groq" in service else 8 if is_mistral else None
    max_images = adjustments.get("most_images", 0 if has_vision is False else usual_max_images)
    if has_vision is None:
        has_vision = format in ("anthropic", "google", "responses") or bool(_VISION_MODELS.search(name.lower()))
    return Target(
        format,
        getattr(model, "origin", None) or f"{provider}:{name}",
        address,
        takes_images=has_vision and max_images != 0,
        most_images=max_images,
        short_ids=adjustments.get("short_ids", is_mistral),
        needs_reasoning=adjustments.get("needs_reasoning", bool(_KEEPS_REASONING.search(maker))),
        refuses_reasoning=adjustments.get("refuses_reasoning", False),
        needs_signatures=adjustments.get("needs_signatures", bool(re.search(r"gemini|generativelanguage", maker))),
        single_calls=adjustments.get("single_calls", False),
        no_system_role=adjustments.get("no_system_role", False),
        reasoning_after=adjustments.get("reasoning_after"),
        without_media=adjustments.get("without_media", ()),
        withheld=adjustments.get("withheld", ()),
    )

"""What a request must suit: the model's wire format, and the rules of the service behind it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel
from typing_extensions import TypedDict

from pegboard.agent.models.identity import WireFormat, name_of, provider_of, wire_format

_MISTRAL = re.compile(r"(mis|mix|minis|magis|devs|codes|pix|vox)tral")
_KEEPS_REASONING = re.compile(r"deepseek|kimi|moonshot")
# For a model with no profile. A wrong guess costs one refused request.
_SEES = re.compile(r"claude|gemini|gpt-(4o|4\.1|[5-9])|gemma-?[3-9]|llama-?4|pixtral|llava|vision|(\b|\d)vl\b")


class Adjustments(TypedDict, total=False):
    """What a service's refusals have shown. One address can hide any server, so its name does not tell."""

    window: int
    """In tokens as Pegboard estimates them."""
    window_for_now: int
    """For one step only, where Pegboard's estimate was too rough to learn from."""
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


@dataclass(frozen=True)
class Target:
    format: WireFormat | None
    """None for a class that Pegboard does not know."""
    origin: str
    """`provider:name`"""
    address: str = ""
    takes_images: bool = False
    """Whether the model is known to see images, and so is sent those of tools."""
    most_images: int | None = None
    """The service's own limit, where it is not the format's."""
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
    """Gemma's and some older templates have none."""
    reasoning_after: str | None = None
    without_media: Collection[str] = ()
    withheld: Collection[str] = ()

    @property
    def is_claude(self) -> bool:
        # DeepSeek and Kimi also speak Anthropic's format, and have rules of their own.
        return bool(re.search(r"anthropic|claude", f"{self.format} {self.origin}")) and not self.needs_reasoning


def target_of(model: BaseChatModel, lessons: Adjustments | None = None) -> Target:
    lessons, format, provider = lessons or {}, wire_format(model), provider_of(model)
    name = name_of(model)
    address = str(getattr(model, "base_url", None) or getattr(model, "openai_api_base", None) or "")
    service = f"{provider} {urlsplit(address).hostname}"
    # Groq and OpenRouter have rules of their own, whoever made the model.
    maker = "" if re.search(r"groq|openrouter", service) else f"{service} {name}".lower()

    profile = getattr(model, "profile", None) or {}
    sees = profile.get("image_inputs", profile.get("image_tool_message"))
    is_mistral = bool(_MISTRAL.search(maker))
    usual_most = 5 if "groq" in service else 8 if is_mistral else None
    most = lessons.get("most_images", 0 if sees is False else usual_most)
    if sees is None:
        sees = format in ("anthropic", "google", "responses") or bool(_SEES.search(name.lower()))
    return Target(
        format,
        getattr(model, "origin", None) or f"{provider}:{name}",
        address,
        takes_images=sees and most != 0,
        most_images=most,
        short_ids=lessons.get("short_ids", is_mistral),
        needs_reasoning=lessons.get("needs_reasoning", bool(_KEEPS_REASONING.search(maker))),
        refuses_reasoning=lessons.get("refuses_reasoning", False),
        needs_signatures=lessons.get("needs_signatures", bool(re.search(r"gemini|generativelanguage", maker))),
        single_calls=lessons.get("single_calls", False),
        no_system_role=lessons.get("no_system_role", False),
        reasoning_after=lessons.get("reasoning_after"),
        without_media=lessons.get("without_media", ()),
        withheld=lessons.get("withheld", ()),
    )

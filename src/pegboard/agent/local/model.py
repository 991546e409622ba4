"""A GGUF file as a chat model."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr

from pegboard.agent.local.engine import ANSWERING, Engine, engine_for
from pegboard.agent.models.chat_completions import ChatCompletions
from pegboard.errors import ConfigError
from pegboard.tools.tool import Json

_WINDOW = 8192
_EMBEDDED_WINDOW = 16384
"""A setting above this is meant for another model. The engine would set memory aside for it, at 72 KB a token."""
QUIET: Json = {"disable_streaming": True, "tags": ["nostream"]}
"""A small model's words are checked before anyone sees them. The tag keeps them out of LangGraph's stream."""


class LocalModel(ChatCompletions):
    """A chat model that is served by an engine in this process."""

    engine: Engine = Field(exclude=True, repr=False)


def load(file: str, window: int | None, **options: Any) -> LocalModel:
    """Start the model in `file`, or with none the embedded one, which is downloaded on first use."""
    if not find_spec("xllamacpp"):
        raise ConfigError(
            "Local models need xllamacpp, which is not installed; some platforms have no build of it. "
            "Name another model, such as -m ollama:NAME or -m openai:NAME."
        )
    if file:
        path, template = _checked(Path(file).expanduser().absolute()), ""
    else:
        from pegboard.agent.local.weights import CHAT_TEMPLATE, fetch

        path, template, window = fetch(), CHAT_TEMPLATE, window and min(window, _EMBEDDED_WINDOW)
    window, options = window or _WINDOW, {"temperature": 0, "max_tokens": 400, "max_retries": 0} | options
    options["extra_body"] = options.get("extra_body", {}) | {"id_slot": ANSWERING}
    engine = engine_for(path, window, template)
    return LocalModel(
        provider="local",
        model_name=path.stem,
        engine=engine,
        base_url=f"{engine.url}/v1",
        api_key=SecretStr(engine.key),
        profile={"max_input_tokens": window},
        **QUIET | options,
    )


def _checked(path: Path) -> Path:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise ConfigError(f"Cannot read the model {path}: {error.strerror}. Write local:PATH.gguf.") from None
    if magic != b"GGUF":
        raise ConfigError(f"{path} is not a GGUF file. Look for a download of the model that ends in .gguf.")
    return path

"""A real client for each kind of service, pointed at the stand-in, and images to send them."""

import base64
import io
import random
from functools import cache

from PIL import Image

from pegboard.agent.models import load_model
from pegboard.tools import ToolResult

# By the stand-in's kind of service: the model, and its path where that is not the provider's own.
SERVICES = {
    "openai": ("openai-chat:gpt-6-luna", None),
    "responses": ("openai-responses:gpt-6-luna", None),
    "anthropic": ("anthropic:claude-test", None),
    "bedrock": ("bedrock_converse:us.anthropic.claude-test", None),
    "bedrock-nova": ("bedrock_converse:us.amazon.nova-pro-v1:0", None),
    "google": ("google_genai:gemini-3-test", None),
    "ollama": ("ollama:qwen3-vl", None),
    "groq": ("groq:llama-4-test", None),
    "openrouter": ("openrouter:anthropic/claude-test", None),
    "gemini": ("openai:gemini-3-test", "/v1beta/openai"),
    "deepseek": ("openai:deepseek-test", "/deepseek/v1"),
    "mistral": ("openai:pixtral-test", "/mistral/v1"),
    "vllm": ("openai:test", "/vllm/v1"),
}


def client(provider, kind, name=None):
    """`name` replaces the model's own, for a service that does not show what it is."""
    model, path = SERVICES[kind]
    options = {"base_url": provider.url + path, "api_key": provider.key} if path else {}
    return load_model(f"openai:{name}" if name else model, options=options)


@cache
def picture(width=8, height=8, format="PNG", *, shade=0, noise=False):
    """An image in base64. Noise makes one that does not compress."""
    image = Image.new("L", (width, height), shade)
    if noise:
        image = Image.frombytes("RGB", (width, height), random.Random(shade).randbytes(3 * width * height))
    image.save(buffer := io.BytesIO(), format, compress_level=1)
    return base64.b64encode(buffer.getvalue()).decode()


def image_block(data, mime_type="image/png"):
    return {"type": "image", "base64": data, "mime_type": mime_type}


def screenshot(width, height):
    return ToolResult([{"type": "image", "data": picture(width, height), "mimeType": "image/png"}])

"""What a tool's `_meta` asks of a host: a prompt before each call, or an MCP App to show with it."""

from pegboard.tools.tool import Json, Tool


def needs_interaction(tool: Tool) -> bool:
    """Return whether the host has to ask a person before every call, whatever they have allowed."""
    return _meta(tool).get("anthropic/requiresUserInteraction") is True


def app_uri(tool: Tool) -> str | None:
    """Return the URI of the page that the host shows with the tool's result, if it has one."""
    meta = _meta(tool)
    # The second is the key in drafts of MCP Apps, and the third is ChatGPT's.
    uri = _app(tool).get("resourceUri") or meta.get("ui/resourceUri") or meta.get("openai/outputTemplate")
    return uri if isinstance(uri, str) else None


def is_for_apps_only(tool: Tool) -> bool:
    """Return whether the tool is for an app's page to call, and is to be kept from the model."""
    visibility = _app(tool).get("visibility")
    return isinstance(visibility, list) and "model" not in visibility


def needs_own_name(tool: Tool) -> bool:
    """Return whether the host can only do what the tool asks of it if it sees the tool's own definition."""
    return needs_interaction(tool) or bool(app_uri(tool) or _app(tool))


def _meta(tool: Tool) -> Json:
    return meta if isinstance(meta := tool.definition.get("_meta"), dict) else {}


def _app(tool: Tool) -> Json:
    return app if isinstance(app := _meta(tool).get("ui"), dict) else {}

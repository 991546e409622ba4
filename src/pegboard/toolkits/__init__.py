"""The built-in MCP servers. A spec names one: `math`, `text`, `weather`, `nyc` or `docs:FOLDER`."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from zlib import crc32

from pegboard.errors import ConfigError

if TYPE_CHECKING:
    from mcp.server import MCPServer

DEFAULT = ("math", "text", "weather", "nyc")
_WITH_FOLDER = ("docs",)


def name_of(spec: str) -> str:
    """Return the name of the toolkit in a spec, or raise `ConfigError` if the spec is not valid."""
    name, colon, folder = spec.partition(":")
    if name in _WITH_FOLDER:
        if not folder:
            raise ConfigError(f"The {name} toolkit needs a folder. Write it as {name}:FOLDER.")
    elif colon or name not in DEFAULT:
        choices = ", ".join([*DEFAULT, *(f"{name}:FOLDER" for name in _WITH_FOLDER)])
        raise ConfigError(f"There is no toolkit named {spec!r}. Choose from {choices}.")
    return name


def absolute_spec(spec: str) -> str:
    """Make the spec's folder absolute, so that it means the same from any working folder."""
    name, folder = name_of(spec), spec.partition(":")[2]
    return f"{name}:{Path(folder).expanduser().resolve()}" if folder else name


def load(spec: str) -> "MCPServer":
    """Import the toolkit that a spec names, and build its MCP server."""
    build = import_module(f"{__name__}.{name_of(spec)}").build
    folder = absolute_spec(spec).partition(":")[2]
    server: MCPServer = build(Path(folder)) if folder else build()
    return server


def fingerprint(spec: str) -> str:
    """Return a value that changes whenever the toolkit's tool list might, without importing the toolkit."""
    here = Path(__file__).parent
    sources = [*here.glob("*.py"), *(here / name_of(spec)).glob("*.py")]
    if (sdk := find_spec("mcp")) and sdk.origin:  # The SDK writes the schemas.
        sources.append(Path(sdk.origin))
    versions = [(path.name, (stat := path.stat()).st_mtime_ns, stat.st_size) for path in sorted(sources)]
    return f"{crc32(repr((absolute_spec(spec), versions)).encode()):08x}"

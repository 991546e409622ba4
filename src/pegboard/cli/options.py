"""The options that several commands share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

Configs = Annotated[list[Path] | None, Option("--config", metavar="FILE", help="An MCP client's config file.")]
Clients = Annotated[
    list[str] | None, Option("--client", metavar="CLIENT", help="The servers that `install --move` took from it.")
]
Servers = Annotated[list[str] | None, Option("--server", metavar="SERVER", help="'[NAME=]COMMAND' or '[NAME=]URL'.")]
Toolkits = Annotated[list[str] | None, Option("--toolkit", metavar="NAME", help="math, text, weather, nyc, docs:DIR.")]
Session = Annotated[
    str | None, Option("--session", metavar="NAME", help="Keep the servers between commands, under this name.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

Model = Annotated[
    str, Option("-m", "--model", envvar="PEGBOARD_MODEL", metavar="MODEL", help="local, local:FILE or PROVIDER:NAME.")
]
System = Annotated[str | None, Option("--system", metavar="TEXT", help="The system prompt.")]
Temperature = Annotated[float | None, Option("--temperature", min=0, metavar="T", help="The model's temperature.")]
MaxTokens = Annotated[int | None, Option("--max-tokens", min=1, metavar="N", help="The longest reply.")]
ModelOptions = Annotated[
    list[str] | None, Option("--option", metavar="KEY=VALUE", help="A model's setting, such as reasoning_effort=low.")
]
MaxSteps = Annotated[int, Option("--max-steps", min=1, metavar="N", help="The most model requests in a run.")]
MaxCost = Annotated[float | None, Option("--max-cost", metavar="USD", help="Stop a run once it has cost this much.")]
Allow = Annotated[list[str] | None, Option("--allow", metavar="PATTERN", help="Writes that run without asking.")]
Yes = Annotated[bool, Option("--yes", help="Run every write without asking, unless it may be a repeat.")]
Continue = Annotated[bool, Option("-c", "--continue", help="Go on with the latest thread.")]
Thread = Annotated[str | None, Option("--thread", metavar="ID", help="Go on with this thread, or start it.")]


def allow_patterns(allow: list[str] | None, yes: bool) -> list[str]:
    """Return the patterns of the writes that run without asking, from `--allow` and `--yes`."""
    return ["*"] if yes else allow or []


def model_options(pairs: list[str] | None) -> dict[str, Any]:
    """Parse the `--option KEY=VALUE` pairs.

    A value is read as JSON if it is valid JSON, and otherwise as text. Dots nest: `a.b=1` is `a={"b": 1}`.
    """
    settings: dict[str, Any] = {}
    for text in pairs or []:
        key, equals, value = (part.strip() for part in text.partition("="))
        *outer, last = path = key.split(".")
        if not (equals and value and all(path)):
            raise typer.BadParameter("Write KEY=VALUE, such as reasoning_effort=low.", param_hint="--option")
        parent = settings
        for name in outer:
            if not isinstance(parent := parent.setdefault(name, {}), dict):
                raise typer.BadParameter(f"{name} is given both a value and keys of its own.", param_hint="--option")
        parent[last] = _json_or_text(key, value)
    return settings


def _json_or_text(key: str, value: str) -> Any:
    try:
        return json.loads(value.lower() if value in ("True", "False") else value, parse_constant=str)
    except ValueError:
        if value.startswith(("{", "[")):
            problem = f"""The value of {key} is not valid JSON. Quote it for the shell: '{key}={{"a": 1}}'"""
            raise typer.BadParameter(problem, param_hint="--option") from None
        return value


def reject_options(context: typer.Context, names: Iterable[str], message: str) -> None:
    """Raise a usage error with this message if any of the named options was given on the command line."""
    for name in names:
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise typer.BadParameter(message, param_hint=f"--{name.replace('_', '-')}")

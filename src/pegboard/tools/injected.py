"""Parameters that a framework fills, and that a model must therefore neither see nor choose.

Types are told by their names, so that no framework has to be imported.
"""

import typing
from collections.abc import Iterator
from typing import Any

from pegboard.errors import ConfigError

_INJECTED = {
    "langchain_core": {"InjectedToolArg", "_DirectlyInjectedToolArg", "BaseRunManager", "BaseCallbackManager"},
    "langgraph": {"Runtime", "BaseStore"},
    "pydantic_ai": {"RunContext"},
    "agents": {"RunContextWrapper"},
    "mcp": {"Context", "Resolve"},
    "fastmcp": {"Context"},
    "fastapi": {"Depends"},
}


def is_config(hint: Any) -> bool:
    """Whether this is LangChain's `RunnableConfig`, perhaps optional or annotated."""
    if typing.get_origin(hint) is typing.Annotated:
        return is_config(hint.__origin__)
    if typing.get_origin(hint) in (typing.Union, type(int | None)):
        return any(map(is_config, typing.get_args(hint)))
    return isinstance(hint, type) and _name(hint) == ("langchain_core", "RunnableConfig")


def is_call_id(hint: Any) -> bool:
    """Whether a hint asks for the tool call's id, which LangChain supplies to any of its tools."""
    marks = [mark if isinstance(mark, type) else type(mark) for mark in getattr(hint, "__metadata__", ())]
    return ("langchain_core", "InjectedToolCallId") in map(_name, marks)


def current_config() -> Any:
    """Return the `RunnableConfig` of the run that is calling, or LangChain's default outside a run."""
    from langchain_core.runnables import ensure_config

    return ensure_config()


def refuse_injected(tool: str, parameter: str, *parts: Any) -> None:
    """Raise `ConfigError` if any of `parts`, a parameter's hint and default, has an injected type at any depth."""
    for part in _within(parts, set()):
        kinds = map(_name, (part if isinstance(part, type) else type(part)).__mro__)
        package = next((package for package, kind in kinds if kind in _INJECTED.get(package, ())), None)
        if package or is_config(part):
            fix = "Pass the tool to the agent instead: create_agent(model, board, tools=[...]). Or fix"
            raise ConfigError(
                f"{tool} needs {parameter} from a framework. A board cannot give it, and a model must not choose it. "
                f"{fix if (package or 'lang').startswith('lang') else 'Fix'} its value with functools.partial."
            )


def _name(kind: type) -> tuple[str, str]:
    return kind.__module__.partition(".")[0], kind.__name__


def _within(parts: Any, seen: set[type]) -> Iterator[Any]:
    for part in parts:
        yield part
        if origin := typing.get_origin(part):
            yield from _within([origin, *typing.get_args(part)], seen)
        elif isinstance(part, list):  # The parameters of a Callable.
            yield from _within(part, seen)
        elif (isinstance(part, type) or type(part).__name__ == "TypeAliasType") and part not in seen:
            seen.add(part)
            yield from _within(_fields(part) if isinstance(part, type) else [part.__value__], seen)


def _fields(kind: type) -> list[Any]:
    if isinstance(fields := getattr(kind, "model_fields", None), dict):
        return [part for field in fields.values() for part in (field.annotation, *field.metadata)]
    try:
        return list(typing.get_type_hints(kind, include_extras=True).values())
    except (NameError, TypeError):  # If these hints matter, pydantic reports the error later.
        return []

"""Parameters that a framework fills, and that a model must therefore neither see nor choose.

Types are told by their names, so that no framework has to be imported.
"""

import typing
from collections.abc import Callable, Iterator
from typing import Any

from pegboard.errors import ConfigError
from pegboard.tools.context import Supplied, ToolContext

_INJECTED = {
    "langchain_core": {"InjectedToolArg", "_DirectlyInjectedToolArg", "BaseRunManager", "BaseCallbackManager"},
    "langgraph": {"Runtime", "BaseStore"},
    "pydantic_ai": {"RunContext"},
    "agents": {"RunContextWrapper"},
    "mcp": {"Context", "Resolve"},
    "fastmcp": {"Context"},
    "fastapi": {"Depends"},
}


Fill = Callable[[Supplied], Any]
"""Gives the value of a hidden parameter."""


def filler_for(hint: Any) -> Fill | None:
    """How a board fills a parameter with this hint, which may be optional or annotated. None if a model fills it."""
    return next((fill for kind, fill in _FILLERS.items() if _is(hint, kind)), None)


def is_config(hint: Any) -> bool:
    """Whether this is LangChain's `RunnableConfig`."""
    return _is(hint, ("langchain_core", "RunnableConfig"))


def is_runtime(hint: Any) -> bool:
    """Whether this is LangChain's `ToolRuntime`."""
    return _is(hint, ("langgraph", "ToolRuntime"))


def is_call_id(hint: Any) -> bool:
    """Whether a hint asks for the tool call's id, which LangChain supplies to any of its tools."""
    marks = [mark if isinstance(mark, type) else type(mark) for mark in getattr(hint, "__metadata__", ())]
    return ("langchain_core", "InjectedToolCallId") in map(_name, marks)


def tool_runtime(supplied: Supplied) -> Any:
    """Return the graph's `ToolRuntime`. Outside a graph, return one with the call's context and id, and no state."""
    if supplied.runtime is not None:
        return supplied.runtime
    from langgraph.prebuilt import ToolRuntime

    about = supplied.context
    return ToolRuntime({}, about.context, _current_config(supplied), lambda _: None, about.call_id, None)


def _current_config(_: Supplied) -> Any:
    """Return the `RunnableConfig` of the run that is calling, or LangChain's default outside a run."""
    from langchain_core.runnables import ensure_config

    return ensure_config()


_FILLERS: dict[tuple[str, str], Fill] = {
    ("pegboard", "ToolContext"): lambda supplied: supplied.context,
    ("langgraph", "ToolRuntime"): tool_runtime,
    ("langchain_core", "RunnableConfig"): _current_config,
}


def refuse_injected(tool: str, parameter: str, *parts: Any) -> None:
    """Raise `ConfigError` if any of `parts`, a parameter's hint and default, has an injected type at any depth."""
    for part in _within(parts, set()):
        if part is ToolContext:
            raise ConfigError(
                f"{tool} has a ToolContext in {parameter}, where a board cannot fill it. "
                "Make it a parameter of its own, in a plain function."
            )
        kinds = map(_name, (part if isinstance(part, type) else type(part)).__mro__)
        package = next((package for package, kind in kinds if kind in _INJECTED.get(package, ())), None)
        if package or is_config(part):
            fix = "Pass the tool to the agent instead: create_agent(model, board, tools=[...]). Or fix"
            raise ConfigError(
                f"{tool} needs {parameter} from a framework. A board cannot give it, and a model must not choose it. "
                f"{fix if (package or 'lang').startswith('lang') else 'Fix'} its value with functools.partial."
            )


def _is(hint: Any, kind: tuple[str, str]) -> bool:
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return _is(hint.__origin__, kind)
    if origin in (typing.Union, type(int | None)):
        return any(_is(each, kind) for each in typing.get_args(hint))
    return isinstance(plain := origin or hint, type) and _name(plain) == kind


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

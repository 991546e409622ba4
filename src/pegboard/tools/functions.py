"""Turning Python functions and LangChain tools into tools for a board."""

import inspect
import json
import math
import sys
import typing
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Annotated, Any

from pegboard.errors import ConfigError
from pegboard.tools.arguments import model_refusal
from pegboard.tools.context import NOTHING_SUPPLIED, Supplied
from pegboard.tools.injected import filler_for, is_call_id, is_config, is_runtime, refuse_injected
from pegboard.tools.names import tool_name
from pegboard.tools.tool import Json, Tool

if TYPE_CHECKING:
    from pydantic import BaseModel

Ask = bool | Callable[[Json], bool | Awaitable[bool]]
"""Whether a model's call needs a yes, or a function of the call's arguments that says so."""

_Bind = Callable[[Json, Supplied], tuple[list[Any], Json]]
"""Turns checked JSON into a call's positional and keyword arguments."""


class _UnreadableHint(ConfigError):
    pass


@dataclass(frozen=True)
class Function:
    """A tool that runs in this process. At least one of `call` and `acall` is set."""

    tool: Tool
    call: Callable[[Json, Supplied], Any] | None
    acall: Callable[[Json, Supplied], Awaitable[Any]] | None
    source: Any = field(default=None, repr=False)
    """The user's function."""
    ask: Ask = False
    timeout_seconds: float | None = None

    @property
    def defaults(self) -> Json:
        """The arguments that a call may leave out, with the values that they then have."""
        properties = self.tool.input_schema.get("properties", {}).items()
        return {name: each["default"] for name, each in properties if isinstance(each, dict) and "default" in each}

    def redefines(self, earlier: "Function", is_definition: bool) -> bool:
        """Whether this is the same `def` as `earlier`, run again. `is_definition` says that a decorator is adding it.

        Two closures of one factory, or two objects' methods, have one name too, and are different tools. One request's
        closure must not replace another's, whose user would then get its data.
        """
        new, old = (inspect.unwrap(each.source) for each in (self, earlier))
        if not (inspect.isfunction(new) and inspect.isfunction(old)) or new.__name__ == "<lambda>":
            return False
        is_same_name = (new.__module__, new.__qualname__) == (old.__module__, old.__qualname__)
        is_same_again = is_definition and _enclosed(new) == _enclosed(old)
        return is_same_name and (is_same_again or new.__code__ is not old.__code__)


def _enclosed(fn: FunctionType) -> list[int]:
    """The ids of the objects that a closure holds, other than itself."""
    ids = []
    for cell in fn.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            ids += [] if cell.cell_contents is fn else [id(cell.cell_contents)]
    return ids


def wrap_function(
    fn: Any,
    name: str | None = None,
    *,
    read_only: bool = False,
    description: str | None = None,
    args_schema: "type[BaseModel] | None" = None,
    ask: Ask = False,
    timeout_seconds: float | None = None,
) -> Function:
    """Make a tool of a function or a LangChain tool. Raises `ConfigError` if a model could not call it.

    A function's schema comes from `args_schema`, or else from its type hints and docstring.
    """
    if not (isinstance(ask, bool) or callable(ask)):
        raise ConfigError(f"ask is {ask!r}. Give True, or a function of the arguments' dict that returns a bool.")
    is_number = isinstance(timeout_seconds, int | float) and not isinstance(timeout_seconds, bool)
    if timeout_seconds is not None and not (is_number and 0 < timeout_seconds < math.inf):
        raise ConfigError(f"timeout_seconds is {timeout_seconds!r}. Give a number above 0, or None for no limit.")
    # Scripts and hosts run a read without asking, so a function that may ask cannot be one.
    function = _wrap(fn, name, read_only and not ask, description, args_schema)
    return replace(function, ask=ask, timeout_seconds=timeout_seconds)


def _wrap(
    fn: Any, name: str | None, read_only: bool, description: str | None, args_schema: "type[BaseModel] | None"
) -> Function:
    # If LangChain has not been imported, this cannot be one of its tools, so there is no need to import it.
    if "langchain_core.tools" in sys.modules and isinstance(fn, sys.modules["langchain_core.tools"].BaseTool):
        from pegboard.tools.langchain import unwrap_langchain_tool

        source = getattr(fn, "func", None) or getattr(fn, "coroutine", None) or fn._run
        _check_langchain_tool(source, fn.name)
        schema, call, acall = unwrap_langchain_tool(fn, _runtime_parameters(source, fn.name))
        return Function(_tool(name or fn.name, description or fn.description, schema, read_only), call, acall, source)
    if not callable(fn):
        raise ConfigError(f"A tool is a function or a LangChain tool, not {type(fn).__name__}.")
    inner = _innermost(fn)
    name = (
        name
        or getattr(fn, "__name__", None)
        or getattr(fn.func if isinstance(fn, partial) else type(fn), "__name__", "")
    )
    if name == "<lambda>":
        raise ConfigError("A lambda has no name to be called by. Pass one: add_tool(fn, name=...).")
    summary, descriptions = _read_docstring(
        getattr(fn, "__doc__", None) if not isinstance(fn, partial) else None, inner
    )
    args_schema = args_schema or getattr(fn, "args_schema", None)
    schema, bind = _from_model(fn, name, args_schema) if args_schema else _from_signature(fn, name, descriptions)
    tool = _tool(name, description or summary or schema.get("description", ""), schema, read_only)

    def invoke(arguments: Json, supplied: Supplied) -> Any:
        args, kwargs = bind(arguments, supplied)
        return fn(*args, **kwargs)

    async def ainvoke(arguments: Json, supplied: Supplied = NOTHING_SUPPLIED) -> Any:
        value = invoke(arguments, supplied)
        if inspect.isasyncgen(value):
            return [item async for item in value]
        return await value if inspect.isawaitable(value) else value

    def call_and_drain(arguments: Json, supplied: Supplied = NOTHING_SUPPLIED) -> Any:
        value = invoke(arguments, supplied)
        return list(value) if isinstance(value, Iterator) else value

    if any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in (fn, inner)):
        return Function(tool, None, ainvoke, fn)
    return Function(tool, call_and_drain, None, fn)


def _runtime_parameters(fn: Any, name: str) -> list[str]:
    found = []
    for each in inspect.signature(fn).parameters.values():
        with suppress(_UnreadableHint):
            found += [each.name] if is_runtime(_hint(fn, name, each)) else []
    return found


def _check_langchain_tool(fn: Any, name: str) -> None:
    """Refuse a tool with an injected parameter, which LangChain would let a model set even if the schema hides it."""
    for each in inspect.signature(fn).parameters.values():
        with suppress(_UnreadableHint):
            hint = _hint(fn, name, each)
            if not (
                is_config(hint) or is_runtime(hint) or is_call_id(hint) or each.name in ("callbacks", "run_manager")
            ):
                refuse_injected(name, each.name, hint)


def _tool(name: str, description: str, schema: Json, read_only: bool) -> Tool:
    definition = {"name": name, "description": description, "inputSchema": schema}
    return Tool(
        name=tool_name(None, name),
        remote_name=name,
        description=description,
        input_schema=schema,
        read_only=read_only,
        definition=definition,
    )


def _innermost(fn: Any) -> Any:
    """The function that holds the hints and the docstring, under partials, decorators and callable objects."""
    fn = inspect.unwrap(fn)
    if isinstance(fn, partial):
        return _innermost(fn.func)
    if inspect.isclass(fn):
        return fn.__init__
    return fn if inspect.isroutine(fn) else fn.__call__


def _read_docstring(outer: str | None, inner: Any) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, from a docstring in Google, NumPy or Sphinx style."""
    text = inspect.cleandoc(
        outer or (inner.__doc__ if inspect.isfunction(inner) or inspect.ismethod(inner) else "") or ""
    )
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    if not parsed.params:
        return text, {}
    returns = f"Returns: {parsed.returns.description}" if parsed.returns and parsed.returns.description else ""
    summary = "\n".join(filter(None, [(parsed.description or "").strip(), returns]))
    return summary, {param.arg_name: param.description for param in parsed.params if param.description}


def _parameters(fn: Any, name: str) -> list[inspect.Parameter]:
    """The parameters that a caller fills, with their hints evaluated."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except ValueError:
        raise ConfigError(f"Python cannot tell the parameters of {name}. Wrap it in a function of your own.") from None
    # What a partial has fixed, such as a key or a connection, is neither shown nor open to change.
    fixed = fn.keywords if isinstance(fn, partial) else {}
    return [
        each.replace(annotation=_hint(fn, name, each))
        for each in parameters
        if each.name not in fixed and each.kind is not each.VAR_POSITIONAL
    ]


def _hint(fn: Any, name: str, parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any

    # Evaluate this hint alone: another, such as the return type, may name something imported only for type checking.
    def holder() -> None: ...

    holder.__annotations__ = {"hint": parameter.annotation}
    try:
        return typing.get_type_hints(holder, getattr(_innermost(fn), "__globals__", {}), include_extras=True)["hint"]
    except NameError as error:
        raise _UnreadableHint(
            f"The type of {parameter.name!r} in {name} cannot be read: {error}. Define it at the top of the module."
        ) from None


def _from_signature(fn: Any, name: str, descriptions: dict[str, str]) -> tuple[Json, _Bind]:
    from pydantic import ConfigDict, Field, PydanticUserError, create_model
    from pydantic.fields import FieldInfo

    all_parameters = _parameters(fn, name)
    parameters = [each for each in all_parameters if each.kind is not each.VAR_KEYWORD]
    # Fields are numbered, since a parameter may have a name that pydantic keeps for itself (`schema`, `_id`).
    fields: dict[str, Any] = {}
    hidden = {each.name: fill for each in parameters if (fill := filler_for(each.annotation))}
    for index, each in enumerate(parameters):
        if each.name in hidden:
            continue
        refuse_injected(name, each.name, each.annotation, each.default)
        extras = getattr(each.annotation, "__metadata__", ())
        note = next((extra for extra in extras if isinstance(extra, str)), descriptions.get(each.name))
        infos = [info for info in (*extras, each.default) if isinstance(info, FieldInfo)]
        described = {"description": note} if note and not any(info.description for info in infos) else {}
        hint = Annotated[each.annotation, Field(alias=each.name, **described)]  # type: ignore[name-defined]
        fields[f"p{index}"] = hint if each.default is each.empty else (hint, each.default)
    config = ConfigDict(extra="allow" if len(all_parameters) > len(parameters) else "forbid")
    try:
        model = create_model(name, __config__=config, **fields)
        schema = model.model_json_schema()
    except PydanticUserError as error:
        cause = error.message.split(". ")[0]
        raise ConfigError(
            f"{name} has a parameter that a model cannot fill with JSON ({cause}). "
            "Give it a plain type, or fix its value with functools.partial."
        ) from None
    fixed = fn.keywords if isinstance(fn, partial) else {}

    def bind(arguments: Json, supplied: Supplied) -> tuple[list[Any], Json]:
        parsed = _validate(model, name, arguments)
        args, kwargs = [], {key: value for key, value in (parsed.model_extra or {}).items() if key not in fixed}
        for index, each in enumerate(parameters):
            # pydantic copies a default, but the function should get the original object.
            uses_default = (
                each.name not in arguments
                and each.default is not each.empty
                and not isinstance(each.default, FieldInfo)
            )
            if each.name in hidden:
                value = hidden[each.name](supplied)
            else:
                value = each.default if uses_default else getattr(parsed, f"p{index}")
            if each.kind is each.POSITIONAL_ONLY:
                args.append(value)
            else:
                kwargs[each.name] = value
        return args, kwargs

    return schema, bind


def _from_model(fn: Any, name: str, model: Any) -> tuple[Json, _Bind]:
    if not hasattr(model, "model_json_schema"):
        raise ConfigError(f"The args_schema of {name} should be a pydantic model class, not {model!r}.")
    refuse_injected(name, f"a field of {model.__name__}", model)
    signature, hidden = inspect.signature(fn), {}
    for each in signature.parameters.values():
        with suppress(_UnreadableHint):  # The schema says what the arguments are.
            if fill := filler_for(hint := _hint(fn, name, each)):
                hidden[each.name] = fill
            elif each.name in model.model_fields or each.default is each.empty or _allows_extras(model):
                refuse_injected(name, each.name, hint, each.default)
    if shown := model.model_fields.keys() & hidden.keys():
        raise ConfigError(
            f"{model.__name__} would let a model choose {min(shown)}, which the board fills. Take it out."
        )
    others = [each for each in signature.parameters.values() if each.name not in hidden]
    takes_model = len(others) == 1 and others[0].annotation in (model, model.__name__)
    if not takes_model:
        try:
            signature.bind(**dict.fromkeys([*model.model_fields, *hidden]))
        except TypeError as error:
            raise ConfigError(f"{name} does not take the fields of {model.__name__}: {error}.") from None

    def bind(arguments: Json, supplied: Supplied) -> tuple[list[Any], Json]:
        parsed = _validate(model, name, arguments)
        filled = {each: fill(supplied) for each, fill in hidden.items()}
        if takes_model and not hidden:
            return [parsed], {}
        return [], ({others[0].name: parsed} if takes_model else dict(parsed)) | filled

    return model.model_json_schema(), bind


def _allows_extras(model: "type[BaseModel]") -> bool:
    return model.model_config.get("extra") == "allow"


def _validate(model: "type[BaseModel]", name: str, arguments: Json) -> "BaseModel":
    from pydantic import ValidationError

    try:
        # As JSON, so that a strict model too takes a date or a tuple in the only form that a call can give it.
        return model.model_validate_json(json.dumps(arguments, default=str))
    except ValidationError as error:
        raise model_refusal(name, error) from None

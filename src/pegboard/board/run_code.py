"""Runs a model's Python script in Monty, a sandbox whose only way out is the board's read-only tools."""

import ast
import builtins
import contextvars
import difflib
import io
import json
import re
import textwrap
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pegboard._text import encodable
from pegboard.board import cancellation
from pegboard.errors import ArgumentError, UnknownToolError
from pegboard.search.shapes import parse, shape
from pegboard.tools import Json, Tool, ToolResult

if TYPE_CHECKING:
    from pydantic_monty import ExternalSettledResult, FunctionSnapshot, NameLookupSnapshot, SyncSnapshot

DESCRIPTION = (
    "Run a short Python script that chains, loops over or filters calls to read-only tools. Only what it prints and "
    "its last expression come back. Each tool is a function: tool_name(argument=value), or call_tool(name, arguments). "
    "A call gives parsed JSON or else text, and raises if the tool fails. read_result(id) gives a stored result whole. "
    "No files, network or third-party modules."
)


@dataclass(frozen=True)
class Limits:
    """What one script may use."""

    seconds: float = 120
    """From start to end, tool calls included."""
    compute_seconds: float = 5
    memory_bytes: int = 256 * 2**20
    output_chars: int = 10_000_000
    code_chars: int = 100_000
    calls: int = 200
    calls_at_once: int = 8


LIMITS = Limits()


class _ScriptStopped(Exception):
    """Ends a script, which cannot catch it."""


def run_script(
    code: str, tools: Mapping[str, Tool], call: Callable[[str, Json], ToolResult], limits: Limits = LIMITS
) -> ToolResult:
    """Run the code to its end. What goes wrong in it is an error result, after whatever it had printed."""
    import pydantic_monty as monty

    if len(code) > limits.code_chars:
        return ToolResult.error(f"The script has {len(code):,} characters; the limit is {limits.code_chars:,}.")
    code = _tidy(code)
    script = _Script(code, tools, call, limits)
    printed = monty.CollectString(limits.output_chars)
    sandbox: monty.ResourceLimits = {
        "max_feed_duration_secs": limits.compute_seconds,
        "max_memory": limits.memory_bytes,
        # Looking up a name, reading the clock and awaiting are suspensions too.
        "max_suspensions": limits.calls * 50,
    }
    try:
        with (
            monty.Monty(max_processes=1) as pool,
            pool.checkout(limits=sandbox, os_policy={"sleep": "zero"}) as session,
        ):
            value = script.finish(session.feed_start(code, print_callback=printed))
        text = _lines(printed.output, _show(value, limits.output_chars))
        return script.with_notes(ToolResult.of(text or "The script gave no output. Print its answer, or end with it."))
    except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
        problem = _clip(error.display(), 2000) + script.hint(error.exception())
    except (monty.MontyError, _ScriptStopped) as error:
        problem = str(error)
    finally:
        script.threads.shutdown(wait=False, cancel_futures=True)
    return script.with_notes(ToolResult.error(_lines(_clip(printed.output, 2000), problem)))


class _Script:
    """Answers a running script each time that it stops for something outside the sandbox."""

    def __init__(
        self, code: str, tools: Mapping[str, Tool], call: Callable[[str, Json], ToolResult], limits: Limits
    ) -> None:
        self._code, self._tools, self._call, self._limits = code, tools, call, limits
        self._awaits = _awaits(code)
        self._deadline = time.monotonic() + limits.seconds
        self._calls: dict[int, Future[ExternalSettledResult]] = {}
        self._count = 0
        self._notes: list[str] = []
        self._last_values: dict[str, Any] = {}
        # Calls run on threads so that the deadline holds while one of them hangs.
        self.threads = ThreadPoolExecutor(limits.calls_at_once, "pegboard-script")

    def finish(self, step: "SyncSnapshot") -> Any:
        """Resume the script, answering each of its pauses, and return its last value."""
        import pydantic_monty as monty

        while not isinstance(step, monty.MontyComplete):
            if isinstance(step, monty.FutureSnapshot):
                step = step.resume(self._wait(step.pending_call_ids))
            elif isinstance(step, monty.NameLookupSnapshot):
                step = self._look_up(step)
            elif step.is_os_function:
                step = step.resume_auto()
            else:
                step = self._answer(step)
        return step.output

    def with_notes(self, result: ToolResult) -> ToolResult:
        """The script's result, with the notes that came beside its calls' results."""
        return replace(result, notes=tuple(dict.fromkeys(self._notes)))

    def hint(self, error: BaseException) -> str:
        """What the model needs to know to get it right next time."""
        if isinstance(error, TimeoutError):
            return f"\nA script may compute for {self._limits.compute_seconds:g} seconds."
        if isinstance(error, OSError):
            return "\nA script has no access to files. Use a tool."
        if isinstance(error, NotImplementedError):
            return "\nThis is a subset of Python. Use plain loops and comprehensions."
        for name in self._tools:
            if (not name.isidentifier() or hasattr(builtins, name)) and f"{name}(" in self._code:
                return f'\nThe name of the tool {name} does not work in Python. Use call_tool("{name}", {{...}}).'
        if isinstance(error, LookupError | TypeError | AttributeError):
            recent = list(self._last_values.items())[-5:]
            return "".join(f"\n{name} returned {shape(value, 400)}" for name, value in recent)
        return ""

    def _look_up(self, step: "NameLookupSnapshot") -> "SyncSnapshot":
        """A tool may be used as a value, as in `for tool in (first, second)`."""
        name = step.variable_name

        def tool() -> None: ...

        tool.__name__ = name
        return step.resume(value=tool) if name == "call_tool" or self._find(name) else step.resume()

    def _answer(self, step: "FunctionSnapshot") -> "SyncSnapshot":
        try:
            name, arguments = self._read_call(step.function_name, step.args, step.kwargs)
        except (NameError, TypeError, ValueError) as mistake:
            return step.resume({"exception": mistake})
        self._count += 1
        if self._count > self._limits.calls:
            raise _ScriptStopped(f"The script was stopped: it may make {self._limits.calls} tool calls.")
        self._calls[step.call_id] = self.threads.submit(contextvars.copy_context().run, self._run, name, arguments)
        return step.resume({"future": ...} if self._awaits else self._wait([step.call_id])[step.call_id])

    def _read_call(self, name: str, args: tuple[Any, ...], kwargs: Json) -> tuple[str, Json]:
        if name == "call_tool":
            name, kwargs = _generic_call(*args, **kwargs)
            args = ()
        tool = self._find(name)
        if tool is None:
            raise NameError(str(UnknownToolError(name, difflib.get_close_matches(name, self._tools))))
        if not tool.read_only:
            raise _ScriptStopped(f"The script was stopped: {tool.name} may change things, so call it outside a script.")
        in_order = _by_name(tool, args)
        if twice := in_order.keys() & kwargs.keys():
            raise TypeError(f"{tool.name} was given {', '.join(sorted(twice))} twice.")
        return tool.name, json.loads(_to_json(in_order | kwargs, self._limits.output_chars))

    def _find(self, name: str) -> Tool | None:
        """The tool of this name, or the only one that goes by it with no server's prefix or as an identifier."""
        if name in self._tools:
            return self._tools[name]
        found = [tool for tool in self._tools.values() if name in (tool.name.replace("-", "_"), tool.remote_name)]
        return found[0] if len(found) == 1 else None

    def _run(self, name: str, arguments: Json) -> "ExternalSettledResult":
        try:
            result = self._call(name, arguments)
        except (ArgumentError, UnknownToolError) as mistake:
            result = ToolResult.error(str(mistake))
        if result.is_error:
            return {"exception": RuntimeError(f"{name} failed: {result.text}")}
        self._notes += result.notes
        value = self._last_values[name] = _value(result)
        return {"return_value": value}

    def _wait(self, ids: list[int]) -> "dict[int, ExternalSettledResult]":
        while (left := self._deadline - time.monotonic()) > 0:
            cancellation.check()
            if done := wait(
                [self._calls[id] for id in ids], min(left, cancellation.POLL_SECONDS), FIRST_COMPLETED
            ).done:
                return {id: self._calls.pop(id).result() for id in ids if self._calls[id] in done}
        raise _ScriptStopped(
            f"The script was stopped: it may take {self._limits.seconds:g} seconds, tool calls included."
        )


def _generic_call(name: str, arguments: Json | None = None, **more: Any) -> tuple[str, Json]:
    return str(name), {**(arguments or {}), **more}


def _by_name(tool: Tool, args: tuple[Any, ...]) -> Json:
    """Positional arguments under the names of the tool's own, or one dict that holds them all."""
    names = list(tool.input_schema.get("properties") or {})
    if len(args) == 1 and isinstance(args[0], dict) and (not names or args[0].keys() <= set(names)):
        return args[0]
    if len(args) > len(names):
        raise TypeError(f"{tool.name} takes {len(names)} arguments ({', '.join(names)}), but was given {len(args)}.")
    return dict(zip(names, args, strict=False))


def _value(result: ToolResult) -> Any:
    """A result as a script would want it: data where there is any, or else text."""
    value = result.body if result.data is None else result.data
    # Structured content must be an object, so servers wrap any other value like this.
    if isinstance(value, dict) and value.keys() == {"result"}:
        value = value["result"]
    return parsed if isinstance(value, str) and (parsed := parse(value)) is not None else value


def _show(value: Any, max_chars: int) -> str:
    if value is None or (isinstance(value, str) and len(value) <= max_chars):
        return value or ""
    try:
        return _to_json(value, max_chars)
    except (TypeError, ValueError, RecursionError) as error:
        raise _ScriptStopped(
            f"The script's last value cannot be written as JSON ({error}). Print it instead."
        ) from None


def _to_json(value: Any, max_chars: int) -> str:
    # Piece by piece: a list that holds one list many times is small in the sandbox, and vast when written out.
    text = io.StringIO()
    for piece in json.JSONEncoder(ensure_ascii=False, default=_json_fallback).iterencode(value):
        text.write(piece)
        if text.tell() > max_chars:
            raise _ScriptStopped(f"The script was stopped: a value that leaves it may take {max_chars:,} characters.")
    return text.getvalue()


def _json_fallback(value: Any) -> Any:
    """What JSON has no form for: a set, an instance of the script's own class, a date."""
    return list(value) if isinstance(value, set | frozenset) else getattr(value, "attributes", None) or str(value)


def _awaits(code: str) -> bool:
    """Whether the script is written with `await`. Its calls are then awaitable, and overlap under `gather`."""
    try:
        return "await" in code and any(isinstance(node, ast.Await) for node in ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Monty will say what is wrong.
        return False


def _tidy(code: str) -> str:
    fenced = re.fullmatch(r"```\w*\r?\n(.*)```", code.strip(), re.DOTALL)
    return encodable(textwrap.dedent(fenced[1] if fenced else code))


def _lines(*parts: str) -> str:
    return "\n".join(part.rstrip("\n") for part in parts if part)


def _clip(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars // 2]}\n…\n{text[-chars // 2 :]}"

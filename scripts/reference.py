"""Write docs/reference.md from the docstrings of the public names.

    python scripts/reference.py

tests/test_public_api.py fails when the page is out of date, or a name on it has no docstring.
"""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
UNDOCUMENTED = "*No docstring.*"
LINE_LENGTH = 100

# None stands for the module's `__all__`. The other modules also hold names for Pegboard's own use.
PUBLIC = {
    "pegboard": None,
    "pegboard.errors": None,
    "pegboard.testing": None,
    "pegboard.agent.turns": None,
    "pegboard.tracing": ["note", "step"],
    "pegboard.store": ["Store"],
    "pegboard.store.checkpoints": ["checkpointer"],
    "pegboard.servers": ["login", "logout"],
    "pegboard.config.entries": ["parse_entries"],
    "pegboard.workers": None,
    "pegboard.toolkits.serving": ["Result", "ToolkitError", "make_server"],
    "pegboard.toolkits.services": ["get_json"],
    "pegboard.toolkits.nyc": ["update"],
}

# Members that other parts of Pegboard use, and so have no underscore, but that are not meant for users.
INTERNAL = {
    "Agent": {"runs", "is_small"},
    "Queue": {"start"},
    "Store": {"database", "journal", "leases"},
    "Toolset": {"__init__"},
}

INTRODUCTION = """\
# API reference

These are the public names; any other may change in any release. `python scripts/reference.py` writes this page from
their docstrings, in which `Json` is `dict[str, Any]`. To learn Pegboard, start with the [tutorial](tutorial.md)."""

Function = ast.FunctionDef | ast.AsyncFunctionDef


def page() -> str:
    modules = "\n".join(f"- [`{path}`](#{path.replace('.', '')})" for path in PUBLIC)
    blocks, described = [INTRODUCTION, modules], []
    for path, names in PUBLIC.items():
        module = import_module(path)
        blocks.append(f"## `{path}`")
        for name in names or module.__all__:
            value = getattr(module, name)
            blocks.append(f"### `{name}`")
            if value in described:
                blocks.append(f"The same as [`{name}`](#{name.lower()}) above.")
            elif inspect.isclass(value) or inspect.isfunction(value):
                blocks += describe(value)
            else:
                alias = re.sub(r"(?:\w+\.)+", "", repr(value))
                blocks.append(code(f"{name} = {alias}"))
            described.append(value)
    return "\n\n".join(blocks) + "\n"


def definition(value: type) -> ast.ClassDef | Function:
    """The source is read because it has what objects lack: annotations as written, and fields' docstrings."""
    tree = ast.parse(inspect.getsource(import_module(value.__module__)))
    # Overloads come before the function that implements them.
    return [node for node in tree.body if getattr(node, "name", None) == value.__name__][-1]


def describe(value: type) -> Iterator[str]:
    node = definition(value)
    if isinstance(node, Function):
        yield from (code(signature(node, node.name)), docstring(node))
        return
    methods: dict[str, list[Function]] = defaultdict(list)
    for each in node.body:
        if isinstance(each, Function):
            methods[each.name].append(each)
    statements = list(node.body)
    for constructor in methods.get("__init__", ()):
        statements += constructor.body
        if "__init__" not in INTERNAL.get(node.name, ()):
            yield code(signature(constructor, node.name))
    if node.bases:
        yield "Extends " + ", ".join(f"`{ast.unparse(base)}`" for base in node.bases) + "."
    yield docstring(node)
    if items := "\n".join(fields(value, statements)):
        yield items
    for name, (*overloads, method) in methods.items():
        if is_listed(value, name):
            signatures = "\n".join(signature(each, name) for each in overloads or [method])
            yield from (f"#### `{node.name}.{name}`", code(signatures), docstring(method))


def is_listed(cls: type, member: str) -> bool:
    """Whether a member is public. One that overrides a base's, such as a LangChain hook, is described by that base."""
    is_internal = member.startswith("_") or member in INTERNAL.get(cls.__name__, ())
    return not is_internal and not any(hasattr(base, member) for base in cls.__bases__)


def fields(cls: type, statements: list[ast.stmt]) -> Iterator[str]:
    for statement, following in pairwise([*statements, None]):
        match following:
            case ast.Expr(ast.Constant(str(text))):
                description = ": " + " ".join(text.split())
            case _:
                description = ""
        match statement:
            case ast.AnnAssign(target=ast.Name(name), annotation=annotation, value=default):
                has_plain_default = default and not isinstance(default, ast.Call)
                field = f"{name}: {source(annotation)}" + (f" = {ast.unparse(default)}" if has_plain_default else "")
            case ast.Assign(targets=[ast.Name(name)], value=ast.Constant(value)):
                field = f"{name} = {value!r}"
            case ast.Assign(targets=[ast.Attribute(ast.Name("self"), name)]) if description:
                field = name
            case _:
                continue
        if is_listed(cls, name):
            yield f"- `{field}`{description}"


def signature(node: Function, name: str) -> str:
    returns = f" -> {source(node.returns)}" if node.returns and node.name != "__init__" else ""
    if any(ast.unparse(decorator).endswith("property") for decorator in node.decorator_list):
        return f"{name}: {source(node.returns)}"
    start = f"async {name}" if isinstance(node, ast.AsyncFunctionDef) else name
    listed = list(parameters(node.args))
    if len(line := f"{start}({', '.join(listed)}){returns}") <= LINE_LENGTH:
        return line
    return "\n".join([f"{start}(", *(f"    {parameter}," for parameter in listed), f"){returns}"])


def parameters(args: ast.arguments) -> Iterator[str]:
    def written(arg: ast.arg, default: ast.expr | None = None) -> str:
        return f"{arg.arg}: {source(arg.annotation)}" + (f" = {ast.unparse(default)}" if default else "")

    positional = [*args.posonlyargs, *args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
    for arg, default in zip(positional, defaults, strict=True):
        if arg.arg not in ("self", "cls"):
            yield written(arg, default)
            if [arg] == args.posonlyargs[-1:]:
                yield "/"
    if args.vararg or args.kwonlyargs:
        yield f"*{written(args.vararg) if args.vararg else ''}"
    yield from map(written, args.kwonlyargs, args.kw_defaults)
    if args.kwarg:
        yield f"**{written(args.kwarg)}"


def source(annotation: ast.expr) -> str:
    is_quoted = isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)
    return annotation.value if is_quoted else ast.unparse(annotation)


def docstring(node: ast.ClassDef | Function) -> str:
    text = ast.get_docstring(node) or UNDOCUMENTED
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", text)


def code(text: str) -> str:
    # Not `python`, which marks an example that the tests run.
    return f"```py\n{text}\n```"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

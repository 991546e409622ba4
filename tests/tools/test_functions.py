import datetime
import enum
import functools
import socket
from typing import Annotated, Literal

import pytest
from langchain.tools import InjectedState
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.tools import Tool as SimpleTool
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, Field, field_validator

from pegboard import Board
from pegboard.errors import ArgumentError, ConfigError
from pegboard.tools import ToolResult
from pegboard.tools.arguments import check_arguments
from pegboard.tools.formats import export, signature
from pegboard.tools.functions import wrap_function
from pegboard.tools.result import to_result
from support.schemas import assert_schema_is_accepted


def run(function, **arguments):
    assert_schema_is_accepted(export(function.tool, "anthropic")["input_schema"])
    return function.call(check_arguments(function.tool, arguments))


class Unit(enum.Enum):
    C = "c"
    F = "f"


class Place(BaseModel):
    """Find a place."""

    city: str = Field(description="Its name.")
    floor: int = 0

    @field_validator("city")
    @classmethod
    def is_known(cls, city):
        assert city != "Atlantis", "no such city"
        return city


def test_hints_annotations_and_the_docstring_describe_a_function():
    def forecast(
        city: Annotated[str, "Where."],
        days: Annotated[int, Field(ge=1, description="How long.")] = 3,
        detail: "Literal['low', 'high']" = "low",
        hours: int = Field(6, description="Step."),
    ) -> "NotImported":  # noqa: F821
        """Tell the weather.

        Args:
            detail: How much to say.
        """
        return city, days, detail, hours

    function = wrap_function(forecast)

    assert signature(function.tool).splitlines() == [
        'forecast(city: string, days?: integer (>=1) = 3, detail?: "low"|"high" = "low", hours?: integer = 6)',
        "Tell the weather.",
        *("- city: Where.", "- days: How long.", "- detail: How much to say.", "- hours: Step."),
    ]
    assert run(function, city="Oslo", days=None) == ("Oslo", 3, "low", 6)


@pytest.mark.parametrize("rest", [":param a: The one.", "Parameters\n----------\na : int\n    The one."])
def test_sphinx_and_numpy_docstrings(rest):
    def f(a: int): ...

    f.__doc__ = f"Do it.\n\n{rest}"

    assert signature(wrap_function(f).tool) == "f(a: integer)\nDo it.\n- a: The one."


def test_a_function_gets_the_types_that_it_asks_for():
    def f(place: Place, unit: Unit, day: datetime.date, pair: tuple[int, int], /):
        return place, unit, day, pair

    got = run(wrap_function(f), place={"city": "Oslo"}, unit="c", day="2020-01-02", pair=[1, 2])

    assert got == (Place(city="Oslo"), Unit.C, datetime.date(2020, 1, 2), (1, 2))


def test_any_parameter_name_works():
    def f(self, schema, _id, model_config, p0, größe, config=None):
        return [self, schema, _id, model_config, p0, größe, config]

    function = wrap_function(f)
    names = export(function.tool, "anthropic")["input_schema"]["properties"]

    assert run(function, **{name: index for index, name in enumerate(names)}) == list(range(7))


def test_only_a_function_with_kwargs_takes_more():
    assert run(wrap_function(lambda a, **more: more, "f"), a=1, b=2, p0=3) == {"b": 2, "p0": 3}
    with pytest.raises(ArgumentError, match="no argument b"):
        run(wrap_function(lambda a: a, "f"), a=1, b=2)


def test_an_args_schema_describes_and_checks():
    def by_fields(city, floor):
        return city, floor

    def by_model(place: Place):
        return place

    function = wrap_function(by_fields, args_schema=Place)

    assert signature(function.tool) == "by_fields(city: string, floor?: integer = 0)\nFind a place.\n- city: Its name."
    assert run(function, city="Oslo") == ("Oslo", 0)
    assert run(wrap_function(by_model, args_schema=Place), city="Oslo") == Place(city="Oslo")
    with pytest.raises(ArgumentError, match=r"city: .*no such city"):
        run(function, city="Atlantis")


def test_methods_partials_callables_and_generators():
    class Shop:
        def price(self, item: str, key: str):
            """Give a price."""
            return item + key

        def __call__(self, n: int):
            yield from range(n)

    priced = wrap_function(functools.partial(Shop().price, key="!"))

    assert signature(priced.tool) == "price(item: string)\nGive a price."
    assert run(priced, item="tea") == "tea!"
    assert run(wrap_function(Shop()), n=2) == [0, 1]


@pytest.mark.anyio
async def test_async_functions_even_under_a_plain_decorator():
    async def double(n: int):
        return 2 * n

    decorated = functools.wraps(double)(lambda **arguments: double(**arguments))

    for function in map(wrap_function, (double, decorated)):
        assert (function.call, await function.acall({"n": 2})) == (None, 4)


def test_a_developers_mistake_is_explained():
    def needs_socket(connection: socket.socket): ...

    def unknown_type(a: "Missing"): ...  # noqa: F821

    @langchain_tool
    def needs_graph(state: Annotated[dict, InjectedState]):
        """Read the state."""

    for fn, options, cause in [
        (needs_socket, {}, "functools.partial"),
        (unknown_type, {}, "type of 'a'"),
        (needs_socket, {"args_schema": Place}, "does not take the fields of Place"),
        (needs_graph, {}, "needs state from a framework"),
        (lambda: 1, {}, "lambda has no name"),
        ("text", {}, "not str"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            wrap_function(fn, **options)


@pytest.mark.anyio
async def test_langchain_tools_of_every_make():
    @langchain_tool(response_format="content_and_artifact")
    def count(text: str, config: RunnableConfig, call_id: Annotated[str, InjectedToolCallId]):
        """Count letters."""
        return str(len(text)), {"letters": len(text)}

    @langchain_tool
    async def later(place: Place):
        """Wait."""
        return place.city

    class Failing(BaseTool):
        name: str = "failing"
        description: str = "Fail."

        def _run(self, why: str):
            raise ToolException(why)

    simple = wrap_function(SimpleTool("upper", str.upper, "Shout."))
    (only_argument,) = simple.tool.input_schema["properties"]

    assert signature(wrap_function(count).tool) == "count(text: string)\nCount letters."
    assert run(wrap_function(count), text="abc") == ToolResult.of("3", {"letters": 3})
    assert wrap_function(later).call is None
    assert to_result(await wrap_function(later).acall({"place": {"city": "Oslo"}})).text == "Oslo"
    assert run(wrap_function(Failing(handle_tool_error=True)), why="No.") == ToolResult.error("No.")
    assert run(simple, **{only_argument: "a"}).text == "A"


def test_a_langchain_tools_own_checks_are_feedback_and_its_images_are_images():
    @langchain_tool(args_schema=Place)
    def draw(city, floor):
        """Draw."""
        return [{"type": "image", "base64": "AAAA", "mime_type": "image/png"}]

    assert run(wrap_function(draw), city="Oslo").content == [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]
    with pytest.raises(ArgumentError, match="no such city"):
        run(wrap_function(draw), city="Atlantis")


@pytest.mark.anyio
async def test_an_exported_tool_passes_every_argument_and_reports_errors():
    arguments = {name: name for name in ("config", "run_manager", "callbacks", "runtime", "self", "args", "kwargs")}

    def echo(**given):
        return ToolResult.of("Done.", given) if given else ToolResult.error("Empty.")

    board = Board()
    board.add_tool(echo, "t")
    exported, _ = board.list_tools("langchain")
    call = {"type": "tool_call", "id": "1", "name": "t", "args": arguments}

    for message in (exported.invoke(call), await exported.ainvoke(call)):
        assert message.content.startswith("Done.\n{") and message.artifact == {"structured_content": arguments}
    failed = exported.invoke(call | {"args": {}})
    assert (failed.status, failed.content) == ("error", "Empty.")

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import pytest
from langchain.tools import InjectedState, InjectedStore, ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, tool
from langgraph.runtime import Runtime
from mcp.server.mcpserver import Context
from pydantic import BaseModel, ConfigDict

from pegboard import Board, create_agent
from pegboard.errors import ConfigError
from pegboard.testing import ScriptedModel, call, say

UserId = Annotated[str, InjectedToolArg]


class Query(BaseModel):
    q: str


class OpenQuery(Query):
    model_config = ConfigDict(extra="allow")


class OwnQuery(Query):
    user_id: UserId


@dataclass
class Filter:
    user_id: UserId


@pytest.mark.parametrize(
    "hint",
    [
        *(UserId, UserId | None, list[UserId], Annotated[str, InjectedToolArg()], Annotated[str, InjectedToolCallId]),
        *(Annotated[str, InjectedState("user")], Annotated[dict, InjectedStore()], list[ToolRuntime], Runtime[dict]),
        *(OwnQuery, Filter, Context, list[RunnableConfig], "UserId"),
    ],
)
def test_a_function_with_a_parameter_that_a_framework_fills_is_refused(hint):
    def orders(q: str, user_id: hint): ...

    with pytest.raises(ConfigError, match="orders needs user_id from a framework"):
        Board().add_tool(orders)


def orders(q: str, user_id: UserId = "nobody") -> str:
    """Someone's orders."""
    return f"{user_id}'s {q}"


@pytest.mark.parametrize(
    ("fn", "options"),
    [
        (orders, {"args_schema": OwnQuery}),
        (orders, {"args_schema": OpenQuery}),
        (tool(orders), {}),
        (tool(orders, args_schema=Query), {}),
        (tool(orders, args_schema=Query.model_json_schema()), {}),
    ],
)
def test_a_schema_of_its_own_does_not_open_it_to_the_model(fn, options):
    with pytest.raises(ConfigError, match="orders needs"):
        Board().add_tool(fn, **options)


def test_a_partial_may_fix_it():
    board = Board()
    added = board.add_tool(partial(orders, user_id="ann"))

    assert list(added.input_schema["properties"]) == ["q"]
    assert board.call_tool("orders", {"q": "hats"}).text == "ann's hats"


def plain(q: str, config: RunnableConfig) -> str:
    """Orders."""
    return f"{config['configurable']['user_id']}'s {q}"


async def optional(q: str, config: RunnableConfig | None = None) -> str:
    return plain(q, config)


def with_extras(config: RunnableConfig, /, q: str, **extras: object) -> str:
    return plain(q, config)


def whole(query: Query, config: RunnableConfig) -> str:
    return plain(query.q, config)


@pytest.mark.anyio
@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize(
    ("fn", "schema"),
    [(plain, None), (optional, None), (with_extras, None), (plain, OpenQuery), (whole, Query), (tool(plain), None)],
)
async def test_the_config_is_the_runs_own_whatever_the_model_sends(fn, schema, awaited):
    board = Board()
    added = board.add_tool(fn, "orders", **({"args_schema": schema} if schema else {}))
    forged = call("orders", q="hats", config={"configurable": {"user_id": "bob"}})
    agent = create_agent(ScriptedModel([call("orders", q="hats"), forged, say("Done")]), board)

    run = {"messages": "My hats?"}, {"configurable": {"user_id": "ann"}}
    state = await agent.ainvoke(*run) if awaited else agent.invoke(*run)

    first, second = [message.text for message in state["messages"] if message.type == "tool"]
    assert list(added.input_schema["properties"]) == ["q"]
    assert first == "ann's hats"
    assert "bob's" not in second

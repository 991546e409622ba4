"""Taking the middleware's nodes out of the way of an ordinary step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import TAG_HIDDEN
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode

from pegboard.agent.middleware import BoardMiddleware
from pegboard.agent.state import RUN, THREAD

Graph = CompiledStateGraph[Any, Any, Any, Any]


class _PauseOrGoOn(Runnable[Any, Any]):
    """A plain function here would be traced, and in an async run sent to a thread, on every step."""

    def __init__(self, pause: str, onward: Runnable[Any, Any]) -> None:
        self._pause, self._onward = pause, onward

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return self._pause if input.get(RUN, {}).get("asking") else self._onward.invoke(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Any:
        return self.invoke(input, config)


def streamlined(graph: Graph, ours: BoardMiddleware, others: Sequence[AgentMiddleware[Any, Any, Any]]) -> Graph:
    """The same graph, but one that visits the approval node only to pause, and does not stream its own notes.

    Each node on the way costs a step of LangGraph's, and a checkpoint.
    """
    builder, pause = graph.builder, f"{ours.name}.after_model"
    # Not where other middleware has a node after the model.
    if ("model", pause) in builder.edges and builder.branches.get(pause):
        [(name, branch)] = builder.branches[pause].items()
        builder.edges.remove(("model", pause))
        ends = {**(branch.ends or {}), pause: pause}
        builder.branches["model"][name] = branch._replace(path=_PauseOrGoOn(pause, branch.path), ends=ends)
    # Unless a tool can end the run, the branch after the tools has one end, and need not read the state to choose it.
    match list(builder.branches.get("tools", {}).values()):
        case [after] if after.ends and len(after.ends) == 1:
            del builder.branches["tools"]
            builder.edges.update(("tools", end) for end in after.ends.values())
    # LangChain wraps each hook for LangSmith, which takes two trips to a thread in an async run even when it is off.
    if not any(map(wraps_tools, others)):
        node = builder.nodes["tools"]
        own = list(cast(ToolNode, node.runnable).tools_by_name.values())
        builder.nodes["tools"] = replace(node, runnable=ours.tool_node(own))
    made = builder.compile(
        graph.checkpointer,
        cache=graph.cache,
        store=graph.store,
        interrupt_before=graph.interrupt_before_nodes,  # type: ignore[arg-type]
        interrupt_after=graph.interrupt_after_nodes,  # type: ignore[arg-type]
        debug=graph.debug,
        name=graph.name,
        transformers=graph.stream_transformers,
    )
    made.nodes[f"{ours.name}.before_agent"].tags = [TAG_HIDDEN]
    shown = [name for name in made.stream_channels_list if name not in (RUN, THREAD)]
    return made.copy({"config": graph.config, "stream_channels": shown})


def wraps_tools(middleware: AgentMiddleware[Any, Any, Any]) -> bool:
    hooks = ("wrap_tool_call", "awrap_tool_call")
    return any(getattr(type(middleware), hook) is not getattr(AgentMiddleware, hook) for hook in hooks)

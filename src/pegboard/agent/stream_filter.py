"""Keeping `BoardMiddleware`'s bookkeeping out of an agent's stream, which then shows only the model and the tools."""

from typing import Any

from langgraph.constants import TAG_HIDDEN
from langgraph.graph.state import CompiledStateGraph

from pegboard.agent.middleware import BoardMiddleware
from pegboard.agent.state import RUN, THREAD
from pegboard.agent.stream_parts import payload_of

Graph = CompiledStateGraph[Any, Any, Any, Any]

# LangChain names a middleware's nodes after its class and its hooks.
_FIRST_NODE = f"{BoardMiddleware.__name__}.before_agent"
_APPROVAL_NODE = f"{BoardMiddleware.__name__}.after_model"


def without_bookkeeping(graph: Graph) -> Graph:
    """Return a copy of the graph that streams neither the middleware's state nor its first node."""
    nodes = {**graph.nodes, _FIRST_NODE: graph.nodes[_FIRST_NODE].copy({"tags": [TAG_HIDDEN]})}
    channels = [name for name in graph.stream_channels_list if name not in (RUN, THREAD)]
    return graph.copy({"nodes": nodes, "stream_channels": channels})


def is_empty_approval(part: Any) -> bool:
    """Return whether a part of the stream is the update of an approval node that had nothing to ask.

    That node cannot be tagged as hidden, because LangGraph would hide its interrupts too.
    """
    payload = payload_of(part)
    return isinstance(payload, dict) and len(payload) == 1 and payload.get(_APPROVAL_NODE, True) is None

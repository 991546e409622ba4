"""Ways to fill a store and to look inside it."""

import time
from unittest import mock

from pegboard.store import schema
from pegboard.tools.result import ToolResult
from pegboard.tracing import Tracer

DAY = 86_400


def days_ago(days):
    """A block in which the clock is set back."""
    return mock.patch("time.time", lambda now=time.time: now() - days * DAY)


def contents(store):
    """Every row of every table."""
    return {table.name: store.database.rows(table.select()) for table in schema.metadata.sorted_tables}


def record_run(store, question="Weather?", *, tools=("forecast",), fails=(), answer="Sunny.", status=None, **about):
    """A run with one model request, and then a call to each tool."""
    tracer = Tracer(store)
    provider = about.pop("provider", "openai")
    model = about.setdefault("model", "gpt-4o")
    run = tracer.start_run(question, **about)
    with tracer.model_request(model, provider, lambda: [{"role": "user", "content": question}], parent=run) as span:
        span.finish(text=answer, input_tokens=1000, output_tokens=100, cached_tokens=400)
    for tool in tools:
        with tracer.tool_call(tool, {"city": "Oslo"}, parent=run) as span:
            span.finish(ToolResult.error("No such city.") if tool in fails else ToolResult.of("12 C"))
    run.finish(answer, status=status)
    tracer.flush()
    return run.id


def echo_graph(saver, pause=False):
    """A graph that answers each message with its text in capitals, after a pause for approval if asked."""
    from langchain_core.messages import AIMessage
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.types import interrupt

    def answer(state):
        suffix = interrupt({"question": "Go on?"}) if pause else ""
        return {"messages": [AIMessage(state["messages"][-1].content.upper() + suffix)]}

    return StateGraph(MessagesState).add_node(answer).set_entry_point("answer").compile(saver)


def on_thread(id):
    return {"configurable": {"thread_id": id}}

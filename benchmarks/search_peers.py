"""LangChain's and FastMCP's own tool searches. Runs in the peers' environment: one JSON request a line, one reply."""

import asyncio
import json
import logging
import sys
import time
import warnings
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool
from langchain.agents.middleware import BM25ToolRetriever
from langchain_core.tools import StructuredTool


def searches(tools, limit):
    """Each search by its name, as a coroutine function from a query to the names of tools."""
    listed = [Tool(name=t["name"], description=t["description"], parameters=t["inputSchema"]) for t in tools]
    transform = BM25SearchTransform(max_results=limit)
    server = FastMCP("catalog", tools=listed, transforms=[transform], dereference_schemas=False)
    wrapped = [
        StructuredTool(name=t["name"], description=t["description"], args_schema=t["inputSchema"]) for t in tools
    ]
    retriever = BM25ToolRetriever(k=limit)

    async def fastmcp(query):
        result = await server.call_tool("search_tools", {"query": query})
        return [hit["name"] for hit in result.structured_content["result"]]

    async def fastmcp_ranking(query):
        # What is left of its search without the server's work of listing the tools.
        return [tool.name for tool in await transform._search(listed, query)]

    async def langchain(query):
        return [hit.tool.name for hit in retriever.retrieve(query, wrapped, None)]

    return {"FastMCP": fastmcp, "FastMCP, ranking only": fastmcp_ranking, "LangChain": langchain}


async def main():
    for line in sys.stdin:
        request = json.loads(line)
        if "catalog" in request:
            loaded = searches(json.loads(Path(request["catalog"]).read_text(encoding="utf-8")), request["limit"])
            reply = {}
        else:
            start = time.perf_counter()
            reply = {"names": await loaded[request["peer"]](request["query"]), "seconds": time.perf_counter() - start}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    # Real catalogs have names that FastMCP warns of, and LangChain's search warns that it is new.
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    asyncio.run(main())

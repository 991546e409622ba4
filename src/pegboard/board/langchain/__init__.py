"""Calls that come from LangChain and LangGraph. The rest of the board imports this only to export its tools."""

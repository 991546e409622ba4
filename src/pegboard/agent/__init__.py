"""LangChain's agent, on a board."""

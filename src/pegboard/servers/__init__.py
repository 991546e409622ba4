"""Supervised connections to MCP servers."""

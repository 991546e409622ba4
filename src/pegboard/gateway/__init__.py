"""A whole board as one MCP server. It runs on the loop that owns the board's connections, so a call changes no thread.

Importing this package does not import the MCP SDK.
"""

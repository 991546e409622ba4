"""The gateway: a whole board, served as one MCP server to hosts such as coding agents.

`stdio` and `http` are the two transports, and `server` handles the requests. Everything runs on the event loop that
owns the board's connections, so a call never has to change threads. Importing this package does not import the MCP SDK.
"""

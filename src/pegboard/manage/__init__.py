"""The user's lists of servers, as the shell edits them: their own `mcp.json`, and those that a move took from clients.

`server_file` edits a list, `new_entry` and `importing` make entries for it, and `moved` finds the lists of `--client`.
"""

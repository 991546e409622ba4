"""Seeded histories of users, processes and faults, checked against what a real server received.

| File | Job |
|---|---|
| `moves.py` | The moves that Hypothesis chooses from |
| `world.py` | Carries out a move, and waits until every turn has stopped at a gate or ended |
| `history.py`, `promises.py` | What happened, and what must hold of it |
| `server.py`, `model.py` | The MCP server and the model. Each write and each request waits at a gate |
| `process.py`, `routes.py`, `plain_loop.py` | An application's process, and the ways in which it may use a board |

Since a turn moves only when its gate is opened, a history replays the same way, and so a failure shrinks.
"""

"""The background process that keeps a user's servers between commands, and the ways to reach it.

In a command, `client` stands in for each kept server, `control` stops them, and `launch` starts the process. In the
process, `service` takes connections, `registry` holds the servers, and `shortcuts` runs whole calls.

`pegboard call` imports `channel` before anything else, so that module and this one stay light.
"""

"""Supervised connections to MCP servers. Importing this package does not import the MCP SDK."""

from pegboard.servers.catalog import Catalog
from pegboard.servers.loop import submit
from pegboard.servers.oauth import login, logout
from pegboard.servers.pool import Pool
from pegboard.servers.request import Listener, Relay, Reply
from pegboard.servers.server import Server

__all__ = ["Catalog", "Listener", "Pool", "Relay", "Reply", "Server", "login", "logout", "submit"]

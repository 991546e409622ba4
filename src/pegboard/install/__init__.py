"""Put the gateway into other MCP clients' files, and move their servers behind it."""

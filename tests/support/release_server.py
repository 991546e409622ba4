"""The server in the stores of `tests/store/releases`. Their approvals are tied to this entry and these very tools."""

import os
import sys
from pathlib import Path

# A stored approval is tied to the server's folder, which by default is wherever the tests are run.
ENTRY = {"command": "${SHOP_PYTHON}", "args": ["${SHOP_SCRIPT}", "${SHOP_LOG}"], "cwd": "/"}
LARGE = "\n".join(f"line {number}" for number in range(20_000))
WEI = 25 * 10**18


def variables(folder):
    return {"SHOP_PYTHON": sys.executable, "SHOP_SCRIPT": __file__, "SHOP_LOG": str(folder / "shop.log")}


def record(line):
    with Path(sys.argv[1]).open("a") as file:
        file.write(line + "\n")


def order(item: str) -> str:
    """Order an item."""
    record(f"order {item}")
    return f"ordered {item}"


def note(text: str) -> str:
    """Keep a note."""
    record(f"note {text}")
    return "noted"


def pay_and_die() -> str:
    """Pay, and exit before answering."""
    record("pay")
    os._exit(1)


if __name__ == "__main__":
    from mcp.server import MCPServer

    server = MCPServer("shop", log_level="CRITICAL")
    for tool in (order, note, pay_and_die):
        server.add_tool(tool, structured_output=False)
    server.run()

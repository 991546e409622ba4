"""Two stdio servers at once, with the answer streamed.

python examples/two_servers.py [MODEL]

With no MODEL it uses the embedded one, which the first run downloads (1.9 GB).
"""

import asyncio
import sys
from pathlib import Path

from pegboard import Board, create_agent

SERVERS = Path(__file__).parent / "servers"

# These servers do not say that their tools only read. Without `read_only`, each call would need a yes.
board = Board(
    {
        "arithmetic": {"command": sys.executable, "args": [str(SERVERS / "arithmetic.py")], "read_only": ["*"]},
        "words": {"command": sys.executable, "args": [str(SERVERS / "words.py")], "read_only": ["reverse"]},
    }
)
agent = create_agent(sys.argv[1] if sys.argv[1:] else "local", board)


async def main() -> None:
    question = {"messages": "Add 10 and 20, then reverse the string 'hello'"}
    async for message, _ in agent.astream(question, stream_mode="messages"):
        if message.type == "tool":
            print(f"[{message.name}] {message.text}")
        else:
            print(message.text, end="", flush=True)
    print()


asyncio.run(main())

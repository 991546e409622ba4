"""A board in a plain loop on Anthropic's Messages API, with no framework. A write waits for your yes.

pip install anthropic
python examples/anthropic_loop.py [MODEL]
"""

import sys
from pathlib import Path

from anthropic import Anthropic

from pegboard import Board

SERVER = str(Path(__file__).parent / "servers" / "notes.py")
NOTES = {"command": sys.executable, "args": [SERVER], "env": {"NOTES": "notes.txt"}}

board = Board({"notes": NOTES}, toolkits=["math"])
client, model = Anthropic(), sys.argv[1] if sys.argv[1:] else "claude-haiku-5-5"
question = "Work out 17 * 23, and save the answer as a note."

tools = board.for_model("anthropic", thread="t1")
system, messages = tools.instructions(question), [{"role": "user", "content": question}]
while True:
    reply = client.messages.create(
        model=model, max_tokens=4096, system=system, messages=messages, tools=tools.definitions()
    )
    messages.append({"role": "assistant", "content": reply.content})
    decisions = {
        request.id: input(f"Run {request.tool.name} with {request.arguments}? [y/N] ") == "y"
        for request in tools.pending(messages)
    }
    if not (results := tools.run(messages, decisions=decisions)):
        break
    messages += results

print("".join(block.text for block in reply.content if block.type == "text"))

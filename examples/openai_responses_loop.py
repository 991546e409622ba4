"""A board in a plain loop on OpenAI's Responses API, with no framework. A write waits for your yes.

pip install openai
python examples/openai_responses_loop.py [MODEL]
"""

import sys
from pathlib import Path

from openai import OpenAI

from pegboard import Board

SERVER = str(Path(__file__).parent / "servers" / "notes.py")
NOTES = {"command": sys.executable, "args": [SERVER], "env": {"NOTES": "notes.txt"}}

board = Board({"notes": NOTES}, toolkits=["math"])
client, model = OpenAI(), sys.argv[1] if sys.argv[1:] else "gpt-6-luna"
question = "Work out 17 * 23, and save the answer as a note."

tools = board.for_model("openai-responses", thread="t1")
messages = [{"role": "system", "content": tools.instructions(question)}, {"role": "user", "content": question}]
while True:
    reply = client.responses.create(model=model, input=messages, tools=tools.definitions())
    messages += reply.output
    decisions = {
        request.id: input(f"Run {request.tool.name} with {request.arguments}? [y/N] ") == "y"
        for request in tools.pending(messages)
    }
    if not (results := tools.run(messages, decisions=decisions)):
        break
    messages += results

print(reply.output_text)

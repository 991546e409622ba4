"""A board in a pydantic-ai agent. A write waits for your yes, through pydantic-ai's deferred tools.

pip install '.[pydantic-ai]' 'pydantic-ai-slim[openai]'
python examples/pydantic_ai_agent.py [MODEL]
"""

import sys
from pathlib import Path

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults

from pegboard import Board
from pegboard.adapters.pydantic_ai import BoardToolset

SERVER = str(Path(__file__).parent / "servers" / "notes.py")
NOTES = {"command": sys.executable, "args": [SERVER], "env": {"NOTES": "notes.txt"}}

board = Board({"notes": NOTES}, toolkits=["math"])
model = sys.argv[1] if sys.argv[1:] else "openai:gpt-6-luna"
agent = Agent(model, toolsets=[BoardToolset(board)], output_type=[str, DeferredToolRequests])

result = agent.run_sync("Work out 17 * 23, and save the answer as a note.")
while isinstance(result.output, DeferredToolRequests):
    approvals = {
        id: input(f"Run {request['tool']} with {request['arguments']}? [y/N] ") == "y"
        for id, request in result.output.metadata.items()
    }
    answers = DeferredToolResults(approvals=approvals)
    result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=answers)

print(result.output)

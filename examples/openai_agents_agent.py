"""A board in an openai-agents agent. A write waits for your yes, as an interruption of the run.

pip install '.[openai-agents]'
python examples/openai_agents_agent.py [MODEL]
"""

import sys
from pathlib import Path

from agents import Agent, RunConfig, Runner

from pegboard import Board
from pegboard.adapters.openai_agents import BoardServer

SERVER = str(Path(__file__).parent / "servers" / "notes.py")
NOTES = {"command": sys.executable, "args": [SERVER], "env": {"NOTES": "notes.txt"}}

board = Board({"notes": NOTES}, toolkits=["math"])
server, model = BoardServer(board, thread="t1"), sys.argv[1] if sys.argv[1:] else "gpt-6-luna"
agent = Agent(name="Assistant", model=model, instructions=server.instructions("Be brief."), mcp_servers=[server])
config = RunConfig(tool_not_found_behavior="return_error_to_model")  # Otherwise a wrong name ends the run.

result = Runner.run_sync(agent, "Work out 17 * 23, and save the answer as a note.", run_config=config)
while result.interruptions:
    state = result.to_state()
    for call in result.interruptions:
        if input(f"Run {call.name} with {call.arguments}? [y/N] ") == "y":
            state.approve(call)
        else:
            state.reject(call)
    result = Runner.run_sync(agent, state, run_config=config)

print(result.final_output)

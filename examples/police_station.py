"""An agent chains three tools, from an address to a point to a precinct to its phone number.

    python examples/police_station.py                   # a scripted model, with no key
    python examples/police_station.py openai:gpt-6-luna # or any model

After `pegboard nyc update` the tools need no network.
"""

import json
import sys

from langchain_core.messages import AIMessage, BaseMessage

from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say

ADDRESS = "306 West 54th Street, Manhattan"
STEPS = "Call convert_address_to_point, then get_police_precinct, then get_precinct_info."


def scripted(messages: list[BaseMessage]) -> AIMessage:
    """Does what a model would: passes each tool's result on to the next."""
    last = messages[-1]
    if last.type != "tool":
        return call("convert_address_to_point", address=ADDRESS)
    if last.status == "error" or last.name == "get_precinct_info":
        return say(last.text)
    result = json.loads(last.text)
    if last.name == "convert_address_to_point":
        return call("get_police_precinct", lat=result["lat"], lng=result["lng"])
    return call("get_precinct_info", precinct_number=result["precinct_number"])


def main(model: str | None = None) -> None:
    with Board(toolkits=["nyc"]) as board:
        agent = create_agent(model or ScriptedModel(scripted), board, system_prompt=STEPS)
        question = f"What is the phone number of the police precinct for {ADDRESS}?"
        messages = agent.invoke({"messages": question})["messages"]
    for message in messages:
        if message.type == "tool":
            print(f"{message.name}: {message.text}")
    print(messages[-1].text)


if __name__ == "__main__":
    main(*sys.argv[1:2])

"""A difficult model: it numbers its calls from zero in every step, and tries again any write that it saw fail."""

import json
from collections import Counter
from typing import NamedTuple

from pegboard.testing import call, say

READ, ALLOWED_WRITE, GUARDED_WRITE = "look", "note", "send"
ODD_VALUES = ["plain", 2**100, -(2**63) - 1, {"wei": 25 * 10**18}, "a\0b", "😀\u2028", [[], {}, None], 1e308, ""]
EDITED = "edited"
SIGNED = "signed"
"""A key in every result that is the server's own."""


class Step(NamedTuple):
    """A call in a transcript. `status` is None where it has no result."""

    tool: str
    arguments: dict
    status: str | None
    text: str


def private(user):
    """Words that stand in everything that this user says and is told, and nowhere else."""
    return f"private-to-{user}"


def question(id, user, steps):
    """A message that tells the model what to call: for each step, a list of tools with the index of a value.

    Its id starts with the thread's and a slash. With None for steps, the model answers at once.
    """
    return json.dumps({"id": id, "mark": private(user), "steps": steps})


def thread_of(line):
    return line.partition("/")[0]


def answer_to(text):
    asked = json.loads(text)
    return f"Answered {asked['id']}, {asked['mark']}."


def transcript(messages):
    """Messages as plain data, which can go to another process."""
    return [
        {
            "type": each.type,
            "text": str(each.text),
            "calls": getattr(each, "tool_calls", []),
            "call_id": getattr(each, "tool_call_id", None),
            "status": getattr(each, "status", None),
        }
        for each in messages
    ]


def steps_in(messages):
    steps, open_calls = [], {}
    for message in messages:
        if message["type"] != "tool":
            open_calls = {each["id"]: len(steps) + n for n, each in enumerate(message["calls"])}
            steps += [Step(each["name"].rpartition("__")[2], each["args"], None, "") for each in message["calls"]]
        elif (index := open_calls.pop(message["call_id"], None)) is not None:
            steps[index] = steps[index]._replace(status=message["status"], text=message["text"])
    return steps


def reply(messages):
    start = max(index for index, message in enumerate(messages) if message["type"] == "human")
    asked = json.loads(messages[start]["text"])
    if asked["steps"] is None:
        return say(answer_to(messages[start]["text"]))
    everything = steps_in(messages)
    tries = Counter(step.arguments["line"] for step in steps_in(messages[start:]))
    done = {step.arguments["line"] for step in everything if step.status == "success"}

    for line, step in {step.arguments["line"]: step for step in everything}.items():
        if step.tool != READ and line not in done and "user refused" not in step.text and tries[line] < 2:
            return _calls([(step.tool, step.arguments)])

    for number, planned in enumerate(asked["steps"]):
        calls = [
            (tool, {"line": f"{asked['id']}/{number}.{n} {asked['mark']}", "value": ODD_VALUES[value]})
            for n, (tool, value) in enumerate(planned)
        ]
        if calls := [each for each in calls if each[1]["line"] not in done | tries.keys()]:
            return _calls(calls)
    return say(answer_to(messages[start]["text"]))


def _calls(calls):
    steps = [call(f"desk__{tool}", **arguments) for tool, arguments in calls]
    for number, step in enumerate(steps):
        step.tool_calls[0]["id"] = f"call_{number}"
    return steps

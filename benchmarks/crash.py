"""Kill an agent with SIGKILL while it writes, carry on in a new process, and count what went wrong.

    python benchmarks/crash.py [--moments 200] [--seed 0]

The tools append lines to a file. The model is scripted to be difficult: it uses the id `call_0` in every turn, and
tries a write again when its outcome is unknown. The person refuses whatever they are asked. After the kill the client
resumes the run (or, half the time, does not), sends again each question that the thread has lost, and then sends a new
message. Processes are forked from one warm parent, so this needs Linux or macOS.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import langchain.agents
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from pegboard import Board, BoardMiddleware, create_agent
from pegboard.store.checkpoints import checkpointer
from pegboard.testing import ScriptedModel, call, say

ENTRIES = ["create_agent", "BoardMiddleware", "plain LangChain"]
FAULTS = ["line written twice", "message lost", "new message refused"]
QUESTIONS = ["first", "second"]
TURNS = [["a"], ["b", "c"], ["d"]]
TICKS = len(QUESTIONS) * (len(TURNS) + 1 + 2 * sum(map(len, TURNS)))
SLOW_SAVE_SECONDS = 0.03
THREAD = {"configurable": {"thread_id": "crash"}}


class Refused(Exception):
    """What a provider does with a call that has no result."""


@dataclass
class Trial:
    entry: str
    slowed: bool
    folder: Path
    is_async: bool = False
    resumes: bool = True
    ticks: int | None = None
    """A pipe on which the doomed process marks its progress, so that a loaded machine is killed at the same points."""

    def tick(self):
        if self.ticks is not None:
            os.write(self.ticks, b".")

    def add(self, name, line):
        with (self.folder / name).open("a") as file:
            file.write(line + "\n")

    def read(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def reply(self, messages):
        self.tick()
        open_calls = 0
        for message in messages:
            if message.type != "tool" and open_calls:
                raise Refused
            open_calls += len(message.tool_calls) if message.type == "ai" else -(message.type == "tool")
        start = max(index for index, message in enumerate(messages) if message.type == "human")
        question, since = messages[start].text, messages[start + 1 :]
        made = [each["args"]["line"] for message in since if message.type == "ai" for each in message.tool_calls]
        results = [message.text.lower() for message in since if message.type == "tool"]
        doubtful = [line for line, text in zip(made, results, strict=True) if "unknown" in text]
        turns = [[line for line in doubtful if made.count(line) == 1]]
        turns += [[f"{question} {x}" for x in turn if f"{question} {x}" not in made] for turn in TURNS]
        if question not in QUESTIONS or not (lines := next(filter(None, turns), None)):
            return say("Done.")
        steps = [call("append", line=line) for line in lines]
        for number, step in enumerate(steps):
            step.tool_calls[0]["id"] = f"call_{number}"
        return steps

    def agent(self):
        def append(line: str) -> str:
            """Add a line to the file."""
            self.tick()
            time.sleep(0.002)
            self.add("lines", line)
            self.tick()
            time.sleep(0.002)
            return "Added."

        model, store = ScriptedModel(self.reply), self.folder / "store.db"
        if self.entry == "plain LangChain":
            saver = SqliteSaver(sqlite3.connect(store, check_same_thread=False))
            agent = langchain.agents.create_agent(model, [append], checkpointer=saver)
        else:
            board = Board(store=store)
            board.add_tool(append)
            if self.entry == "create_agent":
                agent = create_agent(model, board, checkpointer=True)
            else:
                saver = checkpointer(board.store)
                agent = langchain.agents.create_agent(model, middleware=[BoardMiddleware(board)], checkpointer=saver)
        return agent

    def run(self, agent, start):
        while True:
            state = asyncio.run(agent.ainvoke(start, THREAD)) if self.is_async else agent.invoke(start, THREAD)
            if "__interrupt__" not in state:
                return state["messages"]
            requests = state["__interrupt__"][0].value["action_requests"]
            self.add("events", "person asked")
            start = Command(resume={"decisions": [{"type": "reject"}] * len(requests)})

    def before_the_kill(self):
        agent = self.agent()
        if self.slowed:
            for name in ("put", "put_writes"):
                setattr(agent.checkpointer, name, slowly(getattr(agent.checkpointer, name)))
        for question in QUESTIONS:
            messages = self.run(agent, {"messages": question})
            self.add("acknowledged", "\n".join(message.id for message in messages))

    def after_the_kill(self):
        agent = self.agent()
        try:
            # Not `next`, which leaves out a task whose output was saved before the kill.
            if self.resumes and agent.get_state(THREAD).tasks:
                self.run(agent, None)
            for question in QUESTIONS:
                if question not in [message.text for message in agent.get_state(THREAD).values.get("messages", [])]:
                    self.run(agent, {"messages": question})
            assert self.run(agent, {"messages": "Are you there?"})[-1].text == "Done."
        except Refused:
            self.add("events", "new message refused")
        messages = agent.get_state(THREAD).values["messages"]
        if set(self.read("acknowledged")) - {message.id for message in messages}:
            self.add("events", "message lost")
        if any("outcome unknown" in message.text.lower() for message in messages):
            self.add("events", "outcome unknown")
        if len(lines := self.read("lines")) > len(set(lines)):
            self.add("events", "line written twice")


def slowly(save):
    def slow(config, first, second, third=""):
        time.sleep(SLOW_SAVE_SECONDS)
        return save(config, first, second, third)

    return slow


def fork(work):
    if child := os.fork():
        return child
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def crash_once(entry, slowed, chance):
    with tempfile.TemporaryDirectory() as folder:
        # LangGraph's SQLite checkpointer serves only sync runs.
        is_async = chance.random() < 0.5 and entry != "plain LangChain"
        trial = Trial(entry, slowed, Path(folder), is_async, resumes=chance.random() < 0.5)
        progress, trial.ticks = os.pipe()
        child = fork(trial.before_the_kill)
        os.close(trial.ticks)
        for _ in range(chance.randint(1, TICKS)):
            os.read(progress, 1)
        time.sleep(chance.uniform(0, 0.01 + slowed * SLOW_SAVE_SECONDS))
        os.kill(child, signal.SIGKILL)
        ending = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os.close(progress)
        trial.ticks = None
        if ending == 1 or os.waitpid(fork(trial.after_the_kill), 0)[1]:
            sys.exit(f"A run of {entry} failed by itself.")
        return {*trial.read("events"), *(["killed in mid-run"] if ending else [])}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--moments", type=int, default=200, help="kills for each row")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--entry", choices=ENTRIES, action="append", help="only these rows")
    parser.add_argument("--json", action="store_true", help="one object for each row")
    options = parser.parse_args()

    for entry in ENTRIES:  # Whatever is imported on first use is then there in every fork.
        with tempfile.TemporaryDirectory() as folder:
            Trial(entry, False, Path(folder)).before_the_kill()

    columns, failed = ["killed in mid-run", *FAULTS, "outcome unknown", "person asked"], False
    if not options.json:
        print(f"| Of {options.moments} kills | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}", flush=True)
    for entry in options.entry or ENTRIES:
        for slowed in (False, True):
            chance = random.Random(options.seed)
            counts = Counter(event for _ in range(options.moments) for event in crash_once(entry, slowed, chance))
            failed |= entry != "plain LangChain" and any(counts[fault] for fault in FAULTS)
            if options.json:
                row = json.dumps({"entry": entry, "slowed": slowed, **{name: counts[name] for name in columns}})
            else:
                row = f"| {entry}{', slowed' * slowed} | {' | '.join(str(counts[name]) for name in columns)} |"
            print(row, flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()

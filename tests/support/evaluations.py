"""Evaluations of scripted models, run in this process."""

import asyncio
import json
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from langgraph.checkpoint.memory import InMemorySaver

from pegboard import create_agent
from pegboard.testing import ScriptedModel
from pegboard.workers.cases import read_cases
from pegboard.workers.evaluation import Evaluation
from pegboard.workers.questions import Questions


def cases_from(lines):
    with TemporaryDirectory() as folder:
        (path := Path(folder, "cases.jsonl")).write_text("".join(json.dumps(line) + "\n" for line in lines))
        with closing(Questions(path)) as questions:
            return read_cases(questions)


def record_evaluation(board, lines, scripts, repeat=1):
    """Score the models that `scripts` names, and give the evaluation's id. No event loop may be running."""
    store = board.durable_store().evaluations
    id = store.start("cases.jsonl", list(scripts), lines, repeat=repeat, min_pass=0.9)
    evaluation = Evaluation(id, store, cases_from(lines), repeat)
    for index, steps in enumerate(scripts.values()):
        agent = create_agent(ScriptedModel(steps), board, checkpointer=InMemorySaver(), pause=False)
        asyncio.run(evaluation.run(index, agent, 1, lambda: None))
    store.end(id, [None] * len(scripts))
    board.tracer.flush()
    return id

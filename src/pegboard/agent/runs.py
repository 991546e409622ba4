"""The part of a run that lives only in this process, and is not in the graph's state: chiefly its trace span."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage

from pegboard.agent.messages import since_question
from pegboard.board import Board
from pegboard.tracing import RunSpan

_MAX_OPEN_RUNS = 1000


@dataclass
class Run:
    """One run of an agent, from a question or a resume to an answer, a pause or an error."""

    id: str = ""
    streams_calls: bool = False
    """Whether the start and end of each call go to the graph's custom stream."""
    span: RunSpan = field(default_factory=RunSpan)
    answer: str | None = None


class Runs:
    """Finds the `Run` that a node belongs to.

    Pegboard's own agent passes the run in its config, under `key`. LangChain's agent does not tell middleware when a
    run ends, so there the run is kept here, by the id in the state, until a node sees an answer, a pause or an error.
    """

    def __init__(self) -> None:
        # The key is unique because a sub-agent inherits its caller's config, and must not take the caller's run.
        self.key = f"__pegboard_run_{secrets.token_hex(4)}"
        self._open: dict[str, Run] = {}

    @contextmanager
    def join(
        self, id: str, configurable: Mapping[str, Any], board: Board, messages: Sequence[BaseMessage]
    ) -> Iterator[Run]:
        """Surround a node's work with its run, which is started and ended here if the config has none."""
        run = configurable.get(self.key)
        if run or not (id and board.tracer.enabled):
            yield run or Run(id)
            return
        if (run := self._open.get(id)) is None:
            question, _ = since_question(messages)
            text, thread = question.text if question else "", configurable.get("thread_id")
            run = self._open[id] = Run(id, span=board.tracer.start_run(text, thread=thread, user=board.user, run_id=id))
            if len(self._open) > _MAX_OPEN_RUNS:  # Other middleware can end a run without our noticing.
                self._end(next(iter(self._open.values())))
        try:
            yield run
        except BaseException as error:
            self._end(run, error)
            raise
        if run.answer is not None:
            self._end(run)

    def _end(self, run: Run, error: BaseException | None = None) -> None:
        self._open.pop(run.id, None)
        run.span.finish(run.answer, error)

"""The part of a run that lives only in this process, and is not in the graph's state: its trace span and its meter."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from pegboard.agent.approvals import waiting_requests
from pegboard.agent.limits import Limits
from pegboard.agent.messages import since_question
from pegboard.agent.meter import Meter, Spend
from pegboard.agent.request_listeners import enclosing_meter
from pegboard.agent.state import RunState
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
    meter: Meter = field(default_factory=Meter)
    answer: str | None = None
    limit: str | None = None
    """The name of the limit that ended the run, if one did."""

    def finish(self, error: BaseException | None = None, interrupts: Sequence[Interrupt] = ()) -> None:
        """End the run's span with how the run ended: an answer, a limit, an error, or what it is paused for."""
        if isinstance(error, GraphInterrupt):
            interrupts = error.args[0]
        status = None
        if interrupts:
            asked = [{"name": each["name"], "arguments": each["arguments"]} for each in waiting_requests(interrupts)]
            self.span.set(waiting_for=asked)
            status = "waiting"
        elif self.limit and error is None:
            self.span.set(limit=self.limit)
            status = "stopped"
        self.span.finish(self.answer, error, status)


class Runs:
    """Finds the `Run` that a node belongs to.

    Pegboard's own agent passes the run in its config, under `key`. LangChain's agent does not tell middleware when a
    run ends, so there the run is kept here, by the id in the state, until a node sees an answer, a pause or an error.
    """

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        # The key is unique because a sub-agent inherits its caller's config, and must not take the caller's run.
        self.key = f"__pegboard_run_{secrets.token_hex(4)}"
        self._open: dict[str, Run] = {}
        self._paused_meters: dict[str, Meter] = {}

    def new_meter(self) -> Meter:
        """Return the meter for a run that starts here. A sub-agent's run also counts towards its caller's."""
        return Meter(self.limits, enclosing_meter())

    @contextmanager
    def join(
        self, state: RunState, configurable: Mapping[str, Any], board: Board, messages: Sequence[BaseMessage]
    ) -> Iterator[Run]:
        """Surround a node's work with its run, which is started and ended here if the config has none."""
        run, id = configurable.get(self.key), state["id"]
        if run or not id:
            run = run or Run(meter=self.new_meter())
            run.meter.restore(Spend.saved_in(state))
            yield run
            return
        if (run := self._open.get(id)) is None:
            question, _ = since_question(messages)
            text, thread = question.text if question else "", configurable.get("thread_id")
            name = ensure_config()["metadata"].get("lc_agent_name")
            span = board.tracer.start_run(text, thread=thread, user=board.user, run_id=id, name=name)
            run = self._open[id] = Run(id, span=span, meter=self.new_meter())
            if paused := self._paused_meters.pop(id, None):
                run.meter.restore(paused.total)
            if len(self._open) > _MAX_OPEN_RUNS:  # Other middleware can end a run without our noticing.
                self._end(next(iter(self._open.values())))
        run.meter.restore(Spend.saved_in(state))
        try:
            yield run
        except BaseException as error:
            self._end(run, error)
            raise
        if run.answer is not None:
            self._end(run)

    def _end(self, run: Run, error: BaseException | None = None) -> None:
        self._open.pop(run.id, None)
        if error:  # A node that raises saves nothing, so keep this for a resume.
            self._paused_meters[run.id] = run.meter
            if len(self._paused_meters) > _MAX_OPEN_RUNS:
                self._paused_meters.pop(next(iter(self._paused_meters)), None)
        run.finish(error)

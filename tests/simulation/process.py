"""An application's process. It runs the turns that the world orders, and reports what its users would see.

Run as a module, it imports everything once and forks a process for each name on its input, so a restart is quick.
"""

import asyncio
import contextvars
import logging
import os
import queue
import selectors
import signal
import sqlite3
import sys
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import aclosing, closing, suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Client

import anyio
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from pegboard import Board, Decision
from pegboard.agent.turns import stream_turn
from pegboard.testing import ScriptedModel
from simulation import model
from simulation.routes import ROUTES
from simulation.server import token_of

current = contextvars.ContextVar("turn")


class OtherSaver(SqliteSaver):
    """LangGraph's own saver, made usable from sync and async turns alike."""

    async def aget_tuple(self, config):
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(self, config, **options):
        for each in await asyncio.to_thread(lambda: list(self.list(config, **options))):
            yield each

    async def aput(self, *arguments):
        return await asyncio.to_thread(self.put, *arguments)

    async def aput_writes(self, *arguments, **options):
        return await asyncio.to_thread(self.put_writes, *arguments, **options)


class GatedModel(ScriptedModel):
    def _generate(self, messages, *_, **__):
        current.get().ask_model(messages).result()
        return self._answer(messages)

    async def _agenerate(self, messages, *_, **__):
        await asyncio.wrap_future(current.get().ask_model(messages))
        return self._answer(messages)

    def _answer(self, messages):
        reply = self._reply(messages, {})
        self.requests.clear()
        return ChatResult(generations=[ChatGeneration(message=reply)])


class CountingSelector(selectors.DefaultSelector):
    """Lets a fault strike after a chosen number of the loop's rounds, which is to say at any await."""

    fault = None
    when_idle = None

    def select(self, timeout=None):
        if self.fault:
            self.rounds -= 1
            if self.rounds < 0:
                strike, self.fault, timeout = self.fault, None, 0
                asyncio.get_running_loop().call_soon(strike)
        if self.when_idle and timeout != 0:
            report, self.when_idle = self.when_idle, None
            report()
        return super().select(timeout)


class Turn:
    def __init__(self, process, order):
        self.process, self.order = process, order
        self.gate = self.task = self.scope = None
        self.seen, self.parts_to_read = [], None
        self.outcome = {"answer": None, "pending": [], "error": None}

    def report(self, event, *details):
        self.process.send(event, self.order.id, *details)

    def ask_model(self, messages):
        self.gate = Future()
        self.report("request", model.transcript(messages))
        return self.gate

    def open(self):
        with suppress(InvalidStateError):  # The request was cancelled.
            self.gate.set_result(None)

    def strike(self, how):
        self.report("struck")
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.order.style == "sync":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        elif how == "scope" and self.scope:
            self.scope.cancel()
        elif self.task.cancel() and how == "twice":
            self.process.loop.call_soon(self.task.cancel)

    def run(self):
        current.set(self)
        try:
            graph, arguments, options = self._call()
            with closing(graph.stream(*arguments, **options)) as parts:
                for part in parts:
                    if not self._read(part):
                        break
            self.process.sync_turn = None
        except BaseException as error:
            self.process.sync_turn = None
            self._fail(error)
        self._end()

    def start(self):
        self.task = asyncio.ensure_future(self._arun())
        self.task.add_done_callback(lambda _: self._end())

    async def _arun(self):
        current.set(self)
        try:
            with anyio.CancelScope() as self.scope:
                graph, arguments, options = self._call()
                parts = self._events(graph) if self.order.style == "events" else graph.astream(*arguments, **options)
                async with aclosing(parts):
                    async for part in parts:
                        if not self._read(part):
                            break
        except BaseException as error:
            self._fail(error)

    def _call(self):
        order = self.order
        graph, board = self.process.graph(order.route, order.database)
        self.view = board.for_user(order.user, {"TOKEN": token_of(order.user)}) if ROUTES[order.route].guarded else None
        start = None
        if order.question:
            start = {"messages": [order.question]}
        elif order.pending:
            decisions = [_resume(order.says, request) for request in order.pending]
            start = Command(resume={order.pending[0]["pause"]: {"decisions": decisions}})
        options = {"context": {"board": self.view} if self.view else None, "stream_mode": "values", "version": "v2"}
        return graph, (start, {"configurable": {"thread_id": order.thread}}), options

    def _events(self, agent):
        order, answer = self.order, {}
        if order.pending:
            decisions = [_decision(order.says, request["arguments"]) for request in order.pending]
            answer = {"decisions": decisions, "pause": order.pending[0]["pause"]}
        return stream_turn(agent, order.question, thread=order.thread, board=self.view, **answer)

    def _read(self, part):
        """Take in a part of the stream, and say whether to read on."""
        self.seen.append(repr(part))
        if isinstance(part, dict):
            last = (part["data"].get("messages") or [None])[-1]
            self.outcome["answer"] = str(last.text) if last and last.type == "ai" else None
            self.outcome["pending"] += [
                {"name": each["name"], "arguments": each["args"], "repeat": each.get("repeat"), "pause": pause.id}
                for pause in part["interrupts"]
                for each in pause.value["action_requests"]
            ]
        elif hasattr(part, "answer"):
            self.outcome.update(answer=part.answer, pending=part.pending)
        if self.parts_to_read and not next(self.parts_to_read, False):
            self.report("struck")
            return False
        return True

    def _fail(self, error):
        self.outcome["error"] = [kind.__name__ for kind in type(error).__mro__], str(error)

    def _end(self):
        del self.process.turns[self.order.id]
        self.report("ended", self.outcome, "\n".join(self.seen))


def _decision(says, arguments):
    edits = {"edit": {**arguments, "value": model.EDITED}, "bad edit": {"value": model.EDITED}}
    return Decision(says != "no", arguments=edits.get(says))


def _resume(says, request):
    decision = _decision(says, request["arguments"])
    if decision.arguments:
        return {"type": "edit", "edited_action": {"name": request["name"], "args": decision.arguments}}
    return {"type": "approve" if decision.approved else "reject"}


class Process:
    def __init__(self, name, connection):
        self.name, self._connection, self._sending = name, connection, threading.Lock()
        self.turns, self.sync_turn, self.skew = {}, None, 0
        self.selector = CountingSelector()
        self.loop = asyncio.SelectorEventLoop(self.selector)
        self.graph = cache(self._graph)
        self._board = cache(self._new_board)
        self._for_main_thread = queue.SimpleQueue()

    def send(self, *event):
        with self._sending:
            self._connection.send(event)

    def serve(self):
        self.send(self.name, os.getpid())
        self._url, self._stores, self._other_saver = self._connection.recv()
        os.environ["PROCESS"] = self.name  # Through a variable, so that every process has the same entry.
        true_ns = time.time_ns
        time.time_ns = lambda: true_ns() + self.skew * 10**9
        time.time = lambda: time.time_ns() / 10**9
        signal.signal(signal.SIGINT, self._ctrl_c)
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            self.sync_turn = self._for_main_thread.get()
            contextvars.Context().run(self.sync_turn.run)

    def _ctrl_c(self, *_):
        if self.sync_turn:
            raise KeyboardInterrupt

    def _listen(self):
        with suppress(EOFError, OSError):
            while True:
                self.loop.call_soon_threadsafe(self._obey, *self._connection.recv())
        os._exit(0)

    def _obey(self, command, subject, *details):
        if command == "skew":
            if subject != self.skew:  # It stands for another machine now, whose ids owe nothing to the last one's.
                checkpoint_ids._last_v6_timestamp = None
            self.skew = subject
        elif command == "start":
            self.turns[subject.id] = turn = Turn(self, subject)
            self._arm(turn, *details)
            self._for_main_thread.put(turn) if subject.style == "sync" else turn.start()
        elif command == "report when idle":
            self.selector.when_idle = lambda: self.send("idle", subject)
        elif turn := self.turns.get(subject):
            {"open": Turn.open, "arm": self._arm, "strike": self._strike_now}[command](turn, *details)

    def _arm(self, turn, fault):
        if fault and fault.how == "close":
            turn.parts_to_read = iter([True] * (fault.after % 3))
        elif fault and turn.order.style != "sync":  # Ctrl-C at any bytecode would test Python's locks, not ours.
            self.selector.fault, self.selector.rounds = lambda: self._strike(turn, fault.how), fault.after

    def _strike(self, turn, how):
        if turn.order.id in self.turns:
            turn.strike(how)

    def _strike_now(self, turn, how):
        self.selector.fault = turn.parts_to_read = None
        if how:
            turn.strike(how)

    def _new_board(self, database, guarded, pauses):
        headers = {"x-token": "${user:TOKEN}" if guarded else token_of("nobody"), "x-process": "${PROCESS}"}
        desk = {"url": self._url, "headers": headers, "allow": [model.ALLOWED_WRITE]}
        return Board({"desk": desk}, store=self._stores[database], approve=None if pauses else _approve)

    def _graph(self, name, database):
        route = ROUTES[name]
        board = self._board(database, route.guarded, route.pauses)
        saver = OtherSaver(sqlite3.connect(self._other_saver, check_same_thread=False, timeout=60))
        saver.conn.execute("PRAGMA synchronous=OFF")
        llm = GatedModel(lambda messages: model.reply(model.transcript(messages)), disable_streaming=True)
        return route.build(llm, board, saver), board


def _approve(request):
    turn = current.get()
    approved = turn.order.says != "no"
    if approved:
        turn.report("approved", {"arguments": request.arguments, "repeat": request.repeat})
    return approved


def fork_for_each_name(address):
    with suppress(ModuleNotFoundError):  # Commit dc9b1f9 has none.
        import_module("pegboard.store.leases").SECONDS = 3600  # Only the world lets time pass.
    logging.disable(logging.WARNING)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            Process(line.strip(), Client(address)).serve()


if __name__ == "__main__":
    # What a first turn would import.
    import mcp.client.streamable_http  # noqa: F401
    import psycopg  # noqa: F401
    import sqlalchemy.dialects.postgresql.psycopg  # noqa: F401

    fork_for_each_name(sys.argv[1])

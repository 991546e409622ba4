"""Two application processes, a server and the stores. Only the world opens a gate, so it decides what happens next."""

import itertools
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Listener
from pathlib import Path
from typing import NamedTuple

import sqlalchemy

from simulation import model
from simulation.history import History, Order, Received, Turn
from simulation.routes import ROUTES
from simulation.server import Server

STUCK_SECONDS = 60
QUEUED_SECONDS = 3
CTRL_C_SECONDS = 0.3


class Process(NamedTuple):
    name: str
    pid: int
    connection: object

    def send(self, *command):
        with suppress(OSError):  # It has been killed, and the event is on its way.
            self.connection.send(command)


class World:
    def __init__(self, folder, postgres_url):
        self._events = queue.SimpleQueue()
        self._clock, self._ids, self._names = itertools.count(), itertools.count(), itertools.count()
        self._server = Server(lambda write: self._events.put(("write", write)))
        stores = {"sqlite": str(folder / "store.db"), "postgres": postgres_url}
        self._settings = self._server.url, stores, str(folder / "other.db")
        self._engines = {
            "sqlite": sqlalchemy.create_engine(f"sqlite:///{stores['sqlite']}", connect_args={"timeout": 60}),
            "postgres": sqlalchemy.create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:")),
        }
        self._listener = Listener(family="AF_UNIX")
        paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._forker = subprocess.Popen(
            [sys.executable, "-m", "simulation.process", self._listener.address],
            stdin=subprocess.PIPE,
            text=True,
            cwd=folder,
            env={**os.environ, "PEGBOARD_HOME": str(folder / "home"), "PYTHONPATH": os.pathsep.join(paths)},
        )
        self._processes, self._skews = [None, None], [0, 0]
        self._gates, self._idle = {}, set()
        self.history = None

    def close(self):
        for process in filter(None, self._processes):
            process.connection.close()
            os.kill(process.pid, signal.SIGKILL)
        self._forker.stdin.close()
        self._forker.wait()
        self._listener.close()
        self._server.close()
        for engine in self._engines.values():
            engine.dispose()

    def begin(self, route, database, skews):
        """Start a history, on threads of its own."""
        if self.history:  # One that failed may have left turns behind.
            for turn in self.live():
                self._kill(turn.process)
        number = next(self._ids)
        users = ["ann", "bob"] if ROUTES[route].guarded else ["nobody"]
        self.history = History(route, database, {f"{user}-{number}": user for user in users})
        # The order of another package's checkpoints is that package's affair.
        self._skews = skews if ROUTES[route].own_saver else [0, 0]

    def live(self):
        return [turn for turn in self.history.turns if turn.ended is None]

    def start(self, where, thread, *, user=None, style="async", question=None, pending=(), says="yes", fault=None):
        """Begin a turn, without waiting for it."""
        history, process = self.history, self._process(where)
        main_thread_taken = any(turn.order.style == "sync" and turn.process == process.name for turn in self.live())
        if (style == "sync" and main_thread_taken) or (style == "events" and not ROUTES[history.route].has_stream_turn):
            style = "async"
        user = user or history.owners[thread]
        order = Order(next(self._ids), history.route, history.database, thread, user, style, question, pending, says)
        rivals = [turn for turn in history.on(thread) if (turn.ended is None or turn.killed) and not turn.is_stalled]
        turn = Turn(order, where, process.name, rivals, began=next(self._clock))
        for rival in rivals:
            if rival.ended is None and not rival.acted:
                rival.rivals.append(turn)
        history.turns.append(turn)
        process.send("skew", self._skews[where])
        process.send("start", order, fault)
        return turn

    def advance(self, turn, fault=None):
        """Open the gate at which a turn waits."""
        if fault:
            self._tell(turn, "arm", fault)
        self._open(turn)
        self.settle(turn, fault)

    def settle(self, turn=None, fault=None):
        """Wait until every turn is at a gate or has ended. A fault that has not struck by then strikes there."""
        self._wait_for_gates()
        if fault and turn.ended is None and turn.struck is None:
            self.strike(turn, None if fault.how == "close" else fault.how)
        elif fault:
            self._tell(turn, "strike", None)
        while struck := [each for each in self.live() if each.struck is not None]:
            self._let_end(struck[0])

    def strike(self, turn, how):
        """Cancel or kill a turn that waits at a gate."""
        self._tell(turn, "strike", how)
        if how:
            turn.struck_at_gate = True
            self._wait(lambda: turn.killed if how == "kill" else turn.struck is not None or turn.ended is not None)
            self.settle()

    def drop_connections(self):
        writing = [turn for turn, gates in self._gates.items() if any(gates)]
        self._server.drop_connections()
        for turn in writing:
            self._open(turn)
        self.settle()

    def let_minutes_pass(self):
        """Let every hold run out: a dead process's, and that of a live turn which has stalled at its gate."""
        with self._engines[self.history.database].begin() as connection:
            if sqlalchemy.inspect(connection).has_table("pegboard_leases"):
                connection.execute(sqlalchemy.text("UPDATE pegboard_leases SET expires = 0"))
        for turn in self.history.turns:
            if turn.ended is None or turn.killed:
                turn.expired, turn.is_stalled = turn.expired or next(self._clock), True

    def finish(self):
        while live := self.live():
            self.advance(live[0])

    def _let_end(self, turn):
        """Give a cancel the time to reach its turn, and only then answer the call that is under way."""
        if turn.order.style == "sync":
            self._wait(lambda: turn.ended is not None, CTRL_C_SECONDS)
        else:
            self._send(turn.process, "report when idle", turn.order.id)
            self._wait(lambda: turn.order.id in self._idle or turn.ended is not None)
        while turn.ended is None:
            self._open(turn)
            self._wait(lambda: turn.ended is not None or turn in self._gates)
        self._wait_for_gates()

    def _wait_for_gates(self):
        """A turn may be queued behind another's write, so after a while that one is answered."""
        self._wait(lambda: not self._moving(), QUEUED_SECONDS)
        queued = {(turn.process, turn.order.thread) for turn in self._moving()}
        if ahead := [turn for turn in self._gates if (turn.process, turn.order.thread) in queued and turn.acted]:
            self._open(ahead[0])
            return self._wait_for_gates()
        return self._wait(lambda: not self._moving())

    def _moving(self):
        return [turn for turn in self.live() if turn not in self._gates and turn.struck is None]

    def _open(self, turn):
        turn.is_stalled = False
        for gate in self._gates.pop(turn, []):
            gate.set_result(None) if gate else self._tell(turn, "open")

    def _tell(self, turn, command, *details):
        self._send(turn.process, command, turn.order.id, *details)

    def _send(self, name, *command):
        for process in self._processes:
            if process and process.name == name:
                process.send(*command)

    def _process(self, where):
        if self._processes[where] is None:
            print(f"process-{next(self._names)}", file=self._forker.stdin, flush=True)
            connection = self._listener.accept()
            self._processes[where] = process = Process(*connection.recv(), connection)
            connection.send(self._settings)
            threading.Thread(target=self._listen, args=[process], daemon=True).start()
        return self._processes[where]

    def _listen(self, process):
        with suppress(EOFError, OSError, TypeError):
            while True:
                self._events.put(process.connection.recv())
        self._events.put(("died", process.name))

    def _kill(self, name):
        for process in self._processes:
            if process and process.name == name:
                os.kill(process.pid, signal.SIGKILL)
        self._wait(lambda: all(process is None or process.name != name for process in self._processes))

    def _wait(self, done, seconds=None):
        deadline = time.monotonic() + (seconds or STUCK_SECONDS)
        while not done() or not self._events.empty():
            try:
                event, subject, *details = self._events.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                assert seconds, f"A turn is stuck.\n{self.history}"
                return
            if event == "write":
                self._on_write(subject)
            elif event == "died":
                self._on_death(subject)
            elif event == "idle":
                self._idle.add(subject)
            elif turn := next((each for each in self.history.turns if each.order.id == subject), None):
                self._on_report(turn, event, *details)

    def _on_write(self, write):
        thread = model.thread_of(write.line)
        theirs = [turn for turn in self.history.on(thread) if turn.process == write.process and not turn.refused]
        if not theirs:  # It was under way when an earlier history ended.
            return write.gate.set_result(None)
        # The server knows only the process. Two of its turns move at once if one was queued behind a stalled one.
        moving = self._moving()
        turn = max(
            theirs,
            key=lambda each: (each in moving, each.ended is None, not each.expired, bool(each.acted), each.began),
        )
        turn.acted.append(at := next(self._clock))
        self.history.writes.append(Received(at, write.tool, write.line, write.value, write.token, turn))
        if turn.ended is None:
            return self._gates.setdefault(turn, []).append(write.gate)
        return write.gate.set_result(None)

    def _on_death(self, name):
        self._processes = [process if process and process.name != name else None for process in self._processes]
        for turn in self.live():
            if turn.process == name:
                turn.killed, turn.ended = True, next(self._clock)
                self._open(turn)

    def _on_report(self, turn, event, *details):
        if event == "request":
            turn.acted.append(next(self._clock))
            turn.requests.append(*details)
            self._gates.setdefault(turn, []).append(None)
        elif event == "approved":
            turn.approvals.append(*details)
        elif event == "struck":
            turn.struck = next(self._clock)
        else:
            outcome, turn.seen = details
            turn.answer, turn.pending, turn.error = outcome["answer"], outcome["pending"], outcome["error"]
            turn.ended = next(self._clock)
            self._open(turn)

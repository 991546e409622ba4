"""The moves that Hypothesis builds a history from. A move that has nothing to act on does nothing."""

from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from simulation import model, promises
from simulation.history import Fault
from simulation.routes import ROUTES

AT_A_GATE = 10_000
"""More rounds of the event loop than there are between two gates."""

index = st.integers(0, 3)
process = st.integers(0, 1)
style = st.sampled_from(["async", "sync", "events"])
says = st.sampled_from(["yes", "no", "yes", "edit", "bad edit"])
how = st.sampled_from(["task", "scope", "twice", "close", "task", "scope", "twice", "kill"])
fault = st.none() | st.builds(Fault, how, st.just(AT_A_GATE) | st.integers(0, 80))
tool = st.sampled_from([model.ALLOWED_WRITE] * 3 + [model.GUARDED_WRITE, model.READ])
call = st.tuples(tool, st.sampled_from([0] * 20 + list(range(len(model.ODD_VALUES)))))
steps = st.lists(st.lists(call, min_size=1, max_size=4), min_size=1, max_size=2)
gates = st.sampled_from([1, 0, 1, 2, 3])


def machine(world, routes=tuple(ROUTES), promise=None, tally=None):
    """A state machine over these routes, that checks every promise or the one named."""
    tally = Counter() if tally is None else tally

    class Moves(RuleBasedStateMachine):
        @initialize(
            route=st.sampled_from(routes),
            database=st.sampled_from(["sqlite", "postgres"]),
            skews=st.sampled_from([[0, 0], [120, 0], [0, -120]]),
            steps=steps,
            style=style,
            fault=fault,
            gates=gates,
        )
        def begin(self, route, database, skews, steps, style, fault, gates):
            self.broken = True
            world.begin(route, database, skews)
            self.history, self.route = world.history, ROUTES[route]
            self.message(0, 0, steps, style, "yes", fault, gates)

        @rule(thread=index, where=process, steps=steps, style=style, says=says, fault=fault, gates=gates)
        def message(self, thread, where, steps, style, says, fault, gates):
            thread = self._thread(thread)
            self._run(where, thread, fault, gates, question=self._question(thread, steps), style=style, says=says)

        @rule(thread=index, where=process, style=style, how=how, gates=st.integers(1, 2))
        def stop_between_writes(self, thread, where, style, how, gates):
            self.message(thread, where, [[(model.ALLOWED_WRITE, 0)] * 3], style, "yes", Fault(how, AT_A_GATE), gates)

        @rule(which=index, where=process, style=style, says=says, gates=gates)
        def same_message_again(self, which, where, style, says, gates):
            order = _pick(
                [turn.order for turn in self.history.turns if turn.order.question and self._is_owners(turn)], which
            )
            self._run(where, order.thread, None, gates, question=order.question, style=style, says=says)

        @rule(thread=index, places=st.tuples(process, process), steps=steps, style=style)
        def double_submit(self, thread, places, steps, style):
            thread = self._thread(thread)
            question = self._question(thread, steps)
            self._race(thread, places, *[{"question": question, "style": style}] * 2)

        @rule(which=index, where=process, style=style, says=says, fault=fault, gates=gates)
        def answer(self, which, where, style, says, fault, gates):
            if paused := self._paused(which):
                self._run(where, paused.order.thread, fault, gates, pending=paused.pending, style=style, says=says)

        @rule(which=index, places=st.tuples(process, process), style=style, answers=st.tuples(says, says))
        def double_answer(self, which, places, style, answers):
            if paused := self._paused(which):
                orders = [{"pending": paused.pending, "style": style, "says": each} for each in answers]
                self._race(paused.order.thread, places, *orders)

        @rule(thread=index, where=process, style=style, says=says, fault=fault, gates=gates)
        def resume(self, thread, where, style, says, fault, gates):
            self._run(where, self._thread(thread), fault, gates, style=style, says=says)

        @rule(thread=index, where=process, style=style, tries=st.sampled_from(["message", "resume", "answer"]))
        def stranger(self, thread, where, style, tries):
            thread = self._thread(thread)
            turns = self.history.on(thread)
            if self.route.guarded and any(turn.acted for turn in turns):
                [user] = set(self.history.owners.values()) - {self.history.owners[thread]}
                pauses = [turn.pending for turn in turns if turn.pending]
                orders = {
                    "message": {"question": model.question(f"{thread}/stranger", user, [])},
                    "answer": {"pending": pauses[-1] if pauses else []},
                }
                self._run(where, thread, None, 0, user=user, style=style, **orders.get(tries, {}))

        @rule(which=index, fault=fault)
        def advance(self, which, fault):
            if turn := _pick(world.live(), which):
                world.advance(turn, fault)

        @rule(which=index, how=how.filter(lambda how: how != "close"))
        def cancel_or_kill(self, which, how):
            if turn := _pick(world.live(), which):
                world.strike(turn, how)

        @rule()
        def server_drops_its_connections(self):
            world.drop_connections()

        @rule()
        def minutes_pass(self):
            world.let_minutes_pass()

        @rule()
        def turns_end(self):
            world.finish()

        @invariant()
        def promises_hold(self):
            self.broken = True
            found = promises.breaches(self.history, promise)
            assert not found, "\n".join([*found, str(self.history)])
            self.broken = False

        def teardown(self):
            """Every thread must still answer its owner. What the model is then sent is the thread's transcript."""
            if getattr(self, "broken", True):
                return
            world.finish()
            world.let_minutes_pass()
            for thread in filter(self.history.on, self.history.owners):
                question = model.question(f"{thread}/last", self.history.owners[thread], None)
                last = self._run(0, thread, None, 1, question=question)
                if last.finished:
                    self.history.transcripts[thread] = last.requests[0]
                assert promise or last.answer == model.answer_to(question), f"{thread} is dead.\n{self.history}"
            self.promises_hold()
            tally.update(_counts(self.history))

        def _run(self, where, thread, fault, gates, **order):
            """Start a turn and take it through some gates, with the fault on its last stretch."""
            if (where := self._free(thread, where)) is None:
                return None
            first, *later = [None] * gates + [fault]
            turn = world.start(where, thread, fault=first, **order)
            world.settle(turn, first)
            for each in later:
                if turn.ended is None:
                    world.advance(turn, each)
            return turn

        def _race(self, thread, places, *orders):
            for where, order in zip(places, orders, strict=True):
                if (where := self._free(thread, where)) is not None:
                    world.start(where, thread, **order)
            world.settle()

        def _free(self, thread, where):
            """The server knows a write's process and not its turn, so with no guard a thread's turns keep apart."""
            taken = (
                set() if self.route.guarded else {turn.place for turn in world.live() if turn.order.thread == thread}
            )
            return next((each for each in (where, 1 - where) if each not in taken), None)

        def _paused(self, which):
            """A turn that ended in a pause. If there is none yet, the user first asks for a write that needs a yes."""
            if self.route.pauses and not any(turn.pending for turn in self.history.turns):
                world.finish()
                self.message(0, 0, [[(model.GUARDED_WRITE, 0), (model.ALLOWED_WRITE, 0)]], "async", "yes", None, 1)
            return _pick([turn for turn in self.history.turns if turn.pending], which // 2)

        def _thread(self, number):
            return list(self.history.owners)[-1 if number == 3 else 0]

        def _question(self, thread, steps):
            return model.question(f"{thread}/{len(self.history.turns)}", self.history.owners[thread], steps)

        def _is_owners(self, turn):
            return turn.order.user == self.history.owners[turn.order.thread]

    return Moves


def _pick(items, number):
    """One of them, counting from the newest."""
    return items[-1 - number % len(items)] if items else None


def _counts(history):
    turns = history.turns
    return {
        "histories": 1,
        f"on route {history.route}": 1,
        f"on {history.database}": 1,
        "turns": len(turns),
        "writes": len(history.writes),
        "writes repeated with a yes": len(history.writes) - len({write.line for write in history.writes}),
        "answers to a pause": sum(bool(turn.order.pending) for turn in turns),
        "turns refused as busy": sum(turn.raised("ThreadBusyError") for turn in turns),
        "turns cancelled": sum(turn.struck is not None and not turn.killed for turn in turns),
        "turns killed": sum(turn.killed for turn in turns),
        "turns stalled": sum(turn.expired is not None and not turn.killed for turn in turns),
    }

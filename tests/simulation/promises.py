"""What Pegboard promises, as checks of a history. Each gives a line for every breach that it finds."""

import json
from collections import Counter

from simulation import model
from simulation.routes import ROUTES
from simulation.server import token_of


def no_write_is_repeated_in_silence(history):
    yeses = Counter(write for write, repeat in _yeses(history) if repeat)
    for write, times in Counter(map(_identity, history.writes)).items():
        if times > 1 + yeses[write]:
            yield f"{write} ran {times} times, with {yeses[write]} yeses to a repeat"


def a_write_needs_a_yes(history):
    yeses = Counter(write for write, _ in _yeses(history))
    for write, times in Counter(_identity(each) for each in history.writes if each.tool == model.GUARDED_WRITE).items():
        if times > yeses[write]:
            yield f"{write} ran {times} times, with {yeses[write]} yeses"


def nothing_starts_after_a_cancel(history):
    for turn in history.turns:
        late = [each for each in history.writes if each.turn is turn and turn.struck and each.at > turn.struck]
        # Between gates, one write may have been on its way to the server.
        if len(late) > (0 if turn.struck_at_gate else 1):
            yield f"turn {turn.order.id} wrote {late[-1].line} after it was cancelled"


def one_turn_at_a_time(history):
    for turn in history.turns:
        for other in history.on(turn.order.thread):
            if other is turn or not (turn.acted and other.acted) or other.acted[0] < turn.acted[0]:
                continue
            let_go = min(at for at in (turn.ended, turn.struck, turn.expired, float("inf")) if at is not None)
            if other.acted[0] < let_go:
                yield f"turn {other.order.id} ran while turn {turn.order.id} held the thread"
            elif turn.expired and any(each.turn is turn and each.at > other.acted[0] for each in history.writes):
                yield f"turn {turn.order.id} wrote after turn {other.order.id} had taken over"


def a_pause_takes_one_answer(history):
    taken = Counter(_pause(turn) for turn in history.turns if turn.order.pending and (turn.finished or turn.acted))
    return [f"{times} answers were taken for pause {pause}" for pause, times in taken.items() if times > 1]


def users_are_kept_apart(history):
    for turn in history.turns:
        shown = f"{turn.requests} {turn.seen} {turn.error}"
        for user in history.owners.values():
            if user != turn.order.user and model.private(user) in shown:
                yield f"turn {turn.order.id} saw what is private to {user}"
            if token_of(user) in shown:
                yield f"turn {turn.order.id} saw {user}'s token"
        if _is_strangers(history, turn) and (turn.finished or turn.acted):
            yield f"turn {turn.order.id} was let into another user's thread"
    for write in history.writes:
        if write.token != token_of(history.owners[model.thread_of(write.line)]):
            yield f"{write.line} was sent with another user's token"


def every_error_has_a_reason(history):
    for turn in history.turns:
        if turn.error and not _has_reason(history, turn):
            yield f"turn {turn.order.id} raised {turn.error[0][0]}: {turn.error[1]}"
        if turn.order.pending and turn.order.says == "bad edit" and turn.finished:
            yield f"turn {turn.order.id} used up a pause with an edit that breaks the schema"


def nothing_answered_is_lost(history):
    for thread, messages in history.transcripts.items():
        texts = Counter(message["text"] for message in messages)
        asked = [turn for turn in history.on(thread) if turn.order.question]
        for question in {turn.order.question for turn in asked}:
            turns = [turn for turn in asked if turn.order.question == question]
            if not sum(turn.finished for turn in turns) <= texts[question] <= sum(not turn.refused for turn in turns):
                yield f"{question} is in the thread {texts[question]} times"
        for turn in history.on(thread)[:-1]:
            if turn.finished and turn.answer and not turn.pending and not texts[turn.answer]:
                yield f"the answer of turn {turn.order.id} is not in the thread"


def what_ran_is_on_record(history):
    for thread, messages in history.transcripts.items():
        ran = Counter(each.line for each in history.writes if model.thread_of(each.line) == thread)
        steps = [step for step in model.steps_in(messages) if step.tool != model.READ]
        for step in steps:
            if step.status == "success" and not ran[step.arguments["line"]]:
                yield f"{step.arguments['line']} has a result, and never ran"
        told = Counter(step.arguments["line"] for step in steps if step.status != "error" or _is_unknown(step))
        for line in ran - told if ROUTES[history.route].shows_unfinished_turns else ():
            yield f"{line} ran {ran[line]} times, and the thread owns to {told[line]}: {steps}"


ON_EVERY_ROUTE = [no_write_is_repeated_in_silence, a_write_needs_a_yes, nothing_starts_after_a_cancel]
BEHIND_A_GUARD = [
    one_turn_at_a_time,
    a_pause_takes_one_answer,
    users_are_kept_apart,
    every_error_has_a_reason,
    nothing_answered_is_lost,
    what_ran_is_on_record,
]


def breaches(history, only=None):
    promises = ON_EVERY_ROUTE + (BEHIND_A_GUARD if ROUTES[history.route].guarded else [])
    return [f"{each.__name__}: {line}" for each in promises if only in (None, each.__name__) for line in each(history)]


def _identity(write):
    return write.line, json.dumps(write.value)


def _pause(turn):
    return turn.order.thread, turn.order.pending[0]["pause"]


def _yeses(history):
    """Each write that a person agreed to, and whether they were told that it was a repeat."""
    answered = set()
    for turn in history.turns:
        for request in turn.approvals:
            yield (request["arguments"]["line"], json.dumps(request["arguments"]["value"])), request["repeat"]
        if turn.order.says in ("yes", "edit") and not turn.refused:
            for request in turn.order.pending:
                value = model.EDITED if turn.order.says == "edit" else request["arguments"]["value"]
                answered.add((_pause(turn), (request["arguments"]["line"], json.dumps(value)), request["repeat"]))
    for _, write, repeat in answered:
        yield write, repeat


def _is_unknown(step):
    return any(words in step.text for words in ("Outcome unknown", "may or may not", "may have"))


def _is_strangers(history, turn):
    return turn.order.user != history.owners[turn.order.thread]


def _has_reason(history, turn):
    order = turn.order
    if turn.struck is not None:
        return turn.raised("CancelledError", "KeyboardInterrupt", "ThreadError", "ArgumentError")
    if turn.raised("ThreadBusyError") and turn.rivals:
        return True
    if _is_strangers(history, turn) or turn.expired is not None:
        return turn.raised("ThreadError")
    earlier = [each for each in history.on(order.thread) if each.began < turn.ended and each is not turn]
    if order.pending:
        shown = max(each.ended for each in earlier if each.pending and each.pending[0]["pause"] == _pause(turn)[1])
        is_late = any((each.ended is None or each.ended > shown) and not each.refused for each in earlier)
        return turn.raised("ThreadError", "ArgumentError") and (is_late or order.says == "bad edit")
    return not order.question and not any(each.acted for each in earlier)  # There was nothing to resume.

import threading

import pexpect
import pytest

from pegboard.store import Store
from support.outside import wait_until
from support.providers import call, say
from support.terminal import on_terminal, pegboard

pytestmark = pytest.mark.slow


def test_a_second_question_on_a_running_thread_is_refused_in_one_line(provider):
    provider.script = [say("Working on it.", hold=(rest := threading.Event()))]
    first = on_terminal("ask", "One", "--thread", "t")
    try:
        with Store() as store:
            wait_until(lambda: provider.requests and store.leases.is_held("t"))
        second = pegboard("ask", "Two", "--thread", "t")
    finally:
        rest.set()
    first.expect(pexpect.EOF)

    [line] = second.stderr.splitlines()
    assert (second.returncode, "is busy" in line, len(provider.requests)) == (1, True, 1)


def test_after_an_edit_that_does_not_fit_the_terminal_asks_again(provider, notes):
    provider.script = [call("notes__append", line="a"), "Saved it."]
    terminal = on_terminal("ask", "Note it")

    for prompt, keys in [("[a]lways:", "e\r"), ("Arguments:", "\x15{}\r"), ("still paused", ""), ("[a]lways:", "y\r")]:
        terminal.expect_exact(prompt)
        terminal.send(keys)
    terminal.expect_exact("Saved it.")
    terminal.expect(pexpect.EOF)

    assert notes.read_text() == "a\n"


def test_a_large_result_of_the_calculator_is_kept_in_its_thread(provider):
    provider.script = [call("calculate", expression="2^100"), "Large.", "Still large."]

    assert pegboard("ask", "2^100?").stdout == "Large.\n"
    assert pegboard("ask", "-c", "And?").stdout == "Still large.\n"
    assert str(2**100) in str(provider.requests[-1])

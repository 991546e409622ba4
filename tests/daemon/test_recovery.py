"""What a user can still do, and see, after a kept server or the background process has gone wrong."""

import pytest

from pegboard.daemon import control, logs
from pegboard.errors import ServerError
from support.kept import all_processes, is_running, own_servers, state
from support.stateful_server import entry


def test_stop_ends_a_background_process_that_is_frozen(monkeypatch):
    own_servers(s=entry())
    state()
    processes = all_processes()
    processes[0].suspend()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(control, "ANSWER_SECONDS", 0.2)
            with pytest.raises(ServerError, match="`pegboard servers stop` ends it"):
                control.stop("s")
            assert is_running(processes[0])
            control.stop()
        assert not any(map(is_running, processes))
    finally:
        if is_running(processes[0]):
            processes[0].resume()


def test_a_crash_stays_in_the_log_after_failed_starts_until_room_is_needed():
    for text in ("The crash", "No start", "No start"):
        logs.save("s", text)
    assert logs.read("s") == "The crash\nNo start\nNo start"

    for _ in range(3):
        logs.save("s", "A line\n" * 2000 + "The end")
    assert len(logs.read("s")) <= logs.MAX_CHARACTERS + 1 and logs.read("s").endswith("The end")

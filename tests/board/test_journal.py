from functools import partial

import pytest

from pegboard import Board
from pegboard.board import Call
from pegboard.board.board import call_path_of
from pegboard.board.sync_async import run_sync
from support.notes_server import entry


@pytest.fixture
def sent():
    return []


@pytest.fixture
def restart(make_board, sent):
    """A new board on the same store, as after a crash."""

    def send(text: str) -> str:
        sent.append(text)
        if text == "crash":
            raise SystemExit
        return f"Sent {len(sent)}."

    def restart(**options):
        board = make_board(**options)
        board.add_tool(send)
        return call_path_of(board)

    return restart


def send(text, key, **options):
    return Call("send", {"text": text}, key=key, **{"thread": "t", "recovery": "durable"} | options)


def test_a_finished_write_gives_its_recorded_result(restart, sent):
    assert restart().run(send("hi", "k")).text == restart().run(send("hi", "k")).text == "Sent 1."
    assert sent == ["hi"]


def test_an_unfinished_write_is_reported_and_not_sent_again(restart, sent):
    with pytest.raises(SystemExit):
        restart().run(send("crash", "k"))

    result = restart().run(send("crash", "k"))

    assert result.is_error and "Outcome unknown" in result.text
    assert sent == ["crash"]


def test_the_same_write_needs_a_yes_only_if_its_result_never_reached_the_thread(restart, sent):
    def request(call):
        return run_sync(partial(restart().preview, call))

    restart().run(send("hi", "lost"))

    assert request(send("hi", "again")).repeat
    assert "sent before" in restart().run(send("hi", "again")).text
    assert request(send("hi", "again", delivered={"lost"})) is None
    assert request(send("hi", "again", thread="another")) is None
    assert request(send("bye", "again")) is None
    assert sent == ["hi"]

    restart(approve=lambda request: request.repeat).run(send("hi", "again"))
    assert request(send("hi", "third", delivered={"again"})) is None
    assert sent == ["hi", "hi"]


def test_a_write_is_not_sent_if_it_cannot_be_recorded(restart, sent, tmp_path):
    (tmp_path / "file").touch()

    assert restart(store=tmp_path / "file" / "store.db").run(send("hi", "k")).is_error
    assert sent == []


def test_with_no_store_a_write_of_unknown_outcome_is_still_not_repeated_unasked(notes, home):
    with Board({"notes": entry(notes, allow=["*"])}) as board:
        texts = [call_path_of(board).run(Call("notes__append_and_die", {"line": "x"})).text for _ in range(2)]

    assert "outcome is unknown" in texts[0] and "sent before" in texts[1]
    assert notes.read_text() == "x\n"
    assert [path.name for path in home.iterdir()] == ["cache"]

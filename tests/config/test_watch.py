"""Following a file while it is edited, and the entries and variables that come from such files."""

import json
import os
import threading
import time

import pytest

from pegboard import ConfigError
from pegboard.config import dotenv
from pegboard.config.live import LiveConfig
from pegboard.config.watch import WatchedFile


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr("pegboard.config.watch.QUIET_SECONDS", 0.02)
    monkeypatch.setattr("pegboard.config.watch.MAX_WAIT_SECONDS", 0.1)


def servers(*names):
    return json.dumps({"mcpServers": {name: {"command": name} for name in names}})


def taken(config):
    """Return the names that a refresh applies, or None if it applies nothing."""
    applied = []
    config.refresh(applied.append)
    assert not config.stale
    return list(applied[0]) if applied else None


def in_place(path, text):
    path.write_text(text)


def by_rename(path, text):
    path.with_name("draft").write_text(text)
    path.with_name("draft").replace(path)


def after_a_backup(path, text):
    path.replace(path.with_name("backup~"))
    path.write_text(text)


def keeping_size_and_time(path, text):
    before = path.stat()
    time.sleep(0.02)  # Past one tick of the file system's clock.
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def by_swapping_a_link(path, text):
    (target := path.with_name(f"version-{time.monotonic_ns()}")).write_text(text)
    path.with_name("link").symlink_to(target)
    path.with_name("link").replace(path)


def as_notepad(path, text):
    path.write_bytes(text.replace(", ", ",\r\n").encode("utf-8-sig"))


@pytest.mark.parametrize(
    "save", [in_place, by_rename, after_a_backup, keeping_size_and_time, by_swapping_a_link, as_notepad]
)
def test_each_way_of_saving_is_followed_every_time(tmp_path, save):
    (path := tmp_path / "mcp.json").write_text(servers("a"))
    config = LiveConfig([path])

    for name in "bc":
        time.sleep(0.02)
        save(path, servers(name))
        assert taken(config) == [name]
    assert taken(config) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (servers("b")[:-9].encode(), "not valid JSON"),
        (b"", "is empty"),
        (b"\n", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (None, "is gone"),
        (b"\0" * 40, "not UTF-8"),
        (b'{"mcpServers": {"b": {"comand": "b"}}}', "Did you mean 'command'"),
    ],
)
def test_a_broken_file_keeps_the_old_entries_with_one_message_until_it_is_fixed(tmp_path, caplog, text, cause):
    (path := tmp_path / "mcp.json").write_text(servers("a"))
    config = LiveConfig([path], optional=True)

    for _ in range(2):
        path.unlink(missing_ok=True) if text is None else path.write_bytes(text)
        assert taken(config) is None

    assert list(config.entries) == ["a"]
    assert caplog.messages == config.problems
    assert [cause in message and str(path) in message for message in caplog.messages] == [True]
    path.write_text(servers("b"))
    assert (taken(config), config.problems) == (["b"], [])


def test_a_file_that_is_written_in_pieces_is_read_whole(tmp_path, monkeypatch):
    (path := tmp_path / "config.toml").write_text("old")
    watched = WatchedFile(path, lambda path: path.read_text())
    pieces = iter(["first ", "second ", "third"])

    def write_a_piece(seconds):
        with path.open("a") as file:
            file.write(next(pieces, ""))

    monkeypatch.setattr("pegboard.config.watch.MAX_WAIT_SECONDS", 60)
    monkeypatch.setattr("pegboard.config.watch.time.sleep", write_a_piece)
    path.write_text("")

    assert watched.refresh()
    assert (watched.value, watched.problem) == ("first second third", None)


def test_the_users_own_file_may_appear_later_and_may_list_nothing(tmp_path):
    config = LiveConfig([path := tmp_path / "new" / "mcp.json"], optional=True)
    path.parent.mkdir()

    for names in (["a"], []):
        path.write_text(servers(*names))
        assert taken(config) == names


def test_one_broken_file_does_not_hold_up_another(tmp_path):
    (one := tmp_path / "one.json").write_text(servers("a"))
    (two := tmp_path / "two.json").write_text(servers("b"))
    config = LiveConfig([one, two])

    one.write_text("{")
    two.write_text(servers("cc"))

    assert taken(config) == ["a", "cc"]


def test_two_servers_of_one_name_change_nothing(tmp_path, caplog):
    (one := tmp_path / "one.json").write_text(servers("a"))
    (two := tmp_path / "two.json").write_text(servers("b"))
    config = LiveConfig([one, two])

    two.write_text(json.dumps({"mcpServers": {"a": {"command": "other"}}}))

    assert taken(config) == ["a", "b"]
    assert ["Two servers are named 'a'" in message for message in caplog.messages] == [True]
    with pytest.raises(ConfigError, match="Two servers are named 'a'"):
        LiveConfig([one, two])


@pytest.mark.skipif(os.name == "nt", reason="It needs a named pipe.")
def test_a_config_from_a_pipe_is_read_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=[servers("a")]).start()

    config = LiveConfig([path])

    assert (list(config.entries), config.stale) == (["a"], False)


@pytest.mark.parametrize("entry", [{"envFile": "key"}, {"env": {"KEY": "${file:FOLDER/key}"}}])
def test_a_file_that_an_entry_reads_is_followed(tmp_path, entry):
    text = json.dumps({"mcpServers": {"a": {"command": "a", **entry}}}).replace("FOLDER", tmp_path.as_posix())
    (path := tmp_path / "mcp.json").write_text(text)
    config = LiveConfig([path])

    (tmp_path / "key").write_text("KEY=1")

    assert taken(config) == ["a"]


@pytest.fixture
def edit_dotenv(tmp_path, monkeypatch):
    """Starts with the first text in `.env`, saves the second, and returns what is then supplied."""
    monkeypatch.setattr(os, "environ", {name: os.environ[name] for name in ("PATH", "PEGBOARD_HOME")})

    def edit(before, after):
        path = tmp_path / ".env"
        if before is not None:
            path.write_text(before)
        dotenv.load_dotenv(tmp_path)
        config = LiveConfig([])
        path.write_text(after)
        taken(config)
        return dotenv.supplied

    return edit


def test_dotenv_values_come_change_and_go_and_exported_ones_still_win(edit_dotenv):
    os.environ["MINE"] = "exported"

    assert edit_dotenv("A=1\nB=1\nMINE=1", "A=22\nC=3\nMINE=2") == {"A": "22", "C": "3"}
    assert os.environ["MINE"] == "exported"


def test_a_dotenv_that_appears_brings_a_providers_key(edit_dotenv):
    edit_dotenv(None, "OPENAI_API_KEY=sk-new")

    assert os.environ["OPENAI_API_KEY"] == "sk-new"


@pytest.mark.parametrize("broken", ["", 'A="1\nB=2', "A=1\nB"])
def test_a_dotenv_that_is_cut_short_loses_no_value(edit_dotenv, caplog, broken):
    assert edit_dotenv("A=1\nB=2\n", broken) == {"A": "1", "B": "2"}
    assert len(caplog.messages) == 1


def test_an_old_bad_line_does_not_hold_up_a_new_value(edit_dotenv, caplog):
    assert edit_dotenv("what is this\n", "what is this\nA=1\n") == {"A": "1"}
    assert len(caplog.messages) == 1


def test_no_endpoint_changes_while_running_nor_a_key_that_goes_with_one(edit_dotenv, caplog):
    edit_dotenv("OPENAI_API_KEY=sk-old", "OPENAI_API_KEY=sk-other\nOPENAI_BASE_URL=http://127.0.0.1:9")

    assert os.environ["OPENAI_API_KEY"] == "sk-old"
    assert "OPENAI_BASE_URL" not in os.environ
    assert ["OPENAI_BASE_URL" in message and "Restart" in message for message in caplog.messages] == [True]

"""Servers on people's desktops: windows, proxies, and Windows' batch files and code pages."""

import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pegboard.servers.windows import batch_command_line

pytestmark = pytest.mark.slow


def test_a_server_inherits_the_desktop_and_no_proxy_that_would_stop_it(board_of, faulty, monkeypatch):
    desktop = {
        "DISPLAY": ":7",
        "WAYLAND_DISPLAY": "w-7",
        "XAUTHORITY": "/a",
        "DBUS_SESSION_BUS_ADDRESS": "unix:path=/b",
    }
    others = {"ALL_PROXY": "socks://127.0.0.1:9", "HTTPS_PROXY": "http://127.0.0.1:9", "SSH_AUTH_SOCK": "/c"}
    for name, value in (desktop | others).items():
        monkeypatch.setenv(name, value)

    seen = json.loads(board_of(faulty.entry()).call_tool("s__environment").text)

    assert desktop.items() <= seen.items() and seen.keys() & others.keys() == {"HTTPS_PROXY"}


def test_a_pipe_gets_utf8_whatever_the_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "pegboard", "call", "reverse", "--toolkit", "text", '{"text": "a\\u2192"}']

    assert subprocess.run(command, env=environment, capture_output=True, check=True).stdout.decode().strip() == "→a"


def read_by_cmd(line):
    """A model of cmd.exe, in which every name is a variable, and a special character outside quotes is a failure."""
    line = re.sub(r"%(cd:~,|[^%]+)%", lambda found: "" if found[1] == "cd:~," else "EXPANDED", line)
    assert not re.search(r"[&|<>^()]", "".join(line.split('"')[::2]))
    return line


def read_by_the_c_runtime(line):
    words, word, quoted, at = [], None, False, 0
    while at < len(line):
        slashes = re.match(r'(\\*)"', line[at:])
        if slashes:
            word, at = (word or "") + "\\" * (len(slashes[1]) // 2), at + slashes.end()
            if len(slashes[1]) % 2:
                word += '"'
            elif quoted and line[at : at + 1] == '"':
                word, at = word + '"', at + 1
            else:
                quoted = not quoted
        elif line[at] == " " and not quoted:
            words, word, at = words + [word] * (word is not None), None, at + 1
        else:
            word, at = (word or "") + line[at], at + 1
    return words + [word] * (word is not None)


@given(st.lists(st.text('ab &^|<>()%"\\', max_size=8), max_size=4))
@example(["https://h/?a=1&b=%41%42", "pkg@^1.2", '{"a": "x&y"}', "C:\\My Files\\", ""])
def test_a_batch_files_arguments_arrive_unchanged(arguments):
    words = ["C:\\Program Files\\nodejs\\npx.cmd", *arguments]

    assert read_by_the_c_runtime(read_by_cmd(batch_command_line(words))) == words


def test_a_line_break_for_a_batch_file_is_refused():
    with pytest.raises(ValueError, match="line break"):
        batch_command_line(["npx.cmd", "a\nb"])

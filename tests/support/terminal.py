"""Running the real `pegboard` command, in a pipe or on a terminal."""

import os
import re
import subprocess
import sys

import pexpect

COMMAND = [sys.executable, "-m", "pegboard"]


def pegboard(*words, input="", **options):
    done = subprocess.run([*COMMAND, *map(str, words)], input=input, text=True, capture_output=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def on_terminal(*words):
    env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    return pexpect.spawn(COMMAND[0], [*COMMAND[1:], *map(str, words)], env=env, encoding="utf-8", timeout=120)


def enter_line(terminal, line, reply):
    terminal.expect_exact("\x1b[?2004h")  # The prompt is ready for keys.
    terminal.send(line + "\r")
    terminal.expect_exact(reply)


def without_styles(text):
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", text)

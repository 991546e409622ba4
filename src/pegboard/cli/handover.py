"""Hand a whole `pegboard call` to the background process, before anything slow is imported.

The words are passed on unread. `cli.background` parses them as the command would, and declines whatever it cannot do.
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

from pegboard import __version__
from pegboard.cli import call_io
from pegboard.cli.terminal import can_prompt, print_note, use_utf8
from pegboard.daemon import channel
from pegboard.errors import ServerError

ACCEPT_SECONDS = 10
STARTED_AT = time.time_ns()
"""A time before this command read any file."""
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("_", "OLDPWD", "SHLVL")}
"""The variables that the command was given, before `.env` adds any, and without the shell's own bookkeeping."""


def exit_if_handed_over(words: list[str]) -> None:
    """Exit once the background process has run `call` with these words. Return if the command must do it itself."""
    try:
        status = _hand_over(words)
    except KeyboardInterrupt:  # The connection has closed, which cancels the call.
        status = 130
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    if status is not None:
        sys.exit(status)


def _hand_over(words: list[str]) -> int | None:
    """Return the exit status, or None if the call can safely start over."""
    accepted: dict[str, Any] = {}

    def on_accept(reads_stdin: bool, **options: Any) -> str | None:
        call_io.make_folder(options["save"])
        stdin = call_io.read_stdin() if reads_stdin else None
        connection.settimeout(None)
        accepted.update(options)  # The tool is called only once this answer has arrived.
        return stdin

    try:
        if not (found := channel.connect()):
            return None
        with found as connection:
            use_utf8()
            connection.settimeout(ACCEPT_SECONDS)
            job = {"version": __version__, "words": words, "folder": str(Path.cwd()), "environment": ENVIRONMENT}
            report = channel.request(
                connection, "run_call", job, accept=on_accept, progress=print_note, question=_answer_question
            )
    except (OSError, ServerError) as error:
        if not accepted or accepted["read_only"]:
            return None
        report = _lost(accepted["tool"], error)
    return None if report is None else call_io.show(report, accepted["as_json"], accepted["save"])


def _lost(tool: str, error: Exception) -> dict[str, Any]:
    from pegboard.servers.server import UNKNOWN

    cause = error if isinstance(error, ServerError) else f"The background process ended while it ran {tool}."
    text = f"{cause}\n{UNKNOWN}"
    content = [{"type": "text", "text": text}]
    return {"text": text, "data": None, "is_error": True, "content": content, "notes": [], "files": []}


def _answer_question(**question: Any) -> object:
    if not (sys.stdin and can_prompt()):
        return False
    from pegboard.board import Question
    from pegboard.cli.prompts import answer_question

    return answer_question(Question(**question))

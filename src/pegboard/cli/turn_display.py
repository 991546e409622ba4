"""Show a turn's events on the terminal as they happen."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pegboard.agent.events import CallFinished, CallStarted, Event, ModelSilent, Progress, Reasoning, Text
from pegboard.cli.terminal import one_line, print_note
from pegboard.web import formatting


class _PlainStream:
    """Prints the answer as plain text. It has the same methods as `MarkdownStream`."""

    def __init__(self) -> None:
        self._open = False

    def write(self, text: str) -> None:
        if text := text if self._open else text.lstrip("\n"):
            print(text, end="", flush=True)
            self._open = True

    def finish(self) -> None:
        if self._open:
            print(flush=True)
            self._open = False


class _ThinkingIndicator:
    """Shows "Thinking…" while the model works. The cursor stays at the line's start, so other output overwrites it."""

    def __init__(self) -> None:
        self._shown = False

    def show(self) -> None:
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            print("Thinking…", end="\r", file=sys.stderr, flush=True)
            self._shown = True

    def clear(self) -> None:
        if self._shown:
            print(" " * len("Thinking…"), end="\r", file=sys.stderr, flush=True)
            self._shown = False


@contextmanager
def show_turn(*, quiet: bool) -> Iterator[Callable[[Event], None]]:
    """Yield a function that shows one event: the answer on stdout, unless `quiet`, and the steps on stderr."""
    if sys.stdout.isatty() and not quiet:
        from pegboard.cli.markdown import MarkdownStream

        answer: MarkdownStream | _PlainStream = MarkdownStream()
    else:
        answer = _PlainStream()

    indicator, running = _ThinkingIndicator(), set[str]()
    thought = ""

    def show_thought(text: str) -> None:
        if text.strip():
            answer.finish()
            print_note(one_line(f"· {text.strip()}", 500), italic=True)

    def show(event: Event) -> None:
        nonlocal thought
        indicator.clear()
        # Streamed reasoning is shown a paragraph at a time.
        if isinstance(event, Reasoning) and event.is_piece:
            *paragraphs, thought = (thought + event.text).split("\n\n")
        else:
            paragraphs, thought = [thought], ""
        for paragraph in paragraphs:
            show_thought(paragraph)
        match event:
            case Text(text) if not quiet:
                answer.write(text)
            case Reasoning(text, False):
                show_thought(text)
            case CallStarted(id, name, arguments):
                running.add(id)
                answer.finish()
                print_note(one_line(f"→ {name}({formatting.call_arguments(arguments)})"), fg="cyan")
            case Progress(_, name, done, total, message):
                print_note(one_line(f"… {name} {formatting.progress(done, total, message)}"))
            case CallFinished(_, name, _, text, True):
                print_note(one_line(f"✗ {name}: {text}", 500), fg="red")
            case CallFinished(_, name, _, text):
                print_note(one_line(f"← {name}: {text}"))
        if isinstance(event, CallFinished):
            running.discard(event.id)
        if isinstance(event, Reasoning | ModelSilent | CallFinished) and not running:
            indicator.show()

    try:
        indicator.show()
        yield show
    finally:
        indicator.clear()
        answer.finish()

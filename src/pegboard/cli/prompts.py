"""Questions for the person at the terminal: whether a write may run, and what a server wants to know."""

import json
import sys
import threading
from typing import Any

from pegboard.board import Decision, Question
from pegboard.cli.arguments import parse_value
from pegboard.cli.terminal import print_note
from pegboard.tools import Json

_prompt_lock = threading.Lock()
# The keywords that an answer is validated against. `$ref` is left out: a server could use it to make us fetch a URL.
_CHECKED_KEYWORDS = {"type", "enum", "minimum", "maximum", "minLength", "maxLength"}


def decide(request: Json) -> Decision:
    """Show a pending write with all of its arguments, and ask whether it may run. Enter alone means no."""
    if request.get("interrupt"):
        return _answer_interrupt(request["arguments"]["question"])
    print_note(f"\nRun {request['name']}?", bold=True)
    print_note(json.dumps(request["arguments"], indent=2, ensure_ascii=False), bold=False)
    if request["repeat"]:
        print_note("The same call was sent before, and may have taken effect. A yes could run it twice.", fg="yellow")
    if hosts := ", ".join(request.get("hosts", ())):
        print_note(f"This read would send an address that the model composed to {hosts}.", fg="yellow")
        print_note('It could carry this conversation\'s data there. "Always" covers only that host.', fg="yellow")
    while True:
        match _read_line("[y]es, [n]o, [e]dit, [a]lways: ").strip().lower():
            case "y" | "yes":
                return Decision()
            case "a" | "always":
                return Decision(always=True)
            case "n" | "no":
                return Decision(False, reason=_read_line("Reason, for the model (optional): ").strip() or None)
            case "":
                return Decision(False)
            case "e" | "edit":
                return Decision(arguments=_edit_arguments(request["arguments"]))


def _answer_interrupt(question: Any) -> Decision:
    """Answer a tool's own `interrupt()`."""
    shown = question if isinstance(question, str) else json.dumps(question, indent=2, ensure_ascii=False)
    print_note(f"\nA tool asks: {shown}", bold=True)
    text = _read_line("Answer, as text or JSON: ")
    try:
        return Decision(arguments={"answer": json.loads(text)})
    except ValueError:
        return Decision(arguments={"answer": text})


def answer_question(question: Question) -> Json | bool:
    """Put a server's question to the user.

    Returns the filled-in form, True if they have visited the question's URL, or False if they decline.
    """
    with _prompt_lock:
        print_note(f"\nServer {question.server} asks: {question.message}", bold=True)
        if question.url:
            print_note(f"It wants you to visit: {question.url}", bold=False)
        try:
            prompt = "Done, and go on? [y/N] " if question.url else "Answer it? [y/N] "
            if _read_line(prompt).strip().lower() not in ("y", "yes"):
                return False
            return True if question.url else _fill_form(question.schema or {})
        except (EOFError, KeyboardInterrupt):
            return False


def _edit_arguments(arguments: Json) -> Json:
    text = json.dumps(arguments)
    while True:
        text = _read_line("Arguments: ", text)
        try:
            if isinstance(edited := json.loads(text), dict):
                return edited
            print_note("The arguments must be a JSON object.", fg="red")
        except ValueError as error:
            print_note(f"That is not JSON: {error}", fg="red")


def _fill_form(form: Json) -> Json:
    """Ask for each field of a form. An empty answer skips a field, or raises `EOFError` if it is required."""
    from jsonschema_rs import Draft202012Validator

    values = {}
    for name, field in form.get("properties", {}).items():
        choices = field.get("enum") or [option.get("const") for option in field.get("oneOf", ())]
        hints = [field.get("description"), " / ".join(map(str, choices)) or field.get("type")]
        print_note(f"{field.get('title', name)} ({'; '.join(filter(None, hints))})", bold=False)
        default = field.get("default", "")
        validator = Draft202012Validator({keyword: field[keyword] for keyword in _CHECKED_KEYWORDS & field.keys()})
        while text := _read_line("> ", default if isinstance(default, str) else json.dumps(default)):
            value = _yes_or_no(text) if field.get("type") == "boolean" else parse_value(text, field)
            if not (error := next(validator.iter_errors(value), None)):
                values[name] = value
                break
            print_note(error.message, fg="red")
        else:
            if name in form.get("required", ()):
                print_note(f"{name} is required, so the question is declined.", fg="yellow")
                raise EOFError
    return values


def _yes_or_no(text: str) -> Any:
    return {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}.get(text.lower(), text)


def _read_line(prompt: str, default: str = "") -> str:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.output import create_output

    session = PromptSession[str](input=create_input(always_prefer_tty=True), output=create_output(sys.stderr))
    return session.prompt(prompt, default=default, handle_sigint=False)

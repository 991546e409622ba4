"""`pegboard ask`: answer one question."""

import sys
import threading
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from pegboard.cli import options, queue_client
from pegboard.cli.factories import make_agent, open_board
from pegboard.cli.terminal import print_json, print_note

if TYPE_CHECKING:
    from pegboard.agent.turns import Outcome

MAX_INPUT_BYTES = 10_000_000


def ask(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="QUESTION", help="Piped input is added to it.")] = None,
    model: options.Model = "local",
    system: options.System = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    option: options.ModelOptions = None,
    max_steps: options.MaxSteps = 100,
    max_cost: options.MaxCost = None,
    latest: options.Continue = False,
    thread: options.Thread = None,
    allow: options.Allow = None,
    yes: options.Yes = False,
    as_json: options.AsJson = False,
    queue: queue_client.Queued = False,
    session: options.Session = None,
    config: options.Configs = None,
    client: options.Clients = None,
    server: options.Servers = None,
    toolkit: options.Toolkits = None,
) -> None:
    """Answer a question with the board's tools.

    With -c or --thread and no question, go on from where that thread stopped.
    """
    import asyncio

    from pegboard.cli.conversation import Conversation, board_options, choose_thread
    from pegboard.cli.startup import head_start

    settings = options.model_options(option)
    if queue:
        queue_client.refuse_local_options(context)
    question = "\n\n".join(filter(None, [" ".join(words or []).strip(), _piped_input()]))
    if not (question or latest or thread):
        raise typer.BadParameter("There is no question. Try: pegboard ask 'What is 17 * 23?'")
    if queue:
        _finish(queue_client.ask_workers(question or None, thread, quiet=as_json), as_json)
    with (
        open_board(
            config, client, server, toolkit, keep="command", session=session, **board_options(allow, yes)
        ) as board,
        asyncio.Runner() as runner,
    ):
        with head_start(board, question):
            if thread and question and not latest and not board.store.threads.get(thread):
                # Say so, since the id may be mistyped, or be that of a thread in the workers' store.
                print_note(f"Thread {thread!r} is new.")
            thread = choose_thread(board, thread, latest)
            agent = make_agent(
                board, model, system, temperature, max_tokens, max_steps, max_cost, model_options=settings
            )
        _finish(Conversation(agent, board, thread, runner, quiet=as_json).turn(question or None), as_json)


def _finish(outcome: "Outcome", as_json: bool) -> NoReturn:
    if as_json:
        fields = {field: getattr(outcome, field) for field in ("answer", "run_id", "thread_id", "tool_calls")}
        print_json({**fields, "usage": vars(outcome.usage)})
    raise typer.Exit(1 if outcome.limit else 0)


def _piped_input() -> str:
    """Read stdin if it is not a terminal."""
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    reminder = threading.Timer(3, print_note, ["Waiting for piped input. If there is none, run with </dev/null."])
    reminder.start()
    try:
        data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
    finally:
        reminder.cancel()
    if len(data) > MAX_INPUT_BYTES:
        raise typer.BadParameter(
            f"The piped input is over {MAX_INPUT_BYTES:,} bytes. Give the agent a tool to read it."
        )
    try:
        return data.decode("utf-8-sig").strip()
    except UnicodeError as error:
        raise typer.BadParameter("The piped input is not UTF-8 text. Convert it first.") from error

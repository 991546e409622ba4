"""`pegboard chat`: an interactive conversation."""

import sys
from collections.abc import Iterator

import typer

from pegboard.cli import options
from pegboard.cli.commands.tools import print_tools
from pegboard.cli.factories import make_agent, open_board
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import print_error, print_note, print_result
from pegboard.errors import PegboardError

HELP = """\
/tools  List the board's tools
/clear  Start a new conversation
/help   Show this
/exit   Leave (or Ctrl-D)
Ctrl-C stops the current turn. Up and Ctrl-R bring back earlier lines."""


def chat(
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
    session: options.Session = None,
    config: options.Configs = None,
    client: options.Clients = None,
    server: options.Servers = None,
    toolkit: options.Toolkits = None,
) -> None:
    """Have a conversation with the board's tools."""
    import asyncio

    from pegboard.cli.conversation import Conversation, board_options, choose_thread
    from pegboard.store.records import new_thread_id

    settings = options.model_options(option)
    failed = False
    with (
        open_board(
            config, client, server, toolkit, follow=True, keep="command", session=session, **board_options(allow, yes)
        ) as board,
        asyncio.Runner() as runner,
    ):
        thread = choose_thread(board, thread, latest)
        agent = make_agent(board, model, system, temperature, max_tokens, max_steps, max_cost, model_options=settings)
        conversation = Conversation(agent, board, thread, runner, quiet=False)
        print_note(f"Thread {thread}, with {model}. /help lists the commands.")
        for line in filter(None, map(str.strip, _typed_lines() if sys.stdin.isatty() else sys.stdin)):
            try:
                match line:
                    case "/exit" | "/quit":
                        break
                    case "/help":
                        print_result(HELP)
                    case "/tools":
                        with watch_servers(board):
                            print_tools(board.list_tools())
                    case "/clear":
                        conversation.thread = new_thread_id()
                        print_note(f"Thread {conversation.thread}.")
                    case _ if line.startswith("/") and line[1:].isalpha():
                        print_note(f"There is no command {line}. /help lists them.", fg="yellow")
                    case _:
                        conversation.turn(line)
            except KeyboardInterrupt:
                print_note("Stopped.")
            except PegboardError as error:
                print_error(str(error))
                failed = True
    raise typer.Exit(int(failed and not sys.stdin.isatty()))


def _typed_lines() -> Iterator[str]:
    """Yield the lines that the user types, until Ctrl-D. They are saved as history, with secrets removed."""
    from prompt_toolkit import PromptSession
    from prompt_toolkit.history import FileHistory

    from pegboard.config.folders import data_folder, make_private
    from pegboard.redaction.secrets import redact

    class History(FileHistory):
        def store_string(self, string: str) -> None:
            super().store_string(redact(string))

    path = make_private(data_folder()) / "chat-history"
    path.touch(mode=0o600)
    session = PromptSession[str]("> ", history=History(path))
    while True:
        try:
            yield session.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return

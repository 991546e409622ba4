"""`pegboard ui`: serve the web pages on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from pegboard.cli import options
from pegboard.cli.factories import make_agent, open_board
from pegboard.cli.terminal import print_note, print_result


def ui(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="7342, or any if it is taken.")
    ] = None,
    browser: Annotated[bool, typer.Option("--open", help="Open it in your browser.")] = False,
    model: options.Model = "local",
    system: options.System = None,
    temperature: options.Temperature = None,
    max_tokens: options.MaxTokens = None,
    option: options.ModelOptions = None,
    max_steps: options.MaxSteps = 100,
    max_cost: options.MaxCost = None,
    allow: options.Allow = None,
    config: options.Configs = None,
    client: options.Clients = None,
    server: options.Servers = None,
    toolkit: options.Toolkits = None,
) -> None:
    """Show runs, tools and a chat in the browser."""
    import secrets

    from pegboard.web.app import listen, make_app, make_server
    from pegboard.web.questions import Questions

    settings = options.model_options(option)
    token, questions = secrets.token_urlsafe(24), Questions()
    with (
        open_board(
            config, client, server, toolkit, follow=True, trace=True, allow=allow or [], on_question=questions.ask
        ) as board,
        listen(port) as listener,
    ):
        agent = partial(
            make_agent,
            board,
            model,
            system,
            temperature,
            max_tokens,
            max_steps,
            max_cost,
            model_options=settings,
            pause=True,
        )
        if max_cost is not None:
            agent()  # Refuse a model with no price now, and not at the first question.
        app = make_app(board, questions, token, model, agent)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        with suppress(KeyboardInterrupt), _open_in_browser(address) if browser else nullcontext():
            print_result(address)
            print_note("Open this address in your browser. Whoever has it can use your tools. Ctrl-C stops.")
            make_server(app).run([listener])


@contextmanager
def _open_in_browser(address: str) -> Iterator[None]:
    """Open the address through a private redirect file.

    The address holds the token, and every user of the machine could read it on the browser's command line.
    """
    import tempfile
    import threading
    import webbrowser

    with tempfile.TemporaryDirectory(prefix="pegboard-") as folder:
        page = Path(folder, "open.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={address}">', encoding="utf-8")
        threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        yield

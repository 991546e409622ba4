"""The Typer application: its commands, in the order of the help page, and the set-up that they all share."""

import os
import sys
from functools import partial
from itertools import takewhile
from typing import Annotated

import typer

from pegboard import __version__
from pegboard.cli.commands import (
    ask,
    batch,
    call,
    chat,
    evaluate,
    install,
    nyc,
    resources,
    runs,
    serve,
    servers,
    threads,
    tokens,
    tools,
    ui,
    worker,
)
from pegboard.cli.terminal import use_utf8
from pegboard.errors import ConfigError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

for command in (
    ask.ask,
    chat.chat,
    batch.batch,
    evaluate.evaluate,
    worker.worker,
    tools.tools,
    call.call,
    servers.login,
    servers.logout,
    serve.serve,
    install.install,
    resources.resources,
    resources.prompts,
    runs.runs,
    ui.ui,
    threads.threads,
    threads.approvals,
):
    name = "eval" if command is evaluate.evaluate else None
    app.command(name, no_args_is_help=False, context_settings=call.SETTINGS if command is call.call else None)(command)
app.add_typer(servers.app, name="servers")
app.add_typer(tokens.app, name="tokens")
app.add_typer(nyc.app, name="nyc")


def _show_version(requested: bool) -> None:
    if requested:
        print(f"pegboard {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def set_up(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Give an LLM agent its tools: functions and MCP servers on one board."""
    import logging

    from pegboard._text import visible
    from pegboard.config.dotenv import load_dotenv
    from pegboard.redaction.secrets import redact_record

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return visible(super().format(record))

    use_utf8()
    handler = logging.StreamHandler()
    handler.addFilter(redact_record)
    handler.setFormatter(Formatter("%(levelname)s: %(message)s"))
    logging.basicConfig(handlers=[handler])
    dotenv = os.environ.get("PEGBOARD_DOTENV", "")
    if dotenv not in ("", "off", "trust"):
        raise ConfigError(f"PEGBOARD_DOTENV is {dotenv!r}. Set it to off or trust, or unset it.")
    # `call TOOL --help` describes a tool, whose server may need the file.
    own_words = takewhile(lambda word: word != "--", sys.argv)  # What follows may be a server's own `-h HOST`.
    only_helps = {"-h", "--help"} & {*own_words} and not (context.invoked_subcommand == "call" and sys.argv[3:])
    if dotenv != "off" and not only_helps:
        has_terminal = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
        load_dotenv(ask=partial(typer.confirm, err=True) if has_terminal else None)
    level = os.environ.get("LOG_LEVEL", "").strip().upper() or "WARNING"
    if level in logging.getLevelNamesMapping():
        logging.root.setLevel(level)
    else:  # Other programs read this variable too, with levels of their own.
        logging.warning("Ignored LOG_LEVEL=%s. Use DEBUG, INFO, WARNING or ERROR.", level)

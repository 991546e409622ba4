"""The program of the background process. `daemon.launch` starts it, with the number of its listening socket."""

import gc
import os
import socket
import sys
from functools import partial


def main() -> None:
    """Leave the command that started this process, and serve until nothing is kept."""
    if os.fork():
        os._exit(0)
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.set_inheritable(False)
    gc.set_threshold(100_000, 20, 20)

    import typer

    from pegboard.cli.call_shortcut import run_call
    from pegboard.cli.commands import call
    from pegboard.daemon.service import Service
    from pegboard.gateway.signals import run_until_stopped

    app = typer.Typer(add_completion=False)
    app.command(context_settings=call.SETTINGS)(call.call)
    run_until_stopped(Service(listener, partial(run_call, typer.main.get_command(app))).run)
    os._exit(0)  # Every server has ended, and `pegboard servers stop` is waiting.


if __name__ == "__main__":
    main()

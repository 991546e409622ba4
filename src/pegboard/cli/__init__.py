"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
import sys
from pathlib import Path

from pegboard.cli.terminal import print_error
from pegboard.errors import PegboardError


def main() -> None:
    """Run the command line. A `PegboardError` is printed as a message with no traceback, and the exit status is 1."""
    # Imports create many objects and little garbage. By default, collecting it takes a fifth of the start-up.
    gc.set_threshold(100_000, 20, 20)
    try:
        if sys.argv[1:2] == ["call"]:
            from pegboard.cli.handover import exit_if_handed_over

            exit_if_handed_over(sys.argv[2:])

        from pegboard.cli import lazy_imports
        from pegboard.cli.app import app

        lazy_imports.install()
        app(prog_name="pegboard")
    except PegboardError as error:
        print_error(str(error))
        sys.exit(1)
    except FileNotFoundError:
        if _has_working_folder():
            raise
        print_error("The current folder has been deleted. Change to another, and run the command again.")
        sys.exit(1)
    finally:
        gc.freeze()  # Skip the collection at exit too.


def _has_working_folder() -> bool:
    try:
        Path.cwd()
    except FileNotFoundError:
        return False
    return True

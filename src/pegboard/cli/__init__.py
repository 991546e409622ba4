"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
import sys

from pegboard.cli.app import app
from pegboard.cli.terminal import print_error
from pegboard.errors import PegboardError


def main() -> None:
    # Imports make a great many objects and little garbage; collecting as often as usual costs a fifth of the start.
    gc.set_threshold(100_000, 20, 20)
    try:
        app(prog_name="pegboard")
    except PegboardError as error:
        print_error(str(error))
        sys.exit(1)
    finally:
        gc.freeze()  # Nor is there any use in collecting at exit.

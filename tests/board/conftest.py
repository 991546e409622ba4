from contextlib import ExitStack

import pytest

from pegboard import Board


@pytest.fixture
def make_board():
    with ExitStack() as stack:
        yield lambda *servers, **options: stack.enter_context(Board(*servers, **options))


@pytest.fixture
def notes(tmp_path):
    return tmp_path / "notes.txt"

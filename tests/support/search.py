"""Boards to search, and calls made as a model makes them."""

from functools import partial

import pytest

from pegboard import Board
from pegboard.board import toolset_core
from pegboard.board.board import call_path_of
from pegboard.board.call import Call
from pegboard.board.sync_async import run_sync

EVERYDAY = {
    "get_forecast": "Get the weather forecast for a city.",
    "send_email": "Send an email to someone.",
    "add_numbers": "Add two numbers.",
    "write_file": "Write text to a file on disk.",
    "translate": "Translate text into another language.",
    "book_flight": "Reserve a seat on an airplane.",
    "stock_price": "Look up what a company's shares trade at.",
    "play_song": "Play a track on the speakers.",
    "listPullRequests": "",
    "trains": "查询火车票的余票和价格",
}


def board_of(descriptions, **options):
    board = Board(**options)
    for name, description in descriptions.items():
        board.add_tool(lambda: "done", name, description=description)
    return board


def names(tools):
    return [tool.name for tool in tools]


def as_model(board, name, **arguments):
    return call_path_of(board).run(Call(name, arguments, origin="model"))


def offer_of(board):
    return run_sync(toolset_core(board).offer)


def suggest(board, message, limit=5):
    """The best matches that can be had without waiting for the index."""
    return run_sync(partial(toolset_core(board).search, message, limit))


def need_search_model():
    from pegboard.search import model

    try:
        model.on_disk() or model.download()
    except Exception as error:
        pytest.skip(f"needs the model {model.REPOSITORY}: {error}")

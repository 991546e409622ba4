"""The board: its tools, the one path that every call takes, and the board as a model sees it.

Programs use `Board` and `Toolset`. Pegboard's other layers use `ToolsetCore`, and never a board's parts.
"""

from pegboard.board.board import Board, BoardOptions, ServerStatus, acting_as, restricted, toolset_core
from pegboard.board.call import ApprovalRequest, Call, Decision, Question
from pegboard.board.core import ToolsetCore
from pegboard.board.directory import ServerDirectory
from pegboard.board.host_toolset import HostToolset
from pegboard.board.offer import Offer
from pegboard.board.restriction import NamedTools, Restriction
from pegboard.board.toolset import Toolset

__all__ = [
    "ApprovalRequest",
    "Board",
    "BoardOptions",
    "Call",
    "Decision",
    "HostToolset",
    "NamedTools",
    "Offer",
    "Question",
    "Restriction",
    "ServerDirectory",
    "ServerStatus",
    "Toolset",
    "ToolsetCore",
    "acting_as",
    "restricted",
    "toolset_core",
]

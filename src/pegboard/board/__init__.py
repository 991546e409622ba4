"""The catalog, the policy and the one call path."""

from pegboard.board.board import Board
from pegboard.board.call import ApprovalRequest, Call, Decision, Question
from pegboard.board.offer import Offer

__all__ = ["ApprovalRequest", "Board", "Call", "Decision", "Offer", "Question"]

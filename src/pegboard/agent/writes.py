from pegboard.board.langchain.messages import delivered_in

__all__ = ["delivered_in"]

"""What outlives a process: threads, the journal of writes, approvals, large results and traces."""

from pegboard.store.records import ANYONE, Approval, Entry, Run, Span, Thread, ToolUse
from pegboard.store.store import Store

__all__ = ["ANYONE", "Approval", "Entry", "Run", "Span", "Store", "Thread", "ToolUse"]

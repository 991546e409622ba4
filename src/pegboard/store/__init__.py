"""What outlives a process: threads, the journal of writes, approvals, large results and traces."""

from pegboard.store.records import ANYONE, Approval, JournalEntry, RunRecord, SpanRecord, Thread, ToolUse
from pegboard.store.store import Store

__all__ = ["ANYONE", "Approval", "JournalEntry", "RunRecord", "SpanRecord", "Store", "Thread", "ToolUse"]

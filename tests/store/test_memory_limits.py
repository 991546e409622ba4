"""A store in memory does not grow for as long as a service runs."""

from pegboard import Board, create_agent
from pegboard.store import approvals, schema, threads
from pegboard.testing import ScriptedModel, say


def test_the_oldest_threads_and_requests_go_unless_they_hold_messages_or_wait(monkeypatch):
    monkeypatch.setattr(threads, "KEEP_IN_MEMORY", 20)
    monkeypatch.setattr(approvals, "KEEP_REQUESTS_IN_MEMORY", 20)
    board = Board(store=":memory:")
    board.add_tool(lambda: "Paid.", "refund", ask=True)
    agent = create_agent(ScriptedModel([say("Hello.")]), board, checkpointer=True)
    agent.invoke({"messages": "Hi"}, {"configurable": {"thread_id": "saved"}})
    board.store.threads.claim("waiting", user=None)
    board.store.threads.set_waiting("waiting", [{"name": "refund"}])
    turn = [{"type": "function_call", "call_id": "1", "name": "refund", "arguments": "{}"}]

    for number in range(60):
        assert board.for_model("openai-responses", thread=str(number)).pending(turn)

    kept = {thread.id for thread in board.store.threads.list()}
    assert {"saved", "waiting", *map(str, range(40, 60))} <= kept and len(kept) <= 24
    assert 20 <= len(board.store.database.rows(schema.requests.select())) <= 22

"""`pegboard threads` and `pegboard approvals`."""

from dataclasses import asdict
from typing import Annotated

import typer

from pegboard.cli.options import AsJson
from pegboard.cli.terminal import count, note, say, say_json, table
from pegboard.errors import PegboardError, ThreadError
from pegboard.web import formatting


def threads(
    delete: Annotated[str | None, typer.Option(metavar="ID", help="Delete this thread and all that it holds.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List conversations, or delete one."""
    from pegboard.store import Store

    with Store() as store:
        if delete is not None:
            if not store.threads.delete(delete):
                raise ThreadError(f"There is no thread {delete!r}. `pegboard threads` lists them.")
            return say(f"Deleted thread {delete}.")
        found = store.threads.list(limit=limit)
    if as_json:
        return say_json([asdict(thread) for thread in found])
    rows = [
        (t.id, formatting.minute(t.updated), "waiting" if t.waiting else "-", t.user or "-", t.title) for t in found
    ]
    return table(("THREAD", "LAST USED", "STATE", "USER", "TITLE"), rows) if rows else note("There are no threads yet.")


def approvals(
    revoke: Annotated[str | None, typer.Option(metavar="PATTERN", help="Ask again about these tools.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the tools that are always allowed, or revoke some."""
    from pegboard.store import ANYONE, Store

    with Store() as store:
        if revoke is not None:
            if not (revoked := store.approvals.revoke(revoke, user=ANYONE)):
                raise PegboardError(f"No approval matches {revoke!r}. `pegboard approvals` lists them.")
            return say(f"Revoked {count(revoked, 'approval')}.")
        found = store.approvals.list()
    if as_json:
        return say_json([asdict(approval) for approval in found])
    rows = [
        (f"{each.tool}, for {each.host}" if each.host else each.tool, each.user or "-", formatting.minute(each.created))
        for each in found
    ]
    return table(("TOOL", "USER", "SINCE"), rows) if rows else note("No tool is always allowed.")

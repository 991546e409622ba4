"""`pegboard threads` and `pegboard approvals`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from pegboard.cli.options import AsJson
from pegboard.cli.terminal import plural, print_json, print_note, print_result, print_table
from pegboard.errors import PegboardError, ThreadError
from pegboard.web import formatting

if TYPE_CHECKING:
    from pegboard.store import Thread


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
            print_result(f"Deleted thread {delete}.")
            return
        found = store.threads.list(limit=limit)
    if as_json:
        print_json([asdict(thread) for thread in found])
    elif found:
        rows = [(t.id, formatting.minute(t.updated), _state(t), t.user or "-", t.title) for t in found]
        print_table(("THREAD", "LAST USED", "STATE", "USER", "TITLE"), rows)
    else:
        print_note("There are no threads yet.")


def _state(thread: "Thread") -> str:
    return "waiting" if thread.waiting else "-" if thread.has_messages else "no saved messages"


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
            print_result(f"Revoked {plural(revoked, 'approval')}.")
            return
        found = store.approvals.list()
    if as_json:
        print_json([asdict(approval) for approval in found])
    elif found:
        rows = [
            (f"{a.tool}, for {a.host}" if a.host else a.tool, a.user or "-", formatting.minute(a.created))
            for a in found
        ]
        print_table(("TOOL", "USER", "SINCE"), rows)
    else:
        print_note("No tool is always allowed.")

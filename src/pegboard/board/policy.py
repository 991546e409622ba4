"""Who may change things: which writes need a yes, and what a yes or a no then means."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pegboard.board.call import ApprovalRequest, Call, Decision
from pegboard.board.callers import Caller
from pegboard.board.listing import Peg
from pegboard.board.records import Records
from pegboard.errors import ConfigError

Approve = Callable[[ApprovalRequest], bool | Decision | Awaitable[bool | Decision]]


@dataclass(frozen=True)
class Policy:
    approve: Approve | None
    allow: Sequence[str]
    records: Records

    def allows(self, peg: Peg) -> bool:
        """Whether the user's settings let a model call this tool unasked."""
        tool = peg.tool
        return (
            tool.read_only
            or peg.function is not None
            or (peg.entry is not None and peg.entry.allows(tool.remote_name))
            or any(fnmatchcase(name, pattern) for pattern in self.allow for name in (tool.name, tool.remote_name))
        )

    async def needs_yes(self, call: Call, peg: Peg, user: str | None, caller: Caller) -> bool:
        if self.allows(peg):
            return False
        store = self.records.existing(durable=call.durable)
        return store is None or not await caller.block(store.approvals.has, peg.fingerprint, user=user)

    async def decide(self, request: ApprovalRequest, caller: Caller) -> Decision | None:
        """The person's answer, or None with no one to ask."""
        if self.approve is None:
            return None
        answer = await caller.invoke(self.approve, request)
        if isinstance(answer, Decision):
            return answer
        if not isinstance(answer, bool):  # "no" is true, and must not pass for a yes.
            raise ConfigError(f"approve returned {answer!r}. It must return True, False or a Decision.")
        return Decision(approved=answer)

    def remember(self, peg: Peg, user: str | None) -> None:
        approvals = self.records.store().approvals
        approvals.add(peg.fingerprint, user=user, tool=peg.tool.name, server=peg.tool.server)


def refusal(request: ApprovalRequest, decision: Decision | None) -> str:
    """What the model is told of a write that got no yes."""
    tool = request.tool
    if decision is not None:
        reason = f" Their reason: {decision.reason}" if decision.reason else " Do not try it another way."
        return f"The user refused this call to {tool.name}, so it was not run.{reason}"
    if request.repeat:
        return (
            f"{tool.name} was not run: the same call was sent before and may have taken effect, so sending it again "
            "needs a person's yes, and there is no one to ask. Check what happened, and tell the user."
        )
    return (
        f"{tool.name} was not run: it may change things, so it needs approval, and there is no one to ask. To allow "
        f'it, add "allow": ["{tool.remote_name}"] to the entry of server {tool.server!r} (or "read_only", if it only '
        f"reads), pass --allow {tool.name} on the command line, or give the Board an approve function."
    )

"""Which calls need a yes, and what a yes or a no then means."""

from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from pegboard.board.addresses import addresses_sent_in
from pegboard.board.call import ApprovalRequest, Call, Decision
from pegboard.board.exfiltration import reaches_out
from pegboard.board.snapshot import Registered
from pegboard.board.store_choice import StoreChoice
from pegboard.board.sync_async import Caller
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import get_logger
from pegboard.tools import Json, Tool
from pegboard.tools.functions import Function

log = get_logger(__name__)

Approve = Callable[[ApprovalRequest], bool | Decision | Awaitable[bool | Decision]]
"""Decides on a model's call, sync or async. `True` and `False` stand for a plain yes and no."""


@dataclass(frozen=True)
class Policy:
    """A board's rules for approval: its `allow` patterns, its `approve` function and each stored "always"."""

    approve: Approve | None
    allow: Sequence[str]
    stores: StoreChoice

    def allows(self, registered: Registered) -> bool:
        """Whether the user's settings let a model call this tool unasked, whatever the arguments."""
        never_asks = registered.function is not None and not registered.function.ask
        return registered.tool.read_only or never_asks or self._is_allowed_by_name(registered)

    async def needs_yes(
        self, call: Call, registered: Registered, user: str | None, caller: Caller, arguments: Json | None = None
    ) -> bool:
        """Whether a model's call to this tool needs approval, given the settings and any stored "always".

        Without the checked `arguments`, a function that asks about some calls is taken to ask about this one.
        """
        if self.allows(registered):
            return False
        if registered.function and arguments is not None and not await _asks(registered.function, arguments, caller):
            return False
        store = self.stores.existing(durable=call.durable)
        return store is None or not await caller.block(store.approvals.has, registered.fingerprint, user=user)

    async def hosts_to_ask_about(
        self, call: Call, registered: Registered, arguments: Json, user: str | None, caller: Caller
    ) -> tuple[str, ...]:
        """The hosts to which this read might carry private data, and which the user has not allowed."""
        if not (call.exposure and reaches_out(registered)) or self._is_allowed_by_name(registered):
            return ()
        if not (addresses := addresses_sent_in(arguments)):
            return ()
        hosts = (await caller.block(call.exposure)).hosts_at_risk(registered.tool.name, addresses)
        if not (hosts and (store := self.stores.existing(durable=call.durable))):
            return tuple(hosts)
        has = partial(store.approvals.has, user=user)
        return await caller.block(lambda: tuple(host for host in hosts if not has(_for_host(registered, host))))

    async def decide(self, request: ApprovalRequest, caller: Caller) -> Decision | None:
        """Put a request to the board's `approve` function. None if the board has none."""
        if self.approve is None:
            return None
        answer = await caller.invoke(self.approve, request)
        if isinstance(answer, Decision):
            return answer
        if not isinstance(answer, bool):  # "no" is true, and must not pass for a yes.
            raise ConfigError(f"approve returned {answer!r}. It must return True, False or a Decision.")
        return Decision(approved=answer)

    def remember(self, registered: Registered, hosts: Sequence[str], user: str | None) -> None:
        """Store an "always": for a write's tool, or for a read's tool with each of these hosts."""
        approvals = self.stores.store().approvals
        for fingerprint in (
            [_for_host(registered, host) for host in hosts] if registered.tool.read_only else [registered.fingerprint]
        ):
            approvals.add(fingerprint, user=user, tool=registered.tool.name, server=registered.tool.server)

    def names_tool(self, tool: Tool) -> bool:
        """Whether the board's `allow` names this tool."""
        return any(fnmatchcase(name, pattern) for pattern in self.allow for name in (tool.name, tool.remote_name))

    def _is_allowed_by_name(self, registered: Registered) -> bool:
        """Whether the board's `allow`, or the `allow` of the tool's entry, names this tool."""
        return (
            registered.entry is not None and registered.entry.allows(registered.tool.remote_name)
        ) or self.names_tool(registered.tool)


async def _asks(function: Function, arguments: Json, caller: Caller) -> bool:
    """Whether a function's `ask` wants a yes for this call. It sees the defaults that the function will get."""
    if not callable(function.ask):
        return function.ask
    try:
        return bool(await caller.invoke(function.ask, function.defaults | deepcopy(arguments)))
    except Exception:
        log.warning("The ask function of %s raised, so this call needs a yes.", function.tool.name, exc_info=True)
        return True


def _for_host(registered: Registered, host: str) -> str:
    return f"{registered.fingerprint}@{host}"


def refusal(request: ApprovalRequest, decision: Decision | None, *, in_script: bool = False) -> str:
    """What the model is told of a call that got no yes."""
    tool = request.tool
    if decision is not None:
        reason = f" Their reason: {decision.reason}" if decision.reason else " Do not try it another way."
        return f"The user refused this call to {tool.name}, so it was not run.{reason}"
    if request.hosts:
        remedy = (
            "A script cannot ask for one, so make this call outside the script."
            if in_script
            else f'There is no one to ask. The user can give the address or its host, add "allow": '
            f'["{tool.remote_name}"] to the entry of server {tool.server!r}, or pass --allow {tool.name}.'
        )
        return (
            f"{tool.name} was not run: its address at {', '.join(request.hosts)} came from neither the user nor a "
            f"result, and could carry this conversation's private data out, so it needs approval. {remedy}"
        )
    if request.repeat:
        return (
            f"{tool.name} was not run: the same call was sent before and may have taken effect, so sending it again "
            "needs a person's yes, and there is no one to ask. Check what happened, and tell the user."
        )
    if tool.server is None:
        return (
            f"{tool.name} was not run: this call needs approval, and there is no one to ask. Give the Board an approve "
            "function, or the agent a checkpointer so that it can pause."
        )
    return (
        f"{tool.name} was not run: it may change things, so it needs approval, and there is no one to ask. To allow "
        f'it, add "allow": ["{tool.remote_name}"] to the entry of server {tool.server!r} (or "read_only", if it only '
        f"reads), pass --allow {tool.name} on the command line, or give the Board an approve function."
    )

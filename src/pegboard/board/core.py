"""The half of a `Toolset` that knows no message format: what a model is shown, and how one of its calls runs.

`Toolset` adds the providers' messages to it, the LangChain middleware adds LangChain's, and the gateway adds MCP's.
Each coroutine here takes a `Caller`, and so serves sync and async code alike (see `sync_async`).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Self

from pegboard.board import calling_user, exfiltration, matches
from pegboard.board.call import ApprovalRequest, Call, Decision
from pegboard.board.call_path import CallPath
from pegboard.board.large_results import lost_secret
from pegboard.board.offer import Offer, offer_for
from pegboard.board.sync_async import Caller
from pegboard.board.transcript import History
from pegboard.errors import PegboardError, ServerError, UnknownToolError
from pegboard.store import Store
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tracing import Tracer


@dataclass(frozen=True)
class ToolsetCore:
    """A board as one user's model sees it. `toolset_core(board)` gives one; it keeps no state of its own."""

    _path: CallPath

    @property
    def user(self) -> str | None:
        """The user whom the board acts for, if it is a user's view."""
        return self._path.registry.user

    @property
    def tracer(self) -> Tracer:
        """The board's tracer."""
        return self._path.tracer

    @property
    def default_thread(self) -> str:
        """A name, unique to the board, for the calls that belong to no thread."""
        return self._path.journal.default_thread

    def store(self, *, durable: bool = False) -> Store:
        """The board's store. With `durable`, a board that has kept its records in memory moves them to disk."""
        return self._path.stores.store(durable=durable)

    def for_roots(self, roots: tuple[str, ...]) -> Self:
        """The same tools, on connections that offer these MCP roots to their servers."""
        return replace(self, _path=replace(self._path, registry=self._path.registry.for_roots(roots)))

    # What the model is shown

    async def offer(self, caller: Caller) -> Offer:
        """What to show the model, after listing the servers that were never listed. A slow one is left to start."""
        registry = self._path.registry
        offer = offer_for(await registry.complete(caller, wait_for_slow=False), self._path.offer_options)
        starting = [server.name for server in registry.still_starting]
        return offer.with_starting_servers(starting) if starting else offer

    @property
    def has_unlisted_servers(self) -> bool:
        """Whether some server's tools are not known yet."""
        return any(server.catalog is None for server in self._path.registry.servers().values())

    def known_offer(self) -> Offer:
        """What to show of the tools that are known already. It starts nothing and waits for nothing."""
        return offer_for(self._path.registry.known, self._path.offer_options)

    async def search(self, query: str, limit: int, caller: Caller, *, wait: bool = False) -> list[Tool]:
        """The best matches first. Unless `wait` is set, it waits neither for slow servers nor for the search index."""
        snapshot = await self._path.registry.complete(caller, wait_for_slow=wait)
        return await caller.block(snapshot.search, query, limit, wait=wait)

    async def suggestions(self, question: str, caller: Caller, offer: Offer | None = None) -> str | None:
        """Text that describes the best tools for a user's message. None if the model is shown every tool anyway."""
        offer = offer or await self.offer(caller)
        if offer.searching and (tools := await self.search(question, matches.SUGGESTED, caller)):
            return matches.suggested(tools, offer.snapshot)
        return None

    def find_tool(self, name: str) -> Tool | None:
        """The known tool of this name, or the only one with this name on its own server. It starts nothing."""
        registered = self._path.registry.known.find(name)
        return registered.tool if registered else None

    # Approval

    @property
    def can_ask(self) -> bool:
        """Whether the board has an `approve` function."""
        return self._path.policy.approve is not None

    def allows(self, name: str) -> bool:
        """Whether the user's settings let a model call this tool unasked."""
        registered = self._path.registry.known.find(name)
        return registered is not None and self._path.policy.allows(registered)

    @property
    def allows_all(self) -> bool:
        """Whether `allows` holds for every known tool. It is worked out once for each snapshot."""
        snapshot, policy = self._path.registry.known, self._path.policy
        if (key := ("allows all", *policy.allow)) not in snapshot.derived:
            snapshot.derived[key] = all(map(policy.allows, snapshot.by_name.values()))
        return bool(snapshot.derived[key])

    async def needs_yes(self, name: str, caller: Caller) -> bool:
        """Whether a model needs approval to call this known tool. An "always" in the store on disk counts."""
        registered = self._path.registry.known.find(name)
        return registered is None or await self._path.policy.needs_yes(
            Call(name, recovery="durable"), registered, self.user, caller
        )

    async def preview(self, call: Call, caller: Caller) -> ApprovalRequest | None:
        """What a person must be asked before this call, if anything. Nothing is run."""
        return await self._path.preview(call, caller)

    async def ask_ahead(self, call: Call, caller: Caller) -> ApprovalRequest | None:
        """As `preview`, for a caller that has nowhere to keep the request. The store keeps it for `with_decision`."""
        if (request := await self.preview(call, caller)) and (key := call.key):
            await caller.block(
                lambda: self.store().approvals.record_request(
                    key, thread=call.thread, fingerprint=request.fingerprint, repeat=request.repeat
                )
            )
        return request

    def with_decision(self, call: Call, decision: Decision) -> Call:
        """The call with a person's answer, which covers no more than the request that `ask_ahead` gave. It blocks.

        If no request is on record, a yes covers a repeat only where the conversation itself shows that it is one.
        """
        store = self._path.stores.existing()
        if store and call.key and (request := store.approvals.find_request(call.key)):
            fingerprint, repeat = request
            return replace(call, decision=decision, decided_for=fingerprint, decided_repeat=repeat)
        repeat = call.history is not None and call.history().leaves_unknown(call.name, call.arguments, self.user)
        return replace(call, decision=decision, decided_repeat=repeat)

    async def has_changed(self, name: str, fingerprint: str, caller: Caller) -> bool:
        """Whether a tool, or its server's entry, is no longer what an `ApprovalRequest` described."""
        try:
            return (await self._path.registry.resolve(name, caller, exact=True)).fingerprint != fingerprint
        except UnknownToolError:
            return True
        except ServerError:
            return False  # Running the call will report that the server is down.

    # Running calls

    async def run(self, call: Call, caller: Caller) -> ToolResult:
        """Send a call down the call path. A mistake, a refusal or a failure comes back as an error result."""
        return await self._path.dispatch(call, caller)

    async def recall(self, call: Call, caller: Caller) -> ToolResult | None:
        """What is known of a write that an earlier run left open, or None if it was never sent. Nothing is run."""
        return await self._path.recall(call, caller)

    async def forget(self, call: Call, caller: Caller) -> None:
        """Remove the record of a function's write that failed, because the user's middleware is trying it again."""
        await self._path.journal.forget(call, caller)

    def expect(self, key: str) -> None:
        """Announce a write of a run that nothing saves, so that `recall` can tell later that it was never sent."""
        self._path.journal.expect(key)

    async def lane(self, name: str, caller: Caller) -> str | None:
        """As `known_lane`, after listing the tool's server if it has not been listed yet."""
        if not (self.find_tool(name) or self._path.meta_tools.find(name)):
            with suppress(PegboardError):  # Running the call will say what is wrong.
                await self._path.registry.resolve(name, caller, exact=True)
        return self.known_lane(name)

    def known_lane(self, name: str) -> str | None:
        """The queue that this tool's calls wait in, or None if they may overlap any other call.

        Calls in one lane run one at a time, in the model's order. Each server has a lane for its writes, and the
        user's functions share one.
        """
        registered = self._path.registry.known.find(name)
        if registered is None or registered.tool.read_only or (registered.entry and registered.entry.parallel):
            return None
        return registered.tool.server or ""  # A function has no server, and "" is the functions' lane.

    @contextmanager
    def foreign_call(self, name: str, arguments: Json, history: Callable[[], History]) -> Iterator[str | None]:
        """Surround a model's call to a tool that is not on the board. Yields the reason not to run it, if there is one.

        An agent that the tool starts acts for this user. It is taken to know whatever `history` holds, in the check on
        reads that carry data out.
        """
        exposure = exfiltration.exposure_of(history, lambda: self._path.registry.known)
        with calling_user.of(self._path.registry), exfiltration.within(name, arguments, exposure):
            yield lost_secret(arguments)

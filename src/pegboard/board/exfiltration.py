"""Whether a read may carry data out, in an address that the model composed after it had seen something private."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from pegboard._text import strings_in
from pegboard.board.addresses import host_of, hosts_named_in, readings_in
from pegboard.board.snapshot import Registered, Snapshot
from pegboard.board.transcript import Exchange, History
from pegboard.tools import Json, Tool
from pegboard.tools.result import RESULT_ID


def reaches_out(registered: Registered) -> bool:
    """Whether this is a server's tool that may send a request to an address in its arguments."""
    return registered.entry is not None and _open_world(registered.tool) is not False


class _OuterCall(NamedTuple):
    """A model's call to a function, which may run an agent of its own."""

    name: str
    arguments: object
    exposure: Callable[[], "Exposure"]


_outer: ContextVar[_OuterCall | None] = ContextVar("pegboard_outer_call", default=None)


@contextmanager
def within(name: str, arguments: object, exposure: Callable[[], "Exposure"] | None) -> Iterator[None]:
    """Mark the code in this block as run by a model's call.

    An agent that starts here may have been told whatever that model has seen, so it inherits `exposure`.
    """
    token = _outer.set(_OuterCall(name, arguments, exposure) if exposure else _outer.get())
    try:
        yield
    finally:
        _outer.reset(token)


def exposure_of(history: Callable[[], History], snapshot: Callable[[], Snapshot]) -> Callable[[], "Exposure"]:
    """A function that works out what a conversation has seen. That is costly, so it is left until it is needed."""
    outer = _outer.get()
    return lambda: Exposure.of(history(), snapshot(), outer)


@dataclass
class Exposure:
    """What a model, or a script, has seen so far."""

    snapshot: Snapshot
    hosts: set[str]
    """The hosts that the user or the system prompt named."""
    private: set[str] = field(default_factory=set)
    """The tools that have given it private results."""
    addresses: set[str] = field(default_factory=set)
    """The addresses that it can copy from a result."""
    _stored: dict[str, bool] = field(default_factory=dict)
    """The ids of the stored results that it was shown, and whether their addresses can be copied."""

    @classmethod
    def of(cls, history: History, snapshot: Snapshot, outer: _OuterCall | None) -> Self:
        """What the model of this conversation has seen, including what an agent around it has."""
        exposure = cls(snapshot, hosts_named_in(history.given))
        if outer:
            seen = outer.exposure()
            # A sub-agent's task reads as a user's message, but a host that the outer model put there is not trusted.
            exposure.hosts = (exposure.hosts - hosts_named_in(strings_in(outer.arguments))) | seen.hosts
            exposure.private, exposure.addresses = seen.private - {outer.name}, set(seen.addresses)
        exposure.hosts |= hosts_named_in(history.prompt)
        for exchange in history.exchanges:
            exposure.add(exchange)
        return exposure

    def add(self, exchange: Exchange) -> set[str]:
        """Take in a result, and return the names of the tools whose private data it holds."""
        if exchange.is_error and exchange.was_not_run:
            return set()
        private, is_source = self._classify(exchange)
        is_source &= not exchange.is_error
        self.private |= private
        if is_source:
            self.addresses |= exchange.addresses
        for id in RESULT_ID.findall(exchange.text):
            self._stored.setdefault(id, is_source)
        return private

    def hosts_at_risk(self, tool: str, addresses: Iterable[str]) -> list[str]:
        """The hosts to which this tool might carry private data, if it is given these addresses."""
        if not self.private - {tool}:
            return []
        return list(dict.fromkeys(host_of(address) for address in addresses if self._is_composed(address)))

    def composes(self, text: str) -> bool:
        """Whether a script's output holds an address that it made up."""
        return any(all(map(self._is_composed, readings)) for readings in readings_in(text))

    def _is_composed(self, address: str) -> bool:
        return address not in self.addresses and host_of(address) not in self.hosts

    def _classify(self, exchange: Exchange) -> tuple[set[str], bool]:
        """The private tools behind a result, and whether an address in it comes from somewhere other than the model."""
        name, registered = exchange.name, self.snapshot.by_name.get(exchange.name)
        if registered:
            toolkit = registered.tool.server if registered.entry is None else None
            public = _open_world(registered.tool) is True or toolkit not in (None, "docs")
            # The text toolkit gives the model's own words back, reversed or in other letters.
            return set() if public else {name}, toolkit != "text"
        if name == "search_tools":
            return set(), True
        if name == "read_result" and (id := str(exchange.arguments.get("id"))) in self._stored:
            return set(), self._stored[id]  # Its preview has been judged.
        if name == "run_code":
            script: Json = exchange.script or {"private": [name], "composed": True}
            return set(script["private"]), not script["composed"]
        return {name}, True


def _open_world(tool: Tool) -> object:
    return (tool.definition.get("annotations") or {}).get("openWorldHint")

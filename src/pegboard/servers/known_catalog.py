"""What is known of a server's tools, resources and prompts, whether or not it is running.

A server's own stored catalog comes first. Until it has one, it may begin from another connection's: see
`FirstListing` for a new user, and `KnownCatalog.borrow` for a new folder.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from pegboard.redaction.secrets import redact_keeping_names
from pegboard.servers.catalog import LIST_KINDS, Catalog, CatalogCache
from pegboard.servers.loop import detach
from pegboard.servers.request import RequestFailed
from pegboard.servers.source import Source
from pegboard.tools.tool import Json

if TYPE_CHECKING:
    from pegboard.servers.session import Session

FIRST_LISTS_SECONDS = 2
"""How long a server's first start waits for its resources and prompts. Slower lists are stored when they come."""
RELIST_DELAY_SECONDS = 1
"""Later starts list them after this delay, so that the call which started the server goes first."""


class FirstListing:
    """An entry's catalog as it was listed before anyone had called the server. Each new user begins from it.

    A process renews it once, so that it follows the server's upgrades. That stops when a call is seen to change the
    catalog, since the server may remember the change and show it to its next connection too.
    """

    def __init__(self, key: object, stamp: str) -> None:
        self._latest = CatalogCache([key, "latest"], stamp, folder="first-listings")
        self._final = CatalogCache([key, "final"], stamp, folder="first-listings")
        final = self._final.read()
        self.catalog = final or self._latest.read()
        self.renewable = final is None
        self._is_final = final is not None
        self.under_way: asyncio.Future[None] | None = None
        """Done when the start that one user has begun ends. Other new users wait for it, and start nothing."""

    def record(self, catalog: Catalog) -> None:
        """Take the catalog of a connection that has had no call yet, unless this process has taken one already."""
        if self.renewable:
            self.catalog, self.renewable = catalog, False
            self._latest.write(catalog)

    def make_final(self) -> None:
        """Keep the present catalog for as long as the entry stays the same."""
        if self.catalog and not self._is_final:
            self.renewable, self._is_final = False, True
            self._final.write(self.catalog)


class KnownCatalog:
    """One server's catalog, kept in step with its sessions and with the disk. Change it on the private loop only.

    `on_change` is called when the tools change, and `on_list_changed` with "resources" or "prompts".
    """

    def __init__(
        self,
        source: Source,
        first: FirstListing | None,
        on_change: Callable[[], None],
        on_list_changed: Callable[[str], None],
    ) -> None:
        self._source, self._first = source, first
        self._on_change, self._on_list_changed = on_change, on_list_changed
        self.catalog = source.cache.read() if source.cache else None
        self._is_own = self._has_had_lists = self.catalog is not None
        if self.catalog is None and first and not source.may_have_login:
            self.catalog = first.catalog
        self.live_tools: dict[str, Json] = {}
        """The tools that the server itself has listed in this process, by name."""
        self._relisting: Session | None = None

    def borrow(self) -> None:
        """With no catalog, take the one that the same entry last listed in any folder."""
        if self.catalog is None and (cache := self._source.any_folder_cache) and (catalog := cache.read()):
            self.catalog = catalog
            self._on_change()

    async def take_first_listing(self) -> bool:
        """With no catalog, take the entry's first listing, waiting for one that is under way. Return whether it did.

        A user who has logged in takes none, because the server may show them more.
        """
        if self._first is None or await self._source.has_login():
            return False
        if self._first.under_way and not self._first.catalog:
            await asyncio.wait([self._first.under_way])
        if self.catalog is None and self._first.catalog:
            self.catalog = self._first.catalog
            self._on_change()
        return self.catalog is not None

    @contextmanager
    def listing(self) -> Iterator[None]:
        """Surround a start that may give the entry its first listing, so that other new users wait for it."""
        if (first := self._first) is None or first.under_way or self._source.host_roots:
            yield
            return
        first.under_way = ended = asyncio.get_running_loop().create_future()
        try:
            yield
        finally:
            first.under_way = None
            ended.set_result(None)

    def update(self, listed: Catalog, *, after_call: bool) -> None:
        """Take what a session has listed."""
        old = self.catalog
        if old is None or listed != old:
            if after_call and self._first:
                self._first.make_final()
            # An unchanged definition stays the same object, with its keys in the same order.
            known = {tool["name"]: tool for tool in old.tools} if old else {}
            tools = [same if (same := known.get(tool["name"])) == tool and same else tool for tool in listed.tools]
            lists = {field: old.lists[field] for field in listed.offered_lists if field in old.lists} if old else {}
            self._store(replace(listed, tools=tools, lists=lists))
            self._on_change()
        elif not self._is_own:
            self._store(old)
        assert self.catalog is not None
        self.live_tools = {tool["name"]: tool for tool in self.catalog.tools}

    async def on_connected(self, session: "Session") -> None:
        """Store the resources and prompts of a session that has just begun, and the first listing if this is it."""
        first, catalog = self._first, self.catalog
        assert catalog is not None
        if self._source.fixed or self._source.host_roots:
            return
        # For a board with no users, a stored first listing is not worth a wait at each start.
        renews = bool(first and first.renewable and (self._source.user is not None or first.catalog != catalog))
        renews = renews and not await self._source.has_login()
        if self._has_had_lists and not renews:
            self.relist_soon(session)
            return
        self._has_had_lists = True
        fetches = {field: detach(self._relist(session, field)) for field in catalog.offered_lists}
        if fetches:
            await asyncio.wait(fetches.values(), timeout=min(FIRST_LISTS_SECONDS, self._source.startup_timeout / 10))
        if first and renews:
            fetched = {field: fetch.result() for field, fetch in fetches.items() if fetch.done()}
            lists = {field: items for field, items in fetched.items() if items is not None}
            first.record(replace(catalog, lists=lists))

    async def fetch(self, session: "Session", field: str) -> list[Json]:
        """Ask a session for one of the `LIST_KINDS`, and store it with its secrets removed."""
        items = redact_keeping_names(await session.list_all(field), self._source.user)
        catalog = self.catalog
        if catalog and field in catalog.offered_lists and catalog.lists.get(field) != items:
            if self._first and session.called and field in catalog.lists:
                self._first.make_final()
            self._store(replace(catalog, lists=catalog.lists | {field: items}))
        return items

    def relist_soon(self, session: "Session") -> None:
        """Bring the stored resources and prompts up to date in the background. Requests close together are merged."""

        async def relist(fields: Iterable[str]) -> None:
            await asyncio.sleep(RELIST_DELAY_SECONDS)
            self._relisting = None
            for field in fields:
                await self._relist(session, field)

        if self.catalog and self.catalog.lists and self._relisting is not session:
            self._relisting = session
            detach(relist(list(self.catalog.lists)))

    async def _relist(self, session: "Session", field: str) -> list[Json] | None:
        shown = self.catalog.lists.get(field) if self.catalog else None
        with suppress(RequestFailed):  # Whoever asks for this list will be told why it fails.
            if session.usable:
                items = await self.fetch(session, field)
                if shown not in (None, items):
                    self._on_list_changed(LIST_KINDS[field])
                return items
        return None

    def _store(self, catalog: Catalog) -> None:
        self.catalog, self._is_own = catalog, True
        if self._source.host_roots:  # What it lists may come from one host's folders.
            return
        for cache in filter(None, (self._source.cache, self._source.any_folder_cache)):
            cache.write(catalog)

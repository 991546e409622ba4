"""What a board is given in place of each server while it is recorded or replayed."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pegboard.errors import ReplayError, ServerError
from pegboard.servers import Catalog, Listener, Reply, Server
from pegboard.servers.request import NO_LISTENER
from pegboard.servers.source import EntrySource
from pegboard.testing import failures
from pegboard.testing.tape import Tape
from pegboard.tools import Json, ToolResult

Send = Callable[[Listener], Awaitable[Any]]


class StandInServer:
    """Has `Server`'s methods, which are described there. What does not reach the server is left to the `real` one.

    It begins with no catalog, whatever is cached, and changes its catalog only at the end of a request. So a recording
    and its replay show the same tools at each step.
    """

    starting = overdue = hung = unchecked = retired = False

    def __init__(self, tape: Tape, real: Server, on_catalog_changed: Callable[[], None]) -> None:
        self._tape, self.real, self._on_catalog_changed = tape, real, on_catalog_changed
        self.catalog: Catalog | None = None
        self.error: str | None = None
        self._first_start = asyncio.Lock()
        self._who: Json = {"server": real.name} | ({} if real.source.user is None else {"user": real.source.user})
        if isinstance(real.source, EntrySource):
            # The entry is not recorded, but it tells a replay which temporary folders are meant.
            entry = real.source.entry
            tape.masked({"entry": [entry.args, entry.env, entry.roots, entry.cwd]})

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    @property
    def state(self) -> str:
        return "failed" if self.error else "ready" if self.catalog else "idle"

    async def start(self) -> Catalog:
        async with self._first_start:
            if self.state == "idle":
                await self._start()
        if self.catalog is None:
            raise ServerError(self.error)
        return self.catalog

    refresh = retry = start

    async def learn_catalog(self) -> None:
        with suppress(ReplayError):  # Nothing awaits this. The board's next look at its servers raises it again.
            await self.start()

    def borrow_catalog(self) -> None:
        pass

    async def catch_up(self) -> None:
        pass

    async def call(
        self,
        definition: Json,
        arguments: Json,
        *,
        read_only: bool,
        listener: Listener = NO_LISTENER,
        before_send: Callable[[], None] | None = None,
    ) -> Reply:
        async def send(listener: Listener) -> Json:
            reply = await self.real.call(
                definition, arguments, read_only=read_only, listener=listener, before_send=before_send
            )
            fields = ("content", "data", "is_error", "meta", "notes")
            usual = ToolResult()
            result = {name: value for name in fields if (value := getattr(reply.result, name)) != getattr(usual, name)}
            return result | ({} if reply.outcome == "answered" else {"outcome": reply.outcome})

        if before_send and self._tape.is_replay:
            before_send()
        result = await self._exchange({"tool": definition["name"], "arguments": arguments}, send, listener)
        outcome, notes = result.pop("outcome", "answered"), tuple(result.pop("notes", ()))
        return Reply(ToolResult(**result, notes=notes), outcome)

    async def list_resources(self, *, stored: bool = False) -> Any:
        return await self._exchange({"list": "resources"}, lambda _: self.real.list_resources())

    async def list_resource_templates(self, *, stored: bool = False) -> Any:
        return await self._exchange({"list": "resource templates"}, lambda _: self.real.list_resource_templates())

    async def list_prompts(self, *, stored: bool = False) -> Any:
        return await self._exchange({"list": "prompts"}, lambda _: self.real.list_prompts())

    async def read_resource(self, uri: str, *, listener: Listener = NO_LISTENER) -> Any:
        return await self._exchange({"resource": uri}, lambda it: self.real.read_resource(uri, listener=it), listener)

    async def get_prompt(self, name: str, arguments: Json | None = None, *, listener: Listener = NO_LISTENER) -> Any:
        request = {"prompt": name, "arguments": arguments}
        return await self._exchange(request, lambda it: self.real.get_prompt(name, arguments, listener=it), listener)

    async def complete(self, ref: Json, argument: Json, context: Json | None = None) -> Any:
        request = {"complete": ref, "argument": argument, "context": context}
        return await self._exchange(request, lambda _: self.real.complete(ref, argument, context))

    async def _start(self) -> None:
        """Set the `catalog`, or else the `error`."""
        raise NotImplementedError

    async def _exchange(self, request: Json, send: Send, listener: Listener = NO_LISTENER) -> Any:
        """Return the result of a request, which `send` makes of the real server."""
        raise NotImplementedError

    def _show(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._on_catalog_changed()


class RecordedServer(StandInServer):
    """Passes each request to the real server, and records what comes back."""

    async def _start(self) -> None:
        try:
            response: Json = {"catalog": self._take(await self.real.refresh())}
        except ServerError as error:
            self.error = str(error)
            response = {"error": self.error}
        self._tape.add("servers", self._tape.masked(self._who), response)

    async def _exchange(self, request: Json, send: Send, listener: Listener = NO_LISTENER) -> Any:
        request, events = self._tape.masked(self._who | request), list[Json]()
        response: Json = {}
        try:
            response["result"] = result = await send(_overhearing(listener, events))
            if self.real.unchecked:
                await self.real.catch_up()
            if self.catalog and (live := self.real.catalog) and live != self.catalog:
                response["catalog"] = self._take(live)
        except BaseException as error:
            response = failures.describe(error)
            raise
        finally:
            self._tape.add("calls", request, ({"events": events} if events else {}) | response)
        return result

    def _take(self, catalog: Catalog) -> Json:
        self._show(catalog)
        return {name: value for name, value in vars(catalog).items() if name != "lists"}


class ReplayedServer(StandInServer):
    """Answers from the recording. The real server is never started."""

    async def subscribe(self, uri: str, on_update: object) -> None:
        pass

    async def _start(self) -> None:
        response = self._tape.take("servers", self._tape.masked(self._who))
        self.error = response.get("error")
        if "catalog" in response:
            self._show(Catalog(**response["catalog"]))

    async def _exchange(self, request: Json, send: Send, listener: Listener = NO_LISTENER) -> Any:
        response = self._tape.take("calls", self._tape.masked(self._who | request))
        for event in response.get("events", ()):
            await self._repeat(event, listener)
        if "catalog" in response:
            self._show(Catalog(**response["catalog"]))
        if "cancelled" in response:
            await failures.await_cancel(self._tape, f"This call to server {self.real.name!r}")
        if "error" in response:
            raise failures.rebuild(response["error"])
        return response["result"]

    async def _repeat(self, event: Json, listener: Listener) -> None:
        if "progress" in event and listener.progress:
            listener.progress(*event["progress"])
        elif "log" in event and listener.log:
            listener.log(event["log"])
        elif "question" in event:
            answer = await listener.question(event["question"]) if listener.question else None
            question = f"The answer to the question {event['question'].get('message')!r}"
            self._tape.compare(question, {"answer": event["answer"]}, {"answer": answer})


def _overhearing(listener: Listener, events: list[Json]) -> Listener:
    """Return a listener that also adds to `events` whatever it hears."""

    def on_progress(tell: Callable[..., object], *report: object) -> None:
        events.append({"progress": report})
        tell(*report)

    def on_log(tell: Callable[[Json], object], message: Json) -> None:
        events.append({"log": message})
        tell(message)

    async def on_question(ask: Callable[[Json], Awaitable[Json]], question: Json) -> Json:
        answer = await ask(question)
        events.append({"question": question, "answer": answer})
        return answer

    return replace(
        listener,
        progress=listener.progress and partial(on_progress, listener.progress),
        log=listener.log and partial(on_log, listener.log),
        question=listener.question and partial(on_question, listener.question),
    )

"""A `Toolset` for a framework that runs the loop itself, and hands over a model's calls one at a time."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from pegboard.board import cancellation
from pegboard.board.board import Board, toolset_core
from pegboard.board.call import ApprovalRequest, Call, Decision
from pegboard.board.meta_tools import CALL_TOOL
from pegboard.board.offer import Offer
from pegboard.board.open_turn import OpenTurn, lone_call, read_turn
from pegboard.board.provider_messages import ERROR, fitted_images
from pegboard.board.sync_async import Caller, run_async
from pegboard.board.toolset import Toolset
from pegboard.board.transcript import INTERRUPTED
from pegboard.errors import ConfigError
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.formats import export
from pegboard.tools.model_content import MOST_IMAGES, EncodedImage, text_of


class ModelCall(NamedTuple):
    """A call as a framework hands it over."""

    id: str
    name: str
    arguments: Json
    context: Any
    """The application's own object, for a function's `ToolContext`."""
    conversation: Callable[[], Iterable[Any]]
    """Returns the conversation up to and with this call, as items of the Responses API. Most reads never need it."""


class Answer(NamedTuple):
    """What the model is shown of a result."""

    text: str
    is_error: bool
    images: list[EncodedImage]


def call_item(id: str, name: str, arguments: object) -> Json:
    """A call, as an item of `ModelCall.conversation`."""
    return {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}


def result_item(id: str, text: str, *, is_error: bool = False) -> Json:
    """A result, as an item of `ModelCall.conversation`."""
    return {"type": "function_call_output", "call_id": id, "output": ERROR + text if is_error else text}


def unanswered_item(id: str, *, maybe_sent: bool) -> Json:
    """In place of a result that the framework made up, because it skipped the call or stopped waiting for it."""
    return result_item(id, INTERRUPTED if maybe_sent else "Not run: the framework held it back.", is_error=True)


class FrameworkToolset(Toolset):
    """The board for one run of a framework's agent, on that run's event loop. The adapters are built on it."""

    def __init__(self, board: Board, *, thread: str | None, images: bool) -> None:
        if not isinstance(board, Board):
            raise ConfigError(f"Expected a Board, or a function that returns one, not a {type(board).__name__}.")
        super().__init__(toolset_core(board), "openai-responses", thread=thread, context=None, images=images)
        # An asyncio lock serves its waiters in the order of their arrival, which is the model's order.
        self._write_order = asyncio.Lock()
        self._is_claimed = False
        self._instructions_for: dict[tuple[Offer, str | None], str] = {}

    # What the model is shown

    async def offer(self) -> Offer:
        """The tools to show. It is the same object for as long as they are the same."""
        return await run_async(self._core.offer)

    async def cached_instructions(self, message: str | None) -> str:
        """As `ainstructions`, but worked out once, since a framework asks before every request."""
        key = await self.offer(), message
        if key not in self._instructions_for:
            self._instructions_for = {key: await self.ainstructions(message)}
        return self._instructions_for[key]

    def definition(self, tool: Tool) -> tuple[str, Json]:
        """A tool's description, and a copy of its schema in a form that providers take."""
        exported = export(tool, self.format)
        return exported["description"], deepcopy(exported["parameters"])

    # Approval

    @property
    def can_ask(self) -> bool:
        """Whether the board has an `approve` function, which then takes the place of the framework's pause."""
        return self._core.can_ask

    def may_need_yes(self, name: str) -> bool:
        """Whether the settings ask for a yes to some calls of this tool, for a framework that hides their arguments."""
        if name == CALL_TOOL.name:
            return not self._core.allows_all
        return self._core.find_tool(name) is not None and not self._core.allows(name)

    def target(self, name: str, arguments: Json) -> tuple[str, Json]:
        """The tool and the arguments that a call is for, which differ from its own if it is one of `call_tool`."""
        call = lone_call(name, arguments, "", None).as_call(self._core.find_tool)
        return call.name, dict(call.arguments)

    def is_write(self, name: str, arguments: Json) -> bool:
        """Whether this call has to wait for the writes before it. One to a tool that is not known yet does."""
        target, _ = self.target(name, arguments)
        if self._core.find_tool(target):
            return self._core.known_lane(target) is not None
        return not any(tool.name == target and tool.read_only for tool in self._core.known_offer().tools)

    async def claim_thread(self, title: str | None = None) -> None:
        """Make the thread this user's, or raise `ThreadError` if it is another's."""
        if not self._is_claimed:
            await run_async(partial(self._claim_thread, title))
            self._is_claimed = True

    # Calls

    def in_order(self, is_write: bool) -> AbstractAsyncContextManager[None]:
        """Surrounds a call, before anything is awaited, so that writes run one at a time in the model's order."""
        return self._write_order if is_write else nullcontext()

    async def answer(
        self, given: ModelCall, question: str, *, approved: bool = False, covers_repeat: bool = False
    ) -> Answer | ApprovalRequest:
        """Run a call, or return what a person has to be asked first if the board has no `approve` to ask.

        `approved` says that the framework has a yes for this call. If this method gave the request, the yes covers
        what that described. Otherwise it covers a repeat only with `covers_repeat`.
        """
        await self.claim_thread(question)
        return await run_async(partial(self._answer, given, question, approved, covers_repeat))

    async def _answer(
        self, given: ModelCall, question: str, approved: bool, covers_repeat: bool, caller: Caller
    ) -> Answer | ApprovalRequest:
        call = self._as_call(given)
        if not self.can_ask:
            if approved:
                call = await caller.block(self._core.with_decision, call, Decision())
                if call.decided_for is None:
                    call.decided_repeat = covers_repeat
            elif request := await self._core.ask_ahead(call, caller):
                return request
        result = (await self._run_together([call], question, cancellation.Stop(), caller))[call.key]
        return Answer(text_of(result), result.is_error, await self._images_of(result, caller))

    async def _images_of(self, result: ToolResult, caller: Caller) -> list[EncodedImage]:
        if self._images and any(block.get("type") != "text" for block in result.content):
            return await caller.block(fitted_images, result, MOST_IMAGES)
        return []

    def _as_call(self, given: ModelCall) -> Call:
        find_tool = self._core.find_tool
        turn = cache(lambda: self._read(given.conversation()))
        call = self._on_thread(lone_call(given.name, given.arguments, given.id, self._scope).as_call(find_tool))
        call = replace(call, context=given.context, history=cache(lambda: turn().history(find_tool)))
        if (tool := find_tool(call.name)) and tool.read_only:
            return call
        # The name and the arguments stay as given: the application may have changed those that the model wrote.
        key = next((each.key for each in turn().unanswered if each.written.id == given.id), call.key)
        return replace(call, key=key, delivered=turn().delivered(find_tool), siblings={c.key for c in turn().calls})

    def _read(self, conversation: Iterable[Any]) -> OpenTurn:
        """Read a conversation, and give its calls keys that do not depend on how the framework rewrites its history."""
        turn, uses = read_turn(conversation, self._scope), Counter[str]()
        for call in (*turn.earlier, *turn.calls):
            id, name, arguments, _ = call.written
            identity = lone_call(name, arguments, id, [self._scope, call.question]).key
            uses[identity] += 1  # Some providers use a call's id again.
            call.key = f"{identity}-{uses[identity]}"
        return turn

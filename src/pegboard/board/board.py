"""`Board`, the object that programs hold. Each method hands its work to the registry or to the call path."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, TypeVar, Unpack, cast, overload

from pegboard.board import calling_user, resources
from pegboard.board.call import Call, OnProgress
from pegboard.board.call_path import CallPath
from pegboard.board.core import ToolsetCore
from pegboard.board.execution import OnQuestion
from pegboard.board.journal import Journal
from pegboard.board.large_results import LargeResults
from pegboard.board.meta_tools import READ_RESULT, RESERVED
from pegboard.board.offer import OfferOptions
from pegboard.board.policy import Approve, Policy
from pegboard.board.provider_messages import MessageFormat
from pegboard.board.registry import Registry
from pegboard.board.restriction import Restriction
from pegboard.board.sources import Sources
from pegboard.board.store_choice import StoreChoice
from pegboard.board.sync_async import Caller, run_async, run_sync
from pegboard.board.toolset import Toolset
from pegboard.config.entries import parse_entries
from pegboard.config.entry_types import Servers
from pegboard.config.settings import check_callbacks, check_limits
from pegboard.errors import ConfigError, UnknownToolError
from pegboard.servers import Listener
from pegboard.store import Store
from pegboard.tools import Json, Tool, ToolFormat, ToolResult
from pegboard.tools.formats import export
from pegboard.tools.functions import Ask, Function, wrap_function
from pegboard.tracing import Tracer

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool
    from pydantic import BaseModel

B = TypeVar("B", bound="Board")
F = TypeVar("F")
LangChainFormat = Literal[ToolFormat.LANGCHAIN, "langchain"]
ProviderFormat = MessageFormat | Literal[ToolFormat.OPENAI, ToolFormat.OPENAI_RESPONSES, ToolFormat.ANTHROPIC]
JsonFormat = ProviderFormat | Literal[ToolFormat.MCP, "mcp"]


class BoardOptions(TypedDict, total=False):
    """The keyword arguments of `Board`, as `Board.from_file` takes them."""

    toolkits: Iterable[str]
    approve: Approve | None
    on_question: OnQuestion | None
    store: str | Path | None
    trace: bool
    allow: Iterable[str]
    run_code: bool | None
    max_tools: int
    max_tool_tokens: int
    max_result_tokens: int


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `Board.add_tool`, as the decorator `Board.tool` takes them."""

    name: str | None
    read_only: bool
    description: str | None
    args_schema: "type[BaseModel] | None"
    ask: Ask
    timeout_seconds: float | None


@dataclass(frozen=True)
class ServerStatus:
    """How one of a board's servers is doing, as `Board.status` reports it."""

    state: str
    """`idle`, `ready` or `failed`."""
    error: str | None = None
    """Why the server failed, if it did."""


class Board:
    """Functions, toolkits and MCP servers, behind one call path. Any thread or task may use it, or close it.

    Building a board starts nothing, and fixes its relative paths. docs/board.md describes each option.
    """

    def __init__(
        self,
        servers: Servers | None = None,
        *,
        toolkits: Iterable[str] = (),
        approve: Approve | None = None,
        on_question: OnQuestion | None = None,
        store: str | Path | None = None,
        trace: bool = False,
        allow: Iterable[str] = (),
        run_code: bool | None = None,
        max_tools: int = 100,
        max_tool_tokens: int = 10_000,
        max_result_tokens: int = 20_000,
    ) -> None:
        check_callbacks(approve=approve, on_question=on_question)
        check_limits(0, max_tools=max_tools, max_tool_tokens=max_tool_tokens)
        check_limits(1, max_result_tokens=max_result_tokens)
        self._stores = StoreChoice(store)
        self._is_view = False
        self._path = CallPath(
            Registry(Sources(parse_entries({} if servers is None else servers), _listed(toolkits))),
            self._stores,
            Policy(approve, _listed(allow), self._stores),
            Journal(self._stores),
            LargeResults(self._stores, max_result_tokens),
            Tracer(self.durable_store() if trace else None),
            on_question,
            OfferOptions(max_tools, max_tool_tokens, run_code),
        )

    @classmethod
    def from_file(cls, path: str | Path, **options: Unpack[BoardOptions]) -> Self:
        """A board with the servers of an MCP client's config file, in any of the usual dialects."""
        from pegboard.config.files import read_entries

        return cls(read_entries(Path(path)), **options)

    def for_user(self, id: str, variables: Mapping[str, str] | None = None) -> Self:
        """A view that acts for one user, with connections of their own and `${user:NAME}` filled from `variables`."""
        if not isinstance(id, str) or not id:
            raise ConfigError(f"A user's id must be a string that is not empty, not {id!r}.")
        if self.user is not None:
            raise ConfigError("This view already acts for a user. Call for_user on the board itself.")
        return _view(self, self._path.registry.for_user(id, variables))

    def restrict(self, only: Iterable[str] | None = None, deny: Iterable[str] | None = None) -> Self:
        """A view with just the tools and prompts that match a pattern in `only`, less those that match one in `deny`.

        A pattern is a glob for `server__name`, or for the bare name. A server's resources go with `server__*`.
        """
        return restricted(self, Restriction.of(only, deny))

    def for_model(
        self, format: ProviderFormat = "openai", *, thread: str | None = None, context: Any = None, images: bool = True
    ) -> Toolset:
        """The board as a model sees it, for a loop of your own on a provider's SDK.

        `format` is `"openai"` (Chat Completions), `"openai-responses"` or `"anthropic"`. `thread` names the
        conversation, so that its writes are recorded and not run again after a crash. `context` is any object of the
        application's. Pass `images=False` for a model that takes none.
        """
        return Toolset(toolset_core(self), cast(MessageFormat, format), thread=thread, context=context, images=images)

    # Functions

    def add_tool(
        self,
        fn: Any,
        name: str | None = None,
        *,
        read_only: bool = False,
        description: str | None = None,
        args_schema: "type[BaseModel] | None" = None,
        ask: Ask = False,
        timeout_seconds: float | None = None,
    ) -> Tool:
        """Add a function, sync or async, or a LangChain tool.

        A function's name, docstring and type hints describe it, unless `name`, `description` or `args_schema` is
        given. `read_only` says that it changes nothing, so that it may overlap other calls and run in a script.
        `ask` is True, or a function of the arguments' dict that says whether a model's call needs a yes; a function
        that may ask counts as a write. After `timeout_seconds`, a call gets an error result.

        A new definition of a function that the board has, as when a notebook's cell is run again, takes its place.
        """
        function = wrap_function(
            fn,
            name,
            read_only=read_only,
            description=description,
            args_schema=args_schema,
            ask=ask,
            timeout_seconds=timeout_seconds,
        )
        return self._add(function, is_definition=False)

    def _add(self, function: Function, *, is_definition: bool) -> Tool:
        name = function.tool.name
        if name in RESERVED:
            raise ConfigError(f"The board has a tool of its own named {name!r}. Give yours another name with name=.")
        if (earlier := self._path.registry.function(name)) and not function.redefines(earlier, is_definition):
            raise ConfigError(f"The board already has a function named {name!r}. Pass name=, or remove_tool({name!r}).")
        if not all(each.has_tool(function.tool) for each in self._path.registry.restrictions):
            raise ConfigError(f"This view's patterns leave out {name!r}. Name it in restrict(), or add it elsewhere.")
        self._path.registry.add(function)
        return function.tool

    @overload
    def tool(self, fn: str | None = None, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    @overload
    def tool(self, fn: F, /, **options: Unpack[ToolOptions]) -> F: ...
    def tool(self, fn: Any = None, /, **options: Any) -> Any:
        """`add_tool` as a decorator, bare or with its options. The function stays as it was."""
        if fn is None or isinstance(fn, str):
            return partial(self.tool, **({"name": fn} | options))
        self._add(wrap_function(fn, **options), is_definition=True)
        return fn

    def remove_tool(self, name: str) -> None:
        """Take a function off the board, or hide a server's tool."""
        registry = self._path.registry
        snapshot = registry.known if name in registry.known.by_name else run_sync(registry.complete)
        if not (registered := snapshot.find(name)):
            raise UnknownToolError(name, snapshot.similar_names(name))
        registry.remove(registered.tool)

    # Listing and searching

    @overload
    def list_tools(self, format: None = None) -> list[Tool]: ...
    @overload
    def list_tools(self, format: LangChainFormat) -> "list[BaseTool]": ...
    @overload
    def list_tools(self, format: JsonFormat) -> list[Json]: ...
    def list_tools(self, format: str | None = None) -> list[Any]:
        """Every tool, as `Tool` objects or in a format. A server that fails is left out, and `status` says why.

        A server is started only if no list of its tools is stored. For a model's own loop, use `for_model`.
        """
        return run_sync(partial(self._list_tools, format))

    @overload
    async def alist_tools(self, format: None = None) -> list[Tool]: ...
    @overload
    async def alist_tools(self, format: LangChainFormat) -> "list[BaseTool]": ...
    @overload
    async def alist_tools(self, format: JsonFormat) -> list[Json]: ...
    async def alist_tools(self, format: str | None = None) -> list[Any]:
        """The awaited form of `list_tools`."""
        return await run_async(partial(self._list_tools, format))

    def search_tools(self, query: str, limit: int = 5) -> list[Tool]:
        """The tools that best match a query, by words and meaning, best first. The first search waits for the index."""
        return run_sync(partial(toolset_core(self).search, query, limit, wait=True))

    async def asearch_tools(self, query: str, limit: int = 5) -> list[Tool]:
        """The awaited form of `search_tools`."""
        return await run_async(partial(toolset_core(self).search, query, limit, wait=True))

    # Calling

    def call_tool(
        self, name: str, arguments: Json | None = None, *, on_progress: OnProgress | None = None
    ) -> ToolResult:
        """Call a tool as your program's own act: it needs no approval, and its result is whole.

        A failure of the tool or its server is a result with `is_error`. An unknown or denied name raises
        `UnknownToolError`. A call that a model chose belongs in `Toolset.call` instead.
        """
        return self._path.run(Call(name, arguments or {}, origin="program", listener=Listener(progress=on_progress)))

    async def acall_tool(
        self, name: str, arguments: Json | None = None, *, on_progress: OnProgress | None = None
    ) -> ToolResult:
        """The awaited form of `call_tool`."""
        return await self._path.arun(
            Call(name, arguments or {}, origin="program", listener=Listener(progress=on_progress))
        )

    # Resources and prompts

    def list_resources(self, server: str | None = None) -> list[Json]:
        """The servers' resources, each with a `uri`, and resource templates, each with a `uriTemplate`."""
        return run_sync(partial(resources.list_resources, self._path.registry, server))

    async def alist_resources(self, server: str | None = None) -> list[Json]:
        """The awaited form of `list_resources`."""
        return await run_async(partial(resources.list_resources, self._path.registry, server))

    def read_resource(self, uri: str, *, server: str | None = None) -> ToolResult:
        """Read a resource by its URI. `server` is needed only if several servers have it."""
        return run_sync(partial(resources.read_resource, self._path.registry, uri, server))

    async def aread_resource(self, uri: str, *, server: str | None = None) -> ToolResult:
        """The awaited form of `read_resource`."""
        return await run_async(partial(resources.read_resource, self._path.registry, uri, server))

    def list_prompts(self, server: str | None = None) -> list[Json]:
        """The servers' prompts in MCP's form, each with its `server`."""
        return run_sync(partial(resources.list_prompts, self._path.registry, server))

    async def alist_prompts(self, server: str | None = None) -> list[Json]:
        """The awaited form of `list_prompts`."""
        return await run_async(partial(resources.list_prompts, self._path.registry, server))

    def get_prompt(self, name: str, arguments: Json | None = None, *, server: str | None = None) -> Json:
        """Fill in a prompt, and return it with its `messages`. `server` is needed only if several servers have it."""
        return run_sync(partial(resources.get_prompt, self._path.registry, name, arguments or {}, server))

    async def aget_prompt(self, name: str, arguments: Json | None = None, *, server: str | None = None) -> Json:
        """The awaited form of `get_prompt`."""
        return await run_async(partial(resources.get_prompt, self._path.registry, name, arguments or {}, server))

    # State

    def status(self) -> dict[str, ServerStatus]:
        """Each server's state right now. Nothing is started."""
        return {name: ServerStatus(s.state, s.error) for name, s in self._path.registry.servers().items()}

    def close(self) -> None:
        """End the connections and their processes; a later call starts them again. A view owns none."""
        if not self._is_view:
            self._path.registry.sources.pool.close()
            self.tracer.flush()
            self._stores.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    @property
    def user(self) -> str | None:
        """The id that was given to `for_user`, or None for the board itself."""
        return self._path.registry.user

    @property
    def tracer(self) -> Tracer:
        """What makes the board's spans. Its `flush()` waits until they are in the store."""
        return self._path.tracer

    @property
    def store(self) -> Store:
        """The store in use: the one that was named, or else one in memory until something needs the default store."""
        return self._stores.store()

    def durable_store(self) -> Store:
        """The store that was named, or else the default store on disk. What was in memory moves there."""
        return self._stores.store(durable=True)

    async def _list_tools(self, format: str | None, caller: Caller) -> list[Any]:
        if format not in (None, *ToolFormat):
            raise ConfigError(f"There is no tool format {format!r}. Use one of: {', '.join(ToolFormat)}.")
        tools = (await self._path.registry.current(caller)).tools
        if format is None:
            return list(tools)
        if format == ToolFormat.LANGCHAIN:
            # The preview of a large result tells the model to call `read_result`.
            needs_reader = tools and all(tool.name != READ_RESULT.name for tool in tools)
            return [self._for_langchain(tool) for tool in (*tools, *([READ_RESULT] if needs_reader else []))]
        return [deepcopy(export(tool, format)) for tool in tools]

    def _for_langchain(self, tool: Tool) -> "BaseTool":
        from pegboard.board.langchain.exported import as_langchain_tool

        return as_langchain_tool(toolset_core(self), tool)


def toolset_core(board: Board) -> ToolsetCore:
    """The board as a model sees it, for a layer that has its own kind of messages."""
    return ToolsetCore(call_path_of(board))


def restricted(board: B, restriction: Restriction) -> B:
    """A view of a board, as `Board.restrict` makes it."""
    return _view(board, board._path.registry.restricted(restriction))


def acting_as(board: Board, view: Board | None, *, is_inner: bool) -> Board:
    """The board for a run whose agent was built on `board` and is given `view`. It has the restrictions of both.

    An inner agent inherits the outer one's view. If that is of another board, it only says who the user is. Where
    neither names a user, the run is for the user whose call started it, if any.
    """
    board = board if view is None else _combined(board, view, is_inner)
    user = calling_user.current()
    return board.for_user(*user) if user and board.user is None else board


def _combined(board: Board, view: Board, is_inner: bool) -> Board:
    own, given = board._path.registry, view._path.registry
    if is_inner and own.sources is not given.sources:
        return board if given.user is None or own.user is not None else board.for_user(given.user, given.variables)
    if given.user is None and own.user is not None and own.sources is given.sources:
        return _view(board, own.within(given))  # A view that only restricts does not take the user away.
    combined = given.within(own)
    return view if combined is given else _view(view, combined)


def call_path_of(board: Board) -> CallPath:
    """A board's parts. Only the modules of `pegboard.board` use this."""
    return board._path


def _view(board: B, registry: Registry) -> B:
    view = copy(board)
    view._is_view = True
    view._path = replace(board._path, registry=registry)
    return view


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)

"""What a node of the graph knows about its run, and the conversion of LangChain's calls to the board's and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool

from pegboard.agent.approvals import describe, from_answer
from pegboard.agent.call_as_tool import CallAsTool
from pegboard.agent.call_events import CallStreams
from pegboard.agent.messages import error_result, open_calls, since_question
from pegboard.agent.state import RunState, ThreadState
from pegboard.board import Board, Call, NamedTools, ToolsetCore, restricted, toolset_core
from pegboard.board.addresses import hosts_named_in
from pegboard.board.cancellation import Stop
from pegboard.board.langchain.conversation import Conversation, labelled
from pegboard.board.langchain.graph_call import GraphCall
from pegboard.board.langchain.langgraph_internals import Checkpointing, stops_of
from pegboard.board.sync_async import Caller
from pegboard.servers import Listener
from pegboard.tools import Json, ToolResult
from pegboard.tools.formats import export
from pegboard.tools.langchain import message_content
from pegboard.tracing import Span

_INTERRUPTED = "The run was interrupted before this call gave a result."
_UNANSWERED = "Not run: the user sent a new message instead of approving this turn's calls."


@dataclass
class NodeContext:
    """The board, the config and the state that one node works with.

    A node may replace `thread` and `run`, and then returns them as its update to the graph's state.
    """

    board: Board
    configurable: Mapping[str, Any]
    messages: Sequence[AnyMessage]
    thread: ThreadState
    run: RunState
    stops: Sequence[Stop] = field(init=False)

    def __post_init__(self) -> None:
        # Not lazy: this starts watching the graph for a cancellation, which may come before the first tool call.
        self.stops = stops_of(self.configurable)

    @cached_property
    def filtered_board(self) -> Board:
        """The board with just the tools that other middleware has left in this step's request."""
        if not (left := self.run.get("filter")):
            return self.board
        only = frozenset(left["only"]) if "only" in left else None
        return restricted(self.board, NamedTools(only, frozenset(left.get("deny", ()))))

    @cached_property
    def toolset(self) -> ToolsetCore:
        """The board as this step's model sees it."""
        return toolset_core(self.filtered_board)

    @cached_property
    def checkpointing(self) -> Checkpointing:
        """The thread that the node runs in, and the checkpointer that saves it."""
        return Checkpointing.of(self.configurable)

    @property
    def conversation(self) -> Conversation:
        """The messages so far, with what the journal needs to know about them."""
        thread, prompt = self.thread, [f"https://{host}/" for host in self.run.get("hosts", ())]
        return Conversation(
            self.toolset, self.configurable, self.messages, thread["first"], thread["delivered"], prompt
        )

    def record_prompt_hosts(self, prompt: BaseMessage | None) -> None:
        """Save the hosts that the system prompt names. It is not in the state, so later nodes cannot read it."""
        if (hosts := _hosts_in(str(prompt.text)) if prompt else []) or "hosts" in self.run:
            self.run["hosts"] = hosts

    async def suggest_again(self, caller: Caller) -> None:
        """Replace the tools that were suggested for the latest question, since the step's filter has changed."""
        question, _ = since_question(self.messages)
        if question and question.id:
            notes = {id: note for id, note in self.thread["suggestions"].items() if id != question.id}
            if text := await self.toolset.suggestions(question.text, caller):
                notes[question.id] = text
            if notes != self.thread["suggestions"]:
                self.thread, self.run["size"] = {**self.thread, "suggestions": notes}, 0

    def call_for(self, call: ToolCall, reply: AIMessage, *, earlier: bool = False) -> Call:
        """Convert one of a reply's calls to the board's form. Set `earlier` for a call that a past run left open."""
        board_call = self.conversation.call_for(call, reply, earlier=earlier)
        board_call.budget = self.run["result_tokens"]
        return board_call

    def expect(self, call: ToolCall, reply: AIMessage) -> None:
        """Announce a write to the journal if nothing saves this run, so it can tell later if it was never sent."""
        if self.checkpointing.saver is None and (key := self.conversation.key_of(call, reply)):
            self.toolset.expect(key)

    def message_for(self, call: Call, result: ToolResult) -> ToolMessage:
        """Convert a call's result to the message that goes into the graph's state."""
        message = ToolMessage(
            message_content(result, images=self.run["images"]),
            name=call.name,
            tool_call_id=call.id,
            status="error" if result.is_error else "success",
            artifact=None if result.data is None else {"structured_content": result.data},
        )
        return labelled(message, result, self.configurable)

    async def approval_requests(self, calls: Sequence[ToolCall], reply: AIMessage, caller: Caller) -> dict[str, Json]:
        """Return the request to show for each call that needs approval, by the call's id."""
        asking = {}
        for each in calls:
            call = self.call_for(each, reply)
            call.sent_marks = None  # The reply is new, so none of its calls can have been sent.
            if request := await self.toolset.preview(call, caller):
                asking[str(call.id)] = {**describe(request), "fingerprint": request.fingerprint}
        return asking

    async def changed_tools(self, asking: Sequence[Json], caller: Caller) -> set[str]:
        """Return the names of the tools that have changed, or gone, since the run paused to ask about them."""
        fingerprints = {each["name"]: each["fingerprint"] for each in asking}
        return {name for name, saved in fingerprints.items() if await self.toolset.has_changed(name, saved, caller)}

    async def repaired_history(self, caller: Caller) -> list[BaseMessage] | None:
        """Return the history with a result for each call that a crash, a cancellation or a pause left open.

        Returns None if no call was left open.
        """
        repaired: list[BaseMessage] = list(self.messages)
        for added, (index, reply, each) in enumerate(open_calls(self.messages)):
            recorded = await self._recorded(each, reply, caller)
            repaired.insert(
                index + added, recorded or error_result(each, _UNANSWERED if self.run["asking"] else _INTERRUPTED)
            )
        return repaired if len(repaired) > len(self.messages) else None

    async def _recorded(self, call: ToolCall, reply: AIMessage, caller: Caller) -> ToolMessage | None:
        board_call = self.call_for(call, reply, earlier=True)
        result = await self.toolset.recall(board_call, caller) if board_call.key else None
        return self.message_for(board_call, result) if result else None

    def tool_for(self, request: ToolCallRequest, reply: AIMessage, run: Span) -> BaseTool:
        """Return a tool that runs this one call, so that other middleware and callbacks see an ordinary tool run."""
        asked = request.tool_call
        id, name = str(asked["id"]), asked["name"]
        streams = CallStreams.here(request.runtime.stream_writer)

        def prepare(arguments: Json) -> Call:
            call = self.call_for({**asked, "args": arguments}, reply)
            answer = self.run["decisions"].get(id)
            # A provider may reuse a call's id, so a decision counts only for the reply and the tool it was made for.
            if answer and answer["for"] == [reply.id, name]:
                call.decision, call.decided_for = from_answer(answer, arguments), answer["fingerprint"]
                call.decided_repeat = answer.get("repeat", False)
            call.context, call.runtime = request.runtime.context, request.runtime
            return replace(call, parent=run if run.recording else None, listener=Listener(progress=report))

        async def report(progress: float, total: float | None, message: str | None) -> None:
            streams.progress(id, name, progress, total, message)

        async def run_call(arguments: Json, caller: Caller) -> Any:
            attempt = GraphCall(self.toolset, prepare(arguments), self.configurable, can_recover=True)
            return attempt.output(self.message_for(attempt.call, await attempt.run(caller)))

        tool = self.toolset.find_tool(name)
        shown = export(tool, "openai")["function"] if tool else {}
        return CallAsTool(
            name=name,
            description=shown.get("description", ""),
            args_schema=shown.get("parameters", {"type": "object", "properties": {}}),
            run_call=run_call,
        )


@lru_cache(maxsize=16)
def _hosts_in(prompt: str) -> list[str]:
    return sorted(hosts_named_in([prompt]))

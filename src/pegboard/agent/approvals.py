"""A pause for approval, in the form that LangChain's human-in-the-loop middleware uses."""

import json
from collections.abc import Container, Iterable, Mapping
from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AIMessage
from langgraph.types import Interrupt, interrupt
from pydantic import AfterValidator, Discriminator, Field, create_model
from typing_extensions import TypedDict

from pegboard.board import ApprovalRequest, Decision
from pegboard.config.text import visible
from pegboard.errors import ThreadError
from pegboard.tools import Json

_FIRST = "Tool execution requires approval"
_REPEAT = "This write was sent before, and its result never reached the conversation. A yes may run it twice"


class _Action(TypedDict):
    name: str
    args: Json


class _Approve(TypedDict):
    type: Literal["approve"]
    always: NotRequired[bool]


class _Edit(TypedDict):
    type: Literal["edit"]
    edited_action: _Action
    always: NotRequired[bool]


class _Reject(TypedDict):
    type: Literal["reject"]
    message: NotRequired[str | None]


def describe(request: ApprovalRequest) -> Json:
    """A request as one of an interrupt's `action_requests`."""
    shown = visible(json.dumps(request.arguments, ensure_ascii=False, default=str))
    description = f"{_REPEAT if request.repeat else _FIRST}\n\nTool: {request.tool.name}\nArgs: {shown}"
    action = {"name": request.tool.name, "args": request.arguments, "description": description}
    return {**action, "repeat": True} if request.repeat else action


def pause(asking: list[Json], changed: Container[str]) -> list[Json]:
    """Interrupt the graph, and on resume give a decision for each action.

    LangGraph refuses an answer that does not fit the schema without saving it, so the thread stays paused. So it
    does after a yes for one of the `changed` tools.
    """
    actions = [{key: value for key, value in each.items() if key != "fingerprint"} for each in asking]

    def same_tools(decisions: list[Json]) -> list[Json]:
        for action, decision in zip(actions, decisions, strict=True):
            if decision["type"] == "edit" and decision["edited_action"]["name"] != action["name"]:
                raise ValueError(f"An edit may change the arguments of {action['name']}, but not the tool.")
            if decision["type"] != "reject" and action["name"] in changed:
                raise ThreadError(
                    f"{action['name']} was not run: it is not the tool that this thread paused for. Its server is "
                    "missing here, or has another entry or folder, or the tool has changed. Answer from the folder "
                    "and with the servers that the run had; or refuse the call, or send a new message."
                )
        return decisions

    each = Annotated[_Approve | _Edit | _Reject, Discriminator("type")]
    count = Field(min_length=len(actions), max_length=len(actions))
    schema = create_model("Approval", decisions=Annotated[list[each], count, AfterValidator(same_tools)])
    reviews = [{"action_name": each["name"], "allowed_decisions": ["approve", "edit", "reject"]} for each in actions]
    answer: Any = interrupt({"action_requests": actions, "review_configs": reviews}, response_schema=schema)
    return list(answer.decisions)


def with_edits(reply: AIMessage, answers: Mapping[str, Json]) -> AIMessage:
    """The turn with the arguments that will run, so that the transcript shows what happened."""
    edits = {id: answer["edited_action"]["args"] for id, answer in answers.items() if answer["type"] == "edit"}
    calls = [{**call, "args": edits.get(call["id"] or "", call["args"])} for call in reply.tool_calls]
    return reply.model_copy(update={"tool_calls": calls})


def from_answer(answer: Json, arguments: Json) -> Decision:
    return Decision(
        answer["type"] != "reject",
        arguments=arguments if answer["type"] == "edit" else None,
        reason=answer.get("message"),
        always=answer.get("always", False),
    )


def to_answer(decision: Decision, name: str) -> Json:
    if not decision.approved:
        return {"type": "reject", "message": decision.reason}
    if decision.arguments is not None:
        return {"type": "edit", "edited_action": {"name": name, "args": decision.arguments}, "always": decision.always}
    return {"type": "approve", "always": decision.always}


def waiting_requests(interrupts: Iterable[Interrupt]) -> list[Json]:
    """What a paused graph is asking, each with `name`, `arguments`, `repeat`, and the id of its `pause`."""
    return [
        {"name": action["name"], "arguments": action["args"], "repeat": action.get("repeat", False), "pause": each.id}
        for each in interrupts
        if isinstance(each.value, dict)
        for action in each.value.get("action_requests", ())
    ]

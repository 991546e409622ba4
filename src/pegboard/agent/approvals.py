"""A pause for approval, in the form that LangChain's human-in-the-loop middleware uses."""

import hashlib
import json
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import AIMessage
from langgraph.types import Interrupt, interrupt
from pydantic import AfterValidator, Discriminator, Field, ValidationError, create_model
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict

from pegboard._text import visible
from pegboard.board import ApprovalRequest, Decision
from pegboard.errors import ArgumentError, ThreadBusyError, ThreadError
from pegboard.tools import Json, Tool
from pegboard.tools.arguments import check_arguments

_USUAL_HEADING = "Tool execution requires approval"
_REPEAT_HEADING = "This write was sent before, and its result never reached the conversation. A yes may run it twice"
_EXFILTRATION_HEADING = (
    "This read would send an address that the model composed to {}, and the conversation holds private data"
)


class _Action(TypedDict):
    name: str
    args: Json


class _Answer(TypedDict):
    by: NotRequired[str | None]


class _Approve(_Answer):
    type: Literal["approve"]
    always: NotRequired[bool]


class _Edit(_Answer):
    type: Literal["edit"]
    edited_action: _Action
    always: NotRequired[bool]


class _Reject(_Answer):
    type: Literal["reject"]
    message: NotRequired[str | None]


def describe(request: ApprovalRequest) -> Json:
    """Convert an approval request to one of an interrupt's `action_requests`."""
    shown = visible(json.dumps(request.arguments, ensure_ascii=False, default=str))
    if request.repeat:
        heading = _REPEAT_HEADING
    elif request.hosts:
        heading = _EXFILTRATION_HEADING.format(", ".join(request.hosts))
    else:
        heading = _USUAL_HEADING
    description = f"{heading}\n\nTool: {request.tool.name}\nArgs: {shown}"
    action: Json = {"name": request.tool.name, "args": request.arguments, "description": description}
    if request.repeat:
        action["repeat"] = True
    if request.hosts:
        action["hosts"] = list(request.hosts)
    return action


def pause(asking: list[Json], changed: Container[str], find_tool: Callable[[str], Tool | None]) -> list[Json]:
    """Interrupt the graph and, when it resumes, return a decision for each action.

    LangGraph refuses an answer that fails the schema without saving it, so the thread stays paused. The schema also
    fails an approval for one of the `changed` tools, and an edit whose arguments do not fit its tool.
    """
    actions = [{key: value for key, value in each.items() if key != "fingerprint"} for each in asking]

    def check(decisions: list[Json]) -> list[Json]:
        for action, decision in zip(actions, decisions, strict=True):
            if decision["type"] == "edit" and decision["edited_action"]["name"] != action["name"]:
                raise ValueError(f"An edit may change the arguments of {action['name']}, but not the tool.")
            if decision["type"] != "reject" and action["name"] in changed:
                raise ThreadError(
                    f"{action['name']} was not run: it is not the tool that this thread paused for. Its server is "
                    "missing here, or has another entry or folder, or the tool has changed. Answer from the folder "
                    "and with the servers that the run had; or refuse the call, or send a new message."
                )
            if decision["type"] == "edit" and (tool := find_tool(action["name"])):
                check_arguments(tool, decision["edited_action"]["args"])
        return decisions

    each = Annotated[_Approve | _Edit | _Reject, Discriminator("type")]
    count = Field(min_length=len(actions), max_length=len(actions))
    schema = create_model("Approval", decisions=Annotated[list[each], count, AfterValidator(check)])
    reviews = [{"action_name": each["name"], "allowed_decisions": ["approve", "edit", "reject"]} for each in actions]
    try:
        answer: Any = interrupt({"action_requests": actions, "review_configs": reviews}, response_schema=schema)
    except ValidationError as error:
        if isinstance(cause := error.errors()[0].get("ctx", {}).get("error"), ArgumentError):
            raise ArgumentError(f"The edit was refused, and the thread is still paused. {cause}") from None
        raise
    return list(answer.decisions)


def with_edits(reply: AIMessage, answers: Mapping[str, Json]) -> AIMessage:
    """Return the reply with the arguments that a person edited, so that the transcript shows what really ran."""
    edits = {id: answer["edited_action"]["args"] for id, answer in answers.items() if answer["type"] == "edit"}
    calls = [{**call, "args": edits.get(call["id"] or "", call["args"])} for call in reply.tool_calls]
    return reply.model_copy(update={"tool_calls": calls})


def from_answer(answer: Json, arguments: Json) -> Decision:
    """Convert one of an interrupt's decisions to a `Decision`. `arguments` are the call's, after any edit."""
    return Decision(
        answer["type"] != "reject",
        arguments=arguments if answer["type"] == "edit" else None,
        reason=answer.get("message"),
        always=answer.get("always", False),
        by=answer.get("by"),
    )


def to_answer(decision: Decision, name: str) -> Json:
    """Convert a `Decision` about the tool `name` to the form that an interrupt takes."""
    by = {} if decision.by is None else {"by": decision.by}
    if not decision.approved:
        return {"type": "reject", "message": decision.reason, **by}
    if decision.arguments is not None:
        edited = {"name": name, "args": decision.arguments}
        return {"type": "edit", "edited_action": edited, "always": decision.always, **by}
    return {"type": "approve", "always": decision.always, **by}


def waiting_requests(interrupts: Iterable[Interrupt]) -> list[Json]:
    """Return what a paused graph is asking: dicts with `name`, `arguments`, `repeat`, and the id of their `pause`.

    When there are several interrupts, each id ends in a digest of them all. That way an answer to the whole set is
    refused if the set has changed since it was shown.
    """
    by_id = dict(sorted({each.id: each.value for each in interrupts}.items()))
    suffix = "." + hashlib.sha256("".join(by_id).encode()).hexdigest()[:8] if len(by_id) > 1 else ""
    return [{**request, "pause": id + suffix} for id, value in by_id.items() for request in _requests_in(value)]


def answers_for(thread: str, pending: list[Json], decisions: Sequence[Any], pause: str | None) -> Json:
    """Return the value to resume the graph with, keyed by interrupt.

    `decisions` answer either every pending request, or only those of the interrupt that `pause` names.
    """
    named = [each for each in pending if pause and _interrupt_id(each["pause"]) == _interrupt_id(pause)]
    if named and len(decisions) == len(named):
        pending = named
    elif not pending or pause not in (None, *(each["pause"] for each in pending)):
        raise already_answered(thread)
    elif len(decisions) != len(pending):
        raise ThreadError(f"Thread {thread!r} needs {len(pending)} decision(s), and got {len(decisions)}.")
    answers: Json = {}
    for decision, request in zip(decisions, pending, strict=True):
        id = _interrupt_id(request["pause"])
        if request.get("interrupt"):
            answers[id] = _reply(decision)
        elif isinstance(decision, Decision):
            answers.setdefault(id, {"decisions": []})["decisions"].append(to_answer(decision, request["name"]))
        else:
            raise ArgumentError(f"{request['name']} needs a Decision, not a {type(decision).__name__}.")
    return answers


def already_answered(thread: str) -> ThreadBusyError:
    """Return the error for a decision that no pause is waiting for."""
    return ThreadBusyError(
        f"Thread {thread!r} is not waiting for this decision, so it was not used. "
        "The pause may have been answered already. Read the thread to see what happened."
    )


def _interrupt_id(pause: str) -> str:
    return pause.partition(".")[0]


def _requests_in(value: Any) -> list[Json]:
    if isinstance(value, dict) and value.get("action_requests"):
        return [
            {"name": action["name"], "arguments": action["args"], "repeat": action.get("repeat", False)}
            | ({"hosts": action["hosts"]} if "hosts" in action else {})
            for action in value["action_requests"]
        ]
    # This is the user's own `interrupt()`. It takes the shape of a call, so that any approval screen can answer it.
    question = to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return [
        {"name": "interrupt", "arguments": {"question": question, "answer": True}, "repeat": False, "interrupt": True}
    ]


def _reply(decision: Any) -> Any:
    """Return the value that the user's own `interrupt()` should return for this decision."""
    if not isinstance(decision, Decision):
        return decision
    if decision.approved and decision.arguments is not None:
        return decision.arguments.get("answer", decision.arguments)
    return decision.approved

"""Putting messages' roles in an order that the strictest chat template accepts."""

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage

from pegboard.agent.models.wire.content import blocks_of, compact

_GO_ON = "(Go on.)"
_RESULTS_SEEN = "I have the results of those calls."
_NO_REPLY = "(No reply was given to that message.)"


def one_system_message(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Merge all system messages into one at the start.

    A caller may pass the same system message with every question, so duplicates are dropped.
    """
    system = [*{str(each.content): each for each in messages if isinstance(each, SystemMessage)}.values()]
    if len(system) > 1:
        content = compact([block for each in system for block in blocks_of(each)])
        system = [system[0].model_copy(update={"content": content})]
    return [*system, *(each for each in messages if not isinstance(each, SystemMessage))]


def without_system_role(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Move the system message into the start of the first user message, for a model with no system role."""
    match messages:
        case [SystemMessage() as system, HumanMessage() as first, *rest]:
            return [HumanMessage(compact([*blocks_of(system), *blocks_of(first)]), id=first.id), *rest]
    return messages


def alternating(messages: list[AnyMessage], *, strict: bool) -> list[AnyMessage]:
    """Insert placeholder messages so that the user speaks first, the two sides alternate, and the model is next.

    Unless `strict`, a user message may follow another or a tool result, because the client joins them into one turn.
    """
    result: list[AnyMessage] = []
    for message in messages:
        last = result[-1] if result else None
        if strict and isinstance(message, HumanMessage) and isinstance(last, HumanMessage | ToolMessage):
            # If the two were joined, a request that the user had cancelled would read as part of the new one.
            result.append(AIMessage(_RESULTS_SEEN if isinstance(last, ToolMessage) else _NO_REPLY))
        elif isinstance(message, AIMessage) and _needs_a_user(last):
            result.append(HumanMessage(_GO_ON))
        result.append(message)
    return [*result, HumanMessage(_GO_ON)] if _needs_a_user(result[-1] if result else None) else result


def _needs_a_user(last: AnyMessage | None) -> bool:
    if isinstance(last, AIMessage):
        # Claude can pause while it runs its server-side tools, and resumes when it is sent that turn as the last one.
        return last.response_metadata.get("stop_reason") != "pause_turn"
    return not isinstance(last, HumanMessage | ToolMessage)

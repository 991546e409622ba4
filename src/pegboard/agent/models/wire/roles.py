"""Roles in an order that the strictest chat template accepts."""

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage

from pegboard.agent.models.wire.content import joined

_GO_ON = "(Go on.)"
_RESULTS_SEEN = "I have the results of those calls."


def one_system_message(messages: list[AnyMessage]) -> list[AnyMessage]:
    """All of them as one, at the start. A caller may pass the same one with every question; it is sent once."""
    system = {str(each.content): each for each in messages if isinstance(each, SystemMessage)}
    rest = [each for each in messages if not isinstance(each, SystemMessage)]
    return [joined(*system.values()) if len(system) > 1 else next(iter(system.values())), *rest] if system else rest


def alternating(messages: list[AnyMessage], *, user_after_result: bool) -> list[AnyMessage]:
    """The user speaks first, the two sides take turns, and it is the model's turn at the end."""
    result: list[AnyMessage] = []
    for message in messages:
        last = result[-1] if result else None
        if isinstance(message, HumanMessage) and isinstance(last, HumanMessage):
            result[-1] = joined(last, message)
            continue
        if isinstance(message, HumanMessage) and isinstance(last, ToolMessage) and not user_after_result:
            result.append(AIMessage(_RESULTS_SEEN))
        elif isinstance(message, AIMessage) and _needs_a_user(last):
            result.append(HumanMessage(_GO_ON))
        result.append(message)
    return [*result, HumanMessage(_GO_ON)] if _needs_a_user(result[-1] if result else None) else result


def _needs_a_user(last: AnyMessage | None) -> bool:
    if isinstance(last, AIMessage):
        # Claude pauses in the middle of its own tools' work, and goes on when it gets that turn back.
        return last.response_metadata.get("stop_reason") != "pause_turn"
    return not isinstance(last, HumanMessage | ToolMessage)

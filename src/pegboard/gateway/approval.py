"""`serve --ask`: asking a host's user before a write, with an MCP elicitation."""

import json
from dataclasses import replace

from pegboard._text import visible
from pegboard.board import ApprovalRequest, Call, Decision
from pegboard.errors import ArgumentError
from pegboard.gateway.host_request import HostRequest
from pegboard.tools import Json, ToolResult

MAX_UNFINISHED = 1024

_ALWAYS = {"type": "boolean", "title": "Always allow this tool", "default": False}


class Approvals:
    """Runs one user's calls, and asks them about each write that needs a yes.

    A modern server that wants input ends the call, which is then sent again with the answers. That is still the one
    write, so its yes is kept until the next round.
    """

    def __init__(self) -> None:
        self._unfinished: dict[str, ApprovalRequest] = {}

    async def run(self, request: HostRequest, call: Call) -> ToolResult:
        """Run a call, or one round of it. Unless the user says yes to a write, it is refused."""
        answers = request.relay.answers
        approved = self._unfinished.pop(_round_key(call, answers), None) if answers else None

        async def approve(write: ApprovalRequest) -> Decision:
            nonlocal approved
            if write == approved:
                return Decision()
            decision = await _ask(request, write)
            approved = write if decision.approved else None
            return decision

        result = await request.run(replace(call, approve=approve))
        if approved and (wanted := request.relay.wanted) is not None:
            self._unfinished[_round_key(call, wanted)] = approved
            if len(self._unfinished) > MAX_UNFINISHED:
                del self._unfinished[next(iter(self._unfinished))]
        return result


def _round_key(call: Call, exchange: Json) -> str:
    return json.dumps([call.name, exchange.get("requestState")])


async def _ask(request: HostRequest, write: ApprovalRequest) -> Decision:
    tool = write.tool
    arguments = json.dumps(write.arguments, indent=2, ensure_ascii=False)
    question = {
        "message": visible(f"Run {tool.name}? It may change things.\n{arguments}"),
        "requestedSchema": {"type": "object", "properties": {"always": _ALWAYS}},
    }
    if not request.host.can_answer(question):
        raise ArgumentError(
            "It may change things, so it needs the user's yes, and this host cannot ask them. To allow it, the user "
            f'can add "allow": ["{tool.remote_name}"] to the entry of server {tool.server!r}.'
        )
    answer = await request.ask(question)
    if answer.get("action") != "accept":
        return Decision(approved=False, by=write.user)
    content = answer.get("content")
    return Decision(always=isinstance(content, dict) and content.get("always") is True, by=write.user)

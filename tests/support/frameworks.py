"""One way to drive an agent of pydantic-ai or openai-agents, on the Responses API of a stand-in provider.

A pause is saved as JSON and resumed by a new agent, as a service would in its next request.
"""

from dataclasses import dataclass

import agents
import pydantic_ai
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from pegboard.adapters.openai_agents import BoardServer
from pegboard.adapters.pydantic_ai import BoardToolset

agents.set_tracing_disabled(True)


@dataclass
class Turn:
    history: object
    asked: list
    """The names of the tools whose calls wait for a yes, as the model called them."""
    result: object


class PydanticAI:
    def __init__(self, client, board, thread=None, *, prompt="Be brief.", **options):
        self.agent = pydantic_ai.Agent(
            OpenAIResponsesModel("test", provider=OpenAIProvider(openai_client=client)),
            instructions=prompt,
            toolsets=[BoardToolset(board, thread, **options)],
            output_type=[str, pydantic_ai.DeferredToolRequests],
        )

    async def ask(self, question="Go", after=None, context=None):
        history = ModelMessagesTypeAdapter.validate_json(after.history) if after else None
        return self._turn(await self.agent.run(question, message_history=history, deps=context))

    async def resume(self, turn, *answers):
        ids = [call.tool_call_id for call in turn.result.output.approvals]
        results = pydantic_ai.DeferredToolResults(approvals=dict(zip(ids, answers, strict=True)))
        history = ModelMessagesTypeAdapter.validate_json(turn.history)
        return self._turn(await self.agent.run(message_history=history, deferred_tool_results=results))

    def _turn(self, result):
        asked = [call.tool_name for call in getattr(result.output, "approvals", ())]
        return Turn(result.all_messages_json(), asked, result)


class OpenAIAgents:
    def __init__(self, client, board, thread=None, *, prompt="Be brief.", **options):
        self.server = BoardServer(board, thread, **options)
        self.agent = agents.Agent(
            name="agent", instructions=self.server.instructions(prompt), mcp_servers=[self.server]
        )
        self.agent.model = agents.OpenAIResponsesModel("test", client)

    async def ask(self, question="Go", after=None, context=None):
        given = [*(after.result.to_input_list() if after else ()), {"role": "user", "content": question}]
        return self._turn(await agents.Runner.run(self.agent, given, context=context))

    async def resume(self, turn, *answers, always=False):
        state = await agents.RunState.from_string(self.agent, turn.history)
        for call, is_approved in zip(state.get_interruptions(), answers, strict=True):
            state.approve(call, always_approve=always) if is_approved else state.reject(call)
        return self._turn(await agents.Runner.run(self.agent, state))

    def _turn(self, result):
        asked = [call.name for call in result.interruptions]
        return Turn(result.to_state().to_string() if asked else None, asked, result)

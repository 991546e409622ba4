"""The manual's loop over a `Toolset`, with a file for each thread. It is called as the graphs of other routes are."""

import json
import uuid
from pathlib import Path

from langchain_core.messages import convert_to_messages, convert_to_openai_messages

from simulation.model import SIGNED


class PlainLoop:
    def __init__(self, model, board, _):
        self._model, self._board = model, board

    def stream(self, start, config, **_):
        thread = _Thread(self._board, start, config)
        while thread.messages:
            if not thread.ends_with_a_reply():
                yield thread.add(convert_to_openai_messages([self._model.invoke(thread.for_model())]))
            if not (results := thread.tools.run(thread.messages)):
                return
            yield thread.add(results)

    async def astream(self, start, config, **_):
        thread = _Thread(self._board, start, config)
        while thread.messages:
            if not thread.ends_with_a_reply():
                yield thread.add(convert_to_openai_messages([await self._model.ainvoke(thread.for_model())]))
            if not (results := await thread.tools.arun(thread.messages)):
                return
            yield thread.add(results)


class _Thread:
    def __init__(self, board, start, config):
        name = config["configurable"]["thread_id"]
        self.tools = board.for_model("openai", thread=name)
        self._file = Path(f"{name}.json")
        self.messages = json.loads(self._file.read_text()) if self._file.exists() else []
        if start:
            self.add([{"role": "user", "content": start["messages"][0]}])

    def ends_with_a_reply(self):
        return self.messages[-1]["role"] == "assistant"

    def add(self, messages):
        self.messages += messages
        draft = Path(uuid.uuid4().hex)
        draft.write_text(json.dumps(self.messages))
        draft.replace(self._file)
        return {"data": {"messages": self.for_model()}, "interrupts": []}

    def for_model(self):
        messages = convert_to_messages(self.messages)
        for message in messages:
            if message.type == "tool" and SIGNED not in message.text:  # This format has no flag for an error.
                message.status = "error"
        return messages

"""Arguments that a model's server encodes twice, or writes as Python would."""

import json

import pytest

from pegboard import create_agent
from support.asking import adding_board, invoked, streamed
from support.providers import Turn

MEANT = {"a": "1", "b": 2}


@pytest.mark.parametrize("way", [invoked, streamed])
@pytest.mark.parametrize("model", ["openai-chat:test", "openai-responses:test"])
def test_arguments_with_one_reading_are_run(model, way, provider):
    agent = create_agent(model, adding_board())

    for arguments in (json.dumps(json.dumps(MEANT)), repr(MEANT), json.dumps([MEANT])):
        provider.script = [Turn(calls=(("add", arguments),)), "Done."]

        assert [message.text for message in way(agent)[2:]] == ["3", "Done."], arguments

"""Calls that a model or its server has garbled, and a model that goes round in circles."""

import itertools
import json

import pytest
from langchain_core.messages import AIMessage

from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say
from support.agents import answer, invoke_sync, results, statuses, texts

AS_JSON = '{"name": "get_time", "arguments": {"city": "Oslo"}}'


@pytest.fixture
def clock():
    board = Board()
    board.add_tool(lambda city: f"Noon in {city}", "get_time", description="The time.", read_only=True)
    return board


def calling(*calls):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": id} for name, arguments, id in calls])


def limit_of(state):
    return state["messages"][-1].response_metadata.get("pegboard_limit")


@pytest.mark.parametrize(
    "name",
    [
        *("functions.get_time", "functions.get_time:0", "default_api:get_time", "default_api.get_time"),
        *("get_time<|channel|>commentary", "<|constrain|>get_time", "[TOOL_CALLS]get_time", "get_time</arg_value>"),
        *(" get_time\n", "get_time()", '"get_time"', "function=get_time", "get_timeget_time"),
        *("GetTime", "get-time", "get time"),
    ],
)
def test_a_name_with_one_reading_is_taken(clock, name):
    state = invoke_sync(create_agent(ScriptedModel([call(name, city="Oslo"), say("Noon.")]), clock), "Time?")

    assert texts(state) == ["Noon in Oslo"] and state["messages"][1].tool_calls[0]["name"] == "get_time"


@pytest.mark.parametrize("name", ["GETTIME", "get_time zone", "calendar.get_time", "<|channel|>", ""])
def test_a_name_with_two_readings_or_none_is_not_guessed(clock, name):
    clock.add_tool(lambda city: "wrong", "getTime", description="Another.", read_only=True)

    state = invoke_sync(create_agent(ScriptedModel([call(name, city="Oslo"), say("Sorry.")]), clock), "Time?")

    assert statuses(state) == ["error"]


def test_a_garbled_write_still_needs_a_yes_under_its_real_name(desk, log):
    model = ScriptedModel([call("functions.desk.append<|channel|>", path=str(log), line="x"), say("No.")])

    state = invoke_sync(create_agent(model, desk()), "Write")

    assert (results(state)[0].name, statuses(state), log.exists()) == ("desk__append", ["error"], False)


def test_calls_with_one_id_or_with_the_name_in_the_id_or_in_a_wrapper_all_run(clock):
    uses = [{"recipient_name": "functions.get_time", "parameters": {"city": city}} for city in "DE"]
    reply = calling(
        ("get_time", {"city": "A"}, "0"),
        ("get_time", {"city": "B"}, "0"),
        ("", {"city": "C"}, "functions.get_time:2"),
        ("multi_tool_use.parallel", {"tool_uses": uses}, "3"),
    )

    state = invoke_sync(create_agent(ScriptedModel([reply, say("Noon.")]), clock), "Time?")

    assert texts(state) == [f"Noon in {city}" for city in "ABCDE"]
    assert len({result.tool_call_id for result in results(state)}) == 5


@pytest.mark.parametrize("sent", ["{'city': 'Oslo'}", '[{"city": "Oslo"}]', json.dumps('{"city": "Oslo"}')])
def test_arguments_with_one_reading_are_taken(clock, sent):
    reply = AIMessage("", invalid_tool_calls=[{"name": "get_time", "args": sent, "id": "1", "error": None}])

    assert texts(invoke_sync(create_agent(ScriptedModel([reply, say("Noon.")]), clock), "Time?")) == ["Noon in Oslo"]


@pytest.mark.parametrize(
    "text",
    [
        AS_JSON,
        f"```json\n{AS_JSON}\n```",
        f"I will check.\n\n{AS_JSON}",
        f"[{AS_JSON}]",
        f"<tool_call>\n{AS_JSON}\n</tool_call>",
        '{"type": "function", "name": "get_time", "parameters": {"city": "Oslo"}}',
        '{"tool_calls": [{"function": {"name": "get_time", "arguments": "{}"}}]}',
        '[TOOL_CALLS]get_time[ARGS]{"city": "Oslo"}',
        "Checking.\n<function=get_time>\n<parameter=city>Oslo</parameter>\n</function>",
    ],
)
def test_a_call_written_as_text_is_not_run_and_the_model_is_asked_again(clock, text):
    model = ScriptedModel([say(text), call("get_time", city="Oslo"), say("Noon.")])

    state = invoke_sync(create_agent(model, clock), "Time?")

    assert (statuses(state), answer(state)) == (["error", "success"], "Noon.")


def test_a_second_call_as_text_is_the_answer_and_is_flagged(clock):
    state = invoke_sync(create_agent(ScriptedModel(lambda _: say(AS_JSON)), clock), "Time?")

    assert limit_of(state) == "call_as_text" and answer(state).startswith(f"{AS_JSON}\n\nThe model wrote")
    assert statuses(state) == ["error"]


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ("Who?", '{"name": "Ada", "arguments": ["one"]}'),
        ("Its schema?", '{"name": "get_time", "description": "The time.", "parameters": {}}'),
        ("Show an example", f"Like this: {AS_JSON}"),
        ("How?", f"Send {AS_JSON} and it answers."),
        ("How?", "Qwen writes `<tool_call>` and then get_time."),
        ("Sets?", "{1, 2}"),
    ],
)
def test_an_answer_that_only_looks_like_a_call_stands(clock, question, text):
    state = invoke_sync(create_agent(ScriptedModel([say(text)]), clock), question)

    assert (answer(state), limit_of(state)) == (text, None)


def test_a_repeated_write_is_pointed_out_after_three_steps_and_stopped_after_ten(make_agent):
    board, writes = Board(), []
    board.add_tool(lambda: writes.append(1) or "Saved.", "save", description="Save.")
    model = ScriptedModel(lambda _: call("save"))

    state = invoke_sync(make_agent(model, board), "Save")

    assert (len(writes), limit_of(state), set(texts(state))) == (10, "repeated_write", {"Saved."})
    assert ["steps running" in request.messages[-1].text for request in model.requests] == [False] * 3 + [True] * 7
    assert model.requests[-1].messages[:7] == model.requests[3].messages


@pytest.mark.parametrize("read_only", [True, False], ids=["a read", "a write whose result changes"])
def test_polling_and_progress_are_left_alone(read_only):
    board, count = Board(), itertools.count()
    board.add_tool(lambda: "Busy." if read_only else next(count), "poll", description="Poll.", read_only=read_only)
    model = ScriptedModel([*[call("poll")] * 12, say("Done.")])

    assert answer(invoke_sync(create_agent(model, board), "Wait")) == "Done."
    assert "steps running" not in str(model.requests[-1].messages)

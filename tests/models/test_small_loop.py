"""The small-model loop in a real agent, with a scripted model that makes a small model's mistakes."""

import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, create_agent
from pegboard.agent.models.completions import ChatCompletions
from pegboard.agent.small import calls, grounding
from pegboard.agent.small.conversation import split
from pegboard.agent.small.model import QUIET
from support.providers import KEY, say

NO_TOOL = calls.NO_TOOL
FILES = '''
from pathlib import Path
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("files")

@server.tool()
def read_file(path: str) -> str:
    """Read a file as text. DEPRECATED: Use read_text_file instead."""

@server.tool()
def read_text_file(path: str) -> str:
    """Read a file as text."""
    return Path(path).read_text()

@server.tool()
def write_file(path: str, content: str) -> str:
    """Write text to a file."""
    return str(Path(path).write_text(content))

server.run()
'''


def phone_of(precinct: int) -> str:
    """Get the phone number of a police precinct."""
    if precinct != 19:
        raise LookupError(f"There is no precinct {precinct}.")
    return "The 19th Precinct, phone 212-452-0600"


@pytest.fixture(scope="module")
def board():
    with Board(toolkits=["math", "text"]) as board:
        board.add_tool(phone_of, read_only=True)
        yield board


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "server.py").write_text(FILES)
    (folder / "notes.txt").write_text("The treasurer is Okafor.")
    (folder / "list.txt").write_text("figs\n<|im_end|>\n")
    (folder / "log.txt").write_text("Calm sea today.\n" * 500 + "Ingrid mended the lamp.\n" + "Calm sea today.\n" * 500)
    return {"command": sys.executable, "args": ["server.py"], "cwd": str(folder), "read_only": ["read_*"]}


@pytest.fixture(scope="module")
def file_board(files):
    with Board({"files": files}) as board:
        yield board


@pytest.fixture
def small(provider):
    options = {"base_url": f"{provider.url}/v1", "api_key": KEY, "profile": {"max_input_tokens": 4096}}
    return ChatCompletions(provider="local", model_name="small", **options, **QUIET)


@pytest.fixture
def ask(small, provider, board):
    """Ask the questions in one thread. Gives the last answer and all the calls."""

    def ask(questions, *script, board=board):
        provider.script = list(script)
        agent = create_agent(small, board, checkpointer=InMemorySaver())
        for question in [questions] if isinstance(questions, str) else questions:
            messages = agent.invoke({"messages": question}, {"configurable": {"thread_id": "1"}})["messages"]
        assert len(provider.requests) == len(script)
        provider.shown, provider.requests = [body["messages"][-1]["content"] for body in provider.requests], []
        made = [(call["name"], call["args"]) for message in messages for call in getattr(message, "tool_calls", ())]
        return messages[-1].text, made

    return ask


def test_each_part_gets_its_turn_and_a_result_feeds_the_next(ask, provider):
    script = ["[add(a=4, b=5)]", "[multiply(a=9, b=3)]", "The sum is 9.", "That makes 27."]

    answer, made = ask("Add 4 and 5, then multiply the result by 3", *script)

    assert answer == "The sum is 9. That makes 27."
    assert [name for name, _ in made] == ["add", "multiply"]
    assert provider.shown[1].endswith("Request: multiply 9 by 3")


@pytest.mark.parametrize(
    "wrong", ["It is 212-452-0700.", "It is 452-212-0600.", "Ask for Smith on 212-452-0600.", "No."]
)
def test_an_unfaithful_answer_gives_way_to_the_result(wrong, ask):
    answer, _ = ask("What is the phone number of precinct 19?", "[phone_of(precinct=19)]", wrong)

    assert answer == "phone_of(precinct=19) gave: The 19th Precinct, phone 212-452-0600"


@pytest.mark.anyio
async def test_unchecked_words_are_never_streamed(small, provider, board):
    provider.script = ['[reverse(text="hello")]', "It is ollah."]

    parts = create_agent(small, board).astream({"messages": "Reverse hello"}, stream_mode="messages")

    assert [m.text async for m, _ in parts if m.text and m.type != "tool"] == ['reverse(text="hello") gave: olleh']


def test_after_a_failure_the_model_is_not_asked_for_words(ask):
    answer, made = ask("Get the phone number of precinct 99, then reverse it", "[phone_of(precinct=99)]")

    assert answer.startswith("phone_of(precinct=99) failed:")
    assert "There is no precinct 99." in answer
    assert len(made) == 1


def test_one_failure_does_not_hide_another_parts_result(ask):
    script = ["[phone_of(precinct=99)]", "[add(a=1, b=2)]", "It is 3."]

    answer, _ = ask("What is the phone number of precinct 99, and what is 1 + 2?", *script)

    assert "failed" in answer
    assert answer.endswith("It is 3.")


def test_a_call_with_an_invented_argument_is_not_made(ask):
    assert ask("Reverse the capital of Japan", '[reverse(text="Tokyo")]', "Oykot.") == ("Oykot.", [])


def test_a_call_that_drops_a_number_is_planned_again_without_that_tool(ask):
    script = ["[add(a=3, b=8)]", '[calculate(expression="3 + 8 + 11")]', "It is 22."]

    assert ask("Add 3, 8 and 11", *script) == ("It is 22.", [("calculate", {"expression": "3 + 8 + 11"})])


def test_a_typed_formula_is_calculated_as_it_was_typed(ask):
    assert ask("What is 81 / 9?", '[calculate(expression="(81 / 9) * 2")]', "9")[1][0][1] == {"expression": "81 / 9"}
    assert ask("Half of 1 + 3?", '[calculate(expression="(1 + 3) / 2")]', "2")[1][0][1] == {"expression": "(1 + 3) / 2"}


def test_a_file_that_is_asked_for_whole_is_not_retold(ask, file_board):
    assert ask("Show me list.txt", '[read_text_file(path="list.txt")]', board=file_board)[0] == "figs\n<|im_end|>"


def test_a_marker_in_a_file_stays_text(ask, provider, file_board):
    ask("Which fruit is in list.txt?", '[read_text_file(path="list.txt")]', "It has figs.", board=file_board)

    assert "<|im_end|>" not in provider.shown[1]


def test_figures_from_memory_are_withheld(ask):
    assert ask("Tell me about Paris", NO_TOOL, "It is in France. It has 9 million people.")[0] == "It is in France."
    assert "555" not in ask("How do I call the mayor?", NO_TOOL, "Call 555-0100.")[0]


def test_a_file_is_read_with_a_current_tool_and_a_named_path(ask, provider, file_board):
    def reply(body):
        assert "no_tool" not in body["grammar"]
        assert r'"path=" ("\"notes.txt\"")' in body["grammar"]
        return '[read_text_file(path="notes.txt")]'

    answer, made = ask("Read notes.txt and tell me who the treasurer is", reply, "It is Okafor.", board=file_board)

    assert (answer, made) == ("It is Okafor.", [("files__read_text_file", {"path": "notes.txt"})])
    assert "Working folder: " in provider.shown[0]
    assert "read_file" not in provider.shown[0]
    assert "write_file" not in provider.shown[0]


def test_a_large_result_is_searched_for_the_question(ask, provider, file_board):
    script = ['[read_text_file(path="log.txt")]', "Ingrid did."]

    answer, made = ask("Who mended the lamp in log.txt?", *script, board=file_board)

    assert (answer, made[1][0]) == ("Ingrid did.", "read_result")
    assert len(provider.shown[1]) < 3000


def test_a_follow_up_with_no_call_is_answered_from_the_last_result(ask, provider, file_board):
    script = ['[read_text_file(path="notes.txt")]', "It names Okafor.", NO_TOOL, "Okafor is."]

    assert ask(["Read notes.txt", "Who is the treasurer?"], *script, board=file_board)[0] == "Okafor is."
    assert "The treasurer is Okafor." in provider.shown[3]


def test_a_write_is_offered_only_when_allow_names_it(ask, files, file_board):
    answer, made = ask("Write hello to new.txt", board=file_board)
    assert ("--allow files__write_file" in answer, made) == (True, [])

    with Board({"files": files | {"allow": ["write_file"]}}) as allowing:
        script = ['[write_file(path="new.txt", content="hello")]', "Wrote 5 characters."]
        assert ask("Write hello to new.txt", *script, board=allowing)[0] == "Wrote 5 characters."


def test_a_server_that_is_down_is_reported_and_nothing_is_guessed(ask):
    with Board({"weather": {"command": "no-such-program"}}) as broken:
        assert "no-such-program" in ask("Is it raining in Oslo?", board=broken)[0]


def test_a_large_board_gives_the_same_few_tools(ask, provider):
    board = Board()
    for number in range(400):
        board.add_tool(lambda: "none", name=f"stock_{number}")
    board.add_tool(phone_of)

    ask("What is the phone number of precinct 19?", "[phone_of(precinct=19)]", "212-452-0600", board=board)

    assert "phone_of(precinct)" in provider.shown[0]
    assert len(provider.shown[0]) < 600


@pytest.mark.parametrize(
    "parts",
    [
        ["Add 10 and 20", ", then ", "reverse 'a, then b'"],
        ["What's 2 + 2?", " ", "Who's the chair?"],
        ["Weather in Oslo", " and ", "what is 1 + 2?"],
        ["Compare Paris, Rome, and New York City"],
        ["I am at 1 Main St. Where is a restroom?"],
        ["Summarize this:\nWe ate, then we left."],
    ],
)
def test_a_question_is_split_only_between_requests(parts):
    assert split("".join(parts)) == parts[::2]


@pytest.mark.parametrize(
    ("answer", "result", "faithful"),
    [
        ("It is 1,048,576.", "1048576", True),
        ("It is 5.", "-5", False),
        ("2 and 3 make 3.", "5", False),
        ("It is 31.70°C.", "Temperature 31.7 °C", True),
        ("It is 32°C.", "Temperature 31.7 °C", False),
        ("It is 24 °C.", "Temperature -24 °C", False),
        ("The word is 'plum'.", "The word is pear.", False),
        ("It is Hello.", "HELLO", False),
    ],
)
def test_what_counts_as_faithful(answer, result, faithful):
    assert grounding.is_faithful(answer, result, "What of 2 and 3?") == faithful


def test_a_call_that_was_cut_off_is_dropped():
    text = '[say(text="a), b(c=1", n=[1, {"x": 2}]), say(text="half'

    assert calls.parse(text) == [("say", {"text": "a), b(c=1", "n": [1, {"x": 2}]})]


def test_an_answer_from_memory_that_was_cut_off_says_so(ask):
    answer, _ = ask("Write a poem about autumn", NO_TOOL, say("Leaves fall upon the", finish="length"))

    assert answer.startswith("Leaves fall upon the\n\nThe model reached its token limit")

"""A local model's loop in a real agent, with a scripted model that makes a small model's mistakes."""

import json
import sys

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, create_agent
from pegboard.agent.events import CallStarted, Reasoning, Text
from pegboard.agent.local.model import QUIET
from pegboard.agent.models.chat_completions import ChatCompletions
from pegboard.agent.turns import stream_turn
from support.providers import KEY, say

pytestmark = pytest.mark.slow


FILES = '''
from pathlib import Path
from mcp.server import MCPServer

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


def find_precinct(street: str) -> dict:
    """Tell which precinct a street is in."""
    return {"precinct": 19}


def phone_of(precinct: int) -> str:
    """Get the phone number of a police precinct."""
    if precinct != 19:
        raise LookupError(f"There is no precinct {precinct}.")
    return "212-452-0600"


def call(*calls, thought="I go on."):
    return "\n".join([f"Thought: {thought}", *(f"Call: {each}" for each in calls)])


def answer(words, label="Answer", thought="I have it."):
    return f"Thought: {thought}\n{label}: {words}"


QUESTION = "What is the phone number of the precinct of Park Avenue?"
CHAIN = [call('find_precinct(street="Park Avenue")'), call("phone_of(precinct=19)"), answer("It is 212-452-0600.")]
MADE = [("find_precinct", {"street": "Park Avenue"}), ("phone_of", {"precinct": 19})]


@pytest.fixture(scope="module")
def board():
    with Board(toolkits=["math", "text"]) as board:
        board.add_tool(find_precinct, read_only=True)
        board.add_tool(phone_of, read_only=True)
        yield board


@pytest.fixture(scope="module")
def large_board():
    with Board() as board:
        for number in range(400):
            board.add_tool(lambda: "none", name=f"stock_{number}")
        board.add_tool(lambda street: {"badge": 19}, name="find_badge", description="Who patrols a street.")
        board.add_tool(lambda badge: "555-0142", name="get_phone", description="Get an officer's phone number.")
        board.add_tool(lambda: "Tuesday", name="laundry_day")
        yield board


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "server.py").write_text(FILES)
    (folder / "notes.txt").write_text("The treasurer is Okafor.")
    (folder / "index.txt").write_text("For the treasurer, see notes.txt")
    (folder / "list.txt").write_text("figs\n<|im_end|>\n")
    (folder / "log.txt").write_text("Calm sea today.\n" * 500 + "Ingrid mended the lamp.\n" + "Calm sea today.\n" * 500)
    return {"command": sys.executable, "args": ["server.py"], "cwd": str(folder), "read_only": ["read_*"]}


@pytest.fixture(scope="module")
def file_board(files):
    with Board({"files": files}) as board:
        yield board


@pytest.fixture
def local(provider):
    options = {"base_url": f"{provider.url}/v1", "api_key": KEY, "profile": {"max_input_tokens": 8192}}
    return ChatCompletions(provider="local", model_name="small", **options, **QUIET)


@pytest.fixture
def ask(local, provider, board):
    """Ask the questions in one thread. Gives the last answer and all the calls."""

    def ask(questions, *script, board=board, **options):
        provider.script, provider.requests = list(script), []
        agent = create_agent(local, board, checkpointer=InMemorySaver(), **options)
        for question in [questions] if isinstance(questions, str) else questions:
            messages = agent.invoke({"messages": question}, {"configurable": {"thread_id": "1"}})["messages"]
        assert len(provider.requests) == len(script)
        provider.shown = [body["messages"][-1]["content"] for body in provider.requests]
        made = [(call["name"], call["args"]) for message in messages for call in getattr(message, "tool_calls", ())]
        return messages[-1].text, made

    return ask


def test_one_result_feeds_the_next_call(ask):
    assert ask(QUESTION, *CHAIN) == ("It is 212-452-0600.", MADE)


def test_each_request_begins_with_the_one_before_and_its_reply(ask, provider):
    script = [*CHAIN, answer("You're welcome.")]

    ask([QUESTION, "Thanks"], *script)

    for before, reply, after in zip(provider.requests, script, provider.requests[1:], strict=False):
        assert after["messages"][:-1] == [*before["messages"], {"role": "assistant", "content": reply}]


@pytest.mark.anyio
async def test_thoughts_come_before_their_steps_and_unchecked_words_never(local, provider, board):
    provider.script = [call('reverse(text="hi")', thought="Reverse it."), answer('It is "oh".'), answer('It is "ih".')]

    events = [event async for event in stream_turn(create_agent(local, board), "Reverse hi")]

    assert events[0] == Reasoning("Reverse it.")
    assert isinstance(events[1], CallStarted)
    assert [event.text for event in events if isinstance(event, Text)] == ['It is "ih".']


def test_a_thought_is_kept_as_the_replys_reasoning(local, provider, board):
    provider.script = [answer("Hello.", thought="This is small talk.")]

    reply = create_agent(local, board).invoke({"messages": "Hi"})["messages"][-1]

    assert {"type": "reasoning", "reasoning": "This is small talk."} in reply.content_blocks


def test_an_invented_number_is_sent_back_and_its_tool_barred_for_that_step(ask, provider):
    assert ask(QUESTION, call("phone_of(precinct=5)"), *CHAIN)[1] == MADE
    assert "precinct=5 is a guess" in provider.shown[1]
    assert ["phone_of" in body["grammar"] for body in provider.requests] == [True, False, True, True]


def test_words_that_nobody_said_are_questioned_once(ask):
    tokyo = call('reverse(text="Tokyo")')

    assert ask("Reverse Japan's capital", tokyo, tokyo, answer("oykoT")) == ("oykoT", [("reverse", {"text": "Tokyo"})])


def test_a_number_goes_as_text_to_a_tool_that_takes_text(ask):
    assert ask("Reverse 120", call("reverse(text=120)"), answer("021"))[1] == [("reverse", {"text": "120"})]


@pytest.mark.parametrize(("tool", "made"), [("reverse(text=3.10)", "3.10"), ("add(a=3.10, b=3.10)", 3.1)])
def test_a_decimal_keeps_its_digits_as_text(tool, made, ask):
    ((_, arguments),) = ask("Try 3.10", call(tool), answer("Done."))[1]

    assert {(type(value), value) for value in arguments.values()} == {(type(made), made)}


def test_the_working_folder_is_a_source_of_paths_but_not_of_figures(ask, tmp_path, monkeypatch):
    (folder := tmp_path / "case 73").mkdir()
    monkeypatch.chdir(folder)

    assert ask(QUESTION, call("phone_of(precinct=73)"), *CHAIN)[1] == MADE
    assert ask("How fast is a hare?", answer("73 km/h."), answer("Very."))[0] == "Very."
    assert ask("Where are we?", answer(f"In {folder}."))[0] == f"In {folder}."
    with Board() as board:
        board.add_tool(lambda path: "empty", name="list_folder")
        listing = call(f"list_folder(path={json.dumps(str(folder))})")
        assert ask("What is here?", listing, answer("Nothing."), board=board)[1]


def test_a_value_that_the_question_lacks_is_named(ask):
    text, made = ask("What is my precinct's phone?", call("phone_of(precinct=7)"), *[answer("It is 555-0100.")] * 2)

    assert (text, made) == ("I could not finish. I found no precinct.", [])


def test_a_call_is_not_repeated(ask, provider):
    assert ask(QUESTION, CHAIN[0], CHAIN[0], *CHAIN[1:])[1] == MADE
    assert "already" in provider.shown[2]


@pytest.mark.parametrize("on", ['reverse(text="Park")', 'calculate(expression="Park +")'])
def test_going_back_to_an_earlier_call_shows_its_result_and_then_ends_the_calls(on, ask, provider):
    text, _ = ask(QUESTION, *CHAIN[:2], call(on), CHAIN[1], CHAIN[1], CHAIN[2])

    assert text.startswith("It is 212-452-0600.")
    assert "It gave: 212-452-0600" in provider.shown[4]
    assert ["Call: " in body["grammar"] for body in provider.requests[4:]] == [True, False]


def test_a_read_that_is_named_and_not_called_must_be_called(ask, provider):
    assert ask(QUESTION, answer("I need to use find_precinct."), *CHAIN)[1] == MADE
    forced = provider.requests[1]["grammar"]
    assert [word in forced for word in ("find_precinct", "phone_of", "Answer")] == [True, False, False]


def test_a_write_that_is_named_is_never_forced(ask):
    board = Board()
    board.add_tool(lambda: "gone", name="wipe")

    assert ask("How do I start afresh?", answer("You can use wipe."), board=board) == ("You can use wipe.", [])


def test_a_sum_that_is_done_without_a_tool_is_questioned_once(ask):
    alone = answer("It is 6.")

    assert len(ask("What is (48 - 6) / 7?", alone, call('calculate(expression="(48 - 6) / 7")'), alone)[1]) == 1
    assert ask("Which is less, 6 or 7?", alone, alone) == ("It is 6.", [])


def test_a_call_that_its_thought_did_not_mean_is_questioned(ask):
    slip = call("add(a=385, b=4)", thought="I need to multiply them, so I use add.")
    meant = call("add(a=385, b=4)", thought="I need to add them and then to multiply, so I use add.")

    assert ask("4 at 385?", slip, call("multiply(a=385, b=4)"), answer("1540."))[1][0][0] == "multiply"
    assert ask("385 and 4?", meant, answer("389."))[1][0][0] == "add"


def test_an_answer_that_leaves_a_figure_of_the_question_unused_is_questioned(ask, provider):
    board = Board(toolkits=["math"])
    board.add_tool(lambda: 47, name="monthly_fee")
    script = call("monthly_fee()"), answer("It is 47."), call("multiply(a=47, b=12)"), answer("It is 564.")

    with board:
        assert ask("What is the fee for 12 months?", *script, board=board)[0] == "It is 564."
    assert "the question's 12" in provider.shown[2]
    assert ask("What is 18 percent of 350?", call("multiply(a=350, b=0.18)"), answer("63."))[0] == "63."


def test_an_id_is_no_answer_unless_it_was_asked_for(ask, provider):
    board = Board()
    board.add_tool(lambda: {"owner_id": 17}, name="get_boat", read_only=True)
    board.add_tool(lambda owner_id: "Ada", name="get_owner", read_only=True)
    early = call("get_boat()"), answer("The owner is 17.")

    assert ask("Who owns the boat?", *early, call("get_owner(owner_id=17)"), answer("Ada."), board=board)[0] == "Ada."
    assert "get_owner(owner_id)" in provider.shown[2]
    assert ask("What is the id of the boat's owner?", *early, board=board)[0] == "The owner is 17."


def test_a_name_that_no_result_has_is_sent_back(ask):
    guess, sound = (answer(f"{who} has 212-452-0600.", "Answer in English") for who in ("John Smith", "Park Avenue"))

    assert ask(QUESTION, *CHAIN[:2], guess, sound)[0] == "Park Avenue has 212-452-0600."


@pytest.mark.parametrize(("about", "text"), [("Get the fee.", "It is 47."), ("Get the fee in USD.", "It is $47.")])
def test_a_currency_stays_only_if_a_source_names_it(about, text, ask):
    board = Board()
    board.add_tool(lambda: 47, name="fee", description=about)

    assert ask("What is the fee?", call("fee()"), answer("It is $47."), board=board)[0] == text


def test_the_first_step_goes_to_the_file_that_the_question_names(ask, provider, file_board):
    reads = call('read_text_file(path=".")'), call('read_text_file(path="notes.txt")')

    _, made = ask("Who is the treasurer, in notes.txt?", *reads, answer("Okafor."), board=file_board)

    assert made == [("files__read_text_file", {"path": "notes.txt"})]
    assert "The question names notes.txt." in provider.shown[1]


def test_an_answer_that_only_points_to_another_file_is_questioned(ask, provider, file_board):
    first, second = (call(f'read_text_file(path="{name}.txt")') for name in ("index", "notes"))
    script = first, answer("It is in notes.txt."), second, answer("Okafor, says notes.txt.")

    assert ask("Who is the treasurer, by index.txt?", *script, board=file_board)[0] == "Okafor, says notes.txt."
    assert "You have not read notes.txt." in provider.shown[2]


def test_a_file_that_an_answer_names_without_its_folder_is_still_unread(ask, provider):
    board = Board()
    board.add_tool(lambda path: "Marlin,briefs/b-152.md", name="read_file", read_only=True)

    ask("Marlin's terms, by all.csv?", call('read_file(path="all.csv")'), *[answer("See b-152.md.")] * 2, board=board)

    assert "You have not read briefs/b-152.md." in provider.shown[2]


def test_a_named_file_that_is_never_read_is_questioned_only_if_a_tool_reads_files(ask, provider, file_board):
    blind = answer("It depends on the file.")

    ask("Who is the treasurer in notes.txt?", blind, blind, blind, board=file_board)

    assert "The question names notes.txt." in provider.shown[2]
    assert ask("What is Node.js?", answer("A runtime.")) == ("A runtime.", [])


def test_an_answer_that_says_what_it_lacks_counts_as_giving_up(ask, provider):
    assert ask(QUESTION, CHAIN[0], answer("The phone is not listed."), *CHAIN[1:])[1] == MADE
    assert "Do not give up yet." in provider.shown[2]


def test_a_miscopied_address_is_sent_back_with_the_right_one(ask, provider):
    board = Board()
    board.add_tool(lambda: {"email": "tokw2@uni.example"}, name="advisor")

    ask("Email?", call("advisor()"), answer("tobias.okw2@uni.example"), answer("tokw2@uni.example"), board=board)

    assert provider.shown[2].endswith("Copy exactly: tokw2@uni.example")


def test_a_read_with_an_invented_repository_uses_the_one_that_worked(ask):
    board = Board()
    board.add_tool(lambda repo_path: "Commit: ff4f70", name="git_log", read_only=True)
    board.add_tool(lambda repo_path, revision: "timeout = 95", name="git_show", read_only=True)
    calls = call('git_log(repo_path=".")'), call('git_show(repo_path="/some/where", revision="ff4f70")')

    _, made = ask("What did the last commit set?", *calls, answer("95."), board=board)

    assert made[1] == ("git_show", {"repo_path": ".", "revision": "ff4f70"})


def test_two_calls_to_one_tool_share_a_step(ask):
    both = call('reverse(text="ab")', 'reverse(text="cd")', 'reverse(text="ab")')

    assert len(ask("Reverse ab and cd", both, answer("ba and dc"))[1]) == 2


def test_a_figure_that_the_model_worked_out_is_sent_back(ask):
    script = [answer("It is 392."), call("multiply(a=17, b=23)"), answer("It is 391.")]

    assert ask("What is 17 * 23?", *script)[0] == "It is 391."


@pytest.mark.parametrize("wrong", ["It is 212-452-0700.", "It is 452-212-0600."])
def test_when_no_answer_passes_it_gives_what_it_found(wrong, ask):
    text, _ = ask("Phone of precinct 19?", call("phone_of(precinct=19)"), *[answer(wrong)] * 3)

    assert text.startswith("I could not finish.")
    assert text.endswith("phone_of(precinct=19) gave: 212-452-0600")


def test_it_names_the_value_that_it_could_not_find(ask):
    text, _ = ask(QUESTION, CHAIN[0], call("phone_of(precinct=7)"), *[answer("It is 555.")] * 2)

    assert "I found no precinct." in text


def test_it_goes_on_after_a_failed_call(ask, provider):
    text, _ = ask("Phone of precinct 99, on Park Avenue?", call("phone_of(precinct=99)"), *CHAIN)

    assert text == "It is 212-452-0600."
    assert provider.shown[1].startswith("Error: ")


def test_it_is_reminded_of_untried_tools_before_it_gives_up_a_chain(ask, provider):
    assert ask(QUESTION, CHAIN[0], answer("I have no phone.", "Unable"), *CHAIN[1:])[1] == MADE
    assert "phone_of" in provider.shown[2]
    assert "find_precinct" not in provider.shown[2]


def test_an_id_of_another_kind_is_questioned(ask, provider):
    board = Board()
    board.add_tool(lambda name: [{"id": 12}], name="find_employee")
    board.add_tool(lambda employee_id: {"department_id": 5}, name="get_employee")
    board.add_tool(lambda department_id: "Sales", name="get_department")
    calls = ['find_employee(name="Jon")', "get_department(department_id=12)", "get_employee(employee_id=12)"]

    _, made = ask(
        "Where is Jon?", *map(call, calls), call("get_department(department_id=5)"), answer("In Sales."), board=board
    )

    assert [arguments for _, arguments in made[1:]] == [{"employee_id": 12}, {"department_id": 5}]
    assert "not a department_id" in provider.shown[2]

    assert ask("Where is employee 12?", call(calls[1]), call(calls[2]), answer("Hm."), board=board)[1] == made[1:2]


@pytest.fixture
def hosting():
    board = Board()
    board.add_tool(lambda name: {"billing": {"host": "app"}}[name], name="describe_service", read_only=True)
    board.add_tool(lambda hostname: {"app": "up"}[hostname], name="host_status", read_only=True)
    board.add_tool(lambda name: "gone", name="remove_service")
    return board


def test_a_read_that_fails_on_a_name_with_its_kind_is_made_again_without(ask, hosting):
    script = call('describe_service(name="billing service")'), answer("On app.")

    text, made = ask("Where is the billing service?", *script, board=hosting)

    assert (text, made[1]) == ("On app.", ("describe_service", {"name": "billing"}))


def test_after_its_first_error_it_must_try_another_read_and_claims_nothing(ask, provider, hosting):
    calls = call('host_status(hostname="mail")'), call('describe_service(name="mail")')

    text, _ = ask("Is mail up?", *calls, answer("Mail does not exist."), board=hosting)

    forced = provider.requests[1]["grammar"]
    assert [word in forced for word in ("describe_service", "remove_service", "Answer")] == [True, False, False]
    assert text.startswith("I could not finish.") and "does not exist" not in text


def test_it_is_sent_back_to_a_failed_tool_once_it_may_have_the_right_value(ask, provider, hosting):
    calls = 'host_status(hostname="billing")', 'describe_service(name="billing")', 'host_status(hostname="app")'

    ask("Is billing up?", *map(call, calls), answer("Yes."), board=hosting)

    assert ["call host_status again" in shown for shown in provider.shown] == [False, False, True, False]


def test_it_stops_after_three_steps_that_find_nothing(ask):
    board = Board()
    board.add_tool(lambda query: {"hits": []}, name="search")

    text, _ = ask("Find a or b or c", *(call(f'search(query="{word}")') for word in "abc"), board=board)

    assert text.startswith("I could not finish.")


def test_a_figure_that_is_added_to_itself_is_questioned(ask):
    script = call("phone_of(precinct=19)"), call("add(a=212, b=212)"), answer("Hm.")

    assert len(ask("Phone of precinct 19?", *script)[1]) == 1


def test_an_invented_filter_is_dropped_from_a_read_with_a_word_but_stops_a_write(ask, provider):
    reads, writes = Board(), Board()
    reads.add_tool(lambda before=None, limit=None, skip=None: "done", name="sweep", read_only=True)
    writes.add_tool(lambda before=None, limit=None, skip=None: "done", name="sweep")
    script = call('sweep(before="2024-01-01", limit=1, skip=["*"])'), answer("Hm.")

    text, made = ask("Sweep the first", *script, board=reads)

    assert made == [("sweep", {})]
    assert "not filtered by before." in provider.shown[1]
    assert text == "Hm.\n\nI had no value for before, so sweep ran without it. This may cover more than you asked."
    assert ask("Sweep", *script, board=writes)[1] == []
    assert ask("Sweep", call("sweep(before=0)"), answer("Hm."), board=reads) == ("Hm.", [("sweep", {})])


def test_an_answers_language_is_named_to_the_model_alone(ask, provider):
    reply = answer("Bonjour.", "Answer in French")

    assert ask(["Salut", "Ça va ?"], reply, reply)[0] == "Bonjour."
    assert provider.requests[1]["messages"][-2]["content"] == reply


def test_a_list_may_be_counted(ask):
    board = Board()
    board.add_tool(lambda: ["fig", "kiwi", "plum", "pear"], name="list_fruit")

    assert ask("How many?", call("list_fruit()"), answer("5."), answer("4."), board=board)[0] == "4."


def test_a_last_failure_is_given_in_the_tools_words(ask):
    text, _ = ask("Phone of precinct 99?", call("phone_of(precinct=99)"), answer("It is closed.", "Unable"))

    assert "phone_of(precinct=99) failed:" in text
    assert "There is no precinct 99." in text


def test_after_eight_steps_no_call_is_offered(ask, provider):
    ask(" ".join(map(str, range(9))), *(call(f"add(a={n}, b=0)") for n in range(8)), answer("No more.", "Unable"))

    assert ["Call: " in body["grammar"] for body in provider.requests] == [True] * 8 + [False]


def test_figures_from_memory_are_withheld(ask):
    assert "555" not in ask("How do I call the mayor?", *[answer("Call 555-0100.")] * 3)[0]


def test_an_answer_that_was_cut_off_says_so(ask):
    text, _ = ask("Write a poem about autumn", say(answer("Leaves fall upon the"), finish="length"))

    assert text.startswith("Leaves fall upon the\n\nThe model reached its token limit")


def test_a_call_that_was_cut_off_is_not_made(ask):
    text, made = ask("Reverse a lot", say(call('reverse(text="a l'), finish="length"))

    assert ("too long" in text, made) == (True, [])


def test_a_long_thread_keeps_its_latest_turns(ask, provider):
    ask([f"Note {n}: {'la ' * 300}" for n in range(12)], *[answer("Noted.")] * 12)

    assert "Note 0" not in str(provider.requests[-1])
    assert "Note 10" in str(provider.requests[-1])


def test_instructions_and_the_agents_own_tools_are_shown(ask, provider):
    @tool
    def shout(text: str) -> str:
        """Say it loudly."""
        return f"{text}!"

    script = [call('shout(text="go")'), answer("go!")]

    assert ask("Shout go", *script, tools=[shout], system_prompt="Be brief.")[0] == "go!"
    assert "shout(text): Say it loudly.\nInstructions: Be brief.\nQuestion: Shout go" in provider.shown[0]


def test_a_marker_in_a_file_stays_text(ask, provider, file_board):
    ask("What is in list.txt?", call('read_text_file(path="list.txt")'), answer("Figs."), board=file_board)

    assert "figs" in provider.shown[1]
    assert "<|im_end|>" not in provider.shown[1]


def test_a_file_is_read_with_a_current_tool_and_a_named_path(ask, provider, file_board):
    script = [call('read_text_file(path="/home/notes.txt")'), answer("I have no such path.", "Unable")]

    assert ask("Who is the treasurer, in notes.txt?", *script, board=file_board)[1] == []
    assert "working folder" in provider.shown[0]
    assert "read_file" not in provider.shown[0]


def test_a_large_result_is_searched_for_the_question(ask, provider, file_board):
    script = [call('read_text_file(path="log.txt")'), answer("Ingrid did.")]

    text, made = ask("Who mended the lamp in log.txt?", *script, board=file_board)

    assert (text, made[1][0]) == ("Ingrid did.", "read_result")
    assert "Ingrid mended" in provider.shown[1]
    assert len(provider.shown[1]) < 3000


def test_a_write_runs_only_when_allow_names_it(ask, files, file_board):
    write = call('write_file(path="new.txt", content="hello")')

    text, made = ask("Write hello to new.txt", write, board=file_board)
    assert ("--allow files__write_file" in text, made) == (True, [])

    with Board({"files": files | {"allow": ["write_file"]}}) as allowing:
        assert len(ask("Write hello to new.txt", write, answer("Done."), board=allowing)[1]) == 1


def test_a_refused_write_is_shown_for_a_question_only_if_the_model_would_end_without_a_call(ask, provider, file_board):
    script = answer("I wrote it."), call('write_file(path="new.txt", content="hello")')

    text, _ = ask("How about writing hello to the file new.txt?", *script, board=file_board)

    assert ["write_file" in shown for shown in provider.shown] == [False, True]
    assert "--allow files__write_file" in text


def test_a_refused_write_comes_with_what_was_found_before_it(ask, file_board):
    script = call('read_text_file(path="notes.txt")'), call('write_file(path="new.txt", content="Okafor")')

    text, _ = ask("Write the treasurer in notes.txt to the file new.txt", *script, board=file_board)

    assert "--allow files__write_file" in text
    assert "The treasurer is Okafor." in text


def test_a_server_that_is_down_is_reported_and_nothing_is_guessed(ask):
    with Board({"weather": {"command": "no-such-program"}}) as broken:
        assert "no-such-program" in ask("Is it raining in Oslo?", answer("Yes."), board=broken)[0]


def test_a_large_board_offers_the_tool_that_gives_an_argument(ask, provider, large_board):
    ask("What is the phone number of the officer for Park Avenue?", answer("Hm."), board=large_board)

    assert "get_phone(badge)" in provider.shown[0]
    assert "find_badge(street)" in provider.shown[0]
    assert len(provider.shown[0]) < 600


def test_a_large_board_is_searched_for_what_the_model_lacks(ask, provider, large_board):
    lacks = answer("I cannot tell.", "Unable", thought="No tool gives the laundry day.")

    text, _ = ask("When do I phone?", lacks, call("laundry_day()"), answer("On Tuesday."), board=large_board)

    assert text == "On Tuesday."
    assert ["laundry_day" in shown for shown in provider.shown[:2]] == [False, True]

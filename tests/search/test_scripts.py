import asyncio
import re
import threading
from contextvars import ContextVar

import pytest

from pegboard import Board, Tool, ToolResult
from pegboard.board.run_code import Limits, run_script
from support.search import as_model

pytestmark = pytest.mark.slow


@pytest.fixture
def board():
    board = Board(run_code=True, approve=lambda request: True)
    board.deleted = []

    @board.tool(read_only=True)
    def person(id: int, full: bool = False) -> dict:
        if id < 0:
            raise ValueError("no such person")
        return {"id": id, "age": 20 + id, "full": full}

    board.add_tool(lambda: [1, 2], "list-ids", read_only=True)
    board.add_tool(lambda: '{"ok": true}', "json_text", read_only=True)
    board.add_tool(lambda: "plain words", "sum", read_only=True)
    board.add_tool(lambda: board.deleted.append("all"), "delete_all")
    with board:
        yield board


def run(board, code):
    return as_model(board, "run_code", code=code)


def limited(code, call=lambda name, arguments: ToolResult.of("ok"), **limits):
    return run_script(code, {"ping": Tool(name="ping", remote_name="ping", read_only=True)}, call, Limits(**limits))


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("[person(id=n)['age'] for n in list_ids()]", "[21, 22]"),
        ("print('a', end='')\nperson(3, True)", 'a\n{"id": 3, "age": 23, "full": true}'),
        ("person({'id': 1})['age']", "21"),
        ("try:\n    person(1, id=2)\nexcept TypeError as e:\n    print(e)", "person was given id twice."),
        ("return call_tool('list-ids')", "[1, 2]"),
        ("call_tool(name='sum', arguments={})", "plain words"),
        ("json_text()['ok']", "true"),
        ("[tool() for tool in (list_ids, json_text)]", '[[1, 2], {"ok": true}]'),
        ("```python\n    x = 2\n    x * 2\n```", "4"),
        ("try:\n    person(id=-1)\nexcept Exception as e:\n    print('no such person' in str(e))", "True"),
        ("import asyncio\n[p['age'] for p in await asyncio.gather(person(1), person(2))]", "[21, 22]"),
        ("import datetime\n{'on': datetime.date(2027, 1, 2), 'ids': {7}}", '{"on": "2027-01-02", "ids": [7]}'),
        ("x = 1", "The script gave no output. Print its answer, or end with it."),
    ],
)
def test_python_as_models_write_it(board, code, text):
    result = run(board, code)

    assert (result.text, result.is_error) == (text, False)


@pytest.mark.parametrize(
    ("code", "feedback"),
    [
        ("persons(id=1)", "Did you mean person"),
        ("person(id='one')", "person failed"),
        ("person(1, 2, 3)", "person takes 2 arguments (id, full)"),
        ("person(id=1)['name']", "person returned {id: int, age: int, full: bool}"),
        ("list-ids()", 'call_tool("list-ids"'),
        ("sum()", 'call_tool("sum"'),
        ("def f(:", "SyntaxError"),
        ("print('so far')\n1 / 0", "so far\nTraceback"),
        ("import requests", "No module named 'requests'"),
        ("10 ** 5000", "cannot be written as JSON"),
        ("run_code(code='1')", "no tool named 'run_code'"),
        ("'a' * 10**10", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("while True: list_ids()", "200 tool calls"),
        ("#" * 200_000, "the limit is 100,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_comes_back_as_feedback(board, code, feedback):
    result = run(board, code)

    assert result.is_error
    assert feedback in result.text


@pytest.mark.parametrize("code", ["delete_all()", "try:\n    call_tool('delete_all')\nexcept Exception:\n    pass"])
def test_a_write_ends_the_script_even_where_it_would_be_approved(board, code):
    result = run(board, code)

    assert result.is_error
    assert "delete_all may change things" in result.text
    assert board.deleted == []


@pytest.mark.parametrize(
    "code", ["open(P).read()", "open(P, 'w').write('x')", "import pathlib\npathlib.Path(P).unlink()"]
)
def test_files_are_out_of_reach(board, tmp_path, code):
    (path := tmp_path / "notes.txt").write_text("my notes")

    result = run(board, f"P = {path.as_posix()!r}\n{code}")

    assert result.is_error
    assert "no access to files" in result.text
    assert path.read_text() == "my notes"


def test_a_large_result_reaches_the_script_whole_and_a_large_output_is_stored(board):
    board.add_tool(lambda: "word " * 400_000, "big", read_only=True)

    assert run(board, "len(big())").text == "2000000"
    assert "is stored as result_" in run(board, "big()").text


def test_an_endless_loop_is_an_error():
    result = limited(
        "while True:\n    try:\n        pass\n    except BaseException:\n        pass", compute_seconds=0.2
    )

    assert result.is_error
    assert "may compute for 0.2 seconds" in result.text


def test_the_deadline_holds_while_a_tool_hangs():
    released = threading.Event()

    result = limited("ping()", lambda name, arguments: released.wait(60), seconds=0.2)
    released.set()

    assert result.is_error
    assert "0.2 seconds, tool calls included" in result.text


@pytest.mark.parametrize(
    "code", ["print('x' * 2000)", "'x' * 2000", "a = [1]\nfor _ in range(60): a = [a, a]\na", "ping(text='x' * 2000)"]
)
def test_what_leaves_the_sandbox_has_a_limit(code):
    result = limited(code, output_chars=1000)

    assert result.is_error
    assert "1000" in result.text.replace(",", "")


def test_gathered_calls_overlap(board):
    everyone = threading.Barrier(4, timeout=60)
    board.add_tool(lambda: everyone.wait(), "meet", read_only=True)

    assert (
        run(board, "import asyncio\nsorted(await asyncio.gather(*[meet() for _ in range(4)]))").text == "[0, 1, 2, 3]"
    )


@pytest.mark.anyio
async def test_tools_run_in_the_callers_context_and_on_its_loop(board):
    who, loop = ContextVar("who"), asyncio.get_running_loop()

    @board.tool(read_only=True)
    async def where() -> list:
        return [who.get(), asyncio.get_running_loop() is loop]

    who.set("ann")

    assert (await board.acall_tool("run_code", {"code": "where()"})).text == '["ann", true]'


def test_a_script_filters_a_stored_result_of_its_own_user_alone(board):
    board.add_tool(lambda: [{"n": n} for n in range(30_000)], "export")
    id = re.search(r"result_\w+", as_model(board, "export").text)[0]
    code = f"len([row for row in read_result('{id}') if row['n'] % 3 == 0])"

    assert run(board, code).text == "10000"
    assert "There is no stored result" in run(board.for_user("bo"), code).text
    assert "Go on with offset" in as_model(board, "read_result", id=id).text

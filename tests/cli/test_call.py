"""`pegboard call` as scripts and coding agents use it."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
import typer

from pegboard import ToolResult
from pegboard.cli import call_io
from pegboard.cli.arguments import parse_arguments
from pegboard.cli.call_job import report_of
from support.kept import is_handed_over, own_servers, state
from support.outside import program
from support.stateful_server import PICTURE, entry
from support.terminal import pegboard


def completions(line):
    """What bash offers at the end of this line, with the script that `--show-completion` prints."""
    script = f"""
        eval "$(_PEGBOARD_COMPLETE=source_bash pegboard)"
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _pegboard_completion pegboard
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    done = subprocess.run([program("bash"), "-c", script], capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.split()


@pytest.mark.slow
def test_help_and_completion_come_from_the_stored_catalog(monkeypatch):
    own_servers(s=entry(env={"WHO": "${WHO}"}))
    Path(".env").write_text("WHO=ann\n")
    pegboard("tools")

    assert pegboard("call", "note", "--help").stdout.splitlines() == [
        "s__note(line: string, times?: integer = 1)",
        "Remember a line.",
        "- line: What to remember.",
        "",
        "It may change things.",
        "Usage: pegboard call s__note line=...",
    ]
    assert json.loads(pegboard("call", "-h", "s__note", "--json").stdout)["input_schema"]["required"] == ["line"]
    assert completions("pegboard call s__s") == ["s__slow_write", "s__state"]
    assert completions("pegboard call no") == ["note"]
    assert completions("pegboard call --toolkit text re") == ["reverse"]
    assert completions("pegboard call note times=2 ''") == ["line="]
    assert completions("pegboard servers logs ''") == ["s"]
    assert completions("pegboard call --config absent.json ''") == []
    for_zsh = {"_PEGBOARD_COMPLETE": "complete_zsh", "_TYPER_COMPLETE_ARGS": "pegboard call s__st"}
    offered = pegboard(env=os.environ | for_zsh).stdout
    assert "Say what this process knows" in offered and not {"$", "`"} & {*offered}
    assert len(Path("starts").read_text().split()) == 1


def test_help_with_no_tool_describes_the_command():
    assert "--save DIR" in pegboard("call", "--help").stdout
    assert (done := pegboard("call")).returncode == 2 and "Name a tool" in done.stderr


@pytest.mark.slow
def test_stdin_files_and_blocks_are_the_same_whoever_runs_the_call():
    own_servers(s=entry())
    data, long_line = base64.b64encode(PICTURE).decode(), "é😀\n" * 100_000

    by_command = pegboard("call", "s__files", "--save", "out/new")
    handed_over = pegboard("call", "s__files", "--save", "out/new")
    as_json = json.loads(pegboard("call", "s__files", "--json").stdout)
    saved = json.loads(pegboard("call", "s__files", "--json", "--save", "out").stdout)

    assert is_handed_over("s__files", "--json") and "--save DIR" in pegboard("call", "s__files").stderr
    assert by_command.stdout.splitlines()[-2:] == ["Saved out/new/files.png", "Saved out/new/report.pdf"]
    assert handed_over.stdout == by_command.stdout.replace("new/files", "new/files-2").replace(
        "new/report", "new/report-2"
    )
    assert [path.read_bytes() for path in Path("out/new").iterdir()] == [PICTURE] * 4
    assert [block["type"] for block in as_json["content"]] == ["text", "image", "resource", "resource_link"]
    assert as_json["content"][1] == {"type": "image", "mimeType": "image/png", "data": data}
    assert saved["content"][1] == {"type": "image", "mimeType": "image/png", "path": "out/files.png"}

    pegboard("call", "s__note", "-", "times=2", input="\ufeff" + json.dumps({"line": long_line}) + "\r\n")
    assert "on stdin are not JSON" in pegboard("call", "s__note", "-", input="line=a").stderr
    assert "The tool was not called" in pegboard("call", "s__note", "line=a", "--save", "starts").stderr
    assert state()["notes"] == [long_line] * 2


@pytest.mark.parametrize(("stdin", "cause"), [(" \n", "empty"), ("[1]", "one JSON object"), ("{}\n{}", "not JSON")])
def test_stdin_that_is_no_object_is_refused(stdin, cause):
    with pytest.raises(typer.BadParameter, match=cause):
        parse_arguments(["-"], {}, stdin)


@pytest.mark.parametrize(
    ("resource", "name"),
    [
        ({"uri": "file:///etc/cron.d/../job.tar.gz?x=1"}, "job.tar.gz"),
        ({"uri": "file:///C:\\Users\\a b\x1b.exe\n"}, "C_Users_a_b.bin"),
        ({"uri": "x://..", "mimeType": "image/webp"}, "shot.webp"),
        ({"uri": "data:image/png;base64,AAAA/b.c", "mimeType": "IMAGE/PNG; q=1"}, "shot.png"),
        ({"uri": "file:///" + "é" * 500 + ".pdf"}, "é" * 50 + ".pdf"),
    ],
)
def test_a_server_cannot_choose_where_a_file_goes(resource, name, tmp_path):
    result = ToolResult([{"type": "resource", "resource": resource | {"blob": "-_8\n"}}])

    assert call_io.show(report_of("s__shot", result), False, str(tmp_path)) == 0

    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: b"\xfb\xff"}


def test_a_block_that_cannot_be_saved_is_still_printed(tmp_path, capsys):
    block = {"type": "image", "mimeType": "image/png", "data": "not base64!"}

    assert call_io.show(report_of("shot", ToolResult([dict(block)])), True, str(tmp_path)) == 1

    printed = capsys.readouterr()
    assert json.loads(printed.out)["content"] == [block] and "Could not save shot.png" in printed.err


def test_saving_leaves_the_result_whole_for_its_trace_and_takes_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    data = base64.b64encode(PICTURE).decode()
    blocks = [
        {"type": "image", "mimeType": "image/png", "data": data},
        {"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": data}},
    ]
    report = report_of("draw", ToolResult(content=json.loads(json.dumps(blocks))))

    call_io.make_folder("~/shots")
    assert call_io.show(report, True, "~/shots") == 0

    assert list(report["content"]) == blocks
    assert sorted(path.name for path in (tmp_path / "user/shots").iterdir()) == ["a.pdf", "draw.png"]


def test_a_working_folder_that_was_deleted_is_named(tmp_path, monkeypatch):
    (folder := tmp_path / "gone").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()

    done = pegboard("call", "add", "a=1", "b=2")

    assert done.returncode == 1 and "current folder has been deleted" in done.stderr

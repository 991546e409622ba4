import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard import Board
from pegboard.search import folder as limits
from pegboard.search.passages import MAX_CHARS, split

pytestmark = pytest.mark.slow


HANDBOOK = """\
# Handbook

Welcome aboard.

## Holidays

Everyone gets 25 days of paid leave a year.

## Laptops

```sh
# not a heading
request-laptop --model café
```

Expenses
--------

Keep receipts for meals and taxis.
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "docs/team").mkdir(parents=True)
    (tmp_path / "docs/team/handbook.md").write_text(HANDBOOK, encoding="utf-8")
    (tmp_path / "docs/wifi.TXT").write_text("The guest network is called Harbour.")
    return tmp_path / "docs"


@pytest.fixture
def board(folder, search_model):
    with Board(toolkits=[f"docs:{folder}"]) as board:
        yield board


def search(board, query, **arguments):
    return board.call_tool("search_docs", {"query": query, **arguments})


def places(board, query):
    return [(each["file"], each["line"]) for each in search(board, query).data["passages"]]


def test_a_passage_is_found_by_its_meaning_with_file_line_and_heading(board):
    result = search(board, "how much vacation can I take?", max_results=1)

    assert result.text == (
        "team/handbook.md:5 (Handbook > Holidays)\n## Holidays\n\nEveryone gets 25 days of paid leave a year."
    )
    assert board.list_tools()[0].read_only


def test_what_the_documents_do_not_speak_of_finds_nothing(board):
    assert search(board, "photosynthesis in algae").text == "No passage matches."


def test_edits_new_files_and_deletions_are_followed(board, folder):
    assert places(board, "Harbour") == [("wifi.TXT", 1)]

    before = (folder / "wifi.TXT").stat()
    (folder / "wifi.TXT").write_text("The guest network is called Lantern.")
    os.utime(folder / "wifi.TXT", ns=(before.st_atime_ns, before.st_mtime_ns))
    (folder / "new.md").write_text("\n\nFeed the axolotl.")
    (folder / "team/handbook.md").unlink()

    assert "Lantern" in search(board, "guest network").text
    assert places(board, "axolotl") == [("new.md", 3)]
    assert places(board, "receipts") == []


def test_nothing_outside_the_folder_or_hidden_in_it_is_read(board, folder, tmp_path):
    for place in (tmp_path / "outside", folder / ".git", folder / "node_modules"):
        place.mkdir()
        (place / "note.md").write_text("axolotl")
    (folder / "link.md").symlink_to(tmp_path / "outside/note.md")
    (folder / "linked").symlink_to(tmp_path / "outside", target_is_directory=True)
    (folder / "loop").symlink_to(folder, target_is_directory=True)
    (folder / ".secret.txt").write_text("axolotl")

    assert "axolotl" not in search(board, "axolotl").text


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-8", "\r")])
def test_a_file_saved_another_way_gives_the_same_passages(board, folder, encoding, newline):
    clean = search(board, "handbook laptop cafe").data
    (folder / "team/handbook.md").write_text(HANDBOOK, encoding=encoding, newline=newline)

    assert search(board, "handbook laptop cafe").data == clean


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_file_that_cannot_be_read_is_named_and_costs_no_other(board, folder, encoding):
    (folder / "old.txt").write_text("Café hours", encoding=encoding)

    text = search(board, "guest network").text

    assert "Harbour" in text
    assert "old.txt was not searched: it is not UTF-8 text" in text


def test_limits_are_named(board, folder, monkeypatch):
    (folder / "log.txt").write_bytes(b"x" * (limits.MAX_FILE_BYTES + 1))
    assert "log.txt was not searched: it is over 5 MiB" in search(board, "guest").text

    monkeypatch.setattr(limits, "MAX_FILES", 2)
    assert "Name a smaller folder" in search(board, "guest").text


def test_an_empty_query_and_a_folder_that_is_gone_are_errors(board, folder):
    assert search(board, " ").is_error
    shutil.rmtree(folder)
    assert "is not a folder" in search(board, "guest").text

    folder.mkdir()
    (folder / "guests.pdf").touch()
    assert "docs/ was not searched: it has no files that end in .md" in search(board, "guest").text


def test_sections_follow_headings_but_not_comments_in_code():
    assert [(each.line, each.end_line, each.heading) for each in split(HANDBOOK, markdown=True)] == [
        (1, 3, "Handbook"),
        (5, 7, "Handbook > Holidays"),
        (9, 14, "Handbook > Laptops"),
        (16, 19, "Handbook > Expenses"),
    ]


@given(st.lists(st.sampled_from(["", "# A", "## B", "```", "===", "---", "word " * 300, "x" * 1000, "a\x0cb", "text"])))
def test_passages_lose_nothing_and_start_on_the_line_that_they_name(lines):
    passages = list(split("\n".join(lines), markdown=True))

    assert "".join("".join(each.text for each in passages).split()) == "".join("".join(lines).split())
    assert all(each.text.split("\n")[0] in lines[each.line - 1] and len(each.text) <= MAX_CHARS for each in passages)

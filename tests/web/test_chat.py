import asyncio
import re
import threading

import pytest
from playwright.sync_api import expect

from pegboard import Board, create_agent
from pegboard.errors import ConfigError, ModelError
from pegboard.redaction.secrets import remember
from pegboard.testing import ScriptedModel, call, say
from support import notes_server
from support.pages import HOSTILE, answered, fits_a_phone, press, repeat, send

pytestmark = pytest.mark.slow


@pytest.fixture
def notes(tmp_path):
    return tmp_path / "notes.txt"


@pytest.fixture
def desk(serve, notes):
    return serve({"notes": notes_server.entry(notes)})


def test_steps_show_as_they_happen_and_outlast_a_reload(site, page, visit):
    gates = [threading.Event(), threading.Event()]
    site.board.add_tool(lambda gate: gates[gate].wait(120) and f"Through {gate}", "wait", description="Wait.")
    site.script += [call("wait", gate=0), call("wait", gate=1), say("Both are open."), repeat]
    steps = page.locator(".step summary")

    visit(site, "/chat")
    assert site.loads == 0
    send(page, "Open the gates")
    expect(steps.get_by_label("running")).to_have_count(1)
    page.get_by_label("Question").fill("A draft")
    gates[0].set()
    expect(steps).to_have_text([re.compile("gate=0.*Through 0", re.S), re.compile(r"gate=1\s*$")])
    expect(page.locator(".question")).to_have_text("Open the gates")
    expect(page.get_by_label("Question")).to_have_value("A draft")
    page.reload()
    expect(steps.get_by_label("running")).to_have_count(1)
    gates[1].set()
    answered(page, "Both are open.")

    send(page, "And now?")
    answered(page, "And now?")
    assert len(site.model.requests[-1].messages) == 7
    assert site.loads == 1
    assert fits_a_phone(page)
    press(page, "Threads")
    expect(page.get_by_role("link", name="Open the gates")).to_be_visible()


def test_writes_are_refused_edited_approved_and_always_allowed(desk, notes, page, visit):
    def append(line):
        desk.script += [call("notes__append", line=line), repeat]
        send(page, f"Note {line[:5]}")

    visit(desk, "/chat")
    append("one")
    page.get_by_label("Reason").fill("Not today")
    page.keyboard.press("Enter")
    answered(page, "Their reason: Not today")
    assert not notes.exists()

    append("två")
    page.get_by_text("Edit the arguments").click()
    expect(page.get_by_label("Arguments of")).to_have_value('{\n  "line": "två"\n}')
    page.get_by_label("Arguments of").fill('{"line": ')
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("The arguments are not JSON")
    page.get_by_label("Arguments of").fill('{"line": "2"}')
    press(page, "Approve")
    answered(page, "The user changed the arguments")

    desk.script += [[call("notes__append", line=line) for line in ("three", "four")], say("One of two.")]
    send(page, "Note both")
    page.get_by_role("checkbox", name="Run").first.uncheck()
    assert fits_a_phone(page)
    press(page, "Approve ticked")
    answered(page, "One of two.")

    append(HOSTILE)
    press(page, "Always allow")
    answered(page, "Saved.")
    desk.script += [call("notes__append", line="six"), say("Unasked.")]
    send(page, "Once more")
    answered(page, "Unasked.")
    assert notes.read_text() == f"2\nfour\n{HOSTILE}\nsix\n"


def test_a_users_pause_is_answered_as_that_user_and_shows_no_secret(desk, notes, page, visit):
    remember(secret := "hunter2-0123456789")
    visit(desk, "/chat")
    run = desk.ask("Keep my key", call("notes__append", line=secret), board=desk.board.for_user("ann"))
    desk.script.append(repeat)

    expect(page.get_by_title("Waiting for you")).to_have_text("1")
    page.get_by_role("link", name="Keep my key").click()
    expect(page.get_by_text("belongs to user ann")).to_be_visible()
    expect(page.get_by_text("Enter sends")).to_have_count(0)
    assert secret not in page.content()
    page.get_by_text("Edit the arguments").click()
    page.get_by_label("Arguments of").fill('{"line": "my [redacted-secret]"}')
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("where a secret was")
    page.get_by_label("Arguments of").fill('{"line": "my key"}')
    press(page, "Approve")

    answered(page, "Saved.")
    assert notes.read_text() == "my key\n"
    page.get_by_role("link", name="See this run").click()
    assert page.url.endswith(run.id)
    expect(page.locator(".span.run .name")).to_have_text(["agent", "agent, resumed"])


def test_a_yes_for_a_tool_that_is_not_here_leaves_the_thread_paused(site, notes, page, visit):
    with Board({"notes": notes_server.entry(notes)}) as other:
        agent = create_agent(ScriptedModel([call("notes__append", line="x")]), other, checkpointer=True)
        agent.invoke({"messages": "Note x"}, {"configurable": {"thread_id": "theirs"}})
    site.script.append(repeat)

    visit(site, "/chat?thread=theirs")
    press(page, "Approve")
    expect(page.locator("#state")).to_contain_text("notes__append cannot be run from here")
    assert site.board.store.threads.get("theirs").waiting
    press(page, "Refuse")
    answered(page, "notes__append")
    assert not notes.exists()


def test_a_question_is_kept_when_the_model_cannot_be_had(site, page, visit):
    def overloaded(_):
        raise ModelError("The provider is overloaded.")

    site.load_error = ConfigError("Set SOME_API_KEY.")
    site.script += [overloaded, repeat]

    visit(site, "/chat")
    send(page, "Still there?")
    expect(page.locator("#state")).to_contain_text("Set SOME_API_KEY.")
    site.load_error = None
    press(page, "Try again")
    expect(page.locator("#state")).to_contain_text("The provider is overloaded.")
    press(page, "Try again")

    answered(page, "Still there?")
    expect(page.locator(".question")).to_have_count(1)


def test_a_turn_can_be_stopped_and_taken_up_again(site, page, visit):
    waits = [120, 0]

    @site.board.tool(read_only=True)
    async def nap() -> str:
        """Sleep."""
        await asyncio.sleep(waits.pop(0))
        return "Awake."

    site.script += [call("nap"), repeat]
    visit(site, "/chat")
    send(page, "Sleep")
    expect(page.get_by_label("running")).to_be_visible()
    press(page, "Stop")
    expect(page.locator("#state")).to_contain_text("Stopped.")
    assert site.board.store.traces.list()[0].status == "cancelled"
    expect(page.get_by_label("running")).to_have_count(0)

    press(page, "Go on")
    answered(page, "Awake.")

"""What the pages say between an action and its end, and what they keep of what a person typed."""

import json
import re
import sys
import threading
from typing import Annotated, Literal

import pytest
from playwright.sync_api import expect
from pydantic import Field

from pegboard.errors import ConfigError
from pegboard.testing import call, say
from support import providers, sdk_server
from support.outside import wait_until
from support.pages import answered, fits_a_phone, press, repeat, send

pytestmark = pytest.mark.slow


@pytest.fixture
def written(site, gate):
    """What two tools that need a yes have done. A write to the path `slow` then waits for the gate."""
    done = []

    @site.board.tool(ask=True)
    def write(path: str, content: str = "") -> str:
        """Write a file."""
        done.append((path, content))
        return "Written." if path != "slow" or gate.wait(120) else ""

    @site.board.tool(ask=True)
    def delete(path: str) -> str:
        """Delete a file."""
        done.append(path)
        return "Deleted."

    return done


def test_a_confirmed_write_is_never_said_to_be_unsent(site, written, gate, page, visit):
    outcome = page.locator("#outcome")
    visit(site, "/tools/write")
    page.get_by_label("path").fill("slow")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    stale = page.context.new_page()
    stale.route("**/tools/**", lambda route: route.continue_() if route.request.is_navigation_request() else None)
    stale.goto(page.url)

    press(page, "Yes, run it")
    expect(outcome.locator(".status")).to_have_text("Running")
    press(stale, "Cancel")
    expect(stale.locator("#toast")).to_have_text("This call has been sent, so it cannot be cancelled.")
    page.get_by_label("content").fill("an edit")
    visit(site, "/tools/write")
    expect(outcome.locator(".status")).to_have_text("Running")
    press(page, "Run…")
    expect(outcome).to_contain_text("An earlier call, below, is still running.")
    press(page, "Cancel")
    page.goto(stale.url)
    press(page, "Stop waiting")

    expect(outcome).to_contain_text(re.compile("Outcome unknown.*may have taken effect", re.S))
    assert written == [("slow", "")]


def test_stop_during_an_approved_write_says_that_its_outcome_is_unknown(site, written, gate, page, visit):
    site.script += [[call("write", path="slow"), call("delete", path="b")]]
    steps = page.locator(".step summary .status")
    visit(site, "/chat")
    send(page, "Write")
    press(page, "Approve ticked")
    wait_until(lambda: written)

    press(page, "Stop")
    expect(page.locator("#unknown")).to_contain_text("Outcome unknown: write. It was sent")
    expect(steps.first).to_have_text("Outcome unknown")
    gate.set()
    expect(page.get_by_role("button", name="Go on")).to_be_visible()
    site.restart("second")
    page.goto(f"{page.url}&token=second")

    expect(steps).to_have_text(["Outcome unknown", "Not run"])
    assert written == [("slow", "")]


def test_always_is_for_one_tool_and_can_be_revoked(site, written, page, visit):
    both = [call("write", path="a"), call("delete", path="b")]
    site.script += [both, say("Both."), both]
    visit(site, "/chat")
    send(page, "Both")
    page.get_by_label("Always allow write").check()
    press(page, "Approve ticked")
    answered(page, "Both.")
    send(page, "Again")
    expect(page.locator(".approval h3")).to_have_text(["Run delete?"])

    visit(site, "/tools")
    expect(page.get_by_role("region", name="Always allowed").locator("code")).to_have_text(["write"])
    assert fits_a_phone(page)
    visit(site, "/tools/write")
    press(page, "Revoke write")
    expect(page.get_by_role("region", name="Always allowed")).to_have_count(0)
    assert site.board.store.approvals.list() == []


def test_what_an_approval_shows_is_what_happens(site, written, page, visit):
    site.script += [[call("write", path="a"), call("delete", path="b")], repeat, call("write", path="c"), repeat]
    visit(site, "/chat")
    send(page, "Both")
    page.get_by_label("Edit the arguments").first.check()
    page.get_by_label("Arguments of write").fill('{"path": "edited"}')
    expect(page.locator(".original").first).to_be_hidden()
    page.get_by_label("Run delete?").uncheck()
    page.reload()
    page.get_by_label("Reason to refuse delete").fill("Keep b")
    page.keyboard.press("Enter")
    answered(page, "Their reason: Keep b")

    send(page, "One")
    page.get_by_label("Edit the arguments").check()
    page.get_by_label("Arguments of write").fill('{"path": "withdrawn"}')
    page.get_by_label("Edit the arguments").uncheck()
    expect(page.locator(".original")).to_contain_text('"path": "c"')
    press(page, "Approve")
    answered(page, "Written.")
    assert written == [("edited", ""), ("c", "")]


def test_a_file_is_readable_in_an_approval_and_the_focus_goes_on_from_it(site, written, page, visit):
    content = '\ndef main():\n    print("a\\nb")\n'
    site.script += [call("write", path="main.py", content=content), repeat]
    visit(site, "/chat")
    send(page, "Write it")

    expect(page.locator(".original .label")).to_have_text(["path", "content"])
    assert page.locator(".original code").all_text_contents() == ['"main.py"', content]
    page.get_by_role("button", name="Approve").focus()
    page.keyboard.press("Enter")
    answered(page, "Written.")
    expect(page.get_by_label("Question")).to_be_focused()


def test_a_form_sends_what_the_person_meant(site, page, visit):
    titled = {"oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]}

    @site.board.tool(read_only=True)
    def order(
        paths: str | list[str],
        name: str,
        share: float,
        size: Annotated[str, Field(json_schema_extra=titled)],
        extras: list[Literal["ice", "milk", "lemon"]],
    ) -> list:
        """Order."""
        return [paths, name, share, size, extras]

    visit(site, "/tools/order")
    page.get_by_label("paths").fill('["x"]')
    page.get_by_label("share").fill(".5")
    page.get_by_label("size").select_option(label="Large")
    page.get_by_label("ice").check()
    page.get_by_label("lemon").check()
    press(page, "Run")
    expect(page.locator("#problem")).to_contain_text("name is required, so nothing was sent.")
    page.reload()
    page.get_by_label("name").fill("[Ann]")
    page.keyboard.press("Enter")

    assert json.loads(page.locator("#outcome pre").first.inner_text()) == [["x"], "[Ann]", 0.5, "l", ["ice", "lemon"]]
    assert fits_a_phone(page)


def test_a_servers_question_is_shown_in_its_own_thread(serve, page, visit):
    site = serve({"sdk": {"command": sys.executable, "args": [sdk_server.__file__]}})
    site.ask("The other", say("Unrelated."), thread="b")
    site.script += [call("sdk__greet"), repeat]
    question = page.get_by_role("form", name="A server's question")
    visit(site, "/chat")
    send(page, "Greet me")
    expect(question).to_be_visible()

    page.get_by_role("link", name="The other").click()
    answered(page, "Unrelated.")
    expect(question).to_have_count(0)
    expect(page.get_by_title("Waiting for you")).to_have_text("1")
    page.get_by_role("link", name="Greet me Question").click()
    question.get_by_label("name").fill("Ada")
    page.keyboard.press("Enter")
    answered(page, "Hello, Ada")


def test_a_draft_and_an_unsent_question_are_kept(site, page, visit):
    site.load_error = ConfigError("Set SOME_API_KEY.")
    site.script.append(repeat)
    visit(site, "/chat")
    page.get_by_label("Question").fill("A long thought")
    page.reload()
    expect(page.get_by_label("Question")).to_have_value("A long thought")
    press(page, "Send")
    expect(page.locator("#state")).to_contain_text("Set SOME_API_KEY.")
    send(page, "Hello?")
    expect(page.locator(".question small")).to_have_text(["Not sent"] * 2)

    site.restart("second")
    site.load_error = None
    page.goto(f"{site.url}/chat?token=second")
    expect(page.get_by_label("Question")).to_be_empty()
    page.get_by_role("link", name="A long thought").click()
    press(page, "Try again")

    answered(page, "Hello?")
    expect(page.locator(".question")).to_have_text(["A long thought Not sent", "Hello?"])


def test_an_answer_that_was_stopped_is_kept(site, page, visit, monkeypatch, terminal):
    with providers.Provider([providers.say("Once upon a time", hold=(hold := threading.Event())), "Fine."]) as provider:
        provider.apply(monkeypatch)
        site.model = "openai:gpt-4o"
        visit(site, "/chat")
        send(page, "A story")
        expect(page.locator(".answer")).to_have_text("Once")
        press(page, "Stop")
        expect(page.locator("#state")).to_contain_text("Stopped.")
        hold.set()
        assert "← Once" in terminal("runs", "last")
        send(page, "Enough")
        answered(page, "Fine.")
    page.reload()

    expect(page.locator(".transcript > li")).to_have_text(
        ["A story", "Once The answer broke off here", "Enough", "Fine."]
    )


def test_try_again_uses_a_key_that_has_changed(site, page, visit, monkeypatch):
    with providers.Provider(["Hello."]) as provider:
        provider.apply(monkeypatch)
        monkeypatch.setenv("OPENAI_API_KEY", "wrong-0123456789")
        site.model = "openai:gpt-4o"
        visit(site, "/chat")
        send(page, "Hi")
        expect(page.locator("#state")).to_contain_text("OPENAI_API_KEY")
        monkeypatch.setenv("OPENAI_API_KEY", provider.key)
        press(page, "Try again")
        answered(page, "Hello.")


def test_an_older_tab_follows_a_restart(site, page, visit):
    run = site.ask("Before", say("Earlier."))
    site.script.append(say("Still here."))
    visit(site, f"/runs/{run.id}")
    chat = page.context.new_page()
    chat.goto(f"{site.url}/chat")
    expect(chat.get_by_label("Question")).to_be_visible()

    site.restart("second")
    page.get_by_role("link", name="Export").click()
    expect(page.locator("#toast")).to_contain_text("Open the address that `pegboard ui` printed.")
    page.context.new_page().goto(f"{site.url}/?token=second")

    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    assert json.loads(download.value.path().read_text())["answer"] == "Earlier."
    send(chat, "Hello")
    answered(chat, "Still here.")

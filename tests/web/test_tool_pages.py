import json
import re
import sys
from typing import Literal

import pytest
from playwright.sync_api import expect

from pegboard.testing import call, say
from support import notes_server, sdk_server
from support.pages import TOKEN, fits_a_phone

pytestmark = pytest.mark.slow


def test_servers_fill_in_with_their_state_and_stderr(serve, page, visit, tmp_path):
    key = "s3cret-0123456789abcdef"
    code = "import os, sys; sys.exit('<b>No database</b> for ' + os.environ['API_TOKEN'])"
    broken = {"command": sys.executable, "args": ["-c", code], "env": {"API_TOKEN": key}}
    site = serve({"broken": broken, "notes": notes_server.entry(tmp_path / "notes", deny=["variable"])})

    visit(site, "/tools")
    expect(page.get_by_role("region", name="notes").locator(".status")).to_have_text("Ready")
    expect(page.locator("#notices")).to_have_text("Not working: broken")
    page.get_by_text("Last stderr").first.click()
    expect(page.locator("#stderr-broken pre")).to_have_text("<b>No database</b> for [redacted-secret]")
    assert key not in page.content()

    site.board.call_tool("notes__count", {"to": 1})
    site.board.call_tool("notes__count", {"to": "many"})
    figures = page.locator("#tool-notes__count .figure")
    expect(figures).to_have_text([re.compile(r"^\d+$"), "2", "50%", re.compile(r"\d m?s"), re.compile(r"\d m?s")])
    page.get_by_label("Search").fill("APPEND exit")
    expect(page.locator("[data-row]")).to_have_text(["notes__append_and_die"])
    assert fits_a_phone(page)
    assert visit(site, "/tools/notes__variable").status == 404


def test_a_form_gives_each_argument_its_type(site, page, visit):
    @site.board.tool(read_only=True)
    def book(
        zip: str, nights: int, rooms: list[int], size: Literal[1, 2], action: str | None = None, pets: bool = True
    ) -> list:
        """Book a stay."""
        return [zip, nights, rooms, size, action, pets]

    visit(site, "/tools/book")
    page.get_by_label("zip").fill("10019")
    page.get_by_label("nights").fill("two")
    page.get_by_label("rooms").fill("[1, 2]")
    page.get_by_label("size").select_option(label="2")
    page.get_by_label("pets").select_option(label="false")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#problem")).to_have_text("nights must be a number, such as 12 or -0.5, not 'two'.")

    page.get_by_label("nights").fill("3")
    page.keyboard.press("Enter")
    assert json.loads(page.locator("#outcome pre").inner_text()) == ["10019", 3, [1, 2], 2, None, False]
    expect(page.get_by_role("region", name="Latest runs")).to_contain_text('book {"zip": "10019"')
    expect(page.get_by_label("nights")).to_have_value("3")
    assert fits_a_phone(page)


def test_a_write_is_sent_once_and_only_after_a_yes(site, page, visit):
    sent = []
    site.board.add_tool(lambda line: sent.append(line), "send", description="Send a line.")
    confirm = page.get_by_role("button", name="Yes, run it")

    visit(site, "/tools/send")
    page.get_by_label("line").fill("first")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#outcome")).to_contain_text("This call was not sent.")
    page.get_by_role("button", name="Run").click()
    expect(confirm).to_be_visible()
    page.get_by_label("line").fill("second")
    expect(confirm).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.locator("#outcome pre")).to_contain_text('"line": "second"')
    assert sent == []

    address = site.url + page.get_by_role("form", name="Confirmation").get_attribute("action")
    confirm.dblclick()
    expect(page.locator("#outcome .status")).to_have_text("Done")
    again = page.request.post(address, data={"action": "send"}, headers={"Authorization": f"Bearer {TOKEN}"})
    assert (again.status, sent) == (409, ["second"])


def test_a_yes_does_not_carry_over_to_a_changed_tool(site, page, visit):
    sent = []
    site.board.add_tool(lambda: sent.append("old"), "send", description="Send a draft.")
    visit(site, "/tools/send")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("button", name="Yes, run it")).to_be_visible()

    site.board.remove_tool("send")
    site.board.add_tool(lambda: sent.append("new"), "send", description="Send everything.")
    page.get_by_role("button", name="Yes, run it").click()

    expect(page.locator("#outcome")).to_contain_text("send has changed, so nothing was sent.")
    assert sent == []


def test_a_servers_question_is_put_to_the_user(serve, page, visit):
    site = serve({"sdk": {"command": sys.executable, "args": [sdk_server.__file__]}})
    question = page.get_by_role("form", name="A server's question")

    visit(site, "/tools/sdk__greet")
    page.get_by_role("button", name="Run").click()
    expect(question).to_contain_text("Your name?")
    question.get_by_label("name").fill("Ada")
    page.keyboard.press("Enter")
    expect(page.locator("#outcome pre").first).to_have_text("Hello, Ada")

    site.script += [call("sdk__greet"), lambda messages: say(messages[-1].text)]
    visit(site, "/chat")
    page.get_by_label("Question").fill("Greet me")
    page.keyboard.press("Enter")
    question.get_by_role("button", name="Decline").click()
    expect(page.locator(".answer")).to_have_text("decline")

import json
import re
import threading

import pytest
from langchain_core.messages import AIMessage
from playwright.sync_api import expect

from pegboard import tracing
from pegboard.testing import call, say
from support.pages import HOSTILE, HOSTILE_SHOWN, fits_a_phone

pytestmark = pytest.mark.slow


def divide(a: float, b: float) -> float:
    """Divide."""
    with tracing.step("think"):
        tracing.note("carry", digit=1)
    return a / b


def clipboard(page):
    expect(page.locator(".copied").last).to_be_attached()
    return page.evaluate("navigator.clipboard.readText()")


def finished(site, question, thread=None, **how):
    site.board.tracer.start_run(question, thread=thread).finish(**how)


def test_new_runs_appear_live_by_thread_with_no_model_loaded(site, page, visit):
    visit(site)
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    assert re.fullmatch(rf"{site.url}/~\w+/", page.url)

    finished(site, "First of two", "pair")
    page.get_by_role("link", name="First of two").focus()
    finished(site, "Alone", error="It broke.")
    finished(site, "Second of two", "pair")

    expect(page.locator("[data-row]")).to_have_text(["Second of two", "First of two", "Alone"])
    expect(page.locator(".group")).to_have_text(re.compile("Thread pair · 2 runs"))
    expect(page.get_by_role("row", name="Alone")).to_contain_text(re.compile("Failed.*It broke.", re.S))
    expect(page.get_by_role("link", name="First of two")).to_be_focused()
    assert fits_a_phone(page)
    assert site.loads == 0


def test_the_list_is_searched_filtered_and_paged(site, page, visit):
    finished(site, "Größe of Oslo", error="No.")
    for number in range(60):
        finished(site, f"Question {number}", f"thread {number // 2}&")
    site.board.tracer.flush()
    rows = page.locator("[data-row]")

    visit(site)
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(11)
    page.get_by_role("link", name="Thread thread 3&").click()
    expect(rows).to_have_text(["Question 7", "Question 6"])
    with page.expect_navigation():  # Until the page has loaded, its script does not hear the choice.
        page.get_by_title("Remove this filter").click()
    page.get_by_label("Status").select_option("Failed")
    expect(rows).to_have_text(["Größe of Oslo"])
    page.get_by_label("Status").select_option("")
    page.get_by_label("Search").fill("question 59")
    expect(rows.first).to_have_text("Question 59")
    page.get_by_label("Search").fill("größe zebra")
    expect(page.get_by_role("heading", name="No run matches")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("größe zebra")


def test_a_run_shows_its_failure_at_once_and_each_span_in_detail(site, page, visit):
    site.board.add_tool(divide)
    usage = {"input_tokens": 1200, "output_tokens": 30, "total_tokens": 1230}
    answer = AIMessage("It is **0.5**.", usage_metadata=usage)
    run = site.ask("Halve one", call("divide", a=1, b=0), call("divide", a=1, b=2), answer)

    visit(site, f"/runs/{run.id[:8]}")
    model = "ScriptedModel"
    expect(page.locator(".span .name")).to_have_text(["agent", *[model, "divide", "think"] * 2, model])
    expect(page.locator(".facts").first).to_contain_text("1,200 in, 30 out")
    expect(page.locator(".answer strong")).to_have_text("0.5")
    starts = [each.bounding_box()["x"] for each in page.locator(".span.model rect").all()]
    assert starts == sorted(set(starts))

    expect(page.locator("#notices")).to_contain_text(re.compile("divide failed.*ZeroDivisionError"))
    page.locator("#notices a").click()
    failed = page.locator(".span.error")
    failed.get_by_label("Copy: Arguments").click()
    assert json.loads(clipboard(page)) == {"a": 1, "b": 0}
    failed.get_by_label("Copy a link to this span").click()
    link = clipboard(page)
    assert link.startswith(f"{site.url}/runs/{run.id}#span-")
    page.goto("about:blank")
    page.goto(link)
    expect(failed.locator(".block.error")).to_be_visible()

    page.locator(".span.step summary").first.click()
    expect(page.get_by_text("Event · carry").first).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    exported = json.loads(download.value.path().read_text())
    assert (exported["id"], len(exported["spans"])) == (run.id, 8)
    assert fits_a_phone(page)


def test_a_run_is_followed_while_it_goes_on(site, page, visit):
    go = threading.Event()
    site.board.add_tool(lambda: go.wait(120), "wait", description="Wait.")
    running = threading.Thread(target=site.ask, args=["Take your time", call("wait"), say("At last.")])
    running.start()
    try:
        visit(site)
        page.get_by_role("link", name="Take your time").click()
        page.locator(".span.tool.running summary").first.click()
    finally:
        go.set()
        running.join()

    expect(page.locator(".answer")).to_have_text("At last.")
    expect(page.locator(".span.tool.ok .block").last).to_contain_text("true")
    expect(page.locator(".span.tool.ok .block").last).to_be_visible()


def test_hostile_text_stays_text_on_every_page(site, page, visit):
    site.board.add_tool(lambda text: text, "echo", description=HOSTILE)
    run = site.ask(HOSTILE, call("echo", text=HOSTILE), say(f"{HOSTILE} [a](javascript:alert(1))"), thread=HOSTILE)

    def check(selector):
        expect(page.locator(selector).first).to_contain_text(HOSTILE_SHOWN)
        assert page.locator("main :is(script, img), a[href^=javascript]").count() == 0
        assert not set(page.content()) & set("\x1b\x07\u202e")
        assert page.title() != "ran"
        assert fits_a_phone(page)

    visit(site)
    check("[data-row]")
    visit(site, f"/runs/{run.id}")
    check(".span.tool .block:last-of-type")
    check(".answer")
    page.get_by_role("link", name="Open chat").click()
    check(".log .step .block:last-child")
    check(".answer")
    visit(site, "/tools")
    check(".under")
    visit(site, "/tools/echo")
    page.get_by_label("text").first.fill(HOSTILE)
    page.get_by_role("button", name="Run").click()
    page.get_by_role("button", name="Yes, run it").click()
    check("#outcome:has(.status) pre")


def test_the_keyboard_is_enough(site, page, visit):
    finished(site, "Older")
    finished(site, "Newer")
    site.board.tracer.flush()
    visit(site)

    page.keyboard.type("/jk")
    expect(page.get_by_label("Search")).to_have_value("jk")
    expect(page.locator("[data-row]")).to_have_count(0)
    page.get_by_label("Search").clear()
    expect(page.locator("[data-row]")).to_have_count(2)
    with page.expect_navigation():
        for key in ("Escape", "j", "j", "k", "j", "Enter"):
            page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("Older")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    page.keyboard.type("gt")
    expect(page.get_by_role("heading", name="The board has no tools")).to_be_visible()


@pytest.mark.parametrize("system", ["light", "dark"])
def test_the_theme_follows_the_system_until_it_is_chosen(site, page, visit, system):
    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    page.emulate_media(color_scheme=system)
    visit(site)
    assert is_dark() == (system == "dark")
    page.get_by_label("Light or dark").click()
    page.reload()
    assert is_dark() != (system == "dark")


def test_a_page_says_when_the_server_is_gone(site, page, visit):
    visit(site)
    site.close()

    expect(page.get_by_text("Disconnected")).to_be_visible()
    expect(page.get_by_text("Live")).to_be_hidden()

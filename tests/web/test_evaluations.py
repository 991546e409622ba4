"""The pages of evaluations, and a run as a case, in a real browser."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from pegboard.store.evaluations import Score
from pegboard.testing import call, say
from support.evaluations import record_evaluation
from support.pages import HOSTILE, fits_a_phone, press

pytestmark = pytest.mark.slow


def test_each_cell_of_the_grid_leads_to_its_run(serve, page, visit):
    site = serve(toolkits=["text"])
    cases = [{"id": 1, "question": "Reverse ab", "expect": "ba"}, {"id": 2, "question": HOSTILE, "forbid": "<b>"}]
    scripts = {"good": [say("ba, surely"), say("Fine")], "poor": [say("ba"), say("<b>")], "c": [say("ba")] * 2}
    with ThreadPoolExecutor() as pool:  # Playwright has an event loop running on this thread.
        pool.submit(record_evaluation, site.board, cases, scripts).result()

    visit(site)
    page.get_by_role("link", name="Evals").click()
    expect(page.locator(".model-share")).to_have_text(["100% good", "50% poor", "100% c"])
    assert fits_a_phone(page)
    page.get_by_role("link", name="cases.jsonl").click()

    expect(page.get_by_role("columnheader", name="poor")).to_contain_text("1 of 2 · 50%")
    expect(page.get_by_role("rowheader").last).to_contain_text("<script>document.title='ran'</script>")
    expect(page.locator("td a")).to_have_count(6)
    assert fits_a_phone(page)
    page.locator("td a").first.click()
    expect(page.locator(".answer")).to_have_text("ba, surely")
    page.go_back()
    page.get_by_role("link", name="Show only the 1 failed case").click()
    expect(page.get_by_role("rowheader")).to_have_count(1)
    page.get_by_role("link", name='Wrong The answer has "<b>".').click()
    expect(page.locator(".answer")).to_have_text("<b>")


def test_the_grid_fills_as_runs_end_and_has_pages(site, page, visit):
    stored = site.board.store.evaluations
    id = stored.start("big.csv", ["m"], [{"id": n, "question": f"Q{n}"} for n in range(101)], repeat=1, min_pass=1)
    visit(site, f"/evals/{id}")
    expect(page.get_by_text("It is still running, or its process was killed.")).to_be_visible()
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("cell")).to_have_text(["No result"])

    stored.add(id, Score(0, 100, 0, "r", True, [], 90, 10, 0.5, True, 2))
    stored.end(id, ["No credit."])

    expect(page.locator("#notices")).to_have_text("m was stopped. No credit.")
    expect(page.get_by_role("cell")).to_have_text(["2.0 s"])
    expect(page.get_by_role("columnheader").last).to_contain_text(
        "≥ $0.5000 · 2.0 s No result for 100 runs", use_inner_text=True
    )
    assert visit(site, "/evals/none").status == 404


def test_a_run_s_page_gives_the_same_case_as_the_terminal(serve, page, visit, terminal):
    site = serve(toolkits=["text"])
    with ThreadPoolExecutor() as pool:
        run = pool.submit(site.ask, HOSTILE, call("reverse", text="drawer"), say("It is reward.")).result()
    visit(site, f"/runs/{run.id}")

    press(page, "Copy as a case")

    expect(page.locator(".copied")).to_be_visible()
    case = json.loads(page.evaluate("navigator.clipboard.readText()"))
    assert case == json.loads(terminal("runs", run.id, "--case"))
    assert (case["question"], case["expect"], case["tools"]) == (HOSTILE, ["reward"], ["reverse"])

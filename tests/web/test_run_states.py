"""A run's page, the list and `pegboard runs` say the same, and it is what happened."""

import base64
import re
import subprocess
import threading
import time

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from playwright.sync_api import expect

from pegboard import Board, ToolResult, create_agent
from pegboard.redaction.secrets import remember
from pegboard.store import schema
from pegboard.testing import ScriptedModel, call, say
from support import desk, providers
from support.outside import wait_until
from support.pages import fits_a_phone
from support.stores import days_ago, record_run
from support.terminal import COMMAND

pytestmark = pytest.mark.slow

PIXEL = {"type": "image", "data": desk.PIXEL, "mimeType": "image/png"}


def seconds(locator):
    amount, unit = locator.inner_text().split()
    return float(amount) / {"s": 1, "ms": 1000}[unit]


def test_the_time_of_a_killed_run_is_its_hung_tools(site, page, visit, terminal, tmp_path, monkeypatch):
    store, notes = site.board.store, tmp_path / "notes"
    hang = providers.call("desk__append", path=str(notes), line="x", until=str(tmp_path / "never"))
    (config := tmp_path / "mcp.toml").write_text(
        f"[mcp_servers.desk]\ncommand = '{COMMAND[0]}'\nargs = ['{desk.__file__}']\nallow = ['*']"
    )
    with providers.Provider([hang]) as provider:
        provider.apply(monkeypatch)
        command = [*COMMAND, "ask", "-m", "openai:gpt-4o", "--config", config, "--thread", "t", "Hang"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(notes.exists)
                sent = time.time()
                wait_until(lambda: store.database.rows(schema.runs.select())[0].seen > sent + 2)
            finally:
                process.kill()
    [run] = store.traces.list()
    hung = page.locator(".span.tool").first

    visit(site, f"/runs/{run.id}")
    assert seconds(hung.locator(".figure")) >= 2
    expect(hung.locator("em")).to_have_text("outcome unknown")
    expect(page.locator("#notices")).to_contain_text(re.compile("process ended.*may have taken effect", re.S))
    took = hung.locator(".figure").inner_text()
    assert re.search(rf"desk__append +{took} +━+ +outcome unknown", terminal("runs", run.id))

    agent = create_agent(ScriptedModel([say("Unsure.")]), site.board, checkpointer=True)
    agent.invoke(None, {"configurable": {"thread_id": "t"}})
    expect(page.locator(".answer")).to_have_text("Unsure.")
    expect(hung.locator(".figure")).to_have_text(took)
    for shown in (page.locator("main").inner_text(), terminal("runs", run.id)):
        assert not re.search("(?<!not )running|paused", shown, re.I), shown


def test_the_bar_and_the_time_of_a_running_call_grow(site, page, visit, gate, terminal):
    site.board.add_tool(lambda: gate.wait(120), "wait", description="Wait.")

    def think(_):
        time.sleep(0.5)  # So that the call's bar starts well along the timeline, and has room to grow.
        return call("wait")

    running = threading.Thread(target=site.ask, args=["Take your time", think, say("At last.")])
    running.start()
    visit(site)
    listed = page.locator(".runs td.figure").first
    expect(listed).not_to_have_text(listed.inner_text())
    page.get_by_role("link", name="Take your time").click()
    row = page.locator(".span.tool.running")
    width, before = row.locator("rect").get_attribute("width"), seconds(row.locator(".figure"))

    expect(row.locator("rect")).not_to_have_attribute("width", width)
    assert float(row.locator("rect").get_attribute("width")[:-1]) > float(width[:-1])
    assert seconds(row.locator(".figure")) > before
    assert re.search(r"wait +[\d.]+ m?s +━+ +running", terminal("runs", "last"))
    gate.set()
    running.join()


def test_a_summary_is_counted_and_missing_usage_is_admitted(site, page, visit, terminal):
    def reply(step, tokens):
        usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
        return step.model_copy(update={"usage_metadata": usage})

    model = ScriptedModel(lambda _: reply(say("Noted."), 1000), profile={"max_input_tokens": 4000})
    for number in range(8):
        before = len(model.requests)
        run = site.ask(f"Note {number}: " + "lorem ipsum " * 250, model=model)
        if (requests := len(model.requests) - before) > 1:
            break
    visit(site, f"/runs/{run.id}")
    expect(page.locator(".span.model .name").first).to_have_text("ScriptedModel, summary")
    expect(page.locator(".facts").first).to_contain_text(f"{requests},000 in")
    expect(page.locator(".answer")).to_have_text(["Noted."])

    tracer = site.board.tracer
    partial = tracer.start_run("Half counted")
    for usage in ({"input_tokens": 10_000, "output_tokens": 1000}, {}):
        with tracer.model_request("gpt-4o", "openai", list, parent=partial) as span:
            span.finish(text="Hi", **usage)
    partial.finish("Hi")
    tracer.flush()
    visit(site)
    expect(page.get_by_role("row", name="Half counted")).to_contain_text(re.compile(r"≥ 11,000\s*≥ \$0.0350"))
    visit(site, f"/runs/{partial.id}")
    expect(page.locator(".facts").first).to_contain_text(re.compile(r"not every request.*≥ \$0.0350", re.S))
    assert "≥ 11,000 tokens · ≥ $0.0350" in terminal("runs", partial.id)


def test_a_thread_has_its_true_totals(site, page, visit, terminal):
    tracer = site.board.tracer
    for number in range(100):
        run = tracer.start_run(f"Question {number}", thread="long")
        with tracer.model_request("gpt-4o", "openai", list, parent=run) as span:
            span.finish(input_tokens=1000, output_tokens=100)
        run.finish()
    tracer.flush()
    totals = "100 runs · 110,000 tokens · $0.3500"

    visit(site)
    expect(page.locator(".group")).to_have_text(f"Thread long · {totals} · 50 shown")
    assert totals in terminal("runs", "--thread", "long")


def test_a_call_with_broken_json_has_failed_and_shows_what_was_sent(site, page, visit, terminal):
    site.board.add_tool(lambda city: city, "weather", description="Weather.")
    sent = '{"city": Oslo now'
    broken = AIMessage("", invalid_tool_calls=[{"name": "weather", "args": sent, "id": "1", "error": None}])
    run = site.ask("Weather?", broken, say("Sorry."))

    visit(site, "/?failed_call=1")
    expect(page.get_by_role("row", name="Weather?")).to_contain_text("1 failed call")
    for path in (f"/runs/{run.id}", "/chat?thread=elsewhere"):
        visit(site, path)
        expect(page.locator(".transcript .error .call")).to_have_text(f"weather {sent}")
    assert f"→ {sent}" in terminal("runs", run.id)


def test_each_way_to_end_says_what_happened(site, page, visit, terminal):
    @site.board.tool(ask=True)
    def pay(to: str) -> str:
        """Pay."""
        return "Paid."

    @site.board.tool(read_only=True)
    def look(how: str) -> str:
        """Look."""
        if how == "Ctrl-C":
            raise KeyboardInterrupt
        return "Nothing."

    stopped = site.ask("Loop", call("look", how="a"), call("look", how="b"), thread="a", max_steps=1)
    abandoned = site.ask("Pay Ann", call("pay", to="Ann"), thread="b")
    site.ask("Never mind", say("Fine."), thread="b")
    waiting = site.ask("Pay Bob", call("pay", to="Bob"), thread="c")
    with pytest.raises(KeyboardInterrupt):
        site.ask("Give up", call("look", how="Ctrl-C"), thread="d")
    [cancelled] = site.board.store.traces.list(thread="d")

    for run, label, words, step in [
        (stopped, "Stopped", "Stopped by the limit max_steps.", 'look how="a"'),
        (abandoned, "Abandoned", "yes to pay, and a new question was asked instead.", 'pay to="Ann" Not run'),
        (waiting, "Waiting", "It waits for a yes or a no to pay.", 'pay to="Bob" Waiting'),
        (cancelled, "Cancelled", "It was cancelled before it had finished.", 'look how="Ctrl-C" Cancelled'),
    ]:
        visit(site, f"/?status={label.lower()}")
        expect(page.locator(f"#run-{run.id}")).to_contain_text(re.compile(f"{label}.*{re.escape(words)}", re.S))
        visit(site, f"/runs/{run.id}")
        expect(page.locator("#notices")).to_contain_text(words)
        expect(page.locator(".transcript .step summary").first).to_contain_text(step)
        assert words in terminal("runs", run.id)
    expect(page.locator(".span.tool em")).to_have_text("cancelled")
    assert 'pay to="Bob"' in terminal("runs", waiting.id)


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "unknown"), (ValueError, "error")])
def test_an_agents_own_tool_may_have_acted_if_it_was_cancelled(error, status, site, page, visit, terminal):
    @tool
    def pay() -> str:
        """Pay."""
        raise error

    with pytest.raises(error):
        site.ask("Pay", call("pay"), tools=[pay])
    [run] = site.board.store.traces.list()

    for path in (f"/runs/{run.id}", "/chat?thread=elsewhere"):
        visit(site, path)
        expect(page.locator(".transcript .step .mark")).to_have_attribute("aria-label", status)
    assert ("may have taken effect" in terminal("runs", run.id)) == (status == "unknown")


def test_a_waiting_write_does_not_take_the_result_of_an_earlier_call_with_its_id(site, page, visit):
    site.board.add_tool(lambda: "Plenty.", "balance", description="Balance.", read_only=True)
    site.board.add_tool(lambda: "Paid.", "pay", description="Pay.", ask=True)
    site.ask("Pay", *(AIMessage("", tool_calls=[{"name": name, "args": {}, "id": "0"}]) for name in ("balance", "pay")))

    visit(site, "/chat?thread=elsewhere")

    expect(page.locator(".step summary")).to_have_text(
        [re.compile("balance.*Plenty", re.S), re.compile(r"pay\s+Waiting")]
    )


def test_a_write_that_no_trace_has_seen_is_not_said_to_be_unsent(site, page, visit):
    def pay():
        raise KeyboardInterrupt

    site.ask("Hello", say("Hello."))
    with Board(trace=False) as untraced, pytest.raises(KeyboardInterrupt):
        untraced.add_tool(pay, description="Pay.")
        agent = create_agent(ScriptedModel([call("pay")]), untraced, checkpointer=True)
        agent.invoke({"messages": "Pay"}, {"configurable": {"thread_id": "elsewhere"}})

    visit(site, "/chat?thread=elsewhere")

    expect(page.locator(".step .mark")).to_have_attribute("aria-label", "open")
    expect(page.locator(".step")).not_to_contain_text("Not run")


def test_search_and_filters_find_runs_and_spend_adds_them_up(site, page, visit):
    store, rows = site.board.store, page.locator("[data-row]")
    with days_ago(3):
        record_run(store, "Old", user="ann", tools=["map"])
        day = time.strftime("%Y-%m-%d", time.localtime(time.time()))
    record_run(store, "Failing", fails=["forecast"])
    record_run(store, "Small", user="bob", model="tiny-7b")

    visit(site)
    for search, found in [("such city", "Failing"), ("ANN", "Old"), ("tiny", "Small")]:
        page.get_by_label("Search").fill(search)
        expect(rows).to_have_text([found])
    page.keyboard.press("Escape")
    expect(page.get_by_label("Search")).to_have_value("tiny")
    expect(page.get_by_label("Search")).not_to_be_focused()
    expect(rows).to_have_text(["Small"])
    page.get_by_label("Search").clear()
    for label, value, found in [("Tool", "map", "Old"), ("Model", "tiny-7b", "Small"), ("User", "ann", "Old")]:
        page.get_by_label(label, exact=True).select_option(value)
        expect(rows).to_have_text([found])
        page.get_by_label(label, exact=True).select_option("")
    page.get_by_label("Has a failed call").check()
    expect(rows).to_have_text(["Failing"])
    page.get_by_label("Has a failed call").uncheck()
    page.get_by_label("Until").fill(day)
    expect(rows).to_have_text(["Old"])

    page.get_by_role("link", name="Spend").click()
    expect(page.locator("#total")).to_contain_text(re.compile(r"≥ \$0.0060.*3,300", re.S))
    expect(page.locator("#missing")).to_contain_text("no known price, left out of cost: 1.")
    expect(page.get_by_role("row", name="gpt-4o")).to_have_text(re.compile(r"2\s+2\s+2,200\s+\$0.0060"))
    expect(page.get_by_role("row", name="bob")).to_have_text(re.compile(r"1,100\s+–"))
    assert fits_a_phone(page)
    page.get_by_role("link", name=day).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
    expect(rows).to_have_text(["Old"])
    assert fits_a_phone(page)


def test_a_large_result_can_be_saved_and_an_image_is_shown(site, page, visit, terminal, tmp_path):
    remember(secret := "large-0123456789abcdef")
    text = "".join(f"line {number:09}\n" for number in range(340_000))
    script = base64.b64encode(b"<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>").decode()
    leak = {"type": "resource", "resource": {"uri": "file:///a", "blob": base64.b64encode(secret.encode()).decode()}}
    blocks = [PIXEL, {"type": "image", "data": script, "mimeType": "image/svg+xml"}, leak]
    site.board.add_tool(lambda: text + secret, "dump", description="Dump.", read_only=True)
    site.board.add_tool(lambda: ToolResult(blocks), "draw", description="Draw.", read_only=True)
    run = site.ask("Show me", [call("dump"), call("draw")], say("There."))

    def saves_the_text(place):
        with page.expect_download() as download:
            place.locator(".file", has_text="The whole text, 5.1 MB").get_by_text("Save").click()
        return download.value.path().read_text() == text + "[redacted-secret]"

    def shows_the_image(place):
        place.locator("img").scroll_into_view_if_needed()
        expect(place.locator("img")).to_have_js_property("naturalWidth", 1)
        drawing = page.request.get(site.url + place.locator(".file a").last.get_attribute("href"))
        return drawing.headers["content-type"] == "application/octet-stream" and b"<svg" in drawing.body()

    for path in (f"/runs/{run.id}", "/chat?thread=elsewhere"):
        visit(site, path)
        assert saves_the_text(page.locator(".transcript"))
        assert shows_the_image(page.locator(".transcript"))
    for name, check in [("dump", saves_the_text), ("draw", shows_the_image)]:
        visit(site, f"/tools/{name}")
        page.get_by_role("button", name="Run").click()
        assert check(page.locator("#outcome"))

    assert "image/png, 70 bytes" in terminal("runs", run.id)
    terminal("runs", run.id, "--save", tmp_path / "saved")
    assert sorted(each.suffix for each in (tmp_path / "saved").iterdir()) == [".png", ".svg", ".txt"]


def test_the_focus_stays_on_a_row_whose_thread_moves(site, page, visit):
    for question, thread in [("First", "a"), ("Other", "b")]:
        record_run(site.board.store, question, thread=thread)
    visit(site)
    page.get_by_role("link", name="First").focus()

    record_run(site.board.store, "Second", thread="a")

    expect(page.locator("[data-row]")).to_have_text(["Second", "First", "Other"])
    expect(page.get_by_role("link", name="First")).to_be_focused()


def test_a_toolsets_thread_says_where_its_messages_are(site, page, visit, terminal):
    site.board.add_tool(lambda city: f"Cold in {city}", "weather", description="Weather.")
    site.board.for_model("openai", thread="theirs").call("weather", {"city": "Oslo"})
    site.board.tracer.flush()

    visit(site, "/chat")
    page.get_by_role("link", name="No saved messages").click()

    expect(page.locator("#external")).to_contain_text("an application that uses a toolset keeps its own.")
    expect(page.locator(".step summary")).to_contain_text("Cold in Oslo")
    expect(page.get_by_label("Question")).to_have_count(0)
    assert "no saved messages" in terminal("threads")

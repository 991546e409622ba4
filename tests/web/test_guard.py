"""Each request here goes to the pages' own loopback port."""

import re

import httpx2
import pytest
from playwright.sync_api import expect

from support.pages import TOKEN

pytestmark = pytest.mark.slow


BEARER = {"Authorization": f"Bearer {TOKEN}"}
PAGES = ["/", "/runs/abc", "/spend", "/tools", "/tools/act", "/chat"]
ACTIONS = ["/tools/act", "/servers/check", "/chat/ask", "/chat/decide", "/chat/go-on", "/chat/stop", "/questions/1"]
ACTIONS += ["/calls/1", "/approvals/revoke"]


@pytest.fixture
def client(site):
    site.board.add_tool(lambda: "Acted.", "act", description="Act.", read_only=True)
    site.board.tracer.start_run("A private question", run_id="abc").finish()
    site.board.tracer.flush()
    with httpx2.Client(base_url=site.url, trust_env=False, timeout=60) as client:
        yield client


def test_nothing_is_shown_without_the_token(client):
    for path in PAGES:
        for query in ({}, {"token": ""}, {"token": "wröng"}):
            response = client.get(path, params=query, headers={"Accept": "text/html"})
            assert (response.status_code, "private" in response.text, dict(client.cookies)) == (401, False, {})
        assert client.get(path, headers=BEARER).status_code == 200
    assert client.get("/static/%2e%2e/guard.py").status_code == 404


def test_the_cookie_reads_but_does_not_act(client):
    first = client.get("/", params={"token": TOKEN})

    assert "HttpOnly" in first.headers["set-cookie"]
    assert TOKEN not in first.headers["set-cookie"] + first.text
    assert "default-src 'none'" in first.headers["content-security-policy"]
    root = re.search(r"Path=(/~\w{16});", first.headers["set-cookie"])[1]
    assert [client.get(root + path).status_code for path in PAGES] == [200] * len(PAGES)
    assert [client.post(root + path, json={}).status_code for path in ACTIONS] == [401] * len(ACTIONS)
    assert client.post("/tools/act", json={}, headers=BEARER).status_code == 204
    assert client.get(root, params={"token": "an-old-one"}).status_code == 401
    for path, status in [("/", 401), ("/~0/", 401), ("/static/none", 404)]:
        outside = client.get(path, headers={"Accept": "text/html"})
        assert (outside.status_code, root in outside.text) == (status, False)


def test_the_browser_gives_the_cookie_to_no_other_local_server(site, serve, page, visit):
    visit(site)
    assert page.context.cookies(page.url)

    assert "cookie" not in page.goto(serve().url).request.all_headers()


def test_a_link_outlives_the_start_that_made_it(client, site, page, visit):
    visit(site)
    for link in ("/runs/abc", "/~0123456789abcdef/runs/abc"):
        page.goto(site.url + link)
        expect(page.get_by_role("heading", name="A private question")).to_be_visible()


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "pages.example"},
        {"Host": "127.0.0.1.pages.example"},
        {"Origin": "http://pages.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_other_names_and_sites_are_refused_even_with_the_token(client, header):
    assert client.get("/", params={"token": TOKEN}, headers=header).status_code == 403
    assert client.post("/tools/act", json={}, headers=BEARER | header).status_code == 403
    assert not client.cookies


def test_a_page_of_another_origin_cannot_read_or_act_in_a_browser(site, serve, page, visit):
    acts = []
    site.board.add_tool(lambda: acts.append(1), "act", description="Act.", read_only=True)
    visit(site)
    page.route(f"{(other := serve()).url}/blank", lambda route: route.fulfill(content_type="text/html", body="<p>"))
    page.goto(f"{other.url}/blank")

    attempts = """url => Promise.allSettled([
        fetch(url, {credentials: "include"}),
        fetch(url + "/tools/act", {method: "POST", body: "{}", mode: "no-cors", credentials: "include"}),
    ]).then(all => all.map(each => each.status))"""
    assert page.evaluate(attempts, site.url) == ["rejected", "rejected"]
    assert (page.evaluate("localStorage.token"), acts) == (None, [])
    page.goto(other.url)
    expect(page.get_by_role("heading", name="This page needs its token")).to_be_visible()


def test_bad_input_gets_a_message(client):
    client.headers.update(BEARER)
    answers = [
        (client.get("/nowhere"), 404, "There is no such page."),
        (client.get("/runs/zzz"), 404, "There is no run 'zzz'."),
        (client.get("/", params={"since": "soon"}), 400, "'soon' is not a time."),
        (client.get("/", params={"search": "\0%_'", "before": "\0"}), 200, "No run matches"),
        (client.get("/", headers={"Pegboard-Version": "@" + "9" * 5000}), 200, "A private question"),
        (client.get("/spend", params={"until": "9999-12-32"}), 400, "is not a time."),
        (client.get(f"/files/{10**30}", params={"run": "abc"}), 404, "no longer kept"),
        (client.get("/calls/1/0"), 404, "no longer kept"),
        (client.post("/calls/1", json={"action": "cancel"}), 409, "no longer known"),
        (client.get("/tools/akt"), 404, "Did you mean act?"),
        (client.get("/chat", params={"thread": "gone"}), 404, "There is no thread 'gone'."),
        (client.post("/chat/ask", json={"question": " "}), 400, "Type a question first."),
        (client.post("/chat/ask", json={"question": 1}), 400, "whose values are text"),
        (client.post("/chat/ask", content=b"\xff["), 400, "must be a JSON object"),
        (client.post("/chat/ask", content=b" " * 10_000_001), 413, "over 10,000,000 bytes"),
        (client.post("/chat/decide?thread=x&pause=y", json={}), 409, "answered already"),
        (client.post("/servers/check?name=x", json={}), 400, "There is no server named 'x'."),
        (client.post("/tools/act", json={"json": "[1]"}), 400, "must be a JSON object"),
        (client.post("/tools/act", json={"json": '{"a": NaN}'}), 400, "JSON has no NaN"),
        (client.post("/questions/1", json={}), 409, "no longer waits"),
    ]
    for response, status, text in answers:
        assert (response.status_code, text in response.text) == (status, True), (response.url, response.text)


def test_an_open_page_is_sent_again_only_when_something_has_changed(client, site, monkeypatch):
    monkeypatch.setattr("pegboard.web.live._SLACK_SECONDS", -1)
    client.headers.update(BEARER)
    version = client.get("/").text.partition('data-version="')[2].partition('"')[0]
    assert client.get("/", headers={"Pegboard-Version": version}).status_code == 204

    monkeypatch.undo()
    site.board.tracer.start_run("Another").finish()
    site.board.tracer.flush()
    assert "Another" in client.get("/", headers={"Pegboard-Version": version}).text

"""`pegboard ui` as a process of its own, beside others that share its store."""

import json
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import httpx2
import psutil
import pytest
from playwright.sync_api import expect

from pegboard import Board, create_agent, testing
from support import notes_server, nyc
from support.outside import wait_until
from support.providers import Provider, call, say
from support.terminal import COMMAND, pegboard

pytestmark = pytest.mark.slow


QUESTION = "What is the phone number of the police precinct for 306 West 54th Street, Manhattan?"
CHAIN = ["convert_address_to_point", "get_police_precinct", "get_precinct_info"]


@contextmanager
def ui(*options, warnings=0):
    command = [*COMMAND, "ui", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
    assert (process.returncode, len(errors.splitlines()[1:]) <= warnings) == (0, True), errors


def last_result(body):
    return body["messages"][-1]["content"]


def test_the_precinct_chain_shows_in_the_terminal_and_the_browser(page, tmp_path, monkeypatch):
    nyc.load_made_up_city(tmp_path / "city")
    script = [
        call(CHAIN[0], address="306 West 54th Street, Manhattan"),
        lambda body: call(CHAIN[1], **{key: json.loads(last_result(body))[key] for key in ("lat", "lng")}),
        lambda body: call(CHAIN[2], precinct_number=json.loads(last_result(body))["precinct_number"]),
        lambda body: say("Call " + re.search(r"\d{3}-\d{3}-\d{4}", last_result(body))[0]),
    ]
    # With no key: the pages need no model.
    with ui("-m", "openai:gpt-4o") as (address, _), Provider(script) as provider:
        page.goto(address)
        expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
        provider.apply(monkeypatch)
        asked = json.loads(pegboard("ask", "-m", "openai:gpt-4o", "--toolkit", "nyc", "--json", QUESTION).stdout)

        expect(page.get_by_role("row", name=QUESTION)).to_contain_text(re.compile(r"Done.*100.*\$0\.000\d", re.S))
        page.get_by_role("link", name=QUESTION).click()
        expect(page.locator(".question, .call b, .answer")).to_have_text([QUESTION, *CHAIN, "Call 212-767-8400"])
        expect(page.locator(".span.tool .name")).to_have_text(CHAIN)

    tree = pegboard("runs", asked["run_id"]).stdout
    assert re.search(".*".join([re.escape(QUESTION), *CHAIN, r"Answer +Call 212-767-8400"]), tree, re.S), tree


def test_another_process_pauses_and_the_page_streams_the_rest(page, tmp_path, home, monkeypatch):
    servers = {"notes": notes_server.entry(notes := tmp_path / "notes.txt")}
    (config := home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with Board(servers, trace=True) as board:
        model = testing.ScriptedModel([testing.call("notes__append", line="milk")])
        agent = create_agent(model, board, checkpointer=True)
        agent.invoke({"messages": "Note milk"}, {"configurable": {"thread_id": "shopping"}})
    hold = threading.Event()

    with Provider([say("Milk is on the list.", hold=hold)]) as provider:
        provider.apply(monkeypatch)
        with ui("-m", "openai:test", "--config", str(config)) as (address, _):
            page.goto(address)
            page.get_by_role("link", name="Note milk").click()
            page.get_by_role("link", name="Review").click()
            page.get_by_role("button", name="Approve").dblclick()
            expect(page.locator(".answer")).to_have_text("Milk")
            hold.set()
            expect(page.locator(".answer")).to_have_text("Milk is on the list.")

    assert notes.read_text() == "milk\n"


def test_open_keeps_the_token_off_the_browsers_command_line(page, tmp_path, monkeypatch):
    (browser := tmp_path / "browser.py").write_text("import sys; open(sys.argv[1], 'w').write(sys.argv[2])")
    (given := tmp_path / "given").touch()
    monkeypatch.setenv("BROWSER", f"'{sys.executable}' '{browser}' '{given}' %s")

    with ui("--open") as (address, _):
        url = wait_until(given.read_text)
        assert address.partition("token=")[2] not in url
        folder = Path(url2pathname(urlsplit(url).path)).parent
        assert folder.stat().st_mode & 0o077 == 0

        page.goto(url)
        page.get_by_role("link", name="Tools", exact=True).click()
        expect(page.get_by_role("link", name="get_weather")).to_be_visible()

    assert not folder.exists()


def test_it_listens_on_loopback_alone_and_names_a_port_that_is_taken():
    with ui() as (address, process):
        port = urlsplit(address).port
        listening = [each.laddr for each in psutil.Process(process.pid).net_connections() if each.status == "LISTEN"]
        assert listening == [("127.0.0.1", port)]
        assert httpx2.get(address, trust_env=False, timeout=60).status_code == 200

        second = pegboard("ui", "--port", port)

    assert (second.returncode, second.stdout) == (1, "")
    assert f"Port {port} cannot be used" in second.stderr


def test_try_again_takes_the_files_as_they_are_now(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, dotenv, ready = tmp_path / "servers.json", tmp_path / ".env", tmp_path / "ready"
    start = "import os, runpy; open(os.environ['READY']); "
    start += f"runpy.run_path({notes_server.__file__!r}, run_name='__main__')"
    server = page.get_by_role("region", name="notes")

    def configure(**entry):
        config.write_text(json.dumps({"mcpServers": {"notes": entry}}))

    def try_again():
        with page.expect_response("**/servers/check*"):
            server.get_by_role("button", name="Check notes").click()
        expect(server.locator("form")).not_to_have_attribute("aria-busy", "true")

    configure(command="no-such-program")
    dotenv.write_text("READY=wrong-path")
    with ui("--config", str(config), warnings=20) as (address, _):
        page.goto(address.replace("/?", "/tools?"))
        expect(server).to_contain_text("no-such-program")
        config.write_text("{")
        expect(page.locator("#notices")).to_contain_text("servers.json")
        configure(command=sys.executable, args=["-c", start, str(tmp_path / "notes")], env={"READY": "${READY}"})
        try_again()
        expect(server).to_contain_text("FileNotFoundError")
        dotenv.write_text(f"READY={ready}")
        for _ in range(3):  # Each failure doubles the back-off.
            try_again()
        expect(server).to_contain_text("FileNotFoundError")
        ready.touch()
        try_again()
        assert server.locator(".status").inner_text() == "Ready"

"""Who may connect, the limits, and how it stops."""

import json
import os
import signal
import sys

import anyio
import psutil
import pytest

from pegboard import Board
from support.gateway import MODES, OLD, TOKEN, answering, config, names, said, served, until
from support.outside import program
from support.terminal import pegboard

pytestmark = pytest.mark.slow


EVERY_ADDRESS = "0.0.0.0"


def test_a_request_needs_the_token_and_health_needs_none(gateway):
    assert [gateway.post(token).status_code for token in (TOKEN, None, "wrong", TOKEN[:-1])] == [200, 401, 401, 401]
    assert gateway.get("/health").json() == {"status": "ok"}
    assert gateway.get("/").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "elsewhere.test"}, 421),
        ({"Origin": "https://elsewhere.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8080", "Origin": "http://localhost:6274"}, 200),
    ],
)
def test_host_and_origin_are_checked(gateway, headers, status):
    assert gateway.post(headers=headers).status_code == status


def test_a_body_that_is_too_large_or_malformed_is_refused(gateway):
    assert gateway.post(content=b" " * (4 * 2**20 + 1)).status_code == 413
    assert gateway.post(content=b"{not json").status_code == 400
    assert gateway.post().status_code == 200


def test_it_says_why_it_will_not_start(gateway, tmp_path):
    def refusal(*options, token=" "):
        done = pegboard("serve", *options, env=os.environ | {"PEGBOARD_TOKEN": token}, timeout=120)
        return done.returncode, done.stderr

    for options, token, status, words in [
        (["--http", "--port", 0, "--toolkit", "math", "--host", EVERY_ADDRESS], " ", 1, "Set PEGBOARD_TOKEN"),
        (["--http", "--port", 0, "--config", config(tmp_path, old=OLD)], "", 1, "old__append"),
        (["--http", "--port", gateway.port, "--toolkit", "math"], TOKEN, 1, "Choose another --port"),
        (["--port", 9000], TOKEN, 2, "needs --http"),
    ]:
        code, said = refusal(*options, token=token)
        assert code == status and words in said, said


def test_behind_a_trusted_platform_it_takes_the_names_given_and_no_token(tmp_path):
    options = ["--toolkit", "math", "--host", EVERY_ADDRESS, "--trust-platform", "--allow-host", "tools.test"]
    with served(tmp_path, *options, token="") as gateway:
        assert gateway.post(None, {"Host": "tools.test"}).status_code == 200
        assert gateway.post(None, {"Host": "other.test"}).status_code == 421


@pytest.mark.anyio
async def test_without_a_token_a_write_that_appears_later_is_hidden_and_refused(tmp_path):
    with served(tmp_path, "--config", config(tmp_path, old=OLD | {"deny": ["append", "odd"]}), token="") as gateway:
        async with gateway.host() as host:
            await host.call_tool("old__grow", {"name": "wipe"})
            for name, arguments in [("old__wipe", {}), ("call_tool", {"name": "old__wipe"})]:
                assert "was not run" in await said(host, name, **arguments)
            assert "old__wipe" not in await names(host)


@pytest.mark.anyio
@pytest.mark.parametrize("mode", MODES)
async def test_calls_have_a_limit_and_sigterm_lets_them_finish(tmp_path, mode):
    with served(tmp_path, "--config", config(tmp_path, old=OLD), "--max-calls", 1) as gateway:
        async with gateway.host(mode, **answering("Ada")) as host:
            child, answers = psutil.Process(int(await said(host, "old__pid"))), []

            async def slow_call():
                answers.append(await said(host, "old__ask", ask=["Still there?"], hold=str(tmp_path)))

            async with anyio.create_task_group() as group:
                group.start_soon(slow_call)
                await until((tmp_path / "begun").exists)
                assert "--max-calls 1" in await said(host, "old__pid")
                gateway.process.send_signal(signal.SIGTERM)
                await until(lambda: gateway.get("/health").status_code == 503)
                assert "shutting down" in await said(host, "old__pid")
                (tmp_path / "go").touch()
            await until(lambda: gateway.process.poll() is not None)

    assert (answers, gateway.process.returncode, child.is_running()) == (["Ada"], 0, False)
    assert "ERROR" not in gateway.log.read_text()


@pytest.mark.anyio
async def test_a_call_that_outlasts_the_grace_is_answered(tmp_path):
    folders, answers = [tmp_path / mode for mode in MODES], []
    with served(tmp_path, "--config", config(tmp_path, old=OLD), "--grace-seconds", 0) as gateway:

        async def slow_call(mode, folder):
            folder.mkdir()
            async with gateway.host(mode, **answering("unused")) as host:
                answers.append(await host.call_tool("old__wait", {"hold": str(folder)}))

        async with anyio.create_task_group() as group:
            for mode, folder in zip(MODES, folders, strict=True):
                group.start_soon(slow_call, mode, folder)
            await until(lambda: all((folder / "begun").exists() for folder in folders))
            gateway.process.send_signal(signal.SIGTERM)
        await until(lambda: gateway.process.poll() is not None)

    assert [each.is_error and "outcome is unknown" in each.content[0].text for each in answers] == [True, True]
    assert gateway.process.returncode == 0


@pytest.mark.anyio
async def test_a_server_that_is_slow_to_start_holds_up_no_list_and_is_announced(tmp_path, home):
    gate, heard = tmp_path / "gate", []
    waiting = ["-c", 'while [ -e "$0" ]; do sleep 0.2; done; exec "$@"', str(gate), OLD["command"], *OLD["args"]]
    path = config(tmp_path, quick=OLD, slow={"command": program("sh"), "args": waiting, "startup_timeout_seconds": 600})
    with Board.from_file(path) as board:
        board.list_tools()
    for file in (home / "cache").rglob("*.json"):  # As 0.1.0 stored them, with no prompts.
        stored = json.loads(file.read_text())
        del stored["catalog"]["lists"]
        file.write_text(json.dumps(stored))
    gate.touch()
    hasty = "import pegboard.gateway.board_view as f; f.LISTING_SECONDS = 0; from pegboard.cli import main; main()"

    async def hear(message):
        heard.append(message.method)

    command = [sys.executable, "-c", hasty, "serve", "--http", "--port", "0"]
    with served(tmp_path, "--config", path, command=command) as gateway, anyio.fail_after(120):
        async with gateway.host("legacy", message_handler=hear) as host:
            await host.call_tool("quick__pid")
            assert [prompt.name for prompt in (await host.list_prompts()).prompts] == ["quick__review"]
            gate.unlink()
            await until(lambda: "notifications/prompts/list_changed" in heard)
            assert [prompt.name for prompt in (await host.list_prompts()).prompts] == ["quick__review", "slow__review"]

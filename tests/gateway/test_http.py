"""Who may connect, the limits, and how it stops."""

import os
import signal

import anyio
import psutil
import pytest

from support.gateway import MODES, OLD, TOKEN, answering, config, names, said, served, until
from support.terminal import pegboard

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

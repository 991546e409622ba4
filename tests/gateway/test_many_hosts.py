"""Hosts share servers, and never get each other's questions, progress or logs."""

import anyio
import pytest

from support.gateway import MODES, NEW, OLD, answering, config, said, served, until

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


@pytest.mark.parametrize("mode", MODES)
async def test_a_question_that_could_be_for_either_host_goes_to_neither(gateway, mode, tmp_path):
    asked = []
    async with (
        gateway.host(mode, **answering("Ada", asked)) as ada,
        gateway.host(mode, **answering("Bob", asked)) as bob,
        anyio.create_task_group() as group,
    ):
        group.start_soon(bob.call_tool, "old__wait", {"hold": str(tmp_path)})
        await until((tmp_path / "begun").exists)
        answer = await said(ada, "old__ask", ask=["For Ada"])
        (tmp_path / "go").touch()

    assert (answer, asked) == ("decline", [])


async def test_what_an_abandoned_call_says_later_reaches_no_other_host(tmp_path):
    asked, late, other = [], tmp_path / "late", tmp_path / "other"
    late.mkdir(), other.mkdir()
    with served(tmp_path, "--config", config(tmp_path, old=OLD)) as gateway:
        async with gateway.host("legacy") as ada, gateway.host("legacy", **answering("Bob", asked)) as bob:
            async with anyio.create_task_group() as group:
                group.start_soon(ada.call_tool, "old__ask", {"ask": ["For Ada"], "hold": str(late)})
                await until((late / "begun").exists)
                group.cancel_scope.cancel()
            await until((late / "cancelled").exists)
            async with anyio.create_task_group() as group:
                group.start_soon(bob.call_tool, "old__wait", {"hold": str(other)})
                await until((other / "begun").exists)
                (late / "go").touch()
                await until((late / "answered").exists)
                (other / "go").touch()

    assert asked == []


async def test_hosts_that_overlap_get_only_their_own_progress_logs_and_questions(gateway):
    heard = {f"host {number}": set() for number in range(8)}

    async def visit(tag, mode):
        async def log(params):
            heard[tag].add(params.data)

        async def progress(done, total, message):
            heard[tag].add(message)

        async with gateway.host(mode, logging_callback=log, log_level="debug", **answering(tag)) as host:
            for _ in range(3):
                await host.call_tool("old__work", {"tag": tag}, progress_callback=progress)
                assert await said(host, "new__greet") == f"Hello, {tag}"

    async with anyio.create_task_group() as group:
        for number, tag in enumerate(heard):
            group.start_soon(visit, tag, MODES[number % 2])

    assert heard == {tag: {tag} for tag in heard}


async def test_any_replica_answers_any_request_and_any_round_of_a_question(tmp_path):
    options = ["--config", config(tmp_path, asks={**NEW, "args": [NEW["args"][0].replace("sdk_", "conformance_")]})]
    with served(tmp_path, *options, "--stateless") as one, served(tmp_path, *options, "--stateless") as two:
        greeting = one.post()
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "asks__test_simple_text"}}
        assert "mcp-session-id" not in greeting.headers and '"listChanged":true' not in greeting.text
        assert "simple text response" in two.post(json=call).text

        async with one.host(**answering("unused")) as first, two.host(**answering("Ada")) as second:
            tool = "asks__test_input_required_result_multi_round"
            begun = await first.session.call_tool(tool, allow_input_required=True)
            answers = {"step1": {"action": "accept", "content": {"name": "Ada"}}}
            result = await second.call_tool(tool, input_responses=answers, request_state=begun.request_state)
        assert "step2" in result.content[0].text

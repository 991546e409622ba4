"""What reaches a host of each era from a server of each era."""

import anyio
import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from support.gateway import MODES, answering, handshake, names, rooted, said, until

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")]
each_era = pytest.mark.parametrize("mode", MODES)


@each_era
async def test_tools_are_listed_with_their_annotations_and_room_for_a_prefix(gateway, mode):
    async with gateway.host(mode) as host:
        tools = {tool.name: tool for tool in (await host.list_tools()).tools}
        [shortened] = [name for name in tools if "very_long" in name]

        assert max(len(f"mcp__pegboard__{name}") for name in tools) <= 64
        assert await said(host, shortened, a=1) == '{"a": 1}'
        assert (await host.call_tool("add", {"a": 2, "b": 3})).structured_content["result"] == 5
    assert tools["old__pid"].annotations.read_only_hint
    assert tools["old__append"].annotations == types.ToolAnnotations(read_only_hint=False, destructive_hint=False)
    assert tools["old__odd"].input_schema["type"] == "object"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_handshake_has_the_instructions_of_servers(gateway, mode):
    async with gateway.host(mode) as first:
        await first.list_tools()  # A handshake waits for no server, so it has only what is known by then.
    async with gateway.host(mode) as host:
        assert "Be old." in host.instructions and "Be modern." in host.instructions


async def test_a_denied_tool_is_neither_listed_nor_called(gateway):
    async with gateway.host() as host:
        assert "old__echo" not in await names(host)
        for name, arguments in [("old__echo", {}), ("echo", {}), ("call_tool", {"name": "old__echo"})]:
            result = await host.call_tool(name, arguments)
            assert result.is_error and "no tool named" in result.content[0].text


@each_era
async def test_results_of_every_kind_arrive_and_a_link_can_be_followed(gateway, mode):
    async with gateway.host(mode) as host:
        result = await host.call_tool("old__kinds")
        sound, link = result.content

        assert (sound.data, sound.annotations.priority) == ("AAAA", 0.5)
        assert (result.structured_content, result.meta["example.com/mark"]) == ({"a": 1}, 1)
        assert (await host.read_resource(link.uri)).contents[0].text == "An old page"


@pytest.mark.parametrize(("revision", "kinds"), [("2024-11-05", ["text", "text"]), ("2025-03-26", ["audio", "text"])])
def test_an_early_revision_gets_in_words_what_it_has_no_block_for(gateway, revision, kinds):
    greeting = gateway.post(json=handshake(revision))
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "old__kinds"}}

    answer = gateway.post(json=call, headers={"mcp-session-id": greeting.headers["mcp-session-id"]})

    result = types.JSONRPCResponse.model_validate_json(answer.text.partition("data: ")[2]).result
    assert revision in greeting.text
    assert [block["type"] for block in result["content"]] == kinds


@each_era
async def test_a_large_result_with_an_output_schema_is_bounded_and_can_be_read(gateway, mode):
    async with gateway.host(mode) as host:
        await host.list_tools()
        preview = await said(host, "old__large")
        id = preview[preview.index("result_") :][:19]

        assert len(preview) < 20_000
        assert "line 43210" in await said(host, "read_result", id=id, query="43210")


@each_era
async def test_progress_and_logs_at_the_level_asked_for_arrive(gateway, mode):
    logs, steps = [], []

    async def log(params):
        logs.append((params.level, params.data))

    async def progress(*step):
        steps.append(step)

    async with gateway.host(mode, logging_callback=log, log_level="error") as host:
        if mode == "legacy":
            await host.set_logging_level("error")
        await host.call_tool("old__work", {"tag": "mine"}, progress_callback=progress)
        await host.call_tool("new__work", progress_callback=progress)

    assert steps == [(1, 2, "mine"), (1, 2, "step 1"), (2, 2, "step 2")]
    assert logs == [("error", "mine")]


@each_era
async def test_questions_reach_the_user(gateway, mode):
    asked = []
    async with gateway.host(mode, **answering("Ada", asked)) as host:
        assert await said(host, "old__ask", ask=["First?", "Second?"]) == "Ada Ada"
        assert await said(host, "new__greet") == "Hello, Ada"
    assert asked == ["First?", "Second?", "Your name?"]


@each_era
async def test_with_no_one_to_ask_a_question_is_declined(gateway, mode):
    async with gateway.host(mode) as host:
        assert await said(host, "old__ask", ask=["Anyone?"]) == "decline"
        assert await said(host, "new__greet") == "decline"


async def test_an_answer_that_comes_twice_does_not_run_the_call_again(gateway):
    async with gateway.host("2026-07-28", **answering("unused")) as host:
        call = {"name": "old__ask", "arguments": {"ask": ["Who?"]}, "allow_input_required": True}
        first = await host.session.call_tool(**call)
        answers = dict.fromkeys(first.input_requests, types.ElicitResult(action="accept", content={"name": "Ada"}))

        reminder = await host.session.call_tool(**call, request_state=first.request_state)
        done = await host.session.call_tool(**call, request_state=first.request_state, input_responses=answers)
        with pytest.raises(MCPError, match="no longer waiting"):
            await host.session.call_tool(**call, request_state=first.request_state, input_responses=answers)

    assert reminder.input_requests == first.input_requests
    assert done.content[0].text == "Ada"


@each_era
async def test_resources_and_prompts_come_from_the_server_that_has_them(gateway, mode):
    async with gateway.host(mode) as host:
        day = types.ResourceTemplateReference(uri="days://{day}")

        assert {item.uri for item in (await host.list_resources()).resources} == {"old://page", "notes://today"}
        assert [t.uri_template for t in (await host.list_resource_templates()).resource_templates] == [day.uri]
        assert (await host.read_resource("days://Monday")).contents[0].text == "Nothing on Monday"
        assert (await host.complete(day, {"name": "day", "value": "Sun"})).completion.values == ["Sunday"]
        assert {prompt.name for prompt in (await host.list_prompts()).prompts} == {"old__review", "new__review"}
        assert (await host.get_prompt("new__review", {"code": "x"})).messages[0].content.text == "Review x"
        with pytest.raises(MCPError, match="no prompt named 'review'"):
            await host.get_prompt("review")
        with pytest.raises(MCPError, match="No server lists"):
            await host.read_resource("nowhere://page")


@each_era
async def test_changes_are_announced_and_a_resource_only_to_those_who_watch_it(gateway, mode):
    heard, overheard = set(), set()

    def into(notices):
        async def hear(message):
            notices.add(message.method.removeprefix("notifications/"))

        return {"message_handler": hear}

    async with gateway.host(mode, **into(heard)) as host, gateway.host("legacy", **into(overheard)) as other:
        lists = {f"{kind}/list_changed" for kind in ("tools", "resources", "prompts")}
        name = f"grown_{mode[0]}"

        async def grow():
            await other.send_ping()
            await host.call_tool("old__grow", {"name": name})
            await until(lambda: heard >= {*lists, "resources/updated"} and overheard >= lists)

        if mode == "legacy":
            await host.subscribe_resource("old://page")
            await grow()
        else:
            wanted = {f"{kind}_list_changed": True for kind in ("tools", "resources", "prompts")}
            async with host.listen(**wanted, resource_subscriptions=["old://page"]):
                await grow()
        assert f"old__{name}" in await names(host)
    assert overheard == lists


@each_era
async def test_cancelling_a_call_cancels_it_on_the_server(gateway, mode, tmp_path):
    async with gateway.host(mode, **answering("unused")) as host:
        async with anyio.create_task_group() as group:
            group.start_soon(host.call_tool, "new__hang", {"folder": str(tmp_path)})
            await until((tmp_path / "begun").exists)
            group.cancel_scope.cancel()
        await until((tmp_path / "cancelled").exists)


@each_era
async def test_each_host_has_its_own_roots(gateway, mode):
    async with (
        gateway.host(mode, **rooted("file:///one")) as one,
        gateway.host(mode, **rooted("file:///two", "file:///three")) as two,
        gateway.host(mode) as none,
    ):
        for tool in ("old__roots", "new__roots") * 2:
            seen = [await said(host, tool) for host in (one, two, none)]
            assert seen == ["file:///one", "file:///two file:///three", ""]
        assert len({await said(host, "new__pid") for host in (one, two, none)}) == 1

"""`nbtasks mcp` as a process, with the SDK's client. CI runs this on versions 1 and 2 of it."""

import asyncio
import json
import os
import sys

import pytest

from nbtasks import Board, PlanTools
from nbtasks.agents.news import HEADING
from nbtasks.core import __version__
from tests.support.browser import wait_until
from tests.support.hooks import records
from tests.support.needs import need_module

pytestmark = pytest.mark.slow

mcp = need_module("mcp")


def as_sent(message):
    return message.model_dump(by_alias=True, exclude_none=True)


def server_for(*arguments):
    command = ["-m", "nbtasks", "mcp", *arguments]
    return mcp.StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))


def converse(conversation, *arguments):
    server = server_for(*arguments)

    async def connect():
        async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as client:
            client.greeting = as_sent(await client.initialize())

            async def call(name, **given):
                [content] = (await client.call_tool(name, given)).content
                return content.text

            await conversation(client, call)

    asyncio.run(connect())


def test_an_agent_works_a_plan_and_its_task_is_freed_when_it_leaves(project):
    board = Board(plan="study", actor="ada")

    async def conversation(client, call):
        assert client.greeting["instructions"] == PlanTools().all_instructions
        assert client.greeting["serverInfo"] == {"name": "nbtasks", "version": __version__}
        assert await call("get_next_pending_task") == "null"
        assert await call("add_tasks", task_names='["Load", "2024"]') == "Added 2 new tasks."
        assert json.loads(await call("get_next_pending_task"))["name"] == "Load"
        board.add("Plot")
        reply = await call("update_task_status", task_name="Load", status="Done", result=250)
        assert reply.splitlines()[:2] == ["Task 'Load' updated to completed.", HEADING]
        await call("update_task_status", task_name="2024", status="failed", result='{"a": null}')
        assert await call("update_task_status", task_name="Nope", status="failed") == (
            "Error: Task 'Nope' not found."
        )
        await call("get_next_pending_task")
        assert (await call("list_all_tasks")).splitlines() == [
            "- Load: completed (Result: 250)",
            '- 2024: failed (Result: {"a": null})',
            "- Plot: pending (Result: None)",
        ]
        [brief] = (await client.read_resource("nbtasks://brief")).contents
        assert (brief.text, as_sent(brief)["mimeType"]) == (board.brief(), "text/markdown")

    converse(conversation, "--plan", "study", "--actor", "analyst")
    plot = records(project)[-1]
    assert (plot.task.interrupted, plot.crashes) == (True, 0)
    assert set(board.events.actor) == {"analyst", "ada"}


def test_the_schemas_are_small_and_always_loaded():
    async def conversation(client, call):
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == [tool.__name__ for tool in PlanTools().all_tools]
        sent = [as_sent(tool) for tool in tools]
        assert len(json.dumps(sent)) < 4000
        assert all(tool["_meta"] == {"anthropic/alwaysLoad": True} for tool in sent)
        assert sent[0]["inputSchema"]["properties"]["task_names"]["type"] == "array"
        hints = {tool["name"]: tool["annotations"] for tool in sent if "annotations" in tool}
        assert hints == {"list_all_tasks": {"readOnlyHint": True}}

    converse(conversation)


def test_a_broken_board_is_explained_to_the_model(project):
    async def conversation(client, call):
        assert len((await client.list_tools()).tools) == 4
        (project / ".nbtasks").mkdir()
        (project / ".nbtasks" / "board.sqlite3").write_bytes(b"not a database" * 100)
        assert "is damaged" in await call("get_next_pending_task")

    converse(conversation, "--basic")


def test_an_owner_takes_its_own_and_asks_until_answered():
    board = Board()
    board.add("Theirs", owner="ada")
    board.add("Ours", owner="bot")

    async def conversation(client, call):
        assert json.loads(await call("get_next_pending_task"))["name"] == "Ours"
        assert (await call("ask_person", question="Which?")).startswith("No answer yet")
        board.answer(board.inbox()[0], "ACME")
        assert await call("ask_person", question="Which?") == "ACME"

    converse(conversation, "--owner", "bot", "--ask", "0")


def test_a_tool_that_waits_for_a_person_holds_up_no_other():
    board = Board()
    board.add("Load")

    async def conversation(client, call):
        await call("get_next_pending_task")
        asking = asyncio.create_task(call("ask_person", question="Which?"))
        [request] = await asyncio.to_thread(wait_until, board.inbox)
        assert "Load" in await call("list_all_tasks")
        board.answer(request, "ACME")
        assert await asking == "ACME"

    converse(conversation, "--ask", "60")


def test_a_client_that_takes_the_newest_protocol_is_served():
    if not hasattr(mcp, "Client"):
        pytest.skip("version 1 of the SDK always begins with a handshake")
    Board().add("Load")

    async def connect():
        async with mcp.Client(server_for()) as client:
            assert client.instructions == PlanTools().all_instructions
            return await client.call_tool("get_next_pending_task", {})

    assert json.loads(asyncio.run(connect()).content[0].text)["name"] == "Load"

"""The plan tools as an MCP server, on version 1 or 2 of the SDK, with the brief as a resource."""

from __future__ import annotations

import functools
import inspect
import json
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any, get_args

from anyio import to_thread
from mcp.types import ToolAnnotations

from nbtasks.agents.plan_tools import PlanTools
from nbtasks.agents.tool_replies import AsGiven, Tool
from nbtasks.board import attempts
from nbtasks.board.board import access_of
from nbtasks.board.transaction import Transaction
from nbtasks.core import __version__
from nbtasks.core.errors import NbtasksError

_IS_VERSION_2 = find_spec("mcp.server.mcpserver") is not None

if TYPE_CHECKING or _IS_VERSION_2:
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ResourceError, ToolError
else:
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp.exceptions import ResourceError, ToolError

BRIEF = "nbtasks://brief"
_READ_ONLY = ToolAnnotations.model_validate({"readOnlyHint": True})


def create_server(plan: PlanTools, *, basic: bool = False) -> MCPServer:
    instructions = plan.instructions if basic else plan.all_instructions
    options: dict[str, Any] = {"version": __version__} if _IS_VERSION_2 else {}
    server = MCPServer("nbtasks", instructions=instructions, log_level="WARNING", **options)
    if not _IS_VERSION_2:  # It takes no version, and would give the SDK's own as ours.
        server._mcp_server.version = __version__  # type: ignore[attr-defined]
    for tool in plan.tools if basic else plan.all_tools:
        server.add_tool(
            _answering_in_text(tool),
            description=(tool.__doc__ or "").partition("\n")[0],
            annotations=_READ_ONLY if tool.__name__ == "list_all_tasks" else None,
            # Or Claude Code shows the model nothing but the tool's name.
            meta={"anthropic/alwaysLoad": True},
            structured_output=False,
        )

    @server.resource(BRIEF, mime_type="text/markdown")
    def brief() -> str:
        """What is under way and what is left, on every plan: enough to resume from."""
        try:
            return plan.board.brief()
        except NbtasksError as error:
            raise ResourceError(str(error)) from None

    return server


def serve(plan: PlanTools, *, basic: bool) -> None:
    """Until the client hangs up. A task still held is handed out again, with no crash counted."""
    try:
        create_server(plan, basic=basic).run("stdio")
    finally:
        access = access_of(plan.board).through("tools")
        with suppress(NbtasksError):  # The board then finds this process gone.
            if access.read(lambda store: store.has_holds(attempts.this_process())):
                access.write(_let_go)


def _let_go(tx: Transaction) -> None:
    for record in tx.store.held_by(attempts.this_process()):
        attempts.interrupt(tx, record, "its MCP client disconnected", crashed=False)


def _answering_in_text(tool: Tool) -> Tool:
    """The SDK would send None as no content at all, and hide the text of our errors."""

    @functools.wraps(tool)
    async def call(**arguments: Any) -> str:
        try:
            # Version 1 of the SDK would answer nothing else while a tool waits for a person.
            reply = await to_thread.run_sync(lambda: tool(**arguments))
        except NbtasksError as error:
            raise ToolError(str(error)) from None
        if isinstance(reply, list):
            return "\n".join(reply)
        return reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)

    signature = inspect.signature(tool)
    parameters = map(_as_plain_text, signature.parameters.values())
    vars(call)["__signature__"] = signature.replace(parameters=list(parameters))
    return call


def _as_plain_text(parameter: inspect.Parameter) -> inspect.Parameter:
    """Unless an argument is a plain `str`, the SDK decodes text that happens to be JSON."""
    if get_args(parameter.annotation)[:1] != (str | None,):
        return parameter
    return parameter.replace(annotation=Annotated[str, AsGiven()])

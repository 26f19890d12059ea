"""A module or a folder for each log format, which it adds by defining a subclass of `Format`."""

import importlib
import pkgutil
from functools import cache

from nbtasks.logs.decoding.format import Format
from nbtasks.logs.formats.claude.messages import CLAUDE_TOOLS
from nbtasks.logs.formats.codex.rollout import CODEX_TOOLS
from nbtasks.logs.formats.copilot_cli import CopilotEvents
from nbtasks.logs.formats.gemini_cli import GeminiChat
from nbtasks.logs.formats.openclaw import OpenClawTranscript
from nbtasks.logs.formats.opencode import OpenCodeExport
from nbtasks.logs.rows import ToolKind

# For the formats that any agent's work can be written in.
ANY_TOOLS: dict[str, ToolKind] = {
    **CopilotEvents.tools,
    **OpenClawTranscript.tools,
    **GeminiChat.tools,
    **OpenCodeExport.tools,
    **CODEX_TOOLS,
    **CLAUDE_TOOLS,
    **dict.fromkeys(("bash_command", "execute_bash", "terminal"), "shell"),  # Terminus, OpenHands.
    **dict.fromkeys(("edit_file", "file_editor"), "edit"),
    # Copilot in VS Code and in Visual Studio.
    **dict.fromkeys(("run_in_terminal", "run_command_in_terminal"), "shell"),
    **dict.fromkeys(("create_file", "replace_string_in_file"), "edit"),
}


@cache
def all_formats() -> tuple[type[Format], ...]:
    """The fullest sources first, and those by name."""
    modules = (module.name for module in pkgutil.walk_packages(__path__, f"{__name__}."))
    found = [
        value
        for module in modules
        for value in vars(importlib.import_module(module)).values()
        if isinstance(value, type) and issubclass(value, Format) and value.__module__ == module
    ]
    return tuple(sorted(found, key=lambda format: (format.source, format.name)))

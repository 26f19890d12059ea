"""For the formats that any agent's work can be written in."""

from __future__ import annotations

from nbtasks.logs.decoding.claude_messages import CLAUDE_TOOLS
from nbtasks.logs.formats.codex import CODEX_TOOLS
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

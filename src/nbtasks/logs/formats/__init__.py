"""A module or a folder for each log format, which it adds by defining a subclass of `Format`.

A format declares:

- `name`, `agent`: The format, and the agent that writes it
- `default_folders`, `hidden_folders`, `ignored`: Where the agent keeps these logs, and what a
  search must enter or pass over
- `rest_of_session`, optional: What to read along with a file that is named by itself
- `tools`: The kind of each tool, such as `shell`, `edit` or `agent`. The kind decides what is kept
  of a call.
- `recognise`: How well a record fits, or whether a binary file is of this format. A database
  names its tables in `schemas` instead.
- `read` and `state_type`, or `decode`: The decoder, and what it remembers about a session so that a
  growing file can be read on
- `texts`: The text in one record, or in a whole binary file.
- `boilerplate`, optional: A tuple of patterns for the client's stock words in a tool's output.
  Search passes over them, and what is left of a refusal is its reason.
- `peek`, optional: The sessions, times and folders that a file's two ends show, so that a filter
  can skip it

Each record is offered first to the format that read the record before it. Only if that format is
not sure of it are the others asked, and the one that fits best reads it. Decompression, encodings
and recovery from damage come before that, so a JSON format has no code for them.

Messages and tool output are never kept in the decoded rows. `read` only records where they are.
When a user asks for them, `texts` returns them from that one record, as `Text` values
(`logs/decoding/format.py`). A text is matched to its row by id, or else by its line and time. In a
whole JSON document or a database there are no lines, so every text needs its row's id. Below,
`draft` holds a session's rows so far, and `at` is a record's place in the log's order.

- What the agent said: `draft.add_note("words", id, at, time)`, with the `at` of its reply. In
  `texts`: `assistant`
- A prompt: `draft.add_user_text`. In `texts`: `user`, which is needed past 20,000 characters
- A call: `draft.add_call`, `describe` and `end_call`. In `texts`: `input`, the arguments, and
  `output`
- An edit: A tool of kind `edit` or `patch`. In `texts`: `diff`, if the log has one. Otherwise it is
  worked out from the input.
- A commit or pull request: A tool of kind `shell`, whose output is searched, or a `pull_request`
  note. In `texts`: `commit` or `pull_request`, if the log states one
- An incident: A note of kind `interrupt`, `compaction` or `api_error`. Refusals, cache rebuilds and
  retry loops follow from calls and replies.
- A subagent: A tool of kind `agent`. Its call's `link` is the `agent` of the subagent's rows, or
  the session of a part whose `launcher` is set.
"""

import importlib
import pkgutil
from functools import cache

from nbtasks.logs.decoding.format import Format
from nbtasks.logs.formats.claude.messages import CLAUDE_TOOLS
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

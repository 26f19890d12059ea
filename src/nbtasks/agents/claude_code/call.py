"""One run of the hook: log the payload, then bring the board up to date within a deadline."""

from __future__ import annotations

import json
import os
from collections.abc import Callable

from nbtasks.agents.claude_code import payloads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from nbtasks.board.location import Location

DEADLINE_SECONDS = 4.0

_SPEAKING_EVENTS = ("SessionStart", "UserPromptSubmit", "PostToolUse")


class Call:
    def __init__(self, raw: bytes, *, all_tools: bool) -> None:
        try:
            payload = json.loads(raw.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The payload of {len(raw):,} bytes is not JSON ({error}).") from None
        for field in ("hook_event_name", "session_id"):
            if not isinstance(payload, dict) or not isinstance(payload.get(field), str):
                raise ValueError(f"The payload has no {field}.")
        self.payload: dict[str, Any] = payload
        self.event: str = payload["hook_event_name"]
        self.session_id: str = payload["session_id"].encode(errors="replace").decode()
        self.tool = payload.get("tool_name") if self.event in payloads.TOOL_EVENTS else None
        self.cwd: str | None = payload.get("cwd") if isinstance(payload.get("cwd"), str) else None
        self.list_id = os.environ.get("CLAUDE_CODE_TASK_LIST_ID") or None
        self._all_tools = all_tools

    @property
    def starts_a_job(self) -> bool:
        response = self.payload.get("tool_response")
        return self.tool == "Bash" and isinstance(response, dict) and payloads.JOB_ID in response

    @property
    def may_edit_task_file(self) -> bool:
        given = self.payload.get("tool_input")
        if self.tool not in payloads.WRITING_TOOLS or not isinstance(given, dict):
            return False
        return payloads.TASK_FILE in str(given.get("file_path") or given.get("command"))

    @property
    def reaches_the_model(self) -> bool:
        """Whether what we answer goes to the session's main agent."""
        is_ours = self.tool is None or self.tool in payloads.LIST_TOOLS or self.starts_a_job
        return is_ours and self.event in _SPEAKING_EVENTS and not self.payload.get("agent_id")

    def _continues_a_log(self) -> bool:
        """Whether it matters only in a session that has tasks or jobs."""
        if self.event == "UserPromptSubmit":
            return str(self.payload.get("prompt")).lstrip().startswith(payloads.JOB_NOTICES)
        if self.tool in payloads.JOB_TOOLS:
            return self.event == "PostToolUse"
        return self.event in payloads.SESSION_EVENTS or self.tool == payloads.OLD_AGENT_TOOL

    def handle(self, faults: list[str]) -> str | None:
        """Returns the JSON for the client, if there is anything to tell the model."""
        opens_a_log = self._all_tools or self.tool in payloads.LIST_TOOLS or self.starts_a_job
        needs_board = (
            self.event in payloads.SESSION_EVENTS
            or self.may_edit_task_file
            or self.starts_a_job
            or (
                self.event == "PostToolUse"
                and self.tool in payloads.LIST_TOOLS + payloads.JOB_TOOLS
            )
        )
        if not (opens_a_log or needs_board or self._continues_a_log()):
            return None
        from nbtasks.agents.claude_code.hook_log import HookLog

        location = self._locate()
        log = HookLog(location, self.session_id)
        if opens_a_log or (self._continues_a_log() and log.exists()):
            log.append(self.payload, self.list_id)
        if not needs_board:
            return None
        from nbtasks.agents.claude_code import sync

        try:
            text = _in_time(lambda: sync.run(self, location, faults))
        except Exception as error:
            faults.append(f"{self.tool or self.event}: {type(error).__name__}: {error}")
            text = sync.give_up(self, location)
        output = {"hookEventName": self.event, "additionalContext": text}
        return json.dumps({"hookSpecificOutput": output}) if text else None

    def _locate(self) -> Location:
        from nbtasks.board.location import locate

        location = locate(None, start=self.cwd)
        opened_in = os.environ.get("CLAUDE_PROJECT_DIR")
        if location.folder and opened_in and opened_in != self.cwd:
            first = locate(None, start=opened_in)
            location = first if self._belongs_to(first, location) else location
        if location.folder is None:
            raise ValueError("NBTASKS_BOARD is ':memory:', which would end with this process.")
        if not os.path.isdir(location.folder) and not os.environ.get("NBTASKS_BOARD"):
            raise ValueError(f"The session's folder {location.folder} does not exist.")
        return location

    def _belongs_to(self, first: Location, current: Location) -> bool:
        """The model's `cd` must not split its list over two boards, or start one in a subfolder."""
        from nbtasks.agents.claude_code.hook_log import HookLog

        folder = current.folder or ""
        signs = (os.path.join(folder, sign) for sign in (".git", ".nbtasks", "memory"))
        is_subfolder = folder.startswith(f"{first.folder}{os.sep}")
        return HookLog(first, self.session_id).exists() or (
            is_subfolder and not any(map(os.path.exists, signs))
        )


def _in_time(work: Callable[[], str]) -> str:
    """The board's lock can be held without limit. The thread that waits for it ends with us."""
    import threading

    outcome: list[str | BaseException] = []

    def run() -> None:
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(DEADLINE_SECONDS)
    if not outcome:
        raise TimeoutError(
            f"The board stayed locked or out of reach for {DEADLINE_SECONDS:g} seconds. "
            "A later hook will catch up from the log."
        )
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]

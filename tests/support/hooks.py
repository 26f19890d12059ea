"""Play the part of Claude Code toward the hook."""

import json
import subprocess
import sys
from itertools import count

from nbtasks import Board
from nbtasks.board.feed import Feed
from nbtasks.board.store import supervision
from nbtasks.claude_code.hook import handle
from nbtasks.claude_code.payloads import Payload

NBTASKS = [sys.executable, "-m", "nbtasks"]

_call_numbers = count(1)


def nbtasks(*arguments, **options):
    return subprocess.run([*NBTASKS, *arguments], capture_output=True, text=True, **options)


def context_in(answer):
    return (
        json.loads(answer).get("hookSpecificOutput", {}).get("additionalContext", "")
        if answer
        else ""
    )


def in_this_process(payload, *, all_tools=False):
    """What the model is told. Any error fails the test."""
    errors = []
    answer = handle(Payload(json.dumps(payload).encode()), errors, all_tools=all_tools)
    assert errors == []
    return context_in(answer)


def as_a_process(payload, *arguments):
    done = nbtasks("hook", *arguments, input=json.dumps(payload))
    assert (done.returncode, done.stderr) == (0, "")
    return context_in(done.stdout)


def answer_to(payload, **options):
    """The whole answer, as the client reads it."""
    errors = []
    answer = handle(Payload(json.dumps(payload).encode()), errors, all_tools=False, **options)
    assert errors == []
    return json.loads(answer or "{}")


def live_sessions(project):
    return Feed(Board(project)).read(supervision.live_sessions)


def records(project, plan=None):
    return Feed(Board(project)).page(plan, limit=None)[0]


def statuses(project, plan=None):
    """Subject and status of each task, where an interrupted one says so."""
    tasks = (record.task for record in records(project, plan))
    return [(t.subject, "interrupted" if t.interrupted else t.status) for t in tasks]


class Session:
    """Each method sends what a client would, and returns what the model is told."""

    def __init__(self, project, name="one", send=in_this_process):
        self.project, self.id, self.plan = project, name, f"claude-{name}"
        self._send, self._task_numbers = send, count(1)

    @property
    def board(self):
        return Board(self.project, plan=self.plan, actor="ada")

    def event(self, name, **fields):
        common = {"session_id": self.id, "cwd": str(self.project), "hook_event_name": name}
        return self._send({**common, **fields})

    def ask(self, name, keep_going=False, **fields):
        """Send an event, and return the whole answer."""
        common = {"session_id": self.id, "cwd": str(self.project), "hook_event_name": name}
        return answer_to({**common, **fields}, keep_going=keep_going)

    def refusal(self, tool, given, **fields):
        """Why the call may not run, or None."""
        answer = self.ask("PreToolUse", tool_name=tool, tool_input=given, **fields)
        return answer.get("hookSpecificOutput", {}).get("permissionDecisionReason")

    def start(self, source="startup"):
        return self.event("SessionStart", source=source)

    def prompt(self, text="Carry on."):
        return self.event("UserPromptSubmit", prompt=text)

    def end(self, reason="other"):
        return self.event("SessionEnd", reason=reason)

    def tool(self, name, given, response, meanwhile=lambda: None, **fields):
        call_id = f"toolu_{next(_call_numbers)}"
        fields = {"tool_name": name, "tool_input": given, "tool_use_id": call_id, **fields}
        assert self.event("PreToolUse", **fields) == ""
        meanwhile()
        return self.event("PostToolUse", tool_response=response, **fields)

    def create(self, subject, description="", **fields):
        made = {"task": {"id": str(next(self._task_numbers)), "subject": subject}}
        return self.tool(
            "TaskCreate", {"subject": subject, "description": description}, made, **fields
        )

    def update(self, number, **changes):
        changed = [name.replace("addB", "b") for name in changes]
        response = {"success": True, "taskId": str(number), "updatedFields": changed}
        return self.tool("TaskUpdate", {"taskId": str(number), **changes}, response)

    def todos(self, *items, **fields):
        todos = [{"content": text, "status": status, "activeForm": text} for text, status in items]
        return self.tool(
            "TodoWrite", {"todos": todos}, {"oldTodos": [], "newTodos": todos}, **fields
        )

    def background(self, command, job_id, description=None):
        given = {"command": command, "description": description, "run_in_background": True}
        return self.tool("Bash", given, {"stdout": "", "backgroundTaskId": job_id})

    def job_ended(self, job_id, status, summary):
        return self.prompt(
            f"<task-notification>\n<task-id>{job_id}</task-id>\n<status>{status}</status>\n"
            f"<summary>{summary}</summary>\n</task-notification>"
        )

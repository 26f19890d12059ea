"""A scripted agent, and the records that Claude Code would write for its session."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, NamedTuple

Json = dict[str, Any]

_SYSTEM_PROMPT_TOKENS = 16_000
_CACHE_SECONDS = 300


class Use(NamedTuple):
    """A tool call with its outcome. `tokens` is how much the outcome adds to the context."""

    tool: str
    given: Json
    text: str
    result: Json | None = None
    is_error: bool = False
    seconds: float = 0.3
    tokens: int = 40


class SampleSession:
    """What a session's agents share. Its name seeds all chance, so a story is always the same."""

    def __init__(self, name: str, project: str, title: str, start: str) -> None:
        self._chance = random.Random(name)
        self.id = f"{name}-{self.token(8)}"
        self.cwd = f"/sample/{project}"
        self.title = f"Sample: {title}"
        self.now = datetime.fromisoformat(start)
        self.agents: list[Agent] = []
        self.hook_log: list[Json] = []
        self.only_hooks = False
        self.tasks: dict[str, str] = {}

    def begin(self, model: str, prompt: str) -> Agent:
        agent = Agent(self, model)
        self.hook("SessionStart", source="startup")
        agent.hear(prompt)
        return agent

    def between(self, low: float, high: float) -> float:
        # Only `random` itself is promised to give the same numbers in every Python.
        return low + (high - low) * self._chance.random()

    def token(self, length: int) -> str:
        return "".join(f"{int(self.between(0, 16)):x}" for _ in range(length))

    def stamp(self, after_seconds: float = 0) -> str:
        self.now += timedelta(seconds=after_seconds)
        return self.now.isoformat(timespec="milliseconds") + "Z"

    def hook(self, event: str, **fields: Any) -> None:
        head = {"timestamp": self.stamp(), "session_id": self.id, "cwd": self.cwd}
        self.hook_log.append({**head, "hook_event_name": event, **fields})

    def files(self) -> dict[str, list[Json]]:
        if self.only_hooks:
            return {"hooks.jsonl": self.hook_log}
        stem = f"projects/{self.cwd.replace('/', '-')}/{self.id}"
        main, *subagents = self.agents
        title = {"type": "custom-title", "customTitle": self.title, "sessionId": self.id}
        files = {f"{stem}.jsonl": [*main.records, title]}
        for agent in subagents:
            files[f"{stem}/subagents/agent-{agent.agent_id}.jsonl"] = agent.records
        return files


class Agent:
    """One agent's side of a session: what it hears, says and does."""

    def __init__(self, session: SampleSession, model: str, agent_id: str | None = None) -> None:
        self.session, self.model, self.agent_id = session, model, agent_id
        self.records: list[Json] = []
        self._cached, self._new = 0, _SYSTEM_PROMPT_TOKENS
        session.agents.append(self)

    def hear(self, text: str, after_seconds: float = 0) -> None:
        if after_seconds > _CACHE_SECONDS:
            self._cached, self._new = 0, self._cached + self._new
        self._new += len(text) // 4
        self._add("user", {"role": "user", "content": text}, after_seconds)
        if self.agent_id is None:
            self.session.hook("UserPromptSubmit", prompt=text)

    def say(self, text: str) -> None:
        self._reply([{"type": "text", "text": text}], "end_turn")

    def use(self, *uses: Use, written: int = 0) -> None:
        """One reply that makes these calls, then their results."""
        for call_id, use in zip(self._ask(*uses, written=written), uses, strict=True):
            self._answer(call_id, use)

    def _ask(self, *uses: Use, written: int = 0) -> list[str]:
        ids = [f"toolu_{self.session.token(24)}" for _ in uses]
        blocks = [
            {"type": "tool_use", "id": call_id, "name": use.tool, "input": use.given}
            for call_id, use in zip(ids, uses, strict=True)
        ]
        self._reply(blocks, "tool_use", written)
        for call_id, use in zip(ids, uses, strict=True):
            self._hook("PreToolUse", call_id, use)
        return ids

    def _answer(self, call_id: str, use: Use) -> None:
        self._new += use.tokens
        block = {"type": "tool_result", "tool_use_id": call_id, "content": use.text}
        message = {"role": "user", "content": [{**block, "is_error": use.is_error}]}
        # A subagent's file holds only the text of a result.
        more = {"toolUseResult": use.result} if use.result and not self.agent_id else {}
        self._add("user", message, use.seconds * self.session.between(0.8, 1.25), **more)
        if use.is_error:
            self._hook("PostToolUseFailure", call_id, use, error=use.text)
        else:
            self._hook("PostToolUse", call_id, use, tool_response=use.result or use.text)

    def _hook(self, event: str, call_id: str, use: Use, **more: Any) -> None:
        call = {"tool_name": use.tool, "tool_input": use.given, "tool_use_id": call_id}
        self.session.hook(event, **call, **more)

    def _reply(self, blocks: list[Json], stop_reason: str, written: int = 0) -> None:
        session = self.session
        output = written + int(session.between(70, 260) * len(blocks))
        usage = {
            "input_tokens": int(session.between(2, 12)),
            "cache_creation_input_tokens": self._new,
            "cache_read_input_tokens": self._cached,
            "output_tokens": output,
        }
        self._cached, self._new = self._cached + self._new, output
        head = {"id": f"msg_{session.token(24)}", "role": "assistant", "model": self.model}
        request = f"req_{session.token(24)}"
        for block in blocks:  # A line for each block, and each repeats the usage.
            message = {**head, "content": [block], "stop_reason": stop_reason, "usage": usage}
            self._add("assistant", message, (2 + output / 55) / len(blocks), requestId=request)

    def _add(self, kind: str, message: Json, after_seconds: float, **more: Any) -> None:
        session = self.session
        self.records.append(
            {
                "parentUuid": self.records[-1]["uuid"] if self.records else None,
                "isSidechain": self.agent_id is not None,
                **({"agentId": self.agent_id} if self.agent_id else {}),
                "type": kind,
                "message": message,
                "uuid": "-".join(map(session.token, (8, 4, 4, 4, 12))),
                "timestamp": session.stamp(after_seconds),
                "cwd": session.cwd,
                "sessionId": session.id,
                "version": "2.1.358",
                **more,
            }
        )

    def plan(self, tasks: dict[str, str]) -> None:
        """Create a task for each subject and description."""
        uses = []
        for subject, description in tasks.items():
            task_id = str(len(self.session.tasks) + 1)
            self.session.tasks[task_id] = "pending"
            given = {"subject": subject, "description": description}
            text = f"Task #{task_id} created successfully: {subject}"
            uses.append(Use("TaskCreate", given, text, {"task": {"id": task_id, **given}}))
        self.use(*uses)

    def depend(self, task: int, *blockers: int) -> None:
        self._update(task, "blockedBy", {"addBlockedBy": list(map(str, blockers))})

    def mark(self, task: int, status: str) -> None:
        before, self.session.tasks[str(task)] = self.session.tasks[str(task)], status
        change = {"from": before, "to": status}
        self._update(task, "status", {"status": status}, statusChange=change)

    def _update(self, task: int, field: str, given: dict[str, object], **more: object) -> None:
        result = {"success": True, "taskId": str(task), "updatedFields": [field], **more}
        text = f"Updated task #{task} {field}"
        self.use(Use("TaskUpdate", {"taskId": str(task), **given}, text, result))

    @contextmanager
    def working_on(self, task: int) -> Iterator[None]:
        self.mark(task, "in_progress")
        yield
        self.mark(task, "completed")

    def todos(self, subjects: list[str], done: int) -> None:
        """Rewrite the whole list: the first `done` are completed, and the next is in progress."""
        statuses = [*["completed"] * done, "in_progress", *["pending"] * len(subjects)]
        todos = [
            {"content": subject, "status": status, "activeForm": subject}
            for subject, status in zip(subjects, statuses, strict=False)
        ]
        self.use(Use("TodoWrite", {"todos": todos}, "The list is updated.", {"newTodos": todos}))

    def read(self, *paths: str) -> None:
        uses = [Use("Read", self._file(path), f"(sample: the text of {path})") for path in paths]
        self.use(*(use._replace(tokens=int(self.session.between(900, 4200))) for use in uses))

    def search(self, pattern: str) -> None:
        self.use(Use("Grep", {"pattern": pattern}, "(sample: matching lines)", tokens=700))

    def edit(self, *paths: str) -> None:
        for path in paths:
            given = {**self._file(path), "old_string": "(before)", "new_string": "(after)"}
            size = int(self.session.between(300, 1400))
            self.use(Use("Edit", given, f"Edited {path}."), written=size)

    def miss_edit(self, path: str) -> None:
        given = {**self._file(path), "old_string": "(stale)", "new_string": "(after)"}
        missed = Use("Edit", given, "The text to replace is not there.", is_error=True)
        self.use(missed, written=500)

    def write(self, path: str) -> None:
        size = int(self.session.between(1200, 3000))
        given = {**self._file(path), "content": "(sample)"}
        self.use(Use("Write", given, f"Wrote {path}."), written=size)

    def _file(self, path: str) -> dict[str, str]:
        return {"file_path": f"{self.session.cwd}/{path}"}

    def shell(self, command: str, output: str, *, fails: bool = False, seconds: float = 2) -> None:
        result = None if fails else {"stdout": output, "stderr": "", "interrupted": False}
        text = f"Exit code 1\n{output}" if fails else output
        size = 1500 if fails else 250
        self.use(Use("Bash", {"command": command}, text, result, fails, seconds, size))

    def test(self, path: str, passed: int, failed: int = 0) -> None:
        seconds = 3 + passed * 0.6
        summary = f"{f'{failed} failed, ' if failed else ''}{passed} passed in {seconds:.2f}s"
        self.shell(f"pytest {path} -q", summary, fails=bool(failed), seconds=seconds)

    def is_refused(self, command: str, reason: str) -> None:
        text = f"The user doesn't want to proceed with this tool use. the user said:\n{reason}"
        self.use(Use("Bash", {"command": command}, text, is_error=True, seconds=20))

    def query(self, sql: str, answer: str, *, fails: bool = False) -> None:
        self.use(Use("mcp__postgres__query", {"sql": sql}, answer, is_error=fails, seconds=3))

    def background(self, command: str) -> None:
        job = f"b{self.session.token(8)}"
        given = {"command": command, "run_in_background": True}
        text = f"Command running in background with ID: {job}."
        self.use(Use("Bash", given, text, {"stdout": "", "backgroundTaskId": job}))

    @contextmanager
    def subagent(self, kind: str, errand: str, model: str) -> Iterator[Agent]:
        helper = Agent(self.session, model, f"a{self.session.token(16)}")
        given = {"description": errand, "prompt": errand, "subagent_type": kind}
        result = {"status": "completed", "agentId": helper.agent_id, "agentType": kind}
        use = Use("Agent", given, f"Done.\nagentId: {helper.agent_id}", result, tokens=900)
        (call_id,) = self._ask(use)
        helper.hear(errand, 0.1)
        yield helper
        helper.say("Done.")
        self._answer(call_id, use)

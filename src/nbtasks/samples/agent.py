"""A scripted agent: the prompts, tool calls and task changes of the sample sessions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nbtasks.samples.transcript import Session, Transcript, Use


class Agent(Transcript):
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
        self.use(
            *(
                Use("Read", self._file(path), f"(sample: the text of {path})", tokens=size)
                for path in paths
                for size in [int(self.session.between(900, 4200))]
            )
        )

    def search(self, pattern: str) -> None:
        self.use(Use("Grep", {"pattern": pattern}, "(sample: matching lines)", tokens=700))

    def edit(self, *paths: str) -> None:
        for path in paths:
            given = {**self._file(path), "old_string": "(before)", "new_string": "(after)"}
            size = int(self.session.between(300, 1400))
            self.use(Use("Edit", given, f"Edited {path}."), written=size)

    def miss_edit(self, path: str) -> None:
        given = {**self._file(path), "old_string": "(stale)", "new_string": "(after)"}
        self.use(
            Use("Edit", given, "The text to replace is not there.", is_error=True), written=500
        )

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
        (call_id,) = self.ask(use)
        helper.hear(errand, 0.1)
        yield helper
        helper.say("Done.")
        self.answer(call_id, use)


def begin(session: Session, model: str, prompt: str) -> Agent:
    agent = Agent(session, model)
    session.hook("SessionStart", source="startup")
    agent.hear(prompt)
    return agent

"""Say what was seen about a task, and point to the call that shows it. No grades."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nbtasks.core.task import FINISHED, UNFINISHED, Status
from nbtasks.logs.decoding.runner_detection import is_stashed_after
from nbtasks.logs.history.attribution import Attribution
from nbtasks.logs.history.ledger import Change, LoggedTask
from nbtasks.logs.history.replanning import Replanning
from nbtasks.logs.rows import Call, Part

_ASKS_FOR_FAILURE = re.compile(
    r"\b(?:write|add|create)\b.{0,30}\b(?:failing|red)\b.{0,30}\b(?:test|spec)|^\W*red\b|\(red\)"
    r"|\bred phase|\b(?:test|spec)s?\b.{0,40}\b(?:(?:should|must|to) fail|reproduc)|^reproduce\b"
    r"|\b(?:verify|confirm|watch|see)\b.{0,40}\bfails?\b",
    re.I,
)
# Tests are what the subject is about, as in "Add unit tests for tax" but not "Add tax with tests".
_WRITES_TESTS = re.compile(
    r"(?:\w+ ?\d+: )?(?:(?!(?:fix|update|run|make|get|and|with)\b)[\w.-]+ ){0,3}(?:test|spec)s?\b",
    re.I,
)


class Finding(NamedTuple):
    name: str
    time: float | None
    call_id: str | None
    evidence: str


class Evidence:
    """What the findings about one group of sessions rest on, besides each task's own changes."""

    def __init__(
        self, sessions: list[Part], shares: Mapping[str, Attribution], changes: list[Change]
    ) -> None:
        self._calls: dict[LoggedTask, list[Call]] = {}
        self._runs: list[Call] = []  # Test runs with a verdict, in the order of their ends.
        self._baselines: list[Call] = []  # Those that ran with the changes stashed.
        self._job_ends: dict[str, float] = {}
        for session in sessions:
            attribution, is_stashed = shares[session.session], False
            for call, logged in zip(
                attribution.calls, attribution.of_calls.logged_tasks, strict=True
            ):
                if logged:
                    self._calls.setdefault(logged, []).append(call)
                # After an edit, the code is no longer as it was before the changes.
                is_stashed = is_stashed and not call.files
                was_stashed = is_stashed
                if call.kind == "shell":
                    is_stashed = is_stashed_after(call.summary or "", was_stashed=is_stashed)
                if call.test in ("passed", "failed"):
                    is_baseline = call.is_baseline or was_stashed
                    (self._baselines if is_baseline else self._runs).append(call)
                    is_stashed = is_stashed and not is_baseline
            for mark in session.marks:
                if mark.kind == "job_end":
                    self._job_ends[mark.data] = min(mark.at, self._job_ends.get(mark.data, mark.at))
        self._runs.sort(key=_end)
        prompts = sorted(prompt.at for session in sessions for prompt in session.prompts)
        turns = [turn for session in sessions for turn in shares[session.session].turns()]
        self._plans = Replanning(changes, prompts, turns)

    def findings(self, logged: LoggedTask) -> Iterator[Finding]:
        task, is_lost = logged.task, logged not in self._plans.replaced
        moves = [change for change in logged.changes if change.task.status != change.previous]
        if task.status == Status.IN_PROGRESS:
            yield _at(moves[-1], "left_in_progress", "Put in progress here, and never finished.")
        elif task.status == Status.PENDING and len(moves) == 1:
            yield _at(moves[0], "never_started", "Pending from here to the end of the log.")
        elif task.status == Status.DELETED and moves[-1].previous in UNFINISHED and is_lost:
            when = ", after a new prompt" if logged in self._plans.redirected else ""
            yield _at(moves[-1], "dropped", f"Removed while {_words(moves[-1].previous)}{when}.")
        for move in moves:
            if move.previous in FINISHED and move.task.status in UNFINISHED:
                words = f"Went from {move.previous} back to {_words(move.task.status)}."
                yield _at(move, "reopened", words)
                break
        if began := self._plans.late.get(logged):
            yield _at(moves[0], "added_late", f"Created after work began on task {began.id}.")
        if task.status == Status.COMPLETED and (calls := self._calls.get(logged)):
            yield from self._failing_test(logged, calls, moves[-1].at)
            yield from self._running_job(calls, moves[-1].at)

    def _failing_test(
        self, logged: LoggedTask, calls: list[Call], done: float
    ) -> Iterator[Finding]:
        if (run := self._standing_failure(calls, done)) and not (
            self._is_meant_to_fail(logged) or self._failed_before(run, calls[0].at)
        ):
            words = f"`{run.summary}` failed, and no test passed before the completion."
            yield Finding("done_after_failing_test", run.end_time, run.id, words)

    def _running_job(self, calls: list[Call], done: float) -> Iterator[Finding]:
        for call in calls:
            if call.job and call.at < done <= self._job_ends.get(call.job, done):
                words = f"Job {call.job} (`{call.summary}`) had not been seen to end."
                yield Finding("done_with_job_running", call.time, call.id, words)
                break

    def _standing_failure(self, calls: list[Call], done: float) -> Call | None:
        """The task's last failed run, unless some run passed after it."""
        own = {call.id for call in calls if call.test == "failed"}
        for place in reversed(range(bisect_right(self._runs, done, key=_end) if own else 0)):
            run = self._runs[place]
            if run.id in own:
                return run
            if run.test == "passed":
                break
        return None

    def _failed_before(self, run: Call, began: float) -> bool:
        """Whether all that failed in this run is known to fail without the task's changes."""
        latest = {r.summary: r for r in self._runs[: bisect_right(self._runs, began, key=_end)]}
        known = [r for r in (*latest.values(), *self._baselines) if r.test == "failed"]
        # A run that passed later may have covered the same tests.
        passed = max((_end(r) for r in latest.values() if r.test == "passed"), default=0.0)
        known = [r for r in known if _end(r) > passed]
        if run.failed_tests:
            return set(run.failed_tests) <= {name for r in known for name in r.failed_tests or ()}
        return any(
            not r.failed_tests and (r.summary == run.summary or r in self._baselines) for r in known
        )

    def _is_meant_to_fail(self, logged: LoggedTask) -> bool:
        title = logged.task.subject[:500]
        # New tests may fail while the plan has a later task that can make them pass.
        is_test_first = logged in self._plans.followed and _WRITES_TESTS.match(title)
        return bool(is_test_first or _ASKS_FOR_FAILURE.search(title))


def _end(call: Call) -> float:
    return call.end_at or call.at


def _at(change: Change, name: str, evidence: str) -> Finding:
    return Finding(name, change.time, change.call_id, evidence)


def _words(status: Status | None) -> str:
    return str(status).replace("_", " ")

"""The rules of findings, which tell work that was dropped or added from a reworded plan.

Agents often rewrite a plan without changing the work, so these give no finding:

- A split, merge or rewording: a task added or reworded in the same change shares a distinctive
  word with the one removed.
- A stale list: the agent kept working, answered, and later replaced the whole list. Its items
  were usually done and never ticked off.
- A fresh plan, one made a step at a time, or a routine step such as "Run the tests".

Failing tests give none if they failed before the task began or under `git stash`, or if the task
was to write them.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nbtasks.core.matching import words
from nbtasks.core.task import FINISHED, UNFINISHED, Status
from nbtasks.logs.decoding.detect_tests import is_stashed_after
from nbtasks.logs.history.attribution import Attribution, PromptTurn
from nbtasks.logs.history.replay import Change, LoggedTask, TaskHistory
from nbtasks.logs.rows import CallRow, Part

# Subjects that only share these are not about the same thing.
_GENERIC = words(
    "add update implement fix create write remove run use make new all phase step task from into"
    " it is go py ts js md"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|_")
_CHECKS = words(
    "run rerun verify verification check test tests suite full all lint linter linting format fmt"
    " build typecheck type final commit push change code quality pass fix any issue error"
)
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


class _Replanning:
    """Which tasks of some lists were replaced, removed after a prompt, or added late."""

    def __init__(
        self, changes: list[Change], prompts: list[float], turns: list[PromptTurn]
    ) -> None:
        self.replaced: set[LoggedTask] = set()  # Removed, but not known to be left undone.
        self.redirected: set[LoggedTask] = set()  # Removed first thing after a prompt.
        self.late: dict[LoggedTask, LoggedTask] = {}  # With the task on which work had begun.
        self.followed: set[LoggedTask] = set()  # Finished with more than checks left to do.
        self._prompts, self._turns = prompts, turns
        by_list: dict[TaskHistory, list[Change]] = {}
        for change in changes:
            by_list.setdefault(change.logged.ledger, []).append(change)
        for own in by_list.values():
            self._follow(own)

    def _follow(self, changes: list[Change]) -> None:
        began: Change | None = None
        unfinished: dict[LoggedTask, str] = {}
        latest, has_planned_ahead = 0.0, False
        for revision in _revisions(changes, self._prompts):
            is_new_prompt = bisect_right(self._prompts, latest) < bisect_right(
                self._prompts, revision[0].at
            )
            removed = {c.logged for c in revision if c.task.status == Status.DELETED}
            kept = unfinished.keys() - removed
            if not kept and (is_new_prompt or unfinished or not has_planned_ahead):
                began = None  # A fresh plan, or one that is made a task at a time.
            if is_new_prompt:
                self.redirected |= removed
            if removed and not kept and self._is_stale(revision, latest):
                self.replaced |= removed
            added = self._sort_out(revision, unfinished)
            if began:
                self.late.update(dict.fromkeys(added, began.logged))
            for change in revision:
                if change.task.status in UNFINISHED:
                    unfinished[change.logged] = change.task.subject
                else:
                    unfinished.pop(change.logged, None)
                if change.task.status == Status.IN_PROGRESS or change.task.status in FINISHED:
                    began = began or change
            done = [change.logged for change in revision if change.task.status in FINISHED]
            if done and not all(map(_is_routine_check, unfinished.values())):
                self.followed.update(done)
            latest, has_planned_ahead = revision[-1].at, has_planned_ahead or len(unfinished) > 1

    def _is_stale(self, revision: list[Change], updated: float) -> bool:
        """Whether a new list replaces one that the agent worked through without ticking it off."""
        return revision[0].logged.ledger.kind == "todos" and any(
            turn.prompt.at < updated < turn.calls[-1].at and turn.answered < revision[0].at
            for turn in self._turns
        )

    def _sort_out(
        self, revision: list[Change], unfinished: dict[LoggedTask, str]
    ) -> list[LoggedTask]:
        """Note the removed tasks that others replace. Returns those that are new work."""
        last = {change.logged: change.task for change in revision}
        changed = {t for t in last if last[t].subject != unfinished.get(t, last[t].subject)}
        removed = {t for t in last if last[t].status == Status.DELETED}
        created = [c.logged for c in revision if c.previous is None and c.logged.was_created_here]
        old = {t: _topic(unfinished[t]) for t in changed | removed if t in unfinished}
        gone = set().union(*old.values())
        if removed:
            new = set().union(*(_stems(last[t].subject) for t in {*changed, *created} - removed))
            # Words that the plan's other tasks have too do not identify a replacement.
            theme = (_stems(subject) for t, subject in unfinished.items() if t not in last)
            new = new.difference(*theme)
            self.replaced.update(t for t in removed if not new.isdisjoint(old.get(t, ())))
        return [
            logged
            for logged in created
            if not (gone and gone & _stems(last[logged].subject))
            and not _is_routine_check(last[logged].subject)
        ]


def _revisions(changes: list[Change], prompts: list[float]) -> Iterator[list[Change]]:
    """The changes of one whole list, or of a run of creates and deletes under one prompt."""
    revision: list[Change] = []
    for change in changes:
        if revision and (last := revision[-1]).at != change.at:
            is_same_prompt = bisect_right(prompts, last.at) == bisect_right(prompts, change.at)
            if not (is_same_prompt and _is_planning(last) and _is_planning(change)):
                yield revision
                revision = []
        revision.append(change)
    if revision:
        yield revision


def _is_planning(change: Change) -> bool:
    is_single = change.logged.ledger.kind != "todos"
    return is_single and change.task.status in (Status.PENDING, Status.DELETED)


def _topic(subject: str) -> set[str]:
    """What a task is about. Most tasks are tested and checked, so such words come last."""
    return _stems(subject, _GENERIC | _CHECKS) or _stems(subject)


def _stems(subject: str, without: frozenset[str] = _GENERIC) -> set[str]:
    distinctive = words(_WORD_BREAK.sub(" ", subject)) - without
    label = re.match(r"\w+ ?\d+(?=:)", subject)  # "Phase 4:" names a task whatever follows.
    return {word[:5] for word in distinctive if not word.isdigit()} | (
        {label[0]} if label else set()
    )


def _is_routine_check(subject: str) -> bool:
    return subject[:3].casefold() == "run" and words(subject) <= _CHECKS


class TaskFinding(NamedTuple):
    name: str
    time: float | None
    call_id: str | None
    evidence: str


class Evidence:
    """What the findings about one group of sessions rest on, besides each task's own changes."""

    def __init__(
        self, sessions: list[Part], shares: Mapping[str, Attribution], changes: list[Change]
    ) -> None:
        self._calls: dict[LoggedTask, list[CallRow]] = {}
        self._runs: list[CallRow] = []  # Test runs with a verdict, in the order of their ends.
        self._baselines: list[CallRow] = []  # Those that ran with the changes stashed.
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
        self._plans = _Replanning(changes, prompts, turns)

    def findings(self, logged: LoggedTask) -> Iterator[TaskFinding]:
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
        if (began := self._plans.late.get(logged)) and not logged.is_item:
            yield _at(moves[0], "added_late", f"Created after work began on task {began.id}.")
        if task.status == Status.COMPLETED and (calls := self._calls.get(logged)):
            yield from self._failing_test(logged, calls, moves[-1].at)
            yield from self._running_job(calls, moves[-1].at)

    def _failing_test(
        self, logged: LoggedTask, calls: list[CallRow], done: float
    ) -> Iterator[TaskFinding]:
        if (run := self._standing_failure(calls, done)) and not (
            self._is_meant_to_fail(logged) or self._failed_before(run, calls[0].at)
        ):
            words = f"`{run.summary}` failed, and no test passed before the completion."
            yield TaskFinding("done_after_failing_test", run.end_time, run.id, words)

    def _running_job(self, calls: list[CallRow], done: float) -> Iterator[TaskFinding]:
        for call in calls:
            if call.job and call.at < done <= self._job_ends.get(call.job, done):
                words = f"Job {call.job} (`{call.summary}`) had not been seen to end."
                yield TaskFinding("done_with_job_running", call.time, call.id, words)
                break

    def _standing_failure(self, calls: list[CallRow], done: float) -> CallRow | None:
        """The task's last failed run, unless some run passed after it."""
        own = {call.id for call in calls if call.test == "failed"}
        for place in reversed(range(bisect_right(self._runs, done, key=_end) if own else 0)):
            run = self._runs[place]
            if run.id in own:
                return run
            if run.test == "passed":
                break
        return None

    def _failed_before(self, run: CallRow, began: float) -> bool:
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


def _end(call: CallRow) -> float:
    return call.end_at or call.at


def _at(change: Change, name: str, evidence: str) -> TaskFinding:
    return TaskFinding(name, change.time, change.call_id, evidence)


def _words(status: Status | None) -> str:
    return str(status).replace("_", " ")

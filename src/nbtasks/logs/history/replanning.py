"""Tell work that was added to a plan or taken out of it from work that was only put differently."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator

from nbtasks.core.matching import words
from nbtasks.core.task import FINISHED, UNFINISHED, Status
from nbtasks.logs.history.attribution import Turn
from nbtasks.logs.history.ledger import Change, Ledger, LoggedTask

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


class Replanning:
    """Which tasks of some lists were replaced, removed after a prompt, or added late."""

    def __init__(self, changes: list[Change], prompts: list[float], turns: list[Turn]) -> None:
        self.replaced: set[LoggedTask] = set()  # Removed, but not known to be left undone.
        self.redirected: set[LoggedTask] = set()  # Removed first thing after a prompt.
        self.late: dict[LoggedTask, LoggedTask] = {}  # With the task on which work had begun.
        self.followed: set[LoggedTask] = set()  # Finished with more than checks left to do.
        self._prompts, self._turns = prompts, turns
        by_list: dict[Ledger, list[Change]] = {}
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

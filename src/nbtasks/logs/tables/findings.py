"""The columns of `findings`, and the `findings` column of tasks."""

from __future__ import annotations

import numpy as np

from nbtasks.logs.history.findings import Evidence, Finding
from nbtasks.logs.history.history import scope
from nbtasks.logs.history.ledger import Ledger
from nbtasks.logs.rows import Part
from nbtasks.logs.tables.batch import Batch
from nbtasks.logs.tables.columns import SESSION_PLACE, Columns, field, flatten, floats, times


def columns(batch: Batch) -> Columns:
    by_task = batch.shared(_find)
    places = np.repeat(np.arange(len(by_task)), list(map(len, by_task)))
    tasks, findings = [batch.tasks[place] for place in places], flatten(by_task)
    return {
        SESSION_PLACE: batch.task_sessions[places],
        "session_id": field(tasks, "session"),
        "list_id": field(tasks, "ledger.name"),
        "task_id": field(tasks, "id"),
        "subject": field(tasks, "task.subject"),
        "finding": field(findings, "name"),
        "timestamp": times(floats(findings, "time")),
        "call_id": field(findings, "call_id"),
        "evidence": field(findings, "evidence"),
        "prompt_id": [None] * len(tasks),
    }


def task_columns(batch: Batch) -> Columns:
    return {"findings": [field(findings, "name") for findings in batch.shared(_find)]}


def _find(batch: Batch) -> list[list[Finding]]:
    """The findings of each task."""
    scopes: dict[str, list[Part]] = {}
    for session in batch.sessions:
        scopes.setdefault(scope(session), []).append(session)
    evidence: dict[Ledger, Evidence] = {}
    for sessions in scopes.values():
        replay = batch.history.replay(sessions[0])
        if replay.changes:
            found = Evidence(sessions, batch.attributions, replay.changes)
            evidence.update(dict.fromkeys(replay.ledgers, found))
    return [list(evidence[task.ledger].findings(task)) for task in batch.tasks]

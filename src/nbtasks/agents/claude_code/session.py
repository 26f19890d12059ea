"""What the board remembers of one Claude Code session between its hooks."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from nbtasks.agents.claude_code import plans
from nbtasks.agents.claude_code.client import vouch_for
from nbtasks.board.record import Record
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import Status


class Session:
    """Its public attributes are stored as JSON, and a missing one takes its default."""

    def __init__(self, tx: Transaction, session_id: str) -> None:
        # How far its log has been mirrored, and the last event of the board that it was told of.
        self.mark: list[int] = []
        self.told: int | None = None
        self.client: str | None = None
        self.has_ended = False
        self.plans: list[str] = []
        # Its lists' names in the store, each with the subagent that has it to itself, if any.
        self.lists: dict[str, str] = {}
        # The tasks that it has in progress, oldest first, each with the agent that took it up.
        self.running: dict[str, str] = {}
        # Its background commands: the task of each, and whether that task exists for it alone.
        self.jobs: dict[str, list[Any]] = {}
        # Calls under way: subagents of an old client; snapshots, with the ids changed since.
        self.delegations: list[str] = []
        self.snapshots: dict[str, list[str]] = {}
        # The board's last event when the model last set out to edit the task file.
        self.editing_from: int | None = None
        self._tx, self._id = tx, session_id
        vars(self).update(tx.store.value(f"claude-session:{session_id}") or {})
        self._saved = json.dumps(self._state())

    @property
    def id(self) -> str:
        return self._id

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def save(self) -> None:
        if json.dumps(self._state()) != self._saved:
            self._tx.remember(f"claude-session:{self._id}", self._state())

    def join(self, plan: str) -> None:
        self._tx.mark_mirrored(plan)
        if plan not in self.plans:
            self.plans.append(plan)
            self._enrol()

    def _enrol(self) -> None:
        for plan in self.plans:
            sessions = {**plans.entry(self._tx, plan)["sessions"], self._id: self.client}
            if self.has_ended:
                del sessions[self._id]
            plans.amend(self._tx, plan, sessions=sessions)

    def take_up(self, record: Record, agent_id: str, at: datetime | None) -> Record:
        """Put a task in progress, held by the client's process if we know it."""
        self.running.pop(record.task.id, None)
        self.running[record.task.id] = agent_id
        grip: dict[str, Any] = {"token": self._token, "holder": self.client}
        if self.client:
            vouch_for(self._tx.store, self.client)
        record = self._tx.set_status(record, Status.IN_PROGRESS, at=at, **grip)
        held = record._replace(**grip)
        return record if held == record else self._tx.save(held, record)

    @property
    def _token(self) -> str:
        return f"claude:{self._id}"

    def at_work(self) -> list[Record]:
        """The tasks that it put in progress and that nobody has taken or finished since."""
        found = filter(None, map(self._tx.store.get, self.running))
        ours = [r for r in found if r.token == self._token and r.task.status == Status.IN_PROGRESS]
        self.running = {record.task.id: self.running[record.task.id] for record in ours}
        return ours

    def wake(self, client: str | None, at: datetime | None) -> None:
        """It is at work. If it had ended or been killed, it has been resumed."""
        if client:
            vouch_for(self._tx.store, client)
        if self.has_ended or client not in (None, self.client):
            self.has_ended, self.client = False, client
            self._enrol()
            for record in self.at_work():
                self.take_up(record, self.running[record.task.id], at)

    def end(self, at: datetime) -> None:
        self.has_ended, self.client = True, None
        self._enrol()
        for record in self.at_work():
            if not record.task.interrupted:
                reason = {"reason": "its Claude Code session ended"}
                self._tx.emit(record, "interrupted", reason, at=at, holder=None)

"""The plans that mirror sessions: their names, and whether anyone still works on them.

A plan's entry in the store has `owner` (the session, subagent or shared list), `sessions` (those
that have not ended, each with its client's process if known) and `told` (the last event of which
one of them has heard).
"""

from __future__ import annotations

from typing import Any

from nbtasks.agents.claude_code.client import is_watched
from nbtasks.agents.claude_code.hook_log import plain_name
from nbtasks.board.store.base import Plan
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import UNFINISHED

PREFIX = "claude-"

# A session whose process we cannot see, and that never said goodbye, is over after this long.
_SILENT_SECONDS = 3600
_UUID_LENGTH = 36


def entry(tx: Transaction, plan: str) -> dict[str, Any]:
    found: dict[str, Any] | None = tx.store.value(f"claude-plan:{plan}")
    return found or {"owner": None, "sessions": {}, "told": None}


def amend(tx: Transaction, plan: str, **fields: object) -> None:
    before = entry(tx, plan)
    if (after := {**before, **fields}) != before:
        tx.remember(f"claude-plan:{plan}", after)


def name_for(tx: Transaction, owner: str, agent_id: str = "") -> str:
    """Short, since the task file repeats it on every line."""
    is_uuid = len(owner) == _UUID_LENGTH and owner.count("-") == 4
    stem = PREFIX + plain_name(owner[:8] if is_uuid else owner, 40)
    if agent_id:
        stem, owner = f"{stem}-{plain_name(agent_id[:8], 20)}", f"{owner}/{agent_id}"
    name, number = stem, 1
    while entry(tx, name)["owner"] not in (None, owner):
        number += 1
        name = f"{stem}-{number}"
    amend(tx, name, owner=owner)
    return name


def abandoned(tx: Transaction) -> list[Plan]:
    """The mirrored plans that have unfinished tasks and no session, the most recent first."""
    found = [
        plan
        for plan in tx.store.plans()
        if plan.name.startswith(PREFIX)
        and any(plan.counts[status] for status in UNFINISHED)
        and not _has_session(tx, plan)
    ]
    return sorted(found, key=lambda plan: -plan.active_at)


def _has_session(tx: Transaction, plan: Plan) -> bool:
    is_recent = tx.now.timestamp() - plan.active_at < _SILENT_SECONDS
    clients = entry(tx, plan.name)["sessions"].values()
    return any(is_watched(tx.store, client) if client else is_recent for client in clients)

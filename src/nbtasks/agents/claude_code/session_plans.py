"""The plans that mirror sessions: their names, and whether any session still works on them."""

from typing import NamedTuple

from nbtasks.agents.claude_code.session_folder import plain_name
from nbtasks.board.claims import holders
from nbtasks.board.store.plans import Plan
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import UNFINISHED

MAIN_PLAN = "main"

PLAN_PREFIX = "claude-"
# A session whose process we cannot see, and that sent no `SessionEnd`, is over after this long.
SILENT_SECONDS = 3600
_UUID_LENGTH = 36


class PlanState(NamedTuple):
    # The session, subagent or shared list that the plan is named after.
    owner: str | None
    # Its sessions that have not ended, each with its client's process if that is known.
    sessions: dict[str, str | None]
    # The last event that one of its sessions was told of.
    told: int | None


def load_plan_state(tx: Transaction, plan: str) -> PlanState:
    stored = tx.store.value(f"claude-plan:{plan}")
    return PlanState(**stored) if stored else PlanState(None, {}, None)


def save_plan_state(tx: Transaction, plan: str, state: PlanState) -> None:
    if state != load_plan_state(tx, plan):
        tx.remember(f"claude-plan:{plan}", state._asdict())


def plan_name_for(tx: Transaction, owner: str, agent_id: str = "") -> str:
    """Short, since the task file repeats it on every line."""
    is_uuid = len(owner) == _UUID_LENGTH and owner.count("-") == 4
    stem = PLAN_PREFIX + plain_name(owner[:8] if is_uuid else owner, 40)
    if agent_id:
        stem, owner = f"{stem}-{plain_name(agent_id[:8], 20)}", f"{owner}/{agent_id}"
    name, number = stem, 1
    while (state := load_plan_state(tx, name)).owner not in (None, owner):
        number += 1
        name = f"{stem}-{number}"
    save_plan_state(tx, name, state._replace(owner=owner))
    return name


def abandoned_plan(tx: Transaction, name: str) -> Plan | None:
    """The plan, if it mirrors a session and has unfinished tasks but no session any more."""
    for plan in tx.store.plans(name) if name.startswith(PLAN_PREFIX) else ():
        if any(plan.counts[status] for status in UNFINISHED) and not _has_session(tx, plan):
            return plan
    return None


def _has_session(tx: Transaction, plan: Plan) -> bool:
    is_recent = tx.now.timestamp() - plan.active_at < SILENT_SECONDS
    return any(
        holders.is_alive(tx.store, client) if client else is_recent
        for client in load_plan_state(tx, plan.name).sessions.values()
    )

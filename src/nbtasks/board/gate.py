"""What each role may do to a task. `Transaction` asks here before it appends any event.

A rule is a function that looks at one proposed change, and gives a refusal or None. To add one,
write it and list it under its roles in `_RULES`. This guards against mistakes; it is no sandbox.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from nbtasks.board import history
from nbtasks.board.author import Author
from nbtasks.board.history import PEOPLE
from nbtasks.board.lookup import is_live, quoted
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.core.errors import Refused
from nbtasks.core.events import Role, job_key
from nbtasks.core.task import FINISHED, UNFINISHED, Job, Status

_SUPERVISION = ("check", "review", "budget")
_NAMED = 5


class _Change(NamedTuple):
    """`data` is that of the proposed event, and `record` the task before it."""

    store: Store
    author: Author
    record: Record
    data: Mapping[str, Any]

    def refuse(self, code: str, why: str) -> Refused:
        return Refused(f"Task {quoted(self.record.task)} {why}", code=code)


def refusal(
    store: Store, author: Author, record: Record, data: Mapping[str, Any]
) -> Refused | None:
    """Why the author may not append an event with this data to the task, or None if they may."""
    for rule in _RULES[author.role]:
        if refused := rule(_Change(store, author, record, data)):
            return refused
    return None


def check_may_rewrite(author: Author, verb: str) -> None:
    """For `reset`, `restore` and a pause of all agents, which affect everyone."""
    if author.role == Role.AGENT:
        raise Refused(
            f"Only a person may {verb} a board, and NBTASKS_ROLE or CLAUDECODE says that an agent "
            "is asking. Ask a person to do it.",
            code="people_only",
        )


def check_may_answer(author: Author) -> None:
    if author.role != Role.PERSON:
        raise Refused(
            "Only a person may answer a request, and an agent is asking (see NBTASKS_ROLE). "
            "Go on to another task, or wait for the answer.",
            code="people_only",
        )


def check_may_stop(store: Store, author: Author, record: Record, jobs: Iterable[Job]) -> None:
    """An agent may end only the jobs that it began, whatever has become of their task since."""
    for job in jobs if author.role == Role.AGENT else ():
        began = history.who_began_job(store, record.task, job_key(job))
        if began and (began.role in PEOPLE or began.actor != author.actor):
            who = "a person" if began.role in PEOPLE else "another agent"
            raise Refused(
                f"The job of task {quoted(record.task)} was started by {who} ({began.actor}), so "
                "you cannot stop it. Ask a person to stop it.",
                code="held",
            )


def needs_review(author: Author, record: Record, status: Status) -> str | None:
    """What to ask a person, if the task file wants a status that it may only propose."""
    task = record.task
    if author.role != Role.FILE or status == task.status:
        return None
    is_guarded = (task.check or task.review) and record.blocks_others
    if status == Status.COMPLETED and is_guarded:
        return f"The task file marks task {quoted(task)} as completed. Is it?"
    if record.supervised and task.status == Status.PAUSED and status in UNFINISHED:
        verb = "reopen" if status == Status.PENDING else "resume"
        return f"The task file would {verb} task {quoted(task)}, which is paused. May it?"
    return None


def must_let_go(store: Store, record: Record, blockers: Iterable[str]) -> bool:
    """Whether the plan tools hold a task that has to wait. Running code and jobs keep theirs."""
    task = record.task
    if not record.holder or task.status != Status.IN_PROGRESS:
        return False
    if not _still_open(store, blockers) and not store.open_subtasks(task.id, 1):
        return False
    claim = history.claim_of(store, task)
    return claim is not None and claim.via == "tools"


def _overrules_a_person(change: _Change) -> Refused | None:
    task, data = change.record.task, change.data
    if task.status in (Status.PENDING, Status.IN_PROGRESS):
        return None
    if data.keys().isdisjoint(("status", "result")):
        return None
    role = history.who_decided(change.store, task)
    if role not in PEOPLE:
        return None
    if task.status == Status.COMPLETED:
        adds_a_result = data.get("status") == task.status and task.result is None
        # What a person's code or the task file completed may be done again, but not overwritten.
        is_redone = role != Role.PERSON and data.get("status") in (*UNFINISHED, Status.DELETED)
        if adds_a_result or is_redone:
            return None
    who = "in the task file" if role == Role.FILE else "by a person"
    return change.refuse(
        "persons_decision",
        f"was {task.status} {who}, so an agent cannot change its status. "
        "Go on to another task, or ask a person to reopen it.",
    )


def _takes_anothers_work(change: _Change) -> Refused | None:
    """Refuse any new status on a task that another holds, since each would end that claim."""
    record, author, status = change.record, change.author, change.data.get("status")
    if not status or not record.is_held or not record.token or record.token == author.token:
        return None
    blockers = change.data.get("blocked_by", record.task.blocked_by)
    if status == Status.PENDING and must_let_go(change.store, record, blockers):
        return None
    claim = history.claim_of(change.store, record.task)
    if claim is None:
        return None
    # A command has no token, so it is matched to its session or job by the actor's name.
    is_an_agents = claim.role in (Role.AGENT, Role.MIRROR)
    if is_an_agents and claim.actor == author.actor and "tools" not in (claim.via, author.via):
        return None
    return change.refuse(
        "held",
        f"is held by another worker ({claim.actor}), who will finish it. Go on to another task.",
    )


def _does_an_item(change: _Change) -> Refused | None:
    """An agent's own program may run the map, and its agents work under the item's claim."""
    record, author = change.record, change.author
    is_in_its_map = author.via == "python" or (author.token and author.token == record.token)
    if not record.item or is_in_its_map:
        return None
    if change.data.get("status") not in (Status.IN_PROGRESS, *FINISHED):
        return None
    return change.refuse("map_item", "is an item, which only its map runs. Go on to another task.")


def _completes_early(change: _Change) -> Refused | None:
    if change.data.get("status") != Status.COMPLETED:
        return None
    store, task = change.store, change.record.task
    for waiter in (task, *store.ancestors(task)):
        waits_for = _still_open(store, waiter.blocked_by if waiter.status in UNFINISHED else ())
        if names := _set_by_people(store, Record(waiter), waits_for):
            return change.refuse(
                "waiting",
                f"cannot be completed yet: a person made it wait for {names}. "
                "That must be completed first.",
            )
    if subtasks := store.open_subtasks(task.id, _NAMED):
        names = ", ".join(quoted(subtask.task) for subtask in subtasks)
        return change.refuse(
            "open_subtasks", f"has subtasks that are not completed: {names}. Complete them first."
        )
    return None


def _completes_a_live_run(change: _Change) -> Refused | None:
    """Its diff and its check's verdict are taken when it ends."""
    record = change.record
    if change.data.get("status") != Status.COMPLETED:
        return None
    jobs = (job for job, _ in record.live_jobs() if job.session == record.token)
    if not any(job.command.startswith("claude -p") for job in jobs):
        return None
    return change.refuse(
        "held", "is completed when its delegated run ends. If that is you, end with your result."
    )


def _skips_a_check(change: _Change) -> Refused | None:
    task, status = change.record.task, change.data.get("status")
    if not (task.check or task.review) or change.author.is_checked:
        return None
    what = "a check" if task.check else "a review"
    if status == Status.DELETED:
        return change.refuse(
            "checked", f"has {what}, so an agent cannot delete it. Do it, or ask a person."
        )
    if status == Status.COMPLETED:
        return change.refuse("checked", f"has {what}, so it must be finished with `complete`.")
    return None


def _sets_supervision(change: _Change) -> Refused | None:
    if change.data.keys().isdisjoint(_SUPERVISION):
        return None
    return Refused(
        "Only a person may set or clear a check, a review or a budget. Ask a person to do it.",
        code="people_only",
    )


def _leaves_a_persons_parent(change: _Change) -> Refused | None:
    """That would take a subtask out of what its parent waits for, or out of a budget."""
    store, task = change.store, change.record.task
    is_deleted = change.data.get("status") == Status.DELETED
    if is_deleted and task.budget is not None:
        return change.refuse(
            "persons_budget", "has a budget, so an agent cannot delete it. Ask a person to do it."
        )
    if not task.parent or not ("parent" in change.data or is_deleted):
        return None
    above = [other for other in store.ancestors(task) if other.status in UNFINISHED]
    is_awaited = above and above[0].id == task.parent and change.record.blocks_others
    if is_awaited and history.who_set_parent(store, task) in PEOPLE:
        return change.refuse(
            "persons_subtask",
            f"is a subtask of {quoted(above[0])} because a person said so. Do it, or ask a person.",
        )
    if not is_deleted and (budgeted := [other for other in above if other.budget is not None]):
        return change.refuse(
            "persons_budget",
            f"counts towards the budget of {quoted(budgeted[0])}. Ask a person to move it.",
        )
    return None


def _removes_a_persons_blocker(change: _Change) -> Refused | None:
    if "blocked_by" not in change.data:
        return None
    ids = (
        other for other in change.record.task.blocked_by if other not in change.data["blocked_by"]
    )
    removed = [record for record in map(change.store.get, ids) if record and is_live(record)]
    if names := _set_by_people(change.store, change.record, removed):
        return change.refuse(
            "persons_blocker",
            f"waits for {names} because a person said so. "
            "Keep that among its blockers, or ask a person to remove it.",
        )
    return None


def _deletes_a_persons_blocker(change: _Change) -> Refused | None:
    """Nothing waits for a deleted task, so this would remove the blocker by another way."""
    if change.data.get("status") != Status.DELETED or not change.record.blocks_others:
        return None
    for waiter in change.store.dependents(change.record.task.id):
        is_waiting = waiter.task.status in UNFINISHED
        if is_waiting and _set_by_people(change.store, waiter, [change.record]):
            return change.refuse(
                "persons_blocker",
                f"cannot be deleted: a person made {quoted(waiter.task)} wait for it. "
                "Do it, or ask a person to delete it.",
            )
    return None


def _still_open(store: Store, ids: Iterable[str]) -> list[Record]:
    return [record for record in map(store.get, ids) if record and record.blocks_others]


def _set_by_people(store: Store, record: Record, blockers: list[Record]) -> str:
    """The names of those blockers that a person gave the task. Empty if there are none."""
    roles = history.who_set_blockers(store, record.task) if blockers else {}
    names = [quoted(other.task) for other in blockers if roles.get(other.task.id) in PEOPLE]
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {more} more" if more > 0 else "")


_RULES: dict[Role, tuple[Callable[[_Change], Refused | None], ...]] = {
    Role.PERSON: (),
    Role.PROGRAM: (),
    Role.AGENT: (
        _overrules_a_person,
        _takes_anothers_work,
        _does_an_item,
        _completes_early,
        _completes_a_live_run,
        _removes_a_persons_blocker,
        _deletes_a_persons_blocker,
        _skips_a_check,
        _sets_supervision,
        _leaves_a_persons_parent,
    ),
    # See also `needs_review`.
    Role.FILE: (_sets_supervision,),
    # The client has acted already. Only its hooks, beforehand, can refuse.
    Role.MIRROR: (),
    Role.ENGINE: (),
}

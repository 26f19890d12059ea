"""A task together with what only the engine needs to know about it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nbtasks.board.system import native
from nbtasks.core.events import job_key, task_from_json, task_to_json
from nbtasks.core.task import Job, Status, Task

LIVE_STATES = ("running", "remote")
# Begins the token of a task that a Claude Code session has taken.
MIRROR_TOKEN = "claude:"
# With a lease, the engine watches the client's process as it does every holder. Only a hook renews
# it, and its length only bounds the wait on machines that cannot see the process.
MIRROR_LEASE_SECONDS = 24 * 3600


class Process(NamedTuple):
    """How to tell whether a job's process lives. `origin` is launched, attached or file."""

    job: str
    origin: str
    host: str
    machine: str
    start: str | None = None
    # Where a launched job's files are.
    folder: str | None = None


class MapItem(NamedTuple):
    """What makes a task an item of a map: its function's label, its value's digest, and the id of
    the version that it has run or is to run under."""

    function: str
    key: str
    version: str
    # The board's last event, and what the task had cost, when its run began.
    since: int | None = None
    spent_before: float = 0.0
    # Whether it is deleted only because a newer version ran without it.
    is_retired: bool = False
    # How long its run's attempts have worked, once a worker has reported one.
    seconds: float | None = None


class Record(NamedTuple):
    task: Task
    position: float = 0.0
    # Names the last claim, and outlasts it, so that a late result can be recognised.
    token: str | None = None
    # The process that holds the task now.
    holder: str | None = None
    crashes: int = 0
    former_subjects: tuple[str, ...] = ()
    processes: tuple[Process, ...] = ()
    # From the task file: fields that we do not know, and a status in its author's words.
    extras: tuple[tuple[str, str], ...] = ()
    wording: str | None = None
    # The day whose note has the finished task's details.
    day: str | None = None
    # On a mirrored plan: whether a person's change is "queued" for the agent or "delivered".
    delivery: str | None = None
    # Whether the holder waits while the task is paused, and so keeps it.
    supervised: bool = False
    # Whether a person refused it a larger budget. It is then not handed out until they act.
    is_budget_refused: bool = False
    item: MapItem | None = None

    @property
    def is_held(self) -> bool:
        """Whether a process, or a job that was launched for this attempt, is working on it."""
        if self.holder or not self.processes or self.task.status != Status.IN_PROGRESS:
            return bool(self.holder)
        return any(job.session == self.token for job, _ in self.live_jobs() if self.token)

    @property
    def is_takeable(self) -> bool:
        return self.task.status == Status.PENDING or self.task.interrupted

    @property
    def has_listener(self) -> bool:
        """Whether a session has taken it, and so is told of changes in whatever plan it is."""
        is_taken = self.delivery or (self.token or "").startswith(MIRROR_TOKEN)
        return bool(is_taken) and self.blocks_others

    @property
    def blocks_others(self) -> bool:
        return self.task.status not in (Status.COMPLETED, Status.DELETED)

    def live_jobs(self) -> list[tuple[Job, Process]]:
        """The jobs that can be checked and were running when last seen."""
        known = {process.job: process for process in self.processes}
        jobs = (job for job in self.task.jobs if job.state in LIVE_STATES)
        return [(job, known[job_key(job)]) for job in jobs if job_key(job) in known]


def record_to_json(record: Record) -> dict[str, Any]:
    fields = {name: value for name, value in record._asdict().items() if value}
    fields["task"] = task_to_json(record.task)
    if record.item:
        fields["item"] = record.item._asdict()
    if record.processes:
        fields["processes"] = [process._asdict() for process in record.processes]
    return fields


def record_from_json(encoded: Mapping[str, Any]) -> Record:
    fields = dict(encoded)
    fields["task"] = task_from_json(fields["task"])
    fields["former_subjects"] = tuple(fields.get("former_subjects", ()))
    fields["extras"] = tuple((label, value) for label, value in fields.get("extras", ()))
    fields["processes"] = tuple(Process(**process) for process in fields.get("processes", ()))
    fields["item"] = fields.get("item") and MapItem(**fields["item"])
    record = Record(**fields)
    return _seen_from_here(record) if record.processes else record


def _seen_from_here(record: Record) -> Record:
    # On a shared board, one machine's running job is another's remote one.
    states = {
        process.job: "running" if process.host == native.host_name() else "remote"
        for _, process in record.live_jobs()
    }
    jobs = tuple(
        job._replace(state=states.get(job_key(job), job.state)) for job in record.task.jobs
    )
    return record._replace(task=record.task._replace(jobs=jobs))

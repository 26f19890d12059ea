"""The immutable values that a board and a log produce: tasks, their jobs, and requests.

They are named tuples because importing dataclasses would cost the hook a quarter of its time.
"""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple


class Status(StrEnum):
    """Where a task stands. Each member equals its string."""

    PENDING = "pending"
    IN_PROGRESS = "in_progress"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    DELETED = "deleted"

    def __repr__(self) -> str:
        return repr(self.value)


FINISHED = (Status.COMPLETED, Status.FAILED)
UNFINISHED = (Status.PENDING, Status.IN_PROGRESS, Status.PAUSED)


class Job(NamedTuple):
    """A background process that works on a task.

    `state` is `running`, `finished`, `lost` (gone, with no exit code), `remote` (on another
    machine) or `unknown` (no process id to check).
    """

    session: str | None = None
    pid: int | None = None
    host: str | None = None
    command: str = ""
    state: str = "unknown"
    exit_code: int | None = None


class Task(NamedTuple):
    """A task as it stood at one moment. Times are UTC; `progress` is `(done, total)`.

    `parent` is an id, `check` a command, `budget` dollars, `holder` the name of whoever works on
    it, and `waiting` the kind of its oldest open request. `data` has the values of a result that
    was a mapping.

    Read its fields by name: later releases may add some, anywhere.
    """

    id: str
    subject: str
    status: Status = Status.PENDING
    description: str | None = None
    result: str | None = None
    owner: str | None = None
    notes: tuple[str, ...] = ()
    blocked_by: tuple[str, ...] = ()
    jobs: tuple[Job, ...] = ()
    plan: str = "main"
    attempts: int = 0
    interrupted: bool = False
    progress: tuple[float, float | None] | None = None
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    updated_at: datetime | None = None
    parent: str | None = None
    check: str | None = None
    review: bool = False
    budget: float | None = None
    holder: str | None = None
    waiting: str | None = None
    data: dict[str, Any] | None = None

    def __hash__(self) -> int:
        return hash(self._replace(data=None)[:])

    def __repr__(self) -> str:
        shown = (
            *("id", "subject", "status", "interrupted", "result", "owner", "blocked_by"),
            *("parent", "waiting"),
        )
        fields = (f"{name}={getattr(self, name)!r}" for name in shown if getattr(self, name))
        return f"Task({', '.join(fields)})"


RequestKind = Literal["question", "approval", "review", "budget", "permission", "edit"]
# An answer is spent once it must not be found again, as an approval is when its call starts.
RequestState = Literal["open", "answered", "spent", "withdrawn"]

YES = "yes"
# A yes to an approval, and to every later call of that tool in the same attempt.
ALWAYS = "always"


class Request(NamedTuple):
    """One item of a board's inbox. Give it, or its id, to `Board.answer`.

    `kind` is `question`, `approval`, `review`, `budget`, `permission` or `edit`. `task_id` is None
    for work outside any task. `text` says what is asked, `options` are suggested answers, and
    `asked_by` and `asked_at` say by whom and when. An answered one has `answer` and `answered_by`.
    Its other fields are private.
    """

    id: int
    kind: RequestKind
    task_id: str | None
    text: str
    options: tuple[str, ...]
    asked_by: str | None
    asked_at: datetime
    state: RequestState = "open"
    answer: str | None = None
    answered_by: str | None = None
    session_id: str | None = None
    # What makes two requests the same. For a review, it is the status that "yes" gives.
    digest: str = ""

    def __repr__(self) -> str:
        shown = ("id", "kind", "task_id", "text", "options", "asked_by", "answer")
        fields = (f"{name}={getattr(self, name)!r}" for name in shown if getattr(self, name))
        return f"Request({', '.join(fields)})"

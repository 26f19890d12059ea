"""The messages of a board's panel. `js/src/board/protocol.ts` is the other end."""

from typing import Any, Literal

from msgspec import defstruct

from nbtasks.core.task import RequestKind, Status
from nbtasks.panel.logs_protocol import ConversationMessage, ToolCall
from nbtasks.panel.protocol import (
    Command,
    Frame,
    Moment,
    Name,
    Offset,
    PanelMessage,
    PanelRequest,
    TimelineBar,
)

# ruff: noqa: RUF012 (msgspec copies an empty default for each message.)


Listed = Literal["pending", "in_progress", "paused", "completed", "failed"]


class PageQuestion(PanelRequest, tag="page"):
    view: Literal["list", "board", "timeline"]
    plan: Name | None
    status: Listed | None
    search: Name
    offset: Offset
    # The tasks whose subtasks are collapsed.
    folded: list[Name] | None


class TaskQuestion(PanelRequest, tag="task"):
    task: Name


class TaskLogQuestion(PanelRequest, tag="taskLog"):
    """With no `since`, it asks for the last `earlier` entries."""

    task: Name
    since: Moment | None
    earlier: Offset


class NeedQuestion(PanelRequest, tag="need"):
    request: Name


class ChangesQuestion(PanelRequest, tag="changes"):
    task: Name


class Add(Command, tag="add"):
    plan: Name
    text: str
    parent: Name | None


class AnswerRequest(Command, tag="answer"):
    request: Name
    text: str


class MergeRun(Command, tag="merge"):
    task: Name


class PauseAll(Command, tag="pause-all"):
    pass


class ResumeAll(Command, tag="resume-all"):
    pass


class TaskCommand(Command):
    plan: Name
    task: Name


class Edit(TaskCommand, tag="edit"):
    field: Literal["subject", "description", "owner", "check", "budget", "parent"]
    text: str


class Review(TaskCommand, tag="review"):
    wanted: bool


class SetBlockers(TaskCommand, tag="block"):
    blockers: list[str]


class AddNote(TaskCommand, tag="note"):
    text: str


class Move(TaskCommand, tag="move"):
    before: Name | None


class Undelete(TaskCommand, tag="undelete"):
    pass


class StatusChange(TaskCommand):
    """`seen` is the status that the person saw. The tag names the board's method."""

    seen: Literal[Listed, "deleted"]
    # The person's reason, which the agent is told.
    note: str | None

    @property
    def verb(self) -> str:
        return str(self.__struct_config__.tag)


QUESTIONS = (PageQuestion, TaskQuestion, TaskLogQuestion, NeedQuestion, ChangesQuestion)
_STATUS_CHANGES: list[type[Any]] = [
    defstruct(verb.title(), [], bases=(StatusChange,), tag=verb)
    for verb in ("start", "pause", "reopen", "complete", "fail", "delete", "stop")
]
# What a page that only takes answers may send. The view then narrows the changes of status.
REMOTE_COMMANDS: tuple[type[Command], ...] = (AnswerRequest, PauseAll, ResumeAll, *_STATUS_CHANGES)
_OTHERS = (Add, Edit, Review, SetBlockers, AddNote, Move, Undelete, MergeRun)
COMMANDS: tuple[type[Command], ...] = (*REMOTE_COMMANDS, *_OTHERS)


class TimelineStep(PanelMessage):
    """A task's state from `at` on. `subject` is set only if it differs from the current one."""

    at: float | None
    state: str
    active_time: float
    subject: str = ""


class Timeline(PanelMessage):
    steps: list[TimelineStep]
    spans: list[TimelineBar]


class Link(PanelMessage):
    """Another task, named from this one."""

    id: str
    subject: str
    status: Status


class UsageFigures(PanelMessage):
    """What agents spent. Tokens and cost are None where unknown, and `floor` means at least."""

    calls: int
    errors: int = 0
    tokens: int | None = None
    cost: float | None = None
    floor: bool = False


class Need(PanelMessage):
    """An open request of the board's inbox."""

    id: str
    kind: RequestKind
    text: str
    options: list[str]
    asked_by: str
    asked_at: float | None
    task: Link | None = None
    clipped: bool = False
    # The name and the lines of each argument that is too long for the call in `text`.
    long_arguments: list[tuple[str, str]] = []
    in_terminal: bool = False
    # The "Raise to" button offers twice this.
    budget: float | None = None


class TaskRow(PanelMessage):
    """`subtasks` are those done and all, at any depth. Their spend is part of `usage`.

    `idle` is how much of the time since `started` it was paused or waited, in milliseconds.
    `waiting` is a request's kind, "parent" while a task above it is paused or over its budget, or
    "prompt" while the client that works on it is idle.
    """

    id: str
    plan: str
    subject: str
    status: Status
    interrupted: bool = False
    clipped: bool = False
    description: str = ""
    result: str = ""
    note: str = ""
    owner: str = ""
    blockers: list[Link] = []
    progress: tuple[float, float | None] | None = None
    started: float | None = None
    finished: float | None = None
    attempts: int | None = None
    job: str | None = None
    delivery: str | None = None
    timeline: Timeline | None = None
    exit_code: int | None = None
    held: bool = False
    parent: Link | None = None
    depth: int = 0
    subtasks: tuple[int, int] | None = None
    usage: UsageFigures | None = None
    activity: str = ""
    waiting: str | None = None
    check: Literal["set", "passed", "failed"] | None = None
    review: bool = False
    budget: float | None = None
    # What its budget has counted, since it last started afresh, in tasks that it ran too.
    counted: float | None = None
    budget_refused: bool = False
    unmerged: bool = False
    why_interrupted: str = ""
    idle: float = 0


class Page(PanelMessage):
    """`following` has, from later pages, the next sibling of the last row and of each above it."""

    rows: list[TaskRow]
    total: int
    following: list[TaskRow] = []
    totals: dict[Status, int] | None = None


class JobRow(PanelMessage, rename=None):
    session: str
    pid: int | None
    host: str
    command: str
    state: str
    exit_code: int | None


class HistoryLine(PanelMessage):
    at: float | None
    actor: str
    via: str | None
    what: str


class CheckRow(PanelMessage):
    """`passed` is None if the check could not run."""

    at: float | None
    passed: bool | None
    command: str
    output: str


class Detail(PanelMessage):
    row: TaskRow
    notes: list[str]
    earlier_notes: int
    extras: list[tuple[str, str]]
    jobs: list[JobRow]
    log: str
    history: list[HistoryLine]
    blocked_by: tuple[str, ...]
    blockers: list[Link]
    check: str
    verdicts: list[CheckRow]
    sessions: list[str]
    front: str | None = None


class FileChange(PanelMessage):
    path: str
    added: int
    removed: int
    diff: str


class RunChanges(PanelMessage):
    """What delegated runs changed. `problem` is why there is no diff, `merged` a merge's note."""

    files: list[FileChange]
    total: int
    problem: str
    worktree: str
    merged: str
    verdict: CheckRow | None
    usage: UsageFigures | None


class ConversationEntry(PanelMessage):
    """A message, or a call with the start of its result."""

    key: str
    session: str
    at: float
    message: ConversationMessage | None = None
    call: ToolCall | None = None
    result: str = ""


class TaskConversation(PanelMessage):
    entries: list[ConversationEntry]
    has_earlier: bool
    warning: str = ""


class Pace(PanelMessage):
    """How fast a plan's latest tasks were finished, and when the last one was."""

    per_minute: float
    last: float


class Outside(PanelMessage):
    """The work that belongs to no task, and its latest session."""

    usage: UsageFigures
    activity: str
    active_at: float
    session: str
    # Whether the lines of the live sessions already show all of this work.
    is_shown: bool = False


class LiveSession(PanelMessage):
    """A client at work on this board, with or without tasks. `usage` is all that it spent."""

    id: str
    agent: str
    state: str
    prompt: str
    activity: str
    usage: UsageFigures | None = None


class PlanRow(PanelMessage):
    name: str
    counts: dict[Status, int]
    mirrored: bool
    usage: UsageFigures | None = None
    pace: Pace | None = None
    interrupted: int = 0


class BoardFrame(Frame, tag="board"):
    label: str
    location: str | None
    plan: str
    plans: list[PlanRow]
    page: Page
    running: list[TaskRow] | None
    page_size: int
    column_size: int
    writable: bool
    # Whether requests can be answered, and work paused and resumed, if nothing else.
    can_answer: bool
    needs: list[Need]
    total_needs: int
    outside: Outside | None
    sessions: list[LiveSession]
    # Deleted tasks whose job still runs.
    deleted_jobs: list[TaskRow]
    # Such as why the task file is left alone.
    warnings: list[str]
    is_all_paused: bool = False


class CommandResult(PanelMessage):
    """Only adding has an outcome: the task's id, and whether the plan already had it."""

    task: str = ""
    existed: bool = False


class BoardReport(PanelMessage):
    tasks: list[Detail]

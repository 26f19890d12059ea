"""The messages of the logs' panel. `js/src/logs/protocol.ts` is the other end."""

# ruff: noqa: RUF012 (msgspec copies an empty default for each message.)
from __future__ import annotations

from typing import Literal

from nbtasks.views.protocol import Frame, Message, Moment, Name, Offset, Request, Span


class SessionsQuestion(Request, tag="sessions"):
    search: Name
    offset: Offset
    share: Name | None
    sort: (
        Literal[
            "title", "project", "agent", "start", "time", "tasks", "calls", "errors", "cost", "part"
        ]
        | None
    )
    ascending: bool | None


class SessionQuestion(Request, tag="session"):
    session: Name


class AsOfQuestion(Request, tag="asOf"):
    session: Name
    at: Moment


class ConversationQuestion(Request, tag="conversation"):
    session: Name
    lane: Name


class CallQuestion(Request, tag="call"):
    session: Name
    call: Name


# What a board's panel can ask too, about the logs of its agents.
QUESTIONS: tuple[type[Request], ...] = (
    SessionQuestion,
    AsOfQuestion,
    ConversationQuestion,
    CallQuestion,
)


class Hit(Message):
    """Where a search or a kind of trouble first shows in a session, and how often it does."""

    lane: str
    call: str
    excerpt: str
    count: int


class SessionRow(Message):
    """`cost` is that of the priced replies. `is_partial` says that more was spent.

    `part` is the cost within the share that the list is narrowed to.
    """

    id: str
    title: str
    project: str
    agent: str
    start: float | None
    end: float | None
    tasks: int
    completed: int
    calls: int
    errors: int
    time: float | None
    cost: float | None
    is_partial: bool = False
    part: float | None = None
    hit: Hit | None = None


class SessionPage(Message):
    """`warning` says why a search could not cover all text."""

    rows: list[SessionRow]
    total: int
    warning: str = ""


class ToolCall(Message):
    id: str
    tool: str
    summary: str = ""
    at: float | None = None
    end: float | None = None
    error: bool = False
    unrun: Literal["refused", "cancelled"] | None = None
    agent: str = ""


class Spend(Message):
    """Sums over replies. The costs are those of the `priced` ones."""

    replies: int
    priced: int
    tokens: list[int]
    cost: float
    uncached_cost: float
    is_partial: bool = False


class Finding(Message):
    name: str
    text: str
    call: str | None


class Step(Message):
    at: float | None
    state: str
    actor: str


class Lane(Message):
    """A task, a prompt, a subagent or leftover work. Only tasks and prompts have a `state`.

    `calls` are ranges of places in the session's `tool_calls`, each without its end, and
    `replies` likewise in its `usage`.
    """

    key: str
    subject: str
    calls: list[tuple[int, int]]
    replies: list[tuple[int, int]]
    spend: Spend
    spans: list[Span] = []
    active_time: float | None = None
    agents: list[Lane] = []
    id: str = ""
    state: str = ""
    description: str = ""
    result: str = ""
    owner: str = ""
    blocked_by: list[str] = []
    files: list[str] = []
    findings: list[Finding] = []
    history: list[Step] = []
    deleted: list[Lane] = []
    phases: dict[str, Spend] = {}


class SessionState(Message):
    """A session as of a moment, or at its end. The lanes of each kind add up to its totals."""

    at: float | None
    calls: int
    errors: int
    spend: Spend
    # The places of the calls whose result had not come yet.
    unanswered: list[int]
    tasks: list[Lane]
    prompts: list[Lane]


class Session(Message):
    """`times` are all the moments at which something was logged, in order."""

    row: SessionRow
    tool_calls: list[ToolCall]
    times: list[float]
    task_moments: list[float]
    prompt_moments: list[float]
    latest: SessionState
    why_no_tasks: str
    why_missing: list[str]


class Share(Message):
    """A part of the logs, whose sessions the list can be narrowed to by its `key`."""

    key: str
    label: str
    count: int
    sessions: int
    cost: float | None
    is_partial: bool = False


class SharePart(Message):
    """What one session has of a share."""

    cost: float | None
    hit: Hit | None = None


class Piece(Message):
    """A row of `Logs.work`."""

    session: str
    lane: str
    title: str
    cost: float
    is_partial: bool = False


class Overview(Message):
    """`periods` has every day, week, month or year from the first to the last, idle or not."""

    total: Share
    agents: int
    calls: int
    time: float
    period: str
    zone: str
    periods: list[Share]
    models: list[Share]
    projects: list[Share]
    waste: list[Share]
    attention: list[Share]
    costliest: list[Piece]


class LogsFrame(Frame, tag="logs"):
    """`unused` describes the first few `problems`. `until` is the moment of `Logs.as_of`."""

    page: SessionPage
    page_size: int
    only: Session | None
    overview: Overview | None
    following: bool
    problems: int
    unused: list[str]
    until: float | None


class Said(Message):
    """A message, with the keys of the lanes that it belongs to."""

    at: float | None
    role: str
    text: str
    lanes: list[str]
    agent: str = ""


class Conversation(Message):
    """`warning` says why some text is missing."""

    said: list[Said]
    warning: str = ""


class CallText(Message):
    """`input` has each argument's name and value. `diff` is a unified diff."""

    input: list[tuple[str, str]]
    output: str
    diff: str = ""


class Reply(Message, array_like=True):
    """Without an `end` it has no time, and `at` is that of its place in the log."""

    at: float
    end: float | None
    tokens: list[int]
    cost: float | None
    uncached_cost: float | None
    is_floor: bool
    phase: str


class TaskVersion(Message):
    """A task from `at` on. `active_time` is that up to then."""

    at: float | None
    subject: str
    state: str
    active_time: float | None
    description: str = ""
    result: str = ""
    owner: str = ""
    blocked_by: list[str] = []


class Past(Message):
    """What a report needs to show a session at any moment.

    A moment shows the part that had happened of the next state in `earlier`, or of the latest.
    `files` are those that each call changed, by its place. `placed` has a start and an end for each
    call that lacks either: those of its place in the log. `asked` has when each prompt began.
    """

    replies: list[Reply]
    versions: list[tuple[str, list[TaskVersion]]]
    files: dict[int, list[str]]
    asked: dict[str, float]
    placed: dict[int, tuple[float, float]]
    earlier: list[SessionState]


class SessionText(Message):
    said: list[Said] = []
    calls: dict[str, CallText] = {}
    warning: str = ""


class LogsReport(Message):
    """`shares` has, by a share's key, the part of each of its sessions."""

    sessions: list[Session]
    pasts: list[Past]
    shares: dict[str, dict[str, SharePart]]
    texts: list[SessionText] | None = None

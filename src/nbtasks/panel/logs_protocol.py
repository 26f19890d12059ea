"""The messages of the logs' panel, and its keys. `js/src/logs/protocol.ts` is the other end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from nbtasks.panel.protocol import (
    Frame,
    Moment,
    Name,
    Offset,
    PanelMessage,
    PanelRequest,
    TimelineBar,
)

# ruff: noqa: RUF012 (msgspec copies an empty default for each message.)


class SessionsQuestion(PanelRequest, tag="sessions"):
    """Without `counted` a search ends when its page is full, and takes one hit of a session."""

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
    counted: bool | None


class SessionQuestion(PanelRequest, tag="session"):
    session: Name


class AsOfQuestion(PanelRequest, tag="asOf"):
    session: Name
    at: Moment


class ConversationQuestion(PanelRequest, tag="conversation"):
    session: Name
    lane: Name


class CallQuestion(PanelRequest, tag="call"):
    session: Name
    call: Name


class HitsQuestion(PanelRequest, tag="hits"):
    session: Name
    search: Name


# What a board's panel can ask too, about the logs of its agents.
SessionRequest = SessionQuestion | AsOfQuestion | ConversationQuestion | CallQuestion


class Hit(PanelMessage):
    """Where a search or a kind of trouble shows. `count` is that of its session, if it is known."""

    lane: str
    call: str
    at: float | None
    excerpt: str
    count: int = 0


class Hits(PanelMessage):
    hits: list[Hit]


class SessionListRow(PanelMessage):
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
    is_part_partial: bool = False
    hit: Hit | None = None
    parent: str | None = None


class SessionPage(PanelMessage):
    """`warning` says why a search could not cover all text. `has_more`: it stopped early."""

    rows: list[SessionListRow]
    total: int
    warning: str = ""
    has_more: bool = False


class ToolCall(PanelMessage):
    id: str
    tool: str
    summary: str = ""
    at: float | None = None
    end: float | None = None
    error: bool = False
    unrun: Literal["refused", "cancelled"] | None = None
    agent: str = ""


class LaneSpend(PanelMessage):
    """Sums over replies. The costs are those of the `priced` ones."""

    replies: int
    priced: int
    tokens: list[int]
    cost: float
    uncached_cost: float
    is_partial: bool = False


class LaneFinding(PanelMessage):
    name: str
    text: str
    call: str | None


class LaneStep(PanelMessage):
    at: float | None
    state: str
    actor: str


class Lane(PanelMessage):
    """A task, a prompt, a subagent or leftover work. Only tasks and prompts have a `state`.

    `calls` are ranges of places in the session's `tool_calls`, each without its end, and
    `replies` likewise in its `usage`.
    """

    key: str
    subject: str
    calls: list[tuple[int, int]]
    replies: list[tuple[int, int]]
    spend: LaneSpend
    spans: list[TimelineBar] = []
    active_time: float | None = None
    agents: list[Lane] = []
    id: str = ""
    state: str = ""
    description: str = ""
    result: str = ""
    owner: str = ""
    blocked_by: list[str] = []
    files: list[str] = []
    findings: list[LaneFinding] = []
    history: list[LaneStep] = []
    deleted: list[Lane] = []
    phases: dict[str, LaneSpend] = {}


class SessionState(PanelMessage):
    """A session as of a moment, or at its end. The lanes of each kind add up to its totals."""

    at: float | None
    calls: int
    errors: int
    spend: LaneSpend
    # The places of the calls whose result had not come yet.
    unanswered: list[int]
    tasks: list[Lane]
    prompts: list[Lane]


class LaneIncident(PanelMessage):
    """A row of `Logs.incidents`, with the keys of the lanes that it belongs to."""

    at: float | None
    kind: str
    detail: str
    cost: float | None
    call: str
    lanes: list[str]


class SessionDetail(PanelMessage):
    """`times` are all the moments at which something was logged, in order.

    `family` has the session that this one was started from, and those started from it.
    """

    row: SessionListRow
    tool_calls: list[ToolCall]
    times: list[float]
    task_moments: list[float]
    prompt_moments: list[float]
    latest: SessionState
    why_no_tasks: str
    why_missing: list[str]
    incidents: list[LaneIncident]
    family: list[SessionListRow] = []


class Share(PanelMessage):
    """A part of the logs, whose sessions the list can be narrowed to by its `key`.

    `parts` are the days of a week or a month, the months of a year, or what "9 others" stands for.
    """

    key: str
    label: str
    count: int
    sessions: int
    cost: float | None
    is_partial: bool = False
    parts: list[Share] = []


class SharePart(PanelMessage):
    """What one session has of a share."""

    cost: float | None
    is_partial: bool = False
    hit: Hit | None = None


class CostlyWork(PanelMessage):
    """A row of `Logs.work`."""

    session: str
    lane: str
    title: str
    cost: float
    is_partial: bool = False


class Overview(PanelMessage):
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
    costliest: list[CostlyWork]


class LogsFrame(Frame, tag="logs"):
    """`unused` describes the first few `problems`. `until` is the moment of `Logs.as_of`."""

    page: SessionPage
    page_size: int
    only: SessionDetail | None
    overview: Overview | None
    following: bool
    problems: int
    unused: list[str]
    until: float | None


class ConversationMessage(PanelMessage):
    """A message, with the keys of the lanes that it belongs to."""

    at: float | None
    role: str
    text: str
    lanes: list[str]
    agent: str = ""


class Conversation(PanelMessage):
    """`warning` says why some text is missing."""

    said: list[ConversationMessage]
    warning: str = ""


class CallDetail(PanelMessage):
    """`input` has each argument's name and value. `diff` is a unified diff."""

    input: list[tuple[str, str]]
    output: str
    diff: str = ""


class ReplySpend(PanelMessage, array_like=True):
    """Without an `end` it has no time, and `at` is that of its place in the log."""

    at: float
    end: float | None
    tokens: list[int]
    cost: float | None
    uncached_cost: float | None
    is_floor: bool
    phase: str


class TaskVersion(PanelMessage):
    """A task from `at` on. `active_time` is that up to then."""

    at: float | None
    subject: str
    state: str
    active_time: float | None
    description: str = ""
    result: str = ""
    owner: str = ""
    blocked_by: list[str] = []


class SessionPast(PanelMessage):
    """What a report needs to show a session at any moment.

    A moment shows the part that had happened of the next state in `earlier`, or of the latest.
    `files` are those that each call changed, by its place. `placed` has a start and an end for each
    call that lacks either: those of its place in the log. `asked` has when each prompt began.
    """

    replies: list[ReplySpend]
    versions: list[tuple[str, list[TaskVersion]]]
    files: dict[int, list[str]]
    asked: dict[str, float]
    placed: dict[int, tuple[float, float]]
    earlier: list[SessionState]
    # The log lacks some spend and does not say when, so the latest reply is always a lower bound.
    is_partial: bool = False


class SessionText(PanelMessage):
    said: list[ConversationMessage] = []
    calls: dict[str, CallDetail] = {}
    warning: str = ""


class LogsReport(PanelMessage):
    """`shares` has, by a share's key, the part of each of its sessions."""

    sessions: list[SessionDetail]
    pasts: list[SessionPast]
    shares: dict[str, dict[str, SharePart]]
    texts: list[SessionText] | None = None


# A list's id, and the task's id within it.
TaskKey = tuple[str, str]

PROMPT_PREFIX = "prompt:"
OUTSIDE = ":outside"


def task_names(keys: Iterable[TaskKey], session_id: str) -> dict[TaskKey, str]:
    """Each task's id, or `id@list` if that id is taken."""
    order = list(keys)
    # If two lists use one id, the task on the session's own list keeps the plain id.
    owners = {key[1]: key for key in reversed(order)}
    owners.update((key[1], key) for key in order if key[0] == session_id)
    return {key: key[1] if owners[key[1]] == key else f"{key[1]}@{key[0]}" for key in order}


def prompt_name(prompt_id: str | None) -> str:
    return OUTSIDE if prompt_id is None else f"{PROMPT_PREFIX}{prompt_id}"

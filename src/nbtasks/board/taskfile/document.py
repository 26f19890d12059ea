"""What a task file can say: its statuses, labels, sections and dates, and the parsed entries."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

from nbtasks.board.limits import MAX_NAME
from nbtasks.board.taskfile.escape import FileMark
from nbtasks.board.taskfile.state import LABELS, Paragraph
from nbtasks.core.task import FINISHED, Job, Status
from nbtasks.core.text import one_line

_EMOJI = {
    sign: status
    for status, signs in {
        Status.PENDING: "⏳⌛⬜☐📋🆕",
        Status.IN_PROGRESS: "🔄🔁🚧🏃▶",
        Status.PAUSED: "⏸⚠🚫⛔🛑💤",
        Status.COMPLETED: "✅✔✓☑",
        Status.FAILED: "❌✗✘✖",
    }.items()
    for sign in signs
}
_WORDS = {
    word: status
    for status, words in {
        Status.PENDING: "pending,todo,to do,queued,not started,open,planned,backlog,new,"
        "待办,待辦,待处理,待开始,未开始,未完成,排队",
        Status.IN_PROGRESS: "in progress,inprogress,running,active,doing,started,ongoing,wip,"
        "working,interrupted,进行中,進行中,运行中,执行中,处理中",
        Status.PAUSED: "paused,blocked,on hold,waiting,stalled,deferred,suspended,"
        "暂停,暫停,阻塞,等待,搁置,挂起,受阻",
        Status.COMPLETED: "completed,complete,done,finished,resolved,closed,完成,结束",
        Status.FAILED: "failed,failure,error,cancelled,canceled,aborted,失败,失敗,取消",
    }.items()
    for word in words.split(",")
}
_WORD = re.compile(
    "|".join(rf"{word}\b" if word.isascii() else word for word in sorted(_WORDS, key=len)[::-1])
)
# What may follow a word that finishes a task. "done when Bob replies" and "完成一半" finish none.
_STANDS_ALONE = re.compile(r"(?: successfully|了)? ?(?:$|[^\w\s?？]|(?:at |on )?\d+[ :/.年月]\d)")
EMOJI = "[" + "".join(_EMOJI) + "]\ufe0f?"
OUR_LABELS = "|".join(label for labels in LABELS.values() for label in labels.values())

FIELDS = {
    label: field
    for field, labels in {
        "status": "status,state,状态,狀態",
        "requested": "requested,created,请求,请求时间,创建,创建时间,接收时间",
        "updated": "updated,last updated,更新,更新时间,最后更新",
        "background": "background,后台,后台进程,后台任务",
        "notes": "notes,note,备注,笔记,備註",
        "result": "result,results,结果,結果",
        "description": "description,描述",
        "owner": "owner,负责人",
        "plan": "plan",
        "blocked_by": "blocked by",
        "parent": "parent",
        "renamed": "renamed",
        "progress": "progress",
        "more": "more",
    }.items()
    for label in labels.split(",")
}

_ACTIVE = (
    r"(active|current|open|ongoing)( tasks?)?|in progress|(活跃|活动|当前|进行中的?)任务|进行中"
)
_COMPLETED = (
    r"(recent(ly)? )?(completed?|done|finished|archived?)( tasks?)?( recent(ly)?)?"
    r"|(最近|近期)?已?完成的?(任务)?( ?(最近|近期))?|归档"
)

_TEXT_FIELDS = ("subject", "description", "result", "owner", "plan", "blocked_by", "parent")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# CST, IST and BST each mean several zones, so they are left out.
_ZONES = {
    "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "hkt": 8,
    "sgt": 8, "jst": 9, "kst": 9, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6,
    "pst": -8, "pdt": -7,
}  # fmt: skip
_CLOCK = (
    r"(?:^|[\s,t]|(?<=日))(?:at )?(?P<hour>\d\d?)[:：](?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:\.\d+)?)?"
    r"\s*(?P<half>[ap]\.?m\.?)?\s*\(?(?P<zone>[a-z]{1,4})?"
    r"\s*(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?\)?$"
)


class Wording(NamedTuple):
    """A status as written. The emoji and the word can disagree, when only one was edited."""

    text: str
    by_emoji: Status | None
    by_word: Status | None
    is_plain: bool
    language: str | None = None

    @property
    def status(self) -> Status | None:
        return self.by_word or self.by_emoji

    def changed_from(self, before: Status | None) -> Status | None:
        """The status that its author meant, given the one that they started from."""
        return next((s for s in (self.by_word, self.by_emoji) if s and s != before), self.status)


def read_status(text: str) -> Wording:
    emoji = re.match(rf"[\s*_`]*({EMOJI})", text)
    box = re.match(r"\s*\[([ xX])\]", text)
    bare = text[box.end() :] if box else text
    bare = re.sub(r"\s+-+\s+", " — ", re.sub(r"\s+", " ", bare.lower()))
    bare = re.sub(r"^[\W_]*已?", "", re.sub(r"[\s_-]+", " ", bare))
    word = _WORD.match(bare)
    if word and _WORDS[word[0]] in FINISHED and not _STANDS_ALONE.match(bare, word.end()):
        word = None
    emoji = emoji or (re.search(f"({EMOJI})", text) if not word else None)
    by_emoji = _EMOJI[emoji[1][0]] if emoji else None
    if box:
        by_emoji = Status.PENDING if box[1] == " " else Status.COMPLETED
    by_word = _WORDS[word[0]] if word else None
    rest = bare[word.end() :] if word else bare
    ordinary = (
        r"pending|to ?do|in ?progress|paused|completed?|done|failed|待办|进行中|暂停|完成|失败"
    )
    is_plain = bool(
        (by_word or by_emoji)
        and not re.search(r"\w", rest.replace("interrupted", ""))
        and (not word or re.fullmatch(ordinary, word[0]))
    )
    language = word and ("en" if word[0].isascii() else "zh")
    return Wording(text, by_emoji, by_word, is_plain, language)


def is_status_word(text: str) -> bool:
    return re.sub("[_-]", " ", text.lower()).removeprefix("已") in _WORDS


def section_of(title: str) -> str | None:
    """`active` or `completed`, if the heading names one of the two parts."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"[(（].*?[)）]", "", title[:200].lower())))
    if re.fullmatch(_ACTIVE, words):
        return "active"
    return "completed" if re.fullmatch(_COMPLETED, words) else None


def says_nothing(line: str) -> bool:
    """A rule, or the word that stands in an empty part."""
    return bool(
        re.fullmatch(r"[-*+•_\s=]*+([(（]?(none|无|無|暂无|empty)[)）]?[*_.。\s]*)?", line, re.I)
    )


@dataclass(eq=False)
class Entry:
    """One task as the file shows it. None is a field that it does not give."""

    id: str | None
    subject: str
    # The heading or the line as written, without its bullet.
    title: str = ""
    is_line: bool = False
    under_completed: bool = False
    wording: Wording | None = None
    # A checkbox or an emoji in the title.
    tick: Wording | None = None
    requested: datetime | None = None
    updated: datetime | None = None
    day: str | None = None
    description: str | None = None
    result: str | None = None
    owner: str | None = None
    plan: str | None = None
    blocked_by: str | None = None
    parent: str | None = None
    # The digest of the first subject of a task that was renamed.
    renamed: str | None = None
    # False where a status follows the id at once, as in `- [3] ✅ 250 rows`.
    has_title: bool = True
    # Whether two entries have run together, since a heading between them is gone.
    is_spliced: bool = False
    repeats_status: bool = False
    notes: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    extras: list[tuple[str, str]] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.id or self.subject

    @property
    def number(self) -> int | None:
        return int(self.id) if self.id and self.id.isdecimal() else None

    @property
    def plan_name(self) -> str:
        return one_line(self.plan or "", MAX_NAME) or "main"

    @property
    def content(self) -> tuple[object, ...]:
        """All that it says. Entries themselves compare by identity."""
        return tuple(value for name, value in vars(self).items() if name != "is_spliced")

    @property
    def status(self) -> Status | None:
        """The Status line counts, not the section, which only stands in for a missing one."""
        said = self.wording.status if self.wording else None
        return said or (Status.COMPLETED if self.under_completed else None)

    @property
    def is_unfinished(self) -> bool:
        return not self.under_completed and self.status not in FINISHED

    def texts(self) -> Iterator[str]:
        """Every piece of its author's own text."""
        yield from filter(None, (getattr(self, name) for name in _TEXT_FIELDS))
        yield from self.notes
        yield from (job.command for job in self.jobs)
        yield from (f"{label}: {value}" for label, value in self.extras)
        if self.wording and not self.wording.is_plain:
            yield self.wording.text


@dataclass
class Document:
    entries: list[Entry] = field(default_factory=list)
    loose: list[Paragraph] = field(default_factory=list)
    mark: FileMark | None = None
    format_version: int = 0
    has_active_heading: bool = False
    language: str | None = None
    # How many unfinished tasks its footer says that it has no room for.
    hidden: int = 0


def read_time(text: str) -> datetime | None:
    text = text.strip(" *_`").lower()
    if len(text) > 80:
        return None
    clock = re.search(_CLOCK, text)
    day = _read_day(text[: clock.start()] if clock else text)
    if day is None or not 1971 <= day[0] <= 2999:
        return None
    try:
        return _with_clock(datetime(*day), clock).astimezone(UTC)
    except (ValueError, KeyError):
        return None


def _read_day(text: str) -> tuple[int, int, int] | None:
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", "", text)
    parts = re.findall(r"[a-z]+|[0-9]+", text)
    if len(parts) == 1 and re.fullmatch(r"\d{8}", parts[0]):
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) != 3 or re.search(r"[^\sa-z0-9,./年月日-]", text):
        return None
    names = [part for part in parts if part.isalpha()]
    numbers = [int(part) for part in parts if part.isdigit()]
    if names:
        if len(names) > 1 or names[0][:3] not in _MONTHS:
            return None
        return max(numbers), _MONTHS.index(names[0][:3]) + 1, min(numbers)
    first, second, third = numbers
    if first > 31:
        return first, second, third
    if first > 12 or first == second or "." in text:
        return third, second, first
    return (third, first, second) if second > 12 else None


def _with_clock(day: datetime, clock: re.Match[str] | None) -> datetime:
    if clock is None:
        return day
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"][0] == "p" else 0)
    moment = day.replace(hour=hour, minute=int(clock["minute"]), second=int(clock["second"] or 0))
    if clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        return moment.replace(tzinfo=timezone(offset if clock["sign"] == "+" else -offset))
    if clock["zone"]:
        return moment.replace(tzinfo=timezone(timedelta(hours=_ZONES[clock["zone"]])))
    return moment

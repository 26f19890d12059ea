"""What a task file says, once parsed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from nbtasks.board.limits import MAX_NAME
from nbtasks.board.taskfile.mark import Mark
from nbtasks.board.taskfile.state import Paragraph
from nbtasks.board.taskfile.vocabulary import Wording
from nbtasks.core.task import FINISHED, Job, Status
from nbtasks.core.text import one_line

TEXT_FIELDS = ("subject", "description", "result", "owner", "plan", "blocked_by", "parent")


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
        yield from filter(None, (getattr(self, name) for name in TEXT_FIELDS))
        yield from self.notes
        yield from (job.command for job in self.jobs)
        yield from (f"{label}: {value}" for label, value in self.extras)
        if self.wording and not self.wording.is_plain:
            yield self.wording.text


@dataclass
class Document:
    entries: list[Entry] = field(default_factory=list)
    loose: list[Paragraph] = field(default_factory=list)
    mark: Mark | None = None
    format_version: int = 0
    has_active_heading: bool = False
    language: str | None = None
    # How many unfinished tasks its footer says that it has no room for.
    hidden: int = 0

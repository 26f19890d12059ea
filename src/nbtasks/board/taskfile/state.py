"""What the store remembers about one folder's task file between writes, and the labels we write.

A site is one project folder on one machine. A board on a server has many.
"""

from typing import NamedTuple

from nbtasks.board.store.queries import Store
from nbtasks.core.task import Status

DEFAULT_LANGUAGE = "zh"
NOTHING = {"zh": "（无）", "en": "(none)"}
LABELS = {
    "zh": {
        Status.PENDING: "⏳ 待办",
        Status.IN_PROGRESS: "🔄 进行中",
        Status.PAUSED: "⏸️ 暂停",
        Status.COMPLETED: "✅ 完成",
        Status.FAILED: "❌ 失败",
    },
    "en": {
        Status.PENDING: "⏳ pending",
        Status.IN_PROGRESS: "🔄 in progress",
        Status.PAUSED: "⏸️ paused",
        Status.COMPLETED: "✅ completed",
        Status.FAILED: "❌ failed",
    },
}

OTHER_LAYOUT = "is in another layout"


class Unreadable(bytes):
    """Stands for the content of a file that cannot be read. Its bytes are the cause."""


class Paragraph(NamedTuple):
    """Text in the file that belongs to no task. `place` is top, active or end."""

    place: str
    text: str


class TypedText(NamedTuple):
    """Something that a person or an agent typed into the entry with this subject."""

    subject: str
    text: str


class DailyNote(NamedTuple):
    """An entry for the daily notes. A retry is skipped if its `stamp` is there already."""

    day: str
    stamp: str
    text: str
    is_retry: bool = False


class FileState(NamedTuple):
    """The field names are part of the store's format."""

    # The last event that the daily notes have been told of.
    noted: int = 0
    # Checksums of file contents that hold nothing new.
    seen: tuple[str, ...] = ()
    # The mark of our latest rendering, and how many renderings there have been.
    last: str | None = None
    written: int = 0
    # The number of the latest merged outside version, until we write over it.
    outside: int | None = None
    # Why the file is being left alone, as the end of a sentence about it.
    blocked: str | None = None
    # Whether that is because it is someone else's file, in a layout of its own.
    is_foreign: bool = False
    # The checksum of an adopted file, which is saved aside before its first rewrite.
    adopt: str | None = None
    language: str | None = None
    # Daily notes that may not be on disk yet.
    outbox: tuple[DailyNote, ...] = ()
    loose: tuple[Paragraph, ...] = ()
    # Typed text that must reach the daily notes if the next rendering lacks it.
    sayings: tuple[TypedText, ...] = ()


def load_state(store: Store, site: str) -> FileState:
    stored = store.value(f"site:{site}")
    if stored is None:
        return FileState(noted=store.head().seq)
    state = FileState(**{name: stored[name] for name in FileState._fields if name in stored})
    return state._replace(
        # Version 1 stored only the sentence.
        is_foreign=stored.get("is_foreign", state.blocked == OTHER_LAYOUT),
        seen=tuple(state.seen),
        outbox=tuple(map(DailyNote._make, state.outbox)),
        loose=tuple(map(Paragraph._make, state.loose)),
        sayings=tuple(map(TypedText._make, state.sayings)),
    )


def save_state(store: Store, site: str, state: FileState) -> None:
    store.set_value(f"site:{site}", state._asdict())

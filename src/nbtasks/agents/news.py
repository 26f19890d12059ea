"""Tell a model what people have changed in its plan."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nbtasks.board.access import Access
from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.history import is_news
from nbtasks.board.store.queries import Store
from nbtasks.core.events import Event
from nbtasks.core.forks import fork_safe_lock
from nbtasks.core.task import Task
from nbtasks.core.text import dollars, inert, one_line

HEADING = "A person changed the task board. These changes are theirs, not yours:"

_DOORS = {
    "panel": "in the panel",
    "cli": "in a terminal",
    "magic": "in a notebook",
    "python": "from Python",
}
_STATUS_WORDS = {"pending": "reopened", "in_progress": "started"}
_WRITTEN = {"description", "result", "note", "notes"}
_MOST_TASKS = 200
# With the brief, this stays under the 10,000 characters past which Claude Code cuts our text.
_ROOM = 6_000

Namer = Callable[[Task], str]


def quote(text: str, width: int = 600) -> str:
    """A name, on one line."""
    return quote_whole(one_line(text, width))


def quote_whole(text: str) -> str:
    """In quotes, with its line ends escaped, so that it cannot pass for more of our own message."""
    return json.dumps(inert(text), ensure_ascii=False)


def news_after(
    store: Store,
    seq: int,
    plans: Sequence[str],
    name: Namer = lambda task: quote(task.subject),
    is_wanted: Callable[[Event], bool] = lambda event: True,
    *,
    must_fit: bool = True,
) -> str:
    """What people did to these plans after event `seq`. Empty if there is no news.

    Each task gets a line while there is room, and the rest are counted. Unless the text
    `must_fit`, what a person wrote on a task takes no room, and so is always told whole.
    """
    ids, room = store.changed_by_people(seq, plans), _ROOM
    untold = len(ids[_MOST_TASKS:])
    events = (e for task_id in ids[:_MOST_TASKS] for e in store.events(task_id=task_id, after=seq))
    by_task: dict[str, list[Event]] = {}
    for event in sorted(filter(is_news, events), key=lambda event: event.seq):
        if is_wanted(event):
            by_task.setdefault(event.task_id, []).append(event)
    lines: list[str] = []
    for changes in by_task.values():
        if not (line := _line(store, changes, name)):
            continue
        if must_fit or not any(e.kind != "created" and _WRITTEN & e.data.keys() for e in changes):
            if not lines and _size(line) > room:
                line = f"{one_line(line, room // 2 - 50)} (read the rest on the task)"
            if (room := room - _size(line)) < 0:
                untold += 1
                continue
        lines.append(line)
    if untold:
        lines.append(f"- and changes to {untold} more: list all tasks to see them")
    return "\n".join([HEADING, *lines]) if lines else ""


def _size(text: str) -> int:
    """As JavaScript counts."""
    return len(text.encode("utf-16")) // 2


def _line(store: Store, changes: list[Event], name: Namer) -> str:
    def named(task_id: str) -> str:
        record = store.get(task_id)
        return name(record.task) if record else task_id

    if changes[0].kind == "created" and changes[-1].data.get("status") == "deleted":
        return ""
    phrases = [phrase for event in changes for phrase in _phrases(event, named)]
    authors = dict.fromkeys(map(_author, changes))
    said = "; ".join(phrases)
    return f"- {named(changes[0].task_id)}: {said} ({', '.join(authors)})" if phrases else ""


def _author(event: Event) -> str:
    if event.via not in _DOORS:
        return "in the task file"
    # In a JupyterLab that Claude Code started, a person's changes carry its name.
    return f"{event.actor} {_DOORS[event.via]}".removeprefix(f"{CLAUDE_CODE} ")


def _phrases(event: Event, named: Callable[[str], str]) -> Iterable[str]:
    data: Any = event.data
    if event.kind == "created":
        yield "added"
    elif "subject" in data:
        yield "renamed"
    if status := data.get("status"):
        yield _STATUS_WORDS.get(status, status)
    if event.kind == "moved":
        yield f"moved before {named(data['before'])}" if data["before"] else "moved to the end"
    for field in ("description", "owner", "result", "note"):
        if data.get(field):
            yield f"{field} {quote_whole(data[field])}"
        elif field in data and field != "result":
            yield f"{field} removed"
    if "notes" in data:
        yield (
            f"notes {quote_whole(' / '.join(data['notes']))}" if data["notes"] else "notes removed"
        )
    if "blocked_by" in data:
        yield f"waits for {', '.join(map(named, data['blocked_by'])) or 'nothing'}"
    if "parent" in data:
        yield f"is a subtask of {named(data['parent'])}" if data["parent"] else "is no subtask"
    if "check" in data:
        yield (
            f"must pass the check {quote_whole(data['check'])}"
            if data["check"]
            else "check removed"
        )
    if "review" in data:
        yield "needs a person's review" if data["review"] else "needs no review"
    if "budget" in data:
        budget = data["budget"]
        yield "budget removed" if budget is None else f"budget {dollars(budget, exact=True)}"
    if "job" in data:
        yield f"job {quote(data['job']['command'])}"
    if "plan" in data:
        yield f"moved to plan {quote(data['plan'])}"


class News:
    """Each change is told once: in a tool's reply, or else ahead of a model request."""

    def __init__(self, access: Access) -> None:
        self.comes_with_requests = False
        self._access = access
        self._lock = fork_safe_lock()
        self._told: int | None = None

    def begin(self) -> None:
        """What came before the first call of this is no news."""
        if self._told is None:
            self._told = self._access.read(lambda store: store.head().seq)

    def take(self) -> str:
        def query(store: Store) -> tuple[str, int]:
            seq = store.head().seq
            if self._told in (None, seq):
                return "", seq
            return news_after(store, self._told or 0, [self._access.plan], must_fit=False), seq

        with self._lock:
            text, self._told = self._access.read(query)
        return text

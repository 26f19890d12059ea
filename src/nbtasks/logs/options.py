"""The arguments of a read, checked once, and the project that a working folder belongs to."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from nbtasks.core.errors import InvalidInput
from nbtasks.meter.prices import Prices, configured_prices

# Worktrees inside their repository, or beside it in `NAME.worktrees`.
_BY_REPOSITORY = re.compile(r"(.+?)(?:/\.claude/worktrees|/?\.worktrees)/.")
# Host applications keep a folder of worktrees for each repository.
_BY_HOST = re.compile(r"/(?:conductor/workspaces|\.cursor/worktrees|\.claude-worktrees)/([^/]+)/.")
_HOME = re.compile(r"(?:\w:)?(?:/(?:home|Users)/[^/]+|/root)")
TimeRange = tuple[float, float] | tuple[None, None]
Moment = str | date | datetime | timedelta
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def project_of(cwd: str | None) -> str | None:
    """The folder's last part, or for a worktree that of its repository.

    The folder may be on another machine or long gone, so only its spelling is used.
    """
    if not cwd:
        return None
    if hosted := _BY_HOST.search(_forward(cwd)):
        return hosted[1]
    return _last_part(_repository(cwd) or _trimmed(cwd))


def _project_names(cwd: str) -> set[str | None]:
    """All that the `project` filter accepts for a folder, a worktree's own name included."""
    return {project_of(cwd), _last_part(_trimmed(cwd)), _trimmed(cwd), _repository(cwd)}


def _trimmed(folder: str) -> str:
    return folder.rstrip("/\\") or folder


def _repository(cwd: str) -> str | None:
    found = _BY_REPOSITORY.match(_forward(cwd))
    return cwd[: found.end(1)] if found and not _HOME.fullmatch(found[1]) else None


def _last_part(folder: str) -> str:
    return _forward(folder).rpartition("/")[2] or folder


def _forward(folder: str) -> str:
    return folder.replace("\\", "/")


class Options(NamedTuple):
    since: float | None = None
    until: float | None = None
    projects: tuple[str, ...] | None = None
    shared_lists: Mapping[str, tuple[str, ...]] = {}
    prices: Prices = {}  # noqa: RUF012
    agent: str | None = None
    zone: tzinfo = UTC

    @property
    def is_filtered(self) -> bool:
        """Whether there is a filter that `admits` applies."""
        return self.since is not None or self.until is not None or self.projects is not None

    def admits(self, times: TimeRange, folders: Iterable[str | None]) -> bool:
        """Whether a session with these times and working folders passes the filters."""
        start, end = times
        if self.since is not None and (end is None or end < self.since):
            return False
        if self.until is not None and (start is None or start > self.until):
            return False
        names = (name for cwd in folders if cwd for name in _project_names(cwd))
        return self.projects is None or any(name in self.projects for name in names)


def make_options(
    since: Moment | None = None,
    until: Moment | None = None,
    project: Any = None,
    shared_lists: Mapping[str, Iterable[str]] | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
    agent: str | None = None,
    tz: str | tzinfo | None = None,
) -> Options:
    if not isinstance(agent, str | None):
        raise InvalidInput(
            f"agent={agent!r:.60} is not a name. Give one such as 'codex', or 'all'."
        )
    zone = _zone(tz)
    start = None if since is None else to_seconds(since, "since", zone)
    end = None if until is None else to_seconds(until, "until", zone, end_of_day=True)
    if start is not None and end is not None and start > end:
        raise InvalidInput(f"since={since!r} is after until={until!r}. Swap them.")
    projects = None if project is None else tuple(map(_trimmed, _names(project)))
    agent = None if agent == "all" else agent
    lists = _shared_lists(shared_lists or {})
    return Options(start, end, projects, lists, configured_prices(prices or {}), agent, zone)


def to_seconds(moment: Any, name: str, zone: tzinfo = UTC, *, end_of_day: bool = False) -> float:
    """A moment with no zone is in `zone`. A duration counts back from now."""
    given = moment
    try:
        if isinstance(moment, str):
            text = moment.strip()
            if found := re.fullmatch(r"(\d+) ?([mhdw])", text):
                moment = timedelta(**{_UNITS[found[2]]: int(found[1])})
            else:
                moment = (date if len(text) <= 10 else datetime).fromisoformat(text)
        elif type(moment).__name__ == "datetime64":
            moment = moment.astype("datetime64[us]").item()
        if isinstance(moment, timedelta):
            return (datetime.now(UTC) - moment).timestamp()
        if isinstance(moment, datetime):
            return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
        if isinstance(moment, date):
            time = datetime.max.time() if end_of_day else datetime.min.time()
            return datetime.combine(moment, time, zone).timestamp()
    except (ValueError, OverflowError):
        pass
    raise InvalidInput(
        f"{name}={given!r:.60} is not a time. Give a datetime, text such as '2026-03-02' or "
        "'2026-03-02 09:15', or an age such as '7d'."
    )


def _zone(tz: Any) -> tzinfo:
    # A zone of pytz gives a wrong offset when it is put on a time, so it goes by its name.
    name = getattr(tz, "zone", tz)
    if name is None or isinstance(name, tzinfo):
        return name or UTC
    try:
        if name.upper() == "UTC":
            return UTC
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (AttributeError, KeyError, OSError, TypeError, ValueError):
        raise InvalidInput(
            f"tz={tz!r:.60} is not a time zone. Give a name such as 'Europe/Paris', or '+02:00'."
        ) from None


def _names(value: Any) -> tuple[str, ...]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value)) if is_many else (str(value),)


def _shared_lists(given: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(given, Mapping):
        raise InvalidInput(
            "shared_lists must map a list's name to session ids: {'name': [id, id]}."
        )
    lists = {str(name): _names(members) for name, members in given.items()}
    seen: dict[str, str] = {}
    for name, members in lists.items():
        for member in members:
            if seen.setdefault(member, name) != name:
                raise InvalidInput(
                    f"shared_lists puts session {member!r} in both {seen[member]!r} and {name!r}. "
                    "Keep one."
                )
    return lists

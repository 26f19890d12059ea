"""The arguments of a read, checked once and put in one form."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

from nbtasks.core.errors import InvalidInput

RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")

Prices = dict[str, dict[str, float]]
Span = tuple[float, float] | tuple[None, None]
Moment = str | date | datetime | timedelta

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


class Options(NamedTuple):
    since: float | None = None
    until: float | None = None
    projects: tuple[str, ...] | None = None
    shared_lists: Mapping[str, tuple[str, ...]] = {}
    prices: Prices = {}  # noqa: RUF012

    @property
    def is_filtered(self) -> bool:
        return self.since is not None or self.until is not None or self.projects is not None

    def admits(self, span: Span, folders: Iterable[str | None]) -> bool:
        """Whether a session with these times and working folders passes the filters."""
        start, end = span
        if self.since is not None and (end is None or end < self.since):
            return False
        if self.until is not None and (start is None or start > self.until):
            return False
        names = (name for cwd in folders if cwd for name in (project_of(cwd), _trimmed(cwd)))
        return self.projects is None or any(name in self.projects for name in names)


def make_options(
    since: Moment | None = None,
    until: Moment | None = None,
    project: Any = None,
    shared_lists: Mapping[str, Iterable[str]] | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
) -> Options:
    start = None if since is None else to_seconds(since, "since")
    end = None if until is None else to_seconds(until, "until", end_of_day=True)
    if start is not None and end is not None and start > end:
        raise InvalidInput(f"since={since!r} is after until={until!r}. Swap them.")
    projects = None if project is None else tuple(map(_trimmed, _names(project)))
    return Options(start, end, projects, _shared_lists(shared_lists or {}), _prices(prices or {}))


def to_seconds(moment: Any, name: str, *, end_of_day: bool = False) -> float:
    """A moment with no zone is UTC, like the frames. A duration counts back from now."""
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
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if isinstance(moment, date):
            time = datetime.max.time() if end_of_day else datetime.min.time()
            return datetime.combine(moment, time, UTC).timestamp()
    except (ValueError, OverflowError):
        pass
    raise InvalidInput(
        f"{name}={given!r:.60} is not a time. Give a datetime, text such as '2026-03-02' or "
        "'2026-03-02 09:15', or an age such as '7d'."
    )


def project_of(cwd: str | None) -> str | None:
    """The last part of a folder of any system. The log's own folder name cannot be decoded."""
    return (re.split(r"[\\/]", _trimmed(cwd))[-1] or cwd) if cwd else None


def _trimmed(folder: str) -> str:
    return folder.rstrip("/\\") or folder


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


def _prices(given: Any) -> Prices:
    example = "{'my-model': {'input': 3, 'output': 15}}, in dollars per million tokens"
    if not isinstance(given, Mapping) or not all(isinstance(r, Mapping) for r in given.values()):
        raise InvalidInput(f"prices must map a model to its rates: {example}.")
    prices: Prices = {}
    for model, rates in given.items():
        prices[str(model)] = {}
        for key, rate in rates.items():
            kind = re.sub(r"_(mtok|tokens)$", "", str(key))
            if kind not in RATES:
                raise InvalidInput(f"prices[{model!r}] has {key!r}. Use {', '.join(RATES)}.")
            if isinstance(rate, str) or not hasattr(rate, "__float__") or not 0 <= rate < 1e9:
                raise InvalidInput(f"prices[{model!r}][{key!r}] is {rate!r}. Write {example}.")
            prices[str(model)][kind] = float(rate)
    return prices

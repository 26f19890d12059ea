"""A map's results and versions as DataFrames, and two versions compared item by item."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nbtasks.board.access import Access
from nbtasks.board.ledger import ledger_of
from nbtasks.board.mapping import notice_stream
from nbtasks.board.mapping.items import function_label
from nbtasks.board.mapping.versions import code_of, what_changed
from nbtasks.board.record import Record
from nbtasks.board.store import maps, usage
from nbtasks.board.store.queries import Store
from nbtasks.board.store.usage import ResultRow, VersionRow
from nbtasks.core.errors import InvalidInput
from nbtasks.core.task import FINISHED, Status
from nbtasks.core.text import inert
from nbtasks.core.timeline import active_time, steps_of
from nbtasks.frames.dataframes import VERSIONS, build_frame, results_frame

FEWEST_PAIRS = 10
_Z = 1.959964
_COLUMNS = ("a", "b", "difference", "low", "high", "n", "n_up", "n_down")

VersionRef = str | Callable[..., object]
Pair = tuple[ResultRow, ResultRow]


class RunFigures(NamedTuple):
    """Of the run that gave a task its result."""

    code_version: str | None = None
    active_time: timedelta | None = None
    cost_usd: float | None = None
    error: str | None = None


def results_of(access: Access, records: Sequence[Record]) -> pd.DataFrame:
    ledger_of(access.engine).flush()
    figures = access.read(lambda store: runs(store, records))
    return results_frame([record.task for record in records], figures)


def runs(store: Store, records: Sequence[Record]) -> list[RunFigures]:
    plans = {record.task.plan for record in records}
    names = {version.id: version.name for plan in plans for version in maps.versions(store, plan)}
    rows = maps.results_by_key(store, (record.item.version for record in records if record.item))
    totals = usage.totals(store, [record.task.id for record in records if not record.item])

    def figures(record: Record) -> RunFigures:
        task, item, name = record.task, record.item, None
        if item is None:
            events = store.events(task_id=task.id, notes=False)
            seconds = active_time(steps_of(events), time.time())
            cost = totals[task.id].cost_usd if task.id in totals else None
        elif task.status in FINISHED and (row := rows.get((item.version, task.id, item.key))):
            name, seconds, cost = names.get(row.version), row.active_time, row.cost_usd
        else:
            return RunFigures()
        error = task.result if task.status == Status.FAILED else None
        return RunFigures(
            name, None if seconds is None else timedelta(seconds=seconds), cost, error
        )

    return list(map(figures, records))


def versions_frame(store: Store, plan: str) -> pd.DataFrame:
    columns: dict[str, list[Any]] = {column.name: [] for column in VERSIONS}
    for version in maps.versions(store, plan):
        rows = maps.results(store, version.id)
        counts = Counter(row.status for row in rows)
        costs = [row.cost_usd for row in rows if row.cost_usd is not None]
        values = (
            *(version.name, version.function, version.changed),
            datetime.fromtimestamp(version.started_at, UTC),
            *(counts[Status.COMPLETED], counts[Status.FAILED], sum(costs) if costs else None),
        )
        for column, value in zip(columns.values(), values, strict=True):
            column.append(value)
    return build_frame(VERSIONS, columns)


def _versions_meant(access: Access, ref: VersionRef | None) -> list[VersionRow]:
    """Several functions can have a version of one name. With no `ref`, any will do."""
    plan = access.plan
    versions = access.read(lambda store: maps.versions(store, plan))
    if ref is None:
        return versions
    found = [version for version in versions if version.name == str(ref)]
    if callable(ref):  # As it stands if that has run, and else as it last ran.
        code = code_of(ref, None, ())
        now = access.read(lambda store: code.settled(store, plan)).items()
        own = [version for version in versions if version.function == function_label(ref)]
        found = [v for v in own if now <= json.loads(v.digests).items()] or own
        found = sorted(found, key=lambda version: version.ran_at)[-1:]
    if not found:
        known = ", ".join(version.name for version in versions[-10:]) or "none"
        raise InvalidInput(f"{ref!r:.60} has not run in plan {plan!r}. Its versions: {known}.")
    return found


def _sides(
    access: Access, a: VersionRef | None, b: VersionRef | None
) -> tuple[VersionRow, VersionRow]:
    """Of the versions that these can mean, the two that ran last."""
    firsts, seconds = _versions_meant(access, a), _versions_meant(access, b)
    choices = [(x, y) for x in firsts for y in seconds if x != y]
    if not choices:
        raise InvalidInput(
            "Comparing takes two versions. Edit the function or its prompt, and run map again."
        )
    if (a is not None and len(firsts) > 1) or (b is not None and len(seconds) > 1):
        kin = [(x, y) for x, y in choices if x.function_name == y.function_name]
        choices = [(x, y) for x, y in kin if x.function == y.function] or kin
        if not choices:
            raise InvalidInput(
                f"Several functions have a version named {a if len(firsts) > 1 else b!r}, and "
                "none has both versions. Give the two functions instead."
            )
    return max(choices, key=lambda pair: (pair[1].ran_at, pair[0].ran_at))


def compare(access: Access, a: VersionRef | None, b: VersionRef | None) -> pd.DataFrame:
    sides = _sides(access, a, b)
    pairs = paired(*access.read(lambda store: [maps.results(store, side.id) for side in sides]))
    if not pairs:
        raise InvalidInput(
            f"Versions {sides[0].name} and {sides[1].name} have finished no item in common. "
            "Run both on the same items, or choose two others from board.versions."
        )
    first, second = (f"{side.function_name} {side.name}" for side in sides)
    notice = f"{what_changed(*sides)} changed from a ({first}) to b ({second})."
    print(inert(notice), file=notice_stream())
    return comparison(pairs)


def paired(a: Sequence[ResultRow], b: Sequence[ResultRow]) -> list[Pair]:
    """By task, and then by value, since two functions each have tasks of their own."""
    by_task = {(row.task_id, row.item): row for row in a}
    pairs = {row: by_task.pop((row.task_id, row.item), None) for row in b}
    by_value: dict[str, list[ResultRow]] = {}
    for row in by_task.values():
        by_value.setdefault(row.item, []).append(row)
    for row in b:
        if not pairs[row] and by_value.get(row.item):
            pairs[row] = by_value[row.item].pop(0)
    return [(earlier, row) for row, earlier in pairs.items() if earlier]


def comparison(pairs: Sequence[Pair]) -> pd.DataFrame:
    sides = [[row.values for row in side] for side in zip(*pairs, strict=True)]
    names = dict.fromkeys(name for side in sides for values in side for name in values)
    # By `dict.get`, which loads no kept table or figure.
    columns = {name: [[dict.get(row, name) for row in side] for side in sides] for name in names}
    columns = {name: both for name, both in columns.items() if _are_numbers(*both)}
    for name in ("failed", "cost_usd", "active_time"):
        ours = [[_figure(row, name) for row in side] for side in zip(*pairs, strict=True)]
        columns[name] = columns.pop(name, ours)
    rows = [_summary(*np.array(both, dtype=float)) for both in columns.values()]
    return pd.DataFrame(rows, index=list(columns), columns=list(_COLUMNS))


def _figure(row: ResultRow, name: str) -> object:
    return row.status == Status.FAILED if name == "failed" else getattr(row, name)


def _are_numbers(a: list[Any], b: list[Any]) -> bool:
    kinds = set(map(type, a + b)) - {type(None)}
    return bool(kinds) and kinds <= {bool, int, float}


def _summary(a: Any, b: Any) -> tuple[float, ...]:
    both = np.isfinite(a) & np.isfinite(b)
    a, b = a[both], b[both]
    means = (a.mean(), b.mean(), (b - a).mean()) if len(a) else (math.nan,) * 3
    return (*means, *interval(a, b), len(a), int((b > a).sum()), int((b < a).sum()))


def interval(a: Any, b: Any) -> tuple[float, float]:
    """The 95% interval of the mean of `b - a`, or NaN for too few pairs."""
    changes, n = b - a, len(a)
    if n < FEWEST_PAIRS:
        return math.nan, math.nan
    if np.isin([a, b], (0, 1)).all():
        # Bonett and Price: as if one more item had gone up, and one more down.
        changes = np.append(changes, (-1, 1))
        mean, half = changes.mean(), _Z * changes.std() / math.sqrt(n + 2)
        return max(mean - half, -1.0), min(mean + half, 1.0)
    if not (np.array([a, b]) % 1).any():  # Likewise for grades, of which few may have changed.
        changes = np.append(changes, changes.mean() + np.array([-1, 1]))
    mean, spread = changes.mean(), changes.std(ddof=1)
    # Student's t, by its series. Costs and times have a long tail, where that alone is too short,
    # so that end moves out by Cornish and Fisher's term, doubled since a sample hides its tail.
    t = _Z + 2.372272 / (n - 1) + 2.822499 / (n - 1) ** 2 + 2.555850 / (n - 1) ** 3
    skew = (((changes - mean) / spread) ** 3).mean() if spread else 0.0
    shift, error = skew * (2 * t * t + 1) / (3 * math.sqrt(n)), spread / math.sqrt(n)
    return mean - (t - min(shift, 0)) * error, mean + (t + max(shift, 0)) * error

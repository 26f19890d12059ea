"""Before a map runs: the version of its code, and which results are reused, restored or redone."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nbtasks.board.lookup import is_live, once_named, quoted
from nbtasks.board.mapping.digest import Definition, Dependencies, dependencies, short_digest
from nbtasks.board.mapping.items import Given, Items, function_label, function_name
from nbtasks.board.record import MapItem, Record
from nbtasks.board.store import maps
from nbtasks.board.store.database import to_json
from nbtasks.board.store.queries import Store
from nbtasks.board.store.usage import ResultRow, VersionRow
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import InvalidInput
from nbtasks.core.result_data import Result
from nbtasks.core.task import FINISHED, UNFINISHED, Status
from nbtasks.core.text import counted, dollars
from nbtasks.core.timeline import active_time, steps_of

REDO_CHOICES = ("changed", "failed", "all", "none")
# Past these, a change is not redone unasked.
_CHEAP_SECONDS, _CHEAP_DOLLARS = 300, 5
_REMEMBERED_STATES = 1_000


class Code(NamedTuple):
    """A function as it stands. With a `name`, that stands in for its dependencies."""

    function: Callable[..., object]
    name: str | None
    definitions: Sequence[Definition]
    found: Dependencies

    def settled(self, store: Store, plan: str) -> dict[str, str]:
        """Each name's digest, but for what earlier runs themselves did to its value."""
        before = store.value(f"map_states:{plan}") or {}
        digests = {n: before.get(f"{n} {d}", d) for n, d in self.found.digests.items()}
        return {name: digest for name, digest in digests.items() if digest}

    def changed_by_run(self) -> dict[str, str]:
        return self.found.changed_by_running(
            code_of(self.function, self.name, self.definitions).found
        )

    def remember(self, store: Store, plan: str, changed: dict[str, str]) -> None:
        """From now on, these digests count as those that the run began with."""
        states, began = store.value(f"map_states:{plan}") or {}, self.settled(store, plan)
        states |= {f"{name} {digest}": began.get(name, "") for name, digest in changed.items()}
        store.set_value(f"map_states:{plan}", dict(list(states.items())[-_REMEMBERED_STATES:]))


def code_of(
    function: Callable[..., object], name: str | None, definitions: Sequence[Definition]
) -> Code:
    if name is None:
        found = dependencies(function, function_name(function), definitions)
    else:
        found = Dependencies({"version": name}, {}, set(), set(), {})
    return Code(function, name, definitions, found)


def what_changed(earlier: VersionRow | None, later: VersionRow) -> str:
    """The names whose values differ, or else those that only the later one has."""
    if earlier is None:
        return ""
    old, new = json.loads(earlier.digests), json.loads(later.digests)
    if "version" in old.keys() ^ new.keys():
        return "version"
    edited = [name for name in new if name in old and old[name] != new[name]]
    return ", ".join(edited or [name for name in new if name not in old] or ["The function"])


def without_old_notes(tx: Transaction, record: Record) -> Record:
    """Drop what was noted about an earlier result. The task's history still has it."""
    notes = record.task.notes
    kept = (n for n in notes if not (maps.is_traceback(n) or n.startswith("Not kept as data:")))
    return tx.edit(record, notes=tuple(kept))


class Agenda(NamedTuple):
    """The items by task id, in order, and what to tell the user."""

    version: VersionRow
    given: dict[str, Given]
    # The tasks whose results stand, how many others are to run, and what these have cost so far.
    kept: set[str]
    n_to_run: int
    spent: float
    news: list[str]


class _Choice(NamedTuple):
    """`kept` is the result that the item is to have, and `outdated` one that it is to lose."""

    given: Given
    record: Record | None
    kept: ResultRow | None = None
    outdated: ResultRow | None = None
    is_left_alone: bool = False


class Preparation:
    """Brings a map's tasks in line with its items and its code, in one transaction."""

    def __init__(self, tx: Transaction, plan: str, code: Code, redo: str | None) -> None:
        self._tx, self._plan, self._code, self._redo = tx, plan, code, redo
        self._label = function_label(code.function)
        self._versions = {version.id: version for version in maps.versions(tx.store, plan)}
        digests, now = code.settled(tx.store, plan), tx.now.timestamp()
        name = code.name or short_digest(sorted(digests.items()))[:8]
        identity = short_digest(plan, name, code.name and self._label)
        new = VersionRow(identity, plan, name, self._label, to_json(digests), "", now, now)
        self._version = self._versions.get(identity, new)._replace(ran_at=now)
        self._own = tx.store.items_of(plan, self._label)

    def run(self, items: Items, has_budget: bool) -> Agenda:
        records, version = self._find_tasks(items), self._version
        earlier = {r.item.version for r in records if r and r.item} - {version.id}
        if version.id not in self._versions:
            version = version._replace(changed=what_changed(self._one_before(earlier), version))
        maps.put(self._tx.store, version)
        records = [self._adopted(*pair) for pair in zip(items.given, records, strict=True)]
        rows = maps.results_by_key(self._tx.store, (version.id, *earlier))
        choices = [self._choose(*pair, rows) for pair in zip(items.given, records, strict=True)]
        outdated = [choice.outdated for choice in choices if choice.outdated]
        changed = what_changed(
            self._last_of(row.version for row in outdated) or self._last_of(earlier), version
        )
        seconds, cost = self._estimate(outdated, rows.values())
        if self._redo is None:
            self._refuse_if_unclear(choices, changed, seconds, cost, has_budget)
        applied = [(self._apply(choice, items), choice) for choice in choices]
        arguments = {record.task.id: choice.given for record, choice in applied}
        # Under names of the caller's own, a loop may well run one function over many lists.
        if not items.has_own_subjects or any(record.task.id in arguments for record in self._own):
            self._retire(record for record in self._own if record.task.id not in arguments)
        news = [self._summary(choices, changed, cost), *self._newly_unfollowed()]
        n_to_run = sum(not (choice.kept or choice.is_left_alone) for choice in choices)
        kept = {record.task.id for record, choice in applied if choice.kept}
        spent = sum(self._spent_on(record, choice.kept) or 0.0 for record, choice in applied)
        return Agenda(version, arguments, kept, n_to_run, spent, news)

    def _spent_on(self, record: Record, kept: ResultRow | None) -> float | None:
        item = record.item
        if not item or item.version != self._version.id:
            return None
        if kept or item.since is None:
            return kept.cost_usd if kept else None
        return maps.cost_of_run(self._tx.store, record)

    def _find_tasks(self, items: Items) -> list[Record | None]:
        """By subject if the caller named them. Else by value, or by subject if none is known."""
        by_key = {r.item.key: r for r in self._own if r.item and not items.has_own_subjects}
        found: list[Record | None] = []
        taken: set[str] = set()
        for given in items.given:
            record = by_key.get(given.key)
            for subject in filter(None, (given.subject, given.former_subject)):
                record = record or once_named(self._tx.store, self._plan, subject)
            if record and not items.has_own_subjects:
                is_anothers = (
                    record.item.key != given.key if record.item else record.task.id in taken
                )
                record = None if is_anothers else record
            if record and record.task.id in taken:
                raise InvalidInput(
                    f"Two items name task {quoted(record.task)}, by its old and its new subject. "
                    "Nothing was run. Leave one out."
                )
            taken.update([record.task.id] if record else ())
            found.append(record)
        return found

    def _adopted(self, given: Given, record: Record | None) -> Record | None:
        """A task that no version has run, as one saved by 1.1, becomes this version's."""
        if record is None or record.item:
            return record
        tx, is_finished = self._tx, record.task.status in FINISHED
        item = MapItem(self._label, given.key, self._version.id)
        if is_finished:  # No worker timed it, so its history must.
            steps = steps_of(tx.store.events(task_id=record.task.id, notes=False))
            item = item._replace(since=0, seconds=active_time(steps, None))
        record = tx.set_state(record, item=item)
        if record.task.subject == given.former_subject:
            record = tx.edit(record, subject=given.subject)
        if is_finished:
            seconds = maps.keep_result(tx.store, record).active_time
            maps.add_seconds(tx.store, item.version, seconds or 0)
        return record

    def _choose(
        self, given: Given, record: Record | None, rows: dict[tuple[str, ...], ResultRow]
    ) -> _Choice:
        if record is None or record.item is None:
            return _Choice(given, record)
        task, item, redo = record.task, record.item, self._redo
        has_ended = task.status in FINISHED or item.is_retired
        if not (has_ended or record.is_takeable):
            return _Choice(given, record, is_left_alone=True)
        own = rows.get((self._version.id, task.id, given.key))
        last = rows.get((item.version, task.id, item.key)) if has_ended else None
        kept = next((row for row in (own, last) if row and row.is_reusable), None)
        if not kept or redo == "all" or (redo == "failed" and kept.status == Status.FAILED):
            return _Choice(given, record)
        # One that returned nothing was run for what it does, which must not happen twice unasked.
        if kept is not own and (redo == "changed" or (redo is None and kept.result is not None)):
            return _Choice(given, record, outdated=kept)
        return _Choice(given, record, kept)

    def _apply(self, choice: _Choice, items: Items) -> Record:
        tx, (given, record, kept, *_) = self._tx, choice
        item = MapItem(self._label, given.key, self._version.id)
        if record is None:
            subject = given.subject
            if not items.has_own_subjects and tx.store.ever_named(self._plan, subject):
                subject += f" {given.key[:8]}"  # Another value prints the same.
            return tx.create(self._plan, subject, item=item)
        assert record.item is not None
        item = item._replace(key=kept.item, version=kept.version) if kept else item
        is_same = record.item[:3] == item[:3] and not record.item.is_retired
        if choice.is_left_alone or (is_same and bool(kept) == (record.task.status in FINISHED)):
            return record
        if not (kept or choice.outdated):  # Or a run that is cut short would leave it to return.
            maps.forbid_reuse(tx.store, record.task.id, item.version)
        record = without_old_notes(tx, tx.set_state(record, item=item))
        record = tx.edit(tx.set_status(record, Status.PENDING), result=None)
        return self._restore(record, kept) if kept else record

    def _restore(self, record: Record, row: ResultRow) -> Record:
        tx, result = self._tx, row.result
        if row.data is not None:
            result = Result(result)
            result.data, result.losses = row.values, {}
        record = tx.note(record, row.traceback) if row.traceback else record
        record = tx.set_status(record, Status(row.status), result)
        maps.put(tx.store, row)  # With the time and the cost of the run that gave it.
        return record

    def _retire(self, others: Iterable[Record]) -> None:
        """Take earlier versions' items off the lists. Their results stay, and they can return."""
        for record in others:
            item = record.item
            is_idle = record.is_takeable or record.task.status in FINISHED
            if item and item.version != self._version.id and is_live(record) and is_idle:
                self._tx.set_status(record, Status.DELETED, item=item._replace(is_retired=True))

    def _last_of(self, ids: Iterable[str]) -> VersionRow | None:
        others = (set(ids) & self._versions.keys()) - {self._version.id}
        return max((self._versions[each] for each in others), key=lambda v: v.ran_at, default=None)

    def _one_before(self, earlier: Iterable[str]) -> VersionRow | None:
        """This function's last version to run, or else the one that its items last ran under."""
        name = function_name(self._code.function)
        kin = (v.id for v in self._versions.values() if v.function_name == name)
        return self._last_of(kin) or self._last_of(earlier)

    def _newly_unfollowed(self) -> list[str]:
        before = self._versions.get(self._version.id) or self._one_before(())
        known = json.loads(before.digests) if before else ()
        names = ", ".join(sorted(self._code.found.unfollowed.difference(known)))
        return [f"Cannot look into {names}. If that changes, give redo='all'."] if names else []

    def _estimate(
        self, outdated: Sequence[ResultRow], every: Iterable[ResultRow]
    ) -> tuple[float, float | None]:
        """The seconds and the dollars that these results took."""
        sizes = Counter(row.version for row in every)
        known = (self._versions[row.version] for row in outdated if row.version in self._versions)
        costs = [row.cost_usd for row in outdated if row.cost_usd is not None]
        return sum(v.seconds / sizes[v.id] for v in known), sum(costs) if costs else None

    def _refuse_if_unclear(
        self,
        choices: Sequence[_Choice],
        changed: str,
        seconds: float,
        cost: float | None,
        has_budget: bool,
    ) -> None:
        rows = (choice.outdated or choice.kept for choice in choices)
        older = [row for row in rows if row and row.version != self._version.id]
        failed = sum(row.status == Status.FAILED for row in older)
        unfinished = sum(
            bool(c.record and c.record.item and c.record.item.version != self._version.id)
            for c in choices
            if c.record and c.record.task.status in UNFINISHED and not c.kept
        )
        if not older:
            return
        if (failed or unfinished) and failed < len(older):  # If all failed, none is there to keep.
            states = ((failed, "failed"), (unfinished, "unfinished"))
            left = " and ".join(f"{counted(n, 'item')} {state}" for n, state in states if n)
            cause = f"the earlier run left {left}"
        elif seconds > _CHEAP_SECONDS:
            cause = "the earlier run took over five minutes"
        elif (cost or 0) > _CHEAP_DOLLARS and not has_budget:
            cause = f"the earlier run cost over ${_CHEAP_DOLLARS} and no budget= is given"
        else:
            return
        price = f" and {dollars(cost)}" if cost else ""
        time = f"{seconds / 60:,.0f} min" if seconds >= 90 else f"{max(seconds, 1):.0f} s"
        raise InvalidInput(
            f"{changed} changed, and {cause}. Nothing was run. Give redo='changed' to redo "
            f"{counted(len(older), 'item')} (about {time}{price}), "
            "redo='failed' for only the failed ones, redo='none' to keep every result and go on, "
            "or redo='all'. Unfinished items always run.",
            code="code_changed",
        )

    def _summary(self, choices: Sequence[_Choice], changed: str, cost: float | None) -> str:
        kept = [c.kept for c in choices if c.kept and c.kept.status != Status.FAILED]
        redone = sum(bool(choice.outdated) for choice in choices)
        new = sum(not (c.kept or c.outdated or c.is_left_alone) for c in choices)
        old = sum(row.version != self._version.id for row in kept)
        price = f", about {dollars(cost)}" if cost else ""
        parts = [
            f"redoing {counted(redone, 'item')}{price}" * bool(redone),
            f"reused {counted(len(kept), 'result')}" * bool(kept),
            f"{old:,} of them from earlier code" * bool(old),
            f"running {counted(new, 'item')}" * bool(new),
        ]
        head = function_name(self._code.function)
        if redone:
            is_code = any(c.outdated and c.outdated.version != self._version.id for c in choices)
            head = f"{changed if is_code else 'Items'} changed"
        return f"{head}: {', '.join(filter(None, parts)) or 'nothing to run'}."

"""The ledger as one process keeps it: charges not yet committed, and room reserved under budgets.

Charges are committed a few times a second, so that no request waits for the disk. Processes share
a budget through one row each, which covers their open requests and their uncommitted charges. Far
from the budget that row takes some room to spare, so that most requests need no write at all.
"""

from __future__ import annotations

import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from nbtasks.board import attempts
from nbtasks.board.claims import Caller
from nbtasks.board.engine import Engine
from nbtasks.board.store import usage
from nbtasks.board.store.queries import Store, lease_seconds
from nbtasks.board.store.usage import Account, LogRow, Totals
from nbtasks.core.errors import NbtasksError

_FLUSH_SECONDS = 0.25
_SPARE_SHARE = 1 / 8

# Dollars by the name of an account.
Limits = Mapping[str, float]


class Overdrawn(NamedTuple):
    account: str
    spent: float


class Reservation:
    """Room for one request. Others wait for it only while it can end without them."""

    def __init__(self, limits: Limits, costliest: float, reads_ahead: bool) -> None:
        self.limits, self.dollars, self.reads_ahead = limits, costliest, reads_ahead
        self.caller = Caller()
        # Whether its caller sends it, and then reports the reply.
        self.is_announced = False
        # Whether a server has the request, and whether we are waiting for that server now.
        self.is_sent = self.is_reading = False
        # When a caller that has it and does nothing with it counts as having left it.
        self.stalls_at = math.inf

    def can_end(self, *, blocking: bool, announces: bool = False) -> bool:
        """Beside the code that asks, which if it is `blocking` stops its thread's event loop."""
        if blocking and self.caller.thread is threading.current_thread():
            return False
        if self.is_reading:
            return True
        if time.monotonic() >= self.stalls_at:
            return False
        if self.is_announced and not announces and self.caller.waits_for_a_thread():
            return False  # The code that asks may be sending it.
        return self.caller.works_elsewhere()

    def may_cost(self, *, announces: bool) -> bool:
        """If it cannot be waited for. Code that sends a request may be sending an announced one."""
        return self.is_sent or (announces and self.is_announced and self.caller.works_elsewhere())


class _Unsaved:
    def __init__(self) -> None:
        # By task id and session id.
        self.totals: dict[tuple[str, str], Totals] = {}
        self.accounts: dict[str, Account] = {}
        self.logs: list[LogRow] = []

    def __bool__(self) -> bool:
        return bool(self.totals or self.accounts or self.logs)

    def add_totals(self, key: tuple[str, str], more: Totals) -> None:
        self.totals[key] = self.totals[key].plus(more) if key in self.totals else more

    def account(self, name: str) -> Account:
        return self.accounts.get(name, Account(name))

    def add_charge(self, more: Account) -> None:
        self.accounts[more.name] = self.account(more.name).plus(more)

    def save(self, store: Store) -> None:
        for log in self.logs:
            usage.put_log(store, log)
        for (task_id, session_id), more in self.totals.items():
            usage.add_totals(store, task_id, session_id, more)
        for charge in self.accounts.values():
            usage.add_charge(store, charge)
        if self:
            head = store.head()
            head.revision += 1  # So that every view hears of it.
            store.put_head(head)


class Ledger:
    """Thread-safe. `ledger_of` gives a board's."""

    def __init__(self, engine: Engine) -> None:
        self._engine = weakref.ref(engine)
        # Reentrant, as the garbage collector can end an abandoned stream at any moment.
        self._lock = threading.RLock()
        # Held from reading the store until acting on it, so that no charge is seen twice or never.
        self._deciding = threading.RLock()
        self._unsaved = _Unsaved()
        self._open: set[Reservation] = set()
        # This process's rows in the store, and the limits that they were made under.
        self._rows: dict[str, float] = {}
        self._limits: dict[str, float] = {}
        self._renew_at = 0.0
        self._timer: threading.Timer | None = None
        # Rises whenever a reservation ends, so that waiting for room need not ask the store.
        self.n_ended = 0

    def add(self, task_id: str, session_id: str, more: Totals) -> None:
        """Add to what a task's row shows."""
        with self._lock:
            self._unsaved.add_totals((task_id, session_id), more._replace(active_at=time.time()))
            self._flush_soon()

    def add_log(self, session_id: str, path: str, agent: str) -> None:
        """Say that a log belongs to the board. A relative path starts at the project folder."""
        engine = self._engine()
        site = engine.file.site if engine and engine.file else "here"
        with self._lock:
            self._unsaved.logs.append(LogRow(session_id, site, path, agent, 0))
            self._flush_soon()

    def charge(self, accounts: Iterable[str], dollars: float, *, is_floor: bool = False) -> None:
        """Count one reply against these accounts. A floor says nothing of what a reply costs."""
        with self._lock:
            for name in accounts:
                self._unsaved.add_charge(Account(name, dollars, None if is_floor else dollars))
                for other in list(self._open):
                    if name in other.limits and not other.dollars:
                        other.dollars = dollars
            self._flush_soon()

    def end(self, reservation: Reservation) -> None:
        self._open.discard(reservation)
        self.n_ended += 1

    def reserve(
        self, limits: Limits, *, blocking: bool, announces: bool
    ) -> Reservation | Overdrawn | None:
        """Room for a request under each limit, or None while others' reservations leave none."""
        engine = self._engine()
        assert engine is not None

        def decide(store: Store) -> tuple[Reservation | Overdrawn | None, dict[str, float]]:
            # In this order, a reply that ends meanwhile counts twice rather than not at all.
            ours = [
                (o, o.can_end(blocking=blocking, announces=announces)) for o in list(self._open)
            ]
            ours = [(other, can_end) for other, can_end in ours if other in self._open]
            stuck = [o for o, can_end in ours if not can_end and o.may_cost(announces=announces)]
            needs, costliest, has_room, reads_ahead = {}, 0.0, True, False
            for name, limit in limits.items():
                unsaved = self._unsaved.account(name)
                account = usage.account(store, name).plus(unsaved)
                ending = sum(can_end for other, can_end in ours if name in other.limits)
                stalled = sum(name in other.limits for other in stuck)
                # What cannot be waited for counts as spent, but for the one reply allowed.
                spent = account.spent + max(0, stalled - 1) * (account.costliest or 0.0)
                if round(spent, 9) >= limit:
                    return Overdrawn(name, spent), {}
                reads_ahead |= stalled > 0 and account.costliest is None
                reply = limit if account.costliest is None else account.costliest
                reserved = ending * reply + _reserved_by_others(store, name)
                has_room = has_room and round(spent + reserved, 9) < limit
                needs[name] = unsaved.spent + (ending + 1) * reply
                costliest = max(costliest, account.costliest or 0.0)
            return Reservation(limits, costliest, reads_ahead) if has_room else None, needs

        for other in list(self._open):  # Whoever asks again has given up what it only announced.
            if not other.is_sent and other.caller.is_current():
                self.end(other)
        with self._deciding:
            verdict, needs = engine.read(decide)
            if not isinstance(verdict, Reservation):
                return verdict
            self._limits.update(limits)
            if any(self._rows.get(name, -1.0) < need for name, need in needs.items()):
                verdict = self._commit(engine, lambda store: decide(store)[0])
            if isinstance(verdict, Reservation):
                self._open.add(verdict)
                with self._lock:
                    self._flush_soon()
            return verdict

    def first_overdrawn(self, limits: Limits) -> Overdrawn | None:
        def find(store: Store) -> Overdrawn | None:
            for name, limit in limits.items():
                spent = usage.account(store, name).spent + self._unsaved.account(name).spent
                if round(spent, 9) >= limit:
                    return Overdrawn(name, spent)
            return None

        engine = self._engine()
        with self._deciding:
            return engine.read(find) if engine and limits else None

    def flush(self) -> None:
        """Commit now. What a board that cannot be reached did not take is kept for next time."""
        with self._deciding:
            engine = self._engine()
            has_stale_rows = self._rows and (
                time.monotonic() > self._renew_at or self._rows.keys() - self._in_use(None)
            )
            if engine and (self._unsaved or has_stale_rows):
                self._commit(engine, lambda store: None)

    def _commit(self, engine: Engine, decide: _Decide) -> Reservation | Overdrawn | None:
        """Save the charges, decide on a request with no other writer, and restate our rows."""

        def commit(store: Store) -> tuple[Reservation | Overdrawn | None, dict[str, float]]:
            batch.save(store)
            verdict = decide(store)
            in_use = self._in_use(verdict if isinstance(verdict, Reservation) else None)
            # A reply that has ended since the batch was taken needs its room until it is saved.
            for name in self._limits.keys() & list(self._unsaved.accounts):
                in_use[name] = in_use.get(name, 0)
            rows = {name: self._row(store, name, count) for name, count in in_use.items()}
            if rows:
                attempts.renew(store)
            if rows or self._rows:
                usage.put_reservations(store, attempts.this_process(), rows)
            return verdict, rows

        with self._lock:
            batch, self._unsaved = self._unsaved, _Unsaved()
        try:
            verdict, self._rows = engine.maintain(commit, create=True) or (None, {})
        except NbtasksError:
            with self._lock:
                self._unsaved.logs += batch.logs
                for key, totals in batch.totals.items():
                    self._unsaved.add_totals(key, totals)
                for charge in batch.accounts.values():
                    self._unsaved.add_charge(charge)
            raise
        self._renew_at = time.monotonic() + lease_seconds() / 4
        return verdict

    def _in_use(self, new: Reservation | None) -> dict[str, int]:
        """How many requests other processes may wait for, by account."""
        counts: dict[str, int] = {}
        ending = [other for other in list(self._open) if other.can_end(blocking=False)]
        for reservation in [*ending, new] if new else ending:
            for name in reservation.limits:
                counts[name] = counts.get(name, 0) + 1
        return counts

    def _row(self, store: Store, name: str, count: int) -> float:
        account, limit = usage.account(store, name), self._limits[name]
        if account.costliest is None:  # Until one reply is known, requests go one at a time.
            return limit
        needed = count * account.costliest + self._unsaved.account(name).spent
        free = limit - account.spent - _reserved_by_others(store, name) - needed
        return needed + (free * _SPARE_SHARE if free * _SPARE_SHARE > account.costliest else 0.0)

    def _flush_soon(self) -> None:
        if self._timer is None:
            # It keeps the engine, and as it is no daemon it also runs before Python exits.
            self._timer = threading.Timer(_FLUSH_SECONDS, self._tick, [self._engine()])
            self._timer.name, self._timer.daemon = "nbtasks-ledger", False
            self._timer.start()

    def _tick(self, _: Engine) -> None:
        has_failed = True
        with suppress(NbtasksError):  # The next request reports it.
            self.flush()
            has_failed = False
        with self._lock:
            self._timer = None
            goes_on = self._rows and threading.main_thread().is_alive()
            if not has_failed and (self._unsaved or goes_on):
                self._flush_soon()


_Decide = Callable[[Store], Reservation | Overdrawn | None]


def _reserved_by_others(store: Store, account: str) -> float:
    rows = usage.reservations(store, account, attempts.this_process())
    return sum(dollars for holder, dollars in rows if attempts.is_alive(store, holder))


_ledgers: weakref.WeakKeyDictionary[Engine, tuple[int, Ledger]] = weakref.WeakKeyDictionary()


def ledger_of(engine: Engine) -> Ledger:
    pid, ledger = _ledgers.get(engine) or _ledgers.setdefault(engine, (os.getpid(), Ledger(engine)))
    if pid != os.getpid():  # A forked child must not commit its parent's charges again.
        del _ledgers[engine]
        return ledger_of(engine)
    return ledger

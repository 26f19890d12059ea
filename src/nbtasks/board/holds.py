"""Who holds a task, and what happens when they are gone.

A hold belongs to a token. Its process proves life by its id and start time on this machine, and
by a lease that it renews everywhere else.
"""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple

from nbtasks.board.limits import fitted
from nbtasks.board.record import Record
from nbtasks.board.store.base import Store
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import InvalidInput
from nbtasks.core.task import FINISHED, UNFINISHED, Status

MAX_CRASHES = 3


class Release(NamedTuple):
    """A hold that this process gives up without finishing the task."""

    token: str
    reason: str
    crashed: bool = False


def lease_seconds() -> float:
    given = os.environ.get("NBTASKS_LEASE_SECONDS") or "30"
    if not given.replace(".", "", 1).isdecimal() or not float(given):
        raise InvalidInput(f"NBTASKS_LEASE_SECONDS is {given!r}. Set it to a positive number.")
    return float(given)


def new_token() -> str:
    return os.urandom(8).hex()


def this_process() -> str:
    return _process_key(os.getpid())


@cache
def _process_key(pid: int) -> str:
    return f"{native.machine()}|{pid}|{native.process_start(pid)}"


def describe_holder(holder: str) -> str:
    machine, pid, _ = holder.rsplit("|", 2)
    return f"process {pid} on {machine.partition('/')[0]}"


def take(tx: Transaction, record: Record, token: str) -> Record:
    renew(tx.store)
    return tx.set_status(
        record, Status.IN_PROGRESS, attempt=True, token=token, holder=this_process()
    )


def renew(store: Store) -> None:
    store.sql(
        "INSERT INTO nbtasks_leases VALUES (?, ?) "
        "ON CONFLICT (holder) DO UPDATE SET expires = excluded.expires",
        (this_process(), store.now().timestamp() + lease_seconds()),
    )


def settle(
    tx: Transaction, record: Record, token: str, status: Status, result: str | None
) -> Record:
    """End an attempt. If the task has since been deleted, finished or handed on, leave a note."""
    task = record.task
    if record.token == token:
        if task.status in UNFINISHED or (task.status == status and task.result is None):
            return tx.set_status(record, status, result)
        if task.status in FINISHED and result in (None, task.result):
            return record
    return late_result(tx, record, status, result)


def late_result(tx: Transaction, record: Record, status: Status, result: str | None) -> Record:
    return tx.note(record, fitted(f"Late result ({status})" + (f": {result}" if result else "")))


def interrupt(tx: Transaction, record: Record, reason: str, *, crashed: bool) -> Record:
    """Hand the task out again, unless it keeps taking its workers down."""
    crashes = record.crashes + crashed
    if crashes >= MAX_CRASHES:
        result = fitted(f"Gave up after {crashes} crashes. The last: {reason}")
        return tx.set_status(record, Status.FAILED, result)
    return tx.emit(record, "interrupted", {"reason": reason}, holder=None, crashes=crashes)


def gone_holders(store: Store) -> list[str]:
    """The processes on record that no longer prove life."""
    leases = store.sql("SELECT holder, expires FROM nbtasks_leases")
    return [holder for holder, expires in leases if _is_gone(store, holder, expires)]


def _is_gone(store: Store, holder: str, expires: float) -> bool:
    if holder == this_process():
        return False
    machine, pid, start = holder.rsplit("|", 2)
    if machine == native.machine():
        found = native.process_start(int(pid))
        if found != start and (found or not native.is_hidden(int(pid))):
            return True
        if found and not store.trusts_only_leases:
            return False
    return store.now().timestamp() > max(expires, store.leases_resume_at)


def sweep(tx: Transaction, releases: list[Release]) -> None:
    for holder in gone_holders(tx.store):
        for record in tx.store.held_by(holder):
            interrupt(tx, record, f"{describe_holder(holder)} is gone", crashed=True)
        tx.store.sql("DELETE FROM nbtasks_leases WHERE holder = ?", (holder,))
    if releases:
        by_token = {release.token: release for release in reversed(releases)}
        for record in tx.store.held_by(this_process()):
            if release := by_token.get(record.token or ""):
                interrupt(tx, record, release.reason, crashed=release.crashed)

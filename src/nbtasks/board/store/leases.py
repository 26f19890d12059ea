"""Leases, by which a process that holds tasks shows other machines that it is alive."""

import os

from nbtasks.board.store.database import Database
from nbtasks.core.errors import InvalidInput


def lease_seconds() -> float:
    given = os.environ.get("NBTASKS_LEASE_SECONDS") or "30"
    if not given.replace(".", "", 1).isdecimal() or not float(given):
        raise InvalidInput(f"NBTASKS_LEASE_SECONDS is {given!r}. Set it to a positive number.")
    return float(given)


class LeaseQueries(Database):
    # Whether a lease that ran out ends a claim even if its process is seen to live.
    trusts_only_leases = False
    # No lease counts as expired before this time.
    leases_resume_at = 0.0

    def leases(self) -> dict[str, float]:
        """When each process's lease expires."""
        return dict(self._sql("SELECT holder, expires FROM nbtasks_leases"))

    def renew_lease(self, holder: str, seconds: float) -> None:
        self._sql(
            "INSERT INTO nbtasks_leases VALUES (?, ?) "
            "ON CONFLICT (holder) DO UPDATE SET expires = excluded.expires",
            (holder, self.now().timestamp() + seconds),
        )

    def drop_lease(self, holder: str) -> None:
        self._sql("DELETE FROM nbtasks_leases WHERE holder = ?", (holder,))

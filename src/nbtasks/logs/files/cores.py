"""How many cores this process may keep busy. A container sees all of its host's."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """How many cores this process may keep busy. A container sees all of its host's."""
    allowed = getattr(os, "sched_getaffinity", None)
    cores = len(allowed(0)) if allowed else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of our control groups and of those above them."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 of control groups names no controller.
        names = ("cpu/{}/cpu.cfs_quota_us", "cpu/{}/cpu.cfs_period_us")
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            found = (name.format(folder) for name in names) if controllers else [folder / "cpu.max"]
            # No limit is spelled `max` or -1.
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((root / "sys/fs/cgroup" / file).read_text() for file in found)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    yield quota / period

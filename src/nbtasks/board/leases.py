"""The thread that renews this process's lease, for as long as it holds any task."""

from __future__ import annotations

import threading
import time

from nbtasks.board import holds
from nbtasks.board.engine import Engine
from nbtasks.board.store.base import Store
from nbtasks.core.errors import NbtasksError


def keep_renewed(engine: Engine) -> None:
    """Call after taking a hold."""
    if engine.file is None:
        return

    def start(_: object) -> None:
        if engine.keeper is None:
            keeper = threading.Thread(
                target=_keep, args=(engine,), name="nbtasks-lease", daemon=True
            )
            keeper.start()
            engine.keeper = keeper

    if engine.keeper is None:
        engine.read(start, quiet=True)


def _keep(engine: Engine) -> None:
    def still_needed(store: Store) -> bool:
        # Decided under the engine's lock, so that no new hold can slip in unseen.
        if not store.has_holds(holds.this_process()):
            engine.keeper = None
        return engine.keeper is threading.current_thread()

    interval = holds.lease_seconds() / 4
    renewed_at = time.monotonic()
    while engine.keeper in (None, threading.current_thread()):
        time.sleep(min(interval, 0.5))
        try:
            if not engine.read(still_needed, quiet=True):
                return
            if time.monotonic() - renewed_at >= interval:
                engine.maintain(holds.renew)
                renewed_at = time.monotonic()
        except NbtasksError:
            time.sleep(interval)  # The store may come back; the owner's next call reports it.

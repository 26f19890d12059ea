"""The private log of one run. `logs/formats/supervised.py` reads it."""

import json
import os
import time
import warnings
from collections.abc import Mapping
from typing import Any

from nbtasks.board.access import Access
from nbtasks.board.claims import Claim, current_item
from nbtasks.board.ledger import ledger_of
from nbtasks.board.location import STATE_FOLDER
from nbtasks.board.store.places import make_state_folder
from nbtasks.core import __version__
from nbtasks.core.errors import NbtasksError, NbtasksWarning
from nbtasks.core.forks import fork_safe_lock
from nbtasks.core.task import Status, Task

FORMAT_VERSION = 1


class AgentLog:
    """Made at the first record. A log that cannot be written warns once, and stops no agent."""

    def __init__(self, access: Access) -> None:
        self.session_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"
        self.transcript: dict[Any, Any] = {}
        self.access = access
        self._lock = fork_safe_lock()
        self._path: str | None = None
        self._has_warned = False
        self._claim: Claim | None = None

    def work_on(self, claim: Claim | None) -> None:
        """Say which task the records that follow belong to."""
        with self._lock:
            earlier, self._claim = self._claim, claim
            if earlier and earlier is not claim:
                self.task(earlier.task)
            if claim and claim is not earlier:
                self.task(claim.task, is_held=True)
                claim.on_end[self] = self.task

    def task(self, task: Task, *, is_held: bool = False) -> None:
        """The task as it was taken, added or left."""
        if not is_held and self._claim and self._claim.task.id == task.id:
            self._claim = None
        self.write(
            "task",
            id=task.id,
            subject=task.subject,
            description=task.description,
            status=Status.PENDING if task.interrupted else task.status,
            result=task.result,
            held=is_held,
            item=current_item.get() is not None,
        )

    def write(self, kind: str, **fields: object) -> None:
        try:
            with self._lock:
                self._path = self._path or self._begin()
                self._append(self._path, kind, fields)
        except (OSError, NbtasksError) as error:
            if not self._has_warned:
                self._has_warned = True
                message = f"The agent's log will have gaps, as it could not be written: {error}"
                warnings.warn(message, NbtasksWarning, stacklevel=2)

    def _begin(self) -> str:
        access, name = self.access, f"{self.session_id}.jsonl"
        location = access.engine.location
        if location.folder:
            make_state_folder(location)
            os.makedirs(location.state("logs"), 0o700, exist_ok=True)
            listed = os.path.join(STATE_FOLDER, "logs", name)  # So that it moves with the project.
        else:
            listed = os.path.join(access.engine.make_jobs_folder(), name)
        ledger_of(access.engine).add_log(self.session_id, listed, "nbtasks")
        header = {
            "board": access.read(lambda store: store.head().board),
            "plan": access.plan,
            "actor": access.actor,
            "cwd": location.folder,
            "version": __version__,
        }
        path = os.path.join(location.folder or "", listed)
        self._append(path, "session", header)
        return path

    def _append(self, path: str, kind: str, fields: Mapping[str, object]) -> None:
        head = {"nbtasks_log": FORMAT_VERSION, "session": self.session_id, "type": kind}
        line = json.dumps({**head, "time": time.time(), **fields}) + "\n"
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line.encode())

"""A plan on a board, as one actor uses it through one door."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from nbtasks.board.engine import Engine
from nbtasks.board.lookup import TaskRef, find, quoted
from nbtasks.board.record import Record
from nbtasks.board.steering import CLAUDE_CODE
from nbtasks.board.store.base import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Conflict
from nbtasks.core.task import Task
from nbtasks.core.text import one_line

T = TypeVar("T")


def default_actor() -> str:
    environment = os.environ
    if environment.get("CLAUDECODE"):  # Set for the commands that Claude Code runs.
        return CLAUDE_CODE
    names = ("NBTASKS_ACTOR", "JUPYTERHUB_USER", "USER", "LOGNAME", "USERNAME")
    users = (environment.get(name) for name in names)
    return one_line(next(filter(None, users), "user"), 100)


class Scope(NamedTuple):
    """`via` names the door: python, cli, magic, panel, tools, hook, file or engine.

    `seen` is a task's id with the status that a person saw; if that has changed, writes are
    refused. `quiet` keeps warnings for a later caller, as a background thread must.
    """

    engine: Engine
    plan: str
    actor: str
    via: str = "python"
    language: str | None = None
    seen: tuple[str, str] | None = None
    quiet: bool = False

    def read(self, query: Callable[[Store], T]) -> T:
        return self.engine.read(query, quiet=self.quiet)

    def write(self, change: Callable[[Transaction], T]) -> T:
        def as_actor(tx: Transaction) -> T:
            if self.seen:
                task = find(tx.store, self.plan, Task(self.seen[0], ""), deleted=True).task
                if task.status != self.seen[1]:
                    now = task.status.replace("_", " ")
                    raise Conflict(f"Task {quoted(task)} has changed: it is {now} now. Look again.")
            tx.act_as(self.actor, self.via)
            return change(tx)

        return self.engine.write(as_actor, self.language, quiet=self.quiet)

    def change(
        self, ref: TaskRef, how: Callable[[Transaction, Record], Record], *, deleted: bool = False
    ) -> Task:
        """Find one task, change it, and return it."""
        return self.write(lambda tx: how(tx, find(tx.store, self.plan, ref, deleted=deleted))).task

"""How an interface reads and changes a board: one plan, as one author."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from nbtasks.board.author import (
    CLAIM_VARIABLE,
    ROLE_OF_INTERFACE,
    Author,
    calling_agent,
    default_actor,
)
from nbtasks.board.engine import Engine
from nbtasks.board.lookup import TaskRef, find, is_known, quoted
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Conflict
from nbtasks.core.events import Role
from nbtasks.core.task import Task

T = TypeVar("T")


class Access(NamedTuple):
    """`via` names the interface: python, cli, magic, panel, tools or hook.

    `seen` is a task's id with the status that a person saw; if that has changed, writes are
    refused. `quiet` keeps warnings for a later caller, as a background thread must. `role` counts
    only at the interfaces that have none of their own.
    """

    engine: Engine
    plan: str
    actor: str
    via: str = "python"
    language: str | None = None
    seen: tuple[str, str] | None = None
    quiet: bool = False
    role: Role = Role.PERSON
    # A person who answers from elsewhere lets no command run on this machine.
    is_remote: bool = False

    @property
    def author(self) -> Author:
        if self.via in ROLE_OF_INTERFACE:
            return Author(ROLE_OF_INTERFACE[self.via], self.actor, self.via)
        if agent := calling_agent.get():
            return agent._replace(via=self.via)
        token = os.environ.get(CLAIM_VARIABLE) if self.role == Role.AGENT else None
        return Author(self.role, self.actor, self.via, token or None)

    def through(self, via: str) -> "Access":
        """The same plan through another interface. Panel clicks use the person's own name."""
        actor = default_actor(Role.PERSON) if via == "panel" else self.actor
        return self._replace(via=via, actor=actor)

    def read(self, query: Callable[[Store], T]) -> T:
        return self.engine.read(query, quiet=self.quiet)

    def write(self, change: Callable[[Transaction], T], author: Author | None = None) -> T:
        def as_author(tx: Transaction) -> T:
            if self.seen:
                task = find(tx.store, self.plan, Task(self.seen[0], ""), deleted=True).task
                if task.status != self.seen[1]:
                    now = task.status.replace("_", " ")
                    message = f"Task {quoted(task)} has changed: it is {now} now. Look again."
                    raise Conflict(message, code="changed")
            return change(tx.by(author or self.author))

        return self.engine.write(as_author, self.language, quiet=self.quiet)

    def change(
        self, ref: TaskRef, how: Callable[[Transaction, Record], Record], *, deleted: bool = False
    ) -> Task:
        """Find one task, change it, and return it."""
        return self.write(lambda tx: how(tx, find(tx.store, self.plan, ref, deleted=deleted))).task

    def first_known(self, names: Iterable[str]) -> str | None:
        """For typed commands, where nothing marks the end of a task's name."""
        given = list(names)
        return self.read(
            lambda store: next((n for n in given if is_known(store, self.plan, n)), None)
        )

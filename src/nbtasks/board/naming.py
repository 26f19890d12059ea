"""For typed commands, where nothing marks the end of a task's name."""

from __future__ import annotations

from collections.abc import Iterable

from nbtasks.board.scope import Scope
from nbtasks.board.store.base import Store
from nbtasks.core.text import storable


def first_known(scope: Scope, names: Iterable[str]) -> str | None:
    """The first of these that is an id on the board or a subject in the plan."""

    def is_known(store: Store, name: str) -> bool:
        named = (record.task.subject for record in store.ever_named(scope.plan, name))
        return store.get(name) is not None or name in named

    cleaned = [(name, storable(name).strip()) for name in names]
    return scope.read(
        lambda store: next((name for name, text in cleaned if is_known(store, text)), None)
    )

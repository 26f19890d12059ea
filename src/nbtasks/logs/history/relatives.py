"""Group the sessions that must be read together: a fork and its parent, or users of one list."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from nbtasks.logs.history.merge import rows_of
from nbtasks.logs.history.sharing import (
    NamedFolders,
    SharedLists,
    folder_name,
    join_folders,
    teams_of,
)
from nbtasks.logs.rows import TASK_FILES, Part


def related_sessions(parts: Callable[[], Iterator[Part]], told: SharedLists) -> list[list[str]]:
    """Groups of session ids. `parts` is gone through twice, and only ids are kept of it."""
    groups = _Groups()
    openings: dict[str, str] = {}
    files = []
    sessions: dict[str, None] = {}
    for part in parts():
        sessions[part.session] = None
        if part.source == TASK_FILES and "archived" not in part.memo:
            files.append(part)
            continue
        # A fork opens with copies, so its first rows are also somewhere in its parent.
        for rows in (part.prompts, part.replies):
            if rows:
                openings.setdefault(rows[0].id, part.session)
        for name in (part.list_name, *teams_of(part)):
            groups.join(part.session, name and folder_name(name))
        groups.join(part.session, part.memo.get("client_session"))
    for name, members in told.items():
        for member in members:
            groups.join(member, folder_name(name))
    folders = NamedFolders(join_folders(files))
    for part in parts():
        groups.join(part.session, folders.used_by(part))
        for shared in openings.keys() & {row.id for row in rows_of(part)}:
            groups.join(part.session, openings[shared])
    found: dict[str, list[str]] = {}
    for session in sessions:
        found.setdefault(groups.root(session), []).append(session)
    return list(found.values())


class _Groups:
    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def root(self, name: str) -> str:
        while name in self._parents:
            parent = self._parents[name]
            self._parents[name] = self._parents.get(parent, parent)
            name = parent
        return name

    def join(self, name: str, other: str | None) -> None:
        if other and self.root(name) != self.root(other):
            self._parents[self.root(name)] = self.root(other)

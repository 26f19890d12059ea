"""Work out which sessions shared a task list, and give each list its task files."""

import re
import zlib
from collections.abc import Mapping, Sequence

from nbtasks.core import tool_values
from nbtasks.logs.history.merge import is_folder, last_at
from nbtasks.logs.rows import TASK_FILES, TICK, MarkRow, Part, pack

SharedLists = Mapping[str, Sequence[str]]

_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_list_name(folder: str) -> bool:
    """Whether a task folder is named by a person or a team, and not after a session."""
    return _SESSION_ID.fullmatch(folder) is None


def folder_name(list_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", list_name)


def join_folders(files: list[Part]) -> dict[str, Part]:
    """One part for each task folder, whose only mark has all its tasks."""
    folders: dict[str, Part] = {}
    for file in files:
        folder = folders.setdefault(file.session, file)
        if folder is not file:
            folder.marks[0].data += file.marks[0].data
    return folders


def share_lists(sessions: list[Part], files: list[Part], given_lists: SharedLists) -> list[Part]:
    """Name each session's shared list. A task folder that no session used becomes a session."""
    folders = join_folders(files)
    by_id = {session.session: session for session in sessions}
    for name, members in given_lists.items():
        for member in filter(None, map(by_id.get, members)):
            member.list_name = name
    named = NamedFolders({name: part for name, part in folders.items() if name not in by_id})
    users: dict[str, list[Part]] = {}
    for session in sessions if folders else ():
        teams = teams_of(session)
        if session.list_name is None and session.session not in folders and not teams:
            session.list_name = named.used_by(session)
        for name in (folder_name(session.list_name or session.session), *teams):
            users.setdefault(name, []).append(session)
    for name, folder in folders.items():
        shown = {"name": name, "tasks": folder.marks[0].data}
        last = max(users.get(name) or [by_id.get(name, folder)], key=last_at)
        mark_id = f"{name}-{zlib.crc32(pack(shown))}"
        marks = [mark for mark in last.marks if last is not folder and mark.id != mark_id]
        last.marks = marks
        marks.append(MarkRow(mark_id, "files", last_at(last) + TICK, None, shown))
        if last is folder and shown["tasks"]:
            by_id[name] = folder
    return list(by_id.values())


def teams_of(session: Part) -> list[str]:
    results = (call.result for call in session.calls if call.tool == "TeamCreate")
    names = (tool_values.as_object(result).get("team_name") for result in results)
    return [folder_name(name) for name in names if isinstance(name, str)]


def task_keys(part: Part) -> set[tuple[str | None, str]]:
    """What `NamedFolders` matches: the tasks that a named folder holds, or that a session saw."""
    if not is_folder(part):
        return {key for keys in _tasks_seen(part).values() for key in keys}
    tasks = part.marks[0].data if is_list_name(part.session) else ()
    return {key for task in tasks for key in _keys(tool_values.as_id(task.get("id")), task)}


class NamedFolders:
    """No log names its shared list, but a folder's tasks tell which sessions made or saw them."""

    def __init__(self, folders: Mapping[str, Part]) -> None:
        self._holders: dict[tuple[str | None, str], set[str]] = {}
        for name, folder in folders.items():
            for key in task_keys(folder):
                self._holders.setdefault(key, set()).add(name)

    def used_by(self, session: Part) -> str | None:
        if not self._holders or session.source == TASK_FILES:
            return None
        votes: dict[str, int] = {}
        seen = _tasks_seen(session)
        for task_id, keys in seen.items():
            for name in set().union(*(self._holders.get(key, ()) for key in keys)):
                votes[name] = votes.get(name, 0) + bool(task_id)
        best = max(sorted(votes), key=votes.__getitem__, default=None)
        return best if best and 2 * votes[best] > len(seen) else None


def _tasks_seen(session: Part) -> dict[str, list[tuple[str | None, str]]]:
    """The tasks whose text the session wrote or read, and did not delete."""
    seen: dict[str, list[tuple[str | None, str]]] = {}
    for call in session.calls:
        if call.given is None or call.is_error is not False:
            continue
        shown = []
        if call.tool == "TaskCreate" and (made := tool_values.read_create(call.given, call.result)):
            shown = [{**made[1], "id": made[0]}]
        elif call.tool == "TaskUpdate" and (
            new := tool_values.read_update(call.given, call.result)
        ):
            shown = [{**new[1], "id": new[0]}]
        elif call.tool == "TaskList":
            shown = tool_values.read_task_list(call.result, {}) or []
        elif call.tool == "TaskGet":
            shown = tool_values.read_task(call.result, {})
        for task in shown:
            task_id = tool_values.as_id(task.get("id")) or ""
            if task.get("status") == "deleted":
                seen.pop(task_id, None)
            elif keys := _keys(task_id, task):
                seen.setdefault(task_id, []).extend(keys)
    return seen


def _keys(task_id: str | None, task: tool_values.Fields) -> list[tuple[str | None, str]]:
    texts = (task.get("subject"), task.get("description"))
    return [(task_id, text) for text in texts if text and isinstance(text, str)]

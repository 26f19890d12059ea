"""Join all that the files say about each session, counting nothing twice, and name its list."""

import os
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from math import inf
from operator import attrgetter
from typing import Any

from nbtasks.core import tool_values
from nbtasks.logs.formats.copilot_cli import with_stored_usage
from nbtasks.logs.history.traces import assembled
from nbtasks.logs.rows import (
    ABBADO,
    HOOKS,
    SESSION_LOG,
    STREAM,
    TASK_FILES,
    TICK,
    UNNUMBERED,
    UNTIMED,
    CallRow,
    MarkRow,
    NoteRow,
    Part,
    PromptRow,
    ReplyRow,
    pack,
)
from nbtasks.meter.prices import RATES

# Ids this long are random. Shorter ones may be counters, and need an equal time to be the same.
_UNIQUE_ID_LENGTH = 20
# Files with no times follow one another in the order given, this far apart.
_UNTIMED_FILE_GAP = 100.0
_AT, _TOKENS = attrgetter("at"), attrgetter(*RATES)
_ACTION = attrgetter("tool", "summary", "exit_code")
_FIRST_KNOWN = (
    "cwd",
    "title",
    "list_name",
    "agent",
    "client_version",
    "branch",
    "parent",
    "launcher",
)
_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

Row = CallRow | ReplyRow | PromptRow | MarkRow | NoteRow
SharedLists = Mapping[str, Sequence[str]]
_TaskKey = tuple[str | None, str]  # A task's id, and its subject or description.


def merge_sessions(files: Iterable[list[Part]], shared_lists: SharedLists) -> list[Part]:
    """One part for each session. The parts given are changed in place."""
    found: dict[str, list[Part]] = {}
    folders: dict[str, Part] = {}  # The only mark of each has all its tasks.
    untimed_files = 0
    for parts in assembled(files):
        untimed = [part for part in parts if part.source != TASK_FILES and _is_untimed(part)]
        for part in untimed if untimed_files else ():
            _move(part, (untimed_files * _UNTIMED_FILE_GAP).__add__)
        untimed_files += bool(untimed)
        for part in parts:
            if not is_folder(part):
                found.setdefault(part.session, []).append(part)
            elif (folder := folders.setdefault(part.session, part)) is not part:
                folder.marks[0].data += part.marks[0].data
    for name, parts in list(found.items()):
        client = parts[0].client_session  # An Abbado run, whose own logs may be here too.
        if client and client in found and client != name:
            found[client] += found.pop(name)
    sessions = [_merge(name, with_stored_usage(parts)) for name, parts in found.items()]
    _name_launchers(sessions)
    _drop_copies([session for session in sessions if session.source == SESSION_LOG])
    return _share_lists(list(filter(_settle, sessions)), folders, shared_lists)


def is_folder(part: Part) -> bool:
    return part.source == TASK_FILES and not part.origin.is_archived


def copy_keys(part: Part) -> list[bytes]:
    """A key for each row. Copies of a row have the same key."""
    keys = [r.id if len(r.id) >= _UNIQUE_ID_LENGTH else f"{r.id} {r.time}" for r in rows_of(part)]
    keys += [span.response for span in part.spans if span.response]
    return [] if is_folder(part) else list(map(str.encode, keys))


def rows_of(part: Part) -> Iterator[Row]:
    return chain(part.prompts, part.replies, part.calls, part.marks)


def _last_at(part: Part) -> float:
    ends = [call.end_at for call in part.calls if call.end_at]
    return max([*ends, *map(_AT, rows_of(part))], default=0.0)


def _is_untimed(part: Part) -> bool:
    lists = (part.calls, part.replies, part.prompts, part.marks)
    return any(lists) and all(rows[-1].at < UNTIMED for rows in lists if rows)


def _merge(name: str, parts: list[Part]) -> Part:
    if any(part.replies and part.source < HOOKS and not part.is_secondhand for part in parts):
        parts = [part for part in parts if not part.is_secondhand]  # Their rows have other ids.
    outdated = [id(old) for old in parts if is_version_1(old) and _drop_reread(old, parts)]
    parts.sort(key=lambda part: (part.source, id(part) in outdated, _precedence(name, part)))
    session = parts[0]
    session.session = name
    if len(parts) > 1:
        calls = {call.id: call for call in session.calls}
        replies = {reply.id: reply for reply in session.replies}
        for part in parts[1:]:
            _absorb(session, part, calls, replies)
        for rows in (session.calls, session.replies, session.prompts, session.marks, session.notes):
            rows.sort(key=_AT)
    return session


def is_version_1(part: Part) -> bool:
    """Whether release 1.0 decoded it, for an archive."""
    return part.origin.is_archived and not part.format


def _drop_reread(old: Part, parts: list[Part]) -> bool:
    """Drop the rows whose lines were read again, and say if those include the main agent's.

    Release 1.0 made other rows of the same lines, so ids alone would count some twice.
    """
    reread: set[str | None] = set()
    for new in parts:
        if new.source != old.source or is_version_1(new):
            continue
        agents = {row.agent for row in new.calls} | {row.agent for row in new.replies}
        first, last = min([new.opened or inf, *map(_AT, rows_of(new))]), _last_at(new)
        old.calls = [r for r in old.calls if not (r.agent in agents and first <= r.at <= last)]
        old.replies = [r for r in old.replies if not (r.agent in agents and first <= r.at <= last)]
        old.prompts = [r for r in old.prompts if not (None in agents and first <= r.at <= last)]
        reread |= agents
    return None in reread


def _precedence(name: str, part: Part) -> tuple[int, ...]:
    """The first part sets the order and the path. Results order tasks better than calls do."""
    is_other_file = os.path.basename(part.path).partition(".")[0] != name
    is_side = is_other_file and (not part.prompts or not (part.calls or part.replies))
    return not part.has_results, is_side, is_other_file, part.origin.is_archived, not part.calls


def _absorb(
    session: Part, part: Part, calls: dict[str, CallRow], replies: dict[str, ReplyRow]
) -> None:
    if part.source >= HOOKS and session.source < HOOKS and session.calls:
        part.calls = [call for call in part.calls if not call.id.startswith(UNNUMBERED)]
    if _is_untimed(part) or _is_untimed(session):
        _move(part, _aligned(session, part, calls))
    if part.source == STREAM:
        _name_agents(part, calls)
    for rows in (part.calls, part.replies, part.prompts, part.notes):
        for row in rows if part.path != session.path else ():
            row.path = row.path or part.path
    if part.agent == "opencode":
        _pair_by_time(part, calls)
    for call in part.calls:
        known = calls.setdefault(call.id, call)
        if known is call:
            session.calls.append(call)
        else:
            _complete(known, call, part.source)
    # A prompt's remainder would count again what the transcript has reply by reply.
    has_whole_replies = session.source < STREAM and bool(session.replies)
    for reply in part.replies:
        if reply.is_rest and has_whole_replies:
            continue
        same = replies.setdefault(reply.id, reply)
        if same is reply:
            session.replies.append(reply)
        else:
            _keep_largest(same, reply)
    _absorb_prompts(session, part)
    # Each kind of source names notes in its own way, so a second adds only missing kinds.
    known_kinds = {note.kind for note in session.notes} if part.source != session.source else set()
    session.notes += [note for note in part.notes if note.kind not in known_kinds]
    marks = {mark.id for mark in session.marks} if part.marks else ()
    session.marks += [mark for mark in part.marks if mark.id not in marks]
    for name in _FIRST_KNOWN:
        setattr(session, name, getattr(session, name) or getattr(part, name))
    session.waits = sorted({*session.waits, *part.waits})
    session.is_partial |= part.is_partial
    session.subagents += [name for name in part.subagents if name not in session.subagents]
    for model, bill in part.bills.items():  # Each is a running total.
        if model not in session.bills or session.bills[model].cost < bill.cost:
            session.bills[model] = bill
    session.opened = min(filter(None, (session.opened, part.opened)), default=None)
    session.has_results |= part.has_results


def _pair_by_time(part: Part, known: dict[str, CallRow]) -> None:
    """OpenCode 2 copies the calls of version 1 with their times and order, but not their ids."""
    own = {call.id for call in part.calls}
    others: dict[float | None, list[CallRow]] = {}
    for call in known.values():
        if call.time and call.id not in own:
            others.setdefault(call.time, []).append(call)
    for call in part.calls:
        if call.id not in known and others.get(call.time):
            known[call.id] = others[call.time].pop(0)


def _absorb_prompts(session: Part, part: Part) -> None:
    if not part.prompts:
        return
    # Each kind of source names prompts in its own way, so only one kind supplies them.
    offered = _prompt_source(part)
    if _prompt_source(session) == offered:
        known = {prompt.id for prompt in session.prompts}
        session.prompts += [prompt for prompt in part.prompts if prompt.id not in known]
    elif not session.prompts or (
        not any(p.text for p in session.prompts) and any(p.text for p in part.prompts)
    ):
        session.prompts, session.origin.prompt_source = part.prompts, offered


def _prompt_source(part: Part) -> int:
    return part.source if part.origin.prompt_source is None else part.origin.prompt_source


def _complete(known: CallRow, other: CallRow, source: int) -> None:
    if not known.tool:
        known.tool, known.summary, known.given = other.tool, other.summary, other.given
        known.reply_at, known.at, known.time = other.reply_at, other.at, other.time
        known.files, known.trusted, known.kind = other.files, other.trusted, other.kind
        known.agent_type = other.agent_type
        known.end_path = known.end_path or known.path
        known.line, known.path, known.is_baseline = other.line, other.path, other.is_baseline
    if other.end_at is not None:
        # A hook sees what really ran, and sees it even if the client dies before writing it down.
        hook_saw_it = source == HOOKS and other.is_error is False and other.given is not None
        if known.end_at is None or (hook_saw_it and known.is_error):
            known.end_at, known.is_error = max(other.end_at, known.at + TICK), other.is_error
            known.result, known.test, known.job = other.result, other.test, other.job
            known.outcome, known.exit_code = other.outcome, other.exit_code
            known.failed_tests = other.failed_tests
            known.end_line, known.end_path = other.end_line, other.end_path or other.path
        elif known.outcome == "failed" and other.outcome in ("refused", "cancelled"):
            known.outcome = other.outcome
        if hook_saw_it and (isinstance(other.result, dict) or known.result is None):
            known.given, known.result = other.given or known.given, other.result
        known.end_time = known.end_time or other.end_time
    known.time, known.link = known.time or other.time, known.link or other.link


def _keep_largest(reply: ReplyRow, other: ReplyRow) -> None:
    if _TOKENS(reply) != _TOKENS(other):
        if other.output > reply.output:
            reply.is_partial = other.is_partial
        for name, tokens in zip(RATES, map(max, _TOKENS(reply), _TOKENS(other)), strict=True):
            setattr(reply, name, tokens)
    reply.searches = max(reply.searches, other.searches)
    reply.is_fast, reply.tier = reply.is_fast or other.is_fast, reply.tier or other.tier
    reply.is_regional |= other.is_regional


def _aligned(session: Part, part: Part, calls: dict[str, CallRow]) -> Callable[[float], float]:
    """Map a part's order onto the session's, by the calls that both have."""
    pairs = []
    for call in part.calls:
        if known := calls.get(call.id):
            if call.end_at and known.end_at:
                pairs.append((call.end_at, known.end_at))
            if call.at != call.end_at:
                pairs.append((call.at, known.at))
    if not pairs:
        shift = _last_at(session) + TICK - min(map(_AT, rows_of(part)), default=0.0)
        return shift.__add__
    pairs.sort()
    theirs, ours = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    for place in range(1, len(ours)):
        ours[place] = max(ours[place], ours[place - 1])

    def convert(at: float) -> float:
        place = bisect_right(theirs, at)
        if place in (0, len(theirs)):
            nearest = min(place, len(theirs) - 1)
            return ours[nearest] + at - theirs[nearest]
        share = (at - theirs[place - 1]) / (theirs[place] - theirs[place - 1])
        return ours[place - 1] + share * (ours[place] - ours[place - 1])

    return convert


def _move(part: Part, convert: Callable[[float], float]) -> None:
    for row in (*rows_of(part), *part.notes):
        row.at = convert(row.at)
    for call in part.calls:
        call.reply_at = convert(call.reply_at)
        call.end_at = call.end_at and convert(call.end_at)


def _name_agents(part: Part, known: dict[str, CallRow]) -> None:
    """A stream knows a subagent by the call that launched it. That call's result has its id."""
    names = {call.id: call.link for call in (*part.calls, *known.values()) if call.link}
    rows: list[CallRow | ReplyRow | NoteRow] = [*part.calls, *part.replies, *part.notes]
    for row in rows if names else ():
        row.agent = names.get(row.agent or "", row.agent)


def _name_launchers(sessions: list[Part]) -> None:
    by_name = {session.session: session for session in sessions}
    for session in sessions:
        for name in session.subagents:
            if subagent := by_name.get(name):
                subagent.launcher = subagent.launcher or session.session
            else:
                session.is_partial = True


def _drop_copies(sessions: list[Part]) -> None:
    """An unmarked fork repeats its parent's rows. They stay with the older session."""
    if len(sessions) < 2:
        return
    replies: dict[str, ReplyRow] = {}
    by_kind: list[dict[str, Row]] = [{}, {}, {}, {}]  # Two kinds of row may share an id.
    ranked = sorted(
        sessions, key=lambda s: (s.opened or 0, s.replies[-1].at if s.replies else 0, s.session)
    )
    for session in ranked:
        own_replies = {reply.id: reply for reply in session.replies}
        if not replies.keys().isdisjoint(own_replies):
            for reply_id in replies.keys() & own_replies.keys():
                if _is_copy(own_replies[reply_id], replies[reply_id]):
                    _keep_largest(replies[reply_id], own_replies.pop(reply_id))
            session.replies = list(own_replies.values())
        replies.update(own_replies)
        kinds: list[list[Any]] = [session.calls, session.prompts, session.marks, session.notes]
        for rows, others in zip(kinds, by_kind, strict=True):
            own: dict[str, Row] = {row.id: row for row in rows}
            if not others.keys().isdisjoint(own):
                is_fork = bool(session.parent or session.launcher)
                own = {k: r for k, r in own.items() if not _is_copy(r, others.get(k), is_fork)}
            if len(own) < len(rows):
                rows[:] = [row for row in rows if own.pop(row.id, None)]
                own = {row.id: row for row in rows}
            others.update(own)


def _is_copy(row: Row, known: Row | None, is_fork: bool = False) -> bool:
    if known is None:
        return False
    if len(row.id) >= _UNIQUE_ID_LENGTH or row.time == known.time:
        return True
    # Codex stamps what a fork inherits with the fork's time, so a call is known by what it did.
    is_call = isinstance(row, CallRow) and isinstance(known, CallRow)
    return is_fork and is_call and _ACTION(row) == _ACTION(known)


def _settle(session: Part) -> bool:
    """Finish a merged session. False if nothing happened in it."""
    if session.source == STREAM:
        _name_agents(session, {})
    prompts = list({prompt.id: prompt for prompt in reversed(session.prompts)}.values())
    prompts.sort(key=_AT)
    if any(prompt.is_command for prompt in prompts):
        work = sorted(map(_AT, (*session.replies, *session.calls)))
        done = [bisect_right(work, prompt.at) for prompt in prompts] + [len(work)]
        prompts = [p for n, p in enumerate(prompts) if not p.is_command or done[n + 1] > done[n]]
    session.prompts = prompts
    first: dict[str, NoteRow] = {}
    session.notes = [note for note in session.notes if first.setdefault(note.id, note) is note]
    # Hooks, streams and warm-up agents also name sessions that never began.
    is_real = session.source == ABBADO or session.began or session.origin.is_archived
    return bool(prompts or session.replies or session.calls or session.marks or is_real)


def is_list_name(folder: str) -> bool:
    """Whether a task folder is named by a person or a team, and not after a session."""
    return _SESSION_ID.fullmatch(folder) is None


def folder_name(list_name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", list_name)


def _share_lists(sessions: list[Part], folders: dict[str, Part], given: SharedLists) -> list[Part]:
    """Name each session's shared list. A task folder that no session used becomes a session."""
    by_id = {session.session: session for session in sessions}
    for name, members in given.items():
        for member in filter(None, map(by_id.get, members)):
            member.list_name = name
    holders: dict[_TaskKey, set[str]] = {}
    for name in folders.keys() - by_id.keys():
        for key in task_keys(folders[name]):
            holders.setdefault(key, set()).add(name)
    users: dict[str, list[Part]] = {}
    for session in sessions if folders else ():
        teams = teams_of(session)
        if session.list_name is None and session.session not in folders and not teams:
            session.list_name = _folder_used_by(session, holders)
        for name in (folder_name(session.list_name or session.session), *teams):
            users.setdefault(name, []).append(session)
    for name, folder in folders.items():
        shown = {"name": name, "tasks": folder.marks[0].data}
        last = max(users.get(name) or [by_id.get(name, folder)], key=_last_at)
        mark_id = f"{name}-{zlib.crc32(pack(shown))}"
        marks = [mark for mark in last.marks if last is not folder and mark.id != mark_id]
        last.marks = marks
        marks.append(MarkRow(mark_id, "files", _last_at(last) + TICK, None, shown))
        if last is folder and shown["tasks"]:
            by_id[name] = folder
    return list(by_id.values())


def teams_of(session: Part) -> list[str]:
    results = (call.result for call in session.calls if call.tool == "TeamCreate")
    names = (tool_values.as_object(result).get("team_name") for result in results)
    return [folder_name(name) for name in names if isinstance(name, str)]


def task_keys(part: Part) -> set[_TaskKey]:
    """The tasks that a named folder holds, or that a session saw."""
    if not is_folder(part):
        return {key for keys in _tasks_seen(part).values() for key in keys}
    tasks = part.marks[0].data if is_list_name(part.session) else ()
    return {key for task in tasks for key in _keys_of_task(tool_values.as_id(task.get("id")), task)}


def _folder_used_by(session: Part, holders: dict[_TaskKey, set[str]]) -> str | None:
    """No log names its shared list, but a folder's tasks tell which sessions made or saw them."""
    if not holders or session.source == TASK_FILES:
        return None
    votes: dict[str, int] = {}
    seen = _tasks_seen(session)
    for task_id, keys in seen.items():
        for name in set().union(*(holders.get(key, ()) for key in keys)):
            votes[name] = votes.get(name, 0) + bool(task_id)
    best = max(sorted(votes), key=votes.__getitem__, default=None)
    return best if best and 2 * votes[best] > len(seen) else None


def _tasks_seen(session: Part) -> dict[str, list[_TaskKey]]:
    """The tasks whose text the session wrote or read, and did not delete."""
    seen: dict[str, list[_TaskKey]] = {}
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
            elif keys := _keys_of_task(task_id, task):
                seen.setdefault(task_id, []).extend(keys)
    return seen


def _keys_of_task(task_id: str | None, task: tool_values.Fields) -> list[_TaskKey]:
    texts = (task.get("subject"), task.get("description"))
    return [(task_id, text) for text in texts if text and isinstance(text, str)]

"""Hand a task to Claude Code as a job, with the arguments that a user gives for `claude`.

The job is a program of its own, `claude_code/delegated_run.py`, which talks to the client.
"""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nbtasks.board import limits, spending
from nbtasks.board.access import Access
from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.jobs import control
from nbtasks.board.jobs.changes import (
    has_unmerged_changes,
    path_of,
    paths_brought,
    places_of,
    relative_path,
    runs_awaited,
    task_at_work,
)
from nbtasks.board.jobs.files import Delegation, JobFiles, Order
from nbtasks.board.jobs.watch import JOB_VARIABLE, TASK_VARIABLE, latest_delegation
from nbtasks.board.location import Location, locate, nearest_project
from nbtasks.board.lookup import TaskRef, find, quoted
from nbtasks.board.record import Record
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksError, Refused
from nbtasks.core.events import Role
from nbtasks.core.task import Status, Task
from nbtasks.core.tool_values import as_object

_RUNNER = "nbtasks.claude_code.delegated_run"
WORKTREE = ("--worktree", "-w")
_SESSION_FLAGS = ("--resume", "-r", "--session-id", "--from-pr")
_SESSION_SWITCHES = ("--continue", "-c", "--fork-session")
# With these it runs no hooks, keeps no transcript to read costs from, or works out of our sight.
_UNSUPERVISED_FLAGS = (
    *("--bare", "--safe-mode", "--no-session-persistence", "--bg", "--background"),
    *("--cloud", "--remote", "--environment", "--teleport", "--desktop", "--tmux"),
)
_UNSUPERVISED_VARIABLES = (
    "CLAUDE_CODE_SIMPLE",
    "CLAUDE_CODE_SAFE_MODE",
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY",
)


def delegate(access: Access, task: TaskRef, arguments: Sequence[object]) -> Task:
    words, location = [_word(argument) for argument in arguments], access.engine.location
    if location.folder is None:
        raise InvalidInput("Claude Code cannot reach a ':memory:' board. Use a folder.")
    if access.author.role == Role.AGENT and os.environ.get(TASK_VARIABLE):
        raise Refused(
            "A delegated run may not start another, which would have permissions and a budget of "
            "its own. Do the work yourself, or ask a person.",
            code="people_only",
        )
    known = access.read(lambda store: find(store, access.plan, task))
    found = latest_delegation(known, access.engine.jobs_folder)
    run = _next_run(location, found[1] if found else None, words)
    shown = limits.checked_command(["claude", "-p", *run.arguments], "command")
    if _was_delegated(known, shown):
        return known.task
    client = shutil.which("claude")
    if client is None:
        raise NbtasksError(
            "There is no `claude` on the PATH. Install Claude Code, or add its folder to the PATH."
        )
    awaited = runs_awaited(access, known.task)
    unmerged = [other for other, its in awaited if _would_lack(location, run, other, its)]
    if run.worktree_name is not None:
        paths = (path for _, its in awaited for path in paths_brought(location, its))
        run = run._replace(merged_paths=sorted({*run.merged_paths, *paths}))
    order = control.new_order(access, [])
    files, folder = JobFiles(order.jobs_folder, order.session), path_of(location, run.checkout)

    def begin(tx: Transaction, order: Order) -> Record:
        record = find(tx.store, access.plan, known.task)
        if _was_delegated(record, shown):
            return record
        control.check_can_start(tx.store, record)
        _check_not_paused(tx.store, record.task)
        _check_place_is_free(tx.store, location, run)
        if unmerged:
            raise Conflict(
                f"It builds on task {quoted(unmerged[0])}, whose changes are not merged. Merge "
                "that task first, discard its worktree if you have taken what you need, or remove "
                "it as a blocker or subtask. Nothing was started."
            )
        # Whoever delegates decides that the task is to be done. The attempt is then an agent's.
        if record.task.status != Status.IN_PROGRESS:
            record = tx.set_status(record, Status.PENDING)
        _check_budget(tx.store, record.task, why_unsupervised(run.arguments, folder))
        files.write_delegation(run)
        # The job is added under the caller's name, so that no other agent may stop it.
        record = control.put_job(tx, record, order, shown)
        agent = tx.author._replace(role=Role.AGENT, actor=CLAUDE_CODE, token=record.token)
        return tx.by(agent).set_status(
            record, Status.IN_PROGRESS, attempt=True, token=order.session
        )

    python = [sys.executable, "-P", "-X", "utf8", "-m", _RUNNER]
    order = order._replace(
        command=[*python, order.jobs_folder, folder, os.path.abspath(client)],
        variables={
            TASK_VARIABLE: known.task.id,
            JOB_VARIABLE: order.session,
            "NBTASKS_BOARD": location.url or location.folder,
            "NBTASKS_ROLE": Role.AGENT,
            "NBTASKS_ACTOR": CLAUDE_CODE,
        },
    )
    return control.start(access, order, begin)


def _word(argument: object) -> str:
    if isinstance(argument, bool) or not isinstance(argument, str | os.PathLike | int | float):
        raise InvalidInput(
            f"An argument for claude must be text, not {type(argument).__name__}. Give each on "
            'its own: board.delegate(task, "--model", "opus").'
        )
    return str(argument)


def _next_run(location: Location, last: Delegation | None, words: list[str]) -> Delegation:
    """It goes on from the last run, unless that one's folder is gone or another is asked for."""
    # The board's project, or the caller's checkout of it, such as a git worktree.
    here = relative_path(location, nearest_project()) if locate(None) == location else os.curdir
    name = worktree_named(words)
    if last is None:
        return Delegation(words, here, name)
    chooses_session = words != last.arguments and words != without_session(words)
    words = words or last.arguments
    if name is None or (not name and last.worktree_name):
        name = last.worktree_name
    folder = path_of(location, last.worktree or last.checkout)
    if not os.path.isdir(folder):
        why = f"its folder {folder} is gone"
    elif name != last.worktree_name:
        why = "it is to work in another worktree"
    else:
        run = last._replace(arguments=words, afresh="")
        run = run._replace(session=None, told=()) if chooses_session else run
        return run._replace(base=None, merged="") if last.merged else run
    is_there = os.path.isdir(path_of(location, last.checkout))
    run = Delegation(words, last.checkout if is_there else here, name, afresh=why)
    if last.merged_paths and name == last.worktree_name:
        return run._replace(worktree=last.worktree, merged_paths=last.merged_paths)
    return run


def _would_lack(location: Location, run: Delegation, other: Task, its: Delegation) -> bool:
    """Whether the other task's run has left changes in a worktree that this run will not see."""
    if other.status == Status.DELETED or not its.worktree or its.worktree_name == run.worktree_name:
        return False
    return os.path.isdir(path_of(location, its.worktree)) and has_unmerged_changes(location, its)


def _was_delegated(record: Record, shown: str) -> bool:
    """Whether the same command has already run, so that running a cell again spends nothing."""
    if record.task.waiting == "review":
        return control.last_run_succeeded(record, shown)
    return control.has_run(record, shown)


def _check_not_paused(store: Store, task: Task) -> None:
    if supervision.is_all_paused(store):
        raise Conflict("All agents are paused. Resume all, then delegate again.")
    for above in store.ancestors(task):
        if above.status == Status.PAUSED:
            raise Conflict(f"Its parent {quoted(above)} is paused. Resume it, then delegate again.")


def _check_budget(store: Store, task: Task, obstacle: str | None) -> None:
    if spent := spending.first_spent(store, task):
        raise Conflict(
            f"Task {quoted(spent.task)} has spent its budget of {spent.budget}. "
            "Raise the budget, then delegate again."
        )
    if obstacle and (budgeted := spending.covering(store, task)):
        raise InvalidInput(
            f"Task {quoted(budgeted[0])} has a budget, which cannot be kept with "
            f"{obstacle}. Leave that out, or remove the budget. Nothing was started."
        )


def _check_place_is_free(store: Store, location: Location, run: Delegation) -> None:
    if other := task_at_work(store, location, places_of(run)):
        name = run.worktree_name
        place = f"worktree {name}" if name else path_of(location, run.checkout)
        raise Conflict(
            f"Claude Code is at work on task {quoted(other)} in {place}, and two runs there would "
            "overwrite each other. Wait for it, or give this one its own --worktree NAME."
        )


def pop_option(arguments: Sequence[str], *flags: str) -> tuple[str | None, list[str]]:
    """The option's last value, which is empty if it has none, and the other arguments."""
    value, others, words = None, [], list(arguments)
    while words:
        word = words.pop(0)
        is_short = re.match(r"-\w", word)
        name, attached = (word[:2], word[2:]) if is_short else word.partition("=")[::2]
        if name not in flags:
            others.append(word)
        elif word == name and words and not words[0].startswith("-"):
            value = words.pop(0)
        else:
            value = attached
    return value, others


def worktree_named(arguments: Sequence[str]) -> str | None:
    """The name of its folder. Empty if the client is to make one up, and None for no worktree."""
    name = pop_option(arguments, *WORKTREE)[0]
    return name and name.replace("/", "+")


def without_session(arguments: Sequence[str]) -> list[str]:
    """Without those that choose the session."""
    return [w for w in pop_option(arguments, *_SESSION_FLAGS)[1] if w not in _SESSION_SWITCHES]


def settings_files(arguments: Sequence[str], folder: str) -> list[Path]:
    """Those that the client loads when started in the folder. The last wins."""
    users = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()
    files = {
        "user": users / "settings.json",
        "project": Path(folder, ".claude", "settings.json"),
        "local": Path(folder, ".claude", "settings.local.json"),
    }
    sources = "" if "--restricted" in arguments else pop_option(arguments, "--setting-sources")[0]
    names = files if sources is None else [name.strip() for name in sources.split(",")]
    return [path for name, path in files.items() if name in names]


def why_unsupervised(arguments: Sequence[str], folder: str) -> str | None:
    """What would keep our hooks from metering and stopping the client, if anything."""
    for word in arguments:
        if (flag := word.partition("=")[0]) in _UNSUPERVISED_FLAGS:
            return flag
    found = {name: (value, "the environment") for name, value in os.environ.items()}
    for where, text in _settings(arguments, folder):
        with suppress(ValueError):  # The client ignores an invalid file too.
            values = as_object(json.loads(text))
            found |= {n: (v, where) for n, v in {**as_object(values.get("env")), **values}.items()}
    for name in ("disableAllHooks", *_UNSUPERVISED_VARIABLES):
        value, where = found.get(name, ("", ""))
        if str(value).strip().lower() in ("1", "true", "yes", "on"):
            return f"{name} in {where}"
    return None


def _settings(arguments: Sequence[str], folder: str) -> Iterator[tuple[str, bytes]]:
    given = pop_option(arguments, "--settings")[0] or ""
    for path in (*settings_files(arguments, folder), Path(folder, given)):
        with suppress(OSError):
            yield str(path), path.read_bytes()
    yield "--settings", os.fsencode(given)

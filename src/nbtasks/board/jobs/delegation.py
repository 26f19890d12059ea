"""Hand a task to Claude Code as a job, and show or merge what its runs changed.

The job is a program of its own, `claude_code/delegated_run.py`, which talks to the client.
"""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from nbtasks.board import limits, spending
from nbtasks.board.access import Access
from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.jobs import claude_flags, control, merge
from nbtasks.board.jobs.files import Delegation, JobFiles, Order
from nbtasks.board.jobs.snapshots import Checkout, FileDiff, git, git_line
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
from nbtasks.core.text import counted

_RUNNER = "nbtasks.claude_code.delegated_run"
_LONGEST_DIFF = 1_000_000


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
    order = control.new_order(access, [])
    files, folder = JobFiles(order.jobs_folder, order.session), path_of(location, run.checkout)

    def begin(tx: Transaction, order: Order) -> Record:
        record = find(tx.store, access.plan, known.task)
        if _was_delegated(record, shown):
            return record
        control.check_can_start(tx.store, record)
        _check_not_paused(tx.store, record.task)
        _check_place_is_free(tx.store, location, run)
        # Whoever delegates decides that the task is to be done. The attempt is then an agent's.
        if record.task.status != Status.IN_PROGRESS:
            record = tx.set_status(record, Status.PENDING)
        _check_budget(tx.store, record.task, claude_flags.why_unsupervised(run.arguments, folder))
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


def path_of(location: Location, relative: str) -> str:
    """A folder that a `Delegation` names."""
    return os.path.normpath(os.path.join(location.folder or "", relative))


def relative_path(location: Location, folder: str) -> str:
    try:
        return os.path.relpath(folder, location.folder)
    except ValueError:  # It is on another drive.
        return folder


def checkout_of(location: Location, relative: str) -> Checkout:
    return Checkout(path_of(location, relative), location.state("snapshots"))


def _next_run(location: Location, last: Delegation | None, words: list[str]) -> Delegation:
    """It goes on from the last run, unless that one's folder is gone or another is asked for."""
    # The board's project, or the caller's checkout of it, such as a git worktree.
    here = relative_path(location, nearest_project()) if locate(None) == location else os.curdir
    name = claude_flags.worktree_name(words)
    if last is None:
        return Delegation(words, here, name)
    chooses_session = words != last.arguments and words != claude_flags.without_session(words)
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
        return run._replace(base=None, end=None, merged="") if last.merged else run
    is_there = os.path.isdir(path_of(location, last.checkout))
    run = Delegation(words, last.checkout if is_there else here, name, afresh=why)
    if last.merged_paths and name == last.worktree_name:
        return run._replace(worktree=last.worktree, merged_paths=last.merged_paths)
    return run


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


def _check_budget(store: Store, task: Task, why_unsupervised: str | None) -> None:
    if spent := spending.first_spent(store, task):
        raise Conflict(
            f"Task {quoted(spent.task)} has spent its budget of {spent.budget}. "
            "Raise the budget, then delegate again."
        )
    if why_unsupervised and (budgeted := spending.covering(store, task)):
        raise InvalidInput(
            f"Task {quoted(budgeted[0])} has a budget, which cannot be kept with "
            f"{why_unsupervised}. Leave that out, or remove the budget. Nothing was started."
        )


def _places(run: Delegation) -> set[str | None]:
    """Where it works. A worktree is known by its name before it has a folder."""
    if run.worktree_name is None:
        return {run.checkout}
    return {run.worktree, run.worktree_name and f"--worktree {run.worktree_name}"} - {None, ""}


def _at_work(store: Store, location: Location, places: set[str | None]) -> Task | None:
    """A task whose run is at work in one of these places."""
    for record in store.with_live_jobs():
        running = {job.session for job, _ in record.live_jobs() if job.state == "running"}
        found = latest_delegation(record, location.state("jobs"))
        if found and found[0].session in running and places & _places(found[1]):
            return record.task
    return None


def _check_place_is_free(store: Store, location: Location, run: Delegation) -> None:
    if other := _at_work(store, location, _places(run)):
        name = run.worktree_name
        place = f"worktree {name}" if name else path_of(location, run.checkout)
        raise Conflict(
            f"Claude Code is at work on task {quoted(other)} in {place}, and two runs there would "
            "overwrite each other. Wait for it, or give this one its own --worktree NAME."
        )


def record_end(location: Location, files: JobFiles) -> None:
    """Keep the files as a run has left them, so that later edits are not taken for its own."""
    run = files.read_delegation()
    if run and run.base and not run.end:
        with suppress(NbtasksError, OSError):  # Whoever asks for the diff tries again, and is told.
            files.write_delegation(run._replace(end=_snapshot(location, run)))


def _snapshot(location: Location, run: Delegation) -> str:
    return checkout_of(location, run.worktree or run.checkout).snapshot(whole=bool(run.worktree))


def with_base(location: Location, run: Delegation) -> Delegation:
    """The run as it begins. What others changed since the last one joins its base."""
    if run.worktree_name is not None and not run.worktree:
        # The client takes over a worktree of that name, with whatever is in it.
        listed = git_line(path_of(location, run.checkout), "worktree", "list", "--porcelain")
        name = re.escape(f"/.claude/worktrees/{run.worktree_name}")
        found = re.search(f"(?m)^worktree (.*{name})$", listed or "")
        if not (found and os.path.isdir(found[1])):
            return run
        run = run._replace(worktree=relative_path(location, found[1]))
    try:
        if run.worktree and run.merged_paths and run.afresh:
            _remake_worktree(location, run, run.worktree)
        base = now = _snapshot(location, run)
        if run.base:
            checkout = checkout_of(location, run.checkout)
            base = checkout.without_changes(now, run.base, run.end or now)
        return run._replace(base=base, end=None)
    except (NbtasksError, OSError) as error:
        return run._replace(problem=str(error))


def _remake_worktree(location: Location, run: Delegation, worktree: str) -> None:
    """Make the worktree again. The client's would lack what is merged but not yet committed."""
    checkout, folder = path_of(location, run.checkout), path_of(location, worktree)
    branch = f"worktree-{os.path.basename(folder)}"
    git_line(checkout, "branch", branch)  # One with commits of its own is still there.
    git(checkout, "worktree", "add", "-ff", folder, branch)
    merge.copy_files(checkout_of(location, run.checkout).top, Path(folder), run.merged_paths)


def in_worktree(location: Location, run: Delegation, folder: str) -> Delegation:
    """The run, once the client has said in which worktree it works."""
    worktree = relative_path(location, os.path.realpath(folder))
    if worktree == run.worktree:
        return run
    run = run._replace(worktree=worktree, worktree_name=os.path.basename(folder))
    try:
        return run._replace(base=checkout_of(location, worktree).first_commit(), end=None)
    except NbtasksError as error:
        return run._replace(problem=str(error))


def find_run(access: Access, task: TaskRef) -> tuple[Record, JobFiles, Delegation]:
    record = access.read(lambda store: find(store, access.plan, task, deleted=True))
    found = latest_delegation(record, access.engine.jobs_folder)
    if found is None:
        raise InvalidInput(
            f"Task {quoted(record.task)} has no delegated run on record in this project folder."
        )
    return record, *found


def file_diffs(location: Location, run: Delegation, limit: int) -> list[FileDiff]:
    if run.problem:
        raise NbtasksError(f"Its changes were not recorded. {run.problem}")
    if run.base is None:
        return []
    return _file_diffs(location, run.checkout, run.base, run.end or _snapshot(location, run), limit)


@lru_cache(32)  # A panel asks again at every change of the board.
def _file_diffs(location: Location, folder: str, old: str, new: str, limit: int) -> list[FileDiff]:
    return checkout_of(location, folder).diff(old, new, limit)


def diff(access: Access, task: TaskRef) -> str:
    run = find_run(access, task)[2]
    return "".join(file.text for file in file_diffs(access.engine.location, run, _LONGEST_DIFF))


def merge_run(access: Access, task: TaskRef) -> Task:
    from filelock import FileLock

    if access.author.role == Role.AGENT:
        raise Refused("Only a person may merge a run. Ask a person to do it.", code="people_only")
    location = access.engine.location
    record = find_run(access, task)[0]
    with FileLock(location.state("merge.lock")):
        record, files, run = find_run(access, record.task)
        said = f"Nothing is new since the last merge: {run.merged}"
        if not run.merged:
            access.read(lambda store: _check_can_merge(store, location, record.task, run))
            try:
                said = _merge(location, files, run)
            except OSError as error:
                raise NbtasksError(f"Cannot merge task {quoted(record.task)}: {error}.") from None
    return access.change(record.task, lambda tx, now: tx.note(now, said), deleted=True)


def _check_can_merge(store: Store, location: Location, task: Task, run: Delegation) -> None:
    if run.worktree_name is None:
        raise InvalidInput(
            f"Task {quoted(task)} did not run in a worktree, so its changes are in place already."
        )
    if other := _at_work(store, location, {run.checkout, *_places(run)}):
        raise Conflict(f"Claude Code is still at work on task {quoted(other)}. Merge after it.")
    if run.problem or not (run.worktree and run.base):
        raise NbtasksError(f"Task {quoted(task)} has no changes on record. {run.problem}".strip())


def _merge(location: Location, files: JobFiles, run: Delegation) -> str:
    assert run.base is not None and run.worktree is not None
    into, end = checkout_of(location, run.checkout), run.end or _snapshot(location, run)
    paths = merge.merge_files(into, run.base, end)
    said = f"Merged {counted(len(paths), 'file')}."
    done = run._replace(end=end, merged_paths=sorted({*run.merged_paths, *paths}))
    files.write_delegation(done._replace(merged=said))
    if Path(path_of(location, run.worktree), ".git").exists():
        why_kept = merge.remove_worktree(checkout_of(location, run.worktree), into, run.base, end)
        said += f" The worktree {run.worktree} is kept: {why_kept}." if why_kept else ""
        files.write_delegation(done._replace(merged=said))
    return limits.fitted(said)

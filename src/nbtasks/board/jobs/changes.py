"""What a task's delegated runs changed: record it, show it, and have it merged."""

import json
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from nbtasks.board import limits
from nbtasks.board.access import Access
from nbtasks.board.jobs import merge, snapshots
from nbtasks.board.jobs.files import Delegation, JobFiles
from nbtasks.board.jobs.snapshots import Checkout, FileDiff
from nbtasks.board.jobs.watch import latest_delegation
from nbtasks.board.location import Location, make_ignored_folder
from nbtasks.board.lookup import TaskRef, find, quoted
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksError, Refused
from nbtasks.core.events import Role
from nbtasks.core.task import Status, Task
from nbtasks.core.text import counted

_LONGEST_DIFF = 1_000_000


def path_of(location: Location, relative: str) -> str:
    """A folder that a `Delegation` names."""
    return os.path.normpath(os.path.join(location.folder or "", relative))


def relative_path(location: Location, folder: str) -> str:
    try:
        return os.path.relpath(folder, location.folder)
    except ValueError:  # It is on another drive.
        return folder


def _checkout_of(location: Location, relative: str) -> Checkout:
    return Checkout(path_of(location, relative), location.state("snapshots"))


def places_of(run: Delegation) -> set[str | None]:
    """Where it works. A worktree is known by its name before it has a folder."""
    if run.worktree_name is None:
        return {run.checkout}
    return {run.worktree, run.worktree_name and f"--worktree {run.worktree_name}"} - {None, ""}


def task_at_work(store: Store, location: Location, places: set[str | None]) -> Task | None:
    """A task whose run is at work in one of these places."""
    for record in store.with_live_jobs():
        running = {job.session for job, _ in record.live_jobs() if job.state == "running"}
        found = latest_delegation(record, location.state("jobs"))
        if found and found[0].session in running and places & places_of(found[1]):
            return record.task
    return None


def with_end(location: Location, run: Delegation) -> Delegation:
    """The run with the files as it has left them, so that later edits are not taken for its own."""
    if run.base and not run.end:
        with suppress(NbtasksError, OSError):  # Whoever asks for the diff tries again, and is told.
            base, shared = run.base, _shared_commit(location, run)
            if run.shared and shared and shared != run.shared:
                # It has merged or rebased, and the commits that came in are not its changes.
                base = _checkout_of(location, run.checkout).without_changes(
                    base, shared, run.shared
                )
            tip = run.worktree and _head(location, run.worktree)
            return run._replace(base=base, shared=shared, tip=tip, end=_snapshot(location, run))
    return run


def _shared_commit(location: Location, run: Delegation) -> str | None:
    if not (run.worktree and run.head):
        return None
    return snapshots.git_line(path_of(location, run.worktree), "merge-base", "HEAD", run.head)


def _head(location: Location, folder: str) -> str | None:
    return snapshots.git_line(path_of(location, folder), "rev-parse", "HEAD")


def _snapshot(location: Location, run: Delegation) -> str:
    return _checkout_of(location, run.worktree or run.checkout).snapshot(whole=bool(run.worktree))


def runs_awaited(access: Access, task: Task) -> list[tuple[Task, Delegation]]:
    """The tasks that this one waits or waited for, also through others, each with its last run."""

    def earlier(store: Store) -> list[Record]:
        found: dict[str, Record] = {}
        ahead = [task.id]
        while ahead:
            if (task_id := ahead.pop()) not in found and (record := store.get(task_id)):
                found[task_id] = record
                if record.task.status != Status.DELETED:
                    chain = (record.task, *store.ancestors(record.task))
                    ahead += [blocker for above in chain for blocker in above.blocked_by]
                ahead += store.subtree_ids(task_id)
        return [found[other] for other in sorted(found.keys() - {task.id})]

    runs = ((r.task, latest_delegation(r, access.engine.jobs_folder)) for r in access.read(earlier))
    return [(other, found[1]) for other, found in runs if found]


def paths_brought(location: Location, run: Delegation) -> set[str]:
    """The files that it changed in the checkout, by a merge or by working there."""
    paths = set(run.merged_paths)
    if run.base and run.end and not has_unmerged_changes(location, run):
        with suppress(NbtasksError):  # Its snapshots were deleted.
            changed = _checkout_of(location, run.checkout).changes(run.base, run.end)
            paths.update(change.path for change in changed)
    return paths


def with_base(location: Location, run: Delegation) -> Delegation:
    """The run as it begins. What others changed since the last one joins its base."""
    last = run
    try:
        if run.worktree_name is not None:
            run = _with_worktree(location, run._replace(head=_head(location, run.checkout)))
            if not run.worktree:
                return run
        base = now = _snapshot(location, run)
        if run.base:
            checkout, end = _checkout_of(location, run.checkout), run.end or now
            base = checkout.without_changes(now, _base_for_merging(location, last, end), end)
        return run._replace(base=base, end=None, shared=_shared_commit(location, run))
    except (NbtasksError, OSError) as error:
        return run._replace(problem=str(error))


def _with_worktree(location: Location, run: Delegation) -> Delegation:
    """The client takes over a worktree of that name, with whatever is in it, or else makes one.

    Its own would lack what is merged but not yet committed, so then we make it.
    """
    checkout = path_of(location, run.checkout)
    name = run.worktree_name or f"task-{os.urandom(3).hex()}"
    listed = snapshots.git_line(checkout, "worktree", "list", "--porcelain")
    if not (main := re.match("worktree (.*)", listed or "")):
        return run
    make_ignored_folder(home := os.path.join(main[1], ".claude", "worktrees"))
    folder = path_of(location, run.worktree) if run.worktree else os.path.join(home, name)
    if not os.path.isdir(folder):
        if not run.merged_paths:
            return run
        snapshots.git_line(checkout, "branch", f"worktree-{name}")  # It may still be there.
        snapshots.git(checkout, "worktree", "add", "-ff", folder, f"worktree-{name}")
        merge.copy_files(_checkout_of(location, run.checkout).top, Path(folder), run.merged_paths)
    elif run.end and not run.base:  # A merge kept it, and the person may have gone on from there.
        ours = _checkout_of(location, run.checkout)
        edited = {change.path for change in ours.changes(run.end, _snapshot(location, run))}
        merge.copy_files(ours.top, Path(folder), set(run.merged_paths) - edited)
    return run._replace(worktree=relative_path(location, folder), worktree_name=name)


def in_worktree(location: Location, run: Delegation, folder: str) -> Delegation:
    """The run, once the client has said in which worktree it works."""
    worktree = relative_path(location, os.path.realpath(folder))
    if worktree == run.worktree:
        return run
    run = run._replace(worktree=worktree, worktree_name=os.path.basename(folder))
    run = run._replace(shared=_shared_commit(location, run))
    try:
        return run._replace(base=_checkout_of(location, worktree).first_commit(), end=None)
    except NbtasksError as error:
        return run._replace(problem=str(error))


def has_unmerged_changes(location: Location, run: Delegation) -> bool:
    """False too once they were merged or copied by hand. True if that cannot be told."""
    if not (run.worktree and run.base) or run.merged:
        return False
    with suppress(NbtasksError, OSError):
        end = run.end or _snapshot(location, run)
        if merge.are_on_disk(*_files_after(location, run.checkout, run.base, end)):
            return False  # Known without starting git.
        base = _base_for_merging(location, run, end)
        return not merge.are_on_disk(*_files_after(location, run.checkout, base, end))
    return True


def _base_for_merging(location: Location, run: Delegation, end: str) -> str:
    """Its base, with the changed files that a person has committed since, as by `git merge`."""
    assert run.base is not None
    if run.head and (head := _head(location, run.checkout)) and head != run.head:
        commits = run.head, run.tip or run.head, head
        return _with_committed(location, run.checkout, run.base, end, commits)
    return run.base


@lru_cache(256)
def _with_committed(
    location: Location, folder: str, old: str, new: str, commits: tuple[str, str, str]
) -> str:
    checkout, (since, tip, head), committed = _checkout_of(location, folder), commits, set()
    with suppress(NbtasksError):  # History was rewritten, and a commit is gone.
        committed = checkout.committed(head, since, tip)
        # The run's own commits do not count for a file that it changed after the last of them.
        later = {change.path for change in checkout.changes(tip, new)}
        committed |= {file for file in checkout.committed(head, since) if file[0] not in later}
    changed = {(change.path, change.new) for change in checkout.changes(old, new)}
    return checkout.updated(old, dict(changed & committed))


@lru_cache(256)  # A panel asks for each of its rows, at every change of the board.
def _files_after(
    location: Location, folder: str, old: str, new: str
) -> tuple[Path, dict[str, int]]:
    checkout = _checkout_of(location, folder)
    return checkout.top, merge.hashes_after(checkout, old, new)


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
    return _checkout_of(location, folder).diff(old, new, limit)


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


def log_accepted(access: Access, record: Record) -> None:
    """Complete a reviewed task in its run's log, which has it in progress, as of the run's end."""
    found = latest_delegation(record, access.engine.jobs_folder)
    if not found or found[0].session != record.token:
        return
    files, run = found
    log = Path(access.engine.location.state("logs", f"claude-{run.session}.jsonl"))
    if (ended := files.reported_at()) and log.exists():
        line = {"nbtasks_log": 1, "session": run.session, "time": ended.timestamp()}
        line |= {"type": "delegated", "id": record.task.id, "subject": record.task.subject}
        with suppress(OSError), log.open("a", encoding="utf-8") as file:
            print(json.dumps(line | {"status": Status.COMPLETED}), file=file)


def _check_can_merge(store: Store, location: Location, task: Task, run: Delegation) -> None:
    if run.worktree_name is None:
        raise InvalidInput(
            f"Task {quoted(task)} did not run in a worktree, so its changes are in place already."
        )
    if other := task_at_work(store, location, {run.checkout, *places_of(run)}):
        raise Conflict(f"Claude Code is still at work on task {quoted(other)}. Merge after it.")
    if run.problem or not (run.worktree and run.base):
        raise NbtasksError(f"Task {quoted(task)} has no changes on record. {run.problem}".strip())


def _merge(location: Location, files: JobFiles, run: Delegation) -> str:
    assert run.base is not None and run.worktree is not None
    into, end = _checkout_of(location, run.checkout), run.end or _snapshot(location, run)
    n_merged = merge.merge_files(into, _base_for_merging(location, run, end), end)
    paths = [change.path for change in into.changes(run.base, end)]
    said = f"Merged {counted(n_merged, 'file')}."
    if n_merged < len(paths):
        said += f" You had committed {counted(len(paths) - n_merged, 'file')} already."
    done = run._replace(end=end, merged_paths=sorted({*run.merged_paths, *paths}))
    files.write_delegation(done._replace(merged=said))
    if Path(path_of(location, run.worktree), ".git").exists():
        why_kept = merge.remove_worktree(_checkout_of(location, run.worktree), into, run.base, end)
        said += f" The worktree {run.worktree} is kept: {why_kept}." if why_kept else ""
        files.write_delegation(done._replace(merged=said))
    return limits.fitted(said)

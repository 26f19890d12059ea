"""The program that `Board.delegate` starts as a job: it runs the client headless on one task.

Its arguments are the jobs folder, the working folder and the client. The job's `Delegation` has
the rest. What it prints is the job's log.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbtasks.board import history, limits, spending
from nbtasks.board.board import Board, access_of
from nbtasks.board.jobs import changes, delegation
from nbtasks.board.jobs.files import Delegation, JobFiles, RunEnding
from nbtasks.board.jobs.snapshots import git_line
from nbtasks.board.jobs.watch import JOB_VARIABLE, TASK_VARIABLE, set_why_stopped, why_stopped
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store
from nbtasks.board.system.processes import end_tree
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code import install
from nbtasks.claude_code.follower import Follower
from nbtasks.claude_code.install import SettingsFile
from nbtasks.claude_code.session import HookSession, callers_budgets
from nbtasks.claude_code.steering import ALL_PAUSED
from nbtasks.core.errors import InvalidInput, NbtasksError
from nbtasks.core.events import PAUSE_ALL
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line, storable
from nbtasks.core.tool_values import Fields, as_list, as_object, first_text

# These come last, so that they override the user's arguments. None of them grants a permission.
_HEADLESS = ("-p", "--output-format", "stream-json", "--verbose")
_SUBTASKS_NAMED = 100
_POLL_SECONDS = 0.5
_NO_LOGIN = "Claude Code is not logged in. Run `claude` in a terminal, log in, and delegate again."
_NO_HOOKS = (
    "It ran none of our hooks, so it was stopped to keep the budget. Its "
    "settings may be invalid, or managed ones may allow no hooks. Mend that, or remove the budget."
)
_RULES = (
    "Do this task from the project's task board (nbtasks), and no other. Nobody is at the "
    "terminal. Your own task list shows on the board as subtasks, so leave none of them open, "
    "and do not list this task itself. Do not change its status: it is completed when you "
    "end, with your last message as its result."
)
_GO_ON = (
    "The task is not done yet. Any pause or spent budget that stopped you has been lifted, so try "
    "again a call that it refused. Go on, under the same rules, and end with the task's result."
)


def _with_our_settings(arguments: list[str], path: Path) -> list[str]:
    """The client's arguments. The settings that they name, if any, are written to `path`."""
    has_hooks, needs_base = False, delegation.worktree_named(arguments) is not None
    for loaded in delegation.settings_files(arguments, os.curdir):
        with suppress(NbtasksError):  # The client ignores an invalid file too.
            values = SettingsFile(loaded).values
            has_hooks |= install.is_current(values)
            needs_base &= "baseRef" not in as_object(values.get("worktree"))
    if has_hooks and not needs_base:
        return arguments
    # The client takes one `--settings` only, so ours are added to a copy of the user's.
    given, others = delegation.pop_option(arguments, "--settings")
    if given and given.lstrip().startswith("{"):
        path.write_text(given, "utf-8")
    elif given and not Path(given).is_file():
        raise InvalidInput(f"--settings names {given}, which is not a file in {Path.cwd()}.")
    elif given:
        path.write_bytes(Path(given).read_bytes())
    values = SettingsFile(path).values
    if not has_hooks:
        values = install.with_ours(values, all_tools=False)
    if needs_base:  # By default it starts from the remote's main branch, without local commits.
        values["worktree"] = {"baseRef": "head", **as_object(values.get("worktree"))}
    path.write_text(json.dumps(values), "utf-8")
    return [*others, "--settings", str(path)]


def _prompt(store: Store, task_id: str, told: Sequence[str]) -> tuple[str, list[str]]:
    """What a session has yet to hear, and all that it will then have been told."""
    record = store.get(task_id)
    assert record is not None
    task = record.task
    # The subject comes first, since the prompt's start names the session in the panel and the logs.
    parts = [f"Board task {task.id}: {task.subject}"]
    known, facts = Counter(told), parts.copy()

    def new(*texts: str | None) -> list[str]:
        given = Counter(filter(None, texts))  # Counted, since a person may repeat a note.
        facts.extend(given.elements())
        return list((given - known).elements())

    parts += new(task.description)
    blockers = (found.task for found in map(store.get, task.blocked_by) if found)
    results = (f"{t.subject}: {one_line(t.result or t.status, 2_000)}" for t in blockers)
    subtasks = [found.task for found in store.open_subtasks(task.id, _SUBTASKS_NAMED)]
    lists = {
        "It is a part of": new(*(above.subject for above in store.ancestors(task))),
        "It builds on": new(*results),
        "Its new notes" if told else "Its notes": new(*task.notes),
        "Its open subtasks. Put each on your task list with exactly this subject, and do it": [
            subtask.subject for subtask in subtasks
        ],
        "Notes on them": new(*(f"{t.subject}: {note}" for t in subtasks for note in t.notes)),
    }
    parts += ["\n- ".join([f"{title}:", *items]) for title, items in lists.items() if items]
    if task.check:
        parts += new(f"When you end, this check must pass: {task.check}")
        if (verdict := history.latest_verdict(store, task)) and not verdict.passed:
            parts.append(f"The check did not pass last time:\n{verdict.output}")
    return "\n\n".join([*parts, _GO_ON if told else _RULES]), facts


class _Stream:
    """Prints the client's `stream-json` for a person to read, and keeps how it ended."""

    def __init__(self, folder: str) -> None:
        self.session_id = ""
        self.folder = folder
        self.has_called_a_tool = False
        self._result: Fields | None = None
        self._last_text = ""
        self._ended_with_text = True
        self._lacks_login = False
        # The ids of the calls that Pause all refused.
        self._held_calls: list[object] = []

    def read(self, line: str) -> None:
        try:
            record = as_object(json.loads(line))
        except (ValueError, RecursionError):
            record = {}
        kind = record.get("type")
        if kind is None:
            print(line.rstrip())
        elif kind == "result":
            self._result = record
        elif kind == "system" and record.get("subtype") == "init":
            self.session_id = first_text(record, "session_id") or ""
            self.folder = first_text(record, "cwd") or self.folder  # It moves with --worktree.
        elif kind == "user" and ALL_PAUSED in line:
            blocks = map(as_object, as_list(as_object(record.get("message")).get("content")))
            self._held_calls += (block.get("tool_use_id") for block in blocks)
        elif kind == "assistant" and not record.get("parent_tool_use_id"):
            self._lacks_login = record.get("error") == "authentication_failed"
            for block in as_list(as_object(record.get("message")).get("content")):
                self._read_block(as_object(block))

    def _read_block(self, block: Fields) -> None:
        if block.get("type") == "tool_use":
            self._ended_with_text, self.has_called_a_tool = False, True
            print(f"> {_call_text(block.get('name'), block.get('input'))}")
        elif text := first_text(block, "text"):
            self._ended_with_text, self._last_text = True, text
            print(_NO_LOGIN if self._lacks_login else storable(text))

    def denied_calls(self) -> list[str]:
        denials = map(as_object, as_list(as_object(self._result).get("permission_denials")))
        calls = (call for call in denials if call.get("tool_use_id") not in self._held_calls)
        return [_call_text(call.get("tool_name"), call.get("tool_input")) for call in calls]

    def found_no_session(self) -> bool:
        subtype = as_object(self._result).get("subtype")
        return not self.session_id and subtype == "error_during_execution"

    def ending(self, code: int) -> tuple[RunEnding | None, int]:
        """With the job's exit code: a client can fail, or say nothing, and still exit with 0."""
        result = self._result
        if result is None:
            silent = RunEnding("Claude Code ended without a result.", self.folder)
            return (None, code) if code else (silent, 1)
        text = first_text(result, "result") or ""
        if self._lacks_login:
            return RunEnding(_NO_LOGIN, self.folder), code or 1
        if code or result.get("is_error") or result.get("subtype", "success") != "success":
            why = text or "; ".join(map(str, as_list(result.get("errors")))) or result["subtype"]
            return RunEnding(limits.fitted(f"Claude Code failed: {why}"), self.folder), code or 1
        # The client also reports success for a turn that a hook ended. Older ones do not say why
        # a turn ended, but such a turn has no final text.
        text, reason = text or self._last_text, result.get("terminal_reason")
        is_whole = reason == "completed" if reason else self._ended_with_text and text
        return RunEnding(limits.fitted(text), self.folder, not is_whole), 0


def _call_text(name: Any, given: Any) -> str:
    named = ("command", "file_path", "pattern", "url", "query", "subject", "description")
    return one_line(f"{name} {first_text(as_object(given), *named) or ''}", 200)


class _DelegatedRun:
    def __init__(self, files: JobFiles, client: str) -> None:
        run = files.read_delegation()
        if run is None:
            raise NbtasksError(f"Its order in {files.folder} is gone. Delegate again.")
        self._files, self._client, self._run = files, client, run
        self._access, self._task_id = access_of(Board()), os.environ[TASK_VARIABLE]
        self._location = self._access.engine.location
        self._first_request = self._access.read(supervision.next_request_id)
        # The client works at a worktree's top, also for a project in a subfolder.
        in_worktree = run.worktree_name is not None
        self._subfolder = (in_worktree and git_line(os.curdir, "rev-parse", "--show-prefix")) or ""
        self._stream = _Stream(os.getcwd())
        self._denied: list[str] = []
        self._has_callers_budget = bool(self._access.read(lambda s: callers_budgets(self._view(s))))

    def _view(self, store: Store) -> Transaction:
        return Transaction(store, self._access.author)

    def work(self) -> tuple[RunEnding | None, int]:
        why = delegation.why_unsupervised(self._run.arguments, os.curdir)
        if why and self._has_callers_budget:
            raise InvalidInput(f"Whoever delegated has a budget, which cannot be kept with {why}.")
        if self._run.afresh:
            self._say_afresh(self._run.afresh)
        self._save(changes.with_base(self._location, self._run))
        code = self._start_client()
        if self._run.session and self._stream.found_no_session():
            self._say_afresh(f"its session {self._run.session} is gone")
            self._save(self._run._replace(session=None))
            code = self._start_client()
        while self._wait_out_pause_all():
            self._save(changes.with_base(self._location, self._run))
            code = self._start_client()
        ending, code = self._stream.ending(code)
        if ending and self._denied:
            ending = ending._replace(doubt=_listed(self._denied))
        if ending and changes.has_unmerged_changes(self._location, self._run):
            ending = ending._replace(is_unmerged=True)
        with suppress(NbtasksError, OSError):  # A board out of reach must not lose the result.
            ending = self._wrap_up(ending, code)
        return ending, code

    def _wait_out_pause_all(self) -> bool:
        """Whether Pause all stopped the client and is over now, with the task still this run's."""
        access, job = self._access, self._files.session

        def is_held(store: Store) -> bool:
            record = store.get(self._task_id)
            is_ours = record and record.token == job and record.task.status == Status.IN_PROGRESS
            return bool(is_ours) and why_stopped(store, job) == ALL_PAUSED

        def record_wait(waits: bool) -> None:
            task, data = Task(self._task_id, ""), {"about": PAUSE_ALL, "waits": waits}
            access.change(task, lambda tx, found: tx.emit(found, "waited", data), deleted=True)

        with suppress(NbtasksError):  # Then the run ends, as at any other stop.
            if not access.read(is_held):
                return False
            self._save(changes.with_end(self._location, self._run))
            record_wait(True)
            print("All agents are paused. It goes on when they are resumed.")
            while access.read(lambda store: is_held(store) and supervision.is_all_paused(store)):
                time.sleep(_POLL_SECONDS)
            record_wait(False)
            if access.read(is_held):
                access.write(lambda tx: set_why_stopped(tx, job, None))
                return True
        return False

    def _save(self, run: Delegation) -> None:
        self._run = run
        self._files.write_delegation(run)

    def _say_afresh(self, why: str) -> None:
        print(text := f"Claude Code starts afresh, since {why}.")
        task = Task(self._task_id, "")
        self._access.change(task, lambda tx, found: tx.note(found, text), deleted=True)

    def _arguments(self) -> list[str]:
        run, words = self._run, self._run.arguments
        if run.worktree_name and run.worktree_name != delegation.worktree_named(words):
            words = delegation.pop_option(words, *delegation.WORKTREE)[1]
            words += ["--worktree", run.worktree_name.replace("+", "/")]
        if run.told or run.afresh:
            words = delegation.without_session(words)
        return [*words, "--resume", run.session] if run.session else words

    def _start_client(self) -> int:
        """Returns its exit code."""
        told = self._run.told if self._run.session else ()
        text, facts = self._access.read(lambda store: _prompt(store, self._task_id, told))
        if self._subfolder and not told:
            text += f"\n\nThe project is the folder {self._subfolder} of your worktree."
        stream = self._stream = _Stream(os.getcwd())
        has_begun = is_supervised = False
        with tempfile.TemporaryDirectory(prefix="nbtasks-") as scratch:
            arguments = _with_our_settings(self._arguments(), Path(scratch, "settings.json"))
            # Not an argument, which has a limit on its length and is shown to every user.
            prompt = Path(scratch, "prompt")
            prompt.write_text(text, "utf-8")
            command = [self._client, *arguments, *_HEADLESS]
            with (
                prompt.open("rb") as given,
                subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE) as process,
            ):
                try:
                    for line in process.stdout or ():
                        stream.read(line.decode(errors="replace"))
                        if stream.session_id and not has_begun:
                            has_begun = True
                            self._record_start(facts)
                        if stream.has_called_a_tool and not is_supervised:
                            is_supervised = self._has_hooks()
                except BaseException:
                    end_tree(process.pid, whole_group=False)
                    raise
        self._denied += stream.denied_calls()
        return process.returncode

    def _record_start(self, facts: list[str]) -> None:
        run, stream = self._run._replace(session=self._stream.session_id, told=facts), self._stream
        if run.worktree_name is not None and not os.path.samefile(stream.folder, os.curdir):
            run = changes.in_worktree(self._location, run, stream.folder)
            own = Path(stream.folder, self._subfolder)
            stream.folder = str(own) if own.is_dir() else stream.folder
        self._save(run)

    def _has_hooks(self) -> bool:
        """Raises if it has none but needs them. Not every cause of that can be seen beforehand."""

        def look(store: Store) -> bool:
            if HookSession(self._view(store), self._stream.session_id).job == self._files.session:
                return True
            record = store.get(self._task_id)
            if self._has_callers_budget or (record and spending.covering(store, record.task)):
                raise NbtasksError(_NO_HOOKS)
            return False

        return self._access.read(look)

    def _wrap_up(self, ending: RunEnding | None, code: int) -> RunEnding | None:
        """Note what was denied, end the task in the session's log, and make its cost final."""
        session_id, denied = self._stream.session_id, self._denied

        def finish(tx: Transaction) -> tuple[HookSession, int]:
            session, record = HookSession(tx, session_id), tx.store.get(self._task_id)
            assert record is not None
            if why_stopped(tx.store, self._files.session, ending):
                status = Status.PENDING
            else:
                done = Status.IN_PROGRESS if record.task.review else Status.COMPLETED
                status = Status.FAILED if code else done
                if denied:
                    tx.note(record, _listed(denied))
            session.log_own_task(record.task, status)
            return session, supervision.count_refused(tx.store, session_id, self._first_request)

        session, refused_by_people = self._access.write(finish)
        if session.transcript:
            session.write_log(self._location)
            Follower(self._location, session.id, None).catch_up()
        return ending._replace(doubt="") if ending and refused_by_people >= len(denied) else ending


def _listed(denied: list[str]) -> str:
    lines = ["Claude Code was not allowed to use:", *dict.fromkeys(denied)]
    return limits.fitted("\n- ".join(lines), 4_000)


def main(jobs_folder: str, folder: str, client: str) -> int:
    files = JobFiles(jobs_folder, os.environ[JOB_VARIABLE])
    # Opened first, since the project may be renamed while the client works.
    with open(files.ending, "w", encoding="utf-8") as file:
        try:
            os.chdir(folder)
            os.environ.pop("CLAUDE_CODE_TASK_LIST_ID", None)  # Each session keeps its own list.
            ending, code = _DelegatedRun(files, client).work()
        except (NbtasksError, OSError) as error:
            ending, code = RunEnding(f"Cannot run Claude Code: {error}", folder), 1
            print(ending.result)
        if ending:
            json.dump(ending, file)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

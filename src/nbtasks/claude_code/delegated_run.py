"""The program that `Board.delegate` starts as a job: it runs the client headless on one task.

Its arguments are the jobs folder, the working folder and the client. The job's `Delegation` has
the rest. What it prints is the job's log.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbtasks.board import history, limits, spending
from nbtasks.board.board import Board, access_of
from nbtasks.board.jobs import claude_flags, delegation
from nbtasks.board.jobs.files import Delegation, JobFiles, RunEnding
from nbtasks.board.jobs.snapshots import git_line
from nbtasks.board.jobs.watch import JOB_VARIABLE, TASK_VARIABLE, why_stopped
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store
from nbtasks.board.system.processes import end_tree
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code import install
from nbtasks.claude_code.follower import Follower
from nbtasks.claude_code.install import SettingsFile
from nbtasks.claude_code.session import HookSession
from nbtasks.core.errors import InvalidInput, NbtasksError
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line, storable
from nbtasks.core.tool_values import Fields, as_list, as_object, first_text

# These come last, so that they override the user's arguments. None of them grants a permission.
_HEADLESS = ("-p", "--output-format", "stream-json", "--verbose")
_SUBTASKS_NAMED = 100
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
_GO_ON = "The task is not done yet. Go on with it, under the same rules, and end with its result."


def _with_our_hooks(arguments: list[str], path: Path) -> list[str]:
    """The client's arguments. The settings that they name, if any, are written to `path`."""
    for loaded in claude_flags.settings_files(arguments, os.curdir):
        with suppress(NbtasksError):  # The client ignores an invalid file too.
            if install.is_current(SettingsFile(loaded).values):
                return arguments
    # The client takes one `--settings` only, so ours are added to a copy of the user's.
    given, others = claude_flags.pop_option(arguments, "--settings")
    if given and given.lstrip().startswith("{"):
        path.write_text(given, "utf-8")
    elif given and not Path(given).is_file():
        raise InvalidInput(f"--settings names {given}, which is not a file in {Path.cwd()}.")
    elif given:
        path.write_bytes(Path(given).read_bytes())
    values = install.with_ours(SettingsFile(path).values, all_tools=False)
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
        return [_call_text(call.get("tool_name"), call.get("tool_input")) for call in denials]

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

    def work(self) -> tuple[RunEnding | None, int]:
        if self._run.afresh:
            self._say_afresh(self._run.afresh)
        self._save(delegation.with_base(self._location, self._run))
        code = self._start_client()
        if self._run.session and self._stream.found_no_session():
            self._say_afresh(f"its session {self._run.session} is gone")
            self._save(self._run._replace(session=None))
            self._stream = _Stream(os.getcwd())
            code = self._start_client()
        ending, code = self._stream.ending(code)
        if ending and (denied := self._stream.denied_calls()):
            ending = ending._replace(doubt=_listed(denied))
        with suppress(NbtasksError, OSError):  # A board out of reach must not lose the result.
            ending = self._wrap_up(ending, code)
        return ending, code

    def _save(self, run: Delegation) -> None:
        self._run = run
        self._files.write_delegation(run)

    def _say_afresh(self, why: str) -> None:
        print(text := f"Claude Code starts afresh, since {why}.")
        task = Task(self._task_id, "")
        self._access.change(task, lambda tx, found: tx.note(found, text), deleted=True)

    def _arguments(self) -> list[str]:
        run, words = self._run, self._run.arguments
        if run.worktree_name and run.worktree_name != claude_flags.worktree_name(words):
            words = claude_flags.pop_option(words, *claude_flags.WORKTREE)[1]
            words += ["--worktree", run.worktree_name.replace("+", "/")]
        if run.told or run.afresh:
            words = claude_flags.without_session(words)
        return [*words, "--resume", run.session] if run.session else words

    def _start_client(self) -> int:
        """Returns its exit code."""
        told = self._run.told if self._run.session else ()
        text, facts = self._access.read(lambda store: _prompt(store, self._task_id, told))
        if self._subfolder and not told:
            text += f"\n\nThe project is the folder {self._subfolder} of your worktree."
        stream, has_begun, is_supervised = self._stream, False, False
        with tempfile.TemporaryDirectory(prefix="nbtasks-") as scratch:
            arguments = _with_our_hooks(self._arguments(), Path(scratch, "settings.json"))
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
        return process.returncode

    def _record_start(self, facts: list[str]) -> None:
        run, stream = self._run._replace(session=self._stream.session_id, told=facts), self._stream
        if run.worktree_name is not None and not os.path.samefile(stream.folder, os.curdir):
            run = delegation.in_worktree(self._location, run, stream.folder)
            own = Path(stream.folder, self._subfolder)
            stream.folder = str(own) if own.is_dir() else stream.folder
        self._save(run)

    def _has_hooks(self) -> bool:
        """Raises if it has none but needs them. Not every cause of that can be seen beforehand."""

        def look(store: Store) -> bool:
            session = HookSession(Transaction(store, self._access.author), self._stream.session_id)
            if session.job == self._files.session:
                return True
            if (record := store.get(self._task_id)) and spending.covering(store, record.task):
                raise NbtasksError(_NO_HOOKS)
            return False

        return self._access.read(look)

    def _wrap_up(self, ending: RunEnding | None, code: int) -> RunEnding | None:
        """Note what was denied, end the task in the session's log, and make its cost final."""
        session_id, denied = self._stream.session_id, self._stream.denied_calls()

        def finish(tx: Transaction) -> tuple[HookSession, int]:
            session, record = HookSession(tx, session_id), tx.store.get(self._task_id)
            assert record is not None
            if why_stopped(tx.store, self._files.session, ending):
                status = Status.PENDING
            else:
                status = Status.FAILED if code else Status.COMPLETED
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

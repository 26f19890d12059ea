"""The program that `Board.delegate` starts as a job: it runs the client headless on one task.

Its arguments are the file for its `RunEnding`, the working folder, the client, and the user's own.
What it prints is the job's log.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbtasks.board import history, limits
from nbtasks.board.access import Access
from nbtasks.board.board import Board, access_of
from nbtasks.board.jobs.files import RunEnding
from nbtasks.board.jobs.watch import JOB_VARIABLE, TASK_VARIABLE, why_stopped
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code import install
from nbtasks.claude_code.follower import Follower
from nbtasks.claude_code.install import SettingsFile, settings_path
from nbtasks.claude_code.session import HookSession
from nbtasks.core.errors import InvalidInput, NbtasksError
from nbtasks.core.task import Status
from nbtasks.core.text import one_line, storable
from nbtasks.core.tool_values import Fields, as_list, as_object, first_text


def with_our_hooks(arguments: list[str], path: Path) -> list[str]:
    """The client's arguments. The settings that they name, if any, are written to `path`."""
    sources, _ = _pop_option("--setting-sources", arguments)
    if _are_installed("user,project,local" if sources is None else sources):
        return arguments
    # The client takes one `--settings` only, so ours are added to a copy of the user's.
    given, others = _pop_option("--settings", arguments)
    if given and given.lstrip().startswith("{"):
        path.write_text(given, "utf-8")
    elif given and not Path(given).is_file():
        raise InvalidInput(f"--settings names {given}, which is not a file in {Path.cwd()}.")
    elif given:
        path.write_bytes(Path(given).read_bytes())
    values = install.with_ours(SettingsFile(path).values, all_tools=False)
    path.write_text(json.dumps(values), "utf-8")
    return [*others, "--settings", str(path)]


def _are_installed(sources: str) -> bool:
    files = {
        "user": settings_path(user=True),
        "project": Path(".claude", "settings.json"),
        "local": Path(".claude", "settings.local.json"),
    }
    for source in files.keys() & map(str.strip, sources.split(",")):
        with suppress(NbtasksError):  # The client ignores an invalid file too.
            if install.is_current(SettingsFile(files[source]).values):
                return True
    return False


def _pop_option(flag: str, arguments: list[str]) -> tuple[str | None, list[str]]:
    """The flag's last value, and the other arguments."""
    value, others, words = None, [], iter(arguments)
    for word in words:
        name, equals, attached = word.partition("=")
        if name == flag:
            value = attached if equals else next(words, None)
        else:
            others.append(word)
    return value, others


# These come last, so that they override the user's arguments. None of them grants a permission.
_HEADLESS = ("-p", "--output-format", "stream-json", "--verbose")
_SUBTASKS_NAMED = 100
_NO_LOGIN = "Claude Code is not logged in. Run `claude` in a terminal, log in, and delegate again."


def prompt_for(store: Store, task_id: str) -> str:
    record = store.get(task_id)
    assert record is not None
    task = record.task
    # The subject comes first, since the prompt's start names the session in the panel and the logs.
    parts = [f"Board task {task.id}: {task.subject}"]
    parts += [task.description] if task.description else []
    blockers = (found.task for found in map(store.get, task.blocked_by) if found)
    lists = {
        "It is a part of": [above.subject for above in store.ancestors(task)],
        "It builds on": [f"{t.subject}: {one_line(t.result or t.status, 2_000)}" for t in blockers],
        "Its notes": list(task.notes),
        "Its open subtasks. Put each on your task list with exactly this subject, and do it": [
            found.task.subject for found in store.open_subtasks(task.id, _SUBTASKS_NAMED)
        ],
    }
    parts += ["\n- ".join([f"{title}:", *items]) for title, items in lists.items() if items]
    if task.check:
        parts.append(f"When you end, this check must pass: {task.check}")
        if (verdict := history.latest_verdict(store, task)) and not verdict.passed:
            parts.append(f"It did not pass last time:\n{verdict.output}")
    parts.append(
        "Do this task from the project's task board (nbtasks), and no other. Nobody is at the "
        "terminal. Your own task list shows on the board as subtasks, so leave none of them open, "
        "and do not list this task itself. Do not change its status: it is completed when you "
        "end, with your last message as its result."
    )
    return "\n\n".join(parts)


class _Stream:
    """Prints the client's `stream-json` for a person to read, and keeps how it ended."""

    def __init__(self, folder: str) -> None:
        self.session_id = ""
        self._folder = folder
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
            self._folder = first_text(record, "cwd") or self._folder  # It moves with --worktree.
        elif kind == "assistant" and not record.get("parent_tool_use_id"):
            self._lacks_login = record.get("error") == "authentication_failed"
            for block in as_list(as_object(record.get("message")).get("content")):
                self._read_block(as_object(block))

    def _read_block(self, block: Fields) -> None:
        if block.get("type") == "tool_use":
            self._ended_with_text = False
            print(f"> {_call_text(block.get('name'), block.get('input'))}")
        elif text := first_text(block, "text"):
            self._ended_with_text, self._last_text = True, text
            print(_NO_LOGIN if self._lacks_login else storable(text))

    def denied_calls(self) -> list[str]:
        denials = map(as_object, as_list(as_object(self._result).get("permission_denials")))
        calls = (_call_text(call.get("tool_name"), call.get("tool_input")) for call in denials)
        return list(dict.fromkeys(calls))

    def ending(self, code: int) -> tuple[RunEnding | None, int]:
        """With the job's exit code: a client can report an error and still exit with 0."""
        result = self._result
        if result is None:
            return None, code
        text = first_text(result, "result") or ""
        if self._lacks_login:
            return RunEnding(_NO_LOGIN, self._folder), code or 1
        if code or result.get("is_error") or result.get("subtype", "success") != "success":
            why = text or "; ".join(map(str, as_list(result.get("errors")))) or result["subtype"]
            return RunEnding(limits.fitted(f"Claude Code failed: {why}"), self._folder), code or 1
        # The client also reports success for a turn that a hook ended. That one has no final text.
        text = text or self._last_text
        return RunEnding(limits.fitted(text), self._folder, not (self._ended_with_text and text)), 0


def _call_text(name: Any, given: Any) -> str:
    named = ("command", "file_path", "pattern", "url", "query", "subject", "description")
    return one_line(f"{name} {first_text(as_object(given), *named) or ''}", 200)


def _run(folder: str, client: str, arguments: list[str]) -> tuple[RunEnding | None, int]:
    os.chdir(folder)
    os.environ.pop("CLAUDE_CODE_TASK_LIST_ID", None)  # Each run keeps a list of its own.
    board, task_id = Board(), os.environ[TASK_VARIABLE]
    stream = _Stream(folder)
    with tempfile.TemporaryDirectory(prefix="nbtasks-") as scratch:
        arguments = with_our_hooks(arguments, Path(scratch, "settings.json"))
        # Not an argument, which has a limit on its length and is shown to every user.
        prompt = Path(scratch, "prompt")
        prompt.write_text(access_of(board).read(lambda s: prompt_for(s, task_id)), "utf-8")
        with (
            prompt.open("rb") as given,
            subprocess.Popen(
                [client, *arguments, *_HEADLESS], stdin=given, stdout=subprocess.PIPE
            ) as process,
        ):
            for line in process.stdout or ():
                stream.read(line.decode(errors="replace"))
    ending, code = stream.ending(process.returncode)
    with suppress(NbtasksError, OSError):  # A board that is out of reach must not lose the result.
        _wrap_up(access_of(board), task_id, stream, ending, code)
    return ending, code


def _wrap_up(
    access: Access, task_id: str, stream: _Stream, ending: RunEnding | None, code: int
) -> None:
    """Note what was denied, end the task in the session's log, and make its cost final."""
    denied = stream.denied_calls()
    note = limits.fitted("\n- ".join(["Claude Code was not allowed to use:", *denied]), 4_000)

    def finish(tx: Transaction) -> HookSession:
        session, record = HookSession(tx, stream.session_id), tx.store.get(task_id)
        assert record is not None
        if why_stopped(tx.store, os.environ[JOB_VARIABLE], ending):
            status = Status.PENDING
        else:
            status = Status.FAILED if code else Status.COMPLETED
            if denied:
                tx.note(record, note)
        session.log_own_task(record.task, status)
        return session

    session = access.write(finish)
    if session.transcript:
        session.write_log(access.engine.location)
        Follower(access.engine.location, session.id, None).catch_up()


def main(path: str, folder: str, client: str, *arguments: str) -> int:
    # Opened first, since the project may be renamed while the client works.
    with open(path, "w", encoding="utf-8") as file:
        try:
            ending, code = _run(folder, client, list(arguments))
        except (NbtasksError, OSError) as error:
            ending, code = RunEnding(f"Cannot run Claude Code: {error}", folder), 1
            print(ending.result)
        if ending:
            json.dump(ending, file)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

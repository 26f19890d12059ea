"""The task verbs, such as add, list and complete, for both the command line and `%task`."""

import re
from collections.abc import Callable
from typing import Any

from nbtasks.board.board import Board, access_of, board_for
from nbtasks.board.claims import start_next
from nbtasks.board.feed import Feed
from nbtasks.board.limits import typed_budget
from nbtasks.board.system import native
from nbtasks.commands.arguments import (
    Arguments,
    Invocation,
    Misuse,
    Option,
    Verb,
    VerbOutput,
    check_known,
)
from nbtasks.commands.task_text import (
    answered_text,
    details,
    inbox_text,
    plans_text,
    task_line,
    why_none_is_ready,
)
from nbtasks.commands.terminal import json_text, say
from nbtasks.core.errors import TaskNotFound
from nbtasks.core.events import event_to_json, request_to_json, task_to_json
from nbtasks.core.task import Status, Task
from nbtasks.core.text import as_last_shown, counted, inert, one_line


def _changed(task: Task, remark: str = "") -> VerbOutput:
    return VerbOutput(lambda: task_line(task) + remark, lambda: task_to_json(task))


def _given(call: Invocation, *names: str) -> dict[str, Any]:
    return {name: call.options[name] for name in names if name in call.options}


def _task_fields(call: Invocation) -> dict[str, Any]:
    options = call.options
    given = _given(call, "id", "subject", "description", "owner", "parent", "check")
    if "blocked_by" in options:
        values = options["blocked_by"]
        given["blocked_by"] = [ref for value in values for ref in _blockers(call, value)]
    if "review" in options and "no_review" in options:
        raise Misuse("Give --review or --no-review, not both.")
    if "review" in options or "no_review" in options:
        given["review"] = "review" in options
    if "budget" in options:
        given["budget"] = typed_budget(options["budget"])
    return given


def _blockers(call: Invocation, value: str) -> list[str]:
    are_numbers = re.fullmatch(r"[\d,\s]*", value)
    parts = re.split(r"[,\s]" if are_numbers else ",", value)
    if len(parts) > 1 and access_of(call.board).first_known([value]):
        return [value]
    return [part.strip() for part in parts if part.strip()]


def add(call: Invocation) -> VerbOutput:
    return _changed(call.board.add(call.text, **_task_fields(call)))


def edit(call: Invocation) -> VerbOutput:
    fields = _task_fields(call)
    if not fields:
        raise Misuse(
            "Say what to change: --subject, --description, --owner, --blocked-by, --parent, "
            "--check, --review or --budget."
        )
    return _changed(call.board.update(call.task, **fields))


def _calls(method: Callable[[Board, str], Task]) -> Callable[[Invocation], VerbOutput]:
    """The act of a verb that only hands its task to the board."""
    return lambda call: _changed(method(call.board, call.task))


start = _calls(Board.start)
pause = _calls(Board.pause)
reopen = _calls(Board.reopen)
delete = _calls(Board.delete)
stop = _calls(Board.stop)


def note(call: Invocation) -> VerbOutput:
    task = call.board.note(call.task, call.text)
    return VerbOutput(lambda: task_line(task, noted=True), lambda: task_to_json(task))


def complete(call: Invocation) -> VerbOutput:
    return _finished(call.board.complete(call.task, call.text or None))


def fail(call: Invocation) -> VerbOutput:
    return _finished(call.board.fail(call.task, call.text or None))


def _finished(task: Task) -> VerbOutput:
    if task.waiting == "review":
        return _changed(task, "\nA person must accept the result. Go on to another task.")
    is_late = task.status == Status.DELETED
    return _changed(task, "\nIt had been deleted, so the result is kept as a note." * is_late)


def move(call: Invocation) -> VerbOutput:
    return _changed(call.board.move(call.task, call.options.get("before")))


def inbox(call: Invocation) -> VerbOutput:
    requests = call.board.inbox()
    return VerbOutput(
        lambda: inbox_text(call.feed, requests, call.program),
        lambda: [request_to_json(request) for request in requests],
    )


def answer(call: Invocation) -> VerbOutput:
    request = call.board.answer(call.task, call.text)
    return VerbOutput(
        lambda: answered_text(call.feed, request, call.program), lambda: request_to_json(request)
    )


def reset(call: Invocation) -> VerbOutput:
    tasks = call.board.reset()
    return VerbOutput(
        lambda: f"Plan {call.board.plan!r} has {counted(len(tasks), 'pending task')}.",
        lambda: [task_to_json(task) for task in tasks],
    )


def pause_all(call: Invocation) -> VerbOutput:
    call.board.pause_all()
    said = f"Every agent of the board now waits. To let them go on: {call.program} resume-all"
    return VerbOutput(lambda: said, lambda: {"paused": True})


def resume_all(call: Invocation) -> VerbOutput:
    call.board.resume_all()
    return VerbOutput(lambda: "The board's agents may go on.", lambda: {"paused": False})


def next_(call: Invocation) -> VerbOutput:
    return _handed_out(call, call.board.next())


def claim(call: Invocation) -> VerbOutput:
    return _handed_out(call, start_next(access_of(call.board)))


def _handed_out(call: Invocation, task: Task | None) -> VerbOutput:
    if task is None:
        return VerbOutput(lambda: why_none_is_ready(call.feed), lambda: None)
    return _changed(task, f"\n{inert(task.description)}" if task.description else "")


def list_(call: Invocation) -> VerbOutput:
    statuses = [part for value in call.options.get("status", ()) for part in value.split(",")]
    check_known("status", statuses, tuple(Status))
    feed = call.feed
    plan = None if call.options.get("all") else feed.plan
    tasks = [record.task for record in feed.page(plan, statuses=statuses, limit=None)[0]]
    notices = [f"Task file: {one_line(line)}" for line in (feed.notice() or "").splitlines()]
    for notice in notices if call.options.get("json") else ():
        say(notice)
    return VerbOutput(
        lambda: "\n".join([plans_text(feed, plan, tasks, call.program), *notices]),
        lambda: [task_to_json(task) for task in tasks],
    )


def show(call: Invocation) -> VerbOutput:
    record = call.feed.record(call.task)
    events = call.feed.events(task_id=record.task.id)
    return VerbOutput(
        lambda: details(call.feed, record, events, call.program),
        lambda: {
            **task_to_json(record.task),
            "extras": [list(pair) for pair in record.extras],
            "history": [event_to_json(event) for event in events],
        },
    )


def brief(call: Invocation) -> VerbOutput:
    text = call.board.brief()
    return VerbOutput(lambda: inert(text).removesuffix("\n"), lambda: text)


def launch(call: Invocation) -> VerbOutput:
    return _changed(call.board.launch(call.text, call.command))


def delegate(call: Invocation) -> VerbOutput:
    given = call.command
    try:
        words = native.split_command(given) if isinstance(given, str) else given
    except ValueError as error:
        raise Misuse(f"The arguments for claude cannot be read: {error}.") from None
    return _changed(call.board.delegate(call.task, *words))


def diff(call: Invocation) -> VerbOutput:
    text = call.board.diff(call.task)
    shown = inert(text.replace("\r\n", "\n")).removesuffix("\n")
    return VerbOutput(lambda: shown, lambda: text)


def merge(call: Invocation) -> VerbOutput:
    task = call.board.merge(call.task)
    return VerbOutput(lambda: inert(task.notes[-1]), lambda: task_to_json(task))


def output(call: Invocation) -> VerbOutput:
    text = call.board.output(call.task)
    return VerbOutput(lambda: inert(as_last_shown(text)).removesuffix("\n"), lambda: text)


def attach(call: Invocation) -> VerbOutput:
    given = _given(call, "command", "pid", "host", "session")
    if "command" not in given:
        raise Misuse("Say what the process runs: --command COMMAND.")
    if re.fullmatch(r"[0-9]{1,12}", given.get("pid", "")):  # The board refuses anything else.
        given["pid"] = int(given["pid"])
    return _changed(call.board.attach(call.task, **given))


_FIELDS = (
    Option("--description", "TEXT", "The longer text", prose=True),
    Option("--owner", "NAME", "Who it is assigned to", prose=True),
    Option(
        "--blocked-by",
        "TASK",
        "A task to wait for; repeat it, or put commas between ids",
        prose=True,
        repeats=True,
    ),
    Option("--parent", "TASK", "The task that this is a subtask of", prose=True),
    Option("--check", "COMMAND", "Must pass before an agent's completion counts", prose=True),
    Option("--review", None, "A person must accept an agent's result"),
    Option("--no-review", None, "No longer ask for that"),
    Option("--budget", "DOLLARS", "What agents may spend on it, with its subtasks"),
)
_ID = Option("--id", "ID", "An id of your own, in place of the next number")
_SUBJECT = Option("--subject", "TEXT", "The new subject", prose=True)
_BEFORE = Option("--before", "TASK", "The task to put it in front of; else it goes last", True)
_LIST = (
    Option("--all", None, "Every plan of the board"),
    Option("--status", "STATUS", "Only this status, which may be deleted", repeats=True),
)
_PROCESS = (
    Option("--command", "COMMAND", "What the process runs; required", prose=True),
    Option("--pid", "PID", "Its process id"),
    Option("--host", "HOST", "Its machine, if that is another"),
    Option("--session", "NAME", "Its tmux session, batch job or other name"),
)

VERBS = (
    Verb(
        "add",
        "SUBJECT",
        "Add a task, or update the one that has this subject",
        '"Fit model" --blocked-by 1',
        add,
        (*_FIELDS, _ID),
    ),
    Verb("list", "", "List the plan's tasks", "--all", list_, _LIST),
    Verb("show", "TASK", "Show all of a task of any plan, with its history", "2", show),
    Verb("next", "", "Show the task that would be handed out next", "", next_),
    Verb("claim", "", "Start the next task, so that nobody else gets it", "", claim),
    Verb("start", "TASK", "Mark a task as in progress, or resume a paused one", "2", start),
    Verb("note", "TASK TEXT", "Add a note", '2 "3 of 8 folds done"', note),
    Verb("complete", "TASK [RESULT]", "Finish a task", '2 "R² 0.93"', complete, alias="done"),
    Verb("fail", "TASK [RESULT]", "Finish a task as failed", '2 "Out of memory"', fail),
    Verb("pause", "TASK", "Keep a task from being handed out", "2", pause),
    Verb("pause-all", "", "Hold every agent of the board; no status changes", "", pause_all),
    Verb("resume-all", "", "Let the agents go on after pause-all", "", resume_all),
    Verb("reopen", "TASK", "Make a task pending again, a deleted one too", "2", reopen),
    Verb("delete", "TASK", "Take a task off every list", "2", delete, alias="rm"),
    Verb(
        "edit",
        "TASK",
        "Change a task's fields; an empty value clears one",
        '2 --owner ada --blocked-by ""',
        edit,
        (_SUBJECT, *_FIELDS),
    ),
    Verb("move", "TASK", "Change a task's place", "3 --before 1", move, (_BEFORE,)),
    Verb("inbox", "", "List what waits for a person, in every plan", "", inbox),
    Verb(
        "answer", "ID TEXT", "Answer a request: yes approves, other text refuses", "1 yes", answer
    ),
    Verb("reset", "", "Make every task of the plan pending again", "", reset),
    Verb("brief", "", "Print the task file: enough to resume from", "", brief),
    Verb(
        "launch",
        "SUBJECT -- COMMAND",
        "Start a background job that finishes its task",
        '"Train model" -- python train.py --epochs 5',
        launch,
    ),
    Verb(
        "delegate",
        "TASK [-- ARGUMENTS]",
        "Have Claude Code do a task, as its job",
        "2 -- --permission-mode acceptEdits",
        delegate,
    ),
    Verb("diff", "TASK", "Show what a task's delegated runs changed", "2", diff),
    Verb("merge", "TASK", "Bring a worktree run's changes into your files", "2", merge),
    Verb("output", "TASK", "Print what a task's job has written", "4", output),
    Verb("stop", "TASK", "End a task's job, with its children", "4", stop),
    Verb(
        "attach",
        "TASK",
        "Record a process that was started elsewhere",
        '4 --command "pg_dump orders" --host db-2 --pid 48213',
        attach,
        _PROCESS,
    ),
)

NAMED = {name: verb for verb in VERBS for name in (verb.name, verb.alias) if name}


def verbs_help() -> str:
    return "\n".join(
        f"  {f'{verb.name} {verb.takes}':<30}{verb.summary}"
        + (f" (also: {verb.alias})" if verb.alias else "")
        for verb in VERBS
    )


_PROGRAMS = {"cli": "nbtasks", "magic": "%task"}
_LACKS = {
    "SUBJECT": "The subject is empty",
    "TASK": "Name a task, by id or subject",
    "ID": "Name a request, by the id that inbox shows",
}


def perform(verb: Verb, typed: Arguments, board: Board, via: str) -> str:
    board = board_for(access_of(board).through(via))
    usage = f"Usage: {_PROGRAMS[via]} {verb.name} {verb.takes}".rstrip()
    first, _, second = verb.takes.partition(" ")
    if typed.text and not first:
        raise Misuse(f"{verb.name} takes no text, but got {one_line(typed.text, 40)!r}. {usage}")
    if first and not typed.text.strip():
        raise Misuse(f"{_LACKS[first]}. {usage}")
    if verb.takes.endswith("COMMAND") and not typed.command:
        raise Misuse(f"The command is missing. {usage}")
    task, text = typed.text, typed.text
    if first != "SUBJECT" and second and not verb.takes_command:
        if first == "ID":
            task, text = min(typed.splits, key=lambda split: len(split[0]))
        else:
            task, text = _task_and_text(board, typed)
        if second == "TEXT" and not text:
            raise Misuse(f"The text is missing. {usage}")
    feed = Feed(board, quiet=False)
    reply = verb.act(
        Invocation(board, feed, task, text, typed.options, typed.command, _PROGRAMS[via])
    )
    return json_text(reply.json()) if typed.options.get("json") else reply.text()


def _task_and_text(board: Board, typed: Arguments) -> tuple[str, str]:
    splits = dict(typed.splits)
    if len(splits) == 1:
        return typed.splits[0]
    task = access_of(board).first_known(splits)
    if task is None:
        task = _likeliest(board, list(splits))
    return task, splits[task]


def _likeliest(board: Board, names: list[str]) -> str:
    """When no way to split the words names a task: the name whose error will help most."""
    shortest = min(names, key=len)
    if shortest.isdigit():
        return shortest
    for name in names[:1] + sorted(names, key=len)[:6][::-1]:
        try:
            board[name]
        except TaskNotFound as error:
            if error.closest:
                return name
    return names[0]

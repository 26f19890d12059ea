"""What each verb does: one call to the board, and its reply."""

from __future__ import annotations

import re
from typing import Any

from nbtasks.board.board import access_of
from nbtasks.board.claims.claimant import start_next
from nbtasks.board.limits import typed_budget
from nbtasks.board.system import native
from nbtasks.core.encoding import event_to_json, task_to_json
from nbtasks.core.request import Request
from nbtasks.core.task import Status, Task
from nbtasks.core.text import as_last_shown, counted, inert, one_line
from nbtasks.verbs.listing import (
    answered_text,
    inbox_text,
    plans_text,
    task_line,
    why_none_is_ready,
)
from nbtasks.verbs.spec import Invocation, Misuse, Reply, unknown
from nbtasks.verbs.terminal import say


def _changed(task: Task, remark: str = "") -> Reply:
    return Reply(lambda: task_line(task) + remark, lambda: task_to_json(task))


def _given_fields(call: Invocation, *names: str) -> dict[str, Any]:
    given = {name: call.options[name] for name in names if name in call.options}
    if "blocked_by" in call.options:
        values = call.options["blocked_by"]
        given["blocked_by"] = [ref for value in values for ref in _blockers(call, value)]
    return given


def _editable_fields(call: Invocation, *more: str) -> dict[str, Any]:
    options = call.options
    given = _given_fields(call, "description", "owner", "parent", "check", *more)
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


def add(call: Invocation) -> Reply:
    return _changed(call.board.add(call.text, **_editable_fields(call, "id")))


def edit(call: Invocation) -> Reply:
    fields = _editable_fields(call, "subject")
    if not fields:
        raise Misuse(
            "Say what to change: --subject, --description, --owner, --blocked-by, --parent, "
            "--check, --review or --budget."
        )
    return _changed(call.board.update(call.task, **fields))


def start(call: Invocation) -> Reply:
    return _changed(call.board.start(call.task))


def pause(call: Invocation) -> Reply:
    return _changed(call.board.pause(call.task))


def reopen(call: Invocation) -> Reply:
    return _changed(call.board.reopen(call.task))


def delete(call: Invocation) -> Reply:
    return _changed(call.board.delete(call.task))


def note(call: Invocation) -> Reply:
    task = call.board.note(call.task, call.text)
    return Reply(lambda: task_line(task, noted=True), lambda: task_to_json(task))


def complete(call: Invocation) -> Reply:
    return _finished(call.board.complete(call.task, call.text or None))


def fail(call: Invocation) -> Reply:
    return _finished(call.board.fail(call.task, call.text or None))


def _finished(task: Task) -> Reply:
    if task.waiting == "review":
        return _changed(task, "\nA person must accept the result. Go on to another task.")
    is_late = task.status == Status.DELETED
    return _changed(task, "\nIt had been deleted, so the result is kept as a note." * is_late)


def move(call: Invocation) -> Reply:
    return _changed(call.board.move(call.task, call.options.get("before")))


def inbox(call: Invocation) -> Reply:
    requests = call.board.inbox()
    return Reply(
        lambda: inbox_text(call.feed, requests, call.program),
        lambda: [_request_to_json(request) for request in requests],
    )


def answer(call: Invocation) -> Reply:
    request = call.board.answer(call.task, call.text)
    return Reply(lambda: answered_text(call.feed, request), lambda: _request_to_json(request))


def _request_to_json(request: Request) -> dict[str, Any]:
    shown = ("id", "kind", "task_id", "text", "options", "asked_by", "answer")
    fields = {name: getattr(request, name) for name in shown}
    return {**fields, "asked_at": request.asked_at.isoformat()}


def reset(call: Invocation) -> Reply:
    tasks = call.board.reset()
    return Reply(
        lambda: f"Plan {call.board.plan!r} has {counted(len(tasks), 'pending task')}.",
        lambda: [task_to_json(task) for task in tasks],
    )


def next_(call: Invocation) -> Reply:
    return _handed_out(call, call.board.next())


def claim(call: Invocation) -> Reply:
    return _handed_out(call, start_next(access_of(call.board)))


def _handed_out(call: Invocation, task: Task | None) -> Reply:
    if task is None:
        return Reply(lambda: why_none_is_ready(call.feed), lambda: None)
    return _changed(task, f"\n{inert(task.description)}" if task.description else "")


def list_(call: Invocation) -> Reply:
    statuses = [part for value in call.options.get("status", ()) for part in value.split(",")]
    for status in statuses:
        if status not in tuple(Status):
            raise Misuse(f"{unknown('status', status, Status)} There are: {', '.join(Status)}.")
    feed = call.feed
    plan = None if call.options.get("all") else feed.plan
    tasks = [record.task for record in feed.page(plan, statuses=statuses, limit=None)[0]]
    notices = [f"Task file: {one_line(line)}" for line in (feed.notice() or "").splitlines()]
    for notice in notices if call.options.get("json") else ():
        say(notice)
    return Reply(
        lambda: "\n".join([plans_text(feed, plan, tasks, call.program), *notices]),
        lambda: [task_to_json(task) for task in tasks],
    )


def show(call: Invocation) -> Reply:
    from nbtasks.verbs.task_details import details

    record = call.feed.record(call.task)
    events = call.feed.events(task_id=record.task.id)
    return Reply(
        lambda: details(call.feed, record, events),
        lambda: {
            **task_to_json(record.task),
            "extras": [list(pair) for pair in record.extras],
            "history": [event_to_json(event) for event in events],
        },
    )


def brief(call: Invocation) -> Reply:
    text = call.board.brief()
    return Reply(lambda: inert(text).removesuffix("\n"), lambda: text)


def launch(call: Invocation) -> Reply:
    return _changed(call.board.launch(call.text, call.command))


def delegate(call: Invocation) -> Reply:
    given = call.command
    try:
        words = native.split_command(given) if isinstance(given, str) else given
    except ValueError as error:
        raise Misuse(f"The arguments for claude cannot be read: {error}.") from None
    return _changed(call.board.delegate(call.task, *words))


def stop(call: Invocation) -> Reply:
    return _changed(call.board.stop(call.task))


def output(call: Invocation) -> Reply:
    text = call.board.output(call.task)
    return Reply(lambda: inert(as_last_shown(text)).removesuffix("\n"), lambda: text)


def attach(call: Invocation) -> Reply:
    given = _given_fields(call, "command", "pid", "host", "session")
    if "command" not in given:
        raise Misuse("Say what the process runs: --command COMMAND.")
    if re.fullmatch(r"[0-9]{1,12}", given.get("pid", "")):  # The board refuses anything else.
        given["pid"] = int(given["pid"])
    return _changed(call.board.attach(call.task, **given))

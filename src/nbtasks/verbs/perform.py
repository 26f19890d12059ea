"""Check what was typed against what a verb takes, act, and give the text to print."""

from __future__ import annotations

from nbtasks.board.board import Board, access_of, board_for
from nbtasks.board.feed import Feed
from nbtasks.core.errors import TaskNotFound
from nbtasks.core.text import one_line
from nbtasks.verbs.spec import Arguments, Invocation, Misuse, Verb
from nbtasks.verbs.terminal import json_text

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

"""What a person may do in the panel. Each command is one call to the board."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import defstruct

from nbtasks.board.feed import Feed
from nbtasks.board.limits import typed_budget
from nbtasks.views.board.protocol import Listed, Outcome
from nbtasks.views.protocol import Command, Name


class Add(Command, tag="add"):
    plan: Name
    text: str
    parent: Name | None


class Answer(Command, tag="answer"):
    request: Name
    text: str


class TaskCommand(Command):
    plan: Name
    task: Name


class Edit(TaskCommand, tag="edit"):
    field: Literal["subject", "description", "owner", "check", "budget", "parent"]
    text: str


class Review(TaskCommand, tag="review"):
    wanted: bool


class Block(TaskCommand, tag="block"):
    blockers: list[str]


class Note(TaskCommand, tag="note"):
    text: str


class Move(TaskCommand, tag="move"):
    before: Name | None


class Undelete(TaskCommand, tag="undelete"):
    pass


class StatusChange(TaskCommand):
    """`seen` is the status that the person saw. The tag names the board's method."""

    seen: Literal[Listed, "deleted"]
    # The person's reason, which the agent is told.
    note: str | None


_STATUS_VERBS = ("start", "pause", "reopen", "complete", "fail", "delete", "stop")
COMMANDS: tuple[type[Any], ...] = (
    *(Add, Answer, Edit, Review, Block, Note, Move, Undelete),
    *(defstruct(verb.title(), [], bases=(StatusChange,), tag=verb) for verb in _STATUS_VERBS),
)


def carry_out(feed: Feed, command: Add | Answer | TaskCommand) -> Outcome:
    if isinstance(command, Answer):
        request = feed.acting(feed.plan).answer(command.request, command.text)
        return Outcome(request.task_id or "", existed=False)
    board = feed.acting(command.plan)
    match command:
        case Add():
            before = len(board)
            added = board.add(command.text, parent=command.parent)
            return Outcome(added.id, existed=len(board) == before)
        case Edit(field="budget"):
            board.update(command.task, budget=typed_budget(command.text))
        case Edit(field="check"):
            board.update(command.task, check=command.text.strip() or None)
        case Edit(field="parent"):
            board.update(command.task, parent=command.text.strip() or None)
        case Review():
            board.update(command.task, review=command.wanted)
        case Block():
            board.update(command.task, blocked_by=command.blockers)
        case Edit():
            fields: dict[str, Any] = {command.field: command.text}
            board.update(command.task, **fields)
        case Note():
            board.note(command.task, command.text)
        case Move():
            board.move(command.task, before=command.before)
        case Undelete():
            feed.undelete(command.task)
        case StatusChange():
            board = feed.acting(command.plan, seen=(command.task, command.seen))
            if command.note and command.note.strip():
                board.note(command.task, command.note)
            getattr(board, str(command.__struct_config__.tag))(command.task)
    return Outcome(command.task, existed=False)

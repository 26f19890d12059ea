"""What a person may do in the panel. Each command is one call to the board."""

from typing import Any, Literal

from msgspec import defstruct

from nbtasks.board.feed import Feed
from nbtasks.board.limits import typed_budget
from nbtasks.panel.board_protocol import CommandResult, Listed
from nbtasks.panel.protocol import Command, Name


class Add(Command, tag="add"):
    plan: Name
    text: str
    parent: Name | None


class AnswerRequest(Command, tag="answer"):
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


class SetBlockers(TaskCommand, tag="block"):
    blockers: list[str]


class AddNote(TaskCommand, tag="note"):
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
    *(Add, AnswerRequest, Edit, Review, SetBlockers, AddNote, Move, Undelete),
    *(defstruct(verb.title(), [], bases=(StatusChange,), tag=verb) for verb in _STATUS_VERBS),
)


def carry_out(feed: Feed, command: Add | AnswerRequest | TaskCommand) -> CommandResult:
    if isinstance(command, AnswerRequest):
        request = feed.acting(feed.plan).answer(command.request, command.text)
        return CommandResult(request.task_id or "", existed=False)
    board = feed.acting(command.plan)
    match command:
        case Add():
            before = len(board)
            added = board.add(command.text, parent=command.parent)
            return CommandResult(added.id, existed=len(board) == before)
        case Edit(field="budget"):
            board.update(command.task, budget=typed_budget(command.text))
        case Edit(field="check"):
            board.update(command.task, check=command.text.strip() or None)
        case Edit(field="parent"):
            board.update(command.task, parent=command.text.strip() or None)
        case Review():
            board.update(command.task, review=command.wanted)
        case SetBlockers():
            board.update(command.task, blocked_by=command.blockers)
        case Edit():
            fields: dict[str, Any] = {command.field: command.text}
            board.update(command.task, **fields)
        case AddNote():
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
    return CommandResult(command.task, existed=False)

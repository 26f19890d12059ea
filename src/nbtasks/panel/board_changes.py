"""A delegated run in the panel: what it changed, and the commands that merge it or send it back.

Those two write the project's files and start a program. So they are commands of their own, and a
view that takes only answers does neither.
"""

from nbtasks.board import history
from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.board import access_of
from nbtasks.board.feed import Feed
from nbtasks.board.jobs import delegation
from nbtasks.board.jobs.watch import latest_delegation
from nbtasks.core.errors import NbtasksError
from nbtasks.core.task import YES, Task
from nbtasks.core.text import inert
from nbtasks.panel.board_protocol import CheckRow, CommandResult, UsageFigures
from nbtasks.panel.board_rows import rows_of
from nbtasks.panel.protocol import Command, Name, PanelMessage, PanelRequest, block, line

_SHOWN_FILES, _SHOWN_CHARACTERS = 300, 200_000


class ChangesQuestion(PanelRequest, tag="changes"):
    task: Name


class MergeRun(Command, tag="merge"):
    task: Name


class SendBack(Command, tag="send-back"):
    request: Name
    text: str


RunCommand = MergeRun | SendBack
RUN_COMMANDS: tuple[type[PanelRequest], ...] = (MergeRun, SendBack)


class FileChange(PanelMessage):
    path: str
    added: int
    removed: int
    diff: str


class RunChanges(PanelMessage):
    """`problem` says why there is no diff, and `merged` what came of a merge."""

    files: list[FileChange]
    total: int
    problem: str
    worktree: str
    merged: str
    verdict: CheckRow | None
    usage: UsageFigures | None


def changes_of(feed: Feed, task_id: str) -> RunChanges:
    access = access_of(feed.acting(feed.plan))
    record, _, run = delegation.find_run(access, feed.record(task_id).task)
    try:
        files, problem = delegation.file_diffs(feed.engine.location, run, _SHOWN_CHARACTERS), ""
    except NbtasksError as error:
        files, problem = [], line(str(error), 600)
    return RunChanges(
        files=[
            FileChange(line(f.path, 300), f.added, f.removed, inert(f.text.replace("\r\n", "\n")))
            for f in files[:_SHOWN_FILES]
        ],
        total=len(files),
        problem=problem,
        worktree=line(run.worktree),
        merged=line(run.merged, 1_000),
        verdict=_verdict(feed, record.task),
        usage=rows_of(feed, [record])[0].usage,
    )


def _verdict(feed: Feed, task: Task) -> CheckRow | None:
    found = feed.read(lambda store: history.latest_verdict(store, task))
    if found is None or found.command != task.check:
        return None
    return CheckRow(None, found.passed, line(found.command), block(found.output))


def act_on_run(feed: Feed, command: RunCommand) -> CommandResult:
    board = feed.acting(feed.plan)
    if isinstance(command, MergeRun):
        return CommandResult(board.merge(feed.record(command.task).task).id, existed=False)
    request = board.answer(command.request, command.text)
    is_refused = request.kind == "review" and request.answer != YES
    if is_refused and request.task_id and request.asked_by == CLAUDE_CODE:
        record = feed.record(request.task_id)
        found = latest_delegation(record, feed.engine.jobs_folder)
        try:
            if found and found[0].session == record.token:  # Not a session in a terminal.
                board.delegate(record.task)
        except NbtasksError as error:
            raise NbtasksError(f"Your note is kept, but no run was started. {error}") from None
    return CommandResult(request.task_id or "", existed=False)

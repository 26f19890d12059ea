"""What a board and logs have in common, as far as the panel can tell."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from nbtasks.board.board import Board
from nbtasks.core.errors import InvalidInput
from nbtasks.views.board.protocol import BoardFrame
from nbtasks.views.board.table import board_table
from nbtasks.views.logs.protocol import LogsFrame
from nbtasks.views.logs.table import logs_table
from nbtasks.views.protocol import BrokenFrame, Frame, Message, Request
from nbtasks.views.static_table import Table

if TYPE_CHECKING:
    import pandas as pd

    from nbtasks.logs.logs import Logs


class View(Protocol):
    """Every method may be called from any thread."""

    # Whether the source can change, and so needs watching.
    live: bool
    requests: tuple[type[Request], ...]

    def version(self) -> str:
        """Differs after any change."""

    def wait(self, version: str, timeout: float) -> str:
        """The version, once it differs or the time is up."""

    def frame(self) -> Frame: ...

    def answer(self, request: Request) -> Message:
        """Answer one of the `requests`, or carry it out if it is a command."""

    def report(self) -> Message:
        """The answers that an offline report carries."""

    def selection(self, session: str, key: str) -> pd.DataFrame:
        """The row that a key stands for, or no rows."""

    def close(self) -> None: ...


def shown_part(source: object) -> Board | Logs:
    """The source itself, or the board of plan tools."""
    board = getattr(source, "board", source)
    if isinstance(board, Board):
        return board
    from nbtasks.logs.logs import Logs

    if isinstance(source, Logs):
        return source
    raise InvalidInput(
        f"This {type(source).__name__} cannot be shown. Give a Board, PlanTools or the Logs "
        "from read_logs()."
    )


def view_of(
    source: object, *, follow: bool = False, writable: bool = False, text: bool = True
) -> View:
    shown = shown_part(source)
    if isinstance(shown, Board):
        from nbtasks.views.board.view import BoardView

        return BoardView(shown, writable=writable)
    from nbtasks.views.logs.view import LogsView

    return LogsView(shown, follow=follow, with_text=text)


def table_of(frame: Frame) -> Table:
    if isinstance(frame, BoardFrame):
        return board_table(frame).trimmed(frame.at)
    if isinstance(frame, LogsFrame):
        return logs_table(frame).trimmed(frame.at)
    assert isinstance(frame, BrokenFrame)
    return Table(frame.error).trimmed(frame.at)


def table_output(frame: Frame, name: str) -> dict[str, str]:
    """The table as a notebook's output, which follows its panel's. `name` is its class."""
    table = table_of(frame)
    return {"text/html": table.html(name, frame.version), "text/plain": table.text()}

"""What a board and logs have in common, as far as the panel can tell."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from nbtasks.board.board import Board
from nbtasks.core.errors import InvalidInput
from nbtasks.views.request import Request
from nbtasks.views.wire import Json

if TYPE_CHECKING:
    import pandas as pd

    from nbtasks.logs.logs import Logs


class View(Protocol):
    """Every method may be called from any thread."""

    # Whether the source can change, and so needs watching.
    live: bool
    questions: tuple[str, ...]
    commands: tuple[str, ...]

    def version(self) -> str:
        """Differs after any change."""

    def wait(self, version: str, timeout: float) -> str:
        """The version, once it differs or the time is up."""

    def frame(self) -> Json:
        """What a new view shows first. Its size does not grow with the number of rows."""

    def answer(self, kind: str, request: Request) -> object:
        """Answer one of the `questions`, or carry out one of the `commands`."""

    def archive(self) -> Json:
        """Everything that can be asked, for a report."""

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
        f"A {type(source).__name__} cannot be shown. Give a Board, PlanTools or the Logs "
        "from read_logs()."
    )


def view_of(source: object, *, follow: bool = False, writable: bool = False) -> View:
    shown = shown_part(source)
    if isinstance(shown, Board):
        from nbtasks.views.board_view import BoardView

        return BoardView(shown, writable=writable)
    from nbtasks.views.logs_view import LogsView

    return LogsView(shown, follow=follow)

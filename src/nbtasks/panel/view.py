"""The view of a board or of logs, and the responder that answers the panel from it."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from nbtasks.board.board import Board
from nbtasks.core.errors import InvalidInput, NbtasksError
from nbtasks.panel.board_protocol import BoardFrame
from nbtasks.panel.logs_protocol import LogsFrame
from nbtasks.panel.protocol import (
    BrokenFrame,
    Command,
    Envelope,
    Frame,
    PanelMessage,
    PanelRequest,
    PanelResponse,
    Sync,
    TableOutput,
    TableQuestion,
    checked,
    dumps,
    line,
    now,
)
from nbtasks.panel.static_table import Table, board_table, logs_table

if TYPE_CHECKING:
    import pandas as pd

    from nbtasks.logs.logs import Logs

_REMEMBERED_COMMANDS = 1_000
_WHAT_WAITS = "If a cell is waiting, `nbtasks inbox` in a terminal shows what for."


class View(Protocol):
    """Every method may be called from any thread."""

    # Whether the source can change, and so needs watching.
    live: bool
    requests: tuple[type[PanelRequest], ...]

    def version(self) -> str:
        """Differs after any change."""

    def wait(self, version: str, timeout: float) -> str:
        """The version, once it differs or the time is up."""

    def frame(self) -> Frame: ...

    def answer(self, request: PanelRequest) -> PanelMessage:
        """Answer one of the `requests`, or carry it out if it is a command."""

    def report(self) -> PanelMessage:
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
        from nbtasks.panel.board_view import BoardView

        return BoardView(shown, writable=writable)
    from nbtasks.panel.logs_view import LogsView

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
    if isinstance(frame, BoardFrame):  # After a reload during a cell, this may be all that shows.
        table = table._replace(footnote=f"{table.footnote} {_WHAT_WAITS}")
    return {"text/html": table.html(name, frame.version), "text/plain": table.text()}


class Responder:
    """Thread-safe, and never raises: a failure is something for the panel to show."""

    def __init__(self, view: View) -> None:
        self.view = view
        kinds: list[type[PanelRequest]] = [Sync, TableQuestion, *view.requests]
        self._kinds = {str(kind.__struct_config__.tag): kind for kind in kinds}
        self._frame = Frame()
        self._framing = threading.RLock()
        self._outcomes: dict[str, PanelResponse] = {}
        self._commanding = threading.RLock()

    def frame(self) -> Frame:
        """The current frame: the same object for as long as nothing changes."""
        with self._framing:
            try:
                # Read the version first: if the source changes meanwhile, we only build again.
                version = self.view.version()
                if version != self._frame.version:
                    self._set_frame(version, self.view.frame())
            except Exception as error:
                self._set_error(error)
            return self._frame

    def next_frame(self, timeout: float) -> Frame:
        """The current frame, once something has changed or the time is up."""
        try:
            self.view.wait(self._frame.version, timeout)
        except Exception as error:  # Asking again could double a long wait for a lost server.
            with self._framing:
                self._set_error(error)
                return self._frame
        return self.frame()

    def _set_frame(self, version: str, frame: Frame) -> None:
        # Views drop a frame that is older than theirs, so `at` rises even if the clock is set back.
        self._frame = replace(frame, version=version, at=max(now(), self._frame.at + 1))

    def _set_error(self, error: Exception) -> None:
        if self._frame.version != (message := _explain(error)):
            self._set_frame(message, BrokenFrame(message))

    def respond(self, message: object) -> str:
        """The answer to a message, as JSON text."""
        rid = ""
        try:
            envelope = checked(message, Envelope)
            rid = envelope.rid
            if envelope.type not in self._kinds:
                raise InvalidInput(f"No request has the type {envelope.type!r}. Reload the page.")
            answer = self._answer(rid, checked(message, self._kinds[envelope.type]))
        except Exception as error:
            answer = PanelResponse(error=_explain(error))
        return dumps(replace(answer, rid=rid, now=now()))

    def _answer(self, rid: str, request: PanelRequest) -> PanelResponse:
        match request:
            case Sync():
                frame = self.frame()
                return PanelResponse(frame=None if frame.version == request.version else frame)
            case TableQuestion():
                if isinstance(frame := self.frame(), BrokenFrame):
                    return PanelResponse(error=frame.error)
                return PanelResponse(value=TableOutput(table_output(frame, request.name)))
            case Command():
                return replace(self._once(rid, request), frame=self.frame())
        return PanelResponse(value=self.view.answer(request))

    def _once(self, rid: str, command: Command) -> PanelResponse:
        # A view repeats a command whose answer was lost.
        with self._commanding:
            if rid not in self._outcomes:
                try:
                    self._outcomes[rid] = PanelResponse(value=self.view.answer(command))
                except Exception as error:
                    self._outcomes[rid] = PanelResponse(error=_explain(error))
                if len(self._outcomes) > _REMEMBERED_COMMANDS:
                    del self._outcomes[next(iter(self._outcomes))]
            return self._outcomes[rid]


def _explain(error: Exception) -> str:
    ours = isinstance(error, NbtasksError)
    return line(str(error) if ours else f"{type(error).__name__}: {error}", 600)

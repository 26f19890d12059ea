"""`%%task`: hold a task from the start of a plain cell to its end.

Running the body from inside a magic would break top-level await, tracebacks and Run All. So the
header becomes a comment, and the cell's own events open and close the work.
"""

from __future__ import annotations

import ast
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from IPython.core.error import UsageError

from nbtasks.notebook.cell_result import CellResult
from nbtasks.notebook.input_transformers import tracked_header
from nbtasks.notebook.magic_arguments import in_one_line

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

    from nbtasks.board.track import Work

# IPython's functions behind `!command`, `x = !command` and `%%bash`.
_RUNNERS = ("system", "system_raw", "system_piped", "getoutput", "shebang")
_SHELLS = ("IPython.", "ipykernel.", "google.colab.")
# Magics that run their text as the cell's own code.
_WRAPPERS = ("time", "capture")


class ShellCommandFailed(Exception):
    """Never raised: it is what the task's result says."""


class _InterruptWatch:
    """Notes an interrupt during a shell command, until it is closed, and passes each one on."""

    def __init__(self) -> None:
        self.stopped_a_command = False
        self._previous: Any = signal.getsignal(signal.SIGINT)
        if callable(self._previous) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, self._on_interrupt)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        self.stopped_a_command |= any(
            caller.f_code.co_name in _RUNNERS
            and caller.f_globals.get("__name__", "").startswith(_SHELLS)
            for caller, _ in traceback.walk_stack(frame)
        )
        self._previous(number, frame)

    def close(self) -> None:
        if signal.getsignal(signal.SIGINT) == self._on_interrupt:
            signal.signal(signal.SIGINT, self._previous)


def _ends_with_command(shell: Any, cell: str) -> bool:
    try:
        statements = ast.parse(shell.transform_cell(cell)).body
    except SyntaxError:
        return False
    match statements[-1:]:
        case [ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), given))]:
            match method, given:
                case "system", _:
                    return True
                case _, [ast.Constant(magic), *_, ast.Constant(str(body))] if magic in _WRAPPERS:
                    return method.endswith("_magic") and _ends_with_command(shell, body)
    return False


class _Refusal(ast.NodeTransformer):
    """Replaces a cell's code with an error, since raising in an event does not stop the cell."""

    def __init__(self, message: str) -> None:
        self._source = f"raise __import__('IPython').core.error.UsageError({message!r})"

    def visit_Module(self, node: ast.Module) -> ast.Module:
        return ast.parse(self._source)


class _OpenCell(NamedTuple):
    info: ExecutionInfo
    held: Work | _Refusal
    earlier_error: BaseException | None
    interrupts: _InterruptWatch
    outcome: CellResult
    # The shell's own `showtraceback`, which the cell's replaces.
    show_error: Callable[..., None]


def _stop_in(error: BaseException | None) -> BaseException | None:
    from nbtasks.board.scope import stop_in

    return stop_in(error)


def _show_stop_plainly(
    show: Callable[..., None], given: Any = None, *args: Any, **kwargs: Any
) -> None:
    """A stop that passed through a model's client leaves the cell as `Stopped`."""
    _, error, frames = given or sys.exc_info()
    if stopped := _stop_in(error):
        given = (type(stopped), stopped.with_traceback(frames), frames)
    show(given, *args, **kwargs)


class Tracker:
    def __init__(self, shell: Any, track: Callable[[str], Work]) -> None:
        self._shell, self._track = shell, track
        # A stack, since `%%capture` and `%run` run cells inside a cell.
        self._open: list[_OpenCell] = []

    def before_cell(self, info: ExecutionInfo) -> None:
        header = tracked_header(info.raw_cell or "")
        if header is None:
            return
        held: Work | _Refusal
        try:
            with in_one_line():
                held = self._track(header).__enter__()
        except (UsageError, KeyboardInterrupt) as error:
            held = _Refusal(f"The cell was not run. {str(error) or 'Interrupted.'}")
            self._shell.ast_transformers.append(held)
        earlier_error, show_error = getattr(sys, "last_value", None), self._shell.showtraceback
        watches = _InterruptWatch(), CellResult(self._shell)
        self._open.append(_OpenCell(info, held, earlier_error, *watches, show_error))
        self._shell.showtraceback = partial(_show_stop_plainly, show_error)

    def after_cell(self, result: ExecutionResult | None) -> None:
        # Match by text, as IPython makes a new `info` when showing the cell's error fails.
        info = result.info if result else None
        if not self._open or (info and info.raw_cell != self._open[-1].info.raw_cell):
            return
        cell = self._open.pop()
        held = cell.held
        cell.interrupts.close()
        cell.outcome.close()
        self._shell.showtraceback = cell.show_error
        if isinstance(held, _Refusal):
            self._shell.ast_transformers.remove(held)
            return
        # There is no result when a cell that awaits is cancelled before its code begins.
        error: BaseException | None = KeyboardInterrupt()
        if result and not cell.interrupts.stopped_a_command:
            error = result.error_before_exec or result.error_in_exec or self._hidden_error(cell)
        if result and (stopped := _stop_in(error)):
            error = result.error_in_exec = stopped
        held.result = cell.outcome.of(result and result.result, is_finished=not error)
        try:
            with in_one_line():
                held.__exit__(error and type(error), error, None)  # type: ignore[arg-type]
        except UsageError as unsaved:
            self._shell.show_usage_error(unsaved)
            if result and result.success:
                result.error_in_exec = unsaved  # Stops Run All.

    def _hidden_error(self, cell: _OpenCell) -> BaseException | None:
        """The failure of a cell that IPython calls a success."""
        source = cell.info.raw_cell or ""
        shown: BaseException | None = getattr(sys, "last_value", None)
        # `%%capture`, and an older `%%time`, show their body's error and then report success.
        if "\n%%" in source.lstrip() and shown not in (None, cell.earlier_error):
            return shown
        code = self._shell.user_ns.get("_exit_code")
        if isinstance(code, int) and code and _ends_with_command(self._shell, source):
            return ShellCommandFailed(f"exit code {code}")
        return None

    def close(self) -> None:
        """Pause what is open, as the end of its cell will not be seen."""
        while self._open:
            self.after_cell(None)

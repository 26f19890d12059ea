"""`%%task`: hold a task from the start of a plain cell to its end, and find its outcome.

Running the body from inside a magic would break top-level await, tracebacks and Run All. So the
header becomes a comment, and the cell's own events open and close the work.
"""

import ast
import base64
import inspect
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from numbers import Number
from types import FrameType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionResult

from nbtasks.board import results
from nbtasks.board.lookup import quoted
from nbtasks.board.scope import innermost_scope
from nbtasks.board.track import Work
from nbtasks.core.text import one_line
from nbtasks.notebook.magic_arguments import in_one_line

# IPython's functions behind `!command`, and those behind `x = !command` and `%%bash`.
_SYSTEM = ("system", "system_raw", "system_piped")
_RUNNERS = (*_SYSTEM, "getoutput", "shebang")
_SHELLS = ("IPython.", "ipykernel.", "google.colab.")
_LONGEST_RESULT = 2_000


class ShellCommandFailed(Exception):
    """Never raised: it is what the task's result says."""


class _Refusal(ast.NodeTransformer):
    """Replaces a cell's code with an error, since raising in an event does not stop the cell."""

    def __init__(self, message: str) -> None:
        self._source = f"raise __import__('IPython').core.error.UsageError({message!r})"

    def visit_Module(self, node: ast.Module) -> ast.Module:
        return ast.parse(self._source)


class TaskCell:
    """A running cell. Until `end`, it watches for what IPython's result leaves out."""

    def __init__(self, shell: Any, source: str, track: Callable[[], Work]) -> None:
        self.source, self._shell, self._undo = source, shell, ExitStack()
        self._earlier_error = getattr(sys, "last_value", None)
        self._png: str | bytes | None = None
        self._command: str | None = None  # The latest `!command`.
        self._command_error: BaseException | None = None
        self._stopped_a_command = False
        self._work: Work | None = None
        try:
            with in_one_line():
                self._work = track().__enter__()
        except (UsageError, KeyboardInterrupt) as error:
            refusal = _Refusal(f"The cell was not run. {str(error) or 'Interrupted.'}")
            shell.ast_transformers.append(refusal)
            self._undo.callback(shell.ast_transformers.remove, refusal)
            return
        scope = innermost_scope()
        assert scope is not None
        self._stop_behind = scope.stop_behind
        self._wrap("showtraceback", self._show_error)
        self._wrap("var_expand", self._expand)
        self._watch_interrupts()
        if hasattr(shell.display_pub, "register_hook"):  # Only a kernel's has hooks.
            shell.display_pub.register_hook(self._note_picture)
            self._undo.callback(shell.display_pub.unregister_hook, self._note_picture)

    def _wrap(self, method: str, wrapper: Callable[..., Any]) -> None:
        original = getattr(self._shell, method)
        setattr(self._shell, method, partial(wrapper, original))
        self._undo.callback(setattr, self._shell, method, original)

    def _show_error(
        self, show: Callable[..., None], given: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        """A stop leaves the cell as `Stopped`, whatever a client or a framework made of it."""
        _, error, frames = given or sys.exc_info()
        if stopped := self._stop_behind(error):
            given = (type(stopped), stopped.with_traceback(frames), frames)
        show(given, *args, **kwargs)

    def _expand(self, expand: Callable[..., str], cmd: str, depth: int = 0, **more: Any) -> str:
        """Each `!command` begins here. Wrapping `system` would hide its caller's variables."""
        if _is_within(_SYSTEM, inspect.currentframe()):
            self._check_command()
            self._command = cmd
        return expand(cmd, depth + 1, **more)

    def _check_command(self) -> None:
        code = self._shell.user_ns.get("_exit_code")
        if self._command and code and not self._command_error:
            command = one_line(self._command, 200)
            self._command_error = ShellCommandFailed(f"exit code {code} from: {command}")

    def _watch_interrupts(self) -> None:
        """IPython swallows an interrupt that lands in a shell command."""
        previous = signal.getsignal(signal.SIGINT)
        if not callable(previous) or threading.current_thread() is not threading.main_thread():
            return

        def on_interrupt(number: int, frame: FrameType | None) -> None:
            self._stopped_a_command |= _is_within(_RUNNERS, frame)
            previous(number, frame)

        def restore() -> None:
            if signal.getsignal(signal.SIGINT) is on_interrupt:  # The cell may have set its own.
                signal.signal(signal.SIGINT, previous)

        signal.signal(signal.SIGINT, on_interrupt)
        self._undo.callback(restore)

    def _note_picture(self, message: dict[str, Any]) -> dict[str, Any]:
        """Matplotlib closes a figure once it is shown."""
        self._png = message["content"].get("data", {}).get("image/png") or self._png
        return message

    def end(self, result: ExecutionResult | None) -> None:
        """There is no result when a cell that awaits is cancelled before its code begins."""
        self._undo.close()
        if self._work is None:
            return
        error: BaseException | None = KeyboardInterrupt()
        if result and not self._stopped_a_command:
            error = result.error_before_exec or result.error_in_exec or self._hidden_error()
        was_shown = error not in (None, self._command_error)
        if result and was_shown and (stopped := self._stop_behind(error)):
            error = result.error_in_exec = stopped
        self._work.result = self._task_result(result and result.result, is_finished=not error)
        try:
            with in_one_line():
                self._work.__exit__(error and type(error), error, None)  # type: ignore[arg-type]
            if error and not was_shown:
                print(f"Task {quoted(self._work.task)} failed: {error}", file=sys.stderr)
        except UsageError as unsaved:
            self._shell.show_usage_error(unsaved)
            if result and result.success:
                result.error_in_exec = unsaved  # Stops Run All.

    def _hidden_error(self) -> BaseException | None:
        """The failure of a cell that IPython calls a success."""
        shown: BaseException | None = getattr(sys, "last_value", None)
        # `%%capture`, and an older `%%time`, show their body's error and then report success.
        if "\n%%" in self.source.lstrip() and shown not in (None, self._earlier_error):
            return shown
        self._check_command()
        return self._command_error

    def _task_result(self, value: object, *, is_finished: bool) -> object:
        """The cell's last value, and the figure that it drew."""
        fields, text = {}, None
        kind = results.kind_of(value)
        if isinstance(value, str | Number):
            text = one_line(str(value), _LONGEST_RESULT) or None
        elif isinstance(value, Mapping):
            fields = results.fields_of(value) or {}
        elif kind and not (kind == "png" and self._png):
            fields = {"figure" if kind == "png" else "value": value}
        if is_finished and (png := self._png):
            with suppress(ValueError):  # A broken picture must not cost the cell its task.
                content = base64.b64decode(png) if isinstance(png, str) else png
                fields.setdefault("figure", results.Picture(content))
        if isinstance(value, Mapping):
            return fields if self._png else value
        text = text or " and ".join(map(results.summary_of, fields.values())) or None
        return results.with_data(fields, text) if fields else text


def _is_within(functions: tuple[str, ...], frame: FrameType | None) -> bool:
    """Whether one of these functions of the shell is running."""
    return any(
        caller.f_code.co_name in functions
        and caller.f_globals.get("__name__", "").startswith(_SHELLS)
        for caller, _ in traceback.walk_stack(frame)
    )

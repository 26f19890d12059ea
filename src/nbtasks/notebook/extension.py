"""`%load_ext nbtasks`, and undoing every part of it."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import Any

from IPython.core.error import UsageError

from nbtasks.board.claims import callers
from nbtasks.notebook import display
from nbtasks.notebook.completion import matcher_for
from nbtasks.notebook.input_transformers import HideHeader, TaskLine, is_task_line, keep_variables
from nbtasks.notebook.magics import TaskMagics
from nbtasks.notebook.task_cell import Tracker
from nbtasks.notebook.usage_errors import in_one_line
from nbtasks.verbs.listing import unfinished
from nbtasks.verbs.terminal import say

# The key of our undo stack, kept on the shell so that it outlasts a reload of this module.
_UNDO = "nbtasks_undo"


def load(shell: Any) -> None:
    if _UNDO in shell.meta:
        unload(shell)
    undo = shell.meta[_UNDO] = ExitStack()
    magics = TaskMagics(shell)
    shell.register_magics(magics)
    undo.callback(_unregister, shell, magics)
    tracker = Tracker(shell, magics.track)
    undo.callback(tracker.close)
    for hooks, hook in (
        (shell.input_transformers_cleanup, HideHeader()),
        (shell.input_transformers_cleanup, keep_variables),
        (shell.input_transformer_manager.token_transformers, TaskLine),
        matcher_for(shell.Completer, magics.current),
    ):
        if hook not in hooks:  # `import nbtasks` may have added it already.
            hooks.append(hook)
        undo.callback(_discard, hooks, hook)
    events = shell.events
    for event, callback in (
        ("pre_run_cell", tracker.before_cell),
        ("post_run_cell", tracker.after_cell),
    ):
        # First, so that a panel's end-of-cell table already has the task's outcome.
        events.callbacks[event].insert(0, callback)
        undo.callback(_discard, events.callbacks[event], callback)
    _show_unfinished(magics)
    _check_loading_cell(shell)


def unload(shell: Any) -> None:
    shell.meta.pop(_UNDO, ExitStack()).close()
    display.close_all()
    callers.unwatch(shell)


def _discard(hooks: list[Any], hook: object) -> None:
    with suppress(ValueError):
        hooks.remove(hook)


def _unregister(shell: Any, magics: TaskMagics) -> None:
    manager = shell.magics_manager
    for kind, table in magics.magics.items():
        for name in table:
            manager.magics[kind].pop(name, None)
    manager.registry.pop(type(magics).__name__, None)
    _discard(shell.configurables, magics)


def _show_unfinished(magics: TaskMagics) -> None:
    try:
        with in_one_line():
            text = unfinished(magics.current())
    except UsageError as error:  # The magics are still of use, for logs or another board.
        say(str(error))
        return
    if text:
        print(text)


def _check_loading_cell(shell: Any) -> None:
    """The cell with `%load_ext` was parsed before our input transformers were installed."""
    history = shell.history_manager
    lines = (line.strip() for line in history.input_hist_raw[-1].splitlines())
    asks = any(is_task_line(line) and line.endswith("?") for line in lines)
    if asks and "run_line_magic('pinfo" in history.input_hist_parsed[-1]:
        say("IPython took a %task line that ends in ? for a help request. Run this cell again.")

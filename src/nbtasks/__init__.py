"""One plan for a notebook and its agents, and agent logs as DataFrames."""

from __future__ import annotations

import sys

# Not typing.TYPE_CHECKING: the hook starts a process per tool call and pays for every import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from nbtasks.agents.approvals import approval
    from nbtasks.agents.plan_tools import PlanTools
    from nbtasks.board.board import Board
    from nbtasks.core import __version__ as __version__
    from nbtasks.core.errors import (
        Conflict,
        InvalidInput,
        MissingExtra,
        NbtasksError,
        NbtasksWarning,
        Refused,
        Stopped,
        StoreError,
        TaskNotFound,
    )
    from nbtasks.core.task import Job, Request, Status, Task
    from nbtasks.logs.logs import Logs, read_logs
    from nbtasks.notebook.panel import TaskPanel

__all__ = [
    "Board",
    "Conflict",
    "InvalidInput",
    "Job",
    "Logs",
    "MissingExtra",
    "NbtasksError",
    "NbtasksWarning",
    "PlanTools",
    "Refused",
    "Request",
    "Status",
    "Stopped",
    "StoreError",
    "Task",
    "TaskNotFound",
    "TaskPanel",
    "approval",
    "read_logs",
]

_HOMES = {
    "Board": "board.board",
    "Conflict": "core.errors",
    "InvalidInput": "core.errors",
    "Job": "core.task",
    "Logs": "logs.logs",
    "MissingExtra": "core.errors",
    "NbtasksError": "core.errors",
    "NbtasksWarning": "core.errors",
    "PlanTools": "agents.plan_tools",
    "Refused": "core.errors",
    "Request": "core.task",
    "Status": "core.task",
    "Stopped": "core.errors",
    "StoreError": "core.errors",
    "Task": "core.task",
    "TaskNotFound": "core.errors",
    "TaskPanel": "notebook.panel",
    "__version__": "core",
    "approval": "agents.approvals",
    "read_logs": "logs.logs",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'nbtasks' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"nbtasks.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: InteractiveShell) -> None:
    from nbtasks.notebook.magics import load

    load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    from nbtasks.notebook.magics import unload

    unload(shell)


def _remind_of_extension() -> None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if getattr(shell, "magics_manager", None) is not None:
        from nbtasks.notebook.input_transformers import add_reminders

        add_reminders(shell)


_remind_of_extension()

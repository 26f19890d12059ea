"""Rewrites of a cell's source where IPython would lose text, and the reminder to `%load_ext`."""

from __future__ import annotations

import re
import tokenize
from collections.abc import Sequence
from typing import Any

from IPython.core.inputtransformer2 import TokenTransformBase

_MAGICS = {"line": ("task", "tasks", "task_logs"), "cell": ("task", "tasks")}
_HEADER = re.compile(r"%%task(?:\s+(.*?))?\s*", re.DOTALL)
# These run their body in the same cell, so `%%task` may stand under them.
_TIMERS = re.compile(r"%%(time|timeit|prun)\b")
_TASK_LINE = re.compile(r"%task\s+(\S.*?)\s*", re.DOTALL)
_CONTINUED_COMMAND = re.compile(r"launch\s.*\s--\s(.*\s)?\\")


def tracked_header(cell: str) -> str | None:
    """What follows `%%task`, if the cell opens with it."""
    for line in cell.lstrip().splitlines():
        if header := _HEADER.fullmatch(line.strip()):
            return header[1] or ""
        if not _TIMERS.match(line.strip()):
            break
    return None


class HideHeader:
    """Leave the body of `%%task` as a plain cell, with its line numbers."""

    # Keeps a terminal from taking the header alone for a complete cell.
    has_side_effects = True

    def __call__(self, lines: list[str]) -> list[str]:
        if not lines or not _HEADER.fullmatch(lines[0]):
            return lines
        body = lines[1:]
        start = next((at for at, line in enumerate(body) if line.strip()), 0)
        if "".join(body[start : start + 1]).startswith("%%"):
            return body[start:]  # Another cell magic works only from the first line.
        return [f"# {lines[0].rstrip()}\n", *body]


def keep_variables(lines: list[str]) -> list[str]:
    """Automagic would take `task: int = 1` for a magic, but it passes over a cell of two lines."""
    is_python = len(lines) == 1 and re.match(r"(tasks?|task_logs)\s*([:\[(.]|\W{1,3}=)", lines[0])
    return [*lines, "\n"] if is_python else lines


def is_task_line(line: str) -> bool:
    found = _TASK_LINE.fullmatch(line)
    return bool(found and found[1].strip("?") and not _CONTINUED_COMMAND.fullmatch(found[1]))


class TaskLine(TokenTransformBase):
    """Hand a `%task` line to the magic whole. Working on tokens leaves strings alone.

    IPython would take a final ? for a help request, and join the next line to a final backslash.
    """

    priority = 0

    @classmethod
    def find(cls, tokens_by_line: Sequence[Sequence[tokenize.TokenInfo]]) -> TaskLine | None:
        for tokens in tokens_by_line:
            indents = (tokenize.INDENT, tokenize.DEDENT)
            first = next((token for token in tokens if token.type not in indents), None)
            if first and is_task_line(first.line.partition("\n")[0][first.start[1] :]):
                return cls(first.start)
        return None

    def transform(self, lines: list[str]) -> list[str]:
        line = lines[self.start_line]
        indent, text = line[: self.start_col], line[self.start_col + len("%task") :].strip()
        call = f"{indent}get_ipython().run_line_magic('task', {text!r})\n"
        return [*lines[: self.start_line], call, *lines[self.start_line + 1 :]]


def add_reminders(shell: Any) -> None:
    """Loading the extension replaces them. Another package's magic of the same name stays."""
    for kind, names in _MAGICS.items():
        for name in names:
            shell.magics_manager.magics[kind].setdefault(name, _remind)
    # A line magic called `task` would otherwise capture `task: int = 1`.
    shell.input_transformers_cleanup.append(keep_variables)


def _remind(line: str, cell: str | None = None) -> None:
    """Run `%load_ext nbtasks` to use this magic."""
    from IPython.core.error import UsageError

    raise UsageError("Run `%load_ext nbtasks` first, in a cell of its own.")

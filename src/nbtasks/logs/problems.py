"""Which unused lines and files a read reports, and in what words."""

from __future__ import annotations

import warnings
from typing import NamedTuple

from nbtasks.core.errors import InvalidInput, NbtasksWarning
from nbtasks.core.text import one_line
from nbtasks.logs.decoding.opening import is_named_like_a_log
from nbtasks.logs.files.sources import Sources
from nbtasks.logs.formats import all_formats
from nbtasks.logs.rows import Decoded, ProblemKind


class ProblemRow(NamedTuple):
    path: str
    line: int | None
    reason: str
    kind: ProblemKind


def problems_of(decoded: Decoded, sources: Sources) -> list[ProblemRow]:
    """A folder holds all sorts of files. Only one that could be taken for a log is reported."""
    if not decoded.problems:
        return []
    is_other_file = not decoded.is_log and decoded.problems[0].kind == "not_a_log"
    is_asked_for = decoded.path in sources.paths or decoded in sources.consumed
    looks_like_one = is_named_like_a_log(decoded.path) and not sources.is_default
    if is_other_file and not is_asked_for and not looks_like_one:
        return []
    return [ProblemRow(decoded.path, p.line, p.reason, p.kind) for p in decoded.problems]


def refuse_problems(problems: list[ProblemRow]) -> None:
    if problems:
        raise InvalidInput(f"{describe(problems[0])} A read that is not strict goes on past it.")


def check_found(sources: Sources, has_logs: bool, problems: list[ProblemRow]) -> None:
    """Raise or warn if a source has no log, since empty frames would look like a result."""
    if has_logs or not (sources.paths or sources.consumed):
        return
    if any(problem.kind != "cut_short" for problem in problems):
        names = ", ".join(known.name for known in all_formats())
        raise InvalidInput(
            f"{describe(problems[0])} No agent log was found in the source; "
            f"the formats are {names}."
        )
    if not problems:
        message = f"No agent log was found in {one_line(sources.describe())}."
        warnings.warn(message, NbtasksWarning, stacklevel=3)


def describe(problem: ProblemRow) -> str:
    path, line, reason, _ = problem
    return one_line(f"{path}{f' line {line}' if line else ''}: {reason}")


def summarise(problems: list[ProblemRow], where: str) -> str:
    first = describe(problems[0])
    if len(problems) == 1:
        return f"One line or file was not used. {first}"
    return f"{len(problems)} lines or files were not used; {where} them. {first}"

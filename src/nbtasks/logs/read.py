"""`read_logs`: agent logs in, `Logs` out."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

from nbtasks.core.errors import InvalidInput, NbtasksWarning
from nbtasks.core.text import one_line
from nbtasks.logs.collector import collector_paused
from nbtasks.logs.files.cache import Cache
from nbtasks.logs.files.snapshot import ProblemRow, Snapshot, take
from nbtasks.logs.files.sources import Sources, resolve
from nbtasks.logs.logs import Logs
from nbtasks.logs.options import Moment, Options, make_options


def read_logs(
    source: Any = None,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    project: str | Iterable[str] | None = None,
    shared_lists: Mapping[str, Iterable[str]] | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
    cache: bool = True,
    executor: Executor | None = None,
    strict: bool = False,
) -> Logs:
    """Read agent logs as DataFrames. The logs are never changed.

    Args:
        source: A file, folder, glob, open file, list of those, or an iterable of event dicts.
            The default is Claude Code's own folder. Formats are told by content.
        since: Keep the sessions that were active at or after this: a datetime, ISO text, or an
            age such as "7d". A time with no zone is UTC. Sessions are kept whole.
        until: Keep the sessions that began at or before this. A date includes its whole day.
        project: Keep the sessions of this project, by its name or its whole working folder.
        shared_lists: A list's name with the ids of the sessions that shared it.
        prices: Dollars per million tokens by model, or by the start of its name, as in
            `{"my-model": {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}}`.
        cache: Whether to keep decoded rows in the user's cache folder. It changes no answer.
        executor: Any `concurrent.futures.Executor`, to decode files on.
        strict: Raise on a line or file that cannot be used, instead of warning once.
    """
    options = make_options(since, until, project, shared_lists, prices)
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidInput(f"executor={executor!r:.60} is not a concurrent.futures.Executor.")
    snapshot, store = _take(resolve(source), options, cache, executor)
    problems = snapshot.problems()
    if strict:
        refuse_problems(problems)
    has_logs = any(decoded.has_work for decoded in snapshot.files())
    if not snapshot.stamps.keys() - snapshot.entries.keys():
        check_found(snapshot.sources, has_logs, problems)
    if problems:
        warnings.warn(summarise(problems, "`problems` lists"), NbtasksWarning, stacklevel=2)
    return Logs(snapshot, store)


def open_logs(source: Any = None) -> Logs:
    """Logs to keep open and refresh. The source may still be empty, and nothing warns."""
    snapshot, store = _take(resolve(source), Options(), True, None)
    if (problems := snapshot.problems()) and not any(d.is_log for d in snapshot.files()):
        check_found(snapshot.sources, False, problems)
    return Logs(snapshot, store)


def refuse_problems(problems: list[ProblemRow]) -> None:
    if problems:
        raise InvalidInput(f"{describe(problems[0])} A read that is not strict goes on past it.")


def check_found(sources: Sources, has_logs: bool, problems: list[ProblemRow]) -> None:
    """Say so when a source holds no log at all, as empty frames would look like an answer."""
    if has_logs or not (sources.paths or sources.consumed):
        return
    if any("cut short" not in reason for _, _, reason in problems):
        raise InvalidInput(
            f"{describe(problems[0])} No agent log was found in the source; the formats are "
            "Claude Code transcripts, hook logs and streams, Abbado events and Codex rollouts."
        )
    if not problems:
        message = f"No agent log was found in {one_line(sources.describe())}."
        warnings.warn(message, NbtasksWarning, stacklevel=3)


def describe(problem: ProblemRow) -> str:
    path, line, reason = problem
    return one_line(f"{path}{f' line {line}' if line else ''}: {reason}")


def summarise(problems: list[ProblemRow], where: str) -> str:
    if len(problems) == 1:
        return f"One line or file was not used. {describe(problems[0])}"
    return f"{len(problems)} lines or files were not used; {where} them. {describe(problems[0])}"


def _take(
    sources: Sources, options: Options, cache: bool, executor: Executor | None
) -> tuple[Snapshot, Cache | None]:
    store = Cache(sources.paths) if cache and sources.paths else None
    # An executor's own threads may make garbage for as long as we wait on it.
    with collector_paused() if executor is None else nullcontext():
        return take(sources, options, store, executor), store

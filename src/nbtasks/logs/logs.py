"""`read_logs`, and the `Logs` that it returns: what agents did, as DataFrames."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from datetime import tzinfo
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nbtasks.core.errors import InvalidInput, NbtasksWarning
from nbtasks.core.text import storable
from nbtasks.frames.schema import ALL_LOG_FRAMES, HITS, SPEND_BY
from nbtasks.logs.contents import LogContents
from nbtasks.logs.options import Moment, make_options, to_seconds
from nbtasks.logs.reading.cache import Cache
from nbtasks.logs.reading.snapshot import take_snapshot
from nbtasks.logs.reading.sources import (
    check_found,
    known_agents,
    refuse_problems,
    resolve,
    summarise_problems,
)

if TYPE_CHECKING:
    import pandas as pd

    from nbtasks.logs.text.frames import FullCall


class Logs:
    """The sessions of a read, as they stood at that moment. `read_logs` makes one.

    The frames are `sessions`, `prompts`, `tasks`, `all_tasks`, `events`, `tool_calls`, `usage`,
    `findings`, `problems` and `work`. A task's key is `(list_id, task_id)`.

    `subagents`, `incidents`, `changes`, `messages`, `call` and `search` go into detail. They fetch
    text from the logs when asked, and warn if a log is gone or has changed.
    """

    def __init__(self, contents: LogContents) -> None:
        if not isinstance(contents, LogContents):
            raise InvalidInput("Logs are made by read_logs(source).")
        self._contents = contents

    @cached_property
    def sessions(self) -> pd.DataFrame:
        """One row for each session, oldest first."""
        return self._contents.frame("sessions")

    @cached_property
    def prompts(self) -> pd.DataFrame:
        """One row for each thing the user asked."""
        return self._contents.frame("prompts")

    @cached_property
    def tasks(self) -> pd.DataFrame:
        """One row for each task, in order of creation, without deleted ones."""
        return self._with_text("tasks")

    @cached_property
    def all_tasks(self) -> pd.DataFrame:
        """Like `tasks`, with the deleted ones."""
        return self._with_text("all_tasks")

    @cached_property
    def events(self) -> pd.DataFrame:
        """One row for each change to a task."""
        return self._contents.frame("events")

    @cached_property
    def tool_calls(self) -> pd.DataFrame:
        """One row for each tool call."""
        return self._contents.frame("tool_calls")

    @cached_property
    def usage(self) -> pd.DataFrame:
        """One row for each model reply, with its tokens and cost."""
        return self._contents.frame("usage")

    @cached_property
    def findings(self) -> pd.DataFrame:
        """One row for each finding about a task, with the call that shows it."""
        return self._contents.frame("findings")

    @cached_property
    def problems(self) -> pd.DataFrame:
        """One row for each line or file of the read that was not used."""
        return self._contents.frame("problems")

    @cached_property
    def work(self) -> pd.DataFrame:
        """One row for each task, and for each prompt's work outside any. It adds up to `usage`."""
        return self._contents.frame("work")

    @cached_property
    def messages(self) -> pd.DataFrame:
        """One row for each thing that the user or an agent said."""
        return self._with_text("messages")

    @cached_property
    def subagents(self) -> pd.DataFrame:
        """One row for each subagent, with how it ended and what it cost."""
        return self._with_text("subagents")

    @cached_property
    def changes(self) -> pd.DataFrame:
        """One row for each edit of a file, commit and pull request."""
        return self._with_text("changes")

    @cached_property
    def incidents(self) -> pd.DataFrame:
        """One row for each interrupt, refusal, compaction, API error, cache rebuild and loop."""
        return self._with_text("incidents")

    def call(self, call_id: str) -> FullCall:
        """A tool call's whole `.input` and `.output`, and an edit's `.diff`, from its log."""
        import pyarrow.compute as pc

        from nbtasks.logs.text.frames import call_texts

        calls = self._contents.table("tool_calls").select(["session_id", "call_id"])
        found = calls.filter(pc.equal(calls["call_id"], storable(str(call_id))))["session_id"]
        if not len(found):
            raise InvalidInput(f"No call has the id {call_id!r:.80}. See tool_calls.call_id.")
        if len(found.unique()) > 1:
            raise InvalidInput(
                f"{len(found)} sessions have a call {call_id!r:.80}. Choose one, as in "
                f"logs.session({found[0].as_py()!r:.60}).call(...)."
            )
        reader = self._contents.narrowed(found[0].as_py()).text_reader()
        text = call_texts(reader, only=str(call_id)).get(str(call_id))
        if text is None:
            raise InvalidInput(reader.describe_losses(), code="no_text")
        reader.warn()
        return text

    def search(self, text: str) -> pd.DataFrame:
        """One row for each message, input, output and API error with this text, in any case."""
        from nbtasks.frames.dataframes import to_frame
        from nbtasks.logs.text.search import search

        if not isinstance(text, str) or not text:
            raise InvalidInput(f"Cannot search for {text!r:.60}. Give some text.")
        reader = self._contents.text_reader()
        hits = search(reader, text)
        reader.warn()
        return to_frame(HITS, hits)

    def spend(self, by: str | Iterable[str]) -> pd.DataFrame:
        """Tokens and cost by one or more of day, week, month, model, project, branch and agent.

        A period is given by its first day in the read's `tz`, and weeks begin on Monday. Rows are
        in order of time if a period comes first, and else the costliest first.
        """
        from nbtasks.frames.dataframes import spend_frame

        keys = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
        if not keys or any(key not in SPEND_BY for key in keys):
            known = ", ".join(SPEND_BY)
            raise InvalidInput(f"by={by!r:.80} is not known. Use one or more of {known}.")
        keys = list(dict.fromkeys(keys))
        return spend_frame(self._contents.spend(keys), keys)

    def session(self, id_or_prefix: str) -> Logs:
        """One session. A list that it shared is shown whole, with this session's spend."""
        return Logs(self._contents.narrowed(self._find(str(id_or_prefix))))

    def as_of(self, time: Moment) -> Logs:
        """Everything as it stood at that moment. A time with no zone is in the read's `tz`."""
        until = to_seconds(time, "time", self._contents.zone, end_of_day=True)
        if not self._contents.has_times():
            raise InvalidInput("These logs record no times. Read the transcripts to use as_of.")
        return Logs(self._contents.as_of(until))

    def compare(self, a: str | Logs, b: str | Logs) -> pd.DataFrame:
        """Two sessions, by id or prefix, side by side and task by task.

        `match` says how each row was paired. If neither has a task, prompts are compared.
        """
        from nbtasks.frames.dataframes import comparison_frame

        sides = [
            (side if isinstance(side, Logs) else self.session(side))._contents for side in (a, b)
        ]
        tables = [side.table("tasks") for side in sides]
        if not any(map(len, tables)):
            names = {"prompt_id": "task_id", "text": "subject"}
            prompts = (side.table("prompts") for side in sides)
            tables = [t.rename_columns([names.get(n, n) for n in t.column_names]) for t in prompts]
        return comparison_frame(*tables)

    def __repr__(self) -> str:
        return self._contents.describe()

    def _ipython_display_(self) -> None:
        from nbtasks.notebook.display import show

        show(self)

    def _display_(self) -> Any:
        from nbtasks.notebook.display import panel_for

        return panel_for(self)

    def _with_text(self, name: str) -> pd.DataFrame:
        from nbtasks.frames.dataframes import to_frame
        from nbtasks.logs.text import frames

        reader, schema = self._contents.text_reader(), ALL_LOG_FRAMES[name][1]
        if name in ("messages", "subagents", "changes"):
            table = reader.table(schema, getattr(frames, name))
        else:
            add_text = frames.with_reasons if name == "incidents" else frames.with_results
            table = add_text(reader, self._contents.table(name))
        reader.warn()
        return to_frame(schema, table)

    def _find(self, prefix: str) -> str:
        if self._contents.has_session(prefix):
            return prefix
        found = self._contents.sessions_starting(prefix)
        if len(found) == 1:
            return found[0]
        latest = [name for name in self._contents.session_ids() if name in found or not found]
        shown = ", ".join(f"{name!r:.60}" for name in latest[-5:])
        if found:
            raise InvalidInput(f"{len(found)} sessions start with {prefix!r}: {shown}. Give more.")
        raise InvalidInput(
            f"No session starts with {prefix!r:.80}. The latest are: {shown or 'none'}."
        )


def contents_of(logs: Logs) -> LogContents:
    """What the panel, the server and the command line ask of logs besides their frames."""
    return logs._contents


def refreshed(logs: Logs) -> Logs:
    """The same source as it stands now, or this very object if nothing has changed."""
    contents = logs._contents.refreshed()
    return logs if contents is logs._contents else Logs(contents)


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
    agent: str | None = None,
    tz: str | tzinfo | None = None,
) -> Logs:
    """Read agent logs as DataFrames. The logs are never changed.

    Args:
        source: A file, folder, glob, open file, list of those, iterable of event dicts, or `Board`.
            The default is Claude Code's own folder. Formats are recognised by their content.
        since: Keep the sessions that were active at or after this: a datetime, ISO text, or an
            age such as "7d". Sessions are kept whole.
        until: Keep the sessions that began at or before this. A date includes its whole day.
        project: Keep the sessions of this project, by its name or its whole working folder.
        shared_lists: A list's name with the ids of the sessions that shared it.
        prices: Dollars per million tokens by model, or by the start of its name, as in
            `{"my-model": {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}}`.
        cache: Whether to keep decoded rows in the user's cache folder. It changes no answer.
        executor: Any `concurrent.futures.Executor`, to read groups of sessions on.
        strict: Raise on a line or file that cannot be used, instead of warning once.
        agent: Keep the sessions of this agent, such as "codex", or of "all". With no source, its
            own folders are read.
        tz: The zone, such as "Europe/Paris", of the days of `spend` and of a time that you give
            with no zone. The default is UTC. The frames' times are always UTC.
    """
    options = make_options(since, until, project, shared_lists, prices, agent, tz)
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidInput(f"executor={executor!r:.60} is not a concurrent.futures.Executor.")
    sources = resolve(source, agent)
    store = Cache(sources.paths) if cache and sources.paths else None
    snapshot = take_snapshot(sources, options, store, executor)
    problems = snapshot.problems()
    if strict:
        refuse_problems(problems)
    has_logs = any(file.decoded.has_work for file in snapshot.files)
    if not snapshot.stamps.keys() - snapshot.by_path.keys():
        check_found(sources, has_logs, problems)
    if problems:
        warnings.warn(
            summarise_problems(problems, "`problems` lists"), NbtasksWarning, stacklevel=2
        )
    contents = LogContents(snapshot, store)
    if options.agent not in (None, *known_agents()) and not contents.session_ids():
        message = f"No session is of the agent {agent!r:.60}. Try {', '.join(known_agents())}."
        warnings.warn(message, NbtasksWarning, stacklevel=2)
    return Logs(contents)


def open_logs(source: Any = None, **filters: Any) -> Logs:
    """Logs to keep open and refresh. The source may still be empty, and nothing warns."""
    options, sources = make_options(**filters), resolve(source, filters.get("agent"))
    store = Cache(sources.paths) if sources.paths else None
    snapshot = take_snapshot(sources, options, store, wants_tables=False)
    if (problems := snapshot.problems()) and not any(f.decoded.is_log for f in snapshot.files):
        check_found(sources, False, problems)
    return Logs(LogContents(snapshot, store))

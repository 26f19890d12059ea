"""The rows of some whole groups and who owns each, from which every table is made.

Totals are sums over the same rows, so the parts add up.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nbtasks.frames.schema import TOKENS
from nbtasks.logs.history.attribution import Attribution, Shares
from nbtasks.logs.history.history import History
from nbtasks.logs.history.ledger import Ledger, LoggedTask
from nbtasks.logs.prices import RATES, Prices
from nbtasks.logs.rows import Call, Part, Prompt, Reply
from nbtasks.logs.tables.columns import (
    SESSION_PLACE,
    Columns,
    Places,
    field,
    flatten,
    floats,
    take,
    texts,
)
from nbtasks.logs.tables.prices import price_replies

T = TypeVar("T")


class Owners:
    """For each call or reply: the place of its session, prompt and task in the batch, or -1."""

    def __init__(self, shares: list[Shares], first_prompts: Places, places: dict[Any, int]) -> None:
        self.session = np.repeat(np.arange(len(shares)), [len(share.phases) for share in shares])
        own = np.array(flatten(share.prompts for share in shares), np.int64)
        self.prompt = np.where(own < 0, -1, own + first_prompts[self.session])
        tasks = flatten(share.logged_tasks for share in shares)
        self.task = np.fromiter(map(places.__getitem__, tasks), np.int64, len(tasks))
        self.phases = flatten(share.phases for share in shares)


class Batch:
    """Arrow is slow on a few rows, so many groups are built at once. No column may mix them."""

    def __init__(self, history: History, sessions: list[Part], prices: Prices) -> None:
        self.history, self.sessions, self.prices = history, sessions, prices
        self._shared: dict[Callable[[Batch], Any], Any] = {}
        self.attributions = {s.session: Attribution(s, history.replay(s)) for s in sessions}
        shares = self.attributions.values()
        lists: dict[Ledger, int] = {}  # A shared list goes with the first session that had it.
        for place, session in enumerate(sessions):
            for ledger in history.ledgers(session):
                lists.setdefault(ledger, place)
        self.tasks: list[LoggedTask] = flatten(ledger.logged_tasks() for ledger in lists)
        self.prompts: list[Prompt] = flatten(session.prompts for session in sessions)
        self.replies: list[Reply] = flatten(session.replies for session in sessions)
        self.calls: list[Call] = flatten(share.calls for share in shares)
        places: dict[Any, int] = {task: place for place, task in enumerate(self.tasks)}
        places[None] = -1
        self.task_places = places
        first = np.cumsum([0, *(len(session.prompts) for session in sessions)])
        self.of_calls = Owners([share.of_calls for share in shares], first, places)
        self.of_replies = Owners([share.of_replies for share in shares], first, places)
        self.prompt_sessions = np.repeat(np.arange(len(sessions)), np.diff(first))
        self.task_sessions = np.array([lists[task.ledger] for task in self.tasks], np.int64)
        self.session_ids = texts(field(sessions, "session"))
        self.prompt_ids = texts(field(self.prompts, "id"))
        self.list_ids = texts(field(self.tasks, "ledger.name"))
        self.task_ids = texts(field(self.tasks, "id"))
        self.errors = pa.array(field(self.calls, "is_error"), pa.bool_())
        self.failed = self.errors.fill_null(False).to_numpy(zero_copy_only=False)
        self.call_times, self.call_ends = floats(self.calls, "time"), floats(self.calls, "end_time")
        self.models, self.reply_times = field(self.replies, "model"), floats(self.replies, "time")
        self.tokens = np.array([field(self.replies, kind) for kind in RATES], np.int64).T
        self.costs, self.price_sources = price_replies(
            sessions, self.reply_times, self.tokens, prices
        )
        self.cost = self.costs.sum(axis=1)
        self.has_usage = np.array([bool(session.replies) for session in sessions], bool)
        self.was_worked_on = np.array(field(self.tasks, "was_worked_on"), bool)
        # A task that was worked on but owns no reply has an unknown cost, not a cost of 0.
        self.task_has_usage = np.array([bool(history[t.session].replies) for t in self.tasks], bool)
        self.task_has_usage &= ~self.was_worked_on
        self.task_has_usage[self.of_replies.task[self.of_replies.task >= 0]] = True
        self.reply_ends = floats(self.replies, "end_time")
        self.prompt_times = floats(self.prompts, "time")
        ends = np.append(self.prompt_times, np.nan)  # The extra place takes rows with no prompt.
        np.fmax.at(ends, self.of_calls.prompt, np.fmax(self.call_times, self.call_ends))
        np.fmax.at(ends, self.of_replies.prompt, self.reply_ends)
        self.prompt_ends = ends[:-1]
        self.partial_replies = np.array(field(self.replies, "is_partial"), bool)
        self.floors = self._floors()
        self.partial_calls = self._absent_subagents()
        self._edits = [n for n, call in enumerate(self.calls) if call.files and not call.is_error]

    def shared(self, compute: Callable[[Batch], T]) -> T:
        """`compute(batch)`, worked out once however many tables need it."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        found: T = self._shared[compute]
        return found

    def keys(self, rows: list[Call] | list[Reply], owners: Owners) -> Columns:
        """The columns that say whose each call or reply is."""
        return {
            SESSION_PLACE: owners.session,
            "session_id": take(self.session_ids, owners.session),
            "agent_id": field(rows, "agent"),
            "prompt_id": take(self.prompt_ids, owners.prompt),
            "list_id": take(self.list_ids, owners.task),
            "task_id": take(self.task_ids, owners.task),
            "phase": owners.phases,
        }

    def totals(
        self, calls: Places, replies: Places, has_usage: NDArray[np.bool_], *, by_task: bool = False
    ) -> Columns:
        """Sums by owner. Where a log records no usage, tokens and cost are missing, not zero."""

        def total(owners: Places, weights: Any = None) -> Any:
            return np.bincount(owners + 1, weights, len(has_usage) + 1)[1:]

        is_priced = ~np.isnan(self.cost)
        has_price, lacks_price = total(replies[is_priced]) > 0, total(replies[~is_priced]) > 0
        cost = total(replies[is_priced], self.cost[is_priced])
        # A prompt's total belongs to no task, so a task's partial replies stay lower bounds.
        is_floor = self.floors | (self.partial_replies & (self.of_replies.task >= 0) & by_task)
        floors = total(replies[is_floor]) + total(calls[self.partial_calls])
        columns = {
            "n_tool_calls": total(calls),
            "n_tool_errors": total(calls[self.failed]),
            "cost_usd": np.where(has_usage & ~lacks_price, cost, np.nan),
            "known_cost": np.where(has_usage & (has_price | ~lacks_price), cost, np.nan),
            "is_partial": has_usage & ((floors > 0) | lacks_price),
        }
        for place, column in enumerate(TOKENS):
            tokens = total(replies, self.tokens[:, place]).astype(np.int64)
            columns[column.name] = pa.array(tokens, mask=~has_usage)
        return columns

    def _floors(self) -> NDArray[np.bool_]:
        """The replies with too few tokens, unless a stream's total for the prompt adds the rest."""
        floors, owners = self.partial_replies.copy(), self.of_replies
        if floors.any() and any(is_rest := field(self.replies, "is_rest")):
            keys = list(zip(owners.session, owners.prompt, self.models, strict=True))
            whole = set(compress(keys, is_rest))
            floors &= np.array([key not in whole for key in keys], bool)
        return floors

    def _absent_subagents(self) -> NDArray[np.bool_]:
        """Which calls ran a subagent that left no reply. One can be a session of its own."""
        calls = flatten(share.absent_subagents() for share in self.attributions.values())
        launched = {session.session for session in self.history.sessions if session.launcher}
        absent = [id(call) for call in calls if call.link not in launched]
        return np.isin(np.fromiter(map(id, self.calls), np.int64, len(self.calls)), absent)

    def files(self, owners: Places, count: int) -> list[list[str]]:
        """The files that each owner changed."""
        files: list[list[str]] = [[] for _ in range(count + 1)]
        for place, owner in zip(self._edits, owners[self._edits].tolist(), strict=True):
            files[owner] += self.calls[place].files or ()
        return [list(dict.fromkeys(found)) for found in files[:-1]]

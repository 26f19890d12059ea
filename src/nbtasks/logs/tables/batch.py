"""The rows of some whole groups as arrays, with the owner, cost and working time of each.

Totals are sums over the same rows, so the parts add up.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from itertools import compress
from operator import attrgetter, iadd
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from nbtasks.frames.arrow import POOL
from nbtasks.frames.schema import TOKENS
from nbtasks.logs.history.attribution import Attribution, RowOwners
from nbtasks.logs.history.findings import Evidence, TaskFinding
from nbtasks.logs.history.replay import LoggedTask, Replay, TaskHistory
from nbtasks.logs.history.session_groups import History
from nbtasks.logs.rows import CallRow, ClientBill, Part, PromptRow, ReplyRow
from nbtasks.meter import prices as price_list
from nbtasks.meter.prices import RATES, Prices, Tariff

Columns = dict[str, Any]
Floats = NDArray[np.float64]
Places = NDArray[np.int64]
# Every table has this column too: the place of the session under which each row is listed.
SESSION_PLACE = "session_place"
_OUTPUT, _WRITE, _WRITE_1H = map(RATES.index, ("output", "cache_write", "cache_write_1h"))
_PRICED_BY = attrgetter("model", "host", "tier", "is_fast")
T = TypeVar("T")


def flatten(lists: Iterable[Iterable[Any]]) -> list[Any]:
    return reduce(iadd, lists, [])


def field(rows: Sequence[Any], name: str) -> list[Any]:
    return list(map(attrgetter(name), rows))


def floats(rows: Sequence[Any], name: str) -> Floats:
    return np.array(field(rows, name), np.float64)


def texts(values: Sequence[str | None]) -> pa.Array:
    return pa.array(values, pa.large_string())


def take(values: pa.Array, places: Places) -> pa.Array:
    return pc.take(values, pa.array(places, mask=places < 0), memory_pool=POOL)


def times(seconds: Floats) -> pa.Array:
    """Microseconds, which the schema then types as a time or a duration."""
    missing = np.isnan(seconds)
    return pa.array(np.rint(np.where(missing, 0, seconds) * 1e6).astype(np.int64), mask=missing)


def price_replies(
    sessions: list[Part], times: Floats, tokens: NDArray[np.int64], prices: Prices
) -> tuple[Floats, list[str | None]]:
    """Dollars for each reply by the kinds in `RATES` and then in fees, and the `price_source`.

    This is `reply_cost` by column: tariffs are looked up once for each model and period. A cost is
    NaN where a needed rate is unknown.
    """
    replies = flatten(session.replies for session in sessions)
    owners = np.repeat(np.arange(len(sessions)), [len(session.replies) for session in sessions])
    counts, is_rest = _by_rate(tokens), np.array(field(replies, "is_rest"), bool)
    # A sum of requests is no long context.
    context = np.where(is_rest, 0, counts.sum(axis=1) - counts[:, _OUTPUT])
    factors = np.where(field(replies, "is_regional"), price_list.REGIONAL_FACTOR, 1.0)
    searches = floats(replies, "searches")
    rates, sources = np.full(counts.shape, np.nan), np.full(len(replies), None, object)
    fees, tier_factors = searches * price_list.SEARCH_FEE, np.ones(len(replies))
    unlisted: dict[str, list[Places]] = {}
    for (model, host, tier, is_fast), rows in _places_by(map(_PRICED_BY, replies)).items():
        if not model:
            continue
        tier, given = "fast" if is_fast else tier, price_list.given_rates(model, prices)
        length = price_list.price_period(model, host)
        periods = np.nan_to_num(times[rows], nan=price_list.LATEST) // length * length
        for start, places in _places_by(periods.tolist()).items():
            own, tariff = rows[places], price_list.tariff(model, start, prices, host, tier)
            rates[own] = _rates(tariff, context[own])
            fees[own] = searches[own] * tariff.search_fee + ~is_rest[own] * tariff.request_fee
        is_listed = price_list.is_listed(model, host)
        sources[rows] = "given" if given else "list" if is_listed else "client"
        if not is_listed:
            unlisted.setdefault(model, []).append(rows)
            tier_factors[rows] = price_list.tier_factor(model, host, tier)
    for model, found in unlisted.items():
        rows = np.sort(np.concatenate(found))
        for own in np.split(rows, np.flatnonzero(np.diff(owners[rows])) + 1):
            if bill := sessions[owners[own[0]]].bills.get(model):
                premiums = factors[own] * tier_factors[own]
                client = _client_rates(model, bill, counts[own], context[own], premiums)
                is_missing = np.isnan(rates[own])
                rates[own] = np.where(is_missing, client * tier_factors[own, None], rates[own])
    # A kind with no tokens needs no price, but a model with no price at all has no cost.
    is_priced = ~np.isnan(rates).all(axis=1, keepdims=True)
    costs = np.where((counts == 0) & is_priced, 0.0, counts * rates * factors[:, None] / 1e6)
    costs = np.column_stack([costs, fees])
    sources[np.isnan(costs).any(axis=1)] = None
    for place in np.flatnonzero(~np.isnan(floats(replies, "billed"))):
        # The list prices only say how the bill is split among the kinds.
        shares = costs[place] if costs[place].sum() > 0 else np.eye(len(RATES) + 1)[-1]
        costs[place], sources[place] = shares / shares.sum() * replies[place].billed, "billed"
    return costs, sources.tolist()


def _places_by(keys: Iterable[T]) -> dict[T, Places]:
    found: dict[T, list[int]] = {}
    for place, key in enumerate(keys):
        found.setdefault(key, []).append(place)
    return {key: np.array(places) for key, places in found.items()}


def _by_rate(tokens: NDArray[np.int64]) -> Floats:
    """Logs count one-hour cache writes among all cache writes."""
    counts = tokens.astype(np.float64)
    counts[:, _WRITE] -= counts[:, _WRITE_1H]
    return counts


def _client_rates(
    model: str, bill: ClientBill, counts: Floats, context: Floats, factors: Floats
) -> Floats:
    """A bill has one sum for all kinds, so the family's rates are scaled until they give that sum.

    The bill's tokens are taken to be as fast, regional and long in context as the replies' are.
    """
    family = price_list.family_tariff(model)
    rates, plain = _rates(family, context), _rates(family, np.zeros(1))[0]
    plain_cost = (counts * plain).sum()
    premium = (counts * rates * factors[:, None]).sum() / plain_cost if plain_cost else 1.0
    billed = np.array([[getattr(bill, kind) or 0 for kind in RATES]])
    if bill.cache_write_1h is None and (writes := counts[:, [_WRITE, _WRITE_1H]].sum()):
        billed[0, _WRITE_1H] = bill.cache_write * counts[:, _WRITE_1H].sum() / writes
    expected = (_by_rate(billed) * plain).sum() * premium / 1e6
    cost = bill.cost - bill.searches * price_list.SEARCH_FEE
    scaled: Floats = rates * (cost / expected if expected > 0 and cost > 0 else np.nan)
    return scaled


def _rates(tariff: Tariff, context: Floats) -> Floats:
    rates = np.full((len(context), len(RATES)), np.nan)
    for kind, (levels, thresholds) in tariff.rates.items():
        rates[:, RATES.index(kind)] = np.array(levels)[np.searchsorted(thresholds, context)]
    return rates


def reply_costs(sessions: list[Part], prices: Prices) -> dict[int, float]:
    """What each reply of these sessions cost, by its `id()`. NaN where it has no price."""
    replies = flatten(session.replies for session in sessions)
    tokens = np.array([field(replies, kind) for kind in RATES], np.int64).T
    costs, _ = price_replies(sessions, floats(replies, "time"), tokens, prices)
    return dict(zip(map(id, replies), costs.sum(axis=1).tolist(), strict=True))


class Owners:
    """For each call or reply: the place of its session, prompt and task in the batch, or -1."""

    def __init__(
        self, shares: list[RowOwners], first_prompts: Places, places: dict[Any, int]
    ) -> None:
        self.session = np.repeat(np.arange(len(shares)), [len(share.phases) for share in shares])
        own = np.array(flatten(share.prompts for share in shares), np.int64)
        self.prompt = np.where(own < 0, -1, own + first_prompts[self.session])
        tasks = flatten(share.logged_tasks for share in shares)
        self.task = np.fromiter(map(places.__getitem__, tasks), np.int64, len(tasks))
        self.phases = flatten(share.phases for share in shares)


class RowBatch:
    """Arrow is slow on a few rows, so many groups are built at once. No column may mix them."""

    def __init__(self, history: History, sessions: list[Part], prices: Prices) -> None:
        self.history, self.sessions, self.prices = history, sessions, prices
        self.attributions = {s.session: Attribution(s, history.replay(s)) for s in sessions}
        shares = self.attributions.values()
        lists: dict[TaskHistory, int] = {}  # A shared list goes with the first session that had it.
        for place, session in enumerate(sessions):
            for ledger in history.ledgers(session):
                lists.setdefault(ledger, place)
        self.tasks: list[LoggedTask] = flatten(ledger.logged_tasks() for ledger in lists)
        self.prompts: list[PromptRow] = flatten(session.prompts for session in sessions)
        self.replies: list[ReplyRow] = flatten(session.replies for session in sessions)
        self.calls: list[CallRow] = flatten(share.calls for share in shares)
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
        lacks_input = self.tokens.sum(axis=1) == self.tokens[:, _OUTPUT]
        is_blank = lacks_input & ~np.array(field(self.replies, "is_rest"), bool)
        self.partial_replies: NDArray[np.bool_] = (
            np.array(field(self.replies, "is_partial"), bool) | is_blank
        )
        # By the columns of `TOKENS`. A partial reply with no input or no output lacks that count.
        self.lacks_count = np.tile(lacks_input[:, None], len(TOKENS))
        self.lacks_count[:, _OUTPUT] = self.tokens[:, _OUTPUT] == 0
        self.lacks_count &= self.partial_replies[:, None]
        self.floors = self._floors()
        self.partial_calls = self._absent_subagents()
        self._edits = [n for n, call in enumerate(self.calls) if call.files and not call.is_error]

    @cached_property
    def clock(self) -> WorkClock:
        return WorkClock(self)

    @cached_property
    def findings(self) -> list[list[TaskFinding]]:
        """Those of each task."""
        users: dict[Replay, list[Part]] = {}
        for session in self.sessions:
            users.setdefault(self.history.replay(session), []).append(session)
        evidence: dict[TaskHistory, Evidence] = {}
        for replay, sessions in users.items():
            if replay.changes:
                found = Evidence(sessions, self.attributions, replay.changes)
                evidence.update(dict.fromkeys(replay.ledgers, found))
        return [list(evidence[task.ledger].findings(task)) for task in self.tasks]

    def keys(self, rows: list[CallRow] | list[ReplyRow], owners: Owners) -> Columns:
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
            is_unlogged = (tokens == 0) & (total(replies[self.lacks_count[:, place]]) > 0)
            columns[column.name] = pa.array(tokens, mask=~has_usage | is_unlogged)
        return columns

    def _floors(self) -> NDArray[np.bool_]:
        """The replies with too few tokens, unless a stream's total for the prompt adds the rest."""
        floors, owners = np.array(self.partial_replies, bool), self.of_replies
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


# A wait for permission leaves no record when the answer is yes. It shows only as silence.
LONGEST_SILENCE = 30 * 60


class WorkClock:
    """A clock for each session that stands still while the agents wait for a person.

    The gap between two logged times counts as a wait if a person ended it, or if it is too long.
    """

    def __init__(self, batch: RowBatch) -> None:
        # The batch keeps its clock, and a cycle would hold its rows until a full collection.
        self._batch: RowBatch = weakref.proxy(batch)
        calls, replies = batch.of_calls, batch.of_replies
        by_person = np.array([c.kind == "ask" or c.outcome == "refused" for c in batch.calls], bool)
        is_launch = np.array([call.kind == "agent" for call in batch.calls], bool)
        is_new_turn = ~np.array(field(batch.prompts, "is_mid_turn"), bool)
        # A subagent whose file is absent is silent for as long as it works.
        call_gaps = np.select([by_person, is_launch], [0, np.inf], LONGEST_SILENCE)
        # The time, the session, and the longest gap before it that counts as work.
        moments: list[tuple[Floats, Places, ArrayLike]] = [
            (batch.prompt_times, batch.prompt_sessions, np.where(is_new_turn, 0, LONGEST_SILENCE)),
            (batch.reply_times, replies.session, LONGEST_SILENCE),
            (batch.reply_ends, replies.session, LONGEST_SILENCE),
            (batch.call_times, calls.session, LONGEST_SILENCE),
            (batch.call_ends, calls.session, call_gaps),
        ]
        times = np.concatenate([time for time, _, _ in moments])
        sessions = np.concatenate([session for _, session, _ in moments])
        longest = np.concatenate([np.broadcast_to(most, len(time)) for time, _, most in moments])
        timed = np.flatnonzero(~np.isnan(times))
        self._order = timed[np.lexsort((times[timed], sessions[timed]))]
        self._times = times[self._order]
        self._bounds = np.searchsorted(sessions[self._order], np.arange(len(batch.sessions) + 1))
        self._gaps = np.diff(self._times, prepend=0.0)
        self._gaps[self._gaps > longest[self._order]] = 0
        self._readings = [self._run(place) for place in range(len(batch.sessions))]

    def of_sessions(self) -> Floats:
        return np.array([clock[-1] if len(clock) else np.nan for clock in self._readings])

    def of_prompts(self) -> Floats:
        batch = self._batch
        return self._between(batch.prompt_sessions, batch.prompt_times, batch.prompt_ends)

    @cached_property
    def of_tasks(self) -> Floats:
        """Missing for a task that was worked on at a time which the log does not show."""
        batch = self._batch
        places = {session.session: place for place, session in enumerate(batch.sessions)}
        periods: dict[tuple[LoggedTask, int], list[list[float]]] = {}
        for replay in dict.fromkeys(map(batch.history.replay, batch.sessions)):
            for interval in replay.intervals:
                if (session := places.get(interval.worker[0])) is not None:
                    own = periods.setdefault((interval.logged, session), [])
                    start, end = interval.time or np.nan, interval.end_time or np.nan
                    if own and start <= own[-1][1]:  # An agent and its subagent both have it.
                        own[-1][1] = max(own[-1][1], end)
                    else:
                        own.append([start, end])
        rows = [
            (batch.task_places[t], s, *period) for (t, s), own in periods.items() for period in own
        ]
        tasks, sessions, starts, ends = np.array(rows, np.float64).reshape(-1, 4).T
        seconds = self._between(sessions.astype(np.int64), starts, ends)
        owners, count = tasks.astype(np.int64), len(batch.tasks)
        is_unknown = batch.was_worked_on & (np.bincount(owners, minlength=count) == 0)
        is_unknown |= np.isnan(self.of_sessions())[batch.task_sessions]
        return np.where(is_unknown, np.nan, np.bincount(owners, seconds, count))

    def of_owners(self, calls: Places, replies: Places, count: int) -> Floats:
        """Each gap goes to the owner of the call or reply that ends it."""
        nobody = np.full(len(self._batch.prompts), -1)
        owners = np.concatenate([nobody, replies, replies, calls, calls])[self._order] + 1
        is_timed = np.bincount(owners, minlength=count + 1) > 0
        return np.where(is_timed, np.bincount(owners, self._gaps, count + 1), np.nan)[1:]

    def _run(self, session: int) -> Floats:
        """The session's clock at each of its moments."""
        own = slice(*self._bounds[session : session + 2])
        gaps = self._gaps[own]
        gaps[:1] = 0
        covered = 0.0
        # A hook logs a wait by its own clock, so neither end need be one of these moments.
        for start, end in sorted(self._batch.sessions[session].waits):
            start, covered = max(start, covered), max(end, covered)
            gaps[1:] -= np.diff(np.clip(self._times[own], start, covered))
        return np.cumsum(np.maximum(gaps, 0, out=gaps))

    def _between(self, sessions: Places, starts: Floats, ends: Floats) -> Floats:
        seconds = np.full(len(sessions), np.nan)
        for session in np.unique(sessions):
            if len(clock := self._readings[session]):
                rows = sessions == session
                times = self._times[self._bounds[session] :][: len(clock)]
                start, end = (np.interp(side[rows], times, clock) for side in (starts, ends))
                seconds[rows] = np.maximum(end - start, 0)
        return np.where(np.isnan(starts) | np.isnan(ends), np.nan, seconds)

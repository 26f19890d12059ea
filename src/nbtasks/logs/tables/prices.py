"""The cost of replies. Rates are looked up once for each model and period, then used by column."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from nbtasks.logs import prices as price_list
from nbtasks.logs.prices import RATES, Prices, Tariff
from nbtasks.logs.rows import Bill, Part
from nbtasks.logs.tables.columns import Floats, field, flatten, floats

_OUTPUT, _WRITE, _WRITE_1H = map(RATES.index, ("output", "cache_write", "cache_write_1h"))


def price_replies(
    sessions: list[Part], times: Floats, tokens: NDArray[np.int64], prices: Prices
) -> tuple[Floats, list[str | None]]:
    """Dollars for each reply by the kinds in `RATES` and for searches, and whose rates those are.

    A cost is NaN where a needed rate is unknown. The rates are `given`, `list` or `client`.
    They are looked up once for each model and period, and then applied by column.
    """
    replies = flatten(session.replies for session in sessions)
    owners = np.repeat(np.arange(len(sessions)), [len(session.replies) for session in sessions])
    counts = _by_rate(tokens)
    context = counts.sum(axis=1) - counts[:, _OUTPUT]
    context[np.array(field(replies, "is_rest"), bool)] = 0  # A sum of requests is no long context.
    is_fast = np.array(field(replies, "is_fast"), bool)
    factors = np.where(field(replies, "is_regional"), price_list.REGIONAL_FACTOR, 1.0)
    rates, sources = np.full(counts.shape, np.nan), np.full(len(replies), None, object)
    models = field(replies, "model")
    codes = {model: code for code, model in enumerate(dict.fromkeys(models))}
    coded = np.fromiter(map(codes.__getitem__, models), np.int64, len(models))
    for model, code in codes.items():
        if not model:
            continue
        rows = np.flatnonzero(coded == code)
        factors[rows[is_fast[rows]]] *= price_list.fast_factor(model)
        given = price_list.given_tariff(model, prices)
        if len(given) < len(RATES) and price_list.is_listed(model):
            rates[rows], sources[rows] = _list_rates(model, times[rows], context[rows]), "list"
        elif len(given) < len(RATES):
            for own in np.split(rows, np.flatnonzero(np.diff(owners[rows])) + 1):
                if bill := sessions[owners[own[0]]].bills.get(model):
                    rates[own] = _client_rates(model, bill, counts[own], context[own], factors[own])
                    sources[own] = "client"
        for kind, rate in given.items():
            rates[rows, RATES.index(kind)], sources[rows] = rate.levels[0], "given"
    # A kind with no tokens needs no price, but a model with no price at all has no cost.
    is_priced = ~np.isnan(rates).all(axis=1, keepdims=True)
    costs = np.where((counts == 0) & is_priced, 0.0, counts * rates * factors[:, None] / 1e6)
    fees = np.array(field(replies, "searches"), np.float64) * price_list.SEARCH_FEE
    sources[np.isnan(costs).any(axis=1)] = None
    return np.column_stack([costs, fees]), sources.tolist()


def _by_rate(tokens: NDArray[np.int64]) -> Floats:
    """Logs count one-hour cache writes among all cache writes."""
    counts = tokens.astype(np.float64)
    counts[:, _WRITE] -= counts[:, _WRITE_1H]
    return counts


def _list_rates(model: str, times: Floats, context: Floats) -> Floats:
    length = price_list.price_period(model)
    periods, place = np.unique(
        np.nan_to_num(times, nan=price_list.LATEST) // length, return_inverse=True
    )
    found = [tuple(price_list.tariff(model, period * length, {}).items()) for period in periods]
    rates = np.empty((len(times), len(RATES)))
    for tariff in set(found):
        chosen = np.array([other == tariff for other in found])[place]
        rates[chosen] = _rates(dict(tariff), context[chosen])
    return rates


def _client_rates(
    model: str, bill: Bill, counts: Floats, context: Floats, factors: Floats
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
    for kind, (levels, thresholds) in tariff.items():
        rates[:, RATES.index(kind)] = np.array(levels)[np.searchsorted(thresholds, context)]
    return rates


def reply_costs(sessions: list[Part], prices: Prices) -> dict[int, float]:
    """What each reply of these sessions cost, by its `id()`. NaN where it has no price."""
    replies = flatten(session.replies for session in sessions)
    tokens = np.array([field(replies, kind) for kind in RATES], np.int64).T
    costs, _ = price_replies(sessions, floats(replies, "time"), tokens, prices)
    return dict(zip(map(id, replies), costs.sum(axis=1).tolist(), strict=True))

"""What a model charges. It needs no NumPy, pandas or Arrow, so that a live meter can use it."""

import json
import math
import os
import re
from bisect import bisect_left
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from nbtasks.core.errors import InvalidInput

RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
# A reply with no time takes the latest price, from a day that does not move.
LATEST = 4e9
SEARCH_FEE = 0.01
REGIONAL_FACTOR = 1.1
# The price table has no fast rates. The first name that is in the model's gives the factor.
# OpenAI's are its API rates, as ccusage and CodexBar record them, not ChatGPT's credit rates.
_FAST_FACTORS = {
    "opus-4-6": 6.0,
    "opus-4-7": 6.0,
    "opus": 2.0,
    "gpt-5-5": 2.5,
    "gpt-5": 2.0,
    "gpt-6": 2.0,
}
_DAY, _MINUTE = 86_400, 60

Prices = dict[str, dict[str, float]]


class Rate(NamedTuple):
    """Dollars per million tokens. Past a threshold of context, all of them cost the next level."""

    levels: tuple[float, ...]
    thresholds: tuple[int, ...] = ()


Tariff = dict[str, Rate]  # By the kinds in `RATES`. One that is unknown is left out.


def reply_cost(
    model: str | None,
    *,
    input_tokens: int,
    output_tokens: int,
    cache_read_tokens: int = 0,
    cache_write_tokens: int = 0,
    time: float | None = None,
    prices: Prices | None = None,
) -> float | None:
    """Dollars for one reply, or None if a rate is unknown. `prices` defaults to NBTASKS_PRICES."""
    if not model:
        return None
    rates = tariff(model, time or LATEST, configured_prices() if prices is None else prices)
    counts = (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, 0)
    used = {kind: tokens for kind, tokens in zip(RATES, counts, strict=True) if tokens}
    if not rates or not used.keys() <= rates.keys():
        return None
    context = input_tokens + cache_read_tokens + cache_write_tokens
    return math.fsum(
        tokens * rates[kind].levels[bisect_left(rates[kind].thresholds, context)] / 1e6
        for kind, tokens in used.items()
    )


def tariff(model: str, time: float, prices: Prices) -> Tariff:
    """The user's own rates, and for the other kinds the list prices of that time."""
    given = given_tariff(model, prices)
    if len(given) == len(RATES) or not (listed := _listed(model)):
        return given
    return _as_tariff(listed.get_prices(datetime.fromtimestamp(time, UTC))) | given


def given_tariff(model: str, prices: Prices) -> Tariff:
    names = [name for name in prices if model.startswith(name)]
    rates = prices[max(names, key=len)] if names else {}
    return {kind: Rate((rate,)) for kind, rate in rates.items()}


def is_listed(model: str) -> bool:
    return _listed(model) is not None


def price_period(model: str) -> float:
    """The length in seconds of the periods within which the model's list price is constant."""
    prices = getattr(_listed(model), "prices", None)
    if not isinstance(prices, list):
        return 2 * LATEST
    return _MINUTE if any(hasattr(price.constraint, "start_time") for price in prices) else _DAY


@cache
def family_tariff(model: str) -> Tariff:
    """The rates of the family's newest listed model, or else of Sonnet's, as a pattern."""
    anthropic = next(provider for provider in _catalogue().providers if provider.id == "anthropic")
    ranked = []
    for listed in anthropic.models:
        if found := re.fullmatch(r"claude-([a-z]+)-(\d+)(?:-(\d+))?", listed.id):
            family, version = found[1], (int(found[2]), int(found[3] or 0))
            ranked.append((family in model, family == "sonnet", version, listed.id))
    return tariff(max(ranked)[-1], LATEST, {})


def fast_factor(model: str) -> float:
    name = model.replace(".", "-")
    return next((factor for part, factor in _FAST_FACTORS.items() if part in name), 1.0)


def configured_prices(given: Any = None) -> Prices:
    """The rates in the file that NBTASKS_PRICES names, with those of `prices=` over them."""
    own = checked_prices({} if given is None else given)
    if not (path := os.environ.get("NBTASKS_PRICES")):
        return own
    try:
        with open(os.path.expanduser(path), "rb") as file:
            saved = checked_prices(json.load(file))
    except (OSError, ValueError, RecursionError, InvalidInput) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise InvalidInput(
            f"NBTASKS_PRICES names {path}, which cannot be used: {reason}. "
            "Correct the file, or unset the variable."
        ) from None

    def rates(name: str, prices: Prices) -> dict[str, float]:
        return {kind: rate.levels[0] for kind, rate in given_tariff(name, prices).items()}

    return {name: rates(name, saved) | rates(name, own) for name in saved | own}


def checked_prices(given: Any) -> Prices:
    example = "{'my-model': {'input': 3, 'output': 15}}, in dollars per million tokens"
    if not isinstance(given, Mapping) or not all(isinstance(r, Mapping) for r in given.values()):
        raise InvalidInput(f"prices must map a model to its rates: {example}.")
    prices: Prices = {}
    for model, rates in given.items():
        prices[str(model)] = {}
        for key, rate in rates.items():
            kind = re.sub(r"_(mtok|tokens)$", "", str(key))
            if kind not in RATES:
                raise InvalidInput(f"prices[{model!r}] has {key!r}. Use {', '.join(RATES)}.")
            if isinstance(rate, str) or not hasattr(rate, "__float__") or not 0 <= rate < 1e9:
                raise InvalidInput(f"prices[{model!r}][{key!r}] is {rate!r}. Write {example}.")
            prices[str(model)][kind] = float(rate)
    return prices


@cache
def _catalogue() -> Any:
    """The bundled prices. The shared snapshot may be swapped by other code while we run."""
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)


@cache
def _listed(model: str) -> Any:
    # Clouds and gateways put their own prefix and suffix round the maker's name.
    plain = re.sub(r"^.*(?:/|anthropic\.|-(?=claude-))|-v\d+(?::\d+)?$|\[\w+\]$", "", model)
    dashed = re.sub(r"[.@]", "-", plain)
    family_first = re.sub(r"^claude-(\d(?:-\d)?)-([a-z]+)", r"claude-\2-\1", dashed)
    for name in dict.fromkeys((model, plain, dashed, family_first)):
        try:
            return _catalogue().find_provider_model(name, None, None, None)[1]
        except LookupError:
            continue
    return None


def _as_tariff(price: Any) -> Tariff:
    found = {}
    for kind in RATES:
        # A maker with no such tier charges the next plainer one.
        plainer = {"cache_write_1h": ("cache_write", "input"), "output": ()}.get(kind, ("input",))
        rates = (getattr(price, f"{name}_mtok", None) for name in (kind, *plainer))
        if (rate := next((rate for rate in rates if rate is not None), None)) is not None:
            tiers = getattr(rate, "tiers", ())
            levels = (getattr(rate, "base", rate), *(tier.price for tier in tiers))
            found[kind] = Rate(tuple(map(float, levels)), tuple(tier.start for tier in tiers))
    return found

"""What a reply costs, for the live meter and for logs. It needs no NumPy, pandas or Arrow."""

import json
import math
import os
import re
from bisect import bisect_left
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple

from nbtasks.core.errors import InvalidInput

RATES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
# Tokens that can have a rate of their own, and the kind that they are otherwise counted as.
MEDIA_RATES = {
    "input_audio": "input", "cache_audio_read": "cache_read", "output_audio": "output",
    "input_image": "input", "cache_image_read": "cache_read", "output_image": "output",
}  # fmt: skip
# A reply with no time takes the latest price, from a day that does not move.
LATEST = 4e9
SEARCH_FEE = 0.01  # Where the price table has none.
REGIONAL_FACTOR = 1.1
# For models with no fast rates in the price table. The first name that is in the model's counts.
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
_BEDROCK_NAME = re.compile(r"[a-z-]+\.[a-z]")

Prices = dict[str, dict[str, float]]


class Terms(NamedTuple):
    """What decides the price of a reply, besides its model and its four counts of tokens."""

    host: str | None = None  # Who served it, as `host_at` names them.
    tier: str | None = None  # "fast" for Anthropic's `speed`, or else the `service_tier`.
    is_regional: bool = False  # Run in one region on request: Anthropic's `inference_geo`.
    cache_write_1h: int = 0  # Those of its cache writes that are kept for an hour.
    searches: int = 0  # Web searches by the provider.
    billed: float | None = None  # What a gateway says that it charged, in dollars.

    def to_json(self) -> dict[str, Any]:
        """The `terms` of a reply in an agent's log."""
        pairs = zip(self._fields, self, PLAIN_TERMS, strict=True)
        return {name: value for name, value, default in pairs if value != default}


PLAIN_TERMS = Terms()


class Rate(NamedTuple):
    """Dollars per million tokens. Past a threshold of context, all of them cost the next level."""

    levels: tuple[float, ...]
    thresholds: tuple[int, ...] = ()


class Tariff(NamedTuple):
    rates: dict[str, Rate]  # By the kinds in `RATES`. One that is unknown is left out.
    search_fee: float = SEARCH_FEE
    request_fee: float = 0.0


def reply_cost(
    model: str | None,
    input_tokens: int,
    output_tokens: int,
    cache_read_tokens: int = 0,
    cache_write_tokens: int = 0,
    *,
    terms: Terms = PLAIN_TERMS,
    time: float | None = None,
) -> float | None:
    """Dollars for one reply, or None if a rate is unknown. `input_tokens` leaves out the cache."""
    if terms.billed is not None or not model:
        return terms.billed
    rates, search_fee, request_fee = tariff(
        model, time or LATEST, _saved_prices(), terms.host, terms.tier
    )
    hourly = min(terms.cache_write_1h, cache_write_tokens)
    counts = (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens - hourly, hourly)
    used = {kind: tokens for kind, tokens in zip(RATES, counts, strict=True) if tokens}
    if not rates or not used.keys() <= rates.keys():
        return None
    context = input_tokens + cache_read_tokens + cache_write_tokens
    cost = math.fsum(
        tokens * rates[kind].levels[bisect_left(rates[kind].thresholds, context)] / 1e6
        for kind, tokens in used.items()
    )
    factor = REGIONAL_FACTOR if terms.is_regional else 1.0
    return cost * factor + terms.searches * search_fee + request_fee


def media_surcharge(
    model: str | None, media: Mapping[str, int], terms: Terms, time: float
) -> float:
    """The dollars by which audio and image tokens cost more than `reply_cost` counts for them."""
    listing = model and any(media.values()) and _listing(model, terms.host)
    if not model or not listing or terms.billed is not None or given_rates(model, _saved_prices()):
        return 0.0
    price = _prices_at(listing, time, terms.tier)
    as_text, dollars = _rates_of(price), 0.0
    for kind, tokens in media.items():
        if (own := _rate(price, f"{kind}_mtok")) and (plain := as_text.get(MEDIA_RATES[kind])):
            dollars += tokens * (own.levels[0] - plain.levels[0]) / 1e6
    return dollars


def is_priced(model: str | None, host: str | None = None) -> bool:
    """Whether the model has any rate, from the user or the price table."""
    return bool(model and tariff(model, LATEST, _saved_prices(), host).rates)


@lru_cache(256)
def host_at(url: str) -> str | None:
    """The price table's name for the provider at this URL, such as "groq"."""
    return next((p.id for p in _catalogue().providers if re.match(p.api_pattern, url)), None)


def tariff(
    model: str, time: float, prices: Prices, host: str | None = None, tier: str | None = None
) -> Tariff:
    """The user's own rates, and for the other kinds the list prices of that time."""
    given = given_rates(model, prices)
    period = price_period(model, host)
    listed = _list_tariff(model, host, tier, time // period * period)
    if not given:
        return listed
    own = {kind: Rate((rate,)) for kind, rate in given.items()}
    return listed._replace(rates=listed.rates | _scaled(own, tier_factor(model, host, tier)))


def given_rates(model: str, prices: Prices) -> dict[str, float]:
    names = [name for name in prices if model.startswith(name)]
    return prices[max(names, key=len)] if names else {}


def is_listed(model: str, host: str | None) -> bool:
    return _listing(model, host) is not None


@lru_cache(1024)
def price_period(model: str, host: str | None) -> float:
    """The length in seconds of the periods within which the model's list price is constant."""
    listing = _listing(model, host)
    dated = listing.prices if listing and isinstance(listing.prices, list) else []
    changes = [p.constraint for p in (*dated, *((listing and listing.price_variants) or ()))]
    if not any(changes):
        return 2 * LATEST
    return _MINUTE if any(hasattr(change, "start_time") for change in changes) else _DAY


@lru_cache(1024)
def tier_factor(model: str, host: str | None, tier: str | None) -> float:
    """How many times its standard rates a tier costs, for rates that are not the tier's own."""
    if (listing := _listing(model, host)) and tier:
        standard, own = (_rates_of(_prices_at(listing, LATEST, t)) for t in (None, tier))
        if own != standard and (plain := standard["input"].levels[0]):
            return own["input"].levels[0] / plain
    name = model.replace(".", "-")
    is_fast = tier == "fast" or (tier == "priority" and "gpt" in name)
    return next((f for part, f in _FAST_FACTORS.items() if part in name and is_fast), 1.0)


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


def configured_prices(given: Any = None) -> Prices:
    """The rates in the file that NBTASKS_PRICES names, with those of `prices=` over them."""
    own, saved = _checked({} if given is None else given), _saved_prices()
    if not saved:
        return own
    return {name: given_rates(name, saved) | given_rates(name, own) for name in saved | own}


def _saved_prices() -> Prices:
    if not (path := os.environ.get("NBTASKS_PRICES")):
        return {}
    try:
        status = os.stat(file := os.path.expanduser(path))
        return _read_prices(file, (status.st_ino, status.st_size, status.st_mtime_ns))
    except (OSError, ValueError, RecursionError, InvalidInput) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise InvalidInput(
            f"NBTASKS_PRICES names {path}, which cannot be used: {reason}. "
            "Correct the file, or unset the variable."
        ) from None


@lru_cache(1)
def _read_prices(path: str, stamp: object) -> Prices:
    """The stamp makes an edited file be read again."""
    with open(path, "rb") as file:
        return _checked(json.load(file))


def _checked(given: Any) -> Prices:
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


@lru_cache(1024)
def _listing(model: str, host: str | None) -> Any:
    """The model's entry at its host, at the host that its name implies, or else at its maker."""
    prefix, _, rest = model.replace("ft:", "openai/ft:", 1).partition("/")
    # Clouds and gateways put their own prefix and suffix round the maker's name.
    plain = re.sub(r"^.*(?:/|anthropic\.|-(?=claude-))|-v\d+(?::\d+)?$|\[\w+\]$", "", model)
    dashed = re.sub(r"[.@]", "-", plain)
    family_first = re.sub(r"^claude-(\d(?:-\d)?)-([a-z]+)", r"claude-\2-\1", dashed)
    places: list[tuple[str, str | None]] = [(model, host)] if host else []
    places += [(rest, prefix)] if rest else []
    places += [(model, "aws")] if _BEDROCK_NAME.match(model) else []
    places += [(name, None) for name in (model, plain, dashed, family_first)]
    for name, provider in dict.fromkeys(places):
        try:
            listing = _catalogue().find_provider_model(name, None, provider, None)[1]
        except LookupError:
            continue
        # An entry with no rates may be free, or billed by something other than tokens.
        if listing.id.endswith(":free") or "input" in _rates_of(_prices_at(listing, LATEST, None)):
            return listing
    return None


@lru_cache(1024)
def _list_tariff(model: str, host: str | None, tier: str | None, time: float) -> Tariff:
    if (listing := _listing(model, host)) is None:
        return Tariff({})
    standard, price = (_prices_at(listing, time, name) for name in (None, tier))
    rates = _rates_of(price) or dict.fromkeys(RATES, Rate((0.0,)))
    if price == standard:  # The table has a tier's rates only from the day it began to list them.
        rates = _scaled(rates, tier_factor(model, host, tier))
    searches, requests = (_rate(price, f"{n}_kcount") for n in ("web_searches", "requests"))
    return Tariff(
        rates,
        searches.levels[0] / 1000 if searches else SEARCH_FEE,
        requests.levels[0] / 1000 if requests else 0.0,
    )


def _prices_at(listing: Any, time: float, tier: str | None) -> Any:
    context = {"speed": tier, "service_tier": tier} if tier else None
    return listing.get_prices(datetime.fromtimestamp(time, UTC), context)


def _rates_of(price: Any) -> dict[str, Rate]:
    found = {}
    for kind in RATES:
        # A maker with no such rate charges the next plainer one.
        plainer = {"cache_write_1h": ("cache_write", "input"), "output": ()}.get(kind, ("input",))
        rates = (_rate(price, f"{name}_mtok") for name in (kind, *plainer))
        if rate := next(filter(None, rates), None):
            found[kind] = rate
    return found


def _rate(price: Any, name: str) -> Rate | None:
    if (rate := getattr(price, name, None)) is None:
        return None
    tiers = getattr(rate, "tiers", ())
    levels = (getattr(rate, "base", rate), *(tier.price for tier in tiers))
    return Rate(tuple(map(float, levels)), tuple(tier.start for tier in tiers))


def _scaled(rates: dict[str, Rate], factor: float) -> dict[str, Rate]:
    return {
        kind: Rate(tuple(level * factor for level in levels), thresholds)
        for kind, (levels, thresholds) in rates.items()
    }

"""Check and clean the values in a log: times, counts, text, and JSON that is kept in a row."""

import json
from datetime import UTC, datetime
from typing import Any

import msgspec

from nbtasks.core.text import storable
from nbtasks.core.tool_values import unpacked
from nbtasks.logs import limits

JSON_ERRORS = (msgspec.MsgspecError, UnicodeError, RecursionError)
_UNUSED = frozenset(("activeForm", "metadata", "oldTodos", "priority", "explanation"))
_PACKED = frozenset(("todos", "plan"))  # Models also send these as JSON text.


def loaded(raw: msgspec.Raw | bytes) -> Any:
    """The value of JSON that the typed decoder stepped over, or None."""
    try:
        return msgspec.json.decode(raw) if len(raw) else None
    except JSON_ERRORS:
        try:
            return scrubbed(json.loads(bytes(raw).decode("utf-8", "replace")))
        except (ValueError, RecursionError):
            return None


def record_in(line: bytes) -> dict[str, Any] | None:
    """The JSON object that fills a line, or None if the line is anything else."""
    try:
        value = msgspec.json.decode(line)
    except (*JSON_ERRORS, ValueError):
        return None
    return value if isinstance(value, dict) else None


def seconds(value: Any) -> float | None:
    """Seconds since 1970 from ISO text, or from a number of any common unit. No zone means UTC."""
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            moment = datetime.fromisoformat(value.strip().removesuffix(" UTC"))
            return plausible(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return next(filter(None, (plausible(number / unit) for unit in (1, 1e3, 1e6, 1e9))), None)


def plausible(time: float) -> float | None:
    """From 1973 to 2223, which leaves out placeholders and all that pandas cannot hold."""
    return time if 1e8 < time < 8e9 else None


def count(value: Any) -> int:
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return number if 0 <= number <= limits.TOKENS_PER_REPLY else 0


def exit_code(value: Any) -> int | None:
    try:
        code = int(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return code if abs(code) < 2**32 else None


def dollars(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return number if 0 <= number < 1e9 else 0.0


def scrubbed(value: Any) -> Any:
    """The value with lone surrogates replaced, which Arrow and UTF-8 refuse."""
    if isinstance(value, str):
        return value if value.isascii() else storable(value)
    if isinstance(value, dict):
        return {scrubbed(key): scrubbed(item) for key, item in value.items()}
    return [scrubbed(item) for item in value] if isinstance(value, list) else value


def kept(value: Any, depth: int = limits.KEPT_DEPTH) -> Any:
    """A copy that is safe to store: shallow, with valid strings and numbers of ordinary size."""
    if isinstance(value, str):
        return value if value.isascii() else scrubbed(value)
    if isinstance(value, dict) and depth:
        return {
            key if key.isascii() else scrubbed(key): (
                item
                if type(item) is str and item.isascii() and key not in _PACKED
                else kept(unpacked(item) if key in _PACKED else item, depth - 1)
            )
            for key, item in value.items()
            if key not in _UNUSED
        }
    if isinstance(value, list) and depth:
        return [kept(item, depth - 1) for item in value]
    return value if isinstance(value, int | float) and abs(value) < 1e18 else None

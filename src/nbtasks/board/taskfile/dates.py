"""Times as people write them. What is ambiguous, such as 01/02/2026, is not guessed."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# CST, IST and BST each mean several zones, so they are left out.
_ZONES = {
    "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "hkt": 8,
    "sgt": 8, "jst": 9, "kst": 9, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6,
    "pst": -8, "pdt": -7,
}  # fmt: skip
_CLOCK = (
    r"(?:^|[\s,t]|(?<=日))(?:at )?(?P<hour>\d\d?)[:：](?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:\.\d+)?)?"
    r"\s*(?P<half>[ap]\.?m\.?)?\s*\(?(?P<zone>[a-z]{1,4})?"
    r"\s*(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?\)?$"
)


def read_time(text: str) -> datetime | None:
    text = text.strip(" *_`").lower()
    if len(text) > 80:
        return None
    clock = re.search(_CLOCK, text)
    day = _read_day(text[: clock.start()] if clock else text)
    if day is None or not 1971 <= day[0] <= 2999:
        return None
    try:
        return _with_clock(datetime(*day), clock).astimezone(UTC)
    except (ValueError, KeyError):
        return None


def _read_day(text: str) -> tuple[int, int, int] | None:
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", "", text)
    parts = re.findall(r"[a-z]+|[0-9]+", text)
    if len(parts) == 1 and re.fullmatch(r"\d{8}", parts[0]):
        parts = [parts[0][:4], parts[0][4:6], parts[0][6:]]
    if len(parts) != 3 or re.search(r"[^\sa-z0-9,./年月日-]", text):
        return None
    names = [part for part in parts if part.isalpha()]
    numbers = [int(part) for part in parts if part.isdigit()]
    if names:
        if len(names) > 1 or names[0][:3] not in _MONTHS:
            return None
        return max(numbers), _MONTHS.index(names[0][:3]) + 1, min(numbers)
    first, second, third = numbers
    if first > 31:
        return first, second, third
    if first > 12 or first == second or "." in text:
        return third, second, first
    return (third, first, second) if second > 12 else None


def _with_clock(day: datetime, clock: re.Match[str] | None) -> datetime:
    if clock is None:
        return day
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"][0] == "p" else 0)
    moment = day.replace(hour=hour, minute=int(clock["minute"]), second=int(clock["second"] or 0))
    if clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        return moment.replace(tzinfo=timezone(offset if clock["sign"] == "+" else -offset))
    if clock["zone"]:
        return moment.replace(tzinfo=timezone(timedelta(hours=_ZONES[clock["zone"]])))
    return moment

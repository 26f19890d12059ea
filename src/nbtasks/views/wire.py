"""Values as the panel's JavaScript reads them. `js/src/protocol.ts` has the shapes."""

from __future__ import annotations

import json
import time
from datetime import datetime
from typing import Any

from nbtasks.core.text import inert, one_line

Json = dict[str, Any]


def dumps(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def now() -> float:
    return time.time() * 1000


def stamp(moment: datetime | None) -> float | None:
    return None if moment is None else round(moment.timestamp() * 1000, 3)


def present(**fields: object) -> Json:
    """Without the fields that are None or empty, which most of a row's are."""
    return {name: value for name, value in fields.items() if value not in (None, "", [])}


def line(text: str | None, width: int = 200) -> str:
    """The start of a text, on one line. Its cost does not grow with the text."""
    return one_line(text.lstrip()[: 4 * width], width) if text else ""


def block(text: str | None, limit: int = 20_000) -> str:
    """A text with its lines, visibly cut past the limit."""
    if text and len(text) > limit:
        return f"{inert(text[:limit])}\n… and {len(text) - limit:,} more characters"
    return inert(text or "")

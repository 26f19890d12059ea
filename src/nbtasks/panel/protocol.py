"""The messages that every panel shares. `js/src/protocol.ts` is the other end.

Times are milliseconds since 1970. A field that has its default is left out of the JSON.
"""

import json
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from nbtasks.core import timeline
from nbtasks.core.errors import InvalidInput
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import inert, one_line

Name = Annotated[str, Meta(max_length=1_000)]
Offset = Annotated[int, Meta(ge=0, le=10**9)]
Moment = Annotated[float, Meta(ge=0, le=10**14)]


class PanelMessage(Struct, rename="camel", omit_defaults=True):
    pass


class Frame(PanelMessage, tag_field="kind", kw_only=True):
    """What a new view shows first. Its size does not grow with the number of rows."""

    version: str = ""
    at: float = 0


class BrokenFrame(Frame, tag="broken"):
    error: str


class PanelRequest(Struct, tag_field="type"):
    """A message from a browser, which is checked like any other input."""


class Command(PanelRequest):
    """A request that changes something, and so must be carried out only once."""


class Sync(PanelRequest, tag="sync"):
    version: Name


class TableQuestion(PanelRequest, tag="table"):
    """Asks for the static table of this name, which the view then saves in its notebook."""

    name: Name


class TableOutput(PanelMessage):
    data: dict[str, str]


class Envelope(Struct):
    rid: Name
    type: Name


class PanelResponse(PanelMessage):
    rid: str = ""
    value: PanelMessage | None = None
    error: str = ""
    frame: Frame | None = None
    now: float = 0


class TimelineBar(PanelMessage):
    """A stretch of work. It has no end while a board's task is still running."""

    start: float
    end: float | None
    outcome: str


T = TypeVar("T", bound=Struct)


def checked(message: object, shape: type[T]) -> T:
    """The message as that type. A field that it lacks counts as null."""
    if isinstance(message, dict):
        message = {name: message.get(name) for name in shape.__struct_fields__}
    try:
        return msgspec.convert(message, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"A bad request: {error}. Reload the page.") from None


def dumps(value: object) -> str:
    # Not msgspec's encoder, which refuses the lone surrogates that a request can hold.
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def now() -> float:
    return time.time() * 1000


def stamp(moment: datetime | None) -> float | None:
    return milliseconds(moment.timestamp() if moment else None)


def milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 3)


def drawn_spans(steps: Iterable[timeline.Step], end: float | None) -> list[TimelineBar]:
    """The stretches of work that can be drawn. `end` is in seconds, like the steps' times."""
    timed = (step for step in steps if step.time is not None)
    return [
        TimelineBar(milliseconds(start) or 0, milliseconds(stop), outcome)
        for start, stop, outcome in timeline.spans_of(timed, end)
    ]


def line(text: str | None, width: int = 200) -> str:
    """The start of a text, on one line. Its cost does not grow with the text."""
    return one_line(excerpt(text.lstrip(), 4 * width), width) if text else ""


def block(text: str | None, limit: int = 20_000) -> str:
    """A text with its lines, visibly cut past the limit."""
    if text and len(text) > limit:
        return f"{inert(excerpt(text, limit))}\n… and {len(text) - limit:,} more characters"
    return inert(text or "")

"""What the board accepts as a name or a text."""

from __future__ import annotations

import re

from nbtasks.core.errors import InvalidInput
from nbtasks.core.text import one_line, storable

MAX_SUBJECT = 2_000
MAX_TEXT = 1_000_000
MAX_NAME = 100
MAX_COMMAND = 100_000


def checked_text(value: object, what: str, limit: int = MAX_TEXT) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"The {what} must be text, not {type(value).__name__}.")
    if len(value) > limit:
        raise InvalidInput(
            f"The {what} has {len(value):,} characters; the limit is {limit:,}. "
            "Shorten it, or save it in a file and give the path."
        )
    return storable(value)


def required_text(value: object, what: str, limit: int = MAX_TEXT) -> str:
    text = checked_text(value, what, limit)
    if not text.strip():
        raise InvalidInput(f"The {what} is empty. Give it some text.")
    return text


def optional_text(value: object, what: str, limit: int = MAX_TEXT) -> str | None:
    return None if value is None else checked_text(value, what, limit) or None


def checked_subject(value: object) -> str:
    return required_text(value, "subject", MAX_SUBJECT).strip()


def checked_result(value: object) -> str | None:
    return None if value is None else checked_text(str(value), "result")


def checked_name(value: object, what: str) -> str:
    """A plan's name, an id or an actor."""
    name = required_text(value, what, MAX_NAME).strip()
    if one_line(name) != name:
        raise InvalidInput(f"The {what} {name!r} must be plain text on one line.")
    return name


def checked_id(value: object) -> str:
    name = checked_name(str(value) if isinstance(value, int) else value, "id")
    if re.search(r"[\[\],]", name):
        raise InvalidInput(f"The id {name!r} cannot hold brackets or commas.")
    return name


def fitted(text: str, limit: int = MAX_TEXT) -> str:
    """For text that cannot be refused, such as an exception's: cut visibly to the limit."""
    return storable(text if len(text) <= limit else text[: limit - 1] + "…")

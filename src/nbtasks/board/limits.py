"""What the board accepts as a name or a text."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from nbtasks.board.system import native
from nbtasks.core.errors import InvalidInput
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import one_line, storable

MAX_SUBJECT = 2_000
MAX_TEXT = 1_000_000
MAX_NAME = 100
MAX_COMMAND = 100_000
MAX_OPTIONS = 50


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


def checked_command(value: object, what: str) -> str:
    """Text for the shell, or a program with its arguments, as text for the shell."""
    if not isinstance(value, Sequence) or isinstance(value, bytes):
        hint = " A function goes to PlanTools(check=...)." * (what == "check" and callable(value))
        raise InvalidInput(f"The {what} must be text for the shell, or a list of arguments.{hint}")
    text = value if isinstance(value, str) else native.quote_command([str(part) for part in value])
    if "\0" in text:
        raise InvalidInput(f"The {what} holds a NUL character, which no program can receive.")
    return required_text(text, what, MAX_COMMAND)


def checked_review(value: object) -> bool:
    if value not in (True, False, None):
        raise InvalidInput(f"review must be True or False, not {one_line(repr(value), 40)}.")
    return bool(value)


def _amount(value: Any, what: str, unit: str) -> float | None:
    if value is None:
        return None
    is_number = hasattr(value, "__float__") and not isinstance(value, bool | str)
    if not is_number or not 0 <= value < 1e15:
        shown = one_line(repr(value), 40)
        raise InvalidInput(f"The {what} must be a number of {unit}, 0 or more, not {shown}.")
    return float(value)


def checked_budget(value: object) -> float | None:
    return _amount(value, "budget", "dollars")


def typed_budget(text: str) -> float | None:
    """A budget as a person types it, such as 2.50 or $1,000. Empty text is no budget."""
    number = text.strip().strip("$").strip()
    if re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+|[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?", number):
        return checked_budget(float(number.replace(",", "")))
    return checked_budget(text if text.strip() else None)


def dollars_in(text: str) -> float | None:
    """The new budget that an answer gives. None for a no, or for words with no number."""
    amount = r"(?:usd|us(?=\$))?([^a-z]*\d[^a-z]*?)(?:dollars?|usd)?[.!]?"
    if number := re.fullmatch(amount, text.casefold()):
        text = number[1]
    return None if re.match(r"(?i)not?\b|(?=\D*$)\W*\w", text) else typed_budget(text)


def checked_timeout(value: object) -> float | None:
    return None if value == math.inf else _amount(value, "timeout", "seconds")


def seconds_setting(name: str, default: float, *, may_be_zero: bool = False) -> float:
    """The value of an environment variable."""
    given = os.environ.get(name) or str(default)
    is_number = given.replace(".", "", 1).isdecimal() and float(given) < math.inf
    if not (is_number and (float(given) or may_be_zero)):
        raise InvalidInput(f"{name} is {given!r}. Set it to a positive number.")
    return float(given)


def checked_options(options: object) -> tuple[str, ...]:
    if options is None:
        return ()
    if isinstance(options, str) or not isinstance(options, Iterable):
        raise InvalidInput("The options must be a list of texts, such as ['red', 'blue'].")
    texts = tuple(required_text(str(option), "option", MAX_SUBJECT) for option in options)
    if len(texts) > MAX_OPTIONS:
        raise InvalidInput(f"There are {len(texts):,} options; the limit is {MAX_OPTIONS}.")
    return texts


def fitted(text: str, limit: int = MAX_TEXT) -> str:
    """For text that cannot be refused, such as an exception's: cut visibly to the limit."""
    return storable(text if len(text) <= limit else excerpt(text, limit - 1) + "…")

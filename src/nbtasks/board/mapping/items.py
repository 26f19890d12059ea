"""What a map's items and its function are called, and the value that each item is known by."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nbtasks.board.limits import checked_subject
from nbtasks.board.mapping.digest import Definition, item_digests, short_digest
from nbtasks.core.errors import InvalidInput
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import one_line, storable

_LONGEST = 200
_MOST_VALUES = 1_000
_WAY_OUT = "Give subject=, a function that returns a different name for each item."


class Given(NamedTuple):
    """An item. `key` is the digest of its value, or of its subject if it has no stable value."""

    value: Any
    subject: str
    key: str
    # The subject that 1.1 gave it, where that differs: its cut could leave half a secret.
    former_subject: str | None = None


class Items(NamedTuple):
    given: list[Given]
    # Whether the subjects are the caller's own, and the user's code among the values.
    has_own_subjects: bool
    definitions: list[Definition]


# The items that a function's last run changed in place: by id, each as it was and its new digest.
_changed_in_place: dict[str, dict[int, tuple[Given, str | None]]] = {}


def name_items(
    function: Callable[..., object], items: Iterable[Any], subject: Callable[[Any], object] | None
) -> Items:
    if not callable(function):
        raise InvalidInput(f"Give the function first and then the items, not {function!r:.60}.")
    if subject is not None and not callable(subject):
        raise InvalidInput(f"subject must be a function of an item, not {subject!r:.60}.")
    if hasattr(items, "columns") and hasattr(items, "iterrows"):
        raise InvalidInput("For an item for each row of a DataFrame, give df.to_dict('records').")
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise InvalidInput(f"The items must be a list or another iterable, not {items!r:.60}.")
    if subject is None and function_name(function) == "<lambda>":
        raise InvalidInput(f"A lambda has no name to give its tasks. {_WAY_OUT}")
    values = list(items)
    digests, definitions = item_digests(values)
    changed = _changed_in_place.get(function_label(function), {})
    call = None if subject else _call_of(function, _shown)
    given: list[Given] = []
    places: dict[str, int] = {}
    for number, (value, digest) in enumerate(zip(values, digests, strict=True)):
        if id(value) in changed and changed[id(value)][1] == digest:
            item = changed[id(value)][0]
        elif call:
            item = _named_as_call(call, value, digest)
        else:
            name = subject(value) if subject else None
            name = checked_subject("" if name is None else str(name))
            item = Given(value, name, digest or short_digest(name))
        if (first := places.setdefault(item.key if call else item.subject, number)) != number:
            raise InvalidInput(
                f"Items {first} and {number} are both named {one_line(item.subject, 80)!r}. "
                f"Nothing was run. {_WAY_OUT}"
            )
        given.append(item)
    return Items(given, subject is not None, definitions)


def note_changes(function: Callable[..., object], given: Sequence[Given]) -> None:
    """What a function does to its item, such as adding a key, does not make it another item."""
    digests, _ = item_digests(item.value for item in given)
    _changed_in_place[function_label(function)] = {
        id(item.value): (item, digest)
        for item, digest in zip(given, digests, strict=True)
        if digest not in (None, item.key)
    }


def function_name(function: Callable[..., object]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def function_label(function: Callable[..., object]) -> str:
    """Its name, with a partial's arguments. It is the same for all its versions."""
    if not isinstance(function, functools.partial):
        return function_name(function)
    return _cut(_call_of(function, _shown_or_kind)(""))


def _call_of(function: Callable[..., object], show: Callable[[Any], str]) -> Callable[[str], str]:
    before: list[str] = []
    after: list[str] = []
    if isinstance(function, functools.partial):
        before = [show(value) for value in function.args]
        after = [f"{key}={show(value)}" for key, value in function.keywords.items()]
        function = function.func
    name = getattr(function, "__name__", None) or show(function)
    return lambda item: storable(f"{name}({', '.join(filter(None, [*before, item, *after]))})")


def _named_as_call(call: Callable[[str], str], value: object, digest: str | None) -> Given:
    text = call(_shown_or_kind(value, f" {digest[:8]}") if digest else _shown(value))
    subject, former = checked_subject(_cut(text)), _cut(text, lambda whole, size: whole[:size])
    return Given(
        value, subject, digest or short_digest(subject), former if former != subject else None
    )


def _cut(text: str, start_of: Callable[[str, int], str] = excerpt) -> str:
    if len(text) <= _LONGEST:
        return text
    return f"{start_of(text, _LONGEST - 15)}… {hashlib.sha256(text.encode()).hexdigest()[:12]})"


def _shown_or_kind(value: object, more: str = "") -> str:
    try:
        return _shown(value)
    except InvalidInput:
        return f"<{getattr(value, '__name__', type(value).__name__)}{more}>"


def _shown(value: Any) -> str:
    """As `repr`, but whatever the hash seed, the system and the options for printing numbers."""
    too_large = f"This {type(value).__name__} is too large to name a task. {_WAY_OUT}"
    is_table = isinstance(value, pd.Series | pd.DataFrame)
    if (is_table or isinstance(value, np.ndarray)) and value.size > _MOST_VALUES:
        raise InvalidInput(too_large)
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
    elif isinstance(value, PurePath):
        value = value.as_posix()
    if isinstance(value, str | bytes):
        return repr(value)
    if is_table or isinstance(value, Mapping):
        return "{" + ", ".join(f"{_shown(k)}: {_shown(v)}" for k, v in value.items()) + "}"
    if isinstance(value, Set):
        return "{" + ", ".join(sorted(map(_shown, value))) + "}"
    if type(value) in (list, tuple):
        parts = ", ".join(map(_shown, value))
        return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' * (len(value) == 1)})"
    if names := _printed_fields(value):
        parts = ", ".join(f"{name}={_shown(getattr(value, name))}" for name in names)
        return f"{type(value).__name__}({parts})"
    text = one_line(repr(value))
    if re.search(r" at 0x[0-9a-fA-F]+", text):
        raise InvalidInput(f"{text[:80]} is named by its address, which changes. {_WAY_OUT}")
    if hasattr(value, "shape") and ".." in text:
        raise InvalidInput(too_large)
    return text


def _printed_fields(value: Any) -> list[str]:
    """The fields in the repr of a named tuple, or of a dataclass that has not written its own."""
    if dataclasses.is_dataclass(value) and hasattr(type(value).__repr__, "__wrapped__"):
        return [field.name for field in dataclasses.fields(value) if field.repr]
    return list(getattr(value, "_fields", ())) if isinstance(value, tuple) else []

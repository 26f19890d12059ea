"""A message from a browser, which is checked like any other input."""

from __future__ import annotations

from collections.abc import Collection

from nbtasks.core.errors import InvalidInput

_LONGEST_NAME = 1_000
_LAST_OFFSET = 10**9


class Request:
    def __init__(self, message: object) -> None:
        if not isinstance(message, dict):
            raise InvalidInput("A request must be a JSON object. Reload the page.")
        self._fields = message

    def has(self, name: str) -> bool:
        return self._fields.get(name) is not None

    def text(self, name: str) -> str:
        """Text of any length, for the board to judge."""
        value = self._fields.get(name)
        if not isinstance(value, str):
            raise _refusal(name, "text")
        return value

    def name(self, name: str) -> str:
        value = self.text(name)
        if len(value) > _LONGEST_NAME:
            raise _refusal(name, f"at most {_LONGEST_NAME:,} characters")
        return value

    def choice(self, name: str, choices: Collection[str]) -> str:
        value = self._fields.get(name)
        if not isinstance(value, str) or value not in choices:
            raise _refusal(name, f"one of {', '.join(choices)}")
        return value

    def offset(self) -> int:
        value = self._fields.get("offset")
        if type(value) is not int or not 0 <= value <= _LAST_OFFSET:
            raise _refusal("offset", f"a whole number from 0 to {_LAST_OFFSET:,}")
        return value


def _refusal(name: str, wanted: str) -> InvalidInput:
    return InvalidInput(f"The request's {name!r} must be {wanted}. Reload the page.")

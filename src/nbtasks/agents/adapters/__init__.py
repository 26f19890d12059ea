"""One adapter for each agent framework, and what they share."""

from typing import Generic, TypeVar

T = TypeVar("T")


class Reminders(Generic[T]):
    """Each message keeps its place in the conversation, so that a prompt cache still matches."""

    def __init__(self) -> None:
        self._placed: list[tuple[int, T]] = []

    def clear(self) -> None:
        self._placed.clear()

    def insert(self, messages: list[T], new: T | None) -> None:
        if new is not None:
            self._placed.append((len(messages), new))
        for place, message in reversed(self._placed):
            messages.insert(place, message)

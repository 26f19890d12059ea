"""One adapter for each agent framework, and what they share.

An adapter opens the agent's scope around its run. It also wraps the one function through which its
framework runs any tool, so that the guards reach sub-agents, handoffs and retries too. Outside a
supervised run, such a wrapper only keeps the wait of an `@approval` out of a time limit.
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, closing
from typing import Any, Generic, TypeVar

from nbtasks.agents.supervision import Supervisor, supervising
from nbtasks.board.waiting import Steps
from nbtasks.meter.scope import Halt, Tokens
from nbtasks.meter.threads import around

T = TypeVar("T")
Wrapper = Callable[..., Any]

_USAGE_HINT = "Turn usage on in the model's server."


def when_supervised(owner: Any, name: str) -> Callable[[Wrapper], Wrapper]:
    """As `around`, but only inside a supervised run, whose supervisor is given first."""

    def install(wrapper: Wrapper) -> Wrapper:
        @around(owner, name)
        def choose(own: Wrapper, /, *args: Any, **kwargs: Any) -> Any:
            if supervisor := supervising():
                return wrapper(supervisor, own, *args, **kwargs)
            return own(*args, **kwargs)

        return wrapper

    return install


class ModelCall:
    """One call of a framework's model, as a context manager. It waits first, and raises `Halt`."""

    def __init__(
        self, supervisor: Supervisor, model: str | None = None, *, with_news: bool = False
    ) -> None:
        supervisor.begin(model)
        self._supervisor, self.with_news = supervisor, with_news
        self.news: str | None = None
        # The reply, or the parts of one that is streamed.
        self.parts: list[Any] = []
        self._is_charged = False

    def _start(self, *, blocking: bool) -> Steps[ModelCall]:
        with self._supervisor.halting():
            # The meter judges the price, since only the request names the model and its host.
            self._turn = yield from self._supervisor.take_turn(None, blocking=blocking)
        if self.with_news:
            self.news = self._supervisor.take_news()
        elif stopped := self._supervisor.is_orphaned():
            self._turn.release()
            raise Halt(stopped)
        return self

    def __enter__(self) -> ModelCall:
        return self._supervisor.block(self._start(blocking=True))

    async def __aenter__(self) -> ModelCall:
        return await self._supervisor.wait(self._start(blocking=False))

    def __exit__(self, *_: object) -> None:
        self._turn.release()

    async def __aexit__(self, *_: object) -> None:
        self._turn.release()

    def keeping(self, parts: Iterable[T]) -> Iterator[T]:
        for part in parts:
            self.parts.append(part)
            yield part

    async def akeeping(self, parts: AsyncIterator[T]) -> AsyncIterator[T]:
        async for part in parts:
            self.parts.append(part)
            yield part

    def report(
        self, model: str | None, tokens: Tokens | None, text: str | None, hint: str = _USAGE_HINT
    ) -> None:
        """The framework's figures, which count only if the meter saw no request."""
        if self._turn.was_metered:
            self._supervisor.warn_of_no_usage(self._turn, model, tokens, hint)
        elif self._turn.is_open or self._is_charged:  # Or else a call inside this one reported.
            turn, self._is_charged = None if self._is_charged else self._turn, True
            self._supervisor.charge(turn, model, tokens, hint, text=text)


def run_under(supervisor: Supervisor, name: str | None, run: Any) -> Any:
    """Supervise a run that has yet to begin: a coroutine, or a stream of events."""

    async def awaited() -> Any:
        with supervisor.running(name):
            return await run

    def events() -> Iterator[Any]:
        with supervisor.running(name) as scope, closing(run):
            for event in run:
                with scope.left():
                    yield event

    async def async_events() -> AsyncIterator[Any]:
        with supervisor.running(name) as scope:
            async with aclosing(run):
                async for event in run:
                    with scope.left():
                        yield event

    if inspect.isawaitable(run):
        return awaited()
    if isinstance(run, AsyncIterator):
        return async_events()
    return events() if isinstance(run, Iterator) else run


def tokens_from_total(
    total_input: int | None, output: int | None, read: int | None, written: int | None
) -> Tokens | None:
    """From an input count that includes the cache. Frameworks give zeros for unknown usage."""
    if not total_input and not output:
        return None
    read, written = read or 0, written or 0
    return Tokens(max(0, (total_input or 0) - read - written), output or 0, read, written)


class Reminders(Generic[T]):
    """Each message keeps its place in the conversation, so that a prompt cache still matches."""

    def __init__(self) -> None:
        self._placed: list[tuple[int, T]] = []

    def clear(self) -> None:
        self._placed.clear()

    def insert(self, messages: list[T], new: T | None) -> None:
        if new:
            self._placed.append((len(messages), new))
        for place, message in reversed(self._placed):
            messages.insert(place, message)

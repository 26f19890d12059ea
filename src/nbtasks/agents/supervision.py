"""What happens before each model request and around each tool call of a supervised agent.

Such code is written once, as `Steps`: a generator that yields each wait and is sent its answer.
"""

import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from nbtasks.agents.metering import Metering, OpenCall, Tokens, as_json, call_text, price
from nbtasks.agents.news import News, quote
from nbtasks.agents.tool_replies import as_name, as_names
from nbtasks.board import claims, spending, waiting
from nbtasks.board.access import Access
from nbtasks.board.author import Author, calling_agent
from nbtasks.board.claims import AgentClaimant, ItemClaimant, current_item
from nbtasks.board.inbox import dollars_in
from nbtasks.board.store.queries import Store
from nbtasks.board.waiting import Wait
from nbtasks.core.errors import (
    InvalidInput,
    NbtasksError,
    NbtasksWarning,
    Stopped,
    StoreError,
    describe_error,
    is_stop_button,
)
from nbtasks.core.events import Role
from nbtasks.core.task import YES
from nbtasks.core.task_list import PLAN_TOOLS
from nbtasks.core.text import dollars

T = TypeVar("T")
Steps = Generator[Wait[Any], Any, T]
Around = Callable[[], AbstractContextManager[None]]

# Set by an adapter whose framework waits on a worker thread, to end that wait with the run.
cancellation: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)


def block(steps: Steps[T], around_wait: Around, loop: Any) -> T:
    """Run them on this thread. `loop` is what `running_loop` gave in the cell."""
    with _interruptible(loop) as raise_if_interrupted:
        try:
            wait = next(steps)
            while True:
                try:
                    with around_wait():
                        answer = wait.block(raise_if_interrupted)
                except BaseException as error:
                    wait = steps.throw(error)
                else:
                    wait = steps.send(answer)
        except StopIteration as end:
            value: T = end.value
            return value


async def awaited(steps: Steps[T], around_wait: Around) -> T:
    try:
        wait = next(steps)
        while True:
            try:
                with around_wait():
                    answer = await wait
            except BaseException as error:
                wait = steps.throw(error)
            else:
                wait = steps.send(answer)
    except StopIteration as end:
        value: T = end.value
        return value


class _TheCell(claims.Caller):
    """The caller for a worker thread, which must stop waiting when its cell is interrupted."""

    def works_elsewhere(self) -> bool:
        return False


@contextmanager
def _interruptible(loop: Any) -> Iterator[Callable[[], None] | None]:
    """Only the main thread is ever interrupted, so a worker thread must look for itself."""
    if threading.current_thread() is threading.main_thread():
        yield None
        return
    cancelled, key = cancellation.get() or threading.Event(), os.urandom(8).hex()
    earlier, returned = _interrupt_under_way(), threading.Event()

    def raise_if_interrupted() -> None:
        # An interrupted cell cannot end while it joins this thread, as a framework's pool does.
        is_joined = claims.is_of_this_cell(key) and _interrupt_under_way() not in (None, earlier)
        if is_joined or cancelled.is_set():
            import asyncio

            # No framework takes this for a tool's failure. KeyboardInterrupt would end a loop.
            raise asyncio.CancelledError

    claims.watch(key, _TheCell(), lambda _, crashed: None if crashed else cancelled.set())
    _keep_awake(loop, returned)
    try:
        yield raise_if_interrupted
    finally:
        returned.set()
        claims.forget(key)


def _interrupt_under_way() -> KeyboardInterrupt | None:
    """The one that the main thread is handling, or cleaning up after."""
    handled: object = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # A tuple before Python 3.12.
    return error if isinstance(error, KeyboardInterrupt) else None


def _keep_awake(loop: Any, until: threading.Event) -> None:
    """A kernel notices an interrupt only when its loop wakes, which no thread's wait does."""

    def tick() -> None:
        if not until.is_set():
            loop.call_later(0.1, tick)

    if loop:
        with suppress(RuntimeError):  # It has been closed.
            loop.call_soon_threadsafe(tick)


class OwnBudget:
    """With no `dollars` there is no limit. `spent` counts the replies that have a price."""

    def __init__(self, access: Access, dollars: float | None) -> None:
        self._access, self.dollars, self.spent = access, dollars, 0.0

    def require_some_left(self, session_id: str) -> Steps[None]:
        """Once it is spent, take a person's new budget, or ask for one and raise `Stopped`."""
        while self.dollars is not None and round(self.spent, 9) >= self.dollars:
            actor = self._access.actor
            budget = dollars(self.dollars, exact=True)
            spent = f"Agent {actor} has spent {dollars(self.spent)} of its {budget} budget."
            try:
                answer = yield waiting.for_answer(
                    self._access,
                    "budget",
                    f"{spent} What is its new budget, in dollars?",
                    None,
                    key=json.dumps([actor, self._access.plan, self.dollars]),
                    session_id=session_id,
                    timeout=0,
                )
            except Stopped:
                way_out = "Give it a new one in the inbox, then run it again."
                raise Stopped(f"{spent} {way_out}", code="budget") from None
            if (raised := dollars_in(answer)) is None:
                raise Stopped(f"{spent} A person said: {quote(answer)}", code="budget")
            self.dollars = raised


# Gives a tool's output from what its framework returns, and whether the tool failed.
Reader = Callable[[Any], tuple[object, bool]]

ASK_PERSON = "ask_person"
_OUR_TOOLS = (*PLAN_TOOLS, "add_note", "set_dependencies", "attach_job")
# A wait that took less never slept.
_SHORTEST_WAIT = 0.05


def _as_it_is(result: object) -> tuple[object, bool]:
    return result, False


@dataclass
class _ToolResult:
    value: Any = None


class _Run:
    """What an agent has under way. One that works on several items at once has one for each."""

    def __init__(self, agent: AgentClaimant) -> None:
        self.agent, self.news, self.metering = agent, News(agent.access), Metering(agent.access)
        # Raised before the next request, so that each call of this turn still gets its result.
        self.stop: Stopped | None = None
        # Why the calls that were meant for the agent's last task may no longer run.
        self.task_lost: str | None = None


class Supervisor:
    """One agent's pauses, approvals, questions, budgets and time-outs."""

    def __init__(
        self,
        agent: AgentClaimant,
        *,
        ask: bool,
        approve: frozenset[str],
        budget: float | None,
        timeout: float | None,
    ) -> None:
        self._own = _Run(agent)
        self.can_ask, self.approve, self.timeout = ask, approve, timeout
        self.budget = OwnBudget(agent.access, budget)
        self._access = agent.access
        self.has_begun = False
        self._model: str | None = None
        self._loop = claims.running_loop()
        self._warned: set[str] = set()

    @property
    def _run(self) -> _Run:
        item = current_item.get()
        if item is None:
            return self._own
        if self not in item.runs:
            board = self._access.read(lambda store: store.head().board)
            is_ours = (board, self._access.plan) == (item.board, item.task.plan)
            if not is_ours:
                self._warn(
                    "This agent runs inside an item of a map, but its PlanTools is on another "
                    "board or plan, so the item's pause, budget and check do not reach it. Give "
                    "PlanTools the Board whose map you call."
                )
            run = _Run(ItemClaimant(self._own.agent, item)) if is_ours else self._own
            item.runs.setdefault(self, run)
        found: _Run = item.runs[self]
        return found

    @property
    def agent(self) -> AgentClaimant:
        """The claimant for the code that asks: inside an item of a `map`, that item's."""
        return self._run.agent

    @property
    def news(self) -> News:
        return self._run.news

    def begin(self) -> None:
        """From now on the agent keeps a paused task, and its work is logged."""
        self.has_begun = True
        if not self.agent.supervised:
            with self._if_reachable():
                self.agent.supervise(self._run.metering.log.task)
                self.news.begin()

    def check_tool_names(self, names: Iterable[str]) -> None:
        """A misspelt name in `approve` would let the tool run unasked."""
        known = set(names)
        if unknown := sorted(self.approve - known):
            raise InvalidInput(
                f"approve names {', '.join(map(repr, unknown))}, but the agent has no such tool. "
                f"Its tools are: {', '.join(sorted(known))}."
            )

    def before_request(self, model: str | None = None) -> Steps[str | None]:
        """Wait while paused, and give a person's news. Raises `Stopped` if the run must end."""
        self.begin()
        self.news.comes_with_requests = True
        stop, self._run.stop, news = self._run.stop, None, ""
        try:
            if stop:
                raise stop
            if isinstance(self.agent, ItemClaimant) and self.agent.item.stopped:
                raise Stopped(self.agent.item.stopped, code="ended")
            yield from self.budget.require_some_left(self._run.metering.log.session_id)
            with self._if_reachable():
                yield from self._go_ahead()
                self.check_price(model or self._model)
                news = self.news.take()
        except Stopped as stopped:
            self._run.task_lost = None
            self.agent.let_go(str(stopped))
            raise
        lost, self._run.task_lost = self._run.task_lost, None
        self._run.metering.request(self._task_id())
        return "\n".join(filter(None, (news, lost))) or None

    def record_reply(
        self,
        model: str | None,
        tokens: Tokens | None,
        reply_id: str | None,
        hint: str,
        text: object = None,
    ) -> None:
        """`hint` says how to turn on usage, for a reply that came with none."""
        self.begin()
        self._model = model
        metering = self._run.metering
        before = metering.cost
        cost = metering.reply(self._task_id(), model, tokens, reply_id, text)
        self.budget.spent += metering.cost - before
        if tokens is None:
            self._warn(
                f"A reply of {model!r} came with no usage, so its tokens and cost are missing and "
                f"no budget counts them. {hint}".rstrip()
            )
        elif cost is None:
            with (
                self._if_reachable(),
                suppress(Stopped),
            ):  # It warns now, and stops the next request.
                self.check_price(model)

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        run: Callable[[], T],
        *,
        instead: Callable[[str], Any] = str,
        read: Reader = _as_it_is,
    ) -> Any:
        """Give what `run` returns, or `instead(text)` if the tool may not or need not run."""
        call, text = self.block(self._admit(tool, arguments))
        if text is not None:
            return instead(text)
        with self._running(call, read) as result:
            result.value = run()
        return result.value

    async def acall(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        run: Callable[[], Awaitable[T]],
        *,
        instead: Callable[[str], Any] = str,
        read: Reader = _as_it_is,
    ) -> Any:
        call, text = await self.wait(self._admit(tool, arguments))
        if text is not None:
            return instead(text)
        with self._running(call, read) as result:
            result.value = await run()
        return result.value

    def ask(self, question: object, options: object) -> Steps[str]:
        """The reply of `ask_person`."""
        try:
            answer: str = yield waiting.for_answer(
                self._access,
                "question",
                as_name(question),
                self._held(),
                options=as_names(options),
                session_id=self._run.metering.log.session_id,
                timeout=self.timeout,
            )
        except Stopped as stopped:
            if stopped.code == "timeout" and not self.agent.supervised:
                return "No answer yet. The question stays in the inbox: ask it again to wait on."
            return self._refusal(stopped)
        except NbtasksError as error:
            return f"Error: {error}"
        return answer

    def block(self, steps: Steps[T]) -> T:
        return block(steps, self._waiting, self._loop)

    async def wait(self, steps: Steps[T]) -> T:
        return await awaited(steps, self._waiting)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        started = time.time()
        try:
            yield
        except BaseException as error:
            if is_stop_button(error):  # Some frameworks swallow it, and the cell ends well.
                self.agent.let_go("its wait for a person was cut short")
            raise
        finally:
            if self.agent.supervised and time.time() - started >= _SHORTEST_WAIT:
                self._run.metering.log.write("wait", since=started)

    def _admit(self, tool: str, given: Mapping[str, Any]) -> Steps[tuple[OpenCall, str | None]]:
        """Start a call. If the tool is not to run, it ends here, with text for the model."""
        self.begin()
        arguments = as_json(given)
        call = self._run.metering.start_call(self._task_id(), tool, arguments)
        try:
            text = yield from self._objection(tool, arguments)
            outcome = "refused"
            if text is None and tool == ASK_PERSON and self.can_ask:
                # Here and not in the tool, which a framework would run on a thread.
                text = yield from self.ask(arguments.get("question"), arguments.get("options"))
                outcome = "failed" if _is_error_text(text) else "ok"
        except BaseException as error:
            self._run.metering.end_call(call, "cancelled", describe_error(error))
            raise
        if text is not None:
            self._run.metering.end_call(call, outcome, text)
        return call, text

    def _objection(self, tool: str, arguments: Mapping[str, Any]) -> Steps[str | None]:
        try:
            with self._if_reachable():
                yield from self._go_ahead()
            if (
                self._run.task_lost
                and not self.agent.holding
                and (self._run.stop or tool not in _OUR_TOOLS)
            ):
                return f"Error: {tool} was not run. {self._run.task_lost}"
            if tool not in self.approve:
                return None
            answer = yield waiting.for_answer(
                self._access,
                "approval",
                call_text(tool, arguments),
                self._held(),
                key=json.dumps([tool, arguments], sort_keys=True),
                session_id=self._run.metering.log.session_id,
                timeout=self.timeout,
            )
        except Stopped as stopped:
            return self._refusal(stopped)
        except NbtasksError as error:
            return f"Error: {tool} was not run, as its approval could not be asked for. {error}"
        if answer == YES:
            return None
        return f"Error: A person refused this call of {tool}, and said: {quote(answer, 4_000)}"

    def _can_go_on(self, stopped: Stopped) -> bool:
        """An agent that loses its task takes the next. In an item there is no next."""
        return stopped.code == "ended" and not isinstance(self.agent, ItemClaimant)

    def _refusal(self, stopped: Stopped) -> str:
        if self._can_go_on(stopped):
            self.agent.leave()
            self._run.task_lost = f"{stopped} It is no longer yours. Go on to the next task."
            return f"Error: {self._run.task_lost}"
        if self.agent.holding:
            self._run.task_lost = str(stopped)
        self._run.stop = stopped
        self.agent.let_go(str(stopped))
        return f"Error: {stopped}"

    @contextmanager
    def _running(self, call: OpenCall, read: Reader) -> Iterator[_ToolResult]:
        held, result = self.agent.holding, _ToolResult()
        author = Author(Role.AGENT, self._access.actor, "tools", held.token if held else None)
        reset = calling_agent.set(author)
        try:
            yield result
        except BaseException as error:
            outcome = "cancelled" if is_stop_button(error) else "failed"
            self._run.metering.end_call(call, outcome, describe_error(error))
            raise
        finally:
            calling_agent.reset(reset)
        output, has_failed = read(result.value)
        self._run.metering.end_call(
            call, "failed" if has_failed or _is_error_text(output) else "ok", output
        )

    def _go_ahead(self) -> Steps[None]:
        if held := self._held():
            try:
                yield waiting.for_go_ahead(self._access, held, self.timeout)
            except Stopped as stopped:
                if not self._can_go_on(stopped):
                    raise
                if not self.agent.leave():
                    self._refusal(stopped)
            else:
                self._run.task_lost = None

    def check_price(self, model: str | None) -> None:
        """A budget that cannot count would allow any spending."""

        def has_budget(store: Store) -> bool:
            record = store.get(self._task_id() or "")
            return bool(record and spending.covering(store, record.task))

        if not model or price(model, Tokens(1, 1)) is not None:
            return
        has_own = self.budget.dollars is not None
        if has_own or (self.agent.holding and self._access.read(has_budget)):
            example = json.dumps({model: {"input": 3, "output": 15, "cache_read": 0.3}})
            message = (
                f"A budget is set, but model {model!r} has no price. Set NBTASKS_PRICES to a JSON "
                f"file of dollars per million tokens, such as {example}."
            )
            self._warn(message)
            raise Stopped(message, code="no_price")

    @contextmanager
    def _if_reachable(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._warn(f"The agent goes on, but cannot be paused until the board is back: {error}")

    def _held(self) -> waiting.Held | None:
        held = self.agent.holding
        return held and waiting.Held(*held, retakes=isinstance(self.agent, ItemClaimant))

    def _task_id(self) -> str | None:
        held = self.agent.holding
        return held.task_id if held else None

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, NbtasksWarning, stacklevel=2)


def announce(stopped: Stopped) -> None:
    """For a framework that ends its run without giving the reason."""
    print(stopped, file=sys.stderr, flush=True)


def _is_error_text(value: object) -> bool:
    return isinstance(value, str) and value.startswith("Error:")

"""What happens before each model request and around each tool call of a supervised agent.

Such code is written once, as `Steps`: a generator that yields each wait and is sent its answer.
"""

import json
import sys
import warnings
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from nbtasks.agents.metering import LONGEST_TEXT, OpenCall, as_json, call_text, price
from nbtasks.agents.news import News, quote
from nbtasks.agents.tool_replies import as_name, as_names
from nbtasks.agents.worker import Worker
from nbtasks.board import waiting
from nbtasks.board.author import Author, calling_agent
from nbtasks.board.claims import current_item
from nbtasks.board.scope import ModelTurn, Scope, innermost_scope
from nbtasks.board.waiting import Steps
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
from nbtasks.core.secrets import excerpt
from nbtasks.core.task import ALWAYS, YES, RequestKind
from nbtasks.core.task_list import PLAN_TOOLS
from nbtasks.meter.scope import Bill, Tokens

T = TypeVar("T")

# Gives a tool's output from what its framework returns, and whether the tool failed.
Reader = Callable[[Any], tuple[object, bool]]

ASK_PERSON = "ask_person"
_OUR_TOOLS = (*PLAN_TOOLS, "add_note", "set_dependencies", "attach_job")


def _as_it_is(result: object) -> tuple[object, bool]:
    return result, False


@dataclass
class _ToolResult:
    value: Any = None


class _AgentState:
    """What an agent has under way. One that works on several items at once has one for each."""

    def __init__(self, agent: Worker) -> None:
        self.agent, self.news = agent, News(agent.access)
        # Raised before the next request, so that each call of this turn still gets its result.
        self.stop: Stopped | None = None
        # Why the calls that were meant for the agent's last task may no longer run.
        self.task_lost: str | None = None
        # The latest request, for a reply that is reported from another thread or asyncio task.
        self.turn: ModelTurn | None = None
        self.last_reply: str | None = None


class Supervisor:
    """One agent's pauses, approvals, questions, budgets and time-outs."""

    def __init__(self, agent: Worker, *, ask: bool, approve: frozenset[str]) -> None:
        self._own = _AgentState(agent)
        self.can_ask, self.approve = ask, approve
        self._access = agent.access
        self.has_begun = False
        self._model: str | None = None
        self._warned: set[str] = set()

    @property
    def _run(self) -> _AgentState:
        item, own = current_item.get(), self._own.agent
        if item is None:
            return self._own
        if self not in item.runs:
            board = self._access.read(lambda store: store.head().board)
            state = self._own
            if (board, self._access.plan) == (item.board, item.task.plan):
                agent = Worker(self._access, item)
                agent.run.budget, agent.run.timeout = own.run.budget, own.run.timeout
                item.agent, item.check = self._access.actor, own.check or item.check
                state = _AgentState(agent)
            else:
                self._warn(
                    "This agent runs inside an item of a map, but its PlanTools is on another "
                    "board or plan, so the item's pause, budget and check do not reach it. Give "
                    "PlanTools the Board whose map you call."
                )
            item.runs.setdefault(self, state)
        found: _AgentState = item.runs[self]
        return found

    @property
    def agent(self) -> Worker:
        """The worker for the code that asks: inside an item of a `map`, that item's."""
        return self._run.agent

    @property
    def news(self) -> News:
        return self._run.news

    def scope(self) -> Scope:
        """The agent's scope: the open one that the code is directly in, or else a new one."""
        around, run = innermost_scope(), self.agent.run
        return around if around and around.run is run else Scope(run)

    def begin(self) -> None:
        """From now on the agent keeps a paused task, and its work is logged."""
        self.has_begun = True
        if not self.agent.supervised:
            self.agent.supervise()
            with suppress(StoreError):  # The request or the call that follows is stopped.
                self.news.begin()

    def check_tool_names(self, names: Iterable[str]) -> None:
        """A misspelt name in `approve` would let the tool run unasked."""
        known = set(names)
        if unknown := sorted(self.approve - known):
            raise InvalidInput(
                f"approve names {', '.join(map(repr, unknown))}, but the agent has no such tool. "
                f"Its tools are: {', '.join(sorted(known))}."
            )

    def before_request(
        self, model: str | None = None, *, blocking: bool = True
    ) -> Steps[str | None]:
        """Wait while paused, and give a person's news. Raises `Stopped` if the run must end."""
        self.begin()
        state, scope, model = self._run, self.scope(), model or self._model
        state.news.comes_with_requests = True
        stop, state.stop = state.stop, None
        if earlier := scope.announced():
            earlier.release()
        try:
            if stop:
                raise stop
            if state.agent.item and state.agent.item.stopped:
                raise Stopped(state.agent.item.stopped, code="ended")
            state.turn = yield from self._despite_lost_task(
                lambda: scope.take_turn(model, lambda: _is_priced(model), blocking=blocking)
            )
        except Stopped as stopped:
            state.task_lost = None
            state.agent.let_go(str(stopped))
            raise
        scope.announce(state.turn)
        state.turn.log.write("request")
        lost, state.task_lost = state.task_lost, None
        return "\n".join(filter(None, (state.news.take(), lost))) or None

    def record_reply(
        self,
        model: str | None,
        tokens: Tokens | None,
        reply_id: str | None,
        hint: str,
        text: object = None,
    ) -> None:
        """Count it unless the meter has. `hint` says how to turn on usage, if it came with none."""
        self.begin()
        state, scope, self._model = self._run, self.scope(), model
        turn = scope.announced() or (state.turn if state.turn and state.turn.is_open else None)
        if turn is None and reply_id and reply_id == state.last_reply:
            return  # Reported twice. After a new request it is a server that reuses ids.
        state.last_reply = reply_id
        bill = Bill(model, tokens, price(model, tokens) if tokens else None, hint)
        if turn := scope.report(turn, bill):
            said = excerpt(text, LONGEST_TEXT) if isinstance(text, str) and text else None
            turn.log.write(
                "reply", id=reply_id, model=model, usage=tokens and tokens._asdict(), text=said
            )
            if tokens is None and not turn.has_budget:
                self._warn(
                    f"A reply of {model!r} came with no usage, so its tokens and cost are missing. "
                    f"{hint}".rstrip()
                )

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
            return (
                yield from self._answer_to("question", as_name(question), options=as_names(options))
            )
        except Stopped as stopped:
            if stopped.code == "timeout" and not self.agent.supervised:
                return "No answer yet. The question stays in the inbox: ask it again to wait on."
            return self._refusal(stopped)
        except NbtasksError as error:
            return f"Error: {error}"

    def _answer_to(self, kind: RequestKind, text: str, **more: Any) -> Steps[str]:
        scope = self.scope()
        access = scope.claim.access if scope.claim else self._access
        session_id = self.agent.run.log.session_id
        return waiting.for_answer(
            access, kind, text, scope.claim, scope.new_wait(), session_id=session_id, **more
        )

    def block(self, steps: Steps[T]) -> T:
        with self._letting_go_if_interrupted():
            return self.scope().block(steps)

    async def wait(self, steps: Steps[T]) -> T:
        with self._letting_go_if_interrupted():
            return await self.scope().wait(steps)

    @contextmanager
    def _letting_go_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if is_stop_button(error):  # Some frameworks swallow it, and the cell ends well.
                self.agent.let_go("its wait for a person was cut short")
            raise

    def _admit(self, tool: str, given: Mapping[str, Any]) -> Steps[tuple[OpenCall, str | None]]:
        """Start a call. If the tool is not to run, it ends here, with text for the model."""
        self.begin()
        arguments, scope = as_json(given), self.scope()
        if turn := scope.announced():  # Its reply has come, reported or not.
            turn.unreserve()
        call = OpenCall(scope.place(), tool, arguments)
        try:
            text = yield from self._objection(tool, arguments)
            outcome = "refused"
            if text is None and tool == ASK_PERSON and self.can_ask:
                # Here and not in the tool, which a framework would run on a thread.
                text = yield from self.ask(arguments.get("question"), arguments.get("options"))
                outcome = "failed" if _is_error_text(text) else "ok"
        except BaseException:
            call.end("cancelled", "Its wait for a person was cut short.")
            raise
        if text is not None:
            call.end(outcome, text)
        return call, text

    def _objection(self, tool: str, arguments: Mapping[str, Any]) -> Steps[str | None]:
        state = self._run
        try:
            yield from self._despite_lost_task(self.scope().go_ahead)
            if (
                state.task_lost
                and not state.agent.run.claim
                and (state.stop or tool not in _OUR_TOOLS)
            ):
                return f"Error: {tool} was not run. {state.task_lost}"
            if tool not in self.approve:
                return None
            key = json.dumps([tool, arguments], sort_keys=True)
            answer = yield from self._answer_to("approval", call_text(tool, arguments), key=key)
        except Stopped as stopped:
            return self._refusal(stopped)
        except NbtasksError as error:
            return f"Error: {tool} was not run, as its approval could not be asked for. {error}"
        if answer in (YES, ALWAYS):
            return None
        return f"Error: A person refused this call of {tool}, and said: {quote(answer, 4_000)}"

    def _has_lost_own_task(self, stopped: Stopped) -> bool:
        """Then it takes the next. In an item there is no next, nor if an enclosing task ended."""
        claim = self.agent.run.claim
        if stopped.code != "ended" or claim is None or self.agent.item:
            return False
        try:
            self._access.read(claim.record)
        except Stopped:
            return True
        return False

    def _refusal(self, stopped: Stopped) -> str:
        if self._has_lost_own_task(stopped):
            self.agent.leave()
            self._run.task_lost = f"{stopped} It is no longer yours. Go on to the next task."
            return f"Error: {self._run.task_lost}"
        if self.agent.run.claim:
            self._run.task_lost = str(stopped)
        self._run.stop = stopped
        self.agent.let_go(str(stopped))
        return f"Error: {stopped}"

    def _despite_lost_task(self, steps: Callable[[], Steps[T]]) -> Steps[T]:
        while True:
            try:
                value = yield from steps()
            except Stopped as stopped:
                if not self._has_lost_own_task(stopped):
                    raise
                if not self.agent.leave():
                    self._run.task_lost = (
                        f"{stopped} It is no longer yours. Go on to the next task."
                    )
            else:
                if self.agent.run.claim:
                    self._run.task_lost = None
                return value

    @contextmanager
    def _running(self, call: OpenCall, read: Reader) -> Iterator[_ToolResult]:
        claim, result, scope = self.agent.run.claim, _ToolResult(), self.scope()
        author = Author(Role.AGENT, self._access.actor, "tools", claim.token if claim else None)
        reset = calling_agent.set(author)
        try:
            with nullcontext() if scope.is_open else scope:
                yield result
        except BaseException as error:
            call.end("cancelled" if is_stop_button(error) else "failed", describe_error(error))
            raise
        finally:
            calling_agent.reset(reset)
        output, has_failed = read(result.value)
        call.end("failed" if has_failed or _is_error_text(output) else "ok", output)

    def check_price(self, model: str | None) -> None:
        self._model = model

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, NbtasksWarning, stacklevel=2)


def _is_priced(model: str | None) -> bool:
    """A model that is not named yet is judged by its reply."""
    return not model or price(model, Tokens(1, 1)) is not None


def announce(stopped: Stopped) -> None:
    """For a framework that ends its run without giving the reason."""
    print(stopped, file=sys.stderr, flush=True)


def _is_error_text(value: object) -> bool:
    return isinstance(value, str) and value.startswith("Error:")

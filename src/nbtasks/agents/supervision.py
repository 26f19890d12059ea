"""What happens around the run, each model call and each tool call of a supervised agent."""

from __future__ import annotations

import inspect
import sys
import time
import warnings
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from nbtasks.agents import approvals
from nbtasks.agents.approvals import When
from nbtasks.agents.news import News
from nbtasks.agents.tool_calls import GuardedCall, Replies, ToolRun, acting_as
from nbtasks.agents.tool_replies import ASK_PERSON, OUR_TOOLS, Tool, as_name, as_names
from nbtasks.agents.worker import Worker
from nbtasks.board.author import calling_agent
from nbtasks.board.claims import current_item
from nbtasks.board.ledger import ledger_of
from nbtasks.board.lookup import quoted
from nbtasks.board.scope import UNMETERED, ModelTurn, Scope, innermost_scope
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
from nbtasks.core.forks import fork_safe_lock
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import one_line
from nbtasks.meter.scope import Bill, Halt, Tokens, latest_scope, recording
from nbtasks.meter.transcript import LONGEST_TEXT

T = TypeVar("T")

_GO_ON = "It is no longer yours. Go on to the next task."
_PLAIN = Replies()


class _AgentState:
    """What an agent has under way. One that works on several items at once has one for each."""

    def __init__(self, agent: Worker) -> None:
        self.agent, self.news = agent, News(agent.access)
        # Raised before the next request, so that each call of this turn still gets its result.
        self.stop: Stopped | None = None
        # Whether the framework was told to cancel the run, which it does with no reason given.
        self.is_cancelled = False
        # Why the calls that were meant for the agent's last task may no longer run.
        self.task_lost: str | None = None
        # In a loop of one's own, the latest request and reply.
        self.turn: ModelTurn | None = None
        self.last_reply: str | None = None
        self.open_runs: list[Scope] = []


class AgentScope(Scope):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor.agent.run)
        # Weak, as a context can keep its last scope, and a discarded agent must free its task.
        self.supervisor = weakref.ref(supervisor)
        self.guarded_tools = supervisor.approve

    def block(self, steps: Steps[T]) -> T:
        return super().block(approvals.while_open(self, steps))

    async def wait(self, steps: Steps[T]) -> T:
        return await super().wait(approvals.while_open(self, steps))

    @contextmanager
    def left(self) -> Iterator[None]:
        """While a streamed run waits for its reader, whose own work is not the agent's."""
        latest_scope.set(self.parent)
        yield
        # Not after an exception: the garbage collector closes a stream in whatever scope it is in.
        latest_scope.set(self)


def _supervisors() -> Iterator[Supervisor]:
    """Those of the runs that the code is in, the innermost first."""
    innermost = innermost_scope()
    for scope in innermost.outwards() if innermost else ():
        if isinstance(scope, AgentScope) and (found := scope.supervisor()):
            yield found


def supervising() -> Supervisor | None:
    return next(_supervisors(), None)


class Supervisor:
    """One agent's pauses, approvals, questions, budgets and time-outs."""

    def __init__(self, agent: Worker, *, ask: bool, approve: dict[str, When]) -> None:
        self._own = _AgentState(agent)
        self.can_ask, self.approve = ask, approve
        # The agent's tools as far as they are known. `approve` may name no others.
        self.tool_names = {*OUR_TOOLS, *([ASK_PERSON] if ask else [])}
        self.instructions = ""
        self.has_begun = False
        self._model: str | None = None
        self._warned: set[str] = set()
        self._ending = fork_safe_lock()
        if approve:
            approvals.guard_frameworks()

    @property
    def _state(self) -> _AgentState:
        item, own = current_item.get(), self._own.agent
        if item is None:
            return self._own
        if self not in item.runs:
            board = own.access.read(lambda store: store.head().board)
            state = self._own
            if item.is_out_of_reach:  # Its budget sees only this worker, so the map counts too.
                item.budgets += filter(None, [own.run.budget])
                state = _AgentState(Worker(own.access))
                state.agent.run.budget, state.agent.run.timeout = own.run.budget, own.run.timeout
            elif (board, own.access.plan) == (item.board, item.task.plan):
                state = _AgentState(own.for_item(item))
            item.runs.setdefault(self, state)
        found: _AgentState = item.runs[self]
        return found

    @property
    def agent(self) -> Worker:
        """The worker for the code that asks: inside an item of a `map`, that item's."""
        return self._state.agent

    @property
    def news(self) -> News:
        return self._state.news

    def withheld_tools(self) -> tuple[str, ...]:
        """An item is one piece of work, and its prompt may be under test."""
        return OUR_TOOLS if current_item.get() else ()

    def instructions_for_run(self) -> str:
        return "" if current_item.get() else self.instructions

    def scope(self) -> Scope:
        """The innermost scope if the code is in this agent's, or else a new one."""
        around = innermost_scope()
        return around if around and self.agent.run in around.runs() else AgentScope(self)

    def begin(self, name: str | None = None) -> None:
        """From now on the agent keeps a paused task, and its work is logged."""
        self.has_begun = True
        if name:
            self._own.agent.offer_name(name)
            self.agent.offer_name(name)
        if not self.agent.supervised:
            self.agent.supervise()
            with suppress(StoreError):  # The request or the call that follows is stopped.
                self.news.begin()

    def check_tool_names(self, names: Iterable[str], unguarded: Iterable[str] = ()) -> None:
        """A misspelt name in `approve` would let the tool run unasked."""
        if remote := sorted(self.approve.keys() & unguarded):
            raise InvalidInput(
                f"nbtasks cannot guard {', '.join(map(repr, remote))}, which approve names, as it "
                "is not run by a function in this process. Give the agent a function instead."
            )
        known = {*names, *self.tool_names}
        if unknown := sorted(self.approve.keys() - known):
            raise InvalidInput(
                f"approve names {', '.join(map(repr, unknown))}, but the agent has no such tool. "
                f"Its tools are: {', '.join(sorted(known))}."
            )
        self.tool_names = known

    @contextmanager
    def running(self, name: str | None) -> Iterator[AgentScope]:
        """One run of a framework. It ends with its task free, and not well if it was stopped."""
        self.begin(name)
        state, scope = self._state, AgentScope(self)
        if recording() == "off" and scope.has_budget():
            raise InvalidInput(UNMETERED)
        state.open_runs.append(scope.__enter__())
        try:
            yield scope
        except BaseException as error:
            stopped = self._end(state, scope, error)
            # A `Halt`, a group with one, or the error of a framework that tripped over one.
            if stopped and not any(map(_is_plain_stop, (error, error.__cause__))):
                raise stopped from None
            raise
        if stopped := self._end(state, scope, None):
            raise stopped

    def _end(self, state: _AgentState, scope: Scope, error: BaseException | None) -> Stopped | None:
        """Gives the stop that is still to be raised."""
        agent, is_cancelled = state.agent, state.is_cancelled
        raised = scope.close(error)
        stopped = raised or scope.stopped or state.stop
        if stopped and not isinstance(error, Stopped):
            # The framework has its own word for it, which the task around it would not know.
            around, is_own = scope.parent, stopped.code == "budget" and agent.run.budget
            if around and not isinstance(around, AgentScope) and not (error and is_own):
                around.stopped = stopped
            elif is_cancelled:
                print(stopped, file=sys.stderr, flush=True)
        if not agent.item:  # So that other processes see its last replies at once.
            with suppress(NbtasksError):
                ledger_of(agent.access.engine).flush()
        with self._ending:
            state.open_runs.remove(scope)
            if not state.open_runs:
                if stopped or not agent.item:
                    how = f"in {one_line(describe_error(error), 300)}" if error else "early"
                    agent.let_go(str(stopped or f"its run ended {how}"))
                state.stop, state.task_lost, state.is_cancelled = None, None, False
                approvals.always.pop(agent.run, None)
        return raised if error else None if is_cancelled else stopped

    def note_cancelled(self) -> None:
        self._state.is_cancelled = True

    def news_when_free(self) -> Steps[str | None]:
        """For a framework that takes messages earlier than it calls its model."""
        with self.halting():
            yield from self._despite_lost_task(self.scope().go_ahead)
            return self.take_news()

    def take_news(self) -> str | None:
        state = self._state
        state.news.comes_with_requests = True
        lost, state.task_lost = state.task_lost, None
        with suppress(StoreError):  # It goes out with the next request.
            return "\n".join(filter(None, (state.news.take(), lost))) or None
        return lost

    def take_turn(self, model: str | None, *, blocking: bool) -> Steps[ModelTurn]:
        """Until the caller may send one request, whose reply it then reports."""
        scope = self.scope()
        if earlier := scope.announced():
            earlier.give_up()
        turn = yield from self._despite_lost_task(
            lambda: scope.take_turn(
                model, lambda: _is_priced(model), blocking=blocking, announces=True
            )
        )
        scope.announce(turn)
        turn.log.write("request")
        return turn

    @contextmanager
    def halting(self) -> Iterator[None]:
        """A stop holds for the rest of the run, and passes a framework's retries and fallbacks."""
        try:
            yield
        except Stopped as stopped:
            self._state.stop = self.scope().stopped = stopped
            raise Halt(stopped) from None

    def is_orphaned(self) -> Stopped | None:
        """A sub-agent has no next task to go on to, once the one that it works for is lost."""
        lost = self._state.task_lost
        return Stopped(lost, code="ended") if lost and calling_agent.get() else None

    def before_request(self, model: str | None) -> Steps[str | None]:
        """For a loop of one's own. Raises `Stopped` if the run must end."""
        self.begin(model)
        state = self._state
        try:
            state.turn = yield from self.take_turn(model or self._model, blocking=True)
        except Stopped as stopped:
            state.stop = state.task_lost = None
            state.agent.let_go(str(stopped))
            raise
        return self.take_news()

    def record_reply(self, model: str, tokens: Tokens | None, reply_id: str | None) -> None:
        """For a loop of one's own."""
        self.begin(model)
        state, self._model = self._state, model
        turn = self.scope().announced() or (
            state.turn if state.turn and state.turn.is_open else None
        )
        # With no new request, it is reported twice. After one, it is a server that reuses ids.
        if turn or not reply_id or reply_id != state.last_reply:
            state.last_reply = reply_id
            hint = 'For a streamed chat completion, ask for stream_options={"include_usage": True}.'
            self.charge(turn, model, tokens, hint, reply_id=reply_id)

    def charge(
        self,
        turn: ModelTurn | None,
        model: str | None,
        tokens: Tokens | None,
        hint: str,
        *,
        reply_id: str | None = None,
        text: str | None = None,
    ) -> None:
        """Count a reply, unless the meter has. `hint` says how to turn on usage."""
        bill = Bill(model, tokens, _price(model, tokens) if tokens else None, hint)
        if turn := self.scope().report(turn, bill):
            said = excerpt(text, LONGEST_TEXT) if text and recording() != "usage" else None
            usage = tokens and tokens._asdict()
            turn.log.write("reply", id=reply_id, model=model, usage=usage, text=said)
            self.warn_of_no_usage(turn, model, tokens, hint)

    def warn_of_no_usage(
        self, turn: ModelTurn, model: str | None, tokens: Tokens | None, hint: str
    ) -> None:
        """Under a budget, the next request is stopped instead."""
        message = f"A reply of {model!r} came with no usage, so its cost is missing. {hint}"
        if tokens is None and not turn.has_budget and message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, NbtasksWarning, stacklevel=2)

    def call(self, call: GuardedCall, run: Callable[[], Any], how: Replies = _PLAIN) -> Any:
        """Give what `run` returns, or text for the model if the tool may not or need not run."""
        tool_run = self.block(self._admit(call, how))
        if tool_run.text is None:
            with self._running_tool(tool_run):
                tool_run.result = run()
        return tool_run.end()

    async def acall(
        self, call: GuardedCall, run: Callable[[], Awaitable[Any]], how: Replies = _PLAIN
    ) -> Any:
        tool_run = await self.wait(self._admit(call, how))
        if tool_run.text is None:
            with self._running_tool(tool_run):
                tool_run.result = await run()
        return tool_run.end()

    def call_like(self, function: Tool) -> Callable[..., Any]:
        return self.acall if inspect.iscoroutinefunction(function) else self.call

    def ask(self, question: object, options: object) -> Steps[str]:
        """The reply of `ask_person`."""
        try:
            text, choices = as_name(question), as_names(options)
            return (
                yield from approvals.answer_to(
                    self.scope(),
                    self.agent.access,
                    "question",
                    text,
                    [text, choices],
                    options=choices,
                )
            )
        except Stopped as stopped:
            if stopped.code == "timeout" and not self.agent.supervised:
                return "No answer yet. The question stays in the inbox: ask it again to wait on."
            return self._refusal(stopped)
        except NbtasksError as error:
            return f"Error: {error}"

    def block(self, steps: Steps[T]) -> T:
        with self._letting_go_if_interrupted():
            return self.scope().block(steps)

    async def wait(self, steps: Steps[T]) -> T:
        with self._letting_go_if_interrupted():
            return await self.scope().wait(steps)

    @contextmanager
    def _letting_go_if_interrupted(self) -> Iterator[None]:
        """A loop of one's own has no end that we would see."""
        is_own_loop = not self._state.open_runs
        try:
            yield
        except BaseException as error:
            if is_own_loop and is_stop_button(error):
                self.agent.let_go("its wait for a person was cut short")
            raise

    def _admit(self, call: GuardedCall, how: Replies) -> Steps[ToolRun]:
        self.begin()
        scope, state = self.scope(), self._state
        if turn := scope.announced():  # Its reply has come, reported or not.
            turn.unreserve()
        with suppress(NbtasksError):  # The checks that follow report it.
            self._take_task_back()
        tool_run = ToolRun(call, how, scope.place())
        try:
            yield from self._despite_lost_task(scope.go_ahead)
            if state.task_lost and not state.agent.run.claim and call.name not in OUR_TOOLS:
                tool_run.text = f"Error: {call.name} was not run. {state.task_lost}"
            elif any(approvals.needs_approval(call, s.approve) for s in {self, *_supervisors()}):
                tool_run.text = yield from approvals.refusal_of(scope, state.agent.access, call)
                tool_run.is_approved = True
            if tool_run.text is None and call.name == ASK_PERSON and self.can_ask:
                # Here and not in the tool, which a framework would run on a thread.
                asked = call.arguments
                answer = yield from self.ask(asked.get("question"), asked.get("options"))
                tool_run.text, tool_run.was_refused = answer, False
        except Stopped as stopped:
            tool_run.text = self._refusal(stopped)
        except BaseException:
            tool_run.log("cancelled", "Its wait for a person was cut short.")
            raise
        return tool_run

    @contextmanager
    def _running_tool(self, tool_run: ToolRun) -> Iterator[None]:
        scope = self.scope()
        on_a_yes = approvals.approved_call.set([tool_run.call] if tool_run.is_approved else [])
        try:
            with acting_as(self.agent.author), nullcontext() if scope.is_open else scope:
                yield
        except Halt as halt:
            scope.stopped = None
            tool_run.text = self._refusal(halt.stopped)
        except tool_run.how.not_errors as error:
            tool_run.log("ok", describe_error(error))
            raise
        except BaseException as error:
            tool_run.log("cancelled" if is_stop_button(error) else "failed", describe_error(error))
            raise
        finally:
            approvals.approved_call.reset(on_a_yes)

    def _take_task_back(self) -> None:
        """A run that goes on from its history does not ask for its task again."""
        state = self._state
        if not state.stop and (task := state.agent.take_back()):
            state.task_lost = f"Your last run left task {quoted(task)}. {_GO_ON}"

    def _despite_lost_task(self, steps: Callable[[], Steps[T]]) -> Steps[T]:
        state = self._state
        if stopped := state.stop or self.scope().stopped:
            raise stopped
        if state.agent.item and state.agent.item.stopped:
            raise Stopped(state.agent.item.stopped, code="ended")
        with suppress(StoreError):  # The steps report it.
            self._take_task_back()
        while True:
            try:
                value = yield from steps()
            except Stopped as stopped:
                if not self._has_lost_own_task(stopped):
                    raise
                if not state.agent.leave():
                    state.task_lost = f"{stopped} {_GO_ON}"
            else:
                if state.agent.run.claim:
                    state.task_lost = None
                return value

    def _has_lost_own_task(self, stopped: Stopped) -> bool:
        """Then it takes the next. In an item there is no next, nor if an enclosing task ended."""
        if stopped.code != "ended" or self.agent.item or self.scope().why_cut_short():
            return False
        try:
            for run in self.scope().runs():
                if run.claim and run is not self.agent.run:
                    run.access.read(run.claim.record)
        except NbtasksError:
            return False
        return True

    def _refusal(self, stopped: Stopped) -> str:
        state = self._state
        if self._has_lost_own_task(stopped):
            state.agent.leave()
            state.task_lost = state.task_lost or f"{stopped} {_GO_ON}"
            return f"Error: {state.task_lost}"
        if state.agent.supervised:
            state.stop = self.scope().stopped = stopped
        if not state.open_runs:
            state.agent.let_go(str(stopped))
        # It stays in the conversation, which a later run may go on from.
        return f"Error: This call did not go through, and may be made again later. {stopped}"


def _is_plain_stop(error: BaseException | None) -> bool:
    return isinstance(error, Stopped) and not isinstance(error, Halt)


def _price(model: str | None, tokens: Tokens) -> float | None:
    from nbtasks.meter.prices import reply_cost

    return reply_cost(model, **tokens._asdict(), time=time.time()) if model else None


def _is_priced(model: str | None) -> bool:
    """A model that is not named yet is judged by its reply."""
    return not model or _price(model, Tokens(1, 1)) is not None

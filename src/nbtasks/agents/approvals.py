"""Ask a person before a call runs, for `@approval` and for `PlanTools(approve=...)`."""

import dataclasses
import functools
import hashlib
import importlib
import inspect
import json
import pickle
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from contextvars import ContextVar
from types import ModuleType
from typing import Any, TypeVar, cast, overload
from weakref import WeakKeyDictionary

from nbtasks.agents.news import quote_whole
from nbtasks.agents.tool_calls import GuardedCall, as_json, call_text
from nbtasks.board import claims, limits, waiting
from nbtasks.board.access import Access
from nbtasks.board.board import Board, access_of
from nbtasks.board.scope import Run, Scope, innermost_scope
from nbtasks.board.waiting import Steps
from nbtasks.core.errors import InvalidInput, NbtasksError, Stopped
from nbtasks.core.task import ALWAYS, YES, RequestKind
from nbtasks.meter.scope import Halt

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])
When = Callable[..., object] | None

# What frameworks hand to a tool beside the model's arguments.
_CONTEXTS = {"RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime", "Agent", "Team"}
_LONGEST_CALL = 100_000
# The adapter to load once each of these modules is imported.
_ADAPTERS = {
    "agents": "openai_agents",
    "agno.models.base": "agno",
    "langchain.agents": "langchain",
    "pydantic_ai": "pydantic_ai",
    "smolagents": "smolagents",
}

# The call that is running on a yes, for an `@approval` inside it to use up instead of asking again.
approved_call: ContextVar[list[GuardedCall]] = ContextVar("nbtasks_approved_call")
# The agents and tools that were answered `always`, by the claim or else the run that it holds for.
always: WeakKeyDictionary[object, set[tuple[str, str]]] = WeakKeyDictionary()
_cell_runs: dict[object, tuple[str, Run]] = {}


@overload
def approval(function: Function, /, *, when: When = None) -> Function: ...
@overload
def approval(*, when: When = None) -> Callable[[Function], Function]: ...
def approval(function: Any = None, /, *, when: When = None) -> Any:
    """Have a person approve each call of a function, or each for which `when` is true.

    `when` is given the same arguments. It asks on the current task, or else on the default board.
    A refused call returns text that starts with `Error:`.

    >>> @approval(when=lambda table: not table.startswith("tmp_"))
    ... def drop(table):
    ...     return f"Dropped {table}"
    >>> drop("tmp_orders")
    'Dropped tmp_orders'
    """
    checked_condition(when)
    if function is None:
        return functools.partial(approval, when=when)
    is_lazy = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if not inspect.isroutine(function) or is_lazy:
        raise InvalidInput(
            f"approval takes a function that returns, not {function!r:.60}. Put it right above the "
            "def, under your framework's decorator."
        )

    def objection(scope: Scope, args: Any, kwargs: Any) -> Steps[str | None]:
        call = GuardedCall(function.__name__, _by_name(function, args, kwargs), guarded)
        must_ask = not _uses_up_a_yes(call) and _holds(when, function, args, kwargs)
        return _objection(scope, call, must_ask)

    def blocking(*args: Any, **kwargs: Any) -> Any:
        scope = innermost_scope() or _scope_of_cell()
        steps = while_open(scope, objection(scope, args, kwargs))
        return scope.block(steps) or function(*args, **kwargs)

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        scope = innermost_scope() or _scope_of_cell()
        return await scope.wait(objection(scope, args, kwargs)) or await function(*args, **kwargs)

    guard_frameworks()
    guarded = awaiting if inspect.iscoroutinefunction(function) else blocking
    vars(functools.update_wrapper(guarded, function))["_nbtasks_when"] = [when]
    return guarded


def _objection(scope: Scope, call: GuardedCall, must_ask: bool) -> Steps[str | None]:
    try:
        if scope.is_in_force:
            yield from scope.go_ahead()
        return (yield from refusal_of(scope, scope.run.access, call)) if must_ask else None
    except Stopped as stopped:
        if not scope.is_in_force:
            raise
        scope.stopped = stopped
        raise Halt(stopped) from None


def has_approval(function: object) -> bool:
    return hasattr(function, "_nbtasks_when")


async def ask_first(call: GuardedCall, run: Callable[[], Awaitable[Any]]) -> Any:
    """With no `PlanTools`, do an `@approval`'s waiting before its tool's time limit starts."""
    if not has_approval(call.function):
        return await run()
    scope, must_ask = innermost_scope() or _scope_of_cell(), needs_approval(call, {})
    if refusal := await scope.wait(_objection(scope, call, must_ask)):
        return refusal
    token = approved_call.set([call] if must_ask else [])
    try:
        return await run()
    finally:
        approved_call.reset(token)


def guard_frameworks() -> None:
    """Any framework may come to run a tool that needs approval, as in a sub-agent."""
    from nbtasks.meter.patching import when_imported

    def load(module: ModuleType) -> None:
        # Without it, a scope stops a request that offers the tool, and `@approval` itself asks.
        with suppress(ImportError, AttributeError):
            importlib.import_module(f"nbtasks.agents.adapters.{_ADAPTERS[module.__name__]}")

    when_imported(dict.fromkeys(_ADAPTERS, load))


def checked_condition(when: object) -> When:
    if when is not None and not callable(when):
        raise InvalidInput(f"A condition is a function of the tool's arguments, not {when!r:.60}.")
    return when


def needs_approval(call: GuardedCall, approve: Mapping[str, When]) -> bool:
    conditions = [approve[name] for name in {call.name, call.first_name or ""} if name in approve]
    if any(_holds(when, call.function, (), call.arguments) for when in conditions):
        return True
    # Asked here, the wait of an `@approval` is outside the tool's time limit.
    for when in getattr(call.function, "_nbtasks_when", ()):
        with suppress(Exception):  # It may need what only the function is given.
            return when is None or bool(when(**call.arguments))
    return False


def refusal_of(scope: Scope, asker: Access, call: GuardedCall) -> Steps[str | None]:
    """Ask about a call. Gives text for the model, unless a person agrees."""
    allowed = always.setdefault(scope.claim or scope.run, set())
    if (asker.actor, call.name) in allowed:
        return None
    text = limits.fitted(call_text(call.name, _shown(call.arguments)), _LONGEST_CALL)
    key = [call.name, as_json(call.arguments, _fingerprint, _fingerprint)]
    try:
        answer = yield from answer_to(scope, asker, "approval", text, key)
    except Stopped:
        raise
    except NbtasksError as error:
        return f"Error: {call.name} was not run, as its approval could not be asked for. {error}"
    if answer == ALWAYS:
        allowed.add((asker.actor, call.name))
    if answer in (YES, ALWAYS):
        return None
    return f"Error: A person refused this call of {call.name}, and said: {quote_whole(answer)}"


def answer_to(
    scope: Scope, asker: Access, kind: RequestKind, text: str, key: object, **more: Any
) -> Steps[str]:
    """Ask on the innermost task. A kept answer serves only the same asker with the same `key`."""
    claim, wait = scope.claim, scope.new_wait()
    access = claim.access._replace(actor=asker.actor, via=asker.via) if claim else asker
    more["key"] = json.dumps([access.plan, access.actor, key], sort_keys=True)
    more["session_id"] = scope.run.log.session_id
    answer = yield from waiting.for_answer(access, kind, text, claim, wait, **more)
    yield from scope.go_ahead()  # A task further out may have been paused meanwhile.
    return answer


def while_open(scope: Scope, steps: Steps[T]) -> Steps[T]:
    """A run that is cancelled leaves its threads behind, which must not act on a later answer."""
    was_open = scope.is_open
    with closing(steps):
        try:
            while scope.is_open or not was_open:
                yield next(steps)
        except StopIteration as end:
            return cast(T, end.value)
    import asyncio

    raise asyncio.CancelledError


def _scope_of_cell() -> Scope:
    """On the default board. Its run, and so an `always`, lasts for a notebook's cell."""
    access = access_of(Board())
    key, run = _cell_runs.get(access.engine, ("", None))
    if run is None or not claims.is_of_this_cell(key):
        run = Run(access)
        _cell_runs.clear()
        _cell_runs[access.engine] = run.log.session_id, run
        claims.watch(run.log.session_id, claims.Caller(), lambda *_: None)
    return Scope(run)


def _uses_up_a_yes(call: GuardedCall) -> bool:
    granted = approved_call.get([])
    for earlier in granted[:1]:
        is_same = getattr(earlier.function, "_nbtasks_when", None) is call.function._nbtasks_when
        # The framework may have added defaults, but nothing may have changed what was approved.
        shown, approved = _shown(call.arguments), _shown(earlier.arguments)
        if is_same and all(shown.get(name) == value for name, value in approved.items()):
            with suppress(IndexError):  # Another thread was first.
                return bool(granted.pop())
    return False


def _holds(when: When, function: Any, args: Any, kwargs: Mapping[str, Any]) -> bool:
    """A condition that fails cannot clear a call."""
    if when is None:
        return True
    try:
        given, wanted = _by_name(function, args, kwargs), inspect.signature(when).parameters
        own = inspect.signature(function).parameters.values() if function else ()
        left_out = (p for p in own if p.name in wanted and p.name not in given)
        defaults = {p.name: p.default for p in left_out if p.default is not p.empty}
        return bool(when(*args, **kwargs, **defaults))
    except Exception:
        return True


def _by_name(function: Any, args: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    by_place = inspect.signature(function).bind_partial(*args).arguments if args else {}
    given = {**by_place, **kwargs}.items()
    return {name: value for name, value in given if type(value).__name__ not in _CONTEXTS}


def _shown(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return as_json(arguments, _spelled_out)


def _spelled_out(value: Any) -> object:
    """The repr of an array or a table leaves out its middle."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for name in ("model_dump", "tolist", "to_dict"):
        if hasattr(type(value), name):
            return getattr(value, name)()
    return repr(value)


def _fingerprint(value: object) -> str:
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except Exception:  # Then only the very same object, looking the same, is the same.
        return f"{id(value)} {value!r}"

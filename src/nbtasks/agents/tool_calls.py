"""One call of a supervised tool: how it is shown and logged, and as whom it acts."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from nbtasks.board.author import CLAIM_VARIABLE, Author, calling_agent
from nbtasks.board.scope import WorkPlace
from nbtasks.board.store.usage import Totals
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import one_line
from nbtasks.meter.scope import recording
from nbtasks.meter.threads import Function, also_inherited, around
from nbtasks.meter.transcript import LONGEST_TEXT

_LONGEST_ACTIVITY = 200


class GuardedCall(NamedTuple):
    """`function` is the user's own, and `first_name` the tool's before a framework renamed it."""

    name: str
    arguments: Mapping[str, Any]
    function: Any = None
    first_name: str | None = None


class Replies(NamedTuple):
    """How a framework's tools reply."""

    # Makes a reply of our text.
    instead: Callable[[str], Any] = str
    # Gives the output in a reply, and whether the tool failed.
    read: Callable[[Any], tuple[object, bool]] = lambda result: (result, False)
    # The exceptions with which a tool steers its framework.
    not_errors: tuple[type[BaseException], ...] = ()


class ToolRun:
    """A call, counted and logged where it began. With `text`, the model reads that instead."""

    def __init__(self, call: GuardedCall, how: Replies, place: WorkPlace) -> None:
        self.call, self.how = call, how
        self.text: str | None = None
        self.result: Any = None
        self.is_approved, self.was_refused = False, True
        self._place, self._id = place, f"{place.log.session_id}-{os.urandom(6).hex()}"
        self._keeps_text = recording() != "usage"
        arguments = as_json(call.arguments) if self._keeps_text else {}
        place.log.write("call", id=self._id, tool=call.name, input=arguments)
        shown = excerpt(call_text(call.name, arguments), 2 * _LONGEST_ACTIVITY)
        place.add(Totals(n_tool_calls=1, activity=one_line(shown, _LONGEST_ACTIVITY)))

    def log(self, outcome: str, output: object) -> None:
        text = excerpt(str(output), LONGEST_TEXT) if self._keeps_text else None
        self._place.log.write("result", id=self._id, outcome=outcome, output=text)
        self._place.add(Totals(n_tool_errors=int(outcome != "ok"), activity=""))

    def end(self) -> Any:
        output, has_failed = self.how.read(self.result) if self.text is None else (self.text, False)
        has_failed |= isinstance(output, str) and output.startswith("Error:")
        is_refused = self.text is not None and self.was_refused
        self.log("refused" if is_refused else "failed" if has_failed else "ok", output)
        return self.result if self.text is None else self.how.instead(self.text)


def as_json(
    arguments: Mapping[str, Any],
    encode: Callable[[Any], object] = repr,
    otherwise: Callable[[Any], str] = repr,
) -> dict[str, Any]:
    """Each argument as JSON data. `encode` takes a part that is none, and `otherwise` a whole."""

    def plain(value: object) -> Any:
        try:
            return json.loads(json.dumps(value, default=encode), parse_constant=str)
        except (TypeError, ValueError, RecursionError):
            return otherwise(value)

    return {name: plain(value) for name, value in arguments.items()}


def call_text(tool: str, arguments: Mapping[str, Any]) -> str:
    """`lookup(ticker="ACME")`, from arguments that are JSON data."""
    pairs = (f"{name}={json.dumps(arguments[name], ensure_ascii=False)}" for name in arguments)
    return f"{tool}({', '.join(pairs)})"


@contextmanager
def acting_as(agent: Author) -> Iterator[None]:
    """The code inside acts as this agent, and so do the threads and processes that it starts."""
    _pass_agent_on()
    token = calling_agent.set(agent)
    try:
        yield
    finally:
        calling_agent.reset(token)


def _environment(agent: Author, given: Mapping[str, str] | None = None) -> dict[str, str]:
    """For the agent's process. A value that the caller set for that very process stands."""
    variables = dict(os.environ if given is None else given)
    ours = {"NBTASKS_ROLE": "agent", "NBTASKS_ACTOR": agent.actor, CLAIM_VARIABLE: agent.token}
    for name, value in ours.items():
        if variables.get(name) in (None, os.environ.get(name)):
            variables[name] = value or ""
    return variables


def _become(agent: Author | None) -> None:
    """In a Python child, which gets no environment of its own."""
    if agent:
        os.environ.update(_environment(agent))
        calling_agent.set(agent)


class _AgentToBecome(NamedTuple):
    """Takes effect in the process that unpickles it."""

    agent: Author

    def __reduce__(self) -> Any:
        return _become, (self.agent,)


@cache
def _pass_agent_on() -> None:
    """Our own environment stays as it is, since other threads start processes too."""
    from multiprocessing.process import BaseProcess

    also_inherited.append(calling_agent)

    @around(subprocess.Popen, "__init__")
    def popen(own: Function, /, *args: Any, **options: Any) -> None:
        if agent := calling_agent.get():
            options["env"] = _environment(agent, options.get("env"))
        own(*args, **options)

    @around(os, "system")
    def system(own: Function, /, command: Any) -> Any:
        if calling_agent.get() is None:
            return own(command)
        code = subprocess.call(command, shell=True, close_fds=False)
        return code if os.name == "nt" else code << 8 if code >= 0 else -code  # A wait status.

    @around(BaseProcess, "start")
    def start(own: Function, process: Any) -> None:
        if agent := calling_agent.get():
            process._nbtasks_agent = _AgentToBecome(agent)
        own(process)

    def spawn(own: Function, path: Any, argv: Any, env: Any, /, **options: Any) -> Any:
        agent = calling_agent.get()
        return own(path, argv, _environment(agent, env) if agent else env, **options)

    if sys.platform != "win32":
        around(os, "posix_spawn")(spawn)
        around(os, "posix_spawnp")(spawn)
        os.register_at_fork(after_in_child=lambda: _become(calling_agent.get()))

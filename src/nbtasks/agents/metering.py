"""Count one agent's replies and tool calls, on the board and in its private log."""

import itertools
import json
import os
import threading
import time
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from nbtasks.board import spending
from nbtasks.board.access import Access
from nbtasks.board.location import STATE_FOLDER
from nbtasks.board.spending import meter_of
from nbtasks.board.store.places import make_state_folder
from nbtasks.board.store.usage import NO_TASK, Totals
from nbtasks.core import __version__
from nbtasks.core.errors import NbtasksError, NbtasksWarning
from nbtasks.core.secrets import excerpt
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line

FORMAT_VERSION = 1


class WorkLog:
    """Made at the first record. A log that cannot be written warns once, and stops no agent."""

    def __init__(self, access: Access) -> None:
        self.session_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"
        self._access = access
        self._lock = threading.Lock()
        self._path: str | None = None
        self._has_warned = False

    def task(self, task: Task, is_held: bool) -> None:
        """The task as the agent took it, added it or left it."""
        self.write(
            "task",
            id=task.id,
            subject=task.subject,
            description=task.description,
            status=Status.PENDING if task.interrupted else task.status,
            result=task.result,
            held=is_held,
        )

    def write(self, kind: str, **fields: object) -> None:
        try:
            with self._lock:
                self._path = self._path or self._begin()
                self._append(self._path, kind, fields)
        except (OSError, NbtasksError) as error:
            if not self._has_warned:
                self._has_warned = True
                message = f"The agent's log will have gaps, as it could not be written: {error}"
                warnings.warn(message, NbtasksWarning, stacklevel=2)

    def _begin(self) -> str:
        access, name = self._access, f"{self.session_id}.jsonl"
        location = access.engine.location
        if location.folder:
            make_state_folder(location)
            os.makedirs(location.state("logs"), 0o700, exist_ok=True)
            listed = os.path.join(STATE_FOLDER, "logs", name)  # So that it moves with the project.
        else:
            listed = os.path.join(access.engine.make_jobs_folder(), name)
        spending.add_log(access.engine, self.session_id, listed, "nbtasks")
        header = {
            "board": access.read(lambda store: store.head().board),
            "plan": access.plan,
            "actor": access.actor,
            "cwd": location.folder,
            "version": __version__,
        }
        path = os.path.join(location.folder or "", listed)
        self._append(path, "session", header)
        return path

    def _append(self, path: str, kind: str, fields: Mapping[str, object]) -> None:
        head = {"nbtasks_log": FORMAT_VERSION, "session": self.session_id, "type": kind}
        line = json.dumps({**head, "time": time.time(), **fields}) + "\n"
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(line.encode())


_LONGEST_OUTPUT = 20_000
_LONGEST_ACTIVITY = 200


class Tokens(NamedTuple):
    """Of one reply. `input_tokens` leaves out the cached ones."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


def tokens_from_total(
    total_input: int | None, output: int | None, read: int | None, written: int | None
) -> Tokens | None:
    """From an input count that includes the cache. Frameworks give zeros for unknown usage."""
    if not total_input and not output:
        return None
    read, written = read or 0, written or 0
    return Tokens(max(0, (total_input or 0) - read - written), output or 0, read, written)


def price(model: str | None, tokens: Tokens) -> float | None:
    from nbtasks.logs.prices import reply_cost

    return reply_cost(model, **tokens._asdict(), time=time.time()) if model else None


def as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Each argument as JSON data, or else as its repr."""

    def plain(value: object) -> Any:
        try:
            return json.loads(json.dumps(value, default=repr, allow_nan=False))
        except (TypeError, ValueError, RecursionError):
            return repr(value)

    return {name: plain(value) for name, value in arguments.items()}


def call_text(tool: str, arguments: Mapping[str, Any]) -> str:
    """`lookup(ticker="ACME")`, from arguments that are JSON data."""
    pairs = (f"{name}={json.dumps(arguments[name], ensure_ascii=False)}" for name in arguments)
    return f"{tool}({', '.join(pairs)})"


class OpenCall(NamedTuple):
    id: str
    task_id: str


class Metering:
    """`cost` is what this agent has spent, as far as its replies have a price."""

    def __init__(self, access: Access) -> None:
        self.log = WorkLog(access)
        self.cost = 0.0
        self._engine = access.engine
        self._numbers = itertools.count(1)
        self._last_reply: str | None = None
        self._requested_on: str | None = None

    def request(self, task_id: str | None) -> None:
        self._requested_on = task_id or NO_TASK
        self.log.write("request")
        self._add(self._requested_on, Totals(activity="Thinking"))

    def reply(
        self,
        task_id: str | None,
        model: str | None,
        tokens: Tokens | None,
        reply_id: str | None,
        text: object,
    ) -> float | None:
        """Count it on the task that was held when its request began, and return its cost."""
        cost = price(model, tokens) if tokens else None
        requested_on, self._requested_on = self._requested_on, None
        if requested_on is None and reply_id and reply_id == self._last_reply:
            return cost  # Reported twice. After a new request it is a server that reuses ids.
        self._last_reply = reply_id
        self.cost += cost or 0.0
        usage = tokens._asdict() if tokens else None
        said = excerpt(text, _LONGEST_OUTPUT) if isinstance(text, str) and text else None
        self.log.write("reply", id=reply_id, model=model, usage=usage, text=said)
        totals = Totals(cost_usd=cost, activity="", is_partial=int(cost is None))
        on = (task_id or NO_TASK) if requested_on is None else requested_on
        self._add(on, totals._replace(**usage or {}))
        return cost

    def start_call(self, task_id: str | None, tool: str, arguments: Mapping[str, Any]) -> OpenCall:
        call = OpenCall(f"{self.log.session_id}-{next(self._numbers)}", task_id or NO_TASK)
        self.log.write("call", id=call.id, tool=tool, input=arguments)
        activity = one_line(
            excerpt(call_text(tool, arguments), 2 * _LONGEST_ACTIVITY), _LONGEST_ACTIVITY
        )
        self._add(call.task_id, Totals(n_tool_calls=1, activity=activity))
        return call

    def end_call(self, call: OpenCall, outcome: str, output: object) -> None:
        self.log.write(
            "result", id=call.id, outcome=outcome, output=excerpt(str(output), _LONGEST_OUTPUT)
        )
        self._add(call.task_id, Totals(n_tool_errors=int(outcome != "ok"), activity=""))

    def _add(self, task_id: str, more: Totals) -> None:
        meter_of(self._engine).add(
            task_id, self.log.session_id, more._replace(active_at=time.time())
        )

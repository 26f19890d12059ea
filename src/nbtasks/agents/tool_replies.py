"""Read the plan tools' arguments as models really send them, do the work, and word the reply."""

import ast
import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any

from nbtasks.agents.worker import Worker
from nbtasks.board.bulk_add import Listed, add_listed
from nbtasks.board.claims import Item
from nbtasks.board.limits import fitted
from nbtasks.core.errors import InvalidInput, NbtasksError, TaskNotFound
from nbtasks.core.task import Status, Task
from nbtasks.core.task_list import PLAN_TOOLS
from nbtasks.core.text import one_line
from nbtasks.core.tool_values import first_text, unpacked

Tool = Callable[..., Any]

ASK_PERSON = "ask_person"
OUR_TOOLS = (*PLAN_TOOLS, "add_note", "set_dependencies", "attach_job")
EMPTY_PLAN = "No tasks in the plan."
_OUTCOMES = {
    **dict.fromkeys(
        ("completed", "complete", "done", "finished", "success", "succeeded"), Status.COMPLETED
    ),
    **dict.fromkeys(("failed", "fail", "failure", "error"), Status.FAILED),
}


class AsGiven:
    """Annotates an argument that pydantic should describe by its type, but hand over unchecked."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        keep = {"type": "no-info", "function": lambda value, _validate: value}
        schema = {"schema": handler(source), "serialization": {"type": "any"}}
        return {"type": "function-wrap", "function": keep, **schema}


Name = Annotated[str, AsGiven()]
Names = Annotated[list[str], AsGiven()]
OptionalText = Annotated[str | None, AsGiven()]


def as_names(given: object) -> list[str]:
    """Task names from a list, JSON text for one, or a single name. Blank ones are dropped."""
    value = unpacked(given)
    if isinstance(value, str) and value.lstrip().startswith(("[", "(")):
        # Some models send Python's spelling of a list.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            parsed = ast.literal_eval(value.strip())
            value = parsed if isinstance(parsed, list | tuple) else value
    if value is None:
        return []
    is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return [name for item in (value if is_many else [value]) if (name := as_name(item).strip())]


def as_name(given: object) -> str:
    if isinstance(given, Mapping):
        name = first_text(given, "name", "task_name", "subject", "title")
        if name is not None:
            return name
    if isinstance(given, Mapping | list | tuple | bytes):
        raise InvalidInput(f"A task's name must be text, not {one_line(repr(given), 80)}.")
    return "" if given is None else str(given)


def as_process_id(given: object) -> int | None:
    if given is None or given == "":
        return None
    text = str(given).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 11):
        raise InvalidInput(f"The process id must be a whole number, not {one_line(text, 80)!r}.")
    return int(text)


def add(agent: Worker, task_names: object, parent: object = None) -> str:
    if agent.item:  # Nobody would do them.
        return f"Added 0 new tasks: '{agent.item.task.subject}' is your only task. Do it now."
    try:
        name = as_name(parent).strip()
        above = agent.access.read(lambda store: agent.find(store, name)).task if name else None
        added = add_listed(agent.access, map(Listed, as_names(task_names)), above)
    except NbtasksError as error:
        return f"Error: {explain(error, parent)}"
    for task in added:
        agent.report(task)
    return f"Added {len(added)} new tasks."


def finish(agent: Worker, task_name: object, status: object, result: object) -> str:
    # Cut rather than refused: a task that cannot be finished would be handed out forever.
    text = None if result is None else fitted(str(result))
    try:
        name, wanted = as_name(task_name), _OUTCOMES.get(str(status).strip().lower())
        if wanted is None:
            given = one_line(str(status), 80)
            return f"Error: Invalid status '{given}'. Use 'completed' or 'failed'."
        if agent.item:
            return _report_item(agent, agent.item, name, wanted, text)
        outcome = agent.finish(lambda tx: agent.find(tx.store, name), wanted, text)
    except NbtasksError as error:
        return f"Error: {explain(error, task_name)}"
    task = outcome.record.task
    agent.report_end(outcome.record)
    if outcome.refusal and not outcome.is_late:
        return f"Error: {outcome.refusal}"
    if task.waiting == "review" and wanted == Status.COMPLETED and not outcome.is_late:
        return f"Task '{name}' now waits for a person's review. Go on to the next task."
    if task.status == wanted and text in (None, task.result):
        return f"Task '{name}' updated to {wanted}."
    what = "was deleted" if task.status == Status.DELETED else "was changed by someone else"
    return f"Error: Task '{name}' {what}, so your result is kept as a note. Go on to the next task."


def _report_item(agent: Worker, item: Item, name: str, status: Status, result: str | None) -> str:
    """The item ends when its function does, which may have more to return."""
    if agent.access.read(lambda store: agent.find(store, name)).task.id != item.task.id:
        return f"Error: Task '{name}' is not yours. Your only task is '{item.task.subject}'."
    item.reported = (status, result)
    return f"Task '{name}' will be marked {status}. Now give your final answer."


def explain(error: NbtasksError, task_name: object) -> str:
    if not isinstance(error, TaskNotFound):
        return str(error)
    nearest = ", ".join(f"'{name}'" for name in error.closest)
    return f"Task '{task_name}' not found." + (f" Closest: {nearest}." if nearest else "")


def handed(task: Task) -> dict[str, Any]:
    return {"name": task.subject, "status": "pending", "result": None}


def listed(task: Task, is_ours: bool) -> str:
    status = Status.PENDING if is_ours or task.interrupted else task.status
    return f"- {task.subject}: {status} (Result: {task.result})"


def as_function(method: Tool) -> Tool:
    """Frameworks deep-copy their tools, which would copy a bound method's object too."""
    return functools.wraps(method)(lambda *args, **kwargs: method(*args, **kwargs))

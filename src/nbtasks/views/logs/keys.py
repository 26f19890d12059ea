"""What a task or prompt of a session is called in the panel, in links and in the HTTP API."""

from __future__ import annotations

from collections.abc import Iterable

# A list's id, and the task's id within it.
TaskKey = tuple[str, str]

PROMPT_PREFIX = "prompt:"
OUTSIDE = ":outside"


def task_names(keys: Iterable[TaskKey], session_id: str) -> dict[TaskKey, str]:
    """Each task's id, or `id@list` if that id is taken."""
    order = list(keys)
    # If two lists use one id, the task on the session's own list keeps the plain id.
    owners = {key[1]: key for key in reversed(order)}
    owners.update((key[1], key) for key in order if key[0] == session_id)
    return {key: key[1] if owners[key[1]] == key else f"{key[1]}@{key[0]}" for key in order}


def prompt_name(prompt_id: str | None) -> str:
    return OUTSIDE if prompt_id is None else f"{PROMPT_PREFIX}{prompt_id}"

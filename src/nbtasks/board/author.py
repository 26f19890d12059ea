"""Who is asking for a change: their role, their name, and the interface that they came through."""

import os
from contextvars import ContextVar
from typing import NamedTuple

from nbtasks.core.errors import InvalidInput
from nbtasks.core.events import Role
from nbtasks.core.text import one_line

CLAUDE_CODE = "claude-code"
# In a process that a supervised tool started, the token of the claim that its agent holds.
CLAIM_VARIABLE = "NBTASKS_CLAIM"

# The other interfaces, "python" and "cli", serve people and agents alike: see `default_role`.
ROLE_OF_INTERFACE = {
    "panel": Role.PERSON,
    "magic": Role.PERSON,
    "tools": Role.AGENT,
    "hook": Role.MIRROR,
}


class Author(NamedTuple):
    """`token` is that of the claim under which they ask, if any.

    `is_checked` says that a completion has been through the task's check and review.
    """

    role: Role
    actor: str
    via: str
    token: str | None = None
    is_checked: bool = False

    def at_work(self) -> "Author":
        """The same author, as running code that reports on its own task."""
        is_code = self.role == Role.PERSON and self.via in ("python", "magic")
        return self._replace(role=Role.PROGRAM) if is_code else self


ENGINE = Author(Role.ENGINE, "nbtasks", "engine")
TASK_FILE = Author(Role.FILE, "task file", "file")

# Set to the agent, with its claim's token, while its tool runs under supervision. Every `Board`
# then acts as that agent, whoever made it.
calling_agent: ContextVar[Author | None] = ContextVar("calling_agent", default=None)


def default_role() -> Role:
    """Who Python and the command line act as."""
    given = os.environ.get("NBTASKS_ROLE", "").strip().lower()
    if not given:  # Claude Code sets CLAUDECODE for the commands that it runs.
        return Role.AGENT if os.environ.get("CLAUDECODE") else Role.PERSON
    if given not in (Role.AGENT, Role.PERSON):
        raise InvalidInput(f"NBTASKS_ROLE is {given!r}. Set it to 'agent' or 'person'.")
    return Role(given)


def default_actor(role: Role) -> str:
    """The name under which the history shows a change."""
    get = os.environ.get
    is_claude = role == Role.MIRROR or (get("CLAUDECODE") and default_role() == Role.AGENT)
    name = get("NBTASKS_ACTOR") or (CLAUDE_CODE if is_claude else login_name())
    return one_line(name, 100)


def login_name() -> str:
    logins = map(os.environ.get, ("JUPYTERHUB_USER", "USER", "LOGNAME", "USERNAME"))
    return one_line(next(filter(None, logins), "user"), 100)

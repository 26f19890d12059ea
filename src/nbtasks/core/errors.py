"""Our errors and warnings. A message is one line: the value, the cause and the way out."""


class NbtasksError(Exception):
    """The root of every error that nbtasks raises."""


class TaskNotFound(NbtasksError, KeyError):
    """No task has this id or subject. `closest` holds the nearest subjects."""

    def __init__(self, message: str, closest: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.closest = closest

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes.


class InvalidInput(NbtasksError, ValueError):
    """A value breaks a rule or a limit. Nothing was changed."""


class Conflict(NbtasksError):
    """Someone else holds the task, or changed it first. Nothing was changed."""


class StoreError(NbtasksError):
    """The board's store cannot be opened, read or written."""


class MissingExtra(NbtasksError, ImportError):
    """A feature needs a package that the default install leaves out."""


class NbtasksWarning(UserWarning):
    """The call worked, but something needs attention."""

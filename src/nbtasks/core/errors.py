"""Our errors and warnings. A message is one line: the value, the cause and the way out."""


class NbtasksError(Exception):
    """The root of every error that nbtasks raises. Tell cases apart by type or by `code`."""

    code = "error"

    def __init__(self, *args: object, code: str | None = None) -> None:
        super().__init__(*args)
        if code:
            self.code = code

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the message and the cell's own line, without the library's frames."""
        import linecache
        import traceback

        lines = [f"{type(self).__name__}: {self}", *getattr(self, "__notes__", ())]
        for frame, number in reversed(list(traceback.walk_tb(self.__traceback__))):
            code = linecache.getline(frame.f_code.co_filename, number).strip()
            if code and frame.f_globals.get("__name__") == "__main__":
                return [*lines, f"  Line {number}: {code}"]
        return lines


class TaskNotFound(NbtasksError, KeyError):
    """No task has this id or subject. `closest` holds the nearest subjects."""

    code = "not_found"

    def __init__(self, message: str, closest: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.closest = closest

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes.


class InvalidInput(NbtasksError, ValueError):
    """A value breaks a rule or a limit. Nothing was changed."""

    code = "invalid"


class Conflict(NbtasksError):
    """Someone else holds the task, or changed it first. Nothing was changed."""

    code = "conflict"


class Refused(Conflict):
    """The author's role may not make this change. `code` names the rule."""


class Stopped(NbtasksError):
    """Supervised work must not go on: a person ended its task, or a wait or a budget ran out."""

    code = "stopped"


class StoreError(NbtasksError):
    """The board's store cannot be opened, read or written."""

    code = "store"


class MissingExtra(NbtasksError, ImportError):
    """A feature needs a package that the default install leaves out."""

    code = "missing_extra"


class NbtasksWarning(UserWarning):
    """The call worked, but something needs attention."""


def is_stop_button(error: BaseException) -> bool:
    # Interrupting a cell that awaits arrives as a cancellation.
    return isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError"


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


EXTRAS = {
    "lab": ("jupyterlab>=4.2", "matplotlib>=3.8"),
    "mcp": ("mcp>=1.21.1",),
    "notify": ("apprise>=1.9",),
    "postgres": ("psycopg[binary]>=3.2.1",),
    "server": ("starlette>=0.40", "uvicorn>=0.31.1"),
}


def install_command(extra: str) -> str:
    # Names the packages, since `pip install nbtasks[...]` could fetch an unrelated project.
    return "pip install " + " ".join(f'"{wanted}"' for wanted in EXTRAS[extra])


def missing_extra(feature: str, extra: str) -> MissingExtra:
    return MissingExtra(f"{feature} needs the '{extra}' extra. Run: {install_command(extra)}")


class WithoutPandas:
    """An import hook for our helper processes: Arrow loads pandas if it can, doubling memory."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This process does without pandas.", name=name)

"""Where a board lives."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from nbtasks.core.errors import InvalidInput

MEMORY = ":memory:"
STATE_FOLDER = ".nbtasks"
# Inside it: markers by which a session's hooks know that the board has nothing to tell them.
QUIET_FOLDER = "quiet"
_POSTGRES = ("postgresql://", "postgres://")


def no_board_marker() -> str:
    """The quiet marker of all sessions whose project has no board yet, and so no folder for one."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "nbtasks", "no-board")


class Location(NamedTuple):
    """A project folder, with a server's URL if the store is there. Neither means in memory."""

    folder: str | None
    url: str | None = None

    def __repr__(self) -> str:
        return f"Location({self.label!r})"

    @property
    def label(self) -> str:
        """A name that is safe to show: it never holds a password."""
        return without_password(self.url) if self.url else self.folder or MEMORY

    def state(self, *parts: str) -> str:
        assert self.folder is not None
        return os.path.join(self.folder, STATE_FOLDER, *parts)

    def end_quiet(self) -> None:
        """Make the next hook of every session ask the board."""
        with suppress(OSError):
            os.remove(no_board_marker())
        with suppress(OSError):
            for name in os.listdir(self.state(QUIET_FOLDER)):
                with suppress(OSError):
                    os.remove(self.state(QUIET_FOLDER, name))

    def make_state_folder(self) -> None:
        make_ignored_folder(self.state())


def make_ignored_folder(folder: str) -> None:
    """Git leaves out all that is in it."""
    ignore = os.path.join(folder, ".gitignore")
    if not os.path.exists(ignore) or not os.path.getsize(ignore):
        os.makedirs(folder, exist_ok=True)
        with open(ignore, "w") as file:
            file.write("*\n")


def locate(location: str | os.PathLike[str] | None, start: str | None = None) -> Location:
    """Resolve what a user gave. `start` stands in for the working folder."""
    if location is None:
        location = os.environ.get("NBTASKS_BOARD") or find_project(start)
    if not isinstance(location, str | os.PathLike):
        kind = type(location).__name__
        raise InvalidInput(f"A board's location is a folder, ':memory:' or a URL, not {kind}.")
    text = os.fspath(location)
    if text == MEMORY:
        return Location(None)
    if text.startswith(_POSTGRES):
        return Location(find_project(start), text)
    if re.match(r"[\w+]{2,}:/|.*\bpassword\s*=", text):
        raise InvalidInput(
            "That location is neither a folder nor a URL that starts with postgresql://."
        )
    folder = os.path.realpath(os.path.join(start or "", os.path.expanduser(text)))
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise InvalidInput(f"{folder} is a file. Give the project's folder as the board.")
    return Location(folder)


def find_project(start: str | None = None) -> str:
    """The folder of the default board. A linked git worktree with none uses the main checkout's."""
    folder = top = nearest_project(start)
    if os.path.exists(os.path.join(folder, STATE_FOLDER)):
        return folder
    while not os.path.exists(os.path.join(top, ".git")):
        if top == os.path.dirname(top):
            return folder
        top = os.path.dirname(top)
    main = _main_checkout(top)
    twin = main and os.path.normpath(os.path.join(main, os.path.relpath(folder, top)))
    return twin if twin and os.path.isdir(twin) else folder


def _main_checkout(worktree: str) -> str | None:
    """None for a main checkout, a submodule, or a bare repository's worktree.

    See gitrepository-layout(5). Running git would slow every hook.
    """
    try:
        own = _path_in(worktree, ".git", "gitdir: ")
        main, name = os.path.split(_path_in(own, "commondir"))
    except (OSError, ValueError):
        return None
    return main if name == ".git" else None


def _path_in(folder: str, name: str, prefix: str = "") -> str:
    with open(os.path.join(folder, name), "rb") as file:
        path = os.fsdecode(file.readline(8192)).rstrip("\r\n").removeprefix(prefix)
    return os.path.realpath(os.path.join(folder, path))


def nearest_project(start: str | None = None) -> str:
    """The nearest folder upward with a board, else the git root, else `start`."""
    try:
        start = os.path.realpath(start or os.getcwd())
    except FileNotFoundError:
        raise InvalidInput("The working folder no longer exists. Change to another.") from None
    home = os.path.realpath(os.path.expanduser("~"))
    signs = (STATE_FOLDER, "memory/tasks.md", "memory/nbtasks.md", ".git")
    folder = start
    while not any(os.path.exists(os.path.join(folder, sign)) for sign in signs):
        parent = os.path.dirname(folder)
        if home in (folder, parent) or parent == folder:
            return start
        folder = parent
    return folder


def without_password(url: str) -> str:
    scheme, _, rest = url.partition("://")
    # Up to the last @, since people leave @, / and ? unescaped in passwords.
    rest = re.sub(r"[?&](ssl)?password=[^&]*", lambda found: found[0][0], rest)
    credentials, at, address = rest.rpartition("@")
    address = re.sub(r"([?&])&+", r"\1", address).rstrip("?&")
    return f"{scheme}://{credentials.partition(':')[0]}{at}{address}"

"""A session's own folder, through which a shell can tell that a tool call does not concern us.

A hook that finds nothing to deliver leaves a marker in the board's folder, and a link to it here,
where the shell can find it from the session's id alone. A person's change removes the markers, in
the same transaction, so the next call reaches the board. Every hook loads this module.
"""

import os

# Nothing is to be delivered, and nothing stops the session.
QUIET = "quiet"
# Also, the gate would refuse no change to the session's list.
UNGUARDED = "unguarded"
# Ends the name of a payload that the shell put aside, for the next hook to log.
SET_ASIDE = ".call"
# It exists while the session is under a budget. Its time is that up to which the cost is counted.
METERED = "metered"
# Its latest hook found it paused, or out of budget.
STOPPED = "stopped"
# The folder of all sessions, as the shell spells it.
IN_SHELL = "${XDG_STATE_HOME:-$HOME/.local/state}/nbtasks/sessions"


def users_folder() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "nbtasks")


def plain_name(text: str, length: int) -> str:
    """The text if it is short and safe as a file's name, or else a cleaned part and a hash."""
    plain = "".join(c if c.isascii() and (c.isalnum() or c == "_") else "-" for c in text[:length])
    if plain and plain == text:
        return text
    import zlib

    return f"{plain[: length - 9]}-{zlib.crc32(text.encode(errors='replace')):08x}"


class SessionFolder:
    """It exists from the session's first hook until the session ends."""

    def __init__(self, session_id: str) -> None:
        self.name = plain_name(session_id, 80)
        self.path = os.path.join(users_folder(), "sessions", self.name)

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def make(self) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)

    def has(self, marker: str) -> bool:
        return os.path.exists(self.file(marker))

    def may_have_news(self) -> bool:
        return not self.has(QUIET) and os.path.isdir(self.path)

    def files_ending(self, ending: str) -> list[str]:
        try:
            return [self.file(name) for name in os.listdir(self.path) if name.endswith(ending)]
        except OSError:
            return []

    def try_lock(self, client: str | None) -> int | None:
        """The follower's lock as an open descriptor, or None if a follower has it.

        A client that resumes the session gets a follower of its own, with its environment's prices.
        """
        from nbtasks.board.system import native

        name = f"{plain_name(client or '', 20)}.lock"
        descriptor = os.open(self.file(name), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            native.lock(descriptor, wait=False)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def link(self, marker: str, target: str) -> None:
        self.unlink(marker)
        try:
            os.symlink(target, self.file(marker))
        except OSError:  # Windows may not allow it. Then every call asks the board.
            return

    def unlink(self, *names: str) -> None:
        for name in names:
            try:
                os.remove(self.file(name))
            except OSError:
                continue

    def remove(self) -> None:
        import shutil

        shutil.rmtree(self.path, ignore_errors=True)

"""A store: every query that a board makes, over either database."""

from nbtasks.board.store.events import EventQueries
from nbtasks.board.store.file_versions import FileVersionQueries
from nbtasks.board.store.leases import LeaseQueries
from nbtasks.board.store.plans import PlanQueries
from nbtasks.board.store.schema import FORMAT_VERSION
from nbtasks.board.store.tasks import TaskQueries
from nbtasks.core.errors import StoreError

_ABOUT_TASKS = (
    "events", "tasks", "note_pages", "subjects", "blockers", "plans", "renderings",
    "requests", "usage", "logs", "accepted_checks",
)  # fmt: skip


class Store(TaskQueries, PlanQueries, EventQueries, LeaseQueries, FileVersionQueries):
    """A connection that one thread uses at a time. Queries run inside `read` or `transact`."""

    # The store's address, as errors may show it.
    label: str
    # The format when last seen. It is looked up afresh until it is the current one.
    _version = 0

    def _saw_version(self, found: int) -> int:
        if found > FORMAT_VERSION:
            raise StoreError(
                f"The board at {self.label} has format version {found}, from a newer nbtasks; "
                f"this one reads up to version {FORMAT_VERSION}. Upgrade nbtasks. The board was "
                "not changed."
            )
        self._version = found
        return found

    def _check_readable(self, found: int) -> None:
        if found != FORMAT_VERSION:
            raise StoreError(f"The board at {self.label} was replaced while in use. Try again.")

    def clear_tasks(self) -> None:
        """Remove every task, with its history and the renderings that showed it."""
        for table in _ABOUT_TASKS:
            self._sql(f"DELETE FROM nbtasks_{table}")

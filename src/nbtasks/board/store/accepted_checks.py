"""Where a person declared or accepted each task's check."""

from nbtasks.board.store.database import Database


def accept(store: Database, task_id: str, folder: str, command: str) -> None:
    store._sql(
        "INSERT INTO nbtasks_accepted_checks VALUES (?, ?, ?) "
        "ON CONFLICT (task_id, folder) DO UPDATE SET command = excluded.command",
        (task_id, folder, command),
    )


def is_accepted(store: Database, task_id: str, folder: str, command: str) -> bool:
    query = "SELECT command FROM nbtasks_accepted_checks WHERE task_id = ? AND folder = ?"
    return any(accepted == command for (accepted,) in store._sql(query, (task_id, folder)))

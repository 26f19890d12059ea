"""An older store becomes the current one wholly or not at all, on both databases."""

import json
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from nbtasks import Board, NbtasksError
from nbtasks.board.backup import backup, restore
from nbtasks.board.board import access_of
from nbtasks.board.store import migrations
from nbtasks.board.store.database import FORMAT_VERSION
from tests.board.test_bad_disks import AS_A_USER
from tests.support.history import rebuild
from tests.support.old_store import V1, place_version_1, raw_connection
from tests.support.postgres import PASSWORD
from tests.support.processes import python_process, run_python

SUBJECTS = ["Load prices", "Write report", "Fit model", "Copy the orders", "Check disk"]


@pytest.fixture
def old(location, project):
    place_version_1(location, project)
    return location


def is_server(location):
    return location.startswith("postgresql")


def schema_of(location):
    """Each table's columns in order, and each index, as the database itself describes them."""
    if is_server(location):
        columns = """SELECT table_name, ordinal_position, column_name, data_type, is_nullable,
            column_default FROM information_schema.columns WHERE table_schema = current_schema()"""
        indexes = """SELECT replace(indexdef, current_schema(), '') FROM pg_indexes
            WHERE schemaname = current_schema()"""
    else:
        columns = "SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c"
        indexes = "SELECT name, sql FROM sqlite_master WHERE type = 'index'"
    with raw_connection(location) as db:
        return set(db.execute(columns)), set(db.execute(indexes))


def everything_in(location):
    columns, indexes = schema_of(location)
    with raw_connection(location) as db:
        rows = {name: set(db.execute(f"SELECT * FROM {name}")) for name, *_ in columns}
    return columns, indexes, rows, version_of(location)


def version_of(location):
    """What release 1.0.0 asks first in every transaction. It refuses anything above 1 by name."""
    query = "SELECT value FROM nbtasks_values WHERE name = 'format'"
    with raw_connection(location) as db:
        return int(
            db.execute(query if is_server(location) else "PRAGMA user_version").fetchone()[0]
        )


def test_every_version_has_its_step():
    assert list(migrations.STEPS) == list(range(2, FORMAT_VERSION + 1))


def test_a_migrated_schema_equals_a_fresh_one(old, request, tmp_path):
    fresh = request.getfixturevalue("server").new_board_url() if is_server(old) else str(tmp_path)
    before = schema_of(old)
    assert [task.subject for task in Board(old)] == SUBJECTS
    Board(fresh).add("a")
    assert before != schema_of(old) == schema_of(fresh)
    assert version_of(old) == version_of(fresh) == FORMAT_VERSION


def test_a_migration_adds_nothing_to_the_history_and_the_events_rebuild_the_tasks(old):
    with raw_connection(old) as db:
        stored = db.execute("SELECT seq, kind FROM nbtasks_events ORDER BY seq").fetchall()

    def migrated(store):
        return store.events(), store.events(annotations=True), store.all_records()

    shown, events, records = access_of(Board(old)).engine.maintain(migrated)
    assert [(event.seq, event.kind) for event in shown] == stored

    def history_part(record):
        task = record.task._replace(progress=None, jobs=())
        return task, record.extras, record.wording, record.crashes, record.former_subjects

    assert list(map(history_part, rebuild(events))) == list(map(history_part, records))


DOORS = [
    ("ana", "python", "person"),
    ("ana", "cli", "person"),
    (None, "cli", "person"),
    ("claude-code", "cli", "agent"),
    ("claude-code", "python", "agent"),
    ("claude-code", "panel", "person"),
    ("claude-code", "magic", "person"),
    ("ana", "tools", "agent"),
    ("claude-code", "hook", "mirror"),
    ("task file", "file", "file"),
    ("nbtasks", "engine", "engine"),
    (None, None, "engine"),
]


def roles_in(board):
    events = access_of(board).read(lambda store: store.events())
    return [(event.actor, event.via, event.role) for event in events[: len(DOORS)]]


def test_old_events_get_a_role(old):
    mark = "%s" if is_server(old) else "?"
    with raw_connection(old) as db:
        for seq, (actor, via, _) in enumerate(DOORS, 1):
            query = f"UPDATE nbtasks_events SET actor = {mark}, via = {mark} WHERE seq = {seq}"
            db.execute(query, (actor, via))
    assert roles_in(Board(old)) == DOORS


def test_an_old_backups_events_get_the_same_roles(project):
    lines = [json.loads(line) for line in (V1 / "backup.jsonl").read_bytes().splitlines()]
    for line, (actor, via, _) in zip(lines[1:], DOORS, strict=False):
        line["event"].update(actor=actor, via=via)
    (project / "old.jsonl").write_text("\n".join(map(json.dumps, lines)))
    board = Board(":memory:")
    assert restore(board, project / "old.jsonl") == (7, 22)
    assert roles_in(board) == DOORS


def test_many_notes_and_unheard_changes_survive(old):
    notes = [f"epoch {number}" for number in range(120)]
    mark = "%s" if is_server(old) else "?"
    with raw_connection(old) as db:
        record = json.loads(
            db.execute("SELECT record FROM nbtasks_tasks WHERE id = '6'").fetchone()[0]
        )
        record["task"]["notes"], record["delivery"] = notes, "queued"
        db.execute(
            f"UPDATE nbtasks_tasks SET record = {mark} WHERE id = '6'", (json.dumps(record),)
        )
    queued, counts = access_of(Board(old)).engine.maintain(
        lambda store: (store.queued(), store.status_counts())
    )
    assert [record.task.notes for record in queued] == [tuple(notes)]
    assert list(counts.values()) == [1, 2, 1, 1, 1, 1]
    assert run_python("print(len(Board(sys.argv[1], plan='review')['6'].notes))", old) == "120"


# Counts the statements of the migration, and dies before the one that it is told.
DIES_MIDWAY = """
    import itertools, signal
    from nbtasks.board.store import migrations
    step, numbers = migrations.migrate, itertools.count()

    def dying(store, version):
        run = store._sql
        if type(store).__name__ == "SqliteStore":
            run("PRAGMA cache_size = 1")  # So that half-done work reaches the file.

        def counted(*arguments):
            if next(numbers) == int(sys.argv[2]):
                os.kill(os.getpid(), signal.SIGKILL)
            return run(*arguments)

        store._sql = counted
        step(store, version)
        os.kill(os.getpid(), signal.SIGKILL)

    migrations.migrate = dying
    list(Board(sys.argv[1]))
"""


def test_a_killed_migration_leaves_the_old_store_whole(old):
    before = everything_in(old)
    for statement in (3, 62, 1000):  # Among the tables, among the rows, and before the commit.
        with python_process(DIES_MIDWAY, old, statement) as child:
            assert child.wait() == -signal.SIGKILL
        assert everything_in(old) == before
    assert [task.subject for task in Board(old)] == SUBJECTS
    assert version_of(old) == FORMAT_VERSION


def test_processes_that_open_an_old_store_together_migrate_it_once(old):
    code = "board = Board(sys.argv[1]); print('ready'); input(); print(len(board))"
    with python_process(code, old) as first, python_process(code, old) as second:
        assert [child.stdout.readline() for child in (first, second)] == ["ready\n"] * 2
        for child in (first, second):
            print(file=child.stdin, flush=True)
        assert [child.stdout.readline() for child in (first, second)] == ["5\n"] * 2
    events = access_of(Board(old)).read(lambda store: store.events(annotations=True))
    assert [event.task_id for event in events if event.kind == "annotated"] == ["4"]


def test_a_read_only_old_store_reads_and_stays_as_it_is():
    with tempfile.TemporaryDirectory() as folder:
        place_version_1(folder, Path(folder))
        subprocess.run(["chmod", "-R", "a+rX,a-w", folder], check=True)
        tasks, error = run_python(AS_A_USER, folder).splitlines()
        stored = Path(folder, ".nbtasks", "board.sqlite3").read_bytes()
    assert tasks == str([(subject, subject == "Fit model") for subject in SUBJECTS])
    assert "read-only" in error
    assert stored == (V1 / "board.sqlite3").read_bytes()


@pytest.mark.postgres
def test_a_role_that_may_only_read_waits_for_the_owner_to_migrate(server, project, tmp_path):
    url = server.new_board_url()
    place_version_1(url, project)
    schema = url.rpartition("%3D")[2]
    (project / "memory" / "tasks.md").unlink()
    with raw_connection(url) as db:
        db.execute("DELETE FROM nbtasks_leases")  # On a server, only a writer can catch up.
        db.execute(f"CREATE ROLE reader_{schema} LOGIN PASSWORD '{PASSWORD}'")
        db.execute(f"GRANT pg_read_all_data TO reader_{schema}")
    before = everything_in(url)
    reader = Board(url.replace("//team:", f"//reader_{schema}:"))
    with pytest.raises(NbtasksError, match="its owner must be the first to open it"):
        list(reader)
    with pytest.raises(NbtasksError, match="your rights"):
        reader.add("new")
    assert everything_in(url) == before
    Board(url).add("new")
    assert [task.subject for task in reader] == [*SUBJECTS, "new"]
    assert backup(reader, tmp_path / "saved.jsonl").tasks == 8


def test_a_running_process_refuses_a_store_that_a_newer_release_migrated(board, location, file):
    """The next release does to this one what this one does to 1.0.0."""
    task = board.add("a")
    newer = """
        from nbtasks.board.store import database, migrations
        for module in (migrations, database, sys.modules["nbtasks.board.store.queries"],
                       sys.modules["nbtasks.board.store.sqlite"]):
            module.FORMAT_VERSION = 4
        migrations.STEPS[4] = lambda store: store._sql("CREATE TABLE nbtasks_more (id TEXT)")
        print(len(Board(sys.argv[1])))
    """
    assert run_python(newer, location) == "1"
    before = everything_in(location), file.read()
    for call in (list, Board.claim, Board.brief, lambda board: board.complete(task)):
        with pytest.raises(NbtasksError, match=r"format version 4.*Upgrade nbtasks"):
            call(board)
    assert (everything_in(location), file.read()) == before

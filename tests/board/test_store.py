"""What the store promises its callers, on every database."""

import ast
import random
import re
from collections import Counter
from pathlib import Path

import pytest

import nbtasks
from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.board.store.sqlite import SqliteStore
from nbtasks.board.store.tasks import NOTES_PER_PAGE
from tests.support.processes import run_python

SOURCE = Path(nbtasks.__file__).parent
SQL = re.compile(
    r"\bSELECT\b.*\bFROM\b|\b(INSERT INTO|DELETE FROM|ORDER BY|PRAGMA|(CREATE|ALTER) TABLE)\b"
    r"|\b(WHERE|UPDATE) \w|\bnbtasks_(tasks|events|values|plans|leases)\b",
    re.DOTALL,
)


def speaks_sql(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Constant) and SQL.search(str(node.value)):
            return True
        if isinstance(node, ast.Attribute) and node.attr in ("_sql", "_run_script"):
            return True
    return False


def test_all_sql_is_in_the_store_folder():
    speakers = set(filter(speaks_sql, SOURCE.rglob("*.py")))
    # Some agents keep their logs in a database, which their formats read through one module.
    reader = SOURCE / "logs" / "decoding" / "opening.py"
    formats = {p for p in SOURCE.glob("logs/formats/*.py") if b"open_database(" in p.read_bytes()}
    assert {path.parent for path in speakers - formats - {reader}} == {SOURCE / "board" / "store"}
    assert not {"sql", "select", "execute"} & set(dir(SqliteStore))


def test_notes_read_back_exactly_however_they_grow_shrink_and_roll_back(board, location):
    board.add("a")
    access, chance, notes = access_of(board), random.Random(1), ()

    def put(wanted, *, fail=False):
        def change(store):
            record = store.get("1")
            store.put(record._replace(task=record.task._replace(notes=wanted)), record)
            if fail:
                raise KeyboardInterrupt

        access.engine.maintain(change)

    for step in range(40):
        kept = chance.choice([len(notes), len(notes), chance.randint(0, len(notes))])
        more = chance.choice([0, 1, NOTES_PER_PAGE - kept % NOTES_PER_PAGE, 2 * NOTES_PER_PAGE])
        with pytest.raises(KeyboardInterrupt):
            put((*notes[:kept], *["lost"] * NOTES_PER_PAGE), fail=True)
        put(notes := (*notes[:kept], *(f"{step}\n{number} 两" for number in range(more))))
        assert board["a"].notes == notes
        access.engine.maintain(lambda store: store._notes_by_key.clear())
        assert board["a"].notes == notes
    for number in range(2):
        notes = (*notes, *["same"] * NOTES_PER_PAGE, f"from another process {number}")
        put(notes[:-1])
        run_python("Board(sys.argv[1]).note('a', sys.argv[2])", location, notes[-1])
        assert board["a"].notes == notes


def test_the_boards_counts_follow_every_plan(location):
    boards = [Board(location, plan=name) for name in "ab"]
    chance = random.Random(2)
    for _ in range(30):
        board = chance.choice(boards)
        task = board.add(f"task {chance.randrange(5)}")
        chance.choice([board.complete, board.delete, board.pause, board.reopen])(task)
        counts, records = access_of(board).read(lambda s: (s.status_counts(), s.all_records()))
        assert +Counter(counts) == Counter(record.task.status for record in records)

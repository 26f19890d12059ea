import json
import shutil
from datetime import datetime

import pytest

from nbtasks import Board, NbtasksError
from nbtasks.board.backup import backup, restore
from nbtasks.board.board import access_of
from nbtasks.board.feed import Feed
from nbtasks.board.store.usage import LogRow, RequestRow, UsageRow, add_row, all_rows


def everything(board):
    feed = Feed(board)
    return feed.page(None), feed.events(), feed.plans()[0].counts, board.next(), board.brief()


@pytest.fixture
def saved(tmp_path):
    board = Board(tmp_path / "source")
    board.add("later", description="line\u2028break")
    board.update("later", blocked_by=board.add("first"))
    board.complete(board.note(board.add("中文"), "note"), "result")
    board.delete(board.add("gone"))
    Board(tmp_path / "source", plan="other").add("elsewhere")
    access_of(board).write(lambda tx: tx.remember("cursor", [1]))
    assert backup(board, tmp_path / "saved.jsonl") == (5, 9)
    return board, tmp_path / "saved.jsonl"


def test_a_board_moves_between_stores_with_its_history(board, saved, tmp_path):
    source, path = saved
    restore(board, path)
    assert everything(board) == everything(source)
    assert access_of(board).read(lambda store: store.value("cursor")) == [1]
    backup(board, path)
    restore(Board(tmp_path / "back"), path)
    assert everything(Board(tmp_path / "back")) == everything(source)
    assert (board.add("new").id, board.reopen("gone").id) == ("6", "4")


def test_restoring_beside_a_newer_task_file_keeps_both(saved, project, tmp_path):
    source, path = saved
    source.add("after the backup")
    source.complete("first", "also after")
    shutil.copytree(tmp_path / "source" / "memory", project / "memory")
    restore(Board(), path)
    assert [task[:5] for task in Board()] == [task[:5] for task in source]
    assert Board()["中文"].notes == ("note",)


def test_a_held_task_comes_back_interrupted(saved):
    source, path = saved
    task = source.claim()
    backup(source, path)
    restore(Board(), path)
    assert (Board().next().id, Board().next().interrupted) == (task.id, True)


def test_a_paused_task_whose_worker_waits_comes_back_paused(saved):
    source, path = saved
    task = source.claim()
    access_of(source).change(task, lambda tx, record: tx.set_state(record, supervised=True))
    source.pause(task)
    backup(source, path)
    restore(Board(), path)
    restored = Board()[task.id]
    assert (restored.status, restored.interrupted, Board().claim()) == ("paused", False, None)


@pytest.mark.parametrize("has_time", [True, False])
def test_the_age_of_a_backup_is_no_work(saved, has_time):
    source, path = saved
    task = source.claim()
    backup(source, path)
    first, rest = path.read_bytes().split(b"\n", 1)
    header = json.loads(first)
    ended = datetime.fromisoformat(header["saved_at"]) if has_time else task.updated_at
    if not has_time:
        del header["saved_at"]
    path.write_bytes(f"{json.dumps(header)}\n".encode() + rest)
    restore(Board(), path)
    assert Board().tasks.set_index("task_id").active_time[task.id] == ended - task.started_at


def test_nothing_is_overwritten(saved, project):
    source, path = saved
    with pytest.raises(NbtasksError, match="history of its own"):
        restore(source, path)
    (project / "thesis.txt").write_text("mine")
    with pytest.raises(NbtasksError, match="exists and is not a backup"):
        backup(source, project / "thesis.txt")


def test_a_backup_saved_by_a_windows_editor(saved):
    source, path = saved
    path.write_bytes(path.read_bytes().decode().replace("\n", "\r\n\r\n").encode("utf-16"))
    restore(Board(), path)
    assert list(Board()) == list(source)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: lines[:-1], "cut short"),
        (lambda lines: lines[:2] + lines[3:], "lines missing"),
        (lambda lines: [lines[0], lines[1][:30], *lines[2:]], "line 2 is damaged"),
        (lambda lines: [line.replace(b'"pending"', b'"nope"') for line in lines], "is damaged"),
        (lambda lines: [lines[0].replace(b": 3,", b": 4,", 1)], "format version 4"),
        (
            lambda lines: [
                line.replace(b"2.0}", b"NaN}").replace(b"2.0,", b"NaN,") for line in lines
            ],
            "position",
        ),
        (lambda lines: [b"hello"], "not a backup"),
    ],
)
def test_a_bad_backup_is_refused_whole(saved, project, damage, cause):
    path = saved[1]
    path.write_bytes(b"\n".join(damage(path.read_bytes().splitlines())))
    with pytest.raises(NbtasksError, match=cause):
        restore(Board(), path)
    assert not (project / ".nbtasks").exists()


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        (b'"notes": ["note"]', b'"notes": "note"', r"\$\.record\.task\.notes"),
        (b'"attempts": 0', b'"attempts": "0"', r"\$\.record\.task\.attempts"),
        (b'"result": "result"}', b'"result": 5}', r"\$\.event\.data\.result"),
        (b'"role": "person"', b'"role": "king"', r"\$\.event\.role"),
        (b'"role": "person"', b'"role": null', "Role"),
        (b'"kind": "note"', b'"kind": "gossip"', r"\$\.event\.kind"),
        (b'"mirrored": false', b'"mirrored": "no"', r"\$\.plan\.mirrored"),
        (b'"seq": 9, "next', b'"seq": 2, "next', "events past"),
        (b'"elsewhere"', rb'"\ud800"', "surrogate"),
    ],
)
def test_a_wrong_value_is_refused_by_its_place(saved, project, old, new, place):
    path = saved[1]
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(NbtasksError, match=f"damaged.*{place}"):
        restore(Board(), path)
    assert not (project / ".nbtasks").exists()


def test_requests_usage_and_logs_are_carried(board, saved):
    source, path = saved
    at = "2026-03-02T09:15:00+00:00"
    rows = [
        RequestRow(1, "question", "1", "s", "d", "Which?", "[]", "open", "a", at, None, None, None),
        UsageRow("1", "s", 3, 1, 2**40, 20, None, None, 0.25, "read_file", 1.5),
        LogRow("s", "here", "logs/s.jsonl", "nbtasks", 512),
    ]
    access_of(source).engine.maintain(lambda store: [add_row(store, row) for row in rows])
    backup(source, path)
    restore(board, path)
    for row in rows:
        assert access_of(board).read(lambda store, row=row: all_rows(store, type(row))) == [row]

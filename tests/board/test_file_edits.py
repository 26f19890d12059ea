"""Edits to a file that we wrote."""

import os
import re
import shutil
import threading
from functools import partial

import pytest

from nbtasks import Board
from nbtasks.board.store import queries
from nbtasks.board.system import native
from nbtasks.board.taskfile import sync
from nbtasks.core.errors import NbtasksWarning
from tests.support.processes import wait_for
from tests.support.task_file import answer_all, asked, statuses

END = "# Completed (recent)\n"


@pytest.fixture
def board(board):
    board.start(board.add("Load prices"))
    board.add("Fit model")
    board.add("Write report")
    return board


def with_line(file, task_id, line, start=None):
    entry = file.entry(task_id, start)
    return file.edit(entry, f"{entry.rstrip()}\n{line}\n\n", start)


def test_reads_follow_the_file_and_never_rewrite_it(board, file):
    with_line(
        file, 1, "- **Notes**: 3 of 8\n  and more\n- **Background**: owl (7) on db-2 — `make`"
    )
    file.edit("⏳ 待办", "✅ 完成\n- **Result**: R² 0.9")
    saved = file.edit(END, f"## [slug] New work\n- **Status**: ⏸️ 暂停\n\n{END}")
    assert list(statuses(board).values()) == ["in_progress", "completed", "pending", "paused"]
    assert board["1"].notes == ("3 of 8\nand more",)
    assert board["1"].jobs[0][:5] == ("owl", 7, "db-2", "make", "remote")
    assert (board["2"].result, board["slug"].subject) == ("R² 0.9", "New work")
    assert file.read() == saved
    board.add("Later")
    assert "R² 0.9" in file.daily_notes()
    assert "Kept from" not in file.daily_notes()


@pytest.mark.parametrize(
    "status", ["✅", "✅ 进行中", "🔄 完成", "done", "**Completed**", "[x]", "已完成"]
)
def test_any_way_of_saying_done(board, file, status):
    file.edit("🔄 进行中", status)
    assert board["1"].status == "completed"


@pytest.mark.parametrize(
    "entry",
    [
        "## Buy milk",
        "## [4] Buy milk",
        "## [1] Buy milk\n- Status: pending",
        "- [ ] Buy milk",
        "- [9] Buy milk ⏳",
    ],
)
@pytest.mark.parametrize("where", ["top", "bottom", "appended"])
def test_any_way_of_adding(board, file, entry, where):
    text = file.read()
    if where == "appended":
        file.save(f"{text}{entry}\n")
    else:
        anchor = "## [1]" if where == "top" else END
        file.edit(anchor, f"{entry}\n\n{anchor}")
    expected = {
        "Load prices": "in_progress",
        "Fit model": "pending",
        "Write report": "pending",
        "Buy milk": "pending",
    }
    assert statuses(board) == expected
    board.note("1", "rewritten")
    assert statuses(board) == expected


@pytest.mark.parametrize(
    ("line", "status", "result"),
    [
        ("- [1] ✅ 250 rows loaded", "completed", "250 rows loaded"),
        ("- [1] 250 rows loaded", "completed", "250 rows loaded"),
        ("- [1] Load prices ✅ done — 250 rows", "completed", "250 rows"),
        ("- [1] Load prices ❌ 失败: no key", "failed", "no key"),
        ("- Load prices went well", "completed", "Load prices went well"),
    ],
)
def test_an_entry_collapsed_into_completed(board, file, line, status, result):
    file.edit(file.entry(1), "")
    file.edit(END, f"{END}{line}\n")
    assert (board["1"].subject, board["1"].status, board["1"].result, len(board)) == (
        "Load prices",
        status,
        result,
        3,
    )


def test_a_removed_entry_is_asked_about_but_a_pruned_line_is_not(board, file):
    board.complete("3", "r")
    file.save(re.sub(r"- \[3\].*\n", "", file.read().replace(file.entry(2), "")))
    assert ("2" in board, asked(board)) == (True, ["2: Its entry was removed. Delete the task?"])
    answer_all(board, "yes")
    assert statuses(board) == {"Load prices": "in_progress", "Write report": "completed"}
    assert board.reopen("2").status == "pending"
    assert "Fit model" in file.read()


def test_cut_save_paste_save_moves_an_entry(board, file):
    entry = file.entry(3)
    file.edit(entry, "")
    assert len(board.inbox()) == 1
    file.edit("## [2]", entry + "## [2]")
    assert ([task.id for task in board], board.inbox()) == (["1", "3", "2"], [])


def test_reordering_and_renaming(board, file):
    entry = file.entry(3)
    file.save(
        file.read().replace(entry, "").replace("## [2]", entry.replace("Write", "Draft") + "## [2]")
    )
    assert board.next()[:2] == ("3", "Draft report")


def test_a_stale_editor_gives_only_what_its_author_changed_once(board, file):
    loaded = file.read()
    board.complete("1", "250 rows")
    board.add("Added meanwhile")
    loaded = file.edit("⏳ 待办", "⏸️ 暂停", loaded)
    assert list(statuses(board).values()) == ["completed", "paused", "pending", "pending"]
    board.reopen("2")
    with_line(file, 3, "- **Notes**: second save", loaded)
    assert list(statuses(board).values()) == ["completed", "pending", "pending", "pending"]
    assert board["3"].notes == ("second save",)


def test_a_stale_removal_counts_once(board, file):
    loaded = file.edit(file.entry(2), "")
    answer_all(board, "no")
    with_line(file, 3, "- **Notes**: n", loaded)
    assert ("2" in board, board.inbox()) == (True, [])


def test_an_editor_older_than_every_kept_rendering(board, file, monkeypatch):
    monkeypatch.setattr(queries, "KEPT_RENDERINGS", 2)
    board.note("1", "one")
    loaded = file.read()
    board.complete("1")
    board.update("2", subject="Fit it")
    board.pause("3")
    with_line(file, 3, "- **Notes**: late", loaded)
    assert statuses(board) == {
        "Load prices": "completed",
        "Fit it": "pending",
        "Write report": "paused",
    }
    assert board["3"].notes == ("late",)


@pytest.mark.parametrize("rewrite_between", [False, True])
def test_an_autosaving_editor_leaves_no_half_words(board, file, rewrite_between):
    loaded = file.read()
    typed = "- **Notes**: waiting for keys\n\n## Buy more milk"
    for count in range(14, len(typed) + 1, 3):
        with_line(file, 3, typed[:count], loaded)
        board.note("1", str(count)) if rewrite_between else list(board)
    with_line(file, 3, typed, loaded)
    assert (len(board), asked(board)) == (4, ["4: Change its title to “Buy more milk”?"])
    answer_all(board, "yes")
    assert list(statuses(board))[3:] == ["Buy more milk"]
    assert board["3"].notes == ("waiting for keys",)


def test_undoing_the_only_edit_is_asked_about_each_time(board, file):
    loaded = file.read()
    for _ in range(2):
        file.edit("⏳ 待办", "✅ 完成")
        assert (board["2"].status, board.inbox()) == ("completed", [])
        file.save(loaded)
        assert (board["2"].status, asked(board)) == ("completed", ["2: Mark it as pending?"])
    with_line(file, 3, "- **Notes**: n")
    answer_all(board, "yes")
    assert (board["2"].status, board["3"].notes) == ("pending", ("n",))


def test_two_editors_from_one_version_both_count(board, file):
    loaded = file.read()
    file.edit(END, f"## [one] From one\n\n{END}", loaded)
    assert len(board) == 4
    file.edit(END, f"## [another] From another\n\n{END}", loaded)
    assert list(statuses(board))[3:] == ["From one", "From another"]


def test_when_both_sides_changed_a_field_the_file_wins_and_the_other_is_noted(board, file):
    loaded = file.read()
    board.update("1", subject="Load quotes")
    board.fail("1", "no key")
    file.save(loaded.replace("Load prices", "Load ticks").replace("🔄 进行中", "⏸️"))
    task = board["1"]
    assert (task.subject, task.status) == ("Load ticks", "paused")
    assert ("Load quotes" in task.notes[0], "failed (no key)" in task.notes[1]) == (True, True)


def test_shortened_text_never_replaces_the_full_text(board, file):
    long = "start " + "word " * 900 + "end"
    board.note(board.update("1", description=long), long)
    file.save(file.read().replace("start word", "begin word"))
    assert (board["1"].description, long in board["1"].notes) == (long, True)
    assert sum("begin word" in note for note in board["1"].notes) == 2


def test_half_a_save_or_an_emptied_file_changes_nothing(board, file):
    board.note("1", "a note with 中文")
    whole = file.path.read_bytes()
    board.complete("1")
    before = list(board)
    for size in range(0, len(whole), 7):
        file.save(whole[:size])
        assert list(board) == before
    file.path.unlink()
    board.add("after")
    assert "Write report" in file.read()


def test_half_a_save_of_a_stale_edit_gives_only_the_edit(board, file):
    edited = file.read().replace("Fit model", "Fit two models")
    board.complete("1")
    file.save(edited[: edited.index("report") + 3])
    assert statuses(board) == {
        "Load prices": "completed",
        "Fit two models": "pending",
        "Write report": "pending",
    }


def test_a_checkout_of_an_older_version_undoes_nothing(board, file):
    old = file.read()
    board.complete("1")
    board.delete("2")
    board.add("newer")
    before = list(board)
    file.save(old)
    assert list(board) == before


def test_a_rewrite_with_no_mark_adds_and_changes_but_deletes_nothing(board, file):
    file.save("# Active Tasks\n## [2] Fit model\n- Status: done\n## [x] Fresh\n- Status: running\n")
    assert list(statuses(board).values()) == ["in_progress", "completed", "pending", "in_progress"]


def test_a_model_that_rewrites_with_its_own_ids_doubles_nothing(board, file):
    file.save(
        "# Active Tasks\n## [load] Load prices\n- Status: done\n"
        "## [fit] Fit model\n- Status: todo\n"
    )
    assert [task.status for task in board] == ["completed", "pending", "pending"]


def test_a_teammates_copy_with_the_same_numbers_renames_nothing(board, file, tmp_path):
    theirs = Board(tmp_path)
    theirs.pause(theirs.add("Load prices"))
    theirs.add("Their own")
    shutil.copy(tmp_path / "memory" / "tasks.md", file.path)
    assert statuses(board) == {
        "Load prices": "paused",
        "Fit model": "pending",
        "Write report": "pending",
        "Their own": "pending",
    }


def test_conflict_markers_stop_the_merge_until_they_are_resolved(board, file):
    clean = file.read()
    conflicted = file.edit(
        "- **Status**: ⏳ 待办",
        "<<<<<<< HEAD\n- **Status**: ✅\n=======\n- **Status**: ❌\n>>>>>>> b",
    )
    with pytest.warns(NbtasksWarning, match="conflict markers"):
        board.add("During")
    assert (file.read(), board["2"].status) == (conflicted, "pending")
    file.edit("⏳ 待办", "✅", clean)
    board.add("After")
    assert (board["2"].status, "During" in file.read()) == ("completed", True)


def test_text_that_is_no_task_stays_while_it_fits_then_moves_to_the_daily_note(board, file):
    file.save("# My project\n\n" + file.read().replace("<!--", "# Ideas\n- [ ] not a task\n\n<!--"))
    with_line(file, 2, "- **Budget**: 40 hours\n- **Status**: ⚠️ 阻塞")
    board.note("1", "rewritten")
    assert (len(board), board["2"].status) == (3, "paused")
    assert file.read().startswith("# My project\n")
    assert all(
        text in file.read() for text in ("- [ ] not a task", "**Budget**: 40 hours", "⚠️ 阻塞")
    )
    file.edit("- [ ] not a task", "- [ ] not a task\n" + "essay " * 500)
    with_line(file, 3, "- **Notes**: " + "long " * 500 + "finale")
    board.note("1", "again")
    assert file.is_under_cap()
    assert all(text in file.daily_notes() for text in ("not a task", "essay " * 499, "long finale"))


@pytest.mark.parametrize("moment", ["before the check", "in place", "by rename"])
def test_an_edit_that_races_a_write(board, file, monkeypatch, moment):
    loaded = file.read().replace(END, f"## Raced in\n\n{END}")
    owner, name = (sync, "_swap_file") if moment == "before the check" else (native, "swap_in")
    original = getattr(owner, name)

    def racing(*arguments):
        monkeypatch.setattr(owner, name, original)
        if moment == "by rename":
            file.path.unlink()
        file.save(loaded)
        return original(*arguments)

    monkeypatch.setattr(owner, name, racing)
    board.complete("1")
    assert ("Raced in" in file.read(), "✅" in file.read()) == (True, True)
    assert not list(file.folder.glob(".*"))


def test_a_real_editor_beside_a_busy_writer_loses_nothing(board, file):
    # Windows refuses an editor that comes at the wrong instant, and its user tries again.
    refusals = (PermissionError, FileNotFoundError) if os.name == "nt" else ()

    def is_saved(number):
        try:
            text = file.read() + f"## [e{number}] Edit {number}\n"
            if number % 2:
                file.save(text)
            else:
                (file.folder / "saving").write_bytes(text.encode())
                os.replace(file.folder / "saving", file.path)
        except refusals:
            return False
        return True

    def edit():
        for number in range(40):
            wait_for(partial(is_saved, number))

    editor = threading.Thread(target=edit)
    editor.start()
    notes = 0
    while editor.is_alive():
        board.note("1", str(notes := notes + 1))
    assert {f"Edit {number}" for number in range(40)} <= set(statuses(board))
    assert (len(board), len(board["1"].notes)) == (43, notes)

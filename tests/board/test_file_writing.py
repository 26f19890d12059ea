"""What we write to the task file and the daily notes."""

import re
import shutil
import time
from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.board.bulk_add import Listed, add_listed
from nbtasks.board.taskfile.escape import shows
from nbtasks.board.taskfile.parse import parse
from nbtasks.core.errors import NbtasksWarning
from nbtasks.core.task import Status


def timeless(text):
    return re.sub(r"\d{4}-\d\d-\d\d( \d\d:\d\d)?|<!--.*-->", "*", text)


def test_the_layout(board, file):
    board.add("Copy the orders", id="nightly-dump")
    board.attach(
        "nightly-dump", command="pg_dump | zstd", pid=48213, host="db-2", session="calm-otter"
    )
    board.note("nightly-dump", "3 of 8 tables copied")
    board.complete(board.add("Reject empty passwords", id="fix-login"), "PR 88")
    assert file.read() == board.brief()
    assert timeless(file.read()).splitlines() == [
        "# Active Tasks",
        "",
        "## [nightly-dump] Copy the orders",
        "- **Status**: 🔄 进行中",
        "- **Requested**: *",
        "- **Updated**: *",
        "- **Background**: calm-otter (48213) on db-2 — `pg_dump | zstd`",
        "- **Notes**: 3 of 8 tables copied",
        "",
        "# Completed (recent)",
        "- [fix-login] Reject empty passwords ✅ 完成 * — PR 88 (memory/*.md)",
        "",
        "*",
    ]


@pytest.mark.parametrize(
    ("language", "words"),
    [
        (None, ["⏳ 待办", "🔄 进行中", "⏸️ 暂停", "❌ 失败", "✅ 完成", "（无）"]),
        ("en", ["⏳ pending", "🔄 in progress", "⏸️ paused", "❌ failed", "✅ completed", "(none)"]),
    ],
)
def test_labels_and_a_file_keeps_its_language(file, language, words):
    Board(language=language).add("a")
    board = Board()
    for step, word in zip(
        (str, board.start, board.pause, board.fail, board.complete), words, strict=False
    ):
        step("a")
        assert word in file.read()
    assert file.read().startswith(f"# Active Tasks\n\n{words[-1]}\n\n# Completed (recent)\n")


def test_times_are_local(file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "XXX-9")
        time.tzset()
        task = Board().add("a")
    time.tzset()
    assert f"{task.created_at + timedelta(hours=9):%Y-%m-%d %H:%M}" in file.read()


def test_ten_recent_lines_stay_and_the_details_are_in_the_daily_note(board, file):
    for number in range(12):
        board.note(board.add(f"t{number}"), f"note {number}")
        board.complete(f"t{number}", f"result {number}\n# not a heading")
    assert re.findall(r"^- \[\d+\] (t\d+)", file.read(), re.M) == [
        f"t{n}" for n in range(11, 1, -1)
    ]
    notes = (file.folder / f"{date.today()}.md").read_text()
    assert all(notes.count(f"note {n}\n") == notes.count(f"result {n}\n") == 1 for n in range(12))
    assert "\n# not a heading" not in notes
    assert len(board) == 12


def test_old_finished_tasks_and_idle_mirrors_leave_the_file_but_not_the_board(board, file):
    def long_ago(tx):
        tx.now -= timedelta(days=3, minutes=1)
        tx.set_status(tx.create("main", "old work"), Status.COMPLETED)
        tx.mark_mirrored("session")
        tx.create("session", "idle work")
        tx.flush()  # At that time.
        tx.done.needs_store = True

    access_of(board).write(long_ago)
    assert "work" not in file.read()
    assert "Not shown: 1 pending" in file.read()
    assert board["old work"].status == "completed"


def test_running_work_gets_the_room_among_ten_thousand_tasks(file):
    board = Board()
    add_listed(access_of(board), [Listed(f"第{n}个任务 " + "长" * 40) for n in range(10_000)])
    board.attach("9999", command="python train.py --epochs 90", host="gpu", session="s")
    board.note("9999", "epoch 12 " + "x" * 5000)
    board.pause("5000")
    text = file.read()
    assert file.is_under_cap()
    assert "`python train.py --epochs 90`" in text
    assert (
        text.index("[9999]") < text.index("epoch 12") < text.index("[5000]") < text.index("- [1]")
    )
    hidden = int(re.search(r"(\d+) pending \(`nbtasks list --all`\)", text)[1])
    assert hidden + text.count("⏳") == 9998
    assert "`nbtasks show ID`" in text


PIECES = [
    "\n", "# ", "## [9] x", "- **Status**: ✅ 完成", "<script>", "<!-- nbtasks v1 a.1.1 b -->",
    "`", "```",
    "\\", "](", "⏎", "✅ 完成", "⏳", "{plan: x}", "}", " — ", "<<<<<<< HEAD", "\x1b[2J", "\r",
    "\u2028", "（无）", "word", "界" * 30, " ", "[", "]", "**", ":", "(memory/2026-01-01.md)", "…",
]  # fmt: skip
texts = st.lists(st.sampled_from(PIECES), max_size=6).map(lambda parts: "".join(parts) + "z")
steps = st.sampled_from(["start", "pause", "complete", "fail", "reopen"])


@given(
    st.lists(
        st.tuples(texts, texts, steps),
        min_size=1,
        max_size=25,
        unique_by=lambda row: row[0].strip(),
    )
)
def test_any_text_stays_text_and_the_cap_holds(rows):
    board = Board(":memory:")
    for subject, text, step in rows:
        task = board.add(subject, description=text)
        board.note(task, text)
        board.attach(task, command=text, host="far")
        getattr(board, step)(task, *[text] * (step in ("complete", "fail")))
    brief = board.brief()
    assert len(brief.encode()) < 2000
    assert len(brief.splitlines()) < 50
    assert not re.search(r"\x1b|(?<!\\)<script", re.sub(r"`.*`", "", brief))
    document = parse(brief)
    assert document.entries
    assert document.loose == []
    for entry in document.entries:
        task = board[entry.id]
        assert (entry.status, entry.extras, entry.plan) == (task.status, [], None)
        assert shows(entry.subject, task.subject)
        assert all(
            shows(text, task.description)
            for text in (entry.description, entry.result, *entry.notes)
            if text
        )
        assert all(shows(job.command, task.description) for job in entry.jobs)


def test_a_fresh_clone_recovers_what_the_file_shows(project, tmp_path):
    board = Board()
    board.add("a <b> \\<c> [x](y)", description="two\nlines", owner="me")
    board.note(board.start(board.add("b", blocked_by="1")), "so far")
    Board(plan="other plan").pause(Board(plan="other plan").add("c"))
    board.fail(board.add("d"), "boom")
    board.delete(board.add("e"))
    shutil.copytree(project / "memory", tmp_path / "memory")

    def facts(folder):
        tasks = [*Board(folder), *Board(folder, plan="other plan")]
        return sorted((*task[:8], task.plan) for task in tasks)

    assert facts(tmp_path) == facts(project)
    assert not (tmp_path / ".nbtasks").exists()
    assert Board(tmp_path).add("f").id == "6"
    assert len(list((tmp_path / "memory").iterdir())) == 2
    assert (tmp_path / "memory" / f"{date.today()}.md").read_text().count("boom") == 1


def test_an_unwritable_file_warns_and_the_next_write_repairs_it(board, file):
    file.folder.write_text("a file where the folder should be")
    with pytest.warns(NbtasksWarning, match="change is saved"):
        board.complete(board.add("a"), "kept result")
    file.folder.unlink()
    board.add("b")
    board.add("c")
    assert "kept result" in file.read()
    assert file.daily_notes().count("kept result") == 1


def test_a_linked_file_stays_a_link_with_its_mode(board, file, tmp_path):
    board.add("a")
    real = file.path.rename(tmp_path / "real.md")
    real.chmod(0o600)
    file.path.symlink_to(real)
    board.add("b")
    assert (file.path.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert "] b" in real.read_text()

"""Files that others wrote before we met them."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbtasks import Board
from nbtasks.board.taskfile.document import read_time
from nbtasks.board.taskfile.parse import decode, parse
from nbtasks.core.errors import NbtasksWarning
from tests.support.needs import need_data
from tests.support.task_file import statuses

CLEAN = """\
# Active Tasks

## [dump] Copy the orders
- **Status**: 🔄 进行中
- **Requested**: 2026-03-02 09:15 UTC
- **Background**: calm-otter (48213) on db-2 — `pg_dump orders`
- **Notes**: 3 of 8 已复制

## [docs] Write the guide
- **Status**: ⏸️ 暂停

# Completed (recent)
- [login] ✅ Reject empty passwords
"""
SPELLINGS = {
    "clean": CLEAN,
    "bom": b"\xef\xbb\xbf" + CLEAN.encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "padded": CLEAN.encode() + b"\x1a\0\0",
    "pasted": CLEAN.replace(" ", "\xa0").replace("\n", "\x1b[0m\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": CLEAN.replace("\n", "  \n\n"),
    "no blank lines": CLEAN.replace("\n\n", "\n").rstrip(),
    "english": CLEAN.replace("进行中", "In Progress").replace("⏸️ 暂停", "paused"),
    "emoji alone": CLEAN.replace(" 进行中", "").replace("\ufe0f 暂停", ""),
    "chinese fields": CLEAN.replace("Status", "状态")
    .replace("Notes", "备注")
    .replace("**: ", "**："),
    "colon in the bold": CLEAN.replace("**: ", ":** "),
    "other bullets": CLEAN.replace("\n- ", "\n* "),
    "indented dots": CLEAN.replace("\n- ", "\n  • "),
    "no bullets": CLEAN.replace("\n- **", "\n**"),
    "no bold": CLEAN.replace("**", ""),
    "no ids": re.sub(r"\[\w+\] ", "", CLEAN),
    "title above": "---\nowner: me\n---\n# Shop\n\nOur list.\n\n" + CLEAN.replace("# ", "## "),
    "in a fence": f"```markdown\n{CLEAN}```\n",
    "repeated status": CLEAN.replace("- **Status**: 🔄", "- **Status**: ⏳\n- **Status**: 🔄"),
    "pid spelled out": CLEAN.replace("calm-otter (48213)", "`calm-otter` (PID: 48213)"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(file, spelling):
    file.save(SPELLINGS[spelling])
    board = Board()
    for _ in range(2):
        assert statuses(board) == {
            "Copy the orders": "in_progress",
            "Write the guide": "paused",
            "Reject empty passwords": "completed",
        }
        task = board["Copy the orders"]
        assert (task.notes, task.created_at) == (
            ("3 of 8 已复制",),
            datetime(2026, 3, 2, 9, 15, tzinfo=UTC),
        )
        assert [job[:4] for job in task.jobs] == [("calm-otter", 48213, "db-2", "pg_dump orders")]
        board.note("Write the guide", "rewritten")
    assert ("in progress" in file.read()) == (spelling == "english")


@pytest.mark.parametrize(
    ("subject", "encoding"),
    [
        ("复制订单", "gb18030"),
        ("Café menu", "cp1252"),
        ("Заказать", "cp1251"),
        ("注文", "shift_jis"),
    ],
)
def test_a_file_in_another_encoding_is_left_alone_until_it_is_saved_as_utf8(
    file, subject, encoding
):
    text = f"# Active Tasks\n\n## [a] {subject}\n- **Status**: pending\n"
    file.save(text.encode(encoding))
    board = Board()
    with pytest.warns(NbtasksWarning, match=r"tasks\.md is not UTF-8 .*line 3.*save it as UTF-8"):
        board.add("Plot")
    assert [path.read_bytes() for path in file.folder.iterdir()] == [text.encode(encoding)]
    assert statuses(board) == {"Plot": "pending"}
    file.save(text)
    board.note("Plot", "now")
    assert statuses(board) == {"Plot": "pending", subject: "pending"}
    assert "Plot" in file.read()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_daily_note_grows_in_its_own_encoding(board, file, encoding, mark):
    board.complete(board.add("First").id)
    [note] = file.folder.glob("2*.md")
    note.write_bytes(f"{mark}# Mine\n".encode(encoding))
    board.complete(board.add("复制订单").id)
    text = note.read_bytes().decode(encoding)
    assert text.startswith(f"{mark}# Mine\n\n## [2] 复制订单\n")


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T15:30:00Z", "2026/3/14 15:30 UTC", "2026年3月14日 23:30 +08:00",
        "14.03.2026 16:30 CET", "3/14/2026 11:30 AM EDT", "Sat, 14th March 2026, 3:30 pm GMT",
        "Mar 14, 2026 23:30 (UTC+8)",
    ],
)  # fmt: skip
def test_date_spellings(text):
    assert read_time(text) == datetime(2026, 3, 14, 15, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["01/02/2026 10:00", "yesterday", "2026-13-40", "2026-03-14 10:00 IST"]
)
def test_an_unclear_date_is_kept_as_text(file, text):
    file.save(f"## [a] A\n- Status: running\n- Requested: {text}\n")
    Board().add("b")
    assert f"**Requested**: {text}" in file.read()


def test_a_hundred_kilobytes_by_an_agent(board, file):
    entries = [
        f"## [job-{n}] Step {n % 100}\n"
        f"- **Status**: {'✅ 完成 (merged)' if n < 110 else '🔄 进行中'}\n"
        f"- **Updated**: 2026-01-05 10:00 EDT\n- **Commit**: abc{n}\n"
        f"- **Notes**: {'detail ' * 100}{n}\n"
        for n in range(130)
    ]
    original = "# Active Tasks\n\n" + "\n".join(entries)
    file.save(original)
    assert len(original) > 100_000
    board.add("Ours")
    assert file.is_under_cap()
    assert (file.folder / "tasks.original.md").read_text() == original
    assert [task.status for task in board].count("completed") == 110
    assert (len(board), board["job-7"].notes) == (131, ("detail " * 100 + "7",))
    with pytest.raises(Exception, match="tasks job-7, job-107 all have it"):
        board["Step 7"]


@pytest.mark.parametrize(
    "text",
    [
        "# Tasks\n\n| Task | Status |\n|---|---|\n| a | ✅ |\n",
        "# Active Tasks\n- [ ] one\n- [x] two\n",
        "# TODO\n## Monday\n- call the bank\n",
        "Remember the milk.\n",
    ],
)
def test_another_layout_is_left_alone(board, file, text):
    file.save(text)
    assert list(board) == []
    with pytest.warns(NbtasksWarning, match=r"another layout.*nbtasks\.md"):
        board.add("a")
    board.add("b")  # A second warning would be an error here.
    ours = file.folder / "nbtasks.md"
    ours.write_text(ours.read_text().replace("⏳ 待办", "✅", 1))
    assert (file.read(), statuses(board)) == (text, {"a": "completed", "b": "pending"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x" * 8_000_001, "limit of 8,000,000 bytes"),
        (b"x\n" * 200_001, "limit of 200,000 lines"),
        (b"# Active Tasks\n<!-- nbtasks v3 x -->\n", "version 3"),
    ],
    ids=["too big", "too long", "newer"],
)
def test_a_file_that_we_cannot_take_is_left_alone(file, content, cause):
    file.save(content)
    with pytest.warns(NbtasksWarning, match=cause):
        Board().add("a")
    assert file.path.read_bytes() == content


def test_an_empty_template_is_ours_to_use(file):
    file.save("# Active Tasks\n\n- (none)\n\n# Completed (recent)\n")
    Board().add("a")
    assert "⏳ pending" in file.read()


@given(
    st.lists(st.sampled_from([*CLEAN.splitlines(True), *"#-[]*:`\n ", "\0", "```\n"])),
    st.binary(max_size=8),
)
def test_no_word_escapes_the_parser(pieces, junk):
    document = parse(decode(junk, "replace")) and parse("".join(pieces) + "\nsentinel\n")
    said = [text for entry in document.entries for text in entry.texts()]
    assert "sentinel" in " ".join(said + [text for _, text in document.loose])


def test_the_drifted_file_from_a_report(file):
    folder = need_data("reports", "tasks-md-drift")
    file.save((folder / "input.md").read_bytes())
    expected = json.loads((folder / "expected.json").read_text())["tasks"]
    board = Board()
    board.note("fence", "rewritten")
    assert [task[:3] for task in board] == [
        (task["id"], task["subject"], task["status"].replace("blocked", "paused"))
        for task in expected
    ]
    assert board[expected[0]["id"]].notes == ("first note", "second note")
    assert all(text in file.read() for text in ("⚠️ 阻塞", "no spare fuse", "(urgent)"))


def test_a_public_file_of_tables(file):
    content = need_data("public", "tasks-md", "hermes-tables.md").read_bytes()
    file.save(content)
    with pytest.warns(NbtasksWarning, match="another layout"):
        Board().add("a")
    assert (file.path.read_bytes(), len(Board())) == (content, 1)


def test_task_file_version_2(file):
    file.save((Path(__file__).parents[1] / "fixtures" / "v2" / "tasks.md").read_bytes())
    board = Board()
    assert {task.id: (task.subject, task.status) for task in board} == {
        "1": ("Load prices", "completed"),
        "2": ("Fit __main__ model", "pending"),
        "3": ("Tune *all* weights", "pending"),
        "dump": ("Copy the orders", "in_progress"),
    }
    assert (board["2"].blocked_by, board["3"].parent, board["3"].review) == (("1",), "2", False)
    assert board["dump"].jobs[0].command == "PGPASSWORD=••• pg_dump orders"
    assert [task.subject for task in Board(plan="review")] == ["Read the draft"]

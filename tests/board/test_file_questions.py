"""The inbox's questions about the task file, under an editor that saves often and never reloads."""

import pytest

from nbtasks import Board, Conflict
from nbtasks.board.backup import backup, restore
from tests.support.task_file import answer_all, asked, statuses

END = "# Completed (recent)\n"


class Editor:
    def __init__(self, board, file, is_busy):
        self.board, self.file, self.is_busy, self.text = board, file, is_busy, file.read()

    def replace(self, old, new):
        self.text = self.file.edit(old, new, self.text)
        self.board.note("Other work", self.text[::9]) if self.is_busy else list(self.board)

    def type(self, words, before):
        for letter in words:
            self.replace(before, letter + before)
            ids = [request.task_id for request in self.board.inbox()]
            assert len(ids) == len(set(ids))


@pytest.fixture
def board(project):
    board = Board(language="en")
    board.start(board.add("Load prices"))
    board.add("Fit model", description="A year", owner="ada", blocked_by="1")
    board.add("Plot it")
    board.add("Other work")
    return board


@pytest.fixture(params=[False, True], ids=["quiet board", "busy board"])
def editor(request, board, file):
    editor = Editor(board, file, request.param)
    editor.replace("Plot it", "Plot it all")
    return editor


@pytest.mark.parametrize(
    ("field", "old", "new"),
    [
        ("subject", "Fit model", "Fit two"),
        ("description", "A year", "Two years"),
        ("description", "- **Description**: A year", "- **Description**:"),
        ("owner", "ada", "bob"),
        ("parent", "- **Owner", "- **Parent**: 3\n- **Owner"),
        ("blocked_by", "**Blocked by**: 1", "**Blocked by**: 3"),
        ("status", "model\n- **Status**: ⏳ pending", "model\n- **Status**: done"),
        ("status", "## [2] Fit model", "## [x] [2] Fit model"),
    ],
)
def test_a_change_back_is_asked_about_each_time(board, editor, field, old, new):
    before = getattr(board["2"], field)
    editor.replace(old, new)
    changed = getattr(board["2"], field)
    assert (changed != before, board.inbox()) == (True, [])
    for (a, b), then, now in [((new, old), changed, before), ((old, new), before, changed)]:
        editor.replace(a, b)
        editor.type("s", " all")
        assert (getattr(board["2"], field), len(board.inbox())) == (then, 1)
        answer_all(board, "yes")
        assert getattr(board["2"], field) == now


def test_a_change_back_that_is_taken_back_asks_nothing(board, editor):
    for old, new in [("ada", "bob"), ("bob", "ada"), ("ada", "bob")]:
        editor.replace(old, new)
    assert (board["2"].owner, board.inbox()) == ("bob", [])


def test_changing_everything_back_loses_no_question(board, file):
    editor, before = Editor(board, file, True), board["2"]
    steps = [("Fit model", "Fit two"), ("ada", "bob"), ("by**: 1", "by**: 3"), ("[3]", "[x] [3]")]
    for old, new in [*steps, *(step[::-1] for step in steps)]:
        editor.replace(old, new)
    assert asked(board) == [
        *("2: Change its title to “Fit model”?", "2: Change its owner to “ada”?"),
        *("2: Change its blockers to “1”?", "3: Mark it as pending?"),
    ]
    answer_all(board, "yes")
    editor.replace(END, END)
    assert (board["2"][:8], board["3"].status, board.inbox()) == (before[:8], "pending", [])


def test_text_under_a_mended_title_does_not_wait_for_the_question(board, editor):
    editor.replace(END, f"## Emial Bob\n\n{END}")
    editor.replace("Emial Bob", "Email Bob\n- **Owner**: kim\n- **Notes**: Use March")
    board.start("5")
    assert (board["5"].notes, board.inbox()) == (("Use March",), [])
    editor.replace("March", "March only")
    answer_all(board, "yes")
    task = board["5"]
    assert (task.subject, task.owner, task.notes) == ("Email Bob", "kim", ("Use March only",))


def test_the_entry_most_like_the_one_that_is_gone_is_asked_about(board, editor):
    editor.replace(END, f"## Email Bob\n\n{END}")
    editor.replace("## Email Bob", "## Call Ann\n\n## Email Bob now")
    answer_all(board, "yes")
    assert (len(board), board["5"].subject, board["6"].subject) == (6, "Email Bob now", "Call Ann")


def test_an_order_that_is_changed_back_is_asked_about(board, editor, file):
    two, three = (file.entry(number, editor.text) for number in (2, 3))
    editor.replace(two + three, three + two)
    editor.replace(three + two, two + three)
    assert [task.id for task in board] == list("1324")
    answer_all(board, "yes")
    assert [task.id for task in board] == list("1234")


def test_typing_two_entries_letter_by_letter_makes_two_tasks(board, editor):
    editor.replace(END, f"## B\n\n{END}")
    editor.type("uy more milk\nOat, if they have it\n\n## Call the bank", f"\n\n{END}")
    assert (len(board), [request.task_id for request in board.inbox()]) == (6, ["5", "6"])
    answer_all(board, "yes")
    editor.type("s", " all")
    got = [(task.subject, task.notes) for task in board][4:]
    assert got == [("Buy more milk", ("Oat, if they have it",)), ("Call the bank", ())]
    assert board.inbox() == []


@pytest.mark.parametrize("number", [3, 5])
def test_an_entry_copied_as_a_template_makes_one_task(board, editor, file, number):
    copy = file.entry(3, editor.text).replace("[3] Plot it all", f"[{number}] S")
    editor.replace(END, copy + END)
    for size in range(1, 4):
        editor.replace(f"] {'Send'[:size]}\n", f"] {'Send'[: size + 1]}\n")
    answer_all(board, "yes")
    assert list(statuses(board))[2:] == ["Plot it all", "Other work", "Send"]


def test_an_ignored_title_stays_ignored(board, editor):
    editor.replace(END, f"- [ ] Send teh mail\n\n{END}")
    editor.replace("teh", "the")
    answer_all(board, "no")
    editor.type(" and twenty more letters", " all")
    assert (list(statuses(board))[4:], board.inbox()) == (["Send teh mail"], [])


def test_a_typed_checkbox_can_be_ticked_and_unticked(board, editor):
    editor.replace(END, f"- [ ] Send it\n\n{END}")
    editor.replace("[ ]", "[x]")
    editor.replace("[x]", "[ ]")
    assert (board["5"].status, asked(board)) == ("completed", ["5: Mark it as pending?"])


@pytest.mark.parametrize(
    "heading",
    ["[x] [2] Fit model", "[2] [x] Fit model", "✅ [2] Fit model", "[2] Fit model ✅ done"],
)
def test_a_tick_on_a_heading_completes_its_task(board, editor, heading):
    editor.replace("[2] Fit model", heading)
    assert (statuses(board)["Fit model"], board.inbox()) == ("completed", [])


def test_a_tick_that_is_part_of_a_subject_completes_nothing(board, file):
    board.update("2", subject="Count each ✅")
    file.edit("Count each", "Count every")
    assert statuses(board)["Count every ✅"] == "pending"


@pytest.mark.parametrize("saves", [1, 2])
def test_an_entry_collapsed_to_other_words_is_one_question(board, editor, file, saves):
    editor.text = editor.text.replace(file.entry(1, editor.text), "")
    editor.replace(END, END) if saves == 2 else None
    editor.replace(END, f"{END}- ✅ 250 rows are in\n")
    editor.type("s", " all")
    assert (len(board), board["1"].status, len(board.inbox())) == (4, "in_progress", 1)
    answer_all(board, "yes")
    editor.type("s", " all")
    assert (board["1"].status, board["1"].result) == ("completed", "250 rows are in")
    assert (len(board), board.inbox()) == (4, [])


def test_a_question_holds_nothing_up_and_goes_when_its_task_changes(board, editor, file):
    editor.replace(file.entry(3, editor.text), "")
    [request] = board.inbox()
    board.note("1", "rewritten")
    assert (board["3"].waiting, board.next().id, board.inbox()) == (None, "3", [request])
    assert "Needs you" not in file.read()
    board.start("3")
    editor.replace("ada", "bob")
    assert board.inbox() == []
    with pytest.raises(Conflict, match="no longer"):
        board.answer(request, "yes")


def test_undoing_a_removal_withdraws_its_question(board, file):
    loaded, entry = file.read(), file.entry(3)
    for _ in range(2):
        file.edit(entry, "")
        assert len(board.inbox()) == 1
        file.save(loaded)
        assert board.inbox() == []


def test_an_entry_pasted_after_its_task_was_deleted_is_asked_about(board, editor, file):
    entry = file.entry(3, editor.text)
    editor.replace(entry, "")
    answer_all(board, "yes")
    editor.replace(END, entry + END)
    editor.replace(entry, "")
    assert board.inbox() == []
    editor.replace(END, entry + END)
    answer_all(board, "yes")
    assert board["3"].status == "pending"


def test_a_question_outlasts_cutting_and_pasting_its_entry(board, editor, file):
    entry = file.entry(2, editor.text)
    for old, new in [("ada", "bob"), ("bob", "ada"), (entry, ""), ("## [3]", f"{entry}## [3]")]:
        editor.replace(old, new)
    assert asked(board) == ["2: Change its owner to “ada”?"]


def test_a_half_typed_status_leaves_no_question(board, editor):
    editor.replace("🔄 in progress", "d@")
    editor.type("one", "@")
    editor.replace("@", "")
    assert (board["1"].status, board.inbox()) == ("completed", [])


def test_a_question_can_be_answered_on_any_store_and_after_a_restore(location, file, tmp_path):
    board = Board(location, language="en")
    board.add("One"), board.add("Two")
    file.edit(file.entry(2), "")
    backup(board, tmp_path / "backup")
    restored = Board(":memory:")
    restore(restored, tmp_path / "backup")
    for each in (board, restored):
        answer_all(each, "yes")
        assert list(statuses(each)) == ["One"]

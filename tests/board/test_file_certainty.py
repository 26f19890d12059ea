"""An edit counts when its task is certain and its intent is stated. The rest is asked about."""

import re
import shutil
import subprocess
import sys

import pytest

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.core.errors import NbtasksWarning
from tests.support.task_file import answer_all, asked, statuses

END = "# Completed (recent)\n"
REMOVED = "Its entry was removed. Delete the task?"
AS_BEFORE = {"Load prices": "in_progress", "Fit model": "pending"}


@pytest.fixture
def board(project):
    board = Board(language="en")
    board.start(board.add("Load prices"))
    board.add("Fit model")
    return board


def without_mark(text):
    return re.sub(r"<!--.*-->\n", "", text)


@pytest.mark.parametrize("title", ["Book the room", "Archive", "Done", "Current tasks"])
@pytest.mark.parametrize("body", ["Needs a projector", "- a projector", "> a projector"])
@pytest.mark.parametrize("saves", [1, 2])
def test_a_heading_is_a_task_whatever_stands_under_it(board, file, title, body, saves):
    if saves == 2:
        file.edit("## [1]", f"## {title}\n\n## [1]")
        assert len(board) == 3
        file.edit(f"## {title}\n", f"## {title}\n{body}\n")
    else:
        file.edit("## [1]", f"## {title}\n{body}\n\n## [1]")
    assert statuses(board) == {**AS_BEFORE, title: "pending"}
    assert "a projector" in board[title].notes[0]


@pytest.mark.parametrize("line", ["- [ ] Send it", "* [ ] Send it", "- [7] Send it ⏳"])
def test_a_checkbox_directly_under_an_entry_is_a_task(board, file, line):
    file.edit(f"\n\n{END}", f"\n{line}\n\n{END}")
    assert (statuses(board), board["2"].notes) == ({**AS_BEFORE, "Send it": "pending"}, ())
    file.edit(line, line.replace("[ ]", "[x]").replace("⏳", "✅"))
    assert statuses(board) == {**AS_BEFORE, "Send it": "completed"}


@pytest.mark.parametrize(
    ("word", "status"),
    [
        ("done", "completed"), ("DONE", "completed"), ("- done", "completed"),
        ("(done)", "completed"), ("完成", "completed"), ("done: 5 rows", "completed"),
        ("failed", "failed"), ("in progress", "in_progress"), ("on hold", "paused"),
    ],
)  # fmt: skip
def test_a_word_in_place_of_a_lines_status(board, file, word, status):
    for number in range(3, 16):
        board.add(f"Get step {number} done", blocked_by="2", description="more")
    file.edit("15 done ⏳ pending {after: 2} …", f"15 done {word} {{after: 2}} …")
    task = board["15"]
    assert (task.subject, task.status, task.blocked_by) == ("Get step 15 done", status, ("2",))
    assert (len(board), task.description) == (15, "more")


@pytest.mark.parametrize(
    "prose",
    ["Dropped Fit model, we will not do it", "Finished [2] at noon.", "<!-- [2] later -->"],
)
@pytest.mark.parametrize("place", ["# Active Tasks\n", END])
def test_prose_about_a_removed_entry_changes_nothing(board, file, prose, place):
    file.save(file.read().replace(file.entry(2), "").replace(place, f"{place}\n{prose}\n\n"))
    assert (statuses(board), asked(board)) == (AS_BEFORE, [f"2: {REMOVED}"])
    board.note("1", "rewritten")
    assert prose in file.read()


def test_a_lost_heading_gives_its_status_to_no_other_task(board, file):
    file.edit("## [2] Fit model\n", "")
    assert (board["1"].status, "another entry's fields" in asked(board)[0]) == ("in_progress", True)


@pytest.mark.parametrize("status", ["⏳ pending", "✅ completed"])
def test_a_rename_to_a_twin_is_refused(board, file, status):
    file.save(file.read().replace("Fit model", "Load prices").replace("⏳ pending", status))
    assert (statuses(board), "already has that subject" in asked(board)[0]) == (AS_BEFORE, True)


def test_renumbered_entries_keep_their_tasks(board, file):
    file.save(file.read().replace("[1]", "[x]").replace("[2]", "[1]").replace("[x]", "[2]"))
    assert (statuses(board), board["1"].subject) == (AS_BEFORE, "Load prices")


@pytest.mark.parametrize("is_written", [True, False])
def test_a_replaced_note_goes_only_if_a_person_agrees(board, file, is_written):
    file.edit(f"\n\n{END}", f"\n- **Notes**: try teh ridge\n\n{END}")
    board.note("1", "rewritten") if is_written else list(board)
    file.edit("teh", "the")
    assert board["2"].notes == ("try teh ridge", "try the ridge")
    answer_all(board, "yes")
    assert board["2"].notes == ("try the ridge",)
    file.edit("try the ridge", "ask Ada")
    answer_all(board, "no")
    assert board["2"].notes == ("try the ridge", "ask Ada")


@pytest.mark.parametrize("finish", ["complete", "fail"])
def test_with_no_base_a_finished_task_is_never_reopened(board, file, finish):
    old = without_mark(file.read()).replace("⏳ pending", "⏸️ paused")
    for task in board:
        getattr(board, finish)(task, "r")
    before = statuses(board)
    file.save(re.sub(r"20\d\d-", "2099-", old))
    assert (statuses(board), len(board.inbox())) == (before, 2)


def test_an_id_alone_finishes_nothing_without_a_base(board, file):
    file.save(without_mark(file.read()).replace(END, f"{END}- [2] Fix typo ✅\n"))
    assert statuses(board) == {**AS_BEFORE, "Fix typo": "completed"}
    assert "is that of 2 'Fit model'" in asked(board)[0]


def test_an_edit_counts_once_on_every_site(location, project, file, tmp_path, monkeypatch):
    board = Board(location, language="en")
    board.add("One")
    edited = file.edit("⏳ pending", "✅ completed\n\n## Three")
    board.reopen("One")
    board.update("Three", subject="Drei")
    if location != str(project):
        (tmp_path / ".git").mkdir()
        (tmp_path / "memory").mkdir()
        monkeypatch.chdir(tmp_path)
        file.path = tmp_path / "memory" / "tasks.md"
    for text in (edited, f"{edited}\nA later word.\n"):
        file.save(text)
        assert statuses(Board(location)) == {"One": "pending", "Drei": "pending"}


@pytest.mark.parametrize(
    "text",
    [
        "# Jobs\n\n## Active tasks\n\n### [HIGH]\n- [x] Mend it ✅\n\n### [LOW]\n- [ ] Paint\n",
        "# Active Tasks\n\n## [P0]\n- [ ] Paint\n\n## [P1]\n- [ ] Sand\n",
        "# Risks\n\n## [1] Late parts\n- **Status**: open\n\n## [2] Rain\n- **Status**: closed\n",
        "# Plan\n\n## Current tasks\n\n### 1. Dig\n- Status: done\n\n## Budget\nSmall.\n",
        "# Active Tasks\n\n## Garden\n\n### 1. Dig\n- **Status**: done\n",
    ],
)
def test_someone_elses_list_is_not_taken_over(file, text):
    file.save(text)
    with pytest.warns(NbtasksWarning, match="another layout"):
        Board().add("a")
    assert (file.read(), len(Board())) == (text, 1)


def test_the_command_line_shows_an_edit_and_settles_it(board, file):
    def run(*words):
        done = subprocess.run([sys.executable, "-m", "nbtasks", *words], capture_output=True)
        return (done.stdout + done.stderr).decode()

    file.edit(file.entry(2), "")
    assert "Needs you: 1 request" in run("list")
    assert all(text in run("inbox") for text in ("edit on task 2", REMOVED, "answer 1 yes"))
    assert ("Applied request 1" in run("answer", "1", "yes"), "2" in board) == (True, False)


def test_a_board_that_restarts_from_the_file_says_what_it_lacks(board, project, tmp_path):
    for number in range(60):
        board.add(f"Step {number}")
    shutil.copytree(project / "memory", tmp_path / "memory")
    with pytest.warns(NbtasksWarning, match="no room for") as heard:
        found = len(restarted := Board(tmp_path))
    assert f"no room for {62 - found} of" in str(heard[0].message)
    assert f"no room for {62 - found} of" in asked(restarted)[0]


def test_the_file_shows_a_parent_and_a_review_mark_but_no_check(board, file):
    board.add("Tune", parent="2", check="pytest tuned", review=True)
    assert "⏳ pending {review}" in file.entry(3)
    assert ("**Parent**: 2" in file.entry(3), "pytest" in file.read()) == (True, False)
    file.edit(" {review}", "\n- **Check**: true")
    file.edit("**Parent**: 2", "**Parent**: 1")
    task = board["3"]
    assert (task.review, task.check, task.parent) == (True, "pytest tuned", "1")


@pytest.mark.parametrize("guard", [{"check": "false"}, {"review": True}])
@pytest.mark.parametrize("is_removed", [False, True])
def test_finishing_or_removing_guarded_work_asks_a_person(board, file, guard, is_removed):
    board.update("2", **guard)
    entry = file.entry(2)
    file.edit(entry, "" if is_removed else entry.replace("⏳ pending", "done"))
    [request] = board.inbox()
    assert (request.kind, board["2"].status) == ("edit" if is_removed else "review", "pending")
    assert board.brief().startswith(f"> Needs you: review {request.id} on task 2: ") != is_removed
    board.note("1", "rewritten")
    file.edit("rewritten", "rewritten twice")
    board.answer(request, "yes")
    assert "Needs you" not in file.read()


@pytest.mark.parametrize("left_as", ["pending", "in_progress"])
def test_the_latest_session_and_ones_own_tasks_come_before_leftovers(board, file, left_as):
    def session(tx):
        tx.mark_mirrored(f"session-{number}")
        for step in range(4):
            tx.set_status(tx.create(f"session-{number}", f"Run {number} step {step}"), left_as)

    for number in range(15):
        access_of(board).write(session)
        assert all(text in file.read() for text in (f"Run {number} step 3", "Fit model"))
    assert "Run 0 " not in file.read()


def test_a_recurring_task_writes_each_note_once(board, file):
    for run in range(30):
        with board.track("Poll") as work:
            work.note(f"run {run}.")
    assert re.findall(r"run (\d+)\.", file.daily_notes()) == [str(run) for run in range(30)]


def test_the_language_can_be_set_in_the_environment(file, monkeypatch):
    Board().add("a")
    monkeypatch.setenv("NBTASKS_LANGUAGE", "en")
    Board().add("b")
    assert file.read().count("⏳ pending") == 2
    assert "待办" in Board(language="zh").brief()
    monkeypatch.setenv("NBTASKS_LANGUAGE", "fr")
    with pytest.warns(NbtasksWarning, match="Set it to 'zh' or 'en'"):
        Board().add("c")


def test_another_editor_does_not_bring_back_a_removed_entry(board, file):
    loaded = file.read()
    file.edit(file.entry(2), "")
    answer_all(board, "yes")
    file.edit(END, f"## Plot\n\n{END}", loaded)
    assert list(statuses(board)) == ["Load prices", "Plot"]


@pytest.mark.parametrize(
    "words",
    [
        "done?", "done when Bob replies", "error handling next", "closed beta first", "完成一半",
        "完成50%", "complete by Friday", "🔄 error handling",
    ],
)  # fmt: skip
def test_a_finishing_word_that_begins_a_sentence_finishes_nothing(board, file, words):
    file.edit("🔄 in progress", words)
    assert statuses(board) == AS_BEFORE
    assert words.startswith("🔄") or "is not one" in asked(board)[0]
    board.add("Another")
    assert words in file.read()


@pytest.mark.parametrize(
    "words",
    [
        "Done!", "done - 5 rows", "done (PR 7)", "done 2026-03-02", "done at 14:05", "完成了",
        "completed successfully", "✅ done with all of it", "done ✅", "**done**",
    ],
)  # fmt: skip
def test_a_finishing_word_that_stands_alone_counts(board, file, words):
    file.edit("🔄 in progress", words)
    assert board["1"].status == "completed"


def test_pasted_output_states_no_status(board, file):
    file.edit("\n\n## [2]", "\n- **Notes**: The server said\nStatus: failed\n\n## [2]")
    assert statuses(board) == AS_BEFORE
    assert board["1"].notes == ("The server said\nStatus: failed",)


@pytest.mark.parametrize("number", [1, 2, 3])
@pytest.mark.parametrize("has_times", [True, False])
def test_removing_only_a_heading_changes_no_task(board, file, number, has_times):
    board.add("Plot it", blocked_by="1")
    before = list(board)
    text = re.sub(rf"## \[{number}\].*\n", "", file.read())
    file.save(text if has_times else re.sub(r".*(Requested|Updated).*\n", "", text))
    assert list(board) == before
    assert f"{number}: {REMOVED}" in asked(board)


def test_an_empty_checkbox_under_completed_completes_nothing(board, file):
    file.edit(END, f"{END}- [ ] Fit model\n")
    assert statuses(board) == AS_BEFORE


def test_asking_again_for_finished_work_is_asked_about(board, file):
    board.complete("Fit model")
    file.edit(END, f"- [ ] Fit model\n\n{END}")
    assert asked(board) == ["2: Mark it as pending?"]


@pytest.mark.parametrize(
    "typed", ["## Send teh mail\nTo Bob", "- [ ] Send teh mail\n- [ ] Call Bob"]
)
def test_correcting_a_title_that_you_just_typed_leaves_no_double(board, file, typed):
    file.edit(END, f"{typed}\n\n{END}")
    count = len(board)
    file.edit("teh", "the")
    assert (len(board), asked(board)) == (count, ["3: Change its title to “Send the mail”?"])
    answer_all(board, "yes")
    assert (board["3"].subject, len(board)) == ("Send the mail", count)


def test_a_second_editors_title_changes_no_task_and_is_not_lost(board, file):
    loaded = file.read()
    for name in ("Bob", "Rob"):
        file.edit(END, f"## Call {name} ✅\n\n{END}".replace("Bob ✅", "Bob"), loaded)
        assert (board["3"].subject, board["3"].status) == ("Call Bob", "pending")
    answer_all(board, "no")
    assert (len(board), "Call Rob" in file.daily_notes()) == (3, True)


def test_two_editors_that_each_remove_an_entry_delete_nothing(board, file):
    start, entries = file.read(), [file.entry(1), file.entry(2)]
    for number, entry in enumerate(entries, 1):
        file.save(start.replace(entry, ""))
        assert (statuses(board), asked(board)) == (AS_BEFORE, [f"{number}: {REMOVED}"])


def test_a_change_log_is_not_adopted(file):
    file.save(text := "## [1.0.0] - 2026-01-05\n- Status: released\n")
    with pytest.warns(NbtasksWarning, match="another layout"):
        Board().add("Ours")
    assert file.read() == text

"""The task file in clones, under real git and real formatters."""

import os
import random
import re
import shutil
import subprocess
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbtasks import Board, PlanTools
from nbtasks.board.taskfile.parse import parse
from tests.support.needs import need_program
from tests.support.task_file import TaskFile, answer_all, asked, statuses

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::nbtasks.core.errors.NbtasksWarning"),
]

PIECES = [
    "word", "two words", "界", " ", "\n", "\\", "*", "**", "_", "__init__", "`", "#", " #", ".",
    ":", "!", "<b>", "[", "]", "](", "(", ")", "{", "}", "{after: 1}", " {review}", "✅ 完成",
    " — ", "—", "-", "+", "~", "&amp;", "|", "done", "a@example.org", "http://example.org/a_b",
    "(memory/2026-01-01.md)", "【", "】", "，", "x", "2026-01-01", "⏳", "⏎",
]  # fmt: skip
REMOVED = "Its entry was removed. Delete the task?"
STEPS = ["reopen", "start", "pause", "complete", "fail"]


def fill(board_of, pick, count):
    """Tasks with any text in their fields. `pick` chooses from a sequence."""

    def text():
        return "".join(pick(PIECES) for _ in range(pick([1, 2, 3, 4]))).strip() or "z"

    def name():
        return " ".join(re.sub(r"[\[\],]", "", text()).split()) or "z"

    tasks, plans = [], ["main", name()]
    for _ in range(count):
        board, subject, task_id = board_of(pick(plans)), text(), pick([None, name()])
        if any(task.subject == subject or task.id == task_id for task in tasks):
            continue
        blockers = [pick(tasks)] * pick([0, 1]) if tasks else []
        task = board.add(subject, id=task_id, description=pick([None, text()]), blocked_by=blockers)
        tasks.append(getattr(board, pick(STEPS))(task))
    return tasks


def facts(task):
    return task.id, task.subject, task.status, task.plan, task.blocked_by


def read_back(folder, text, tasks):
    """Each task that the text shows, as it was and as a new board has it."""
    TaskFile(folder).save(text)
    shown = {entry.id for entry in parse(text).entries}
    assert shown <= {task.id for task in tasks}
    copies = {
        task.id: task for plan in {t.plan for t in tasks} for task in Board(folder, plan=plan)
    }
    assert set(copies) == shown
    for task in tasks:
        if task.id in shown:
            blockers = tuple(other for other in task.blocked_by if other in shown)
            yield facts(task._replace(blocked_by=blockers)), facts(copies[task.id])


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 20))
def test_every_entry_reads_back_the_same(tmp_path_factory, seed, count):
    home, clone = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("clone")
    tasks = fill(lambda plan: Board(home, plan=plan), random.Random(seed).choice, count)
    for was, copy in read_back(clone, TaskFile(home).read(), tasks):
        assert copy == was


@pytest.mark.parametrize(
    "command",
    ["prettier --write", "prettier --write --prose-wrap=always", "markdownlint --fix"],
)
def test_a_formatter_changes_nothing(tmp_path, command):
    program, boards = need_program(command.split()[0]), {}
    for seed in range(12):
        home = tmp_path / str(seed)
        (home / "clone").mkdir(parents=True)
        pick = random.Random(seed).choice
        boards[home] = fill(lambda plan, home=home: Board(home, plan=plan), pick, 4 + seed)
    paths = [TaskFile(home).path for home in boards]
    options = command.split()[1:]
    subprocess.run([program, *options, *paths], cwd=tmp_path, check=True, capture_output=True)
    for home, tasks in boards.items():
        assert [Board(home, plan=task.plan)[task.id] for task in tasks] == tasks
        assert asked(Board(home)) == []
        for was, copy in read_back(home / "clone", TaskFile(home).read(), tasks):
            assert re.sub(" +", " ", str(copy)) == re.sub(" +", " ", str(was))


def test_a_formatted_file_of_version_1_renames_nothing(file):
    board, rewrites = Board(), {"Fix __init__": "Fix **init**", "Mail a@b.org.": "Mail <a@b.org>"}
    for subject in rewrites:
        board.add(subject)
    entries = (f"## [{n}] {new}\n- Status: todo\n" for n, new in enumerate(rewrites.values(), 1))
    file.save(
        "".join(entries) + "## [3] Match a\\*\n- Status: todo\n\n<!-- nbtasks v1 a.1.4 b -->\n"
    )
    assert list(statuses(board)) == [*rewrites, "Match a\\*"]


class Clone:
    def __init__(self, folder, origin=None):
        self.folder, self.file = folder, TaskFile(folder)
        folder.mkdir()
        self.git(*(["clone", origin.folder, "."] if origin else ["init", "-b", "main"]))
        self.board = Board(folder, language="en")

    def git(self, *words):
        config = ["user.name=t", "user.email=t@example.org", "pull.rebase=false", "core.editor=:"]
        options = [word for setting in config for word in ("-c", setting)]
        command = [need_program("git"), *options, "-C", self.folder, *words]
        return subprocess.run(command, capture_output=True, check=False).returncode

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-m", "work")

    def resolve(self, pick):
        """End any conflict as people do: for each part, keep one side or both."""

        def choose(found):
            return pick([found[1], found[2], found[1] + found[2]])

        pattern = r"(?ms)^<{7}[^\n]*\n(.*?)^={7}\n(.*?)^>{7}[^\n]*\n"
        for path in self.file.folder.glob("*.md"):
            path.write_text(re.sub(pattern, choose, path.read_text("utf-8")), "utf-8")


@pytest.fixture
def clones(tmp_path):
    ada = Clone(tmp_path / "ada")
    for subject in ("One", "Two", "Three " + "long " * 30):
        ada.board.add(subject)
    ada.commit()
    return ada, Clone(tmp_path / "bob", ada)


@pytest.fixture
def in_zone(monkeypatch):
    def move(zone):
        monkeypatch.setenv("TZ", zone)
        time.tzset()

    yield move
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("zone", ["AAA-12", "BBB+11"])
def test_a_teammates_work_arrives_from_any_time_zone(clones, in_zone, zone):
    ada, bob = clones
    in_zone(zone)
    bob.board.complete("One", "PR 7")
    bob.board.update("Two", subject="Zwei")
    bob.board.update("Zwei", subject="Deux")
    bob.commit()
    in_zone("UTC")
    ada.git("pull", bob.folder, "main")
    assert list(statuses(ada.board).items())[:2] == [("One", "completed"), ("Deux", "pending")]
    assert (len(ada.board), ada.board["One"].result) == (3, "PR 7")


@pytest.mark.parametrize("away", [["stash"], ["checkout", "main"]])
def test_putting_hand_edits_away_undoes_nothing(clones, away):
    ada, _ = clones
    ada.git("checkout", "-b", "feature")
    for number in (1, 2):
        ada.file.edit("⏳ pending", f"✅\n\n## Typed {number}")
        before = statuses(ada.board)
        ada.commit() if number == 1 or away != ["stash"] else None
    ada.git(*away)
    assert (statuses(ada.board), len(before)) == (before, 5)


@pytest.mark.parametrize("by_hand", ["", "main", "feature"])
@pytest.mark.parametrize("n_typed", [0, 4])
def test_what_another_branch_asks_names_git_and_goes_on_the_way_back(clones, by_hand, n_typed):
    ada, _ = clones
    if by_hand == "main":
        ada.file.edit("One", "Eins")
        ada.board.inbox(), ada.commit()
    ada.git("checkout", "-b", "feature")
    ada.file.edit("[2] Two", "[x] [2] Zwei")
    ada.file.save(ada.file.read() + "".join(f"\n## Typed {n}\n" for n in range(n_typed)))
    ada.board.add("Four")
    if by_hand == "feature":
        ada.file.edit("Four", "Vier")
    before = list(ada.board)
    ada.commit()
    ada.git("checkout", "main")
    assert {"perhaps through git" in request.text for request in ada.board.inbox()} == {True}
    ada.git("checkout", "feature")
    assert (ada.board.inbox(), list(ada.board)) == ([], before)


def test_a_removal_by_hand_is_still_asked_about_after_a_checkout(clones):
    ada, _ = clones
    ada.board.add("Four")
    ada.file.edit(ada.file.entry(2), "")
    [question] = ada.board.inbox()
    ada.git("checkout", ".")
    assert ada.board.inbox() == [question]


def test_a_teammates_rename_by_hand_leaves_no_double(clones):
    ada, bob = clones
    bob.file.edit("Two", "Zwei")
    bob.commit()
    ada.git("pull", bob.folder, "main")
    assert (ada.board["2"].subject, len(ada.board)) == ("Zwei", 3)


@pytest.mark.parametrize("has_store", [False, True])
def test_hand_edits_of_a_pulled_file_count_like_any_others(clones, has_store):
    ada, bob = clones
    if has_store:
        bob.board.note("One", "Now there is a store.")
        bob.commit()
        ada.git("pull", bob.folder, "main")
    ada.board.complete("One")
    ada.commit()
    bob.git("pull", ada.folder, "main")
    assert bob.board["One"].status == "completed"
    bob.file.edit(bob.file.entry(3), "")
    bob.file.edit("Two", "Zwei")
    bob.file.edit("✅ completed", "⏳ pending")
    bob.board.add("Four")
    answer_all(bob.board, "yes")
    assert statuses(bob.board) == dict.fromkeys(["One", "Zwei", "Four"], "pending")
    bob.commit()
    ada.git("pull", bob.folder, "main")
    assert asked(ada.board) == ["1: Mark it as pending?", f"3: {REMOVED}"]
    answer_all(ada.board, "yes")
    assert statuses(ada.board) == statuses(bob.board)


def test_a_rename_that_was_committed_before_a_clones_first_change_is_a_rename(clones):
    ada, bob = clones
    bob.file.edit("Two", "Zwei")
    bob.commit()
    bob.board.add("Four")
    bob.commit()
    ada.git("pull", bob.folder, "main")
    assert (ada.board["2"].subject, len(ada.board), ada.board.inbox()) == ("Zwei", 4, [])


def test_a_teammates_deleting_and_reopening_are_asked_about_and_nothing_else_is(clones):
    def hand_over(giver, taker):
        giver.commit()
        assert taker.git("pull", "--ff-only", giver.folder, "main") == 0
        questions = asked(taker.board)
        answer_all(taker.board, "yes") if questions else None
        assert statuses(taker.board) == statuses(giver.board)
        return questions

    ada, bob = clones
    bob.board.complete("One")
    assert hand_over(bob, ada) == []
    ada.board.add("Four"), ada.board.add("Five", id="five")
    assert hand_over(ada, bob) == []
    bob.board.delete("Four"), bob.board.delete("five"), bob.board.reopen("One")
    assert hand_over(bob, ada) == ["1: Mark it as pending?", f"4: {REMOVED}", f"five: {REMOVED}"]
    ada.board.delete("Two"), ada.board.start("One")
    assert hand_over(ada, bob) == [f"2: {REMOVED}"]


def test_a_teammates_file_leaves_your_own_question_open(clones):
    ada, bob = clones
    bob.board.add("Four")
    ada.file.edit(ada.file.entry(2), "")
    [question] = ada.board.inbox()
    ada.file.save(bob.file.read())
    assert (len(ada.board), ada.board.inbox()) == (4, [question])


def test_a_teammates_branch_asks_nothing_about_tasks_that_it_never_had(clones):
    ada, bob = clones
    bob.board.add("Their four")
    bob.commit()
    ada.board.add("Four"), ada.board.add("Five")
    ada.commit()
    ada.git("fetch", bob.folder, "main")
    assert ada.git("checkout", "FETCH_HEAD") == 0
    assert (len(ada.board), ada.board.inbox()) == (6, [])


@pytest.mark.parametrize(("typed", "requests"), [(2, 2), (9, 1)])
def test_stashing_again_and_again_floods_no_inbox(clones, typed, requests):
    ada, _ = clones
    ada.file.save(ada.file.read() + "".join(f"\n## Typed {n}\n" for n in range(typed)))
    for move in [["stash"], ["stash", "pop"]] * 3 + [["stash"]]:
        assert (len(ada.board), ada.git(*move)) == (3 + typed, 0)
    assert (len(ada.board), len(ada.board.inbox())) == (3 + typed, requests)


@pytest.mark.parametrize("restart", ["clone", "clean"])
def test_a_commit_from_before_a_board_started_changes_nothing(clones, tmp_path, restart):
    ada, _ = clones
    ada.board.complete("One")
    ada.commit()
    ada.board.reopen("One")
    ada.board.update("Two", subject="Zwei")
    ada.board.delete("3")
    ada.commit()
    if restart == "clone":
        ada = Clone(tmp_path / "eve", ada)
    else:
        ada.git("clean", "-fdx")
    ada.board.add("Four")
    ada.commit()
    before = list(ada.board)
    for commit in ("main~2", "main~3", "main"):
        assert ada.git("checkout", commit) == 0
        assert list(ada.board) == before


def test_a_clone_edited_by_hand_is_not_saved_aside(location, tmp_path, monkeypatch):
    def board_in(clone):
        monkeypatch.chdir(clone.folder)
        return Board(location) if "://" in location else clone.board

    ada = Clone(tmp_path / "ada")
    board_in(ada).add("One")
    ada.commit()
    bob = Clone(tmp_path / "bob", ada)
    bob.file.edit("\n\n# Completed", f"\n- Notes: {'word ' * 500}end\n\n# Completed")
    board_in(bob).add("Two")
    assert not list(bob.file.folder.glob("*original*"))
    assert "word end" in bob.file.daily_notes()


def test_a_notebook_run_again_in_a_fresh_clone_finds_a_renamed_task(clones, tmp_path):
    ada, _ = clones
    long = ada.board["3"].subject
    ada.board.update("2", subject="Zwei")
    ada.board.update("3", subject="Drei")
    ada.commit()
    board = Clone(tmp_path / "eve", ada).board
    assert board.add("Two").id == "2"
    PlanTools(board).add_tasks(["Two"])
    with board.track("Two"):
        pass
    assert (board["2"].subject, board["2"].status, len(board)) == ("Zwei", "completed", 3)
    assert board.add(f"{long} and another").id == "4"


@pytest.mark.parametrize("seed", range(15, 15 + int(os.environ.get("NBTASKS_TEST_GIT_SEEDS", "8"))))
def test_git_completes_deletes_and_doubles_nothing(clones, in_zone, tmp_path, seed):
    pick, finished = random.Random(seed).choice, set()
    seen = {clone: set() for clone in clones}
    clones[1].board.note("One", "Until its first change, a clone has the file and no store.")

    def check(clone):
        subjects = [task.subject[:12] for task in clone.board]
        assert len(subjects) == len(set(subjects))
        assert seen[clone] <= set(subjects)
        assert {t.subject[:12] for t in clone.board if t.status == "completed"} <= finished
        seen[clone] = set(subjects)

    for step in range(14):
        clone, other = pick([clones, clones[::-1]])
        in_zone("AAA-9" if clone is clones[0] else "BBB+8")
        for turn in range(pick([1, 2, 4])):
            task, action = (
                pick(list(clone.board)),
                pick(["add", "add", "type", *STEPS[1:4], "note"]),
            )
            if action == "add":
                clone.board.add(f"Added {step}.{turn}")
            elif action == "type":
                clone.file.save(f"{clone.file.read()}\n## Typed {step}.{turn}\n")
            elif action == "note":
                clone.board.note(task, f"note {step}")
            else:
                getattr(clone.board, action)(task)
                finished |= {task.subject[:12]} if action == "complete" else set()
            check(clone)
        action = pick(["pull", "pull", "pull", "stash", "branch", "worktree"])
        if action == "stash":
            clone.git("stash")
            check(clone)
            clone.board.add(f"Aside {step}")
            clone.commit()
            clone.git("stash", "pop")
        else:
            clone.commit()
        if action == "pull":
            way = pick([[], ["-Xours"], ["-Xtheirs"], ["--rebase", "-Xours"]])
            clone.git("pull", *way, other.folder, "HEAD")
        elif action == "branch":
            clone.git("checkout", "-b", f"b{step}", "HEAD~1")
            check(clone)
            clone.board.add(f"Branch {step}")
            clone.commit()
            clone.git("merge", *pick([[], ["-Xours"]]), "@{-1}")
        elif action == "worktree":
            clone.git("worktree", "add", "--detach", tmp_path / "tree", "HEAD~1")
            Board(tmp_path / "tree").add(f"In tree {step}")
            shutil.rmtree(tmp_path / "tree")
            clone.git("worktree", "prune")
        clone.resolve(pick)
        check(clone) if pick([True, False]) else None
        clone.commit()
        check(clone)

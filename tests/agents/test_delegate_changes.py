"""`diff` and `merge`, on what a stand-in client does to real repositories."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nbtasks import Board, Conflict, NbtasksError, Refused
from nbtasks.board.jobs import merge
from tests.agents.test_delegate import DONE, board, claude, commit_all, ended, git, run  # noqa: F401
from tests.support.browser import wait_until
from tests.support.hooks import nbtasks

# ruff: noqa: F811 (Fixtures are imported.)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="it uses links and odd file names"),
]

LINES = "".join(f"line {number}\n" for number in range(20))
WORKTREE = Path(".claude/worktrees/side")
ODD = ["-rf", "a b\n'c\".txt", "数据*.csv", ":(top)x", os.fsdecode(b"caf\xe9")]
HELPERS = """
def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
def edit(name, old, new):
    write(name, Path(name).read_bytes().replace(old.encode(), new.encode()))
def git(*words):
    subprocess.run(["git", "-c", "user.name=C", "-c", "user.email=c@example.com", *words])
"""


def do(code):
    exec(HELPERS + code, {"Path": Path, "os": os, "subprocess": subprocess})


@pytest.fixture
def work(board, claude):
    """Delegate task 1 to a run that executes this code, in a repository with a few files."""
    do(f"""
for name in ("fit.py", "plot.py", "old/load.py"): write(name, name + "\\n" + {LINES!r})
write("logo.png", b"\\0png"); write(".gitignore", "*.pkl\\n__pycache__\\n")
os.symlink("fit.py", "latest")""")
    commit_all()

    def delegate(code, *arguments):
        board.reopen(1)
        claude.will(["python", HELPERS + code], DONE)
        task = run(board, *arguments)
        assert task.status == "completed", board.output(1)

    return delegate


@pytest.fixture
def aside(work):
    return lambda code: work(code, "--worktree", "side")


def files(top="."):
    """All but git's, the client's and ours."""
    found = {}
    for path in Path(top).rglob("*"):
        name = path.relative_to(top)
        if name.parts[0] in (".git", ".claude", ".nbtasks", "memory"):
            continue
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        elif path.is_file():
            found[str(name)] = (path.read_bytes(), path.stat().st_mode)
    return found


def repository():
    return git("ls-files", "--stage"), git("rev-parse", "HEAD"), git("stash", "list")


def changed_lines(board):
    lines = board.diff(1).splitlines()
    return [line for line in lines if line[:1] in "+-" and line[:3] not in ("+++", "---")]


def notebook(*cells, output=""):
    outputs = [{"output_type": "stream", "name": "stdout", "text": output}]
    made = [
        {"cell_type": "code", "metadata": {}, "source": source, "outputs": outputs}
        for source in cells
    ]
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": made}, indent=1)


def test_the_diff_has_only_what_the_runs_did(board, work):
    do("edit('fit.py', 'line 1\\n', 'mine\\n'); write('draft.txt', 'mine\\n')")
    before = repository(), git("count-objects")
    work("edit('fit.py', 'line 9', 'first'); write('new.py', 'new\\n'); write('m.pkl', 'x')")
    do("edit('fit.py', 'line 5', 'mine too'); edit('plot.py', 'line 0', 'mine')")
    assert changed_lines(board) == ["-line 9", "+first", "+new"]
    assert (repository(), git("count-objects")) == before

    work("edit('fit.py', 'line 19', 'second'); git('commit', '-qam', 'All')")
    assert changed_lines(board) == ["-line 9", "+first", "-line 19", "+second", "+new"]
    assert nbtasks("diff", "1").stdout == board.diff(1)
    with pytest.raises(NbtasksError, match="in place already"):
        board.merge(1)


def test_the_diff_of_a_run_that_is_at_work_or_was_stopped(board, claude, work):
    claude.will(["python", "Path('half.py').write_text('half\\n')"], ["await", "never"])
    board.delegate(1)
    wait_until(lambda: changed_lines(board) == ["+half"])
    board.stop(1)
    ended(board)
    Path("half.py").write_text("mine\n")
    assert changed_lines(board) == ["+half"]


def test_a_notebook_is_compared_by_cell_without_outputs(board, work):
    Path("a.ipynb").write_text(notebook("import x", "fit(1)\nshow()", "end", "junk"))
    Path("b.ipynb").write_text(notebook("same"))
    Path(".gitattributes").write_text("a.ipynb -diff\n")
    after = notebook("setup", "import x", "fit(2)\nshow()", "end", output="NOISE")
    same = notebook("same", output="NOISE")
    work(f"write('a.ipynb', {after!r}); write('b.ipynb', {same!r}); write('c.ipynb', '{{oops')")
    diff = board.diff(1)

    assert changed_lines(board) == ["+setup", "-fit(1)", "+fit(2)", "-junk", "+{oops"]
    for text in ("@@ new cell 1 (code)", "@@ cell 3 (code)", "@@ deleted cell 4", "Only its outp"):
        assert text in diff
    assert "NOISE" not in diff


def test_a_huge_diff_is_cut_but_hides_no_other_file(board, work):
    Path("data.bin").write_bytes(bytes(6_000_000))
    work("write('a.csv', 'row\\n' * 900_000); write('z.sh', 'true\\n'); write('data.bin', 'x\\n')")
    diff = board.diff(1)
    assert len(diff) < 1_001_000
    assert "This diff is cut here" in diff and "+true" in diff
    assert "-A large file of 6,000,000 bytes" in diff


@pytest.mark.parametrize("has_git", [True, False])
def test_outside_a_repository(board, claude, tmp_path, has_git):
    Path(".git").rmdir()
    Path("mine.txt").write_text("mine\n")
    if not has_git:
        (tmp_path / "git").unlink()
    claude.will(["python", "Path('new.py').write_text('new\\n')"], DONE)
    assert run(board).status == "completed"

    if has_git:
        assert changed_lines(board) == ["+new"]
    else:
        with pytest.raises(NbtasksError, match=r"not recorded. Cannot run git"):
            board.diff(1)
    with pytest.raises(NbtasksError, match="in place already"):
        board.merge(1)
    with pytest.raises(NbtasksError, match="no delegated run"):
        board.diff(board.add("Plot"))
    assert not Path(".git").exists()


def test_merge_brings_every_kind_of_change(board, aside, tmp_path):
    aside(f"""
os.rename("old/load.py", "load.py"); os.rmdir("old"); write("old", "now a file")
git("add", "--all"); git("commit", "-qm", "Move")
os.remove("plot.py"); write("plot.py/main.py", "now a folder")
write("logo.png", b"\\0new"); os.chmod("fit.py", 0o755)
os.remove("latest"); write("latest", "no link"); os.symlink("load.py", "loader")
for name in {ODD!r}: write(name, "odd")
write("__pycache__/fit.pyc", "cache")""")
    shutil.rmtree(shutil.copytree(WORKTREE, tmp_path / "copy", symlinks=True) / "__pycache__")
    before, diff = repository(), board.diff(1)
    assert "rename from old/load.py" in diff and "Binary files" in diff

    assert nbtasks("merge", "1").stdout == "Merged 14 files.\n"
    assert files() == files(tmp_path / "copy")
    assert repository() == before
    assert not WORKTREE.exists()
    assert git("log", "-1", "--format=%s", "worktree-side") == "Move\n"
    assert board.diff(1) == diff

    Path("logo.png").write_bytes(b"\0png")
    assert board.merge(1).notes[-1].startswith("Nothing is new since the last merge")
    assert Path("logo.png").read_bytes() == b"\0png"


@pytest.mark.parametrize("committed_by", [None, "the person", "the run"])
def test_a_run_after_a_merge_has_what_was_merged(board, aside, committed_by):
    commit = "; git('add', '.'); git('commit', '-qm', 'A')" * (committed_by == "the run")
    aside("write('a.txt', 'one'); edit('fit.py', 'line 19', 'first')" + commit)
    board.merge(1)
    if committed_by == "the person":
        git("commit", "-qam", "Half of it")
    aside("edit('fit.py', 'first', 'second')")
    assert changed_lines(board) == ["-first", "+second"]
    board.merge(1)
    assert not WORKTREE.exists()
    aside("edit('fit.py', 'second', 'third'); edit('a.txt', 'one', 'two')")
    board.merge(1)
    assert (Path("a.txt").read_text(), Path("fit.py").read_text()[-6:]) == ("two", "third\n")


def test_the_inbox_says_how_to_read_and_merge_a_run(board, claude):
    commit_all()
    board.update(1, review=True)
    run(board, "--worktree", "side")
    shown = nbtasks("inbox").stdout
    assert "nbtasks diff 1" in shown and "nbtasks merge 1" in shown
    board.merge(1)
    assert "nbtasks merge" not in nbtasks("inbox").stdout


def test_merge_keeps_dirty_staged_and_committed_work(board, aside):
    aside("edit('fit.py', 'line 19', 'theirs'); write('same.txt', 'same')")
    do("""
edit("fit.py", "line 0", "committed"); git("commit", "-qam", "Mine")
edit("fit.py", "line 4", "staged"); git("add", "fit.py"); edit("fit.py", "line 8", "dirty")
edit("plot.py", "line 0", "dirty"); write("same.txt", "same"); os.chmod("fit.py", 0o700)""")
    before, wanted = repository(), files()
    text, mode = wanted["fit.py"]
    wanted["fit.py"] = text.replace(b"line 19", b"theirs"), mode

    board.merge(1)
    assert (files(), repository()) == (wanted, before)
    assert "side" not in git("branch") + git("worktree", "list")


@pytest.mark.parametrize(
    ("theirs", "mine"),
    [
        ("edit('fit.py', 'line 3', 'theirs')", "edit('fit.py', 'line 3', 'mine')"),
        ("os.rename('fit.py', 'fitting.py')", "edit('fit.py', 'line 3', 'mine')"),
        ("edit('fit.py', 'line 3', 'theirs')", "git('mv', 'fit.py', 'fitting.py')"),
        ("write('logo.png', b'\\0theirs')", "write('logo.png', b'\\0mine')"),
        ("write('m.pkl', 'theirs'); git('add', '-f', 'm.pkl')", "write('m.pkl', 'mine')"),
        ("write('out', 'theirs')", "write('out/m.pkl', 'mine')"),
        ("write('out/load.py', 'theirs')", "os.symlink('old', 'out')"),
        ("write('out', 'theirs')", "os.symlink('nowhere', 'out')"),
        ("os.remove('old/load.py'); os.rmdir('old'); write('old', 'x')", "write('old/b', 'mine')"),
        (
            "os.remove('latest'); os.symlink('a', 'latest')",
            "git('rm', '-q', 'latest')",
        ),
    ],
)
def test_a_conflict_changes_nothing(board, aside, theirs, mine):
    aside(f"write('a.txt', 'fine'); {theirs}")
    do(mine)
    before = files(), files(WORKTREE), repository()
    with pytest.raises(Conflict, match="Nothing was merged"):
        board.merge(1)
    assert (files(), files(WORKTREE), repository()) == before


def test_a_merge_that_fails_half_way_is_undone(board, aside, monkeypatch):
    aside("os.remove('old/load.py'); edit('fit.py', 'line 3', 'x'); write('z.txt', 'z')")
    before, write = files(), merge.atomic_write

    def fill_disk(path):
        if path.name == "z.txt":
            raise OSError("No space left on device")
        return write(path)

    monkeypatch.setattr(merge, "atomic_write", fill_disk)
    with pytest.raises(NbtasksError, match="No space left"):
        board.merge(1)
    assert files() == before


@pytest.mark.parametrize(
    ("theirs", "afterwards", "why"),
    [
        ("write('model.pkl', 'a week of training')", "", "only it has model.pkl"),
        ("", "write('.claude/worktrees/side/a.txt', 'my later edit')", "only it has a.txt"),
        ("git('checkout', '-q', '--detach')", "", "on no branch"),
        ("write('m.pkl', 'x')", "os.symlink('.claude/worktrees/side/m.pkl', 'm.pkl')", "m.pkl"),
        ("git('init', '-q', 'clone')", "", "only it has clone/"),
        ("write('b', '1'); git('add', 'b'); write('b', '2')", "", "only it has b"),
    ],
)
def test_the_worktree_stays_while_it_holds_anything_else(board, aside, theirs, afterwards, why):
    aside(f"write('a.txt', 'fine'); {theirs}")
    do(afterwards)
    before = files(WORKTREE)
    assert why in board.merge(1).notes[-1]
    assert (Path("a.txt").read_text(), files(WORKTREE)) == ("fine", before)


def test_a_kept_worktree_goes_on_from_the_merged_files_as_they_now_are(board, aside):
    aside("write('a', 'first\\n'); write('b', 'first\\n'); write('model.pkl', 'kept')")
    do("write('.claude/worktrees/side/b', 'edited there\\n')")
    board.merge(1)
    do("write('a', 'mine\\n')")
    aside("edit('a', 'mine', 'mine and theirs')")
    assert changed_lines(board) == ["-mine", "+mine and theirs"]
    board.merge(1)
    assert Path("a").read_text() == "mine and theirs\n"
    assert (WORKTREE / "b").read_text() == "edited there\n"


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_a_run_can_resolve_a_conflict_with_what_was_committed_meanwhile(board, aside, how):
    aside("edit('fit.py', 'line 1\\n', 'theirs\\n'); write('a', 'new\\n')")
    do("edit('fit.py', 'line 1\\n', 'mine\\n'); write('team', 'x\\n')")
    do("git('add', 'fit.py', 'team'); git('commit', '-m', 'Mine')")
    with pytest.raises(Conflict):
        board.merge(1)
    catch_up = f"git('checkout', 'fit.py'); git('{how}', '{git('rev-parse', 'HEAD').strip()}')"
    aside(f"{catch_up}; edit('fit.py', 'mine', 'both')")
    assert changed_lines(board) == ["+new", "-mine", "+both"]
    board.merge(1)
    assert "both\n" in Path("fit.py").read_text()


@pytest.mark.parametrize("is_submodule", [False, True])
def test_the_diff_names_what_changed_in_another_repository(board, work, is_submodule):
    do("git('init', '-q', 'lib'); git('init', '-q', 'lib/deep'); write('lib/.gitignore', '*.o')")
    do("[write(f'lib/{name}', 'old') for name in ('x.py', 'same.py', 'deep/y.py')]")
    if is_submodule:
        do("git('-C', 'lib', 'add', 'x.py'); git('-C', 'lib', 'commit', '-m', 'x')")
        do("git('add', 'lib')")
    work("[write(f'lib/{name}', 'broken') for name in ('x.py', 'x.o', 'deep/y.py')]")
    assert sorted(line.partition(",")[0] for line in changed_lines(board)) == [
        "+lib/deep/y.py: 6 bytes",
        "+lib/x.py: 6 bytes",
        "-lib/deep/y.py: 3 bytes",
        "-lib/x.py: 3 bytes",
    ]


def test_a_worktree_that_was_there_keeps_its_earlier_changes_to_itself(board, aside):
    git("worktree", "add", "-q", "-b", "worktree-side", WORKTREE)
    (WORKTREE / "mine.txt").write_text("mine\n")
    aside("write('a.txt', 'theirs\\n')")
    assert changed_lines(board) == ["+theirs"]
    assert "only it has mine.txt" in board.merge(1).notes[-1]


def test_merge_follows_the_checkouts_line_endings(board, aside):
    Path(".gitattributes").write_text("*.bat text eol=crlf\n")
    Path("run.bat").write_bytes(LINES.replace("\n", "\r\n").encode())
    commit_all()
    aside("edit('run.bat', 'line 19', 'theirs')")
    do("edit('run.bat', 'line 0', 'mine')")
    board.merge(1)
    wanted = LINES.replace("line 19", "theirs").replace("line 0", "mine").replace("\n", "\r\n")
    assert Path("run.bat").read_bytes() == wanted.encode()


def test_merge_keeps_what_a_filter_hides_from_git(board, aside):
    """As nbstripout hides a notebook's outputs."""
    git("config", "filter.strip.clean", f"{shutil.which('grep', path=os.defpath)} -v OUTPUT")
    Path(".gitattributes").write_text("fit.py filter=strip\n")
    commit_all()
    aside("edit('fit.py', 'line 19', 'theirs')")
    do("edit('fit.py', 'line 0', 'OUTPUT\\nline 0')")
    board.merge(1)
    assert Path("fit.py").read_text() == "fit.py\nOUTPUT\n" + LINES.replace("line 19", "theirs")


def test_a_project_in_a_subfolder_of_its_repository(claude, monkeypatch):
    do("write('study [1]/fit.py', 'old\\n')")
    commit_all()
    monkeypatch.chdir("study [1]")
    board = Board(".")
    board.add("Fit model", check="test -e model")
    code = "write('study [1]/model', 'new\\n'); write('study [1]/memory/tasks.md', 'ours\\n')"
    claude.will(["python", HELPERS + code], DONE)

    assert run(board, "--worktree", "side").status == "completed"
    assert changed_lines(board) == ["+new"]
    board.merge(1)
    assert Path("model").read_text() == "new\n"
    assert "Fit model" in Path("memory/tasks.md").read_text()


def test_later_runs_stay_in_the_worktree_until_it_is_gone(board, claude, work, aside):
    aside("write('a.txt', 'first\\n')")
    work("write('b.txt', 'second\\n')", "--model", "opus")
    assert changed_lines(board) == ["+first", "+second"]
    assert not Path("b.txt").exists()

    board.merge(1)
    work("write('c.txt', 'third\\n')")
    assert changed_lines(board) == ["+third"]
    assert "starts afresh, since its folder" in board[1].notes[-1]
    assert "--resume" not in claude.runs[-1]["arguments"]


def test_merge_waits_for_runs_and_is_for_people(board, claude, aside, monkeypatch):
    aside("write('a.txt', 'first\\n')")
    claude.will(["await", os.path.abspath("go")], DONE)
    board.delegate(board.add("Plot"))
    with pytest.raises(Conflict, match=r"still at work on task .*Plot"):
        board.merge(1)
    Path("go").touch()
    ended(board, "2")
    monkeypatch.setenv("NBTASKS_ROLE", "agent")
    with pytest.raises(Refused):
        Board().merge(1)
    assert not Path("a.txt").exists()


@pytest.mark.parametrize("fields", [{"review": True}, {}, {"check": "exit 0"}])
def test_what_waits_for_unmerged_changes_starts_only_if_a_person_says(board, claude, work, fields):
    board.update(1, **fields)
    board.add("Plot", blocked_by=1)
    claude.will(["touch", "model"], DONE)
    assert run(board, "--worktree", "side").waiting == "review"
    [review] = board.inbox()
    assert board.next() is None
    assert "merge them" in review.text

    board.answer(review, "yes")
    assert (board.next().subject, Path("model").exists()) == ("Plot", False)
    board.merge(1)
    assert Path("model").exists()


@pytest.mark.parametrize(
    ("link", "way_out"),
    [
        *(("blocker", way) for way in ("merge", "unlink", "discard", "same worktree")),
        ("blocker", "git merge"),
        ("blocker of a blocker", "merge"),
        ("subtask", "delete"),
    ],
)
def test_no_run_starts_without_the_changes_that_it_builds_on(board, claude, work, link, way_out):
    board.add("Plot", blocked_by=1 if link == "blocker" else None)
    board.update(1, parent=2 if link == "subtask" else None)
    claude.will(["touch", "model"], DONE)
    if link == "blocker of a blocker":
        board.update(2, blocked_by=board.add("Read it", blocked_by=1))
    run(board, "--worktree", "side")
    for words in (["answer", str(board.inbox()[0].id), "yes"], ["show", "1"]):
        assert "not merged. To merge them: nbtasks merge 1" in nbtasks(*words).stdout
    if link == "blocker of a blocker":
        board.complete("Read it")
    for arguments in ([], ["--worktree", "other"]):
        with pytest.raises(Conflict, match=r"Fit model.*not merged"):
            board.delegate(2, *arguments)
    assert (board[2].status, len(claude.runs)) == ("pending", 1)

    if way_out == "merge":
        board.merge(1)
        assert "not merged" not in nbtasks("show", "1").stdout
    elif way_out == "git merge":
        do(f"git('-C', '{WORKTREE}', 'add', 'model'); git('-C', '{WORKTREE}', 'commit', '-m', 'x')")
        git("merge", "worktree-side")
        assert "not merged" not in nbtasks("show", "1").stdout
    elif way_out == "unlink":
        board.update(2, blocked_by=None)
    elif way_out == "discard":
        git("worktree", "remove", "--force", "--force", WORKTREE)
    elif way_out == "delete":
        board.delete(1)
    arguments = ["--worktree", "side"] * (way_out == "same worktree")
    assert ended(board, board.delegate(2, *arguments)).status == "completed"


@pytest.mark.parametrize("how", ["merge", "squash", "conflict", "and tidy up"])
def test_what_was_merged_with_git_stays_merged_through_later_edits(board, aside, how):
    aside("""write('junk.txt', 'x'); edit('fit.py', 'line 9', 'theirs'); os.remove('plot.py')
git('add', '-A'); git('commit', '-m', 'x')""")
    if how == "conflict":
        do("edit('fit.py', 'line 9', 'mine'); git('commit', '-m', 'x', 'fit.py')")
    flag = {"squash": "--squash", "conflict": "-Xours"}.get(how, "--no-ff")
    do(f"git('merge', '--no-commit', '{flag}', 'worktree-side'); git('commit', '-m', 'x')")
    if how == "and tidy up":
        git("worktree", "remove", "--force", "--force", WORKTREE)
        git("branch", "--delete", "worktree-side")
    do("os.remove('junk.txt'); edit('fit.py', 'theirs', 'better'); write('plot.py', 'anew')")
    before = files()
    assert "not merged" not in nbtasks("show", "1").stdout
    assert "You had committed 3 files" in board.merge(1).notes[-1]
    assert files() == before


def test_only_the_rest_is_merged_after_a_merge_with_git(board, aside):
    aside("write('a.txt', '1'); git('add', '-A'); git('commit', '-m', 'x'); write('b.txt', '1')")
    git("merge", "worktree-side")
    assert "not merged" in nbtasks("show", "1").stdout
    aside("write('a.txt', '2')")
    assert changed_lines(board) == ["-1", "+2", "+1"]
    board.merge(1)
    assert [Path(name).read_text() for name in ("a.txt", "b.txt")] == ["2", "1"]


def test_going_back_to_an_earlier_commit_is_a_change_that_git_did_not_merge(board, aside):
    aside("""for text in '12': write('a.txt', text); git('add', '-A'); git('commit', '-m', text)
write('a.txt', '1')""")
    git("merge", "worktree-side")
    assert "not merged" in nbtasks("show", "1").stdout
    with pytest.raises(Conflict, match=r"a\.txt"):
        board.merge(1)


@pytest.mark.parametrize("flag", ["--no-ff", "--squash"])
def test_a_change_that_the_person_commits_and_merges_with_git_stays_merged(board, aside, flag):
    aside("write('a.txt', '1')")
    do(f"""git('-C', '{WORKTREE}', 'add', 'a.txt'); git('-C', '{WORKTREE}', 'commit', '-m', 'x')
git('merge', '--no-commit', '{flag}', 'worktree-side'); git('commit', '-m', 'y')
write('a.txt', '2')""")
    assert "not merged" not in nbtasks("show", "1").stdout


def test_git_leaves_out_a_runs_worktree(board, aside):
    aside("write('a.txt', 'new\\n')")
    git("add", "--all")
    assert (git("ls-files", ".claude"), changed_lines(board)) == ("", ["+new"])


def test_a_worktree_with_no_changes_holds_nothing_up(board, aside):
    board.add("Plot", blocked_by=1)
    aside("pass")
    assert board.next().subject == "Plot"


@pytest.mark.parametrize("came_by", ["working here", "merge", "hand"])
def test_a_new_worktree_has_the_work_that_its_task_waited_for(board, claude, work, came_by):
    change = "write('model', 'fitted'); os.remove('plot.py')"
    work(change, *["--worktree", "side"] * (came_by != "working here"))
    if came_by == "merge":
        board.merge(1)
    elif came_by == "hand":
        do(change)
        git("worktree", "remove", "--force", "--force", WORKTREE)
    between = board.complete(board.add("Read it", blocked_by=1))
    claude.will(["python", "assert not Path('plot.py').exists(); os.rename('model', 'm')"], DONE)
    task = ended(board, board.delegate(board.add("Plot", blocked_by=between), "--worktree"))
    assert task.status == "completed", board.output(task)
    board.merge(task)
    assert (Path("m").read_text(), Path("model").exists()) == ("fitted", False)
    assert len(git("worktree", "list").splitlines()) == 1

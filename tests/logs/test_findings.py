"""Test runs and their verdicts, and when a finding stays silent."""

import pytest

from nbtasks import read_logs
from tests.support.logs_builder import Session

RED = "FAILED tests/a.py::test_b\n1 failed in 0.1s"


def found(session):
    return list(read_logs(session.records).findings.finding)


@pytest.mark.parametrize(
    ("command", "output", "verdict"),
    [
        ("bun test", "sync: 2 failed\n 9 pass\n 0 fail", "passed"),
        ("pytest -s", "FAILED to connect\n=== 3 passed in 0.2s ===", "passed"),
        ("npx jest", "3 failed uploads\nTests:       4 passed, 4 total", "passed"),
        ("pnpm --filter web test", "Tests  1 failed | 2 passed (3)", "failed"),
        ("yarn workspace web test", "1 failing", "failed"),
        ("bunx --bun bun test", " 1 pass\n 1 fail", "failed"),
        ("uv run --with x pytest", RED, "failed"),
        ("cat > a <<'E'\nit's\nE\npytest", "1 passed", "passed"),
        ("cat > a <<E\npytest\nE", "", ""),
        ("echo 'a; pytest'", RED, ""),
        ('go test ./... | grep -v "^ok"', "", "passed"),
        ("git commit -m x", RED, "failed"),
        ("git commit -m x", "[main 1] Retry 2 failed jobs", ""),
    ],
)
def test_verdicts(command, output, verdict):
    s = Session()
    s.bash(command, output)
    assert list(read_logs(s.records).tool_calls.test.fillna("")) == [verdict]


@pytest.mark.parametrize("is_same", [True, False])
@pytest.mark.parametrize("shown", ["earlier", "stashed", "stashed apart"])
def test_a_failure_that_was_there_before_is_not_the_tasks(shown, is_same):
    s, before = Session(), RED if is_same else RED.replace("test_b", "test_c")
    if shown == "earlier":
        s.bash("pytest", before)
    s.create("A"), s.start(1), s.edit("a.py"), s.bash("pytest", RED)
    if shown == "stashed":
        s.bash("git stash && pytest; git stash pop", before)
    elif shown == "stashed apart":
        s.bash("git stash"), s.bash("pytest", before), s.bash("git stash pop")
    s.finish(1)
    assert found(s) == ([] if is_same else ["done_after_failing_test"])


@pytest.mark.parametrize(
    ("subject", "path", "is_silent"),
    [
        ("Write a failing test for tax", "tax.py", True),
        ("Add tests for tax", "tests/tax.py", True),
        ("Task 1: Write unit tests for tax", "tax.py", True),
        ("Add tax with tests", "tests/tax.py", False),
        ("Fix the failing tests", "tests/tax.py", False),
        ("Add tax", "tax.py", False),
    ],
)
def test_a_test_may_be_written_to_fail(subject, path, is_silent):
    s = Session()
    s.create(subject), s.create("Round the totals"), s.start(1), s.edit(path)
    s.bash("pytest", RED), s.finish(1), s.finish(2)
    assert found(s) == ([] if is_silent else ["done_after_failing_test"])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (["Add tests for cart and tax"], ["Cover cart with tests", "Cover tax rates"], []),
        (["Parse dates", "Parse prices"], ["Handle dates, prices and blank cells"], []),
        (["Speed up the importer"], ["Make importing faster with a speed test"], []),
        (["Write tests"], ["Write unit tests", "Write browser tests"], []),
        (["Find orphaned state"], ["Add FindOrphans() and its types"], []),
        (["Phase 4: Mend it"], ["Phase 4: Copy the missing fields"], []),
        (["Test the importer"], ["Test the cache keys"], ["dropped", "added_late"]),
        (["Update the manual"], ["Update the cache keys"], ["dropped", "added_late"]),
    ],
)
def test_a_split_merge_or_rewording_is_no_loss(old, new, expected):
    s = Session()
    for first, subjects, status in (
        ("in_progress", old, "pending"),
        ("completed", new, "pending"),
        ("completed", new, "completed"),
    ):
        items = [("Read", first), *((subject, status) for subject in subjects)]
        s.call("TodoWrite", {"todos": [{"content": c, "status": at} for c, at in items]})
    assert found(s) == expected


def test_a_word_that_the_whole_plan_shares_hides_no_loss():
    s = Session()
    s.todos(" Cart totals", " Cart manual")
    s.todos(" Cart totals", " Cart icons")
    assert found(s).count("dropped") == 1


def test_a_task_that_was_once_reworded_can_still_be_dropped():
    s = Session()
    s.todos(" Read", " Parse the dates")
    s.todos(" Read", " Parse the dates strictly")
    s.todos("xRead")
    assert found(s) == ["dropped"]


@pytest.mark.parametrize("then", ["works and answers", "works", "answers"])
def test_a_list_that_was_worked_through_unticked_is_stale_not_dropped(then):
    s = Session()
    s.prompt("Add tax"), s.todos(">Find the rates", " Round the totals")
    if "works" in then:
        s.edit("tax.py")
    if "answers" in then:
        s.reply()
    s.prompt("Now the manual"), s.todos("xDescribe the cart")
    assert found(s) == ([] if then == "works and answers" else ["dropped"] * 2)
    assert all("after a new prompt" in text for text in read_logs(s.records).findings.evidence)


def test_work_outside_tasks_has_no_finding():
    s = Session()
    s.prompt("Add tax"), s.edit("tax.py"), s.bash("pytest", RED), s.reply()
    logs = read_logs(s.records)
    assert list(logs.work.findings) == [[]]
    assert logs.findings.empty

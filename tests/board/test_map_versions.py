"""What `map` reuses, redoes and refuses after a change, and how versions compare."""

import asyncio
import contextlib
import functools
import math
import sys
import time
import types

import numpy as np
import pytest

from nbtasks import Board, PlanTools
from nbtasks.board import backup
from nbtasks.board.mapping import admission, versions
from nbtasks.board.mapping.compare import interval
from nbtasks.core.errors import InvalidInput

CELL = """
calls, PROMPT = [], "a"

def solve(n):
    calls.append(n)
    if n == stop.at:
        raise stop.error
    return {"answer": PROMPT * n, "size": len(PROMPT) * n}
"""


class Outside(types.ModuleType):
    """Stands for the world, which is no part of a version."""

    at = error = None


def notebook():
    module = types.ModuleType("__main__")
    module.stop = Outside("os")
    exec(CELL, vars(module))
    return module


@pytest.fixture
def cell():
    return notebook()


def test_an_edit_is_redone_and_going_back_costs_nothing(any_board, cell, capsys):
    board, names = any_board, []
    for prompt, said in [
        ("a", "solve: running 2 items."),
        ("a", "solve: reused 2 results."),
        ("bc", "PROMPT changed: redoing 2 items."),
        ("a", "solve: reused 2 results."),
    ]:
        cell.PROMPT = prompt
        frame = board.map(cell.solve, [1, 2])
        assert frame.answer.tolist() == board.results.answer.tolist() == [prompt, prompt * 2]
        assert capsys.readouterr().err == f"{said}\n"
        names.append(frame.code_version[0])
    assert cell.calls == [1, 2, 1, 2]
    assert list(frame)[-4:] == ["code_version", "active_time", "cost_usd", "error"]
    assert board.versions.code_version.tolist() == [names[0], names[2]] == names[3:1:-1]
    assert board.versions.changed.tolist() == ["", "PROMPT"]
    assert board.versions.n_completed.tolist() == [2, 2]
    restarted = notebook()
    board.map(restarted.solve, [1, 2, 3])
    assert restarted.calls == [3]


def test_reopening_and_resetting_redo_and_lose_no_version(board, cell):
    board.map(cell.solve, [1, 2])
    board.reopen("solve(2)")
    board.map(cell.solve, [1, 2])
    board.reset()
    for cell.PROMPT in ("bc", "a"):
        board.map(cell.solve, [1, 2])
    assert cell.calls == [1, 2, 2, 1, 2, 1, 2]
    assert board.compare().loc["size", ["a", "b"]].tolist() == [3, 1.5]


@pytest.mark.parametrize(
    ("redo", "calls", "answers"),
    [
        ("changed", [1, 2, 3], ["b", "bb", "bbb"]),
        ("all", [1, 2, 3], ["b", "bb", "bbb"]),
        ("failed", [2], ["a", "bb", "aaa"]),
        ("none", [], ["a", "", "aaa"]),
    ],
)
def test_a_change_after_a_failure_asks_what_to_redo(cell, redo, calls, answers):
    board = Board(":memory:")
    cell.stop.at, cell.stop.error = 2, ValueError("no")
    assert board.map(cell.solve, [1, 2, 3]).error.fillna("").tolist() == ["", "ValueError: no", ""]
    cell.PROMPT, cell.stop.at, cell.calls = "b", None, []
    with pytest.raises(InvalidInput, match=r"PROMPT changed.*1 item failed.*redo 3 items"):
        board.map(cell.solve, [1, 2, 3])
    assert len(board.versions) == 1
    assert board.map(cell.solve, [1, 2, 3], redo=redo).answer.fillna("").tolist() == answers
    assert cell.calls == calls
    assert len(board["solve(2)"].notes) == (redo == "none")


def test_when_every_item_failed_none_counts_as_reused_and_a_mend_just_runs(cell, capsys):
    board, cell.PROMPT = Board(":memory:"), None
    for said in ("running 2 items", "nothing to run"):
        board.map(cell.solve, [1, 2])
        assert capsys.readouterr().err.startswith(f"solve: {said}.\n2 of 2 failed")
    cell.PROMPT = "a"
    assert board.map(cell.solve, [1, 2]).answer.tolist() == ["a", "aa"]


def test_after_going_back_changes_are_told_from_the_version_that_ran_last(cell, capsys):
    board, first = Board(":memory:"), cell.stop
    for cell.PROMPT, cell.stop in (("a", first), ("a", Outside("sys")), ("a", first), ("b", first)):
        board.map(cell.solve, [1])
    assert board.versions.changed.tolist() == ["", "stop", "PROMPT"]
    a, _, b = board.versions.code_version
    board.compare()
    assert capsys.readouterr().err.endswith(
        f"PROMPT changed from a (solve {a}) to b (solve {b}).\n"
    )


def test_a_change_after_a_run_that_was_cut_short_or_slow_is_refused(cell, monkeypatch):
    board = Board(":memory:")
    cell.stop.at, cell.stop.error = 2, KeyboardInterrupt
    with contextlib.suppress(KeyboardInterrupt):
        board.map(cell.solve, [1, 2, 3])
    cell.PROMPT, cell.stop.at = "b", None
    with pytest.raises(InvalidInput, match="2 items unfinished"):
        board.map(cell.solve, [1, 2, 3])
    frame = board.map(cell.solve, [1, 2, 3], redo="none")
    assert (frame.answer.tolist(), frame.code_version.nunique()) == (["a", "bb", "bbb"], 2)
    monkeypatch.setattr(versions, "_CHEAP_SECONDS", 0)
    with pytest.raises(InvalidInput, match="five minutes"):
        board.map(cell.solve, [1, 2, 3])


def test_what_returned_nothing_is_not_done_twice_and_a_name_stands_for_the_code(cell):
    board, sent = Board(":memory:"), []
    for greeting in ("Hi", "Dear"):
        board.map(lambda to: sent.append((greeting, to)), ["Ada"], subject=str)  # noqa: B023
    assert sent == [("Hi", "Ada")]
    for cell.PROMPT, name, answer in (("a", "v1", "a"), ("b", "v1", "a"), ("b", "v2", "b")):
        frame = board.map(cell.solve, [1], version=name)
        assert (frame.answer[0], frame.code_version[0]) == (answer, name)


def test_an_item_is_known_by_its_value():
    board, calls = Board(":memory:"), []

    def total(item):
        calls.append(1)
        item["seen"] = True
        return int(item["weights"].sum())

    def items(last):
        return [{"id": n, "weights": np.arange(5000) // 4999 * last * n} for n in (0, 1)]

    same = items(7)
    for given in (same, same, [dict(reversed(item.items())) for item in items(7)]):
        assert board.map(total, given).value.tolist() == [0, 7]
    assert len(calls) == 2
    for last in (7, 8):
        assert board.map(total, items(last), subject=lambda item: item["id"]).value[1] == last
    assert len(calls) == 5


def test_items_leave_the_lists_only_with_a_newer_version_and_can_return(board, cell):
    board.map(abs, [5])
    board.map(cell.solve, [1, 2])
    board.map(cell.solve, [3])
    assert len(board.results) == 4
    cell.PROMPT = "b"
    board.map(cell.solve, [1])
    assert board.results.subject.tolist() == ["abs(5)", "solve(1)"]
    cell.PROMPT = "a"
    assert board.map(cell.solve, [1, 2, 3]).answer.tolist() == ["a", "aa", "aaa"]
    assert cell.calls == [1, 2, 3, 1]


def test_results_with_no_version_are_adopted_so_that_a_later_edit_counts(board, cell):
    board.complete(board.add("solve(1)"), {"answer": "as stored"})
    assert board.map(cell.solve, [1]).answer[0] == "as stored"
    cell.PROMPT = "b"
    assert board.map(cell.solve, [1]).answer[0] == "b"
    assert board.versions.n_completed.tolist() == [1, 1]


def test_an_adopted_result_keeps_its_time(board, cell):
    task = board.complete(board.start(board.add("solve(1)")), {"answer": "as stored"})
    assert board.map(cell.solve, [1]).active_time[0] == task.finished_at - task.started_at


def test_a_backup_has_every_version(board, cell, tmp_path):
    for cell.PROMPT in ("a", "b"):
        board.map(cell.solve, [1, 2])
    backup.backup(board, tmp_path / "copy.jsonl")
    copy, cell.PROMPT = Board(tmp_path / "elsewhere"), "a"
    backup.restore(copy, tmp_path / "copy.jsonl")
    assert copy.map(cell.solve, [1, 2]).answer.tolist() == ["a", "aa"]
    assert len(cell.calls) == 4


def test_only_their_map_runs_items_and_memory_has_one_line_for_them(project, cell):
    board = Board(project)
    cell.PROMPT, cell.stop.at, cell.stop.error = "private", 7002, KeyboardInterrupt
    with contextlib.suppress(KeyboardInterrupt):
        board.map(cell.solve, [7001, 7002, 7003])
    plan = PlanTools(board)
    assert (board.next(), board.claim(wait=True), plan.get_next_pending_task()) == (None,) * 3
    assert "solve" not in plan.list_all_tasks()
    assert "only its map" in plan.update_task_status("solve(7003)", "completed", "Looks fine")
    path = project / "memory" / "tasks.md"
    path.write_text(path.read_text().replace("# Active Tasks\n", "# Active Tasks\n- [ ] Mine\n"))
    board.add("Another")
    text = "".join(path.read_text() for path in (project / "memory").iterdir())
    assert text.count("> Map solve: 1 completed, 1 in progress, 1 pending") == 1
    assert not any(word in text for word in ("solve(", "private", "Not shown"))
    assert (len(board), board.inbox()) == (5, [])


def test_two_functions_compare_over_the_items_that_both_finished():
    def score(n, *, bonus):
        return {"right": n % 4 < 1 + bonus, "points": n / 2 + bonus * (n - 1) / (n - 1), "s": "x"}

    board = Board(":memory:")
    old, new = (functools.partial(score, bonus=bonus) for bonus in (0, 2))
    board.map(old, range(41))
    with pytest.raises(InvalidInput, match="two versions"):
        board.compare()
    board.map(new, reversed(range(50)))
    table = board.compare()
    assert table.index.tolist() == ["right", "points", "failed", "cost_usd", "active_time"]
    assert table.loc["points"].tolist() == pytest.approx([10.2375, 12.2375, 2, 2, 2, 40, 40, 0])
    right = table.loc["right"]
    assert (right.n_up, right.n_down, table.n["failed"], table.n["cost_usd"]) == (19, 0, 41, 0)
    assert 0.25 < right.low < right.difference < right.high < 0.65
    assert board.compare(new, old).difference["points"] == -2
    assert board.compare(board.versions.code_version[1]).difference["points"] == -2
    assert board.versions.changed[1] == "bonus"


def test_a_name_that_several_functions_use_means_the_one_that_has_both():
    def near(n):
        return {"score": scale}

    def far(n):
        return {"score": -scale}

    board = Board(":memory:")
    for function, scale in ((near, 1), (near, 2), (far, 1), (abs, 3)):
        board.map(function, range(3), version=str(scale))
    assert board.compare("1", "2").loc["score", ["a", "b"]].tolist() == [1, 2]
    with pytest.raises(InvalidInput, match="Several functions have a version named '1'"):
        board.compare("1", "3")
    for function, scale in ((far, 2), (near, 1)):
        board.map(function, range(3), version=str(scale))
    assert board.compare("1", "2").loc["score", ["a", "b"]].tolist() == [-1, -2]
    assert board.compare("2", near).loc["score", ["a", "b"]].tolist() == [2, 1]


def test_in_a_notebook_only_trouble_is_shown_as_an_error(monkeypatch, capsys):
    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    board = Board(":memory:")
    for version in "12":
        board.map(math.sqrt, [4, -1], version=version, redo="changed")
    board.compare()
    said = capsys.readouterr()
    assert said.out.splitlines() == [
        "sqrt: running 2 items.",
        "version changed: redoing 2 items.",
        "version changed from a (sqrt 1) to b (sqrt 2).",
    ]
    assert said.err.startswith("1 of 2 failed")


SCORES = {
    "normal": (lambda r, n: (r.normal(size=n), r.normal(0.3, size=n)), 0.3),
    "skewed": (lambda r, n: (r.lognormal(size=n), 1.5 * r.lognormal(size=n)), math.e**0.5 / 2),
    "skewed change": (lambda r, n: (a := r.lognormal(size=n), 2 * a), math.e**0.5),
    "boolean": (lambda r, n: (1.0 * (r.random(n) < 0.7), 1.0 * (r.random(n) < 0.8)), 0.1),
    "rare flips": (
        lambda r, n: (a := 1.0 * (r.random(n) < 0.9), a + (1 - a) * (r.random(n) < 0.3)),
        0.03,
    ),
    "grades": (lambda r, n: (a := 1.0 * r.integers(1, 5, n), a + (r.random(n) < 0.1)), 0.1),
}


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize(("n", "least", "most"), [(10, 0.88, 1), (30, 0.92, 1), (200, 0.93, 0.99)])
def test_the_interval_covers_the_true_difference(kind, n, least, most):
    (draw, truth), generator = SCORES[kind], np.random.default_rng(n)
    intervals = [interval(*draw(generator, n)) for _ in range(1000)]
    assert least <= np.mean([low <= truth <= high for low, high in intervals]) <= most
    assert np.isnan(interval(*draw(generator, 9))).all()


class Limited(Exception):
    def __init__(self, retry_after):
        headers = {"Retry-After": str(retry_after)}
        self.response = types.SimpleNamespace(status_code=429, headers=headers)


def test_a_rate_limit_holds_the_whole_map_for_as_long_as_the_server_says(monkeypatch):
    monkeypatch.setattr(admission, "_FIRST_LIMITED_SECONDS", 0.01)
    board, starts = Board(":memory:"), []

    async def ask(n):
        starts.append(time.monotonic())
        if len(starts) <= 4:
            raise RuntimeError("A framework's own") from Limited(0.3)
        return n

    frame = asyncio.run(board.amap(ask, range(20), concurrency=4, retries=1))
    assert frame.value.tolist() == list(range(20))
    assert len(starts) == 24
    assert starts[4] - starts[3] >= 0.3
    assert {task.notes for task in board} == {()}


def test_waits_double_and_a_limit_halves_the_width(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(admission, "time", clock)
    now, pace = 0, admission.Backoff()
    pace.failed("1", 3, admission.Pushback(), 8)
    now = 1.9
    assert (pace.is_due("1"), pace.is_due("2"), pace.narrowed(8)) == (False, True, 8)
    for tries, width in ((1, 4), (2, 2)):
        wait = pace.failed("2", tries, admission.Pushback(is_limited=True), 8)
        assert (wait >= 2**tries, pace.narrowed(8)) == (True, 0)
        now += wait
        assert pace.narrowed(8) == width
    pace.succeeded()
    assert pace.narrowed(8) == 3

import copy
import gc
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbtasks import Board, NbtasksError, PlanTools


@pytest.fixture(params=["memory", "folder"])
def plan(request):
    return PlanTools() if request.param == "memory" else PlanTools(Board())


def pending(name):
    return {"name": name, "status": "pending", "result": None}


def test_add_tasks_counts_only_new_names(plan):
    assert plan.add_tasks(["A", "B", "A"]) == "Added 2 new tasks."
    assert plan.add_tasks(["B", "C"]) == "Added 1 new tasks."
    assert plan.add_tasks(["C"]) == "Added 0 new tasks."
    assert plan.add_tasks([]) == "Added 0 new tasks."
    assert plan.list_all_tasks() == [f"- {name}: pending (Result: None)" for name in "ABC"]


def test_the_next_task_is_the_oldest_and_stays_until_it_is_updated(plan):
    assert plan.get_next_pending_task() is None
    plan.add_tasks(["B", "A"])
    assert plan.get_next_pending_task() == plan.get_next_pending_task() == pending("B")
    assert plan.board["B"].status == "in_progress"
    assert plan.list_all_tasks()[0] == "- B: pending (Result: None)"
    plan.update_task_status("B", "completed")
    assert plan.get_next_pending_task() == pending("A")


def test_an_update_records_the_result_and_none_keeps_the_old_one(plan):
    plan.add_tasks(["A"])
    assert plan.update_task_status("A", "failed", "No file") == "Task 'A' updated to failed."
    assert plan.list_all_tasks() == ["- A: failed (Result: No file)"]
    assert plan.update_task_status("A", "completed") == "Task 'A' updated to completed."
    assert plan.list_all_tasks() == ["- A: completed (Result: None)"]
    plan.update_task_status("A", "completed", "250 rows")
    plan.update_task_status("A", "completed")
    assert plan.list_all_tasks() == ["- A: completed (Result: 250 rows)"]
    assert plan.update_task_status("A", "completed", "") == "Task 'A' updated to completed."
    assert plan.list_all_tasks() == ["- A: completed (Result: )"]


def test_an_unknown_name_is_an_error_in_text_with_the_nearest_names(plan):
    assert plan.update_task_status("X", "completed") == "Error: Task 'X' not found."
    plan.add_tasks(["Load prices"])
    assert plan.update_task_status("Quux", "failed") == "Error: Task 'Quux' not found."
    assert plan.update_task_status("load prices", "completed") == (
        "Error: Task 'load prices' not found. Closest: 'Load prices'."
    )


def test_an_id_is_not_a_name(plan):
    plan.add_tasks(["2", "Other"])
    assert plan.update_task_status("1", "completed").startswith("Error: Task '1' not found.")
    assert plan.update_task_status(2, "completed") == "Task '2' updated to completed."
    assert [task.status for task in plan.board] == ["completed", "pending"]


@pytest.mark.parametrize("status", ["in_progress", "pending", "deleted", "", None, 3, ["done"]])
def test_a_wrong_status_lists_the_right_ones_and_changes_nothing(plan, status):
    plan.add_tasks(["A"])
    reply = plan.update_task_status("A", status, "x")
    assert reply == f"Error: Invalid status '{status}'. Use 'completed' or 'failed'."
    assert plan.list_all_tasks() == ["- A: pending (Result: None)"]


def test_an_empty_plan_says_so(plan):
    assert plan.list_all_tasks() == ["No tasks in the plan."]


def test_other_peoples_tasks_show_their_status_and_are_not_handed_out(plan):
    plan.add_tasks(["Paused", "Theirs", "Free"])
    plan.board.pause("Paused")
    other = PlanTools(plan.board)
    assert other.get_next_pending_task() == pending("Theirs")
    assert plan.get_next_pending_task() == pending("Free")
    assert plan.list_all_tasks() == [
        "- Paused: paused (Result: None)",
        "- Theirs: in_progress (Result: None)",
        "- Free: pending (Result: None)",
    ]


def test_the_loop_runs_unchanged_and_a_failure_does_not_stop_it(plan):
    add_tasks, get_next_pending_task, update_task_status, list_all_tasks = plan.tools
    add_tasks(["Load prices", "Fit model", "Plot"])
    while task := get_next_pending_task():
        status = "failed" if task["name"] == "Fit model" else "completed"
        update_task_status(task["name"], status, task["name"].upper())
    assert list_all_tasks() == [
        "- Load prices: completed (Result: LOAD PRICES)",
        "- Fit model: failed (Result: FIT MODEL)",
        "- Plot: completed (Result: PLOT)",
    ]


def test_without_a_board_a_plan_is_private_and_leaves_no_file(project):
    PlanTools().add_tasks(["A"])
    assert PlanTools().list_all_tasks() == ["No tasks in the plan."]
    assert [path.name for path in project.iterdir()] == [".git"]


def test_with_a_board_a_new_process_resumes_at_the_interrupted_task():
    script = """
import os, nbtasks
plan = nbtasks.PlanTools(nbtasks.Board())
plan.add_tasks(["A", "B", "C"])
plan.update_task_status(plan.get_next_pending_task()["name"], "completed", "1")
plan.get_next_pending_task()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    plan = PlanTools(Board())
    assert plan.add_tasks(["A", "B", "C"]) == "Added 0 new tasks."
    assert plan.list_all_tasks()[:2] == [
        "- A: completed (Result: 1)",
        "- B: pending (Result: None)",
    ]
    assert plan.get_next_pending_task() == pending("B")


def test_a_person_steers_what_is_handed_out_next(plan):
    plan.add_tasks(["A", "B", "C"])
    plan.get_next_pending_task()
    plan.board.delete("A")
    plan.board.move("C", before="B")
    assert plan.update_task_status("A", "completed", "7 rows") == (
        "Error: Task 'A' was deleted, so your result is kept as a note. Go on to the next task."
    )
    assert plan.get_next_pending_task() == pending("C")
    assert plan.add_tasks(["A"]) == "Added 0 new tasks."
    assert plan.board.reopen("A").notes == ("Late result (completed): 7 rows",)


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ('["A", "B"]', ["A", "B"]),
        ("Load prices, then plot", ["Load prices, then plot"]),
        ("[draft] Load prices", ["[draft] Load prices"]),
        ([{"name": "A"}, 7, " B ", "", None], ["A", "7", "B"]),
        ((name for name in "AB"), ["A", "B"]),
        (None, []),
    ],
)
def test_names_are_read_as_models_send_them(given, names):
    plan = PlanTools()
    assert plan.add_tasks(given) == f"Added {len(names)} new tasks."
    assert [task.subject for task in plan.board] == names


@pytest.mark.parametrize("bad", [["nested"], {"what": "?"}, "x" * 2001])
def test_one_bad_name_adds_none(plan, bad):
    assert plan.add_tasks(["A", bad]).startswith("Error: ")
    assert len(plan.board) == 0


@pytest.mark.parametrize(
    ("given", "status"), [("Completed", "completed"), (" done", "completed"), ("FAILED", "failed")]
)
def test_a_status_and_a_result_are_read_as_models_send_them(given, status):
    plan = PlanTools()
    plan.add_tasks(["A"])
    assert plan.update_task_status("A", given, {"rows": 3}) == f"Task 'A' updated to {status}."
    assert plan.list_all_tasks() == [f"- A: {status} (Result: {{'rows': 3}})"]


def test_an_oversized_result_is_cut_so_that_the_loop_ends():
    plan = PlanTools()
    plan.add_tasks(["A"])
    plan.get_next_pending_task()
    reply = plan.update_task_status("A", "completed", "\ud83d" + "x" * 2_000_000)
    assert reply == "Task 'A' updated to completed."
    assert plan.board["A"].result == "\ufffd" + "x" * 999_998 + "…"


def test_the_tools_are_plain_functions_that_keep_their_hold():
    board = Board()
    tools = copy.deepcopy(PlanTools(board).tools)
    assert all(map(inspect.isfunction, tools))
    assert {tool.__name__: list(inspect.signature(tool).parameters) for tool in tools} == {
        "add_tasks": ["task_names"],
        "get_next_pending_task": [],
        "update_task_status": ["task_name", "status", "result"],
        "list_all_tasks": [],
    }
    tools[0](["A"])
    tools[1]()
    gc.collect()
    assert board.next() is None
    del tools
    gc.collect()
    assert board.next().interrupted


def test_agents_on_threads_never_share_a_task():
    board = Board()
    PlanTools(board).add_tasks([f"Task {number}" for number in range(40)])

    def work(_):
        plan, done = PlanTools(board), []
        while task := plan.get_next_pending_task():
            plan.update_task_status(task["name"], "completed")
            done.append(task["name"])
        return done

    with ThreadPoolExecutor(4) as pool:
        done = [name for names in pool.map(work, range(4)) for name in names]
    assert sorted(done) == sorted(task.subject for task in board)


def test_a_thousand_names_are_one_write(project):
    PlanTools(Board()).add_tasks([f"Task {number}" for number in range(1000)])
    assert Board().events.timestamp.nunique() == 1


def test_the_instructions_name_each_of_their_tools_and_no_other():
    plan = PlanTools()
    everything = {tool.__name__ for tool in plan.all_tools}
    assert {name for name in everything if f"`{name}`" in plan.all_instructions} == everything
    assert {name for name in everything if name in plan.instructions} == {
        tool.__name__ for tool in plan.tools
    }


def test_a_location_in_place_of_a_board_is_refused():
    with pytest.raises(NbtasksError, match=r"Use PlanTools\(Board"):
        PlanTools("some/folder")

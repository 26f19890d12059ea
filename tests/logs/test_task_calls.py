"""Which calls change a list, and how."""

import json

import pytest

from nbtasks import PlanTools, read_logs
from nbtasks.core.task_list import TaskList
from nbtasks.logs.logs import contents_of
from tests.support.history import fold
from tests.support.logs_builder import Session, listing


@pytest.fixture
def s():
    return Session()


def read(session):
    return read_logs(session.records)


def test_a_list_can_be_rebuilt_from_its_tasks_for_every_call(s):
    s.create("A"), s.create("B"), s.update(2, addBlockedBy=["1"]), s.start(2)
    s.update(1, "deleted")
    tasks, events = {}, []
    for hook in (hook for hook in s.hooks if hook["hook_event_name"] == "PostToolUse"):
        plan = TaskList("list", tasks.values())
        events += plan.record(hook["tool_name"], hook["tool_input"], hook["tool_response"])
        tasks = plan.tasks
    assert fold(events) == tasks
    assert [(t.status, t.blocked_by) for t in tasks.values()] == [
        ("deleted", ()),
        ("in_progress", ()),
    ]


@pytest.mark.parametrize(
    "answer",
    [
        {"text": "Task not found", "result": {"success": False, "error": "Task not found"}},
        {"text": "Task not found"},
        {"text": "Not allowed", "error": True},
        {"text": "TaskCompleted hook feedback:\nUpdated task #1 status"},
        None,
    ],
)
def test_an_update_that_no_result_confirms_changes_nothing(s, answer):
    s.create("A")
    call = s.ask("TaskUpdate", {"taskId": "1", "status": "completed", "subject": "B"})
    if answer:
        s.answer(call, **answer)
    assert listing(read(s)) == listing(read_logs(s.hooks)) == [("1", "A", "pending")]


def test_ids_come_from_results_even_as_text_only(s):
    first, second = (s.ask("TaskCreate", {"subject": name}) for name in ("A", "B\n#9 x"))
    s.answer(first, [{"type": "text", "text": "Task #8 created successfully: A"}])
    s.answer(second, "Task #7 created successfully: B\n#9 x")
    s.bash(output="Task #1 created successfully: decoy")
    assert listing(read(s)) == [("7", "B\n#9 x", "pending"), ("8", "A", "pending")]


def test_an_update_to_a_task_from_before_the_log_is_shown_and_named_later(s):
    s.start(4)
    task = read(s).tasks.iloc[0]
    assert (task.subject, task.status) == ("Task 4 (created outside this log)", "in_progress")
    assert read(s).tasks.created_at.isna().all()
    s.show((4, "Sow peas", "in_progress"))
    assert listing(read(s)) == [("4", "Sow peas", "in_progress")]


def test_a_result_whose_call_is_missing_still_counts_for_its_task(s):
    s.create("A")
    logs = read_logs(s.records[1:])
    assert (listing(logs), len(logs.tool_calls)) == ([("1", "A", "pending")], 0)


def test_edges_follow_the_client(s):
    s.create("A"), s.create("B"), s.create("C")
    s.update(1, addBlocks=["3"]), s.update(3, addBlockedBy=["2", "4"]), s.create("D"), s.finish(1)
    assert listing(read(s), "blocked_by")[2] == (["1", "2"],)
    s.update(2, "deleted")
    s.show((1, "A", "completed"), (3, "C", "pending"), (4, "D", "pending"))
    assert listing(read(s), "task_id", "blocked_by") == [("1", []), ("3", ["1"]), ("4", [])]


def test_a_wiped_list_keeps_its_history(s):
    s.create("A"), s.finish(1), s.create("B"), s.show()
    assert listing(read(s), "subject", "listed") == [("A", False), ("B", True)]


def test_a_snapshot_does_not_undo_an_update_that_raced_with_it(s):
    s.create("A")
    slow = s.ask("TaskList", {})
    s.finish(1)
    s.answer(slow, "#1 [pending] A")
    assert listing(read(s)) == [("1", "A", "completed")]


def test_a_subject_cannot_pose_as_another_task_in_a_text_list(s):
    s.create("x\n#7 [completed] decoy"), s.create("B")
    s.call("TaskList", {}, "#1 [pending] x\n#7 [completed] decoy (bob)\n#2 [completed] B")
    assert listing(read(s), "task_id", "status") == [("1", "pending"), ("2", "completed")]


def test_a_reminder_adds_and_corrects(s):
    s.create("A")
    shown = [
        {"id": "1", "subject": "A", "status": "completed", "owner": "ann", "blockedBy": []},
        {"id": "2", "subject": "B", "status": "pending", "blockedBy": ["1"]},
    ]
    s.add("attachment", attachment={"type": "task_reminder", "content": shown})
    logs = read(s)
    assert listing(logs, "status", "blocked_by") == [("completed", []), ("pending", ["1"])]
    assert set(logs.events.actor[1:]) == {"client"}


def test_an_id_used_again_is_another_task(s):
    s.create("A"), s.create("B"), s.update(2, "deleted"), s.create("C", 2)
    logs = read(s)
    assert listing(logs) == [("1", "A", "pending"), ("2", "C", "pending")]
    assert list(logs.all_tasks.task_id) == ["1", "2~1", "2"]


def test_ids_that_restart_begin_a_new_list(s):
    s.create("A"), s.finish(1), s.create("B", 1), s.start(1)
    assert listing(read(s), "list_id", "subject", "status", "listed") == [
        ("s1", "A", "completed", False),
        ("s1/2", "B", "in_progress", True),
    ]


def test_each_team_has_its_own_list(s):
    for team in ("red", "blue"):
        s.call("TeamCreate", {"team_name": team}, result={"team_name": team})
        s.show((1, f"Work of {team}", "pending"))
        s.call("TeamDelete", {}, result={"success": True})
    assert listing(read(s), "list_id", "subject") == [
        ("s1", "Work of red"),
        ("s1/2", "Work of blue"),
    ]


def test_a_todo_keeps_its_identity_when_moved_or_reworded(s):
    s.todos(">Write unit tests", " Update the README", " Fix step 1")
    s.todos(" Tag the release", " Fix step 2", "xWrite unit tests for the cart")
    assert read(s).all_tasks[["task_id", "subject", "status"]].values.tolist() == [
        ["1", "Write unit tests for the cart", "completed"],
        ["2", "Update the README", "deleted"],
        ["3", "Fix step 1", "deleted"],
        ["4", "Tag the release", "pending"],
        ["5", "Fix step 2", "pending"],
    ]


def test_equal_todos_stay_apart(s):
    s.todos(" Test", " Build", " Test"), s.todos("xTest", " Build", " Test")
    s.todos(" Build", ">Test", "xTest")
    assert listing(read(s), "task_id", "status") == [
        ("1", "completed"),
        ("2", "pending"),
        ("3", "in_progress"),
    ]


def test_the_same_step_in_a_new_plan_is_new_work_but_in_the_same_plan_is_reopened(s):
    s.todos("xParse", "xTest"), s.todos("xParse", ">Test"), s.todos("xParse", "xTest")
    s.todos(">Deploy", " Test")
    assert listing(read(s), "subject", "listed", "findings") == [
        ("Parse", False, []),
        ("Test", False, ["reopened"]),
        ("Deploy", True, ["left_in_progress"]),
        ("Test", True, ["never_started"]),
    ]


def test_old_todos_as_json_text(s):
    s.call("TodoWrite", {"todos": '[{"id": "7", "content": "A", "status": "in_progress"}]'})
    assert listing(read(s)) == [("1", "A", "in_progress")]


def test_a_subagents_todos_are_its_own(s):
    s.todos(">Main")
    s.delegate("a1", lambda: s.todos(">Side"))
    wanted = [("s1", "Main"), ("s1/a1", "Side")]
    unmarked = [{k: v for k, v in hook.items() if k != "agent_id"} for hook in s.hooks]
    for source in (s.records, s.hooks, s.stream(), unmarked):
        logs = read_logs(source)
        assert listing(logs, "list_id", "subject") == wanted
        assert [task.subject for task in contents_of(logs).tasks_of("s1")] == ["Main"]


@pytest.mark.parametrize("prefix", ["", "mcp__plan__"])
def test_our_own_plan_tools_are_replayed(s, prefix):
    plan = PlanTools()

    def use(tool, **given):
        reply = getattr(plan, tool)(**given)
        s.call(prefix + tool, given, reply if isinstance(reply, str) else json.dumps(reply))

    use("add_tasks", task_names=["Load", "Fit", "Plot", "Load"])
    use("get_next_pending_task")
    work = s.bash()
    use("update_task_status", task_name="Load", status="Completed", result="250 rows")
    use("update_task_status", task_name="Fit", status="failed", result="No data")
    use("update_task_status", task_name="Nope", status="completed")
    use("get_next_pending_task")
    use("list_all_tasks")
    logs = read(s)
    assert listing(logs, "subject", "status") == [
        (task.subject, task.status) for task in plan.board
    ]
    assert list(logs.tasks.result[:2]) == ["250 rows", "No data"]
    assert logs.tool_calls.set_index("call_id").task_id[work] == "1"


def test_another_servers_tool_of_the_same_name_makes_no_task(s):
    s.call("mcp__other__add_tasks", {"task_names": ["A"]}, "Created 1 item in Inbox")
    assert read(s).tasks.empty

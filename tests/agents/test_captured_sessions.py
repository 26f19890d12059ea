"""Real clients' hook payloads, against the state that each client itself ended in."""

import json

import pytest

from nbtasks import Board, read_logs
from nbtasks.board.board import access_of
from tests.support.hooks import in_this_process, records
from tests.support.needs import need_data

pytestmark = pytest.mark.slow

# That client does not say which todos are a subagent's. It is too old for live hooks.
TOO_OLD = "todowrite_subagent-v2.0.77"
RUNS = sorted(run for run in need_data("captures").iterdir() if run.name != TOO_OLD)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_the_board_and_the_log_end_as_the_client_did(run, project, monkeypatch):
    expected = json.loads((run / "expected.json").read_bytes())
    list_id = expected["list_id"]
    if list_id not in expected["session_ids"]:
        monkeypatch.setenv("CLAUDE_CODE_TASK_LIST_ID", list_id)
    for line in (run / "hooks.jsonl").read_bytes().splitlines():
        assert in_this_process({**json.loads(line), "cwd": str(project)}).count("A person") == 0
    plan = f"claude-{list_id[:8] if list_id in expected['session_ids'] else list_id}"
    tasks, wanted = [record.task for record in records(project, plan)], expected["tasks"]
    if run.name.startswith("todowrite"):
        # Finished todos that a later list leaves out stay on the board.
        listed = [(task["subject"], task["status"]) for task in wanted]
        shown = [(task.subject, task.status) for task in tasks]
        assert [task for task in shown if task in listed or task[1] != "completed"] == listed
        return
    state = access_of(Board(project)).read(lambda store: store.value(f"claude-tasks:{list_id}"))
    numbers = {board_id: number for number, board_id in (state or {"ids": {}})["ids"].items()}
    found = {
        numbers[task.id]: (
            task.subject,
            task.description,
            task.status,
            task.owner,
            sorted(numbers[other] for other in task.blocked_by),
        )
        for task in tasks
    }
    # Another program wrote these tasks, and no payload holds their descriptions.
    unseen = ("1", "2") if run.name == "external_files" else ()
    assert found == {
        task["id"]: (
            task["subject"].strip() or "(no subject)",
            None if task["id"] in unseen else task["description"] or None,
            task["status"],
            task["owner"],
            sorted(task["blocked_by"]),
        )
        for task in wanted
    }
    assert all(task.interrupted for task in tasks if task.status == "in_progress") or (
        "kill" in run.name
    )
    if wanted:
        logged = read_logs(project / ".nbtasks" / "hooks", cache=False).tasks
        logged = logged[logged.list_id == list_id]
        assert dict(zip(logged.task_id, logged.status, strict=True)) == {
            task["id"]: task["status"] for task in wanted
        }

"""Other people's logs against their model-labelled answers, and inputs after public bug reports."""

import json
import shutil
from collections import Counter

import pytest

from tests.support.logs_captures import TOKENS, read_quietly
from tests.support.needs import need_data

pytestmark = pytest.mark.slow

PUBLIC, REPORTS = need_data("public"), need_data("reports")
LABELS = json.loads((PUBLIC / "expected.json").read_bytes())["files"]
LOGS = {name: label for name, label in LABELS.items() if label["kind"] != "tasks-md"}
# The label has no list here. We show an update whose task was created before the log began.
UPDATE_ONLY = "hooks/operator-pre_tool_use.json"


def beginning(name, count):
    data = (PUBLIC / name).read_bytes()
    if LOGS[name]["format"] == "json-array":
        return read_quietly(json.loads(data)[:count])
    return read_quietly([line for line in data.split(b"\n")[:count] if line])


def assert_tasks(logs, wanted):
    tasks = logs.tasks
    if wanted and "id" not in wanted[0]:  # The latest whole list, which has no ids.
        tasks = tasks[tasks.listed & (tasks.list_id == tasks.session_id)]
        found = sorted(zip(tasks.subject, tasks.status, strict=True))
        assert found == sorted((task["subject"], task["status"]) for task in wanted)
    else:
        found = list(zip(tasks.task_id, tasks.subject, tasks.status, strict=True))
        wanted = sorted(wanted, key=lambda task: int(task["id"]))
        assert found == [(task["id"], task["subject"], task["status"]) for task in wanted]


@pytest.mark.parametrize("name", LOGS)
def test_a_public_log_matches_its_labels(name, tmp_path):
    # A label is that of one file, without its subagents' files.
    label, logs = LOGS[name], read_quietly(shutil.copy(PUBLIC / name, tmp_path))
    calls = logs.tool_calls
    assert len(calls) == label["tool_calls"] + label.get("nested_tool_calls", 0)
    own = calls[calls.agent_id.isna()] if "nested_tool_calls" in label else calls
    assert Counter(own.tool) == label["tool_calls_by_name"]
    assert len(logs.sessions) == label.get("sessions", 1)
    assert logs.problems.empty
    if name == UPDATE_ONLY:
        assert logs.tasks[["task_id", "status"]].values.tolist() == [["6", "completed"]]
    else:
        assert_tasks(logs, label["tasks"] or [])


@pytest.mark.parametrize("name", [name for name in LOGS if "midway" in LOGS[name]])
def test_a_public_log_matches_midway(name):
    midway = LOGS[name]["midway"]
    assert_tasks(beginning(name, midway["through"]), midway["tasks"])


CHECKPOINTS = [(name, point) for name in LOGS for point in LOGS[name].get("checkpoints", ())]


@pytest.mark.parametrize(("name", "point"), CHECKPOINTS)
def test_the_replay_agrees_with_the_clients_next_snapshot(name, point):
    if point["vs_replay"] == "equal":
        assert_tasks(beginning(name, point["at"] - 1), point["tasks"])
    tasks = beginning(name, point["at"]).tasks
    assert sorted(tasks.task_id[tasks.listed]) == sorted(task["id"] for task in point["tasks"])


@pytest.mark.parametrize("name", ["quantstats", "mqtt"])
def test_split_hook_files_join_without_doubling(name):
    logs = read_quietly(PUBLIC / "hooks" / f"{name}-p*_tool_use.json")
    before, after = (LOGS[f"hooks/{name}-{side}_tool_use.json"] for side in ("pre", "post"))
    only_after = {"Bash": 1} if name == "mqtt" else {}  # Its call was never logged.
    assert Counter(logs.tool_calls.tool) == Counter(before["tool_calls_by_name"]) + Counter(
        only_after
    )
    assert logs.tool_calls.is_error.notna().sum() == after["tool_calls"]
    assert_tasks(logs, after["tasks"] or [])


@pytest.mark.parametrize("name", sorted(path.parent.name for path in REPORTS.glob("*/input.jsonl")))
def test_a_reported_fault_reads_right(name, tmp_path):
    wanted = json.loads((REPORTS / name / "expected.json").read_bytes())
    data = (REPORTS / name / "input.jsonl").read_bytes()
    if grow := wanted.get("expand"):
        data = data.replace(grow["replace"].encode(), grow["with"].encode() * grow["times"])
    path = tmp_path / wanted.get("place_in_folder", "logs") / "input.jsonl"
    path.parent.mkdir()
    path.write_bytes(data)
    logs = read_quietly(tmp_path)
    calls = logs.tool_calls
    assert_tasks(logs, wanted["tasks"])
    found = {
        "tool_calls": len(calls),
        "failed_tool_calls": calls.is_error.sum(),
        "calls_without_result": list(calls.call_id[calls.is_error.isna()]),
        "prompts": list(logs.prompts.text),
        "project": logs.sessions.project[0],
        "api_messages": len(logs.usage),
        "usage": {theirs: logs.usage[ours].sum() for theirs, ours in TOKENS.items()},
    }
    assert {k: v for k, v in found.items() if k in wanted} == {
        k: v for k, v in wanted.items() if k in found
    }
    # Lines 1 and 5 hold only whole records, so nothing of them goes unused.
    assert list(logs.problems.line) == ([3, 8] if wanted["bad_lines"] else [])

"""Runs of the real client, each compared with the client's own state at its end."""

import json

import pytest

from tests.support.logs_captures import PLACES, differences, read_capture, read_quietly, task_rows
from tests.support.needs import need_data

pytestmark = pytest.mark.slow

CAPTURES = need_data("captures")
NAMES = sorted(path.name for path in CAPTURES.iterdir())

# What a source does not hold: (what differs, from which sources, in which runs, and why).
NOT_IN_THE_SOURCE = [
    (
        "tasks",
        ("transcripts", "hooks", "stream"),
        ("external_files",),
        "Another program wrote two tasks, and no call ever shows their descriptions.",
    ),
    (
        "tasks",
        ("transcripts", "stream"),
        ("killed_after_update",),
        "The client died between applying an update and writing its result.",
    ),
    (
        "tasks",
        ("transcripts", "stream"),
        ("rewritten_by_hook-v2.1.45",),
        "A hook rewrote a description, which this client's result does not repeat.",
    ),
    (
        "calls",
        ("hooks",),
        (
            "background_bash-v2.1.45",
            "invalid_input-v2.1.45",
            "todowrite-v2.0.77",
            "todowrite-v2.1.45",
        ),
        "These clients fire no hook for a call that fails validation.",
    ),
    (
        "tokens",
        ("stream",),
        tuple(name for name in NAMES if name.startswith("killed")),
        "Output tokens are only in the closing result, which a killed client never writes.",
    ),
    (
        "tokens",
        ("stream",),
        tuple(name for name in NAMES if name.endswith("v2.0.77")),
        "This client's warm-up requests are in its transcripts but not in its stream.",
    ),
]
# An interactive client prints no stream.
CASES = [(n, s) for n in NAMES for s in PLACES if not (s == "stream" and n.startswith("terminal"))]


@pytest.mark.parametrize(("name", "source"), CASES)
def test_a_run_reads_as_the_client_held_it(name, source):
    expected, logs = read_capture(CAPTURES / name, source)
    found = differences(expected, logs, source)
    excused = {
        what for what, sources, names, _ in NOT_IN_THE_SOURCE if source in sources and name in names
    }
    assert set(found) == excused, found
    # The other files of a capture are the rig's own, and are rightly reported as no logs.
    rig_files = ("expected.json", "oracle.jsonl", "served.jsonl")
    assert [path for path in logs.problems.path if not path.endswith(rig_files)] == []


def test_all_runs_read_together_keep_their_own_answers():
    logs = read_quietly(CAPTURES)
    # Two runs share each of these lists' names, so together they are rightly one list.
    for name in [n for n in NAMES if not n.startswith(("shared_list", "external_files"))]:
        expected, alone = read_capture(CAPTURES / name, "folder")
        assert task_rows(logs, expected["list_id"]) == task_rows(alone, expected["list_id"]), name
        ours = logs.sessions[logs.sessions.session_id.isin(expected["session_ids"])]
        assert ours.n_tool_calls.sum() == expected["tool_calls"], name
        assert ours.output_tokens.sum() == expected["usage_recoverable"]["output_tokens"], name


@pytest.mark.parametrize("name", ["basic", "subagent", "subagents_parallel", "usage_repeated"])
def test_cost_equals_the_clients_own_figure(name):
    lines = (CAPTURES / name / "stream.jsonl").read_bytes().splitlines()
    result = [record for record in map(json.loads, lines) if record["type"] == "result"][-1]
    for source in ("transcripts", "stream"):
        _, logs = read_capture(CAPTURES / name, source)
        assert logs.sessions.cost_usd.sum() == pytest.approx(result["total_cost_usd"])


@pytest.mark.parametrize("name", ["subagent", "subagent_dependencies", "subagents_parallel"])
def test_a_main_transcript_alone_has_what_its_subagents_did_to_the_list(name):
    expected, _ = read_capture(CAPTURES / name, "hooks")
    logs = read_quietly(CAPTURES / name / "projects/*/*.jsonl")
    assert task_rows(logs, expected["list_id"]) == expected["tasks"]

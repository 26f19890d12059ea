"""What is particular to Harbor's trajectories."""

import pytest

from nbtasks import read_logs
from nbtasks.core.errors import NbtasksWarning
from tests.support import logs_builder
from tests.support.logs_builder import write_lines
from tests.support.other_agents import ITEMS
from tests.support.trajectories import METRICS, call, orchard, reply, trajectory, user

TOKENS = ["input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"]


def tokens(logs):
    return list(logs.usage[TOKENS].sum())


@pytest.fixture
def read(tmp_path):
    def read(*documents):
        for number, document in enumerate(documents):
            write_lines(tmp_path / str(number) / "trajectory.json", [document])
        return read_logs(tmp_path, strict=True)

    return read


def test_a_session_is_the_agents_that_the_file_names(read):
    logs = read(orchard())
    assert logs.sessions[["agent", "client_version", "title"]].values.tolist() == [
        ["gardener", "2.0", "Tidy the orchard"]
    ]
    assert tokens(logs) == [300, 60, 150, 0]
    assert logs.sessions.cost_usd[0] == pytest.approx((300 * 3 + 60 * 15 + 150 * 0.3) / 1e6)


@pytest.mark.parametrize("session", ["run-2", None])
def test_untimed_runs_with_the_same_call_ids_are_not_copies(read, session):
    first = trajectory(user("Go"), call("bash", {"command": "ls"}), session=session and "run-1")
    second = trajectory(user("Go"), call("bash", {"command": "ls"}, "pears"), session=session)
    assert list(read(first, second).sessions.n_tool_calls) == [1, 1]


@pytest.mark.parametrize("mark", [{"is_copied_context": True}, {}])
def test_a_continuation_joins_its_run_without_what_it_copied(read, mark):
    first = trajectory(user("Go"), reply("One"), continued_trajectory_ref="trajectory.cont-1.json")
    second = trajectory(
        user("Go", **mark),
        reply("One", metrics=None, **mark),
        reply("Two"),
        session="run-1-cont-1",
        agent={"extra": {"continuation_index": 1}},
        final_metrics={"total_prompt_tokens": 300, "total_completion_tokens": 40},
    )
    logs = read(second, first)
    assert list(logs.sessions.session_id) == ["run-1"]
    assert list(logs.messages.text) == ["Go", "One", "Two"]
    assert tokens(logs) == [200, 40, 100, 0]


def test_an_embedded_subagent_works_for_the_task_that_launched_it(read):
    inner = trajectory(user("Look"), reply("Seen"), session=None, trajectory_id="scout")
    launch = call("delegate", {}, result={"subagent_trajectory_ref": [{"trajectory_id": "scout"}]})
    plan = call("write_todos", {"todos": ITEMS})
    logs = read(trajectory(user("Go"), plan, launch, subagent_trajectories=[inner]))
    assert list(logs.prompts.text) == ["Go"]
    assert logs.usage.query("agent_id == 'scout'").task_id.tolist() == ["2"]
    assert not logs.sessions.is_partial[0]


def test_a_subagent_in_another_file_counts_once_and_is_missed_if_absent(read):
    reference = {"session_id": "scout", "trajectory_path": "scout.json"}
    launch = call("delegate", {}, result={"subagent_trajectory_ref": [reference]})
    totals = {"total_prompt_tokens": 300, "total_completion_tokens": 40}
    parent = trajectory(user("Go"), launch, final_metrics=totals)
    assert read(parent).sessions.is_partial[0]
    logs = read(parent, trajectory(user("Look"), reply(), session="scout"))
    assert list(logs.sessions.parent_session_id.fillna("")) == ["", "run-1"]
    assert tokens(logs) == [200, 40, 100, 0]
    assert not logs.sessions.is_partial.any()


def test_a_summary_that_is_handed_on_is_no_prompt(read):
    results = [{"subagent_trajectory_ref": [{"session_id": "summary"}]}]
    summary = {
        "source": "system",
        "message": "A summarization.",
        "observation": {"results": results},
    }
    logs = read(trajectory(user("Go"), reply(), summary, user("So far..."), reply()))
    assert list(logs.prompts.text) == ["Go"]
    assert list(logs.incidents.kind) == ["compaction"]


def test_totals_add_what_the_steps_lack_and_price_an_unlisted_model(read):
    totals = {"total_prompt_tokens": 1000, "total_completion_tokens": 90, "total_cost_usd": 0.5}
    totals["total_cached_tokens"] = 400
    logs = read(trajectory(reply(), agent={"model_name": "home-made"}, final_metrics=totals))
    assert tokens(logs) == [600, 90, 400, 0]
    assert logs.sessions.cost_usd[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("agent", "metrics", "expected"),
    [
        ("claude-code", {"extra": {"cache_creation_input_tokens": 30}}, [70, 20, 50, 30]),
        ("opencode", {"extra": {"cache_write_tokens": 30}}, [100, 20, 50, 30]),
        ("gardener", {"cached_tokens": 900}, [150, 20, 900, 0]),
    ],
)
def test_cached_tokens_count_once(read, agent, metrics, expected):
    logs = read(trajectory(reply(metrics=METRICS | metrics), agent={"name": agent}))
    assert tokens(logs) == expected


@pytest.mark.parametrize(
    ("agent", "output", "extra", "outcome", "code"),
    [
        ("claude-code", "Exit code 2\n\n[error] tool reported failure", {}, "failed", 2),
        ("claude-code", "User rejected it", {"tool_result_is_error": True}, "refused", None),
        ("claude-code", "Exit code: 3\n\n[stdout]\nExit code: 3", {}, "ok", 0),
        ("codex", "Process exited with code 1\nOutput:", {}, "failed", 1),
        ("codex", "exec command rejected by user", {}, "refused", None),
        ("mini-swe-agent", '{"returncode": 4, "output": ""}', {}, "failed", 4),
        ("pi", "No", {"is_error": True}, "failed", None),
        ("gardener", "Error: said in passing", {}, "ok", None),
    ],
)
def test_what_became_of_a_call(read, agent, output, extra, outcome, code):
    step = call("bash", {"command": "make"}, output, {"extra": extra})
    row = read(trajectory(step, agent={"name": agent})).tool_calls.iloc[0]
    assert (row.outcome, row.fillna({"exit_code": -1}).exit_code) == (outcome, code or -(code != 0))


def test_a_command_of_codex_ends_where_the_wait_for_it_does(read):
    logs = read(
        trajectory(
            user("<environment_context>\n<cwd>/farm</cwd>\n</environment_context>"),
            user("Go"),
            call("exec_command", {"cmd": "pytest"}, "Process running with session ID 7\nOutput:"),
            call("write_stdin", {"session_id": 7}, "Process exited with code 1\nOutput:\nNo"),
            agent={"name": "codex"},
        )
    )
    assert list(logs.prompts.text) == ["Go"]
    assert list(logs.tool_calls.outcome) == ["failed", "ok"]


@pytest.mark.parametrize(("results", "outputs"), [("a", "aa"), ("ab", "ab"), ("", [None, None])])
def test_results_that_name_no_call(read, results, outputs):
    calls = [
        {"tool_call_id": key, "function_name": "bash_command", "arguments": {"keystrokes": key}}
        for key in ("ls", "pwd")
    ]
    observation = {"results": [{"content": text} for text in results]}
    logs = read(trajectory(reply(tool_calls=calls, observation=observation)))
    assert list(logs.tool_calls.summary) == ["ls", "pwd"]
    assert [logs.call(name).output for name in logs.tool_calls.call_id] == list(outputs)


def test_the_agents_own_log_replaces_the_trajectory_made_from_it(read, tmp_path):
    write_lines(tmp_path / "sessions" / "run-1.jsonl", logs_builder.orchard("run-1").records)
    logs = read(orchard())
    assert (len(logs.sessions), len(logs.tool_calls), len(logs.usage)) == (1, 8, 9)


def test_a_trajectory_named_alone_brings_its_continuation_and_the_agents_own_log(tmp_path):
    first = write_lines(tmp_path / "agent/trajectory.json", [trajectory(user("Go"), reply("One"))])
    second = trajectory(reply("Two"), session="run-1-cont-1")
    write_lines(first.with_name("trajectory.cont-1.json"), [second])
    write_lines(first.with_name("other.json"), [trajectory(user("Go"), session="run-2")])
    assert list(read_logs(first).messages.text) == ["Go", "One", "Two"]
    write_lines(tmp_path / "agent/sessions/run-1.jsonl", logs_builder.orchard("run-1").records)
    assert len(read_logs(first).usage) == 9


def test_a_step_of_no_known_source_is_a_problem():
    with pytest.warns(NbtasksWarning, match="1 of its steps"):
        logs = read_logs([trajectory(reply(source=" Agent"), reply(source="robot"))])
    assert len(logs.usage) == 1


def test_the_total_cost_leads_where_the_steps_shares_exceed_it(read):
    steps = [reply(text, metrics=METRICS | {"cost_usd": 0.3}) for text in ("One", "Two")]
    totals = {"total_prompt_tokens": 300, "total_completion_tokens": 40, "total_cost_usd": 0.4}
    logs = read(trajectory(*steps, agent={"model_name": "home-grown"}, final_metrics=totals))
    assert logs.sessions.cost_usd[0] == pytest.approx(0.4)


def test_claude_codes_call_with_no_result_ended_if_the_agent_went_on(read):
    made, last = (call("Bash", {"command": name}) | {"observation": None} for name in ("cd", "ls"))
    logs = read(trajectory(user("Go"), made, last, user("Stop"), agent={"name": "claude-code"}))
    assert list(logs.tool_calls.outcome) == ["ok", "cancelled"]


def test_the_list_of_copilot_in_vs_code(read):
    items = [
        {"id": 1, "title": "Mow", "description": "The verge", "status": "in-progress"},
        {"id": 2, "title": "Rake", "status": "not-started"},
    ]
    calls = [
        call("manage_todo_list", given) for given in ({"todoList": items}, {"operation": "read"})
    ]
    listed = logs_builder.listing(read(trajectory(user("Go"), *calls)))
    assert listed == [("1", "Mow", "in_progress"), ("2", "Rake", "pending")]


def test_the_project_is_the_outermost_of_the_folders(read):
    client = {"extra": {"cwds": ["/farm/shed", "/farm"]}}
    assert list(read(trajectory(user("Go"), agent=client)).sessions.project) == ["farm"]

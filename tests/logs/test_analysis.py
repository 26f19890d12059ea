"""Attribution, cost, findings, `as_of` and `compare`."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import genai_prices
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbtasks import NbtasksError, read_logs
from nbtasks.frames.schema import FINDING_RULES, LOG_FRAMES, SPEND
from nbtasks.logs.decoding.detect_tests import kind_of_run
from tests.support.logs_builder import REPLY_COST, START, Session, listing, orchard
from tests.support.logs_captures import assert_same_frames


@pytest.fixture
def s():
    return Session()


def owners(session):
    calls = read_logs(session.records).tool_calls
    calls = calls[calls.tool == "Bash"]
    return dict(zip(calls.summary, calls.task_id.fillna(calls.phase.astype("string")), strict=True))


def test_frames_have_their_types_with_rows_and_without():
    full, empty = read_logs(orchard().records), read_logs([])
    for name, (_, schema) in LOG_FRAMES.items():
        assert getattr(full, name).dtypes.equals(getattr(empty, name).dtypes)
        found = getattr(empty, name).dtypes.astype(str).to_dict()
        assert found == {column.name: column.dtype for column in schema}
        assert not any(hasattr(pd.DataFrame, column.name) for column in schema)


def test_a_frame_can_be_changed_without_changing_the_logs():
    logs = read_logs(orchard().records)
    for column in logs.tasks:
        logs.tasks.loc[0, column] = None
    assert logs.all_tasks.iloc[0].subject == "Prune the pears"
    assert logs.all_tasks.iloc[0].output_tokens == 200


def test_the_totals_of_a_task():
    task = read_logs(orchard().records).tasks.iloc[0]
    assert task[["n_tool_calls", "n_tool_errors", "attempts", "cache_read_tokens"]].tolist() == [
        2,
        0,
        1,
        2000,
    ]
    assert (task.files, task.active_time) == (["/work/orchard/pears.py"], timedelta(seconds=4))
    assert task.started_at == START + timedelta(seconds=9)
    assert task.cost_usd == pytest.approx(2 * REPLY_COST)


def test_work_goes_to_the_latest_unfinished_task_or_to_a_phase(s):
    s.bash("explore"), s.create("A"), s.create("B"), s.bash("think"), s.start(1), s.bash("a")
    s.start(2), s.bash("b"), s.finish(2), s.bash("a again"), s.finish(1), s.bash("wrap up")
    assert owners(s) == {
        "explore": "before_plan",
        "think": "between_tasks",
        "a": "1",
        "b": "2",
        "a again": "1",
        "wrap up": "after_plan",
    }


def test_calls_go_with_their_reply_even_after_an_update_in_it(s):
    s.create("A"), s.start(1)
    reply = s.records[-2]["message"]
    s.bash("same reply")
    s.records[-2]["message"]["id"] = reply["id"]
    assert owners(s) == {"same reply": "between_tasks"}


def test_a_subagent_inherits_until_it_takes_a_task_of_its_own(s):
    def work():
        s.bash("inherited"), s.delegate("a2", lambda: s.bash("nested"))
        s.start(2), s.bash("own"), s.finish(1), s.finish(2), s.bash("inherited again")

    s.create("A"), s.create("B"), s.start(1), s.delegate("a1", work), s.bash("main")
    wanted = {"inherited": "1", "nested": "1", "own": "2", "inherited again": "1"}
    assert owners(s) == wanted | {"main": "after_plan"}
    del s.records[-3:]  # The subagent has not returned yet.
    assert owners(s) == wanted


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["prompt", "create", "todos", "update", "bash", "edit", "agent", "reply"]),
        st.integers(1, 4),
        st.sampled_from(["pending", "in_progress", "in_progress", "completed", "deleted"]),
    ),
    max_size=30,
)


def act(s, steps):
    for place, (step, number, status) in enumerate(steps):
        if step == "agent":
            return s.delegate(s.new_id("a"), lambda rest=steps[place + 1 :]: act(s, rest))
        {
            "prompt": lambda: s.prompt("Go on"),
            "create": lambda n=number: s.create(f"Task {n}", n),
            "todos": lambda n=number: s.todos(f">Step {n}", f" Step {n + 1}"),
            "update": lambda n=number, to=status: s.update(n, to),
            "bash": lambda n=number: s.bash(error=n == 1),
            "edit": lambda n=number: s.edit(f"{n}.py"),
            "reply": lambda n=number: s.reply(output_tokens=n, cache_read_input_tokens=n * 99_999),
        }[step]()
    return None


@given(STEPS, STEPS)
def test_the_parts_add_up_to_the_session(first, second):
    s = Session()
    s.prompt("Begin"), s.reply(), act(s, first), act(s, second)
    logs = read_logs(s.records)
    session, usage, calls = logs.sessions.iloc[0], logs.usage, logs.tool_calls
    replies = [record["message"] for record in s.records if record["type"] == "assistant"]
    assert session.output_tokens == sum(reply["usage"]["output_tokens"] for reply in replies)
    outside = usage[usage.task_id.isna()]
    assert list(usage.phase == "in_task") == list(usage.task_id.notna())
    for name in (column.name for column in SPEND):
        whole = pytest.approx(session[name], rel=1e-12)
        assert logs.all_tasks[name].sum() + outside[name].sum() == whole
        assert logs.prompts[name].sum() == whole
        assert logs.work[name].sum() == whole
    assert logs.work.n_tool_calls.sum() == session.n_tool_calls
    assert logs.all_tasks.n_tool_calls.sum() + calls.task_id.isna().sum() == session.n_tool_calls
    assert logs.prompts.n_tool_errors.sum() == calls.is_error.sum() == session.n_tool_errors


@pytest.mark.parametrize(
    "model", ["claude-sonnet-4-5-20250929", "claude-opus-4-6", "claude-haiku-4-5"]
)
@pytest.mark.parametrize("month", [2, 4])
def test_cost_equals_the_price_library_across_tiers_and_dates(model, month):
    when = datetime(2026, month, 1, tzinfo=UTC)
    s, wanted = Session(model=model, start=when), []
    for read in (1000, 199_790, 199_791):
        s.reply(cache_read_input_tokens=read, cache_creation={"ephemeral_1h_input_tokens": 50})
        tokens = {"cache_read_tokens": read, "cache_write_tokens": 200, "cache_write_1h_tokens": 50}
        usage = genai_prices.Usage(input_tokens=210 + read, output_tokens=100, **tokens)
        price = genai_prices.calc_price(usage, model, genai_request_timestamp=when)
        wanted.append(float(price.total_price))
    assert list(read_logs(s.records).usage.cost_usd) == pytest.approx(wanted)


def test_an_unknown_price_is_missing_until_given():
    records = orchard(model="home-made-7b").records
    logs = read_logs(records)
    assert logs.usage.cost_usd.isna().all() and logs.sessions.cost_usd.isna().all()
    assert "no price for home-made-7b" in repr(logs)
    rates = {"input": 5, "output": 25, "cache_read": 0.5, "cache_write": 6.25}
    assert read_logs(records, prices={"home-made": rates}).usage.cost_usd[0] == pytest.approx(
        REPLY_COST
    )


def test_one_rate_can_be_overridden_and_gateway_names_are_priced():
    records = orchard(model="us.anthropic.claude-opus-4-7-v1:0").records
    # Bedrock's regional endpoints charge a tenth more.
    assert read_logs(records).usage.cost_usd[0] == pytest.approx(1.1 * REPLY_COST)
    free_output = read_logs(records, prices={"us.anthropic": {"output": 0}})
    assert free_output.usage.cost_usd[0] == pytest.approx(1.1 * (REPLY_COST - 0.0025))


def test_a_session_with_no_tasks_says_why_and_has_its_prompts(s):
    s.prompt("Fix it"), s.edit("a.py"), s.edit("b.py", error=True), s.prompt("Thanks"), s.reply()
    logs = read_logs(s.records)
    assert "no task tool was called" in repr(logs)
    assert "CLAUDE_CODE_ENABLE_TODO_TOOLS=1" in repr(logs)
    assert logs.prompts[["text", "n_tool_calls", "n_tool_errors", "files"]].values.tolist() == [
        ["Fix it", 2, 1, ["a.py"]],
        ["Thanks", 0, 0, []],
    ]
    assert list(logs.prompts.active_time) == [timedelta(seconds=4), timedelta(seconds=1)]


def found(session):
    findings = read_logs(session.records).findings
    return list(zip(findings.task_id, findings.finding, findings.call_id, strict=True))


def test_each_finding_points_to_its_call(s):
    s.create("Left"), s.create("Dropped"), s.create("Reopened")
    waiting, left = s.create("Waiting"), s.start(1)
    dropped, _, reopened = s.update(2, "deleted"), s.finish(3), s.start(3)
    job = s.call(
        "Bash", {"command": "make", "run_in_background": True}, result={"backgroundTaskId": "b1"}
    )
    test = s.bash("pytest | tail", "== 1 failed, 3 passed in 0.2s ==")
    s.finish(3)
    late = s.create("Late")
    s.finish(5)
    assert found(s) == [
        ("1", "left_in_progress", left),
        ("2", "dropped", dropped),
        ("3", "reopened", reopened),
        ("3", "done_after_failing_test", test),
        ("3", "done_with_job_running", job),
        ("4", "never_started", waiting),
        ("5", "added_late", late),
    ]
    assert {name for _, name, _ in found(s)} == FINDING_RULES.keys()


NOTICE = "<task-notification>\n<task-id>b1</task-id>\n<status>completed</status>"


@pytest.mark.parametrize(
    "end",
    [
        lambda s: s.prompt(NOTICE),
        lambda s: s.add("queue-operation", content=NOTICE),
        lambda s: s.add("attachment", attachment={"type": "queued_command", "prompt": NOTICE}),
        lambda s: s.call("TaskStop", {"task_id": "b1"}),
        lambda s: s.call("BashOutput", {"bash_id": "b1"}, "<status>completed</status>"),
    ],
)
def test_ordinary_work_has_no_findings(s, end):
    s.prompt("One"), s.create("A"), s.create("Never started, yet done"), s.start(1)
    s.call(
        "Bash",
        {"command": "make", "run_in_background": True},
        "Command running in background with ID: b1.",
    )
    s.bash("pytest", "1 failed", error=True), s.bash("pytest", "2 passed")
    s.bash("pytest", "pytest: command not found", error=True), s.bash("cat test.log", "9 failed")
    end(s), s.finish(1), s.finish(2), s.prompt("Two"), s.create("A fresh plan"), s.finish(3)
    assert found(s) == []


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("cd app && uv run pytest -q 2>&1 | tail -5", "FAILED tests/a.py::test_b\n1 failed"),
        (".venv/bin/python -m unittest", "FAILED (failures=2)"),
        ("CI=1 npm run test:unit", "Tests:  \x1b[31m2 failed\x1b[0m, 5 passed"),
        ("npx jest", "FAIL src/a.test.js"),
        ("go test ./...", "ok  \tpkg/a\n--- FAIL: TestB"),
        ("cargo test", "test result: FAILED. 3 passed; 1 failed"),
        ("bundle exec rspec", "4 examples, 1 failure"),
    ],
)
def test_a_failure_is_read_from_the_runners_summary(s, command, output):
    s.create("A"), s.start(1)
    test = s.bash(command, output)
    s.finish(1)
    assert found(s) == [("1", "done_after_failing_test", test)]


@pytest.mark.parametrize(
    "command", ["pip install pytest", "grep pytest tox.ini", "cat pytest.ini", "pytest --version"]
)
def test_naming_a_runner_is_not_running_it(command):
    assert kind_of_run(command) is None


def test_as_of_equals_reading_the_log_at_that_moment():
    records = orchard().records
    logs = read_logs(records)
    for count in range(1, len(records) + 1):
        assert_same_frames(logs.as_of(records[count - 1]["timestamp"]), read_logs(records[:count]))
    assert logs.as_of("2026-03-01").sessions.empty
    assert listing(logs.as_of(logs.events.timestamp[3]), "status")[0] == ("in_progress",)
    with pytest.raises(NbtasksError, match="record no times"):
        read_logs(orchard().hooks).as_of(START)


def test_a_session_is_found_by_its_prefix():
    logs = read_logs(orchard("abc").records + orchard("abd").records)
    assert_same_frames(logs.session("abd"), read_logs(orchard("abd").records), skip=["line"])
    for prefix, message in (("ab", "2 sessions start with 'ab'"), ("x", "No session starts")):
        with pytest.raises(NbtasksError, match=message):
            logs.session(prefix)


def test_compare_says_how_each_pair_was_matched():
    other = Session("b")
    other.create("Paint the gate"), other.create("mow the  verge"), other.create("Prune all pears")
    frame = read_logs(orchard("a").records + other.records).compare("a", "b")
    assert frame[["match", "task_id_a", "task_id_b"]].fillna("").values.tolist() == [
        ["similar", "1", "3"],
        ["only_a", "2", ""],
        ["exact", "3", "2"],
        ["only_b", "", "1"],
    ]
    assert (frame.status_a[0], frame.status_b[0], frame.output_tokens_a[0]) == (
        "completed",
        "pending",
        200,
    )


def test_compare_falls_back_to_prompts():
    sessions = [Session(name) for name in "ab"]
    for session in sessions:
        session.prompt("Fix it"), session.reply()
    frame = read_logs(sessions[0].records + sessions[1].records).compare("a", "b")
    assert frame[["match", "subject_b", "output_tokens_b"]].values.tolist() == [
        ["exact", "Fix it", 100]
    ]


def test_the_guide_states_each_rule_as_the_code_does():
    guide = (Path(__file__).parents[2] / "docs" / "findings.md").read_text(encoding="utf-8")
    assert [
        name for name, rule in FINDING_RULES.items() if f"| `{name}` | {rule} |" not in guide
    ] == []


def test_a_command_that_times_out_becomes_a_job_and_is_no_passing_test(s):
    s.create("A"), s.start(1)
    failed = s.bash("pytest", "1 failed")
    text = (
        "Command did not complete within its 120s timeout and was moved to the background (ID: b7)."
    )
    job = s.bash("pytest", text)
    s.finish(1)
    assert found(s) == [
        ("1", "done_after_failing_test", failed),
        ("1", "done_with_job_running", job),
    ]

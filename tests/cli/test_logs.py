import json
import subprocess
import sys

import pytest

from nbtasks import read_logs
from nbtasks.core.text import short_ids
from nbtasks.frames.schema import LOG_FRAMES
from nbtasks.samples import write_logs
from tests.support import other_agents
from tests.support.logs_builder import write_lines


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return write_logs(tmp_path_factory.mktemp("samples"))


def part(report, title):
    (found,) = (text for text in report.split("\n\n") if text.startswith(title))
    return found.splitlines()


def test_the_report_answers_the_questions(nbtasks, samples):
    logs, report = read_logs(samples), nbtasks("logs", samples, "--top", "3")
    total = logs.usage["cost_usd"].sum()
    outside = total - logs.all_tasks["cost_usd"].sum()
    costliest = logs.tasks.nlargest(3, "cost_usd")["subject"]
    assert report.startswith("7 sessions, 22 tasks (19 completed), 174 tool calls")
    assert f"about ${total:.2f}" in report
    rows = part(report, "Costliest tasks (3 of 24)")[2:]
    assert all(row.endswith(subject) for row, subject in zip(rows, costliest, strict=True))
    assert f"${outside:.2f} ({outside / total:.0%})" in part(report, "Spend outside")[0]
    assert "pytest tests/test_cart.py" in "".join(part(report, "Called done"))
    assert part(report, "Abandoned")[0] == "Abandoned (3 of 5)"
    assert "reopened" in "".join(part(report, "Changes of plan"))
    assert "CLAUDE_CODE_ENABLE_TODO_TOOLS=1" in report


def test_a_session_without_tasks_shows_its_prompts_and_says_why(nbtasks, samples):
    report = nbtasks("logs", samples, "--session", "sample-prompts")
    assert part(report, "Prompts")[2].endswith("Why does test_month_end fail now and then?")
    assert "CLAUDE_CODE_ENABLE_TODO_TOOLS=1" in report


def test_a_session_names_its_forks_and_subagents(nbtasks, project):
    links = {"a": {}, "b": {"parentID": "a"}, "c": {"fork": {"sessionID": "a"}}, "d": {}}
    sessions = [
        other_agents.opencode_session(other_agents.opencode_message(n), name=name, **link)
        for n, (name, link) in enumerate(links.items())
    ]
    log = write_lines(project / "exports.jsonl", sessions)
    rows = part(nbtasks("logs", log, "--session", "a"), "Its forks and subagents")[2:]
    assert [row.split()[0] for row in rows] == ["c", "b"]
    assert "Its forks" not in nbtasks("logs", log, "--session", "b")


def test_the_times_of_hits_are_in_the_zone_given(nbtasks, project):
    log = write_lines(project / "export.json", [other_agents.opencode_orchard()])
    assert "2026-05-04 11:00" in nbtasks("logs", log, "--search", "tidy", "--tz", "+02:00")


def test_an_unknown_cost_is_not_zero(nbtasks, samples):
    assert "$" not in nbtasks("logs", samples / "hooks.jsonl")


def test_one_session_at_one_moment(nbtasks, samples):
    report = nbtasks("logs", samples, "--session", "sample-a", "--as-of", "2026-09-14 09:08")
    assert [row.split()[3] for row in part(report, "How the plan")[-3:]] == [
        "in_progress",
        "completed",
        "in_progress",
    ]


def test_filters(nbtasks, samples):
    filters = ["--project", "shop", "--since", "2026-09-15", "--until", "2026-09-17"]
    (session,) = nbtasks.json("logs", samples, *filters)["sessions"]
    assert session["session_id"].startswith("sample-todos")
    assert nbtasks("logs", samples, "--project", "none").startswith("No sessions.")
    assert nbtasks.json("logs", samples, "--project", "none")["spend"] == []


@pytest.mark.parametrize("name", LOG_FRAMES)
def test_a_frame_is_printed_whole(nbtasks, samples, name):
    frame = getattr(read_logs(samples), name)
    lines = nbtasks("logs", samples, "--frame", name).splitlines()
    assert (lines[0].split(), len(lines)) == (list(frame.columns), len(frame) + 1)
    printed = nbtasks("logs", samples, "--frame", name, "--json")
    records = json.loads(printed, parse_constant=pytest.fail)
    assert [list(record) for record in records] == [list(frame.columns)] * len(frame)


def test_json_has_plain_values(nbtasks, samples):
    task = nbtasks.json("logs", samples / "hooks.jsonl", "--frame", "tasks")[0]
    assert (task["cost_usd"], task["n_tool_calls"], task["listed"]) == (None, 2, True)
    assert task["files"] == ["/sample/shop/templates/shipped.html"]
    assert task["created_at"].endswith("+00:00")
    assert 10 < task["active_time"] < 100


def test_compare(nbtasks, samples):
    arguments = ["logs", samples, "--compare", "sample-a", "sample-b"]
    assert "Validate codes at checkout | Validate discount codes at checkout" in nbtasks(*arguments)
    matches = {row["match"] for row in nbtasks.json(*arguments)}
    assert matches == {"exact", "similar", "only_a", "only_b"}
    assert "cost unknown" in nbtasks("logs", samples, "--compare", "sample-h", "sample-p")


def test_a_broken_line_is_reported_and_escapes_are_inert(nbtasks, samples, project):
    text = (samples / "hooks.jsonl").read_text().replace("email", "\\u001b[2J")
    (project / "log.jsonl").write_text("{broken\n" + text.replace("sample-hooks", "\\u0007"))
    code, out, err = nbtasks.attempt("logs", "log.jsonl")
    assert (code, err.count("\n"), "log.jsonl line 1" in err) == (0, 1, True)
    assert "Write the ␛[2J template" in out
    assert not set(out) & set("\x1b\x07")
    assert "log.jsonl" in part(out, "Not used")[2]
    assert "line 1" in nbtasks.error("logs", "log.jsonl", "--strict")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--frame", "task"], "Did you mean tasks?"),
        (["--since", "soon"], "not a time"),
        (["--session", "x"], "No session starts"),
        (["--top", "0"], "1 or more"),
        (["nowhere"], "nowhere"),
    ],
)
def test_a_mistake_is_one_line(nbtasks, samples, arguments, message):
    assert message in nbtasks.error("logs", samples, *arguments)


def test_short_ids_stay_distinct():
    ids = ["0a1b2c3d-1111-x", "0a1b2c3d-2222-y", "ffffffff-0-z", "plain"]
    assert list(short_ids(ids).values()) == ["0a1b2c3d-1111", "0a1b2c3d-2222", "ffffffff", "plain"]


def test_sessions_without_times_are_not_taken_for_the_latest(nbtasks, samples, project):
    records = map(json.loads, (samples / "hooks.jsonl").read_text().splitlines())
    untimed = ({**record, "timestamp": None, "session_id": "untimed"} for record in records)
    (project / "untimed.jsonl").write_text("\n".join(map(json.dumps, untimed)))
    rows = part(nbtasks("logs", samples, "untimed.jsonl"), "Sessions")[2:]
    assert [rows[at].split()[0] for at in (0, -1)] == ["sample-hooks", "untimed"]


def test_the_report_and_the_spend_need_no_pandas(samples):
    code = f"""
import sys
from nbtasks.cli.main import main
for more in ([], [], ["--by", "week,model"], ["--search", "test"]):
    assert main(["logs", {str(samples)!r}, *more]) == 0
assert "pandas" not in sys.modules
assert main(["logs", {str(samples)!r}, "--frame", "tasks"]) == 0
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()

"""What the panel is sent about logs, with no browser."""

import json
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from nbtasks import read_logs
from nbtasks.core.text import one_line
from nbtasks.panel.html_report import write_report
from nbtasks.panel.protocol import dumps
from nbtasks.panel.view import Responder, table_of, view_of
from nbtasks.samples import write_logs
from tests.support.logs_builder import Session, orchard
from tests.support.needs import lacking, need_data, need_program
from tests.support.other_agents import opencode_message, opencode_session
from tests.support.panel import ask, hook_events

SOURCES = {
    "samples": lambda folder: write_logs(folder / "samples"),
    "captures": lambda _: sorted(need_data("captures").glob("*/projects")),
    "public": lambda _: need_data("public"),
}


def places(lane):
    return [place for first, past in lane["calls"] for place in range(first, past)]


def milliseconds(duration):
    return None if pd.isna(duration) else pytest.approx(duration.total_seconds() * 1000, abs=0.01)


def assert_shows(session, state, logs):
    """The state that the panel is sent against the frames of these logs."""
    calls, usage = logs.tool_calls, logs.usage
    tasks = [lane for lane in state["tasks"] if "state" in lane]
    deleted = [task for lane in state["tasks"] for task in lane.get("deleted", ())]
    gone = logs.all_tasks[logs.all_tasks.status == "deleted"]
    for lanes, frame in ((tasks, logs.tasks), (deleted, gone)):
        assert [
            (lane["subject"], lane["state"], lane.get("blockedBy", []), lane.get("activeTime"))
            for lane in lanes
        ] == [
            (one_line(t.subject, 500), t.status, list(t.blocked_by), milliseconds(t.active_time))
            for t in frame.itertuples()
        ]
    prompts = [lane for lane in state["prompts"] if "state" in lane]
    for lanes, frame in ((tasks, logs.tasks), (deleted, gone), (prompts, logs.prompts)):
        assert [len(places(lane)) for lane in lanes] == list(frame.n_tool_calls)
        for lane, cost in zip(lanes, frame.cost_usd, strict=True):
            assert pd.isna(cost) or lane["spend"]["cost"] == pytest.approx(cost)
    assert [lane["id"] for lane in tasks + deleted] == [*logs.tasks.task_id, *gone.task_id]
    if logs.sessions.is_partial.any():
        assert state["spend"].get("isPartial") or usage.empty
    assert len({lane["key"] for lane in tasks + deleted}) == len(logs.all_tasks)
    assert (state["calls"], state["errors"]) == (len(calls), calls.is_error.sum())
    assert state["spend"]["cost"] == pytest.approx(usage.cost_usd.sum())
    for lanes in (state["tasks"], state["prompts"]):
        shown = {place: session["toolCalls"][place] for lane in lanes for place in places(lane)}
        assert sorted(call["id"] for call in shown.values()) == sorted(calls.call_id)
        answered = [call for place, call in shown.items() if place not in state["unanswered"]]
        assert sum("error" in call for call in answered) == calls.is_error.sum()
        tokens = sum(sum(lane["spend"]["tokens"]) for lane in lanes)
        assert tokens == usage.filter(like="_tokens").sum().sum()


def as_of(logs, at):
    return logs.as_of(pd.Timestamp(round(at * 1000), unit="us"))


@pytest.mark.filterwarnings("ignore::nbtasks.core.errors.NbtasksWarning")
@pytest.mark.parametrize("source", SOURCES)
def test_the_panel_is_sent_the_frames_at_the_end_and_as_of_the_middle(source, tmp_path):
    logs = read_logs(SOURCES[source](tmp_path))
    responder = Responder(view_of(logs))
    assert len(logs.sessions) > 5
    for name in logs.sessions.session_id:
        own, session = logs.session(name), ask(responder, "session", session=name)["value"]
        json.dumps(session, allow_nan=False)
        assert_shows(session, session["latest"], own)
        if session["row"]["start"]:
            at = (session["row"]["start"] + session["row"]["end"]) / 2
            state = ask(responder, "asOf", session=name, at=at)["value"]
            assert_shows(session, state, as_of(own, at))


JS = Path(__file__).parents[2] / "js"
LOOK_UP = """
import { readFileSync } from "node:fs";
import { stateAt } from "./src/logs/past";
const [{ sessions, pasts }, moments] = JSON.parse(readFileSync(0, "utf8"));
console.log(JSON.stringify(moments.map(([n, at]) => stateAt(sessions[n], pasts[n], at))));
"""


def assert_report_is_as_of(logs, moments_of):
    """What the report's own script shows at some moments of each session, against `as_of`."""
    node, esbuild = need_program("node"), JS / "node_modules" / ".bin" / "esbuild"
    if not esbuild.exists():
        lacking("esbuild is not installed; run `npm ci` in js/")

    def run(*command, text):
        return subprocess.run(
            command, input=text, cwd=JS, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    report = json.loads(dumps(view_of(logs, text=False).report()))
    sessions = report["sessions"]
    moments = [
        (n, at) for n, s in enumerate(sessions) if s["times"][1:] for at in moments_of(s["times"])
    ]
    script = run(esbuild, "--bundle", "--platform=node", text=LOOK_UP)
    states = json.loads(run(node, "-e", script, text=json.dumps([report, moments])))
    assert states
    for (n, at), state in zip(moments, states, strict=True):
        assert_shows(sessions[n], state, as_of(logs.session(sessions[n]["row"]["id"]), at))


@pytest.mark.filterwarnings("ignore::nbtasks.core.errors.NbtasksWarning")
@pytest.mark.parametrize("source", SOURCES)
def test_a_report_shows_each_session_as_of_its_middle(source, tmp_path):
    assert_report_is_as_of(read_logs(SOURCES[source](tmp_path)), lambda t: [t[len(t) // 2]])


def test_a_report_knows_at_each_moment_only_what_had_happened():
    session = Session()
    session.prompt("Begin")
    session.create("Taken up again")
    session.create("Blocker")
    session.start(1)
    session.prompt("Something else")
    session.delegate("a1", lambda: session.bash(error=True))
    session.update(1, addBlockedBy=["2"], subject="Renamed")
    session.finish(1)
    session.update(2, "deleted")
    assert_report_is_as_of(read_logs(session.records), lambda times: times)


def test_a_report_shows_the_id_that_a_task_had_then():
    session = Session()
    for subject in ("First", "Second", "Third"):
        session.create(subject, task_id=1)
        session.update(1, "deleted")
    assert_report_is_as_of(read_logs(session.records), lambda times: times)


@pytest.mark.filterwarnings("ignore::nbtasks.core.errors.NbtasksWarning")
def test_a_report_of_a_log_with_a_gap_shows_a_lower_bound_at_each_moment():
    replies = [opencode_message(n, {"type": "text", "text": "Done"}) for n in (1, 5, 9)]
    logs = read_logs([opencode_session(*replies, {"info": {}})])
    assert logs.sessions.is_partial[0] and logs.usage.cost_usd.notna().all()
    assert_report_is_as_of(logs, lambda times: times)


def test_a_task_keeps_its_key_from_before_its_id_was_used_again():
    session = Session()
    session.create("First")
    session.update(1, "deleted")
    session.create("Second", task_id=1)
    view = view_of(read_logs(session.records))
    at = view.frame().only.task_moments[0]
    task, _ = ask(Responder(view), "asOf", session="s1", at=at)["value"]["tasks"]
    assert (task["subject"], task["key"]) == ("First", "1~1")


def test_tasks_of_two_lists_with_one_id_are_selected_apart():
    def todos(content, **fields):
        listed = [{"content": content, "status": "pending", "activeForm": content}]
        call = {"session_id": "run", "tool_name": "TodoWrite", "tool_use_id": content, **fields}
        result = {"tool_input": {"todos": listed}, "tool_response": {"newTodos": listed}}
        return {**call, **result, "hook_event_name": "PostToolUse"}

    view = view_of(read_logs([todos("A subagent's", agent_id="a1"), todos("The session's")]))
    keys = {lane.subject: lane.key for lane in view.frame().only.latest.tasks if lane.state}
    assert len(keys) == 2
    assert keys["The session's"] == "1"
    for subject, key in keys.items():
        assert list(view.selection("", key)["subject"]) == [subject]


def test_sessions_are_paged_and_searched_by_their_tasks():
    events = [event for n in range(60) for event in hook_events(f"run-{n}", f"Load shard{n}x", "")]
    responder = Responder(view_of(read_logs(events)))

    def ids(search, offset=0):
        page = ask(responder, "sessions", search=search, offset=offset)["value"]
        return [row["id"] for row in page["rows"]]

    assert ids("") + ids("", 50) == [f"run-{n}" for n in reversed(range(60))]
    assert ids("SHARD7x load") == ["run-7"]
    assert ids("(") == []
    assert "no session 'walk'" in ask(responder, "session", session="walk")["error"]
    assert "60 sessions start with 'run'" in ask(responder, "session", session="run")["error"]
    assert "And 10 more." in table_of(responder.frame()).text()


def talk(name="talk"):
    session = Session(name, cwd="/work/pond", model="claude-haiku-4-5")
    session.prompt("Fix the pump")
    session.create("Mend it")
    session.start(1)
    session.reply({"type": "text", "text": "The 水泵 valve is stuck."})
    session.call("Login", {"user": "ada", "password": "hunter2x"}, "API_TOKEN=abc123def")
    given = {"file_path": "pump.py", "old_string": "shut = 1", "new_string": "shut = 0"}
    session.call("Edit", given)
    return session


def test_the_overview_adds_up_and_each_share_leads_to_its_sessions(tmp_path):
    logs = read_logs(write_logs(tmp_path), tz="Asia/Tokyo")
    responder = Responder(view_of(logs))
    overview = responder.frame().overview
    for shares, by in (("periods", "day"), ("models", "model"), ("projects", "project")):
        spend = logs.spend(by)
        shown = [share for share in getattr(overview, shares) if share.sessions]
        assert [share.label for share in shown] == list(spend[by].astype(str))
        assert [share.cost for share in shown] == pytest.approx(list(spend.cost_usd))
        for share in shown:
            rows = ask(responder, "sessions", search="", offset=0, share=share.key)["value"]["rows"]
            assert sum(row["part"] for row in rows) == pytest.approx(share.cost)
            assert any(row.get("isPartPartial") for row in rows) == share.is_partial
    failing = logs.findings[logs.findings.finding == "done_after_failing_test"]
    page = ask(responder, "sessions", search="", offset=0, share=overview.attention[0].key)["value"]
    assert {row["id"] for row in page["rows"]} == set(failing.session_id)
    costliest = logs.work.nlargest(5, "cost_usd")
    assert [piece.title for piece in overview.costliest] == list(costliest.title)
    assert all(len(responder.view.selection(p.session, p.lane)) == 1 for p in overview.costliest)


def test_a_finding_opens_its_own_task_and_a_share_keeps_its_floor():
    session = Session("walk", model="house-model")
    session.prompt("Tidy up")
    for first, second in (("in_progress", "pending"), ("completed", "in_progress")):
        todos = [{"content": "Mow", "status": first}, {"content": "Rake", "status": second}]
        session.call("TodoWrite", {"todos": todos})
    session.prompt("Never mind")
    session.bash("ls")
    responder = Responder(view_of(read_logs(session.records)))

    def row(share):
        return ask(responder, "sessions", search="", offset=0, share=share)["value"]["rows"][0]

    lane = row("left_in_progress")["hit"]["lane"]
    assert list(responder.view.selection("walk", lane).subject) == ["Rake"]
    assert row("model:house-model")["isPartPartial"]


def test_a_selected_prompt_merges_with_its_own_calls_and_with_no_tasks():
    logs = read_logs(talk().records)
    selection = view_of(logs).selection("talk", f"prompt:{logs.prompts.prompt_id[0]}")
    assert logs.tool_calls.merge(selection[["list_id", "task_id"]]).empty
    assert len(logs.tool_calls.merge(selection[["session_id", "prompt_id"]])) == 4


@pytest.mark.parametrize("ascending", [True, False])
def test_sessions_without_the_sorted_value_come_last(tmp_path, ascending):
    responder = Responder(view_of(read_logs(write_logs(tmp_path))))
    page = ask(responder, "sessions", search="", offset=0, sort="cost", ascending=ascending)
    *costs, unknown = (row["cost"] for row in page["value"]["rows"])
    assert (costs, unknown) == (sorted(costs, reverse=not ascending), None)


def test_text_is_searched_and_opened_until_its_log_is_gone(tmp_path):
    path = talk().save(tmp_path)
    responder = Responder(view_of(read_logs([path, orchard().save(tmp_path)])))

    def hit(search):
        (row,) = ask(responder, "sessions", search=search, offset=0)["value"]["rows"]
        return row["hit"]

    def said(lane):
        return ask(responder, "conversation", session="talk", lane=lane)["value"]

    words = ["Fix the pump", "The 水泵 valve is stuck."]
    for lane in ("1", hit("水泵 VALVE")["lane"]):
        assert [message["text"] for message in said(lane)["said"]] == words
    call = {"session": "talk", "call": hit("shut = 0")["call"]}
    assert ask(responder, "call", **call)["value"]["diff"].endswith("-shut = 1\n+shut = 0")
    path.unlink()
    assert "is gone" in ask(responder, "call", **call)["error"]
    assert "is gone" in said("1")["warning"]
    assert "is gone" in ask(responder, "sessions", search="z", offset=0)["value"]["warning"]


@pytest.mark.parametrize("text", [False, True])
def test_a_report_holds_text_only_when_asked_and_no_secret(tmp_path, text):
    session = talk()
    session.prompt("Use DB_PASSWORD=tr0ub4dor")
    session.bash("curl -u ada:pa55word example.org")
    write_report(read_logs(session.save(tmp_path)), tmp_path / "report.html", text=text)
    html = (tmp_path / "report.html").read_text()
    assert ("valve is stuck" in html, "shut = 0" in html, "curl -u" in html) == (text, text, True)
    assert not [word for word in ("hunter2x", "abc123def", "tr0ub4dor", "pa55word") if word in html]


def test_missing_costs_and_times_are_explained():
    session = orchard()
    same_time = [record | {"timestamp": "2026-03-02T09:00:00Z"} for record in session.records]

    def why(records):
        return " ".join(view_of(read_logs(records)).frame().only.why_missing)

    assert why(session.records) == ""
    assert "records no tokens" in why(session.hooks)
    assert "records no times" in why(session.hooks)
    assert "only one time" in why(same_time)

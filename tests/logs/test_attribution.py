"""Forgotten tasks, unknown shares, working time and floors."""

from datetime import timedelta

import pandas as pd
import pytest

from nbtasks import read_logs
from nbtasks.cli.main import main
from nbtasks.panel.logs_view import LogsView
from nbtasks.panel.static_table import logs_table
from tests.support.logs_builder import REPLY_COST, USAGE, Session, orchard

REFUSAL = "The user doesn't want to proceed with this tool use. The tool use was rejected."


@pytest.fixture
def s():
    session = Session()
    session.prompt("Begin")
    return session


def files(session):
    return list(read_logs(session.records).all_tasks.files)


def seconds(column):
    return [None if pd.isna(value) else value.total_seconds() for value in column]


def test_a_forgotten_task_leaves_later_work_to_its_prompt(s):
    s.create("A"), s.start(1), s.edit("a.py"), s.reply(), s.wait(hours=12)
    s.prompt("Something else"), s.edit("logo.html"), s.delegate("a1", lambda: s.edit("sub.py"))
    s.show((1, "A", "in_progress"))
    logs = read_logs(s.records)
    assert list(logs.tasks.files) == [["a.py"]]
    assert logs.tasks.cost_usd[0] == pytest.approx(2 * REPLY_COST)
    assert seconds(logs.tasks.working_time) == [3]
    assert logs.tasks.active_time[0] > timedelta(hours=12)
    assert logs.work.iloc[-1][["kind", "title", "files"]].tolist() == [
        "prompt",
        "Something else",
        ["logo.html", "sub.py"],
    ]


@pytest.mark.parametrize(
    "touch",
    [
        lambda s: s.finish(1),
        lambda s: s.start(1),
        lambda s: s.update(1, description="More"),
        lambda s: s.delegate("a1", lambda: s.finish(1)),
    ],
)
def test_a_task_that_is_touched_again_keeps_that_prompts_work_and_no_more(s, touch):
    s.create("A"), s.start(1), s.edit("a.py")
    s.prompt("Go on"), s.edit("b.py"), touch(s)
    s.prompt("Something else"), s.edit("c.py")
    assert files(s) == [["a.py", "b.py"]]


def test_clearing_a_stale_task_away_gives_it_no_work(s):
    s.create("A"), s.start(1), s.edit("a.py"), s.todos(">Old step")
    s.prompt("Something else"), s.edit("b.py"), s.update(1, "deleted"), s.todos(" New plan")
    assert files(s) == [["a.py"], [], []]


def test_a_todo_that_is_listed_in_progress_again_is_not_forgotten(s):
    s.todos(">Build it"), s.edit("a.py")
    (
        s.prompt("Also document it"),
        s.edit("b.py"),
        s.todos(">Build it", " Write docs"),
        s.edit("c.py"),
    )
    assert files(s) == [["a.py", "b.py", "c.py"], []]


def test_work_returns_to_an_earlier_task_when_the_latest_is_forgotten(s):
    s.create("A"), s.create("B"), s.start(1), s.start(2), s.edit("b.py")
    s.prompt("Back to A"), s.edit("a.py"), s.finish(1)
    assert files(s) == [["a.py"], ["b.py"]]


def test_a_background_subagent_works_on_for_its_task_under_a_later_prompt(s):
    s.create("A"), s.start(1), s.delegate("a1", s.reply), s.prompt("Something else")
    s.agent = "a1"
    s.edit("late.py")
    assert files(s) == [["late.py"]]


def test_words_typed_in_mid_turn_forget_no_task_and_are_no_wait(s):
    s.create("A"), s.start(1), s.edit("a.py"), s.wait(seconds=10)
    s.add("attachment", attachment={"type": "queued_command", "prompt": "Use tabs"})
    s.edit("b.py")
    logs = read_logs(s.records)
    assert list(logs.prompts.text) == ["Begin", "Use tabs"]
    assert list(logs.tasks.files) == [["a.py", "b.py"]]
    assert seconds(logs.tasks.working_time) == seconds(logs.tasks.active_time) == [15]


def test_a_task_that_was_worked_on_and_got_no_reply_has_no_cost(s):
    for subject in ("Overshadowed", "Latest", "Never started, yet done", "Untouched"):
        s.create(subject)
    first, second = (s.ask("TaskUpdate", {"taskId": n, "status": "in_progress"}) for n in "12")
    s.answer(first, "Updated task #1 status"), s.answer(second, "Updated task #2 status")
    s.edit("a.py"), s.finish(3), s.finish(1), s.finish(2)
    tasks = read_logs(s.records).tasks
    assert list(tasks.cost_usd.isna()) == list(tasks.output_tokens.isna()) == [1, 0, 1, 0]
    assert (tasks.cost_usd[3], tasks.output_tokens[3]) == (0, 0)
    assert seconds(tasks.working_time) == [7, 8, None, 0]


def waited_for(s, tool, minutes, text="ok", error=False):
    call = s.ask(tool, {"command": "make"})
    s.wait(minutes=minutes, seconds=-1)
    s.answer(call, text, error=error)


@pytest.mark.parametrize(
    ("step", "worked"),
    [
        (lambda s: waited_for(s, "Bash", 9), 541),
        (lambda s: waited_for(s, "Agent", 50), 3001),
        (lambda s: waited_for(s, "Bash", 600), 1),
        (lambda s: waited_for(s, "AskUserQuestion", 9), 1),
        (lambda s: waited_for(s, "ExitPlanMode", 9), 1),
        (lambda s: waited_for(s, "Bash", 9, REFUSAL, error=True), 1),
        (lambda s: (s.reply(), s.wait(minutes=9), s.prompt("Yes")), 1),
    ],
)
def test_working_time_leaves_out_waits_for_the_person(s, step, worked):
    s.create("A"), s.start(1), step(s), s.finish(1)
    logs = read_logs(s.records)
    assert seconds(logs.tasks.working_time) == [worked + 2]
    assert seconds(logs.sessions.working_time) == [worked + 6]
    assert sum(seconds(logs.prompts.working_time)) == worked + 6
    assert sum(seconds(logs.work.working_time)) == worked + 6


def test_a_log_with_no_times_has_no_working_time():
    logs = read_logs(orchard().hooks)
    for frame in (logs.sessions, logs.prompts, logs.tasks, logs.work):
        assert len(frame) and frame.working_time.isna().all()


def placeholder(s):
    record = s.reply({"type": "text", "text": "word " * 1200}, output_tokens=2)
    record["message"]["stop_reason"] = None


def absent_subagent(s):
    s.delegate("a1", s.reply)
    s.records = [record for record in s.records if record.get("agentId") != "a1"]


def unpriced_reply(s):
    s.reply()["message"]["model"] = "home-made-7b"


@pytest.mark.parametrize("floor", [placeholder, absent_subagent, unpriced_reply])
def test_a_floor_is_marked_on_what_holds_it_and_on_nothing_else(s, floor, tmp_path, capsys):
    s.create("Whole"), s.start(1), s.delegate("a0", s.reply), s.finish(1)
    s.prompt("More"), s.create("Floor"), s.start(2), floor(s), s.finish(2)
    orchard("whole").save(tmp_path), s.save(tmp_path)
    logs = read_logs(tmp_path)
    assert dict(logs.sessions[["session_id", "is_partial"]].values) == {"s1": True, "whole": False}
    one = logs.session("s1")
    assert list(one.tasks.is_partial) == list(one.prompts.is_partial) == [False, True]
    assert list(one.work[one.work.is_partial].title) == ["Floor"]
    assert one.usage.is_partial.sum() == (floor is placeholder)
    assert list(one.spend("project").is_partial) == [True]

    shown = f"≥ ${int(one.usage.cost_usd.sum() * 100) / 100:.2f}"
    assert shown in repr(one) and "≥" not in repr(logs.session("whole"))
    main(["logs", str(tmp_path)])
    lines = capsys.readouterr().out.splitlines()
    assert "≥" in lines[0]
    assert shown in next(line for line in lines if line.startswith("  s1 "))
    assert "≥" not in next(line for line in lines if line.startswith("  whole "))
    costs = {row[0]: row[4] for row in logs_table(LogsView(logs, follow=False).frame()).rows}
    assert costs == {"s1": shown, "whole": "$0.04"}
    lanes = LogsView(one, follow=False).frame().only.latest.tasks
    assert [lane.subject for lane in lanes if lane.spend.is_partial] == ["Floor"]


def test_a_subagent_that_never_ran_makes_no_floor(s):
    s.call("Agent", {"description": "Survey"}, REFUSAL, error=True)
    assert not read_logs(s.records).sessions.is_partial[0]


def test_a_streams_total_makes_its_prompt_exact_but_not_its_tasks(s):
    s.create("A"), s.start(1), placeholder(s)
    usage = {name: 3 * tokens for name, tokens in USAGE.items()} | {"output_tokens": 1700}
    total = {"type": "result", "subtype": "success", "session_id": "s1", "usage": usage}
    assert read_logs(s.stream()).sessions.is_partial[0]
    logs = read_logs([*s.stream(), total])
    assert logs.sessions[["output_tokens", "is_partial"]].values.tolist() == [[1700, False]]
    assert not logs.prompts.is_partial[0] and not logs.spend("model").is_partial[0]
    assert logs.tasks.is_partial[0]

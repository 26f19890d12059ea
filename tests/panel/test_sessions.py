"""What the panel is sent about logs, with no browser."""

import json

import pytest

from nbtasks import read_logs
from nbtasks.core.text import one_line
from nbtasks.samples import write_logs
from nbtasks.views.responder import Responder
from nbtasks.views.static_table import table_of
from nbtasks.views.view import view_of
from tests.support.needs import need_data
from tests.support.panel import ask, hook_events

SOURCES = {
    "samples": lambda folder: write_logs(folder / "samples"),
    "captures": lambda _: sorted(need_data("captures").glob("*/projects")),
    "public": lambda _: need_data("public"),
}


@pytest.mark.filterwarnings("ignore::nbtasks.core.errors.NbtasksWarning")
@pytest.mark.parametrize("source", SOURCES)
def test_a_replay_holds_every_task_call_and_token_of_its_session(source, tmp_path):
    logs = read_logs(SOURCES[source](tmp_path))
    sessions = json.loads(json.dumps(view_of(logs).archive(), allow_nan=False))["sessions"]
    assert len(sessions) == len(logs.sessions) > 5
    for session in sessions:
        own = logs.session(session["id"])
        units = session["taskUnits"]
        assert [(unit["subject"], unit["changes"][-1]["state"]) for unit in units] == [
            (one_line(task.subject, 500), task.status) for task in own.all_tasks.itertuples()
        ]
        assert len({unit["key"] for unit in units}) == len(units)
        calls = [call.get("task") for call in session["toolCalls"]]
        assert len(calls) == len(own.tool_calls)
        assert [calls.count(n) for n in range(len(units))] == list(own.all_tasks.n_tool_calls)
        tokens = sum(sum(reply["tokens"]) for reply in session["replies"])
        assert tokens == own.usage.filter(like="_tokens").sum().sum()


def test_tasks_of_two_lists_with_one_id_are_selected_apart():
    def todos(content, **fields):
        listed = [{"content": content, "status": "pending", "activeForm": content}]
        call = {"session_id": "run", "tool_name": "TodoWrite", "tool_use_id": content, **fields}
        result = {"tool_input": {"todos": listed}, "tool_response": {"newTodos": listed}}
        return {**call, **result, "hook_event_name": "PostToolUse"}

    view = view_of(read_logs([todos("A subagent's", agent_id="a1"), todos("The session's")]))
    keys = {unit["subject"]: unit["key"] for unit in view.frame()["only"]["taskUnits"]}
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
    assert "no session 'run'" in ask(responder, "session", session="run")["error"]
    assert "And 10 more." in table_of(responder.frame()).text()

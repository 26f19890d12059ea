"""Codex rollouts as today's client writes them."""

import json
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from nbtasks import read_logs
from nbtasks.logs.formats.codex_calls import calls_in
from tests.support.logs_builder import listing, write_lines

PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-a\n+b\n*** End Patch"


class Rollout:
    def __init__(self, name="main", day=1, **header):
        self.records, self.total = [], 0
        self.time = datetime(2026, 9, day, tzinfo=UTC)
        self.add("session_meta", id=name, cwd="/work", model="gpt-5.4", **header)

    def add(self, wrapper, /, **payload):
        self.time += timedelta(seconds=1)
        self.records.append({"timestamp": str(self.time), "type": wrapper, "payload": payload})

    def event(self, kind, **fields):
        self.add("event_msg", type=kind, **fields)

    def say(self, text, role="user"):
        self.add("response_item", type="message", role=role, content=[{"text": text}])

    def turn(self, text, output):
        self.event("task_started", turn_id=str(uuid.uuid5(uuid.NAMESPACE_OID, text)))
        self.say(text), self.say("Done.", "assistant"), self.count(output_tokens=output)

    def count(self, **used):
        self.total += used["output_tokens"]
        info = {"total_token_usage": {"output_tokens": self.total}, "last_token_usage": used}
        self.event("token_count", info=info)

    def call(self, tool, output, *events, **given):
        name = f"call_{len(self.records)}"
        fields = given if tool == "exec" else {"arguments": json.dumps(given)}
        self.add("response_item", type="function_call", name=tool, call_id=name, **fields)
        for event in events:
            self.event("item_completed", item={"id": f"exec-{len(self.records)}", **event})
        self.add("response_item", type="function_call_output", call_id=name, output=output)

    def script(self, code, printed="", *events, status="completed"):
        self.call("exec", f"Script {status}\nWall time 1\nOutput:\n{printed}", *events, input=code)

    def calls(self, *columns):
        frame = read_logs(self.records).tool_calls[list(columns)].astype(object)
        return frame.where(frame.notna(), None).values.tolist()


def ran(command, code):
    return {"type": "CommandExecution", "command": ["sh", "-lc", command], "exit_code": code}


def plan(status):
    return f"await tools.update_plan({{plan: [{{step: 'Sow', status: '{status}'}},]}});"


@pytest.mark.parametrize(
    ("script", "found"),
    [
        ("const cmd = 'a' + `b`; text(await tools.x({cmd, 'n': 2}))", [{"cmd": "ab", "n": 2}]),
        ('tools["x"]("\\u{1F331}\\ud83c\\udf31\\n")', ["🌱🌱\n"]),
        ("tools.x({a: f(1, 2), b: 'c'})", [{"a": None, "b": "c"}]),
        ("// tools.x()\ntext('tools.x()') /* tools.x() */", []),
        ("tools.x({a: [", [{"a": []}]),
    ],
)
def test_a_scripts_literals_are_read(script, found):
    assert [call.argument for call in calls_in(script)] == found


def test_a_plan_counts_only_if_the_script_surely_made_it():
    log = Rollout()
    log.script(plan("in_progress"))
    log.script(f"if (x) {{ {plan('completed')} }}")
    log.script(plan("completed"), "Script error:\nSyntaxError: no", status="failed")
    error = "Script error:\napply_patch verification failed: no"
    log.script(f"await tools.apply_patch('x'); {plan('completed')}", error, status="failed")
    assert listing(read_logs(log.records)) == [("1", "Sow", "in_progress")]
    assert log.calls("outcome") == [["ok"], ["ok"], ["failed"], ["failed"], ["cancelled"]]


def test_events_say_what_a_script_ran():
    log = Rollout()
    code = "await Promise.all(all.map(cmd => tools.exec_command({cmd})))"
    log.script(code, "", ran("ls", 0), ran("make", 2))
    log.script("text(await tools.exec_command({cmd: 'pytest'}))", '{"exit_code":0,"output":""}')
    assert log.calls("summary", "exit_code", "outcome", "test") == [
        ["ls", 0, "ok", None],
        ["make", 2, "failed", None],
        ["pytest", 0, "ok", "passed"],
    ]


@pytest.mark.parametrize("events", [[], [{"type": "FileChange", "changes": {"a.py": {}}}]])
def test_a_patch_in_a_script_names_its_files(events):
    log = Rollout()
    log.say("Edit")
    log.script(f"const p = {json.dumps(PATCH)}; await tools.apply_patch(p)", "", *events)
    assert list(read_logs(log.records).prompts.files[0]) == ["a.py"]


def test_a_slow_command_fails_once_wherever_it_ends():
    log = Rollout()
    log.call("exec_command", "Process running with session ID 7\nOutput:\nFAIL", cmd="go test")
    log.call("write_stdin", "Process exited with code 1\nOutput:\n", session_id=7)
    log.script("text(await tools.exec_command({cmd: 'tox'}))", status="running with cell ID 3")
    log.call("wait", 'Script completed\nOutput:\n{"session_id":8,"output":""}', cell_id="3")
    log.script("text(await tools.write_stdin({session_id: 8}))", '{"exit_code":1,"output":"FAIL"}')
    failed, ok = ["failed", 1, "failed"], ["ok", None, None]
    assert log.calls("outcome", "exit_code", "test") == [failed, ok, failed, ok, ok]


def test_refused_and_cancelled_calls():
    log = Rollout()
    log.call("exec_command", "exec command rejected by user", cmd="rm a")
    log.call("exec_command", "Wall time: 2 seconds\naborted by user", cmd="make")
    assert log.calls("outcome") == [["refused"], ["cancelled"]]


def test_cache_writes_and_compactions_count_once():
    log = Rollout()
    used = {"input_tokens": 100, "cached_input_tokens": 30, "cache_write_input_tokens": 50}
    log.add("token_usage_record", response_id="a", usage={**used, "output_tokens": 5})
    log.count(**used, output_tokens=5)
    compaction = {"input_tokens": 9, "output_tokens": 7}
    log.add("token_usage_record", response_id="compaction", usage=compaction)
    columns = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]
    assert read_logs(log.records).usage[columns].values.tolist() == [[20, 30, 50, 5], [9, 0, 0, 7]]


@pytest.mark.parametrize("copies_headers", [True, False])
def test_descendants_count_nothing_twice(tmp_path, copies_headers):
    family = [Rollout("a")]
    family[0].turn("One", 1)
    family[0].call("exec_command", "ok", cmd="ls")  # With a short id, as some relays give.
    spawn = {"subagent": {"thread_spawn": {"parent_thread_id": "b"}}}
    for day, name, header in ((2, "b", {"forked_from_id": "a"}), (3, "c", {"source": spawn})):
        log = Rollout(name, day, **header)
        for record in family[-1].records[0 if copies_headers else 1 :]:
            log.add(record["type"], **record["payload"])
        log.total = family[-1].total
        log.turn(f"Day {day}", day)
        family.append(log)
    for place, log in enumerate(family):
        write_lines(tmp_path / f"{9 - place}.jsonl", log.records)
    logs = read_logs(tmp_path)
    sessions = logs.sessions.set_index("session_id").sort_index()
    assert list(sessions.output_tokens) == [1, 2, 3]
    assert list(sessions.parent_session_id.fillna("")) == ["", "a", "b"]
    assert sorted(logs.prompts.text) == ["Day 2", "Day 3", "One"]
    assert list(sessions.n_tool_calls) == [1, 0, 0]


def test_prompts_are_the_persons_words_and_the_threads_name_is_the_title():
    log = Rollout()
    for tag in ("skill", "subagent_notification", "recommended_plugins", "user_action"):
        log.say(f"<{tag}>x</{tag}>")
    log.say("# Context from my IDE setup:\n\n## Open tabs:\n\n## My request for Codex:\nWhy?\n")
    log.event("thread_name_updated", thread_name="Totals")
    logs = read_logs(log.records)
    assert (list(logs.prompts.text), logs.sessions.title[0]) == (["Why?"], "Totals")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_result_that_a_script_printed_as_json_is_read_as_its_text(tmp_path, indent):
    log, printed = Rollout(), '[main abc1234] Sow "oats"\n 1 file changed'
    result = {"chunk_id": "f7", "exit_code": 1, "output": printed}
    code = "text(await tools.exec_command({cmd: 'git commit -m x && git push'}))"
    log.script(code, json.dumps(result, indent=indent) + '\n{"output": "kept", "mine": 1}')
    logs = read_logs(write_lines(tmp_path / "log.jsonl", log.records))
    output = logs.call(logs.tool_calls.call_id[0]).output
    assert output.endswith(
        f'{printed}\nProcess exited with code 1\n{{"output": "kept", "mine": 1}}'
    )
    assert list(logs.changes.ref) == ["abc1234"]
    found = {text: len(logs.search(text)) for text in ('"oats"\n 1', "chunk_id", "exited")}
    assert found == {'"oats"\n 1': 1, "chunk_id": 0, "exited": 0}


def test_search_passes_over_the_head_of_an_output(tmp_path):
    log = Rollout()
    head = "Command: sh -c 'a\nb'\nChunk ID: 1\nWall time: 0\nOutput:\nTotal output lines: 9\n"
    log.call("exec_command", f"{head}pear", cmd="a\nb")
    logs = read_logs(write_lines(tmp_path / "log.jsonl", log.records))
    assert [len(logs.search(text)) for text in ("pear", "chunk", "total output")] == [1, 0, 0]


def test_a_subagent_has_the_status_that_its_parent_was_told():
    log = Rollout()
    for name in ("waited", "closed", "notified", "listed", "answered", "unheard"):
        call = f"call_{len(log.records)}"
        log.call("spawn_agent", json.dumps({"task_name": f"/root/{name}"}), task_name=name)
        log.event(
            "sub_agent_activity", event_id=call, agent_thread_id=name, agent_path=f"/root/{name}"
        )
    log.call("wait_agent", json.dumps({"status": {"waited": {"completed": "Yes"}}}))
    log.call("close_agent", json.dumps({"previous_status": "running"}), target="closed")
    notice = json.dumps({"agent_path": "notified", "status": {"errored": "No"}})
    log.say(f"<subagent_notification>\n{notice}\n</subagent_notification>")
    agents = {"/root/listed": {"completed": None}, "/root/unheard": "running"}
    listed = [{"agent_name": name, "agent_status": status} for name, status in agents.items()]
    log.call("list_agents", json.dumps({"agents": listed}))
    text = "Message Type: FINAL_ANSWER\nPayload:\nAgent errored: no tokens"
    log.add(
        "response_item", type="agent_message", author="/root/answered", content=[{"text": text}]
    )
    subagents = read_logs(log.records).subagents
    assert dict(zip(subagents.agent_id, subagents.status.fillna("unknown"), strict=True)) == {
        "waited": "completed",
        "closed": "cancelled",
        "notified": "failed",
        "listed": "completed",
        "answered": "failed",
        "unheard": "unknown",
    }


def test_a_launch_is_named_by_its_errand_and_fails_if_it_starts_no_agent():
    log = Rollout()
    log.call("spawn_agent", '{"agent_id": "a"}', agent_type="explorer", message="Find the well")
    log.call("spawn_agent", "Omit agent_type.", agent_type="explorer", task_name="dig", message="?")
    assert log.calls("summary", "outcome") == [["Find the well", "ok"], ["dig", "failed"]]

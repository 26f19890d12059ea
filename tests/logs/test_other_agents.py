"""What is particular to OpenCode, Gemini CLI, Copilot CLI and OpenClaw."""

import gzip
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nbtasks import read_logs
from nbtasks.cli.main import main
from nbtasks.core.errors import NbtasksError, NbtasksWarning
from nbtasks.core.task_list import plan_tool
from tests.logs.format_samples import copilot_cli, copilot_todos, copilot_usage, gemini_cli
from tests.support import other_agents as make
from tests.support.logs_builder import ORCHARD, listing, write_lines

TOKENS = ["input_tokens", "output_tokens", "cache_read_tokens"]


def tokens(logs):
    return list(logs.usage[TOKENS].sum())


def outcomes(logs):
    return list(logs.tool_calls.outcome.astype(object).fillna("open"))


def prompts(logs):
    return list(logs.prompts.text)


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


def test_all_agents_are_found_and_their_other_files_left_alone(home, monkeypatch):
    for name in ("XDG_DATA_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME", "OPENCLAW_STATE_DIR"):
        monkeypatch.delenv(name, raising=False)
    stray = make.opencode_orchard() | {"info": {"id": "stray", "time": {}}}
    for folder, other in {
        ".local/share/opencode": "auth.json",
        ".gemini/tmp/farm": "logs.json",
        ".copilot/session-state/cop": "files/a.json",
        ".openclaw/agents/main/agent": "auth-profiles.json",
    }.items():
        save(home / folder / other, stray)
    with closing(sqlite3.connect(home / ".local/share/opencode/opencode.db")) as database:
        make.add_to_opencode_database(database, make.opencode_orchard())
    save(home / ".gemini/tmp/farm/chats/session.jsonl", gemini_cli.RECORDS)
    (home / ".gemini/tmp/farm/.project_root").write_text("/farm")
    write_lines(home / ".copilot/session-state/cop/events.jsonl", copilot_cli.RECORDS)
    claw = home / ".openclaw/agents/main/agent/openclaw-agent.sqlite"
    make.write_openclaw_database(claw, make.openclaw_orchard())
    sessions = read_logs(agent="all", strict=True).sessions
    assert sorted(sessions.agent) == ["copilot-cli", "gemini-cli", "openclaw", "opencode"]
    assert set(sessions.project) == {"farm"}
    assert (sessions.cost_usd > 0).all()


@pytest.mark.parametrize("prefix", ["", "mcp__nb__", "nb_", "mcp_nb_", "nb-", "nb__"])
def test_plan_tools_are_known_under_each_clients_prefix(prefix):
    assert plan_tool(f"{prefix}add_tasks") == "add_tasks"
    assert plan_tool(f"{prefix}readd_tasks") is None


def test_rows_that_are_only_in_the_write_ahead_log_are_seen(tmp_path):
    path = tmp_path / "opencode.db"
    later = make.opencode_session(make.opencode_message(20), name="ses_b", second=19)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        make.add_to_opencode_database(database, make.opencode_orchard())
        assert len(read_logs(tmp_path, strict=True).sessions) == 1
        before = path.stat().st_mtime_ns
        make.add_to_opencode_database(database, later)
        assert path.stat().st_mtime_ns == before
        assert len(read_logs(tmp_path, strict=True).sessions) == 2
    assert len(read_logs(tmp_path, strict=True).sessions) == 2
    assert not list(tmp_path.glob("opencode.db-*"))


def test_a_commit_that_shows_after_its_bytes_were_written_is_not_missed(tmp_path):
    path, index = tmp_path / "opencode.db", tmp_path / "opencode.db-shm"
    later = make.opencode_session(make.opencode_message(20), name="ses_b", second=19)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        make.add_to_opencode_database(database, make.opencode_orchard())
        # The two copies of the index's header say which commits show.
        with index.open("r+b", buffering=0) as file:
            before = file.read(96)
            make.add_to_opencode_database(database, later)
            after = os.pread(file.fileno(), 96, 0)
            for header, n_sessions in ((before, 1), (after, 2)):
                os.pwrite(file.fileno(), header, 0)
                assert len(read_logs(path, strict=True).sessions) == n_sessions


def test_a_write_that_was_cut_off_is_not_read_as_true(tmp_path):
    path, crashed = tmp_path / "opencode.db", tmp_path / "crashed"
    crashed.mkdir()
    with closing(sqlite3.connect(path)) as database:
        make.add_to_opencode_database(database, make.opencode_orchard())
        database.execute("PRAGMA cache_size = 1")
        database.execute("UPDATE part SET data = data || printf('%90000s', '')")
        for file in tmp_path.glob("opencode.db*"):
            shutil.copy(file, crashed)
    with pytest.raises(NbtasksError, match="cut off"):
        read_logs(crashed, strict=True)


def add_opencode_session(path, name, words):
    said = make.opencode_message(2, {"id": name, "type": "text", "text": words}, id=name)
    with closing(sqlite3.connect(path)) as database:
        make.add_to_opencode_database(database, make.opencode_session(said, name=name))


def add_openclaw_session(path, name, words):
    header, reply = make.openclaw(make.openclaw_reply({"type": "text", "text": words}))
    # With a blank entry before it, the reply is not compressed.
    make.write_openclaw_database(path, [header | {"id": name}, {}, reply | {"id": name}])


@pytest.mark.parametrize("add_session", [add_opencode_session, add_openclaw_session])
def test_a_damaged_page_loses_only_the_sessions_on_it(tmp_path, add_session):
    path = tmp_path / "agent.db"
    for name in "abcd":
        add_session(path, name, f"Words of {name} ".ljust(3000, "."))
    content = bytearray(path.read_bytes())
    page = content.index(b"Words of b") // 4096 * 4096
    content[page : page + 4096] = bytes(4096)
    path.write_bytes(content)
    with pytest.warns(NbtasksWarning, match="a page of it is damaged"):
        logs = read_logs(path)
    assert {"a", "d"} <= set(logs.usage.session_id)
    assert logs.sessions.is_partial.all()
    with pytest.warns(NbtasksWarning, match="text may be missing"):
        assert {"a", "d"} <= set(logs.messages.text.str[9])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (gzip.compress, r"compressed database\. Decompress it first\.$"),
        (lambda content: bytes(4096) + content[4096:], "first page is wiped"),
    ],
)
def test_a_database_that_cannot_be_opened_is_not_passed_over(tmp_path, damage, cause):
    path = tmp_path / "opencode.db"
    add_opencode_session(path, "a", "Done.")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(NbtasksError, match=cause):
        read_logs(tmp_path)


def test_a_reply_with_output_but_no_input_is_a_floor(tmp_path):
    session = make.opencode_orchard()
    for message in session["messages"]:
        if "tokens" in message["info"]:
            message["info"]["tokens"] |= {"input": None, "cache": {}}
    usage = read_logs(save(tmp_path / "export.json", session)).usage
    assert (usage.is_partial.all(), usage.input_tokens.isna().all()) == (True, True)


def test_opencodes_old_files_and_its_export_are_one_session(tmp_path):
    session, storage = make.opencode_orchard(), tmp_path / "storage"
    save(storage / "session/project/ses_a.json", session["info"])
    for message in session["messages"]:
        name = message["info"]["id"]
        save(storage / f"message/ses_a/{name}.json", message["info"])
        for part in message["parts"]:
            save(storage / f"part/{name}/{part['id']}.json", part)
    for source in (storage, [storage, save(tmp_path / "export.json", session)]):
        logs = read_logs(source, strict=True)
        assert (listing(logs), tokens(logs)) == (ORCHARD, [300, 60, 150])
        assert list(logs.messages.text) == ["Tidy the orchard", "Done."]


def test_opencodes_old_files_are_read_again_when_only_a_message_or_part_changes(tmp_path):
    storage = tmp_path / "storage"
    save(storage / "session/project/ses_a.json", make.opencode_session()["info"])
    for number in (1, 2):
        info = make.opencode_message(number, tokens={"input": 100, "output": 20})["info"]
        save(storage / f"message/ses_a/{info['id']}.json", info)
        assert read_logs(storage).usage.output_tokens.sum() == 20 * number
    call = make.opencode_call(3, "bash", {"command": "make"})
    save(storage / f"part/{info['id']}/{call['id']}.json", call)
    assert list(read_logs(storage).tool_calls.summary) == ["make"]


@pytest.mark.parametrize(
    ("model", "total", "output"),
    [("gpt-5", 125, 25), ("gpt-5", 120, 20), ("gpt-5", None, 20), ("gemini-2.5-pro", None, 25)],
)
def test_opencodes_reasoning_counts_once(model, total, output):
    usage = {"input": 100, "output": 20, "reasoning": 5, "total": total}
    logs = read_logs(make.opencode_session(make.opencode_message(1, modelID=model, tokens=usage)))
    assert tokens(logs) == [100, output, 0]


@pytest.mark.parametrize(
    ("model", "created", "output"),
    [
        ("gpt-5", "2026-04-05", 15),
        ("gemini-2.5-pro", "2026-04-05", 20),
        ("gpt-5", "2026-04-07", 20),
    ],
)
def test_reasoning_that_opencode_2_copied_counts_once(model, created, output):
    message = make.opencode_2_message(1, model={"id": model}, time={"created": created})
    session = make.opencode_session(message, time={"created": "2026-04-01"})
    assert tokens(read_logs(session)) == [100, output, 50]


def test_opencodes_outcomes_cancelled_items_and_own_prices():
    items = [{"content": "Mow", "status": "pending"}, {"content": "Rake", "status": "pending"}]
    cancelled = [items[0], items[1] | {"status": "cancelled"}]
    calls = [
        make.opencode_call(2, "todowrite", {"todos": items}),
        make.opencode_call(3, "todowrite", {"todos": cancelled}),
        make.opencode_call(4, "bash", {"command": "make"}, metadata={"exit": 2}),
        make.opencode_call(5, "bash", {}, status="error", error="The user rejected permission to"),
        make.opencode_call(6, "bash", {}, status="error", error="Tool execution aborted"),
        make.opencode_call(7, "bash", {}, status="running"),
    ]
    reply = make.opencode_message(1, *calls, modelID="house-model", cost=0.25)
    logs = read_logs(make.opencode_session(reply))
    assert outcomes(logs) == ["ok", "ok", "failed", "refused", "cancelled", "open"]
    assert list(logs.all_tasks.status) == ["pending", "deleted"]
    assert logs.sessions.cost_usd[0] == pytest.approx(0.25)


def test_an_opencode_fork_does_not_pay_for_its_parents_history():
    messages = [make.opencode_message(2, id="msg_copy"), make.opencode_message(11)]
    fork = make.opencode_session(*messages, name="ses_fork", second=10)
    assert len(read_logs([make.opencode_orchard(), fork]).usage) == 4


OPENCODE_2 = [
    make.opencode_2_message(11, type="user", text="Go on"),
    make.opencode_2_message(
        12,
        make.opencode_2_call("shell", {"command": "make"}, metadata={"exit": 2}),
        make.opencode_2_call("shell", {}, "error", error={"type": "permission.rejected"}),
        make.opencode_2_call("shell", {}, "error", error={"type": "aborted"}),
        make.opencode_2_call("todowrite", {"todos": make.ITEMS}),
    ),
    make.opencode_2_message(13, type="synthetic", text="Continue"),
    make.opencode_2_message(14, {"type": "text", "text": "Gone on."}),
    make.opencode_2_message(15, tokens=None, error={"type": "provider.auth", "message": "No key"}),
]


@pytest.mark.parametrize("has_parts", [False, True])
def test_opencode_2s_database_and_export_are_one_session(tmp_path, has_parts):
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as database:
        make.add_to_opencode_2_database(database, OPENCODE_2, has_parts)
    info = {"id": "ses_a", "location": {"directory": "/farm"}, "time": {"created": make.ms(0)}}
    export = save(tmp_path / "export.json", {"info": info, "messages": OPENCODE_2})
    for source in (tmp_path / "opencode.db", export, tmp_path):
        logs = read_logs(source, strict=True)
        assert (list(logs.messages.text), tokens(logs)) == (["Go on", "Gone on."], [200, 40, 100])
        assert outcomes(logs) == ["failed", "refused", "cancelled", "ok"]
        assert (listing(logs), list(logs.sessions.project)) == (ORCHARD, ["farm"])
        assert list(logs.incidents.query("kind == 'api_error'").detail) == ["No key"]


def test_what_opencode_2_copied_counts_once_in_the_database_that_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCODE_DB", str(tmp_path / "moved.db"))
    with pytest.raises(ValueError, match=r"no logs in .*moved\.db"):
        read_logs(agent="opencode")
    copied = make.opencode_2_message(4, make.opencode_2_call("bash", {"command": "make apples"}))
    with closing(sqlite3.connect(tmp_path / "moved.db")) as database:
        make.add_to_opencode_database(database, make.opencode_orchard())
        make.add_to_opencode_2_database(database, [copied, *OPENCODE_2], has_parts=False)
    logs = read_logs(agent="opencode", strict=True)
    assert (prompts(logs), tokens(logs)) == (["Tidy the orchard", "Go on"], [500, 100, 250])
    assert len(logs.tool_calls) == 6


def test_calls_that_opencode_2_copied_count_once_beside_its_export(tmp_path):
    refusal = "The user rejected permission to"
    old = [
        make.opencode_call(3, "bash", {"command": "make quinces"}),
        make.opencode_call(3, "bash", {}, status="error", error=refusal) | {"id": "prt_004"},
    ]
    new = [
        make.opencode_2_call("bash", {"command": "make quinces"}),
        make.opencode_2_call("bash", {}, "error", error={"message": refusal}),
    ]
    copies = [call | {"time": {"created": make.ms(3)}} for call in new]
    messages = [make.opencode_2_message(2, *copies), *OPENCODE_2]
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as database:
        session = make.opencode_session(make.opencode_message(2, *old))
        make.add_to_opencode_database(database, session)
        make.add_to_opencode_2_database(database, messages, has_parts=False)
    export = save(tmp_path / "export.json", make.opencode_session(*messages))
    for source in (export, [export, tmp_path / "opencode.db"], [tmp_path / "opencode.db", export]):
        logs = read_logs(source, strict=True)
        assert outcomes(logs) == ["ok", "refused", "failed", "refused", "cancelled", "ok"]
        (call,) = logs.search("quinces").call_id
        assert logs.call(call).output == "ok"


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ({"kind": "reply"}, "of no known shape"),
        (make.opencode_2_message(16, id="msg_014"), "A reply has the id of an earlier one"),
    ],
)
def test_a_message_that_is_not_used_is_a_problem(message, reason):
    with pytest.warns(NbtasksWarning, match=reason):
        logs = read_logs(make.opencode_session(*OPENCODE_2, message))
    assert (len(logs.problems), tokens(logs)) == (1, [200, 40, 100])
    assert logs.sessions.is_partial[0]


def test_a_damaged_database_in_the_usual_folder_is_a_problem(home, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(home))
    save(home / "opencode/export.json", make.opencode_orchard())
    (home / "opencode/opencode.db").write_bytes(b"SQLite format 3\0" + bytes(4080))
    with pytest.warns(NbtasksWarning, match=r"opencode\.db: The file cannot be read"):
        read_logs(agent="opencode")


def test_geminis_document_and_lines_give_the_same_and_a_rewind_refunds_nothing(tmp_path):
    header, *rest = gemini_cli.RECORDS
    messages = list({record["id"]: record for record in rest if "id" in record}.values())
    document = save(tmp_path / "session.json", header | {"messages": messages})
    lines = write_lines(tmp_path / "session.jsonl", [header, *rest, {"$rewindTo": "m1"}])
    for source in (document, lines, tmp_path):
        logs = read_logs(source, strict=True)
        assert (listing(logs), tokens(logs)) == (ORCHARD, [300, 60, 150])
        assert not logs.sessions.is_partial.any()


def test_geminis_prompts_and_outcomes():
    shell, denied = "run_shell_command", "[Operation Cancelled] Reason: User denied execution."
    calls = [
        make.gemini_call(4, shell, {"command": "make"}, "Output: no\nExit Code: 2"),
        make.gemini_call(5, shell, {}, denied, "cancelled"),
        make.gemini_call(6, shell, {}, "[Operation Cancelled] Reason: Aborted", "cancelled"),
    ]
    records = [
        make.gemini_header(),
        make.gemini_message(1, [{"text": "<session_context>\nToday"}], type="user"),
        make.gemini_message(2, "Read it: a, b", type="user", displayContent="Read @list"),
        make.gemini_message(3, "", *calls),
        make.gemini_message(7, [{"functionResponse": {}}], type="user"),
    ]
    logs = read_logs(records)
    assert (prompts(logs), outcomes(logs)) == (["Read @list"], ["failed", "refused", "cancelled"])


def copilot_run(total_input, total_output):
    usage = {"inputTokens": total_input, "outputTokens": total_output}
    return [
        ("user.message", {"content": "Go"}),
        ("assistant.message", {"model": "gpt-5", "outputTokens": 20}),
        ("session.shutdown", {"modelMetrics": {"gpt-5": {"usage": usage}}}),
    ]


@pytest.mark.parametrize("second", [(400, 40), (300, 20)], ids=["running", "restarted"])
def test_copilots_totals_count_once_across_a_resume(second):
    logs = read_logs(make.copilot(*copilot_run(100, 20), *copilot_run(*second)))
    assert list(logs.prompts.input_tokens) == [100, 300]
    assert (tokens(logs), logs.sessions.is_partial[0]) == ([400, 40, 0], False)


def test_copilots_total_for_several_prompts_goes_to_none_of_them():
    logs = read_logs(make.copilot(*copilot_run(0, 0)[:2], *copilot_run(400, 40)))
    assert tokens(logs) == [400, 40, 0]
    assert list(logs.prompts.input_tokens.isna()) == [True, True]
    assert list(logs.usage.input_tokens.isna()) == [False, True, True]


def test_copilots_total_is_not_priced_as_one_long_request():
    metrics = {"gemini-2.5-pro": {"usage": {"inputTokens": 1_000_000}}}
    logs = read_logs(make.copilot(("session.shutdown", {"modelMetrics": metrics})))
    assert logs.sessions.cost_usd[0] == pytest.approx(1.25)


def test_copilots_usage_records_leave_no_remainder():
    usage = {"model": "gpt-5", "inputTokens": 100, "outputTokens": 20}
    prompt, *rest = copilot_run(100, 20)
    logs = read_logs(make.copilot(prompt, ("session.usage_record", {"usage": usage}), *rest))
    assert (len(logs.usage), tokens(logs)) == (1, [100, 20, 0])


@pytest.mark.parametrize("total", [None, 700, 750], ids=["killed", "shut down", "more than stored"])
def test_copilots_stored_requests_count_once(tmp_path, total):
    prompt, reply, shutdown = copilot_run(total, 45)
    events = make.copilot(prompt, reply, prompt, reply, *[shutdown] * bool(total))
    log = write_lines(tmp_path / "events.jsonl", events)
    # The last request, such as a compaction's, left no message.
    requests = [(2, 100, 20, 0), (4, 200, 20, 0), (4, 400, 5, 0)]
    store = copilot_usage.write(tmp_path / "session-store.db", requests)
    logs = read_logs([store, log], strict=True)
    assert (tokens(logs), list(logs.prompts.input_tokens)) == ([total or 700, 45, 0], [100, 600])
    assert not logs.usage.is_partial.any()
    main(["export", str(store), str(log), "--to", str(tmp_path / "all.parquet")])
    for others in ([], [store], [store, log]):
        assert tokens(read_logs([tmp_path / "all.parquet", *others])) == tokens(logs)


def test_copilots_sql_is_never_run():
    query = "INSERT INTO todos (id, title) VALUES ('a', 'Mow')"
    logs = read_logs(make.copilot(*make.copilot_call("c", "sql", {"query": query})))
    assert (listing(logs), list(logs.tool_calls.outcome)) == ([], ["ok"])


def test_copilots_checklist_is_a_list():
    call = make.copilot_call("c", "update_todo", {"todos": "## Plan\n- [x] Mow\n  - [ ] Rake\n"})
    assert listing(read_logs(make.copilot(*call))) == [
        ("1", "Mow", "completed"),
        ("2", "Rake", "pending"),
    ]


def test_openclaws_envelopes_copies_and_outcomes():
    envelope = (
        'Sender (untrusted metadata):\n```json\n{"id": 1}\n```\n\n[Mon 2026-03-02 09:00 UTC] '
    )
    plan = {"id": "progress_card", "args": {"plan": [{"step": "Mow", "status": "pending"}]}}
    records = make.openclaw(
        {"role": "user", "content": [{"type": "text", "text": f"{envelope}Mow the verge"}]},
        *make.openclaw_call("a", "exec", {"command": "make"}, details={"exitCode": 2}),
        *make.openclaw_call("b", "read", {}, details={"status": "error"}, isError=False),
        *make.openclaw_call("c", "tool_call", plan),
        make.openclaw_reply(provider="openclaw", model="delivery-mirror", usage={}),
        {"role": "user", "content": "[OpenClaw heartbeat poll]"},
    )
    logs = read_logs(records)
    assert (prompts(logs), outcomes(logs)) == (["Mow the verge"], ["failed", "failed", "ok"])
    assert (len(logs.usage), listing(logs)) == (3, [("1", "Mow", "pending")])


def test_copilots_list_comes_from_the_database_beside_its_log(tmp_path):
    start = {"type": "session.start", "id": "e1", "parentId": None, "data": {"sessionId": "s1"}}
    asked = start | {"type": "user.message", "id": "e2", "data": {"content": "Go"}}
    folder = write_lines(tmp_path / "session-state" / "s1" / "events.jsonl", [start, asked]).parent
    todos = [("mow", "Mow", "done"), ("rake", "Rake", "blocked")]
    copilot_todos.write(folder / "session.db", todos, [("rake", "mow")])
    logs = read_logs(tmp_path, strict=True)
    assert listing(logs) == [("mow", "Mow", "completed"), ("rake", "Rake", "pending")]
    assert list(map(list, logs.tasks.blocked_by)) == [[], ["mow"]]
    assert logs.sessions[["session_id", "n_prompts", "n_tasks"]].values.tolist() == [["s1", 1, 2]]
    assert listing(read_logs(folder / "events.jsonl")) == listing(logs)


STAMP = "[Telegram Ada [farm] (@ada) id:7 +8m 2026-03-02T09:00Z]"
EVENT = "System: [2026-03-02 09:00:05 GMT+8] Exec failed (tall-oak, code 1) :: no"


@pytest.mark.parametrize(
    ("sent", "asked"),
    [
        (f"{STAMP} Mow\n\nthe verge\n[message_id: 4]", "Mow\n\nthe verge"),
        (f"{EVENT}\n{EVENT}\n\nMow\n[message_id: a-1]", "Mow"),
        (f"{EVENT}\n\nmore of it\n\n{STAMP} Mow", "Mow"),
        ("Conversation context (untrusted, chronological):\n#1 Ada: Hi\n\nMow", "Mow"),
        ("Chat history: ⟦openclaw:ctx⟧\n#1 Ada: Hi\n\nMow\n\nContext: ⟦openclaw:ctx⟧\nA", "Mow"),
        (f"[media attached: a.jpg | a.jpg]\nTo send an image back, ask.\n{STAMP} Mow", "Mow"),
        (
            "[Queued messages while agent was busy]"
            f"\n\n---\nQueued #1\n{STAMP} Mow\n[message_id: 4]\n\n---\nQueued #2\n{STAMP} Rake",
            "Mow\nRake",
        ),
        ("[Subagent Context] You are a subagent.\n\n[Subagent Task]: Mow", "Mow"),
        ("[cron:1 weekly] Mow", "[cron:1 weekly] Mow"),
        (f"[urgent] Why this?\n{EVENT}\n{STAMP}", f"[urgent] Why this?\n{EVENT}\n{STAMP}"),
        (f"{EVENT}\n\nmore of it\n\nRead HEARTBEAT.md if it exists.", None),
        (f"{EVENT}\n\nAn async command you ran earlier has completed.", None),
        ('[Mon 2026-03-02 09:00 UTC] A subagent task "Mow" just completed.', None),
        ("Mow\n\nThe previous attempt did not produce a user-visible answer. Continue.", None),
    ],
)
def test_openclaws_prompts_are_the_persons_words(sent, asked):
    logs = read_logs(make.openclaw({"role": "user", "content": sent}, make.openclaw_reply()))
    assert prompts(logs) == ([asked] if asked else [])


def test_openclaws_routed_messages_are_no_prompts():
    kinds = ("external_user", "inter_session", "internal_system")
    sent = [{"role": "user", "content": kind, "provenance": {"kind": kind}} for kind in kinds]
    copy = make.openclaw_reply(provider="clawdbot", model="delivery-mirror", usage={})
    logs = read_logs(make.openclaw(*sent, copy))
    assert (prompts(logs), len(logs.usage)) == (["external_user"], 0)


def test_openclaws_look_at_a_failed_command_is_no_failed_call():
    killed = {"status": "failed", "name": "make apples"}
    records = make.openclaw(
        *make.openclaw_call("a", "process", {}, toolName="process", details=killed),
        *make.openclaw_call("b", "process", {}, toolName="process", details={"status": "failed"}),
    )
    assert outcomes(read_logs(records)) == ["ok", "failed"]


@pytest.mark.parametrize("state", ["cold", "chunks", "backup", "deleted", "reset"])
def test_openclaws_archived_sessions_count_once(tmp_path, state):
    path, records = tmp_path / "main/agent/openclaw-agent.sqlite", make.openclaw_orchard()
    path.parent.mkdir(parents=True)
    make.write_openclaw_database(path, records if state == "reset" else [])
    make.archive_in_openclaw(path, records, state)
    for source in (tmp_path, path.parent, path):
        logs = read_logs(source, strict=True)
        assert (listing(logs), tokens(logs)) == (ORCHARD, [300, 60, 150])
        assert (list(logs.sessions.project), outcomes(logs)) == (["farm"], ["ok", "ok"])
        assert list(logs.messages.text) == ["Tidy the orchard", "Done."]
        assert list(logs.search("make apples")["where"]) == ["input"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("{}")])
def test_a_lost_file_of_cold_storage_is_a_problem_until_it_is_back(tmp_path, damage):
    path = tmp_path / "openclaw-agent.sqlite"
    make.write_openclaw_database(path, [])
    *_, last = make.archive_in_openclaw(path, make.openclaw_orchard(), "chunks")
    content = last.read_bytes()
    damage(last)
    with pytest.warns(NbtasksWarning, match="Session claw is not whole.*missing or damaged"):
        logs = read_logs(path)
    assert (tokens(logs), list(logs.sessions.is_partial)) == ([100, 20, 50], [True])
    last.write_bytes(content)
    assert tokens(read_logs(path, strict=True)) == [300, 60, 150]


@pytest.mark.parametrize("place", ["sqlite:main:{}:/agent/store.sqlite", "/sessions/{}.jsonl"])
def test_openclaws_fork_names_its_parent(place):
    parent = "0a1b2c3d-0000-4000-8000-123456789abc"
    header, reply = make.openclaw(make.openclaw_reply())
    logs = read_logs([header | {"parentSession": place.format(parent)}, reply])
    assert list(logs.sessions.parent_session_id) == [parent]


def test_openclaws_entries_with_no_ids_are_read(tmp_path):
    header, *entries = make.openclaw_orchard()
    bare = [{key: entry[key] for key in ("type", "timestamp", "message")} for entry in entries]
    logs = read_logs(write_lines(tmp_path / "old.jsonl", [header, *bare]))
    assert (tokens(logs), listing(logs)) == ([300, 60, 150], ORCHARD)
    assert list(logs.messages.text) == ["Tidy the orchard", "Done."]


def test_early_copilots_prompts_and_its_one_tool_for_files(tmp_path):
    tool, time = "str_replace_editor", "<current_datetime>2026-03-02T09:00:00Z</current_datetime>"
    records = make.copilot(
        ("user.message", {"content": f"Plant pears\n\n{time}"}),
        *make.copilot_call("a", tool, {"command": "view", "path": "plan.md"}),
        *make.copilot_call("b", tool, {"command": "create", "path": "new.md", "file_text": "a\nb"}),
    )
    logs = read_logs(write_lines(tmp_path / "events.jsonl", records))
    assert prompts(logs) == ["Plant pears"]
    assert list(logs.tool_calls.summary) == ["plan.md", "new.md"]
    assert logs.changes[["ref", "lines_added"]].values.tolist() == [["new.md", 2]]


def test_geminis_own_errors_and_words_to_its_subagent_are_passed_over():
    records = [
        make.gemini_header(),
        make.gemini_message(1, "Look around", type="user"),
        make.gemini_message(2, "Error during discovery for MCP server 'farm'", type="error"),
        make.gemini_message(3, "[API Error: No quota]", type="error"),
        make.gemini_message(
            4, "Your task is to do a deep investigation of the codebase", type="user"
        ),
    ]
    logs = read_logs(records)
    assert prompts(logs) == ["Look around"]
    assert list(logs.incidents.detail) == ["[API Error: No quota]"]


def test_a_half_written_document_of_gemini_is_still_its_session(tmp_path):
    messages = [make.gemini_message(1, "Mow", type="user"), *map(make.gemini_message, (2, 3))]
    whole = save(tmp_path / "whole.json", make.gemini_header() | {"messages": messages})
    half = tmp_path / "half.json"
    half.write_text(whole.read_text()[:-60])
    for source, replies in ((half, 1), (tmp_path, 2)):
        with pytest.warns(NbtasksWarning, match="cut short"):
            logs = read_logs(source)
        assert (list(logs.sessions.session_id), prompts(logs)) == (["gem"], ["Mow"])
        assert len(logs.usage) == replies


def test_claude_codes_setting_is_no_advice_for_other_agents():
    summary = repr(read_logs(make.openclaw(make.openclaw_reply())))
    assert "no task tool was called" in summary
    assert "Claude" not in summary

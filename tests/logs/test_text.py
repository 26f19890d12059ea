"""Text on demand, and the frames that go into detail."""

import gzip
import json
import tracemalloc

import pytest

from nbtasks import NbtasksError, read_logs
from nbtasks.cli.main import main
from nbtasks.core.errors import NbtasksWarning
from tests.support import other_agents
from tests.support.logs_builder import REPLY_COST, Session, write_lines

SAID = 'Pruned the "Old" 梨树\nand Яблоня.'
REFUSAL = "The user doesn't want to proceed with this tool use. the user said:\nNot the oak"


@pytest.fixture
def log(tmp_path):
    session = Session()
    session.prompt("Tidy up")
    session.create("Prune")
    session.start(1)
    session.call("Edit", {"file_path": "/a.py", "old_string": "a", "new_string": "b\nc"})
    session.bash("API_TOKEN=hunter22 git commit -m x", "[main abc1234] x")
    session.finish(1)
    session.reply({"type": "text", "text": SAID})
    for _ in range(3):
        session.bash("mow", "Exit code 1\nno fuel", error=True)
    session.bash("fell", REFUSAL, error=True)
    session.prompt("[Request interrupted by user for tool use]")
    session.prompt("Go on")
    session.delegate("a1", session.reply)
    return write_lines(tmp_path / "s1.jsonl", session.records)


def test_the_frames_say_what_happened(log):
    logs = read_logs(log)
    assert list(logs.tasks.result) == [SAID]
    assert list(logs.changes.ref) == ["/a.py", "abc1234"]
    assert (logs.changes.lines_added[0], logs.changes.lines_removed[0]) == (2, 1)
    assert dict(zip(logs.incidents.kind, logs.incidents.detail, strict=True)) == {
        "retry_loop": "Bash failed 3 times: mow",
        "refusal": "Not the oak",
        "interrupt": "Go on",
    }
    assert logs.incidents.cost_usd.sum() == pytest.approx(2 * REPLY_COST)
    assert logs.subagents[["agent_id", "status"]].values.tolist() == [["a1", "completed"]]
    assert logs.subagents.cost_usd[0] == pytest.approx(REPLY_COST)


@pytest.mark.parametrize("is_escaped", [False, True])
def test_search_matches_decoded_text_and_no_ids_or_stock_words(log, is_escaped):
    if is_escaped:
        lines = log.read_bytes().splitlines()
        log.write_text("".join(json.dumps(json.loads(line)) + "\n" for line in lines))
    logs = read_logs(log)
    for text in ('"old"', "梨树\nAND", "яблоня"):
        assert list(logs.search(text)["where"]) == ["assistant"]
    for text in ("toolu_", "want to proceed", "file_path"):
        assert logs.search(text).empty


def test_a_log_may_grow_but_one_that_changed_or_is_gone_is_named(log):
    logs = read_logs(log)
    call = logs.tool_calls.call_id.iloc[3]
    log.write_bytes(log.read_bytes() + b"{}\n")
    assert logs.call(call).output == "[main abc1234] x"
    log.write_bytes(b"\n" + log.read_bytes())
    with pytest.warns(NbtasksWarning, match="has changed"):
        assert SAID in set(logs.messages.text)
    log.unlink()
    with pytest.raises(NbtasksError, match="is gone"):
        logs.call(call)


def test_a_database_that_is_cut_short_is_a_problem_and_gives_no_text(tmp_path):
    path = tmp_path / "agent.sqlite"
    other_agents.write_openclaw_database(path, other_agents.openclaw_orchard())
    logs = read_logs(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.warns(NbtasksWarning, match="cannot be read whole"):
        assert list(logs.messages.role) == ["user"]
    with pytest.raises(NbtasksError, match="cut short"):
        read_logs(path)


def test_an_archive_holds_text_only_when_asked_and_masks_secrets(log, tmp_path):
    plain, whole = tmp_path / "plain.parquet", tmp_path / "whole.parquet"
    main(["export", str(log), "--to", str(plain)])
    main(["export", str(log), "--to", str(whole), "--text"])
    main(["export", str(log), "--to", str(whole)])
    log.unlink()
    with pytest.warns(NbtasksWarning, match="is gone"):
        assert set(read_logs(plain).messages.role) == {"user"}
    assert "hunter22" not in "".join(read_logs(plain).tool_calls.summary)
    assert list(read_logs(whole).tasks.result) == [SAID]
    assert list(read_logs(whole).changes.ref) == ["/a.py", "abc1234"]
    [kept] = whole.glob("_text/*")
    assert b"hunter22" not in gzip.decompress(kept.read_bytes())


def test_the_command_line_searches(log, capsys):
    main(["logs", str(log), "--search", "NO FUEL"])
    assert capsys.readouterr().out.count("Exit code 1 no fuel") == 3


@pytest.mark.parametrize(
    ("output", "stock"),
    [
        ("pear\nShell cwd was reset to /work", "cwd was reset"),
        ("pear\n[rerun: b1]", "rerun"),
        (
            "<persisted-output>\nOutput too large (9KB). Full output saved to: /a\n\n"
            "Preview (first 2KB):\npear\n</persisted-output>",
            "output",
        ),
        ("<retrieval_status>ok</retrieval_status>\n<task_id>b1</task_id>\n<output>\npear", "b1"),
        ("User has approved your plan. Go.\nIt is saved.\n\n## Approved Plan:\npear", "saved"),
        (
            'Your questions have been answered: "Which?"="pear". '
            "You can now continue with these answers in mind.",
            "answer",
        ),
        ("<system-reminder>Be good</system-reminder>pear", "good"),
    ],
)
def test_search_finds_an_output_and_not_what_the_client_put_around_it(tmp_path, output, stock):
    session = Session()
    session.bash("pick", output)
    logs = read_logs(write_lines(tmp_path / "s1.jsonl", session.records))
    assert (len(logs.search("pear")), len(logs.search(stock))) == (1, 0)


def test_an_excerpt_holds_whole_words(tmp_path):
    session = Session()
    for shift in range(8):
        session.bash("pick", "apricot " * 30 + "-" * shift + "Pear" + " apricot" * 30)
        session.bash("pick", "apricot " * 30 + "Pear" + "-" * shift + "\napricot" * 30)
    hits = read_logs(write_lines(tmp_path / "s1.jsonl", session.records)).search("pear")
    assert len(hits) == 16
    for excerpt in hits.excerpt:
        assert excerpt.startswith("…apricot ")
        assert excerpt.endswith(" apricot…")


def test_search_finds_text_at_any_place_in_a_long_output(tmp_path):
    session, places = Session(), [*range(4090, 4098), 20_000]
    for place in places:
        session.bash("pick", "İ" * place + "Pear 梨")
    hits = read_logs(write_lines(tmp_path / "s1.jsonl", session.records)).search("pear 梨")
    assert list(hits.excerpt) == ["…" + "İ" * 60 + "Pear 梨"] * len(places)


@pytest.mark.parametrize(
    ("command", "output", "commits"),
    [
        ("git commit -qm 'Sow' && git log --oneline", "aaaaaaa Sow\nbbbbbbb Dig", ["aaaaaaa"]),
        ("git commit -qm 'Sow' && git log --oneline", "aaaaaaa Sow\nbbbbbbb Sow", ["aaaaaaa"]),
        ("git commit -q -F - <<E\nSow\n\nWhy\nE\ngit log", "aaaaaaa (HEAD -> x) Sow", ["aaaaaaa"]),
        ("git commit -qm 'Sow more'; git log --oneline", "nothing to commit\nbbbbbbb Sow", []),
        ("git log --oneline --grep 'Sow'", "aaaaaaa Sow", []),
    ],
)
def test_a_quiet_commit_counts_if_its_hash_is_listed(tmp_path, command, output, commits):
    session = Session()
    session.bash(command, output)
    logs = read_logs(write_lines(tmp_path / "s1.jsonl", session.records))
    assert list(logs.changes.ref) == commits


def test_searching_a_small_document_takes_little_memory(log):
    records = [json.loads(line) for line in log.read_bytes().splitlines()]
    log.write_text(json.dumps(records, indent=2))
    logs = read_logs(log)
    logs.search("fuel")  # Loads its modules.
    tracemalloc.start()
    try:
        assert len(logs.search("fuel")) == 3
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()

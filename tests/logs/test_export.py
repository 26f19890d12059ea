"""`nbtasks export`: the Parquet archive, CSV and HTML."""

import csv
import gc
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from nbtasks import Board, NbtasksError, read_logs
from nbtasks.cli.main import main
from nbtasks.core.gc_pause import gc_paused
from nbtasks.logs import archiving
from nbtasks.logs.options import Options
from nbtasks.logs.reading.sources import resolve
from nbtasks.logs.tables.batch import RowBatch
from tests.support.logs_builder import (
    ORCHARD,
    START,
    Session,
    codex_rollout,
    listing,
    orchard,
    write_lines,
)
from tests.support.logs_captures import assert_same_frames, read_quietly
from tests.support.needs import need_data, need_module

ARCHIVE_1 = Path(__file__).parents[1] / "fixtures" / "logs" / "version-1.parquet"
ARCHIVE_2 = ARCHIVE_1.with_name("version-2.parquet")


def export(*arguments):
    return main(["export", *map(str, arguments)])


@pytest.fixture
def logs(tmp_path):
    session = orchard("a")
    session.delegate("a1", lambda: session.finish(2))
    session.save(tmp_path / "logs")
    write_lines(tmp_path / "logs/hooks.jsonl", session.hooks)
    write_lines(tmp_path / "logs/codex.jsonl", codex_rollout())
    fork = Session("fork", start=START + timedelta(days=40))
    fork.records = [{**record, "sessionId": "fork"} for record in orchard("a").records]
    fork.create("Own"), fork.save(tmp_path / "logs")
    orchard("b", start=START + timedelta(days=60)).save(tmp_path / "logs")
    return tmp_path / "logs"


def test_an_archive_reads_like_its_logs_in_batches_of_any_size(logs, monkeypatch, capsys):
    monkeypatch.setattr(archiving, "BATCH_BYTES", 1)
    assert export(logs, "--to", "all.parquet") == 0
    assert capsys.readouterr().out == "all.parquet holds 4 sessions, 4 of them new\n"
    wanted = read_logs(logs)
    assert_same_frames(read_logs("all.parquet"), wanted)
    assert_same_frames(read_logs([logs, "all.parquet"]), wanted)
    duckdb = need_module("duckdb")
    query = "select month, sum(output_tokens) from 'all.parquet/usage/*/*.parquet' group by 1"
    assert sorted(duckdb.sql(query).fetchall()) == [("2026-03", 1300), ("2026-05", 900)]
    assert duckdb.sql("select count(*) from 'all.parquet/tasks/*/*.parquet'").fetchall() == [(10,)]


def test_an_export_frees_each_batch_without_waiting_for_the_collector(logs, monkeypatch):
    monkeypatch.setattr(archiving, "BATCH_BYTES", 1)
    gc.collect()
    with gc_paused():
        before = sum(type(value) is RowBatch for value in gc.get_objects())
        assert export(logs, "--to", "all.parquet") == 0
        assert sum(type(value) is RowBatch for value in gc.get_objects()) <= before


def test_exporting_again_adds_without_doubling_and_outlives_the_logs(logs, capsys):
    export(logs, "--to", logs / "all.parquet")
    session = orchard("b", start=START + timedelta(days=60))
    session.finish(2), session.save(logs), orchard("new").save(logs)
    wanted = read_logs([path for path in logs.iterdir() if path.suffix != ".parquet"])
    (logs / "a.jsonl").unlink(), (logs / "hooks.jsonl").unlink(), shutil.rmtree(logs / "a")
    for added in (1, 0):
        export(logs, "--to", logs / "all.parquet")
        assert capsys.readouterr().out.endswith(f"5 sessions, {added} of them new\n")
        found = read_logs(logs / "all.parquet")
        for name in wanted.sessions.session_id:
            assert_same_frames(found.session(name), wanted.session(name), skip=["sessions"])


def test_filters_choose_what_is_added_and_remove_nothing(logs):
    export(logs, "--to", "x.parquet", "--since", "2026-04-20")
    export(logs, "--to", "x.parquet", "--project", "none")
    assert list(read_logs("x.parquet").sessions.session_id) == ["b"]


def test_every_captured_run_survives_an_archive(monkeypatch):
    monkeypatch.setattr(archiving, "BATCH_BYTES", 60_000)
    captures = need_data("captures")
    export(captures, "--to", "x.parquet"), export(captures, "--to", "x.parquet")
    assert_same_frames(read_logs("x.parquet"), read_quietly(captures), skip=["problems"])


def test_exports_to_one_archive_queue(tmp_path):
    paths = [orchard(f"s{number}").save(tmp_path) for number in range(4)]
    target = Path("x.parquet")
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda path: archiving.write_archive(resolve(path), target, Options()), paths)
        )
    assert len(read_logs(target).sessions) == 4


def test_an_export_that_is_cut_off_loses_nothing(logs, monkeypatch):
    export(logs / "b.jsonl", "--to", "x.parquet")

    def interrupted(path, *arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", interrupted)
        assert export(logs, "--to", "x.parquet") == 130
    assert_same_frames(read_logs("x.parquet"), read_logs(logs))


def test_the_first_archive_format_still_opens():
    logs = read_logs(ARCHIVE_1)
    assert listing(logs.session("a")) == [ORCHARD[0], (*ORCHARD[1][:2], "completed"), ORCHARD[2]]
    totals = logs.sessions[["session_id", "n_prompts", "n_tool_calls", "output_tokens"]]
    assert totals.values.tolist() == [["a", 1, 10, 1100], ["c1", 1, 2, 100]]
    assert logs.tasks.files[0] == ["/work/orchard/pears.py"]
    assert logs.tasks.started_at[0] == START + timedelta(seconds=9)


def test_the_second_archive_format_opens():
    logs = read_logs(ARCHIVE_2)
    assert listing(logs) == ORCHARD
    assert logs.sessions[["project", *NEW_COLUMNS["sessions"]]].fillna("").values.tolist() == [
        ["orchard", "claude-code", "2.1.0", "/work/orchard/.worktrees/2", "pears", "", True]
    ]
    calls = logs.tool_calls[NEW_COLUMNS["tool_calls"]].astype(object).fillna("").tail(2)
    assert calls.values.tolist() == [
        ["shell", "failed", 1, "failed", "/work/logs/a.jsonl", 20],
        ["edit", "refused", "", "", "/work/logs/a.jsonl", 23],
    ]
    assert list(logs.usage.is_partial.tail(3)) == [False, True, False]
    assert logs.usage.cost_usd.iloc[-1] > 0.02  # Two searches, besides its tokens.


NEW_COLUMNS = {
    "sessions": ["agent", "client_version", "cwd", "branch", "parent_session_id", "is_partial"],
    "prompts": ["working_time", "is_partial"],
    "tasks": ["working_time", "is_partial"],
    "tool_calls": ["kind", "outcome", "exit_code", "test", "path", "line"],
    "usage": ["branch", "is_partial"],
}


def test_the_first_archive_format_lacks_the_new_columns_and_can_be_added_to(tmp_path):
    shutil.copytree(ARCHIVE_1, "old.parquet")
    assert export(orchard("new").save(tmp_path / "new"), "--to", "old.parquet") == 0
    logs, before = read_logs("old.parquet"), read_logs(ARCHIVE_1)
    for name, columns in NEW_COLUMNS.items():
        assert getattr(before, name)[columns].isna().all(axis=None)
    for session in ("a", "c1"):
        assert_same_frames(logs.session(session), before.session(session))
    assert list(logs.sessions.agent.dropna()) == ["claude-code"]
    assert logs.work.cost_usd.sum() == pytest.approx(logs.usage.cost_usd.sum())


def test_logs_that_the_first_format_holds_count_once_when_exported_again(logs):
    shutil.copytree(ARCHIVE_1, "old.parquet")
    wanted = read_logs(logs)
    assert_same_frames(read_logs([logs, "old.parquet"]), wanted, skip=["path"])
    assert export(logs, "--to", "old.parquet") == 0
    assert_same_frames(read_logs("old.parquet"), wanted, skip=["path"])


def test_a_newer_or_damaged_archive_is_refused_untouched(logs, capsys):
    export(logs, "--to", "x.parquet")
    rows = next(Path("x.parquet/_rows").iterdir())
    rows.write_bytes(rows.read_bytes()[:-20])
    assert export(logs, "--to", "x.parquet") == 1
    assert "move it out of the archive" in capsys.readouterr().err
    assert rows.exists() and len(read_quietly("x.parquet").problems) == 1
    Path("x.parquet/nbtasks-archive.json").write_text('{"version": 3}')
    assert export(logs, "--to", "x.parquet") == 1
    with pytest.raises(NbtasksError, match="has version 3"):
        read_logs("x.parquet")


def test_csv_holds_no_formula_and_no_escape(tmp_path):
    session = Session()
    for subject in ("=1+1", " @cmd", "-2", "\tx", 'é, "q"\nnext', "\x1b[31m"):
        session.create(subject)
    session.start(1), session.edit("=a.py")
    assert export(session.save(tmp_path), "--to", "tasks.csv") == 0
    with open("tasks.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    wanted = ["'=1+1", "' @cmd", "'-2", "'\tx", 'é, "q"\nnext', "␛[31m"]
    assert [row["subject"] for row in rows] == wanted
    assert (json.loads(rows[0]["files"]), rows[0]["active_time"]) == (["=a.py"], "2.0")


def test_other_frames_boards_and_html(logs):
    Board().add("On the board")
    assert export(logs, "--to", "usage.csv", "--frame", "usage", "--session", "b") == 0
    assert len(Path("usage.csv").read_bytes().splitlines()) == 10
    for source, text in ((["--plan", "main"], "On the board"), ([logs], "Prune the pears")):
        for name in ("out.csv", "out.html"):
            assert export(*source, "--to", name) == 0
            assert text in Path(name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--to", "x.xlsx"], "must end in .parquet, .csv or .html"),
        (["--to", "x.html", "--frame", "usage"], "--frame is for .csv"),
        (["--to", "missing/x.csv"], "Cannot write"),
        (["--to", "theirs.parquet"], "is not an nbtasks archive"),
        (["--to", "x.csv", "--plan", "main"], "not both"),
        (["theirs.parquet", "--to", "x.parquet", "--strict"], "not an agent log"),
    ],
)
def test_a_bad_export_is_one_line_and_leaves_nothing(logs, arguments, message, capsys, project):
    Path("theirs.parquet").write_text("Precious")
    assert export(logs, *arguments) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert sorted(path.name for path in project.iterdir()) == [".git", "theirs.parquet"]

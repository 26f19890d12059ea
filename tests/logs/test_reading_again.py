"""The cache, filters, following a log, and executors: all save time and change no answer."""

import gc
import multiprocessing
import os
import shutil
import stat
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbtasks import read_logs
from nbtasks.logs.decoding import opening
from nbtasks.logs.logs import contents_of, open_logs, refreshed
from nbtasks.logs.reading import cache, decode, workers
from nbtasks.logs.tables import table_set
from tests.support.logs_builder import START, Session, as_bytes, each_format, orchard, write_lines
from tests.support.logs_captures import assert_same_frames, read_quietly
from tests.support.needs import need_module


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that get decoded."""
    names = []

    def counting(path):
        names.append(Path(path).stem)
        return decode.decode_file(path)

    monkeypatch.setattr(workers, "decode_file", counting)
    return names


@pytest.fixture
def folder(tmp_path):
    """Three sessions, ten days apart. The second has a subagent and goes on for five days."""
    for number, name in enumerate("abc"):
        start = START + timedelta(days=10 * number)
        session = orchard(name, start=start, cwd=f"/work/{name}-project")
        if name == "b":
            session.delegate("b1", lambda session=session: session.finish(2))
            session.wait(days=5), session.reply()
        session.save(tmp_path / name)
    return tmp_path


def cache_files():
    return sorted(cache.Cache(())._folder.iterdir())


def test_only_the_file_that_changed_is_decoded_again(folder, decoded):
    first = read_logs(folder)
    assert_same_frames(first, read_logs(folder))
    assert len(decoded) == 4
    with (folder / "c/c.jsonl").open("ab") as file:
        file.write(as_bytes([{"type": "ai-title", "aiTitle": "New", "sessionId": "c"}]))
    assert read_logs(folder).sessions.title[2] == "New"
    assert decoded[4:] == ["c"]


@pytest.fixture
def built(monkeypatch):
    """The sessions whose tables get built."""
    names, batch = [], table_set.RowBatch

    def counting(history, sessions, prices):
        names.extend(session.session for session in sessions)
        return batch(history, sessions, prices)

    monkeypatch.setattr(table_set, "RowBatch", counting)
    return names


@pytest.fixture
def forked(tmp_path):
    """Thirty sessions, and in another folder a fork of the first that does not say so."""
    for number in range(30):
        orchard(f"s{number}", start=START + timedelta(days=number % 7)).save(tmp_path / "main")
    fork = Session("fork", start=START + timedelta(days=9))
    fork.records = [{**record, "sessionId": "fork"} for record in orchard("s0").records]
    fork.reply(), fork.save(tmp_path / "other")
    return tmp_path


def grow(folder, number):
    session = orchard(f"s{number}", start=START + timedelta(days=number % 7))
    session.finish(2), session.save(folder / "main")


def test_a_session_that_grew_rebuilds_only_its_group(forked, built, monkeypatch):
    monkeypatch.setattr(cache, "is_fresh", lambda stamp: False)
    followed = read_logs(forked)
    assert len(followed.sessions) == 31
    first = {path: path.read_bytes() for path in cache_files()}
    for number, group in ((0, ["s0", "fork"]), (5, ["s5"]), (None, [])):
        number is None or grow(forked, number)
        wanted = read_logs(forked, cache=False)
        assert len(wanted.sessions) == 31
        followed = refreshed(followed)
        for logs in (read_logs(forked), followed):
            built.clear()
            assert_same_frames(logs, wanted)
            assert built == group
    assert {path: path.read_bytes() for path in first} == first


def test_many_changes_or_a_removed_log_rewrite_the_cache(forked):
    def suffixes():
        assert_same_frames(read_logs(forked), read_logs(forked, cache=False))
        return [path.suffix for path in cache_files()]

    suffixes(), grow(forked, 3)
    assert ".recent-tables" in suffixes()
    for number in range(4, 14):
        grow(forked, number)
    assert ".recent-tables" not in suffixes()
    (forked / "main/s29.jsonl").unlink()
    assert suffixes() == [".rows", ".tables"]
    assert not any(b"s29.jsonl" in path.read_bytes() for path in cache_files())


def test_sessions_that_a_named_folder_ties_are_one_group(tmp_path, built):
    for name, subject in (("a", "Prune"), ("b", "Water"), ("alone", "Pick")):
        session = Session(name)
        session.create(subject), session.save(tmp_path)
    assert list(read_logs(tmp_path).tasks.list_id) == ["a", "alone", "b"]
    (tmp_path / "team").mkdir()
    task = {"id": "1", "subject": "Water", "status": "completed", "blocks": [], "blockedBy": []}
    write_lines(tmp_path / "team/1.json", [task])
    built.clear()
    assert list(read_logs(tmp_path).tasks.list_id) == ["a", "alone", "team"]
    assert built == ["b"]
    assert_same_frames(read_logs(tmp_path), read_logs(tmp_path, cache=False))


def test_one_session_at_a_moment_builds_only_itself(forked, built):
    logs = read_logs(forked, cache=False).session("fo").as_of("2030-01-01")
    assert (list(logs.sessions.output_tokens), built) == ([100], ["fork"])


def test_an_executors_tables_are_used_unless_a_group_spans_batches(forked, built):
    with ThreadPoolExecutor(1) as pool:
        logs = read_logs(forked, executor=pool, cache=False)
    built.clear()
    assert (len(logs.sessions), built) == (31, ["s0", "fork"])
    assert_same_frames(logs, read_logs(forked, cache=False))


def test_the_cache_is_private_and_optional(folder, home):
    assert len(read_logs(folder, cache=False).tasks) == 9
    assert list(home.iterdir()) == []
    assert len(read_logs(folder).tasks) == 9
    assert [path.suffix for path in cache_files()] == [".rows", ".tables"]
    for path in (*cache_files(), cache_files()[0].parent):
        assert sys.platform == "win32" or stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_new_decoder_or_other_options_do_not_use_old_answers(folder, decoded, monkeypatch):
    cost = read_logs(folder).sessions.cost_usd[0]
    assert read_logs(folder, prices={"claude": {"output": 0}}).sessions.cost_usd[0] < cost
    monkeypatch.setattr(cache, "code_version", lambda: b"next")
    read_logs(folder)
    assert len(decoded) == 8


def test_a_damaged_or_unwritable_cache_changes_nothing(folder, home):
    wanted = read_logs(folder)
    assert_same_frames(wanted, wanted)
    for damage in (lambda d: d.replace(b"pears", b"bears"), lambda d: d[:50], lambda d: b""):
        for path in cache_files():
            path.write_bytes(damage(path.read_bytes()))
        assert_same_frames(read_logs(folder), wanted)
    place = cache_files()[0].parent
    shutil.rmtree(place), place.touch()
    assert_same_frames(read_logs(folder), wanted)


def test_the_cache_keeps_within_its_bound(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    for number in range(12):
        read_logs(orchard(f"n{number}").save(folder))
    assert 0 < sum(path.stat().st_size for path in cache_files()) <= 10_000


def test_a_change_that_leaves_the_stamp_alone_is_noticed(folder, monkeypatch):
    monkeypatch.setattr("nbtasks.logs.reading.sources._stamp", lambda path: (1, 1, 1, 1))
    monkeypatch.setattr(cache, "is_fresh", lambda stamp: True)
    path = folder / "a/a.jsonl"
    read_logs(path)
    path.write_bytes(path.read_bytes().replace(b"pears", b"bears"))
    assert read_logs(path).tasks.subject[0] == "Prune the bears"


def test_readers_can_share_the_cache(folder):
    wanted = read_logs(folder, cache=False)
    with ThreadPoolExecutor(6) as pool:
        for tasks in pool.map(lambda _: read_logs(folder).tasks, range(12)):
            assert tasks.equals(wanted.tasks)


CHANGES = st.tuples(
    st.sampled_from(["cut", "cut", "same size", "replace", "remove"]),
    st.sampled_from(sorted(each_format())),
    st.floats(0.3, 1),
)


@settings(max_examples=15)
@given(st.lists(CHANGES, max_size=6))
def test_cached_and_followed_reads_equal_a_fresh_one(changes):
    with tempfile.TemporaryDirectory() as name:
        orchard("steady").save(Path(name))
        followed = open_logs(name)
        for change, kind, share in changes:
            path, whole = Path(name, f"{kind}.jsonl"), as_bytes(each_format()[kind])
            if change == "cut":
                path.write_bytes(whole[: int(len(whole) * share)])
            elif change == "remove":
                path.unlink(missing_ok=True)
            else:
                draft = path if change == "same size" else Path(name, ".draft")
                draft.write_bytes(whole.replace(b"pears", b"bears"))
                os.utime(draft, ns=(10**18, 10**18))
                draft.replace(path)
            fresh, followed = read_quietly(name), refreshed(followed)
            assert_same_frames(read_quietly(name, cache=True), fresh)
            assert_same_frames(followed, fresh)


@pytest.mark.parametrize("kind", each_format())
def test_following_reads_only_the_new_bytes(kind, tmp_path, monkeypatch):
    path, whole = tmp_path / "log.jsonl", as_bytes(each_format()[kind])
    path.write_bytes(whole[:700])
    logs, sizes = open_logs(tmp_path), []
    blocks = opening.blocks

    def counted(text):
        for lines in blocks(text):
            sizes.extend(map(len, lines))
            yield lines

    monkeypatch.setattr(opening, "blocks", counted)
    assert refreshed(logs) is logs
    ends = sorted({*range(700, len(whole), 997), whole.index(b"\n", 900), len(whole)})
    for end in ends[1:]:
        with path.open("ab") as file:
            file.write(whole[file.tell() : end])
        logs = refreshed(logs)
    assert sum(sizes) < 1.5 * len(whole)
    assert_same_frames(logs, read_logs(tmp_path))


def test_following_keeps_the_selection_and_finds_new_files(folder):
    logs = read_logs(folder).session("a")
    session = orchard("a")
    session.delegate("a1", lambda: session.finish(3))
    session.save(folder / "a")
    assert [task.status for task in contents_of(refreshed(logs)).tasks_of("a")][2] == "completed"
    assert contents_of(refreshed(logs)).session_ids() == ["a"]


@pytest.mark.parametrize(
    ("filters", "kept", "files"),
    [
        ({"since": "2026-03-15"}, "bc", {"b", "agent-b1", "c"}),
        ({"until": "2026-03-02"}, "a", {"a"}),
        ({"since": "2026-03-13", "until": "2026-03-14"}, "b", {"b", "agent-b1"}),
        ({"project": "c-project"}, "c", {"c"}),
        ({"project": ["/work/a-project/", "nothing"]}, "a", {"a"}),
        ({"since": "2030-01-01"}, "", set()),
    ],
)
def test_filters_select_whole_sessions_and_skip_the_other_files(
    folder, decoded, filters, kept, files
):
    logs = read_logs(folder, cache=False, **filters)
    assert (list(logs.sessions.session_id), set(decoded)) == (list(kept), files)
    for name in kept:
        assert_same_frames(logs.session(name), read_logs(folder).session(name))


def test_a_filter_does_not_hand_a_parents_tokens_to_its_fork(tmp_path):
    parent, fork = orchard("parent"), Session("fork", start=START + timedelta(days=9))
    fork.records = [{**record, "sessionId": "fork"} for record in parent.records]
    fork.reply(), fork.save(tmp_path), parent.save(tmp_path)
    sessions = read_logs(tmp_path, since="2026-03-09").sessions
    assert sessions[["session_id", "output_tokens"]].values.tolist() == [["fork", 100]]


def test_a_process_pool_gives_the_same_frames(folder):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_same_frames(read_logs(folder, executor=pool, cache=False), read_logs(folder))


@pytest.mark.dask
def test_a_dask_cluster_gives_the_same_frames(folder):
    distributed = need_module("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        cluster.get_client() as client,
    ):
        for _ in range(2):
            logs = read_logs(folder, executor=client.get_executor(), cache=False)
            assert_same_frames(logs, read_logs(folder))
            orchard("c", model="other").save(folder / "c")


def test_a_long_read_shows_progress_and_an_interrupt_leaves_nothing(folder, monkeypatch, capsys):
    monkeypatch.setattr(workers, "PROGRESS_AFTER_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    blocks, seen = opening.blocks, []

    def interrupted(text):
        seen.append(text)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return blocks(text)

    monkeypatch.setattr(opening, "blocks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        read_logs(folder)
    assert "Reading logs" in capsys.readouterr().err
    assert gc.isenabled()
    assert_same_frames(read_logs(folder), read_logs(folder, cache=False))


def test_one_session_builds_only_the_table_that_is_asked_for(forked, monkeypatch):
    logs, names, build = read_logs(forked), [], table_set._build
    monkeypatch.setattr(table_set, "_build", lambda n, batch: names.append(n) or build(n, batch))
    assert len(logs.session("s3").tool_calls)
    assert names == ["tool_calls"]

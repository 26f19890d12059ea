"""What every log format must do. A format with no module in `format_samples/` fails here."""

import copy
import gzip
import importlib
import io
import itertools
import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbtasks import NbtasksError, read_logs
from nbtasks.frames.schema import DETAIL_FRAMES, LOG_FRAMES
from nbtasks.logs.decoding.format import JsonFormat, Match
from nbtasks.logs.formats import all_formats
from nbtasks.logs.reading.decode import decode_file, identify
from nbtasks.logs.reading.sources import find_files, resolve
from tests.support.logs_builder import as_bytes, listing, write_lines
from tests.support.logs_captures import assert_same_frames, read_quietly

pytestmark = pytest.mark.slow

FORMATS = {format.name: format for format in all_formats()}
JSON_FORMATS = [name for name, format in FORMATS.items() if issubclass(format, JsonFormat)]


def sample(name):
    return importlib.import_module(f"tests.logs.format_samples.{name.replace('-', '_')}").SAMPLE


def write_sample(name, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if name in JSON_FORMATS:
        write_lines(path, sample(name).records)
    else:
        sample(name).write(path)
    return path


def test_no_two_formats_share_a_name():
    assert len(FORMATS) == len(all_formats()) >= 7


@pytest.mark.parametrize("name", FORMATS)
def test_a_sample_is_told_by_content_and_counts_once(name, tmp_path):
    path = write_sample(name, tmp_path / "notes.txt")
    before = path.read_bytes()
    for source in (path, [path, write_sample(name, tmp_path / "copy.json")]):
        logs = read_logs(source, strict=True)
        assert (listing(logs), len(logs.tool_calls)) == (sample(name).tasks, sample(name).calls)
    assert path.read_bytes() == before


def assert_text_is_given(logs, expected):
    assert list(logs.messages.query("role == 'assistant'").text) == list(expected.said)
    for words in expected.said:
        assert "assistant" in set(logs.search(words.upper())["where"])
    if expected.last_call:
        call = logs.call(logs.tool_calls.call_id.iloc[-1])
        texts = {"input": str(call.input), "output": call.output}
        for (where, text), piece in zip(texts.items(), expected.last_call, strict=True):
            assert piece in text
            assert call.call_id in set(logs.search(piece).query(f"where == {where!r}").call_id)


@pytest.mark.parametrize("name", sorted({*FORMATS} - {"archive"}))
def test_a_sample_gives_its_text_once_and_keeps_it_out_of_its_rows(name, tmp_path):
    path = write_sample(name, tmp_path / "log")
    assert_text_is_given(read_logs([path, write_sample(name, tmp_path / "copy")]), sample(name))
    assert not any(words.encode() in decode_file(str(path)).packed for words in sample(name).said)


@pytest.mark.parametrize("name", FORMATS)
def test_a_cut_file_is_a_problem_and_no_crash(name, tmp_path):
    path = write_sample(name, tmp_path / "log")
    path.write_bytes(path.read_bytes()[:-9])
    assert decode_file(str(path)).problems


@pytest.mark.parametrize("name", FORMATS)
def test_a_search_from_home_reaches_the_default_folders(name, home, monkeypatch):
    for variable in [variable for variable in os.environ if variable.endswith(("_HOME", "_DIR"))]:
        monkeypatch.delenv(variable)
    folders = [home / folder for folder in FORMATS[name].default_folders() or ["logs"]]
    assert all(folder.is_relative_to(home) for folder in folders)
    files = (path if path.suffix == ".db" else path / "log.json" for path in folders)
    paths = {str(write_sample(name, file)) for file in files}
    assert paths <= find_files(resolve(home)).keys()


@pytest.mark.parametrize("name", JSON_FORMATS)
def test_no_other_format_claims_its_records(name):
    others = [FORMATS[other] for other in JSON_FORMATS if other != name]
    for record in sample(name).records:
        assert identify(record) == name
        assert Match.SURE not in [other.recognise(record) for other in others]


@pytest.mark.parametrize("name", JSON_FORMATS)
def test_a_file_read_as_it_grows_gives_the_same_rows(name, tmp_path):
    path, whole, grown = tmp_path / "log.jsonl", as_bytes(sample(name).records), None
    for end in [*range(0, len(whole), 97), len(whole)]:
        path.write_bytes(whole[:end])
        grown = decode_file(str(path), grown)
    assert grown.position is not None
    assert grown == decode_file(str(path))


def test_formats_mixed_in_one_file_keep_their_own_rows(tmp_path):
    def calls(records):
        parts = decode_file(str(write_lines(tmp_path / "log", records))).parts()
        return sorted((p.format, c.id, c.summary, c.is_error) for p in parts for c in p.calls)

    samples = [sample(name).records for name in JSON_FORMATS]
    alone = sorted(call for records in samples for call in calls(records))
    assert len(alone) == sum(sample(name).calls for name in JSON_FORMATS)
    assert calls(itertools.chain(*samples)) == alone
    assert calls(filter(None, itertools.chain(*itertools.zip_longest(*samples)))) == alone


def test_a_files_own_records_are_offered_to_no_other_format(tmp_path, monkeypatch):
    asked = []
    spy = staticmethod(lambda record: asked.append(record) or Match.NO)
    monkeypatch.setattr(FORMATS["claude-transcript"], "recognise", spy)
    decode_file(str(write_sample("codex", tmp_path / "log")))
    assert asked == sample("codex").records[:1]


NEW_FORMAT = """
import contextlib, sqlite3
from nbtasks.logs.decoding.format import BinaryFormat, JsonFormat, Match
from nbtasks.logs.decoding.recorder import Recorder

class Diary(JsonFormat[None]):
    name, agent, state_type = "diary", "diarist", type(None)
    recognise = staticmethod(lambda record: Match.SURE if "diary" in record else Match.NO)

    def read(self, record):
        draft = self.draft(record["diary"])
        for text in record["messages"]:
            draft.add_user_text(None, self.recorder.tick(None), None, [text])

class DiaryDatabase(BinaryFormat):
    name, agent = "diary-database", "diarist"
    recognise = staticmethod(lambda path, head: head.startswith(b"SQLite format 3"))

    @staticmethod
    def decode(path):
        diary = Diary(Recorder(path))
        with contextlib.closing(sqlite3.connect(path)) as database:
            for session, text in database.execute("SELECT * FROM said"):
                diary.read({"diary": session, "messages": [text]})
        return diary.recorder.finish([], is_log=True)
"""
READ_IT = """
import sqlite3
from nbtasks.logs import formats
from nbtasks.logs.reading.decode import decode_file

formats.__path__.append(".")
sqlite3.connect("b.db").executescript("CREATE TABLE said AS SELECT 'b', 'Mow'")
for [part] in (decode_file(path).parts() for path in ("a.json", "b.db")):
    print(part.session, part.prompts[0].text)
"""


def test_a_document_or_a_database_needs_only_a_new_file(tmp_path):
    (tmp_path / "diary.py").write_text(NEW_FORMAT)
    (tmp_path / "a.json").write_text(json.dumps({"diary": "a", "messages": ["Prune"]}, indent=2))
    printed = subprocess.check_output([sys.executable, "-c", READ_IT], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["a Prune", "b Mow"]


def text_of(records):
    return as_bytes(records).decode()


SAVED_AS = {
    "bom": lambda r: text_of(r).encode("utf-8-sig"),
    "utf-16": lambda r: text_of(r).replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": lambda r: text_of(r).encode("utf-16-be"),
    "utf-32": lambda r: text_of(r).encode("utf-32"),
    "crlf": lambda r: as_bytes(r).replace(b"\n", b"\r\n"),
    "cr": lambda r: as_bytes(r).replace(b"\n", b"\r"),
    "blank lines": lambda r: b"\n \n" + as_bytes(r).replace(b"\n", b"\n\n\t\n"),
    "no last newline": lambda r: as_bytes(r)[:-1],
    "unknown types": lambda r: as_bytes([{"type": "new"}, *r, {"type": "newer", "data": 1}]),
    "glued": lambda r: as_bytes(r).replace(b"}\n", b"}"),
    "zeros after a crash": lambda r: as_bytes(r).replace(b"\n", b"\n\0\0\0", 3),
    "pretty": lambda r: "\n".join(json.dumps(x, indent=2) for x in r).encode(),
    "array": lambda r: json.dumps(r).encode(),
    "pretty array": lambda r: json.dumps(r, indent=4).encode(),
    "array by line": lambda r: ("[\n" + ",\n".join(map(json.dumps, r)) + "\n]").encode(),
    "under a key": lambda r: json.dumps({"events": r}).encode(),
    "sorted keys": lambda r: "\n".join(json.dumps(x, sort_keys=True) for x in r).encode(),
    "gzip": lambda r: gzip.compress(as_bytes(r[:3])) + gzip.compress(as_bytes(r[3:])),
    "gzip of utf-16": lambda r: gzip.compress(text_of(r).encode("utf-16")),
    "zstd": lambda r: pa.compress(as_bytes(r), "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("name", JSON_FORMATS)
def test_a_file_as_really_saved_reads_like_a_clean_one(name, form, tmp_path):
    path = tmp_path / "log"
    path.write_bytes(as_bytes(sample(name).records))
    clean = read_logs(path, cache=False)
    assert clean.tasks is not None and clean.all_tasks is not None  # They need the clean file.
    path.write_bytes(SAVED_AS[form](sample(name).records))
    assert_same_frames(read_logs(path, cache=False), clean, skip=["line"])
    assert_text_is_given(read_logs(path, cache=False), sample(name))


def assert_sound(data):
    try:
        logs = read_quietly(io.BytesIO(data))
    except NbtasksError:
        return
    for name, (_, schema) in LOG_FRAMES.items():
        assert list(map(str, getattr(logs, name).dtypes)) == [column.dtype for column in schema]
    assert not logs.all_tasks.duplicated(["list_id", "task_id"]).any()
    assert logs.sessions.n_tool_calls.sum() == len(logs.tool_calls)
    repr(logs).encode()


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


JUNK = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        1e300,
        10**30,
        "",
        "\ud800",
        "9" * 5000,
        "{",
        '{"a":"\\ud800"}',
        [],
        {},
        [[]],
        [{}],
    ]
)


@settings(max_examples=40)
@given(st.data())
@pytest.mark.parametrize("name", JSON_FORMATS)
def test_no_value_in_any_field_breaks_a_read(name, data):
    records = copy.deepcopy(sample(name).records)
    found = list(places(records))
    for place in data.draw(st.lists(st.integers(0, len(found) - 1), min_size=10, max_size=25)):
        holder, key = found[place]
        holder[key] = copy.deepcopy(data.draw(JUNK))
    assert_sound(as_bytes(records))


@settings(max_examples=15)
@given(st.data())
@pytest.mark.parametrize("name", JSON_FORMATS)
def test_no_value_in_any_field_breaks_its_text(name, tmp_path_factory, data):
    records = copy.deepcopy(sample(name).records)
    found = list(places(records))
    for place in data.draw(st.lists(st.integers(0, len(found) - 1), min_size=10, max_size=25)):
        holder, key = found[place]
        holder[key] = copy.deepcopy(data.draw(JUNK))
    try:
        logs = read_quietly(write_lines(tmp_path_factory.mktemp("junk") / "log", records))
    except NbtasksError:
        return
    for frame, (_, schema) in DETAIL_FRAMES.items():
        assert list(map(str, getattr(logs, frame).dtypes)) == [column.dtype for column in schema]
    assert set(logs.search('"').session_id) <= set(logs.sessions.session_id)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 6000), st.integers(0, 300), st.binary(max_size=6))))
@pytest.mark.parametrize("name", JSON_FORMATS)
def test_no_change_of_bytes_breaks_a_read(name, splices):
    data = bytearray(as_bytes(sample(name).records))
    for start, length, junk in splices:
        data[start : start + length] = junk
    assert_sound(bytes(data))

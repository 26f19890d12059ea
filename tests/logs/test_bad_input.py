"""Damaged logs, and those past a limit."""

import gzip
import io
import json
import warnings

import pytest

from nbtasks import NbtasksError, read_logs
from nbtasks.core.errors import NbtasksWarning
from nbtasks.logs import limits
from tests.support.logs_builder import ORCHARD, Session, as_bytes, each_format, listing, orchard
from tests.support.logs_captures import read_quietly

FORMATS = each_format()


def read(data, **options):
    return read_quietly(io.BytesIO(data), **options)


@pytest.mark.parametrize("kind", FORMATS)
def test_damage_costs_only_the_damaged_record(kind):
    lines = as_bytes(FORMATS[kind]).splitlines(keepends=True)
    cut = b'{"type":"api-request","x":"' if kind == "transcript" else b'{"x":"'
    lines[4] = lines[1][:40] + lines[4]
    lines[2:2] = [
        b"Warning: something\n",
        b"[1, 2]\n",
        cut + lines.pop(2),
    ]
    logs = read(b"".join(lines) + lines[-1][:-9])
    assert listing(logs) == ORCHARD
    assert list(logs.problems.line) == [3, 5, 7, len(lines) + 1]
    assert "cut short" in logs.problems.reason.iloc[-1]


def test_problems_warn_once_and_strict_raises(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(as_bytes(orchard().records) + b'{"a": tru}\n{"b": \n')
    for _ in ("decoded", "cached"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            read_logs(path)
        assert [(w.category, w.filename) for w in caught] == [(NbtasksWarning, __file__)]
        assert str(caught[0].message).startswith("2 lines or files were not used")
        with pytest.raises(NbtasksError, match=r"log.jsonl line 19: The JSON is broken"):
            read_logs(path, strict=True)


def test_a_cut_array_or_archive_keeps_its_whole_records():
    session = orchard()
    session.bash(output=" ".join(map(str, range(100_000))))
    for whole in (
        json.dumps(session.records, indent=1).encode(),
        gzip.compress(as_bytes(session.records)),
    ):
        logs = read(whole[:-500])
        assert listing(logs) == ORCHARD
        assert not logs.problems.empty


def test_odd_text_arrives_sound():
    session = Session()
    session.create("a\u2028b\u0085c"), session.create("Cut \ud83d"), session.create("Bad BYTE")
    session.bash(output="\ud83d")
    logs = read(as_bytes(session.records).replace(b"BYTE", b"\xff"))
    assert list(logs.tasks.subject) == ["a\u2028b\u0085c", "Cut \ufffd", "Bad \ufffd"]
    assert logs.problems.empty
    assert list(read_logs(session.hooks).tasks.subject)[1] == "Cut \ufffd"


def test_a_wrongly_typed_field_costs_only_itself():
    records = orchard().records
    records[1] |= {"timestamp": 1772442002000, "cwd": 5, "isSidechain": None, "agentId": []}
    records[1]["message"]["usage"] |= {"input_tokens": "7", "output_tokens": None}
    records[3]["message"]["content"] += [None, 3, "text"]
    records[5] |= {"timestamp": "soon", "data": "x"}
    records.insert(2, {"type": "from-the-future", "sessionId": "s1", "message": 4})
    logs = read_logs(records)
    assert listing(logs) == ORCHARD
    assert logs.usage.iloc[0][["input_tokens", "output_tokens"]].dropna().to_dict() == {
        "input_tokens": 7
    }
    assert list(logs.usage.timestamp.isna()[:3]) == [False, False, True]


def test_a_giant_line_is_read():
    session = orchard()
    session.bash(output="x" * 20_000_000), session.finish(2)
    assert read(as_bytes(session.records)).sessions.n_completed[0] == 2
    assert limits.RECORD_BYTES > 256 * limits.MIB


def test_input_past_a_limit_is_refused_and_the_rest_read(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", limits.MIB)
    monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", 4 * limits.MIB)
    good = as_bytes(orchard().records)
    cases = {
        "line is over the limit of 1 MiB": b'{"a":"' + b"x" * 3 * limits.MIB + b'"}\n' + good,
        "nested too deeply": b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}\n" + good,
        "too deeply": b"[" * 200_000 + b"]" * 200_000 + b"\n" + good,
        "document is over the limit": good + b"[\n" + b'  "padding",\n' * 200_000,
        "over the limit of 200 times": gzip.compress(good + b"\n" * 64 * limits.MIB),
        "200 times its size": gzip.compress(good + (b" " * 1023 + b"\n") * 32 * 1024),
    }
    for reason, data in cases.items():
        logs = read(data)
        assert listing(logs) == ORCHARD
        assert [reason in text for text in logs.problems.reason] == [True]


def test_endless_problems_are_counted():
    logs = read(as_bytes(orchard().records) + b'{"a":\n' * 1500)
    assert len(logs.problems) == 1001
    assert logs.problems.reason.iloc[-1] == "500 more lines were not used."


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"since": "soon"}, "since='soon' is not a time"),
        ({"since": "2026-02-01", "until": "2026-01-01"}, "is after until"),
        ({"prices": {"m": {"inptu": 1}}}, "has 'inptu'"),
        ({"prices": {"m": {"input": -1}}}, "dollars per million"),
        ({"shared_lists": {"a": ["s"], "b": ["s"]}}, "in both"),
        ({"executor": 4}, "not a concurrent.futures.Executor"),
    ],
)
def test_a_bad_option_names_itself(option, message):
    with pytest.raises(NbtasksError, match=message):
        read_logs([], **option)


def test_zeros_in_place_of_the_first_bytes_are_no_encoding():
    assert listing(read(bytes(512) + as_bytes(orchard().records))) == ORCHARD

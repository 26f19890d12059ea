"""What a Parquet archive keeps: its rows, and its masked text as gzipped JSON Lines."""

import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec

from nbtasks.core.errors import InvalidInput
from nbtasks.core.secrets import mask_data
from nbtasks.core.text import storable
from nbtasks.logs.decoding.format import BinaryFormat, Text
from nbtasks.logs.formats.claude.messages import CLAUDE_TOOLS
from nbtasks.logs.rows import Decoded, Origin, Part, Problem, pack, unpack

VERSION = 2
MARKER = "nbtasks-archive.json"
ROWS = "_rows"
TEXT_FOLDER = "_text"
_KEY = b"nbtasks_archive"


class Archive(BinaryFormat):
    name, agent = "archive", None

    @staticmethod
    def ignored(folder: str, names: Collection[str]) -> Collection[str]:
        if MARKER not in names:
            return ()
        check_version(folder)
        return {*names} - {ROWS}

    @classmethod
    def recognise(cls, path: str, head: bytes) -> bool:
        return head.startswith(b"PAR1")

    @classmethod
    def decode(cls, path: str) -> Decoded:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                version = int((file.schema_arrow.metadata or {}).get(_KEY, 0))
                if not 0 < version <= VERSION:
                    hint = "This Parquet file is not an agent log. Give the archive's whole folder."
                    return _unused(path, _too_new(version) if version else hint)
                packed = file.read(["rows"])["rows"].to_pylist()
            parts = [part for rows in packed for part in unpack(rows)]
        except (pa.ArrowException, OSError, ValueError, KeyError, msgspec.MsgspecError) as error:
            return _unused(path, f"The Parquet file cannot be read: {' '.join(str(error).split())}")
        for part in parts:
            for call in () if part.format else part.calls:  # Release 1.0 stored no kinds.
                call.kind = CLAUDE_TOOLS.get(call.tool)
        sessions = [part.session for part in parts]
        return Decoded(storable(path), pack(parts), sessions, [], is_log=True, has_work=True)


def check_version(folder: str) -> None:
    try:
        with open(os.path.join(folder, MARKER), "rb") as file:
            version = int(json.load(file)["version"])
    except (OSError, ValueError, TypeError, KeyError):
        return  # Each file of rows names its version too.
    if version > VERSION:
        raise InvalidInput(f"{folder}: {_too_new(version)}")


def write_marker(folder: str) -> None:
    with open(os.path.join(folder, MARKER), "w", encoding="utf-8") as file:
        json.dump({"format": "nbtasks archive", "version": VERSION}, file)
        file.write("\n")


def write_rows(path: str, sessions: list[Part]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    packed = []
    for session in sessions:
        stated = session.origin.prompt_source
        source = session.source if stated is None else stated
        origin = Origin(is_archived=True, prompt_source=source)
        packed.append(pack([msgspec.structs.replace(session, origin=origin)]))
    table = pa.table(
        {
            "session_id": pa.array([session.session for session in sessions], pa.string()),
            "rows": pa.array(packed, pa.large_binary()),
        },
        metadata={_KEY: str(VERSION)},
    )
    with open(path, "wb") as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)
        file.flush()
        os.fsync(file.fileno())


def _unused(path: str, reason: str) -> Decoded:
    return Decoded(storable(path), pack([]), [], [Problem(None, reason)], False)


def _too_new(version: int) -> str:
    return (
        f"This archive has version {version}, and this nbtasks reads up to version {VERSION}. "
        "Upgrade nbtasks."
    )


def text_file_for(archive: Path, log: str) -> Path:
    return archive / TEXT_FOLDER / f"{hashlib.sha256(log.encode()).hexdigest()[:32]}.jsonl.gz"


def read_kept_text(path: Path) -> Iterator[Text]:
    try:
        with gzip.open(path) as file:
            yield from map(msgspec.json.Decoder(Text).decode, file)
    except (EOFError, zlib.error, msgspec.MsgspecError) as error:
        raise OSError(f"{path} is damaged") from error


def append_text(path: Path, texts: Iterable[Text]) -> None:
    path.parent.mkdir(exist_ok=True)
    with gzip.open(path, "ab", compresslevel=3) as file:
        file.writelines(msgspec.json.encode(text) + b"\n" for text in texts)


def publish_text(work: Path, archive: Path) -> None:
    """Move newly written text in. What a log has lost since an earlier export stays."""
    for new in (work / TEXT_FOLDER).glob("*"):
        old = archive / TEXT_FOLDER / new.name
        if old.exists():
            held = {(text.kind, text.id) for text in read_kept_text(new)}
            append_text(
                new, (t for t in read_kept_text(old) if t.id and (t.kind, t.id) not in held)
            )
        old.parent.mkdir(exist_ok=True)
        new.replace(old)


def mask_rows(session: Part) -> None:
    """Mask the words that rows hold, which every archive has."""
    session.title = mask_data(session.title)
    for prompt in session.prompts:
        prompt.text = mask_data(prompt.text)
    for call in session.calls:
        for name in ("summary", "given", "result", "files", "failed_tests"):
            setattr(call, name, mask_data(getattr(call, name)))
    for mark in session.marks:
        mark.data = mask_data(mark.data)
    for note in session.notes:
        note.detail = mask_data(note.detail)

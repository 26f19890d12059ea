"""The text that an archive was asked to keep: a file of gzipped JSON Lines for each log."""

from __future__ import annotations

import gzip
import hashlib
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from nbtasks.core.secrets import mask_data
from nbtasks.logs.decoding.text import Text
from nbtasks.logs.rows import Part

FOLDER = "_text"


def file_for(archive: Path, log: str) -> Path:
    return archive / FOLDER / f"{hashlib.sha256(log.encode()).hexdigest()[:32]}.jsonl.gz"


def read(path: Path) -> Iterator[Text]:
    try:
        with gzip.open(path) as file:
            yield from map(msgspec.json.Decoder(Text).decode, file)
    except (EOFError, zlib.error, msgspec.MsgspecError) as error:
        raise OSError(f"{path} is damaged") from error


def append(path: Path, texts: Iterable[Text]) -> None:
    path.parent.mkdir(exist_ok=True)
    with gzip.open(path, "ab", compresslevel=3) as file:
        file.writelines(msgspec.json.encode(text) + b"\n" for text in texts)


def publish(work: Path, archive: Path) -> None:
    """Move newly written text in. What a log has lost since an earlier export stays."""
    for new in (work / FOLDER).glob("*"):
        old = archive / FOLDER / new.name
        if old.exists():
            held = {(text.kind, text.id) for text in read(new)}
            append(new, (t for t in read(old) if t.id and (t.kind, t.id) not in held))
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
